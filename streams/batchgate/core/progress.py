"""Which of a partition's records are unfinished, and the few facts about them that must survive a restart."""

from array import array
from collections.abc import Iterable, Mapping
from typing import Self

from pyroaring import BitMap64

from batchgate.records.state import REDRIVE_TICKETS, Checkpoint, bitmap_bytes, bitmap_from


class Counts:
    """A small number for each ticket, kept as one bitmap for each number."""

    def __init__(self, stored: Mapping[int, bytes]) -> None:
        self._tickets = {number: bitmap_from(tickets) for number, tickets in stored.items()}

    def __bool__(self) -> bool:
        return bool(self._tickets)

    def get(self, ticket: int) -> int:
        return next((number for number, tickets in self._tickets.items() if ticket in tickets), 0)

    def set(self, ticket: int, number: int) -> None:
        if old := self.get(ticket):
            self._tickets[old].discard(ticket)
            if not self._tickets[old]:
                del self._tickets[old]
        if number:
            self._tickets.setdefault(number, BitMap64()).add(ticket)

    def remove(self, finished: BitMap64) -> None:
        remaining = {number: tickets - finished for number, tickets in self._tickets.items()}
        self._tickets = {number: tickets for number, tickets in remaining.items() if tickets}

    def stored(self) -> dict[int, bytes]:
        return {number: bitmap_bytes(tickets) for number, tickets in self._tickets.items()}


class Progress:
    """The live form of a `Checkpoint`."""

    def __init__(self, stored: Checkpoint) -> None:
        self.topic_id = stored.topic_id
        self.sequence = stored.sequence
        self.generation = stored.generation
        self.generation_start = stored.generation_start
        self.position = stored.position
        self.control_position = stored.control_position
        self.suspect_below = stored.suspect_below
        self.suspect_control_below = stored.suspect_control_below
        self.unfinished = bitmap_from(stored.unfinished)
        self.intents = bitmap_from(stored.intents)
        self.in_doubt = bitmap_from(stored.in_doubt)
        self.diverted = bitmap_from(stored.diverted)
        self.attempts = Counts(stored.attempts)
        self.crashes = Counts(stored.crashes)
        self.unit_sizes = Counts(stored.unit_sizes)
        self.spent = dict(stored.spent)
        self.segments = dict(stored.segments)
        self.receipts = dict(stored.receipts)
        self._finished = array("Q")

    @classmethod
    def starting_at(cls, topic_id: str, offset: int, generation: int = 0, sequence: int = 0, control: int = 0) -> Self:
        return cls(Checkpoint(topic_id, sequence, generation, offset, offset, control, unfinished=b""))

    @property
    def lowest_unfinished(self) -> int:
        self._apply_finished()
        return min(self.unfinished.min(), self.position) if self.unfinished else self.position

    def is_suspect(self, ticket: int) -> bool:
        if ticket < REDRIVE_TICKETS:
            return ticket < self.suspect_below
        return ticket - REDRIVE_TICKETS < self.suspect_control_below

    def finish(self, tickets: Iterable[int]) -> None:
        self._finished.extend(tickets)

    def open_tickets(self) -> BitMap64:
        self._apply_finished()
        return self.unfinished

    def next_checkpoint(self, *, clean: bool) -> Checkpoint:
        self._apply_finished()
        self.sequence += 1
        return Checkpoint(
            self.topic_id,
            self.sequence,
            self.generation,
            self.generation_start,
            self.position,
            self.control_position,
            bitmap_bytes(self.unfinished),
            clean=clean,
            suspect_below=self.suspect_below,
            suspect_control_below=self.suspect_control_below,
            intents=bitmap_bytes(self.intents),
            in_doubt=bitmap_bytes(self.in_doubt),
            diverted=bitmap_bytes(self.diverted),
            attempts=self.attempts.stored(),
            crashes=self.crashes.stored(),
            unit_sizes=self.unit_sizes.stored(),
            spent=self.spent,
            segments=self.segments,
            receipts=self.receipts,
        )

    def _apply_finished(self) -> None:
        """One bitmap operation for each transaction costs far less than one for each batch."""
        if not self._finished:
            return
        finished = BitMap64(self._finished)
        for bitmap in (self.unfinished, self.intents, self.in_doubt, self.diverted):
            if bitmap:
                bitmap.difference_update(finished)
        for counts in (self.attempts, self.crashes, self.unit_sizes):
            if counts:
                counts.remove(finished)
        for facts in (self.spent, self.segments, self.receipts):
            if facts:
                for ticket in self._finished:
                    facts.pop(ticket, None)
        self._finished = array("Q")
