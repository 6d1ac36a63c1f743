"""Sends dead letters through again, each at most once."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf

from confluent_kafka import KafkaError, KafkaException
from msgspec import Struct
from pyroaring import BitMap64

from batchgate.codecs import BadRecord
from batchgate.codecs.copies import headers_with_origin, read_dead_letter
from batchgate.codecs.items import ItemDecoder
from batchgate.errors import BatchgateError
from batchgate.kafka.connection import REQUEST_TIMEOUT
from batchgate.operate.deployment import Deployment, Message
from batchgate.operate.letters import Kinship, Letter, next_origins
from batchgate.operate.outdated import Successes
from batchgate.operate.writing import WORKER_PATIENCE, Writer, await_intake, await_worker
from batchgate.records.state import REDRIVE_TICKETS, Checkpoint, Redriven, StoppedKey, bitmap_bytes, bitmap_from

SAFE_STATUSES = frozenset({"failed", "rejected", "skipped"})
MAX_LISTED = 1000
_MAX_SWEEPS = 20


class Choice(Struct, frozen=True, kw_only=True):
    """An empty set allows any value. Times are epoch seconds, at which the item became a dead letter."""

    statuses: frozenset[str] = SAFE_STATUSES
    tenants: frozenset[str] = frozenset()
    ids: frozenset[str] = frozenset()
    codes: frozenset[str] = frozenset()
    since: float = -inf
    until: float = inf
    outdated: bool = False
    """Also send a letter whose id has a newer revision that succeeded."""

    def fits_but_for_status(self, letter: Letter) -> bool:
        return (
            (not self.tenants or letter.tenant in self.tenants)
            and (not self.ids or letter.id in self.ids)
            and (not self.codes or letter.code in self.codes)
            and self.since <= letter.dead_at < self.until
        )


class Listed(Struct):
    tenant: str
    id: str | None
    status: str
    code: str
    partition: int
    offset: int
    redrive: int
    chosen: bool
    """False for one that comes back with a chosen one."""


class Redrive(Struct):
    dry_run: bool
    redriven: int = 0
    brought_along: int = 0
    already_redriven: int = 0
    uncertain_left: int = 0
    outdated_left: int = 0
    """A newer revision of the id has succeeded."""
    unchecked: int = 0
    """Redriven, though the outcomes that could have shown it to be outdated have expired."""
    too_large: int = 0
    """Chosen, but the dead letter does not hold the item."""
    foreign: int = 0
    taken_in: bool = False
    """Workers have read all of it."""
    by_code: dict[str, int] = {}
    items: list[Listed] = []
    """The first `MAX_LISTED`."""
    outdated_items: list[Listed] = []
    """Likewise, of those that were left out."""


def redrive(deployment: Deployment, choice: Choice, *, dry_run: bool = False, wait: float = WORKER_PATIENCE) -> Redrive:
    report = Redrive(dry_run)
    try:
        _Redriver(deployment, choice, report).run(wait)
    except KafkaException as problem:
        if problem.args[0].code() not in (KafkaError._FENCED, KafkaError.INVALID_PRODUCER_EPOCH):
            raise
        raise BatchgateError(
            f"Another redrive took over after this one had sent {report.redriven:,} items. Run this one again later."
        ) from None
    return report


class _Pile:
    """One partition's dead letters."""

    def __init__(
        self, partition: int, checkpoint: Checkpoint | None, redriven: BitMap64, successes: Successes | None
    ) -> None:
        self.partition = partition
        self.successes = successes
        self.generation, self.generation_start = (
            (checkpoint.generation, checkpoint.generation_start) if checkpoint else (0, 0)
        )
        self.redriven = redriven
        self.latest: dict[int, Letter] = {}
        """By source offset."""
        self.sent: set[Letter] = set()
        self.left_out: set[Letter] = set()

    def listed(self, letter: Letter, *, chosen: bool) -> Listed:
        place = (self.partition, letter.origin.offset, letter.origin.redrive + 1)
        return Listed(letter.tenant, letter.id, letter.status, letter.code, *place, chosen)


class _Redriver:
    def __init__(self, deployment: Deployment, choice: Choice, report: Redrive) -> None:
        self._deployment = deployment
        self._dead = deployment.names.dead
        self._choice = choice
        self._report = report
        self._decoder = ItemDecoder(deployment.topology)
        self._topic_id = deployment.describe(self._dead).id
        self._reached: dict[int, int] = {}
        self._writer = None
        if not report.dry_run:
            # This fences any other redrive and settles its transaction, so it must come before the state is read.
            self._writer = Writer(deployment, deployment.names.transactional_id("redrive"))
            self._writer.producer.init_transactions(REQUEST_TIMEOUT)

    def run(self, wait: float) -> None:
        piles = []
        for partition, (low, high) in self._deployment.bounds(self._dead).items():
            if low < high:
                pile = self._open(partition, low)
                self._first_pass(pile)
                if pile.sent:
                    piles.append(pile)
        if self._writer is None:
            return
        for _ in range(_MAX_SWEEPS):
            self._report.taken_in = await_intake(self._deployment, self._writer.control_ends, wait)
            if self._report.taken_in:
                await_worker(self._deployment, lambda: not any(map(self._still_skipping, piles)), wait)
            before = self._report.redriven
            for pile in piles:
                self._read(pile)
                self._send(pile, pile.sent.__contains__)
            if self._report.redriven == before:
                return
        self._report.taken_in = False

    def _still_skipping(self, pile: _Pile) -> bool:
        """A worker notes a redriven item at once, but reads it only when it has room. Until then its key is stopped."""
        stored = self._deployment.state([pile.partition])[pile.partition]
        checkpoint = stored.one(Checkpoint)
        unfinished = bitmap_from(checkpoint.unfinished) if checkpoint else BitMap64()
        if not unfinished or unfinished.max() < REDRIVE_TICKETS:
            return False
        self._read(pile)
        stops = [bitmap_from(stop.owed) for stop in stored.named(StoppedKey).values() if not stop.resuming]
        return any(owed and pile.latest.get(owed.min()) in pile.sent for owed in stops)

    def _open(self, partition: int, low: int) -> _Pile:
        stored = self._deployment.state([partition])[partition]
        record = stored.one(Redriven)
        redriven = bitmap_from(record.offsets) if record and record.dead_topic_id == self._topic_id else BitMap64()
        if low:
            redriven.remove_range(0, low)
        successes = None if self._choice.outdated else Successes(self._deployment, partition)
        return _Pile(partition, stored.one(Checkpoint), redriven, successes)

    def _first_pass(self, pile: _Pile) -> None:
        self._read(pile)
        choice, report = self._choice, self._report
        fitting = [letter for letter in pile.latest.values() if choice.fits_but_for_status(letter)]
        chosen = {letter for letter in fitting if letter.status in choice.statuses}
        report.already_redriven += sum(letter.redriven for letter in chosen)
        report.too_large += sum(letter.emptied for letter in chosen)
        if "uncertain" not in choice.statuses:
            report.uncertain_left += sum(letter.status == "uncertain" and not letter.redriven for letter in fitting)
        self._send(pile, chosen.__contains__)
        pile.sent |= {letter for letter in chosen if letter.redriven}

    def _read(self, pile: _Pile) -> None:
        for records in self._deployment.read_on(self._dead, self._reached, [pile.partition]):
            for record in records:
                letter = self._letter(record)
                # A replay runs these records again by itself.
                if letter and not (
                    letter.origin.generation < pile.generation and letter.origin.offset >= pile.generation_start
                ):
                    letter.redriven = letter.place in pile.redriven
                    pile.latest[letter.origin.offset] = letter

    def _letter(self, record: Message) -> Letter | None:
        try:
            facts = read_dead_letter(record)
        except BadRecord:
            self._report.foreign += 1
            return None
        if self._choice.tenants and facts.tenant not in self._choice.tenants:
            return None
        item = self._decoder.decode([record], "dead")[0].item
        return Letter(
            record.offset(),
            facts.origin,
            facts.tenant,
            facts.id,
            facts.status,
            facts.error_code,
            dead_at=record.timestamp()[1] / 1000,
            size=len(record),
            order_key=facts.order_key,
            unit=item.unit,
            depends_on=item.depends_on or (),
            emptied=facts.emptied,
            version=item.version,
        )

    def _send(self, pile: _Pile, is_chosen: Callable[[Letter], bool]) -> None:
        kinship = Kinship(pile.latest.values())
        letters = kinship.gather(
            filter(is_chosen, pile.latest.values()), uncertain="uncertain" in self._choice.statuses
        )
        for step in kinship.steps(self._without_outdated(pile, letters, is_chosen)):
            if self._writer is not None:
                self._commit(self._writer, pile, step)
            self._count(pile, step, is_chosen)
            for letter in step:
                letter.redriven = True
            pile.sent.update(step)

    def _without_outdated(
        self, pile: _Pile, letters: list[Letter], is_chosen: Callable[[Letter], bool]
    ) -> list[Letter]:
        """What was skipped because of an outdated letter still goes."""
        if pile.successes is None:
            return letters
        report = self._report
        letters = [letter for letter in letters if letter not in pile.left_out]
        if letters:
            pile.successes.mark_outdated(pile.latest.values())
        for letter in letters:
            if letter.outdated:
                pile.left_out.add(letter)
                report.outdated_left += 1
                if len(report.outdated_items) < MAX_LISTED:
                    report.outdated_items.append(pile.listed(letter, chosen=is_chosen(letter)))
            elif letter.id and letter.dead_at < pile.successes.kept_since:
                report.unchecked += 1
        return [letter for letter in letters if not letter.outdated]

    def _commit(self, writer: Writer, pile: _Pile, step: Sequence[Letter]) -> None:
        places = BitMap64(letter.place for letter in step)
        found = self._deployment.read(self._dead, {pile.partition: places.min()}, {pile.partition: places.max() + 1})
        records = {record.offset(): record for some in found for record in some if record.offset() in places}
        if len(records) < len(places):
            raise BatchgateError(f"Retention deleted records of {self._dead} during the redrive. Run it again.")
        producer = writer.producer
        producer.begin_transaction()
        try:
            for letter, origin in zip(step, next_origins(step, pile.generation), strict=True):
                record = records[letter.place]
                writer.control(pile.partition, record.key(), record.value(), headers_with_origin(record, origin))
            pile.redriven |= places
            writer.state(pile.partition, Redriven(self._topic_id, bitmap_bytes(pile.redriven)))
            producer.commit_transaction(REQUEST_TIMEOUT)
        except BaseException:
            # Left open, the transaction would hide receipts and checkpoints from the workers until it timed out.
            with suppress(KafkaException):
                producer.abort_transaction(REQUEST_TIMEOUT)
            raise
        self._deployment.progress("Redriving", len(step))

    def _count(self, pile: _Pile, step: Sequence[Letter], is_chosen: Callable[[Letter], bool]) -> None:
        report = self._report
        report.redriven += len(step)
        report.brought_along += sum(not is_chosen(letter) for letter in step)
        report.by_code = dict(Counter(report.by_code) + Counter(letter.code for letter in step))
        report.items += [
            pile.listed(letter, chosen=is_chosen(letter)) for letter in step[: MAX_LISTED - len(report.items)]
        ]
