"""Matches input records to outcomes."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal

from msgspec import Struct
from pyroaring import BitMap64

from batchgate.codecs import BadRecord
from batchgate.codecs.copies import read_origin
from batchgate.codecs.headers import headers_of
from batchgate.operate.deployment import Deployment, Message, Progress, connect, no_progress
from batchgate.operate.glance import OutcomeReader
from batchgate.operate.offsets import first_ranges, span
from batchgate.records.state import REDRIVE_TICKETS, Checkpoint, Gap, StoredState, bitmap_from
from batchgate.topology.schema import Topology

type Kind = Literal["pending", "missing", "lost", "doubled", "unexpected"]
type Round = tuple[int, int]
"""A generation and a redrive. An offset has one outcome in each."""

_PAUSE = 0.1


class Finding(Struct):
    kind: Kind
    partition: int
    generation: int
    redrive: int
    count: int
    offsets: list[tuple[int, int]]
    """The first few ranges of source offsets, inclusive."""
    cause: str | None = None
    """Of a loss: `retention` or `reset`."""


class Total(Struct, gc=False):
    count: int = 0
    weight: float = 0.0
    cost: float = 0.0
    statuses: dict[str, int] = {}


class Audit(Struct):
    ok: bool
    inputs: int
    redrives: int
    outcomes: int
    pending: int
    """No outcome yet, and the worker still owes one."""
    missing: int
    """No outcome, though the checkpoint says that it is finished."""
    lost: int
    """Deleted by retention or skipped by an offset reset before it had an outcome."""
    doubled: int
    unexpected: int
    """An outcome for which there is no input."""
    foreign: int
    """Records in the outcomes topic that are not this topology's outcomes."""
    outcomes_expired: bool
    """Retention has deleted the oldest outcomes, which may be the missing ones."""
    findings: list[Finding]
    total: Total
    by_status: dict[str, Total]
    by_tenant: dict[str, Total]
    by_class: dict[str, Total]


def audit(
    topology: Topology, *, wait: float = 0.0, since: float | None = None, progress: Progress = no_progress
) -> Audit:
    """Answers for the records that the source holds now, or those of them from the epoch second `since`.

    While any is pending, it goes on reading outcomes for up to `wait` seconds. Totals cover every outcome read.
    """
    give_up_at = time.monotonic() + wait
    with connect(topology, progress) as deployment:
        auditor = _Auditor(deployment, since)
        while True:
            findings = auditor.catch_up()
            if time.monotonic() >= give_up_at or not any(finding.kind == "pending" for finding in findings):
                return auditor.report(findings)
            time.sleep(_PAUSE)


class _Books:
    """One partition's offsets."""

    def __init__(self) -> None:
        self.inputs = BitMap64()
        self.audited = BitMap64()
        self.redriven: defaultdict[Round, BitMap64] = defaultdict(BitMap64)
        self.answered: defaultdict[Round, BitMap64] = defaultdict(BitMap64)
        self.doubled: defaultdict[Round, BitMap64] = defaultdict(BitMap64)

    def answer(self, round_: Round, offsets: list[int]) -> None:
        answered, new = self.answered[round_], BitMap64(offsets)
        if len(new) == len(offsets) and not answered.intersect(new):
            answered |= new
            return
        for offset in offsets:
            (self.doubled[round_] if offset in answered else answered).add(offset)


def _union(bitmaps: Iterable[BitMap64]) -> BitMap64:
    union = BitMap64()
    for bitmap in bitmaps:
        union |= bitmap
    return union


class _Auditor:
    def __init__(self, deployment: Deployment, since: float | None) -> None:
        self._deployment = deployment
        self._names = names = deployment.names
        self._reader = OutcomeReader(deployment.topology)
        self._bounds = deployment.bounds(names.items)
        self._firsts = {} if since is None else deployment.offsets_at(names.items, since)
        self._reached: dict[str, dict[int, int]] = {
            names.items: dict(self._firsts),
            names.outcomes: {},
            names.control: {},
        }
        self._books: defaultdict[int, _Books] = defaultdict(_Books)
        self._sums: dict[tuple[str, str, str], Total] = {}
        self._foreign = 0

    def catch_up(self) -> list[Finding]:
        # The order matters while workers run. What the checkpoint calls finished has its outcome in the log by then,
        # and each outcome's input is in the log before it.
        state = self._deployment.state()
        for topic, take in (
            (self._names.outcomes, self._take_outcomes),
            (self._names.control, self._take_redrives),
            (self._names.items, self._take_inputs),
        ):
            for records in self._deployment.read_on(topic, self._reached[topic]):
                take(records)
        nothing = StoredState("light", {})
        return [
            Finding(kind, partition, *round_, len(offsets), first_ranges(offsets), cause)
            for partition in sorted(self._books.keys() | self._bounds.keys())
            for kind, round_, offsets, cause in self._judge(partition, state.get(partition, nothing))
            if offsets
        ]

    def _take_inputs(self, records: list[Message]) -> None:
        offsets = defaultdict(list)
        for record in records:
            offsets[record.partition()].append(record.offset())
        for partition, found in offsets.items():
            self._books[partition].inputs.update(found)

    def _take_redrives(self, records: list[Message]) -> None:
        for record in records:
            with suppress(BadRecord):
                if origin := read_origin(headers_of(record)):
                    self._books[record.partition()].redriven[origin.generation, origin.redrive].add(origin.offset)

    def _take_outcomes(self, records: list[Message]) -> None:
        offsets = defaultdict(list)
        sums, topic = self._sums, self._names.items
        for outcome in self._reader.glance(records):
            if outcome is None or (source := outcome.source).topic != topic or not 0 <= source.offset < REDRIVE_TICKETS:
                self._foreign += 1
                continue
            offsets[source.partition, outcome.generation, outcome.redrive].append(source.offset)
            key = (outcome.status, outcome.tenant, outcome.class_)
            total = sums.get(key) or sums.setdefault(key, Total())
            total.count += 1
            total.weight += outcome.weight
            total.cost += outcome.cost
        for (partition, generation, redrive), found in offsets.items():
            self._books[partition].answer((generation, redrive), found)

    def _judge(self, partition: int, stored: StoredState) -> Iterator[tuple[Kind, Round, BitMap64, str | None]]:
        books = self._books[partition]
        low, high = self._bounds.get(partition, (0, 0))
        first = self._firsts.get(partition, 0)
        checkpoint = stored.one(Checkpoint) or Checkpoint("", 0, 0, low, low, 0, b"")
        generation, start = checkpoint.generation, checkpoint.generation_start
        current = (generation, 0)

        # A replay answers only from where it began. Earlier generations answer for what lies before that.
        earlier = _union(
            found for (number, redrive), found in books.answered.items() if number < generation and not redrive
        )
        answered = books.answered[current] | (earlier & span(0, start))
        books.audited = books.inputs & span(min(start, earlier.min()) if earlier else start, high)
        unanswered = books.audited - answered
        owed = (bitmap_from(checkpoint.unfinished) & span(0, high)) | span(checkpoint.position, high)

        losses: defaultdict[str, BitMap64] = defaultdict(BitMap64)
        losses["retention"] = owed & span(0, low)
        for gap in stored.named(Gap).values():
            # A later replay may take a gap in again.
            limit = REDRIVE_TICKETS if gap.generation == generation else start
            losses[gap.cause] |= _union(span(begin, min(last + 1, limit)) for begin, last in gap.ranges)
        for cause, offsets in losses.items():
            # Of the offsets that are still in the log, some are markers and not records.
            lost = (offsets & (unanswered | span(first, low))) - answered
            unanswered -= lost
            yield "lost", current, lost, cause
        yield "pending", current, unanswered & owed, None
        yield "missing", current, unanswered - owed, None

        for round_, offsets in list(books.redriven.items()):
            if round_[0] == generation:
                yield "pending", round_, offsets - books.answered[round_] - span(0, first), None
        for round_, offsets in books.doubled.items():
            yield "doubled", round_, offsets - span(0, first), None
        for round_, offsets in books.answered.items():
            yield (
                "unexpected",
                round_,
                self._without_input(partition, round_[1], offsets - span(0, max(low, first))),
                None,
            )

    def _without_input(self, partition: int, redrive: int, offsets: BitMap64) -> BitMap64:
        books = self._books[partition]
        if redrive:
            offsets -= _union(found for (_, number), found in books.redriven.items() if number == redrive)
            return BitMap64() if offsets and self._has_expired(self._names.control) else offsets
        offsets -= books.inputs
        if offsets and "compact" in self._deployment.settings(self._names.items)["cleanup.policy"]:
            offsets -= span(0, self._reached[self._names.items].get(partition, 0))
        return offsets

    def _has_expired(self, topic: str) -> bool:
        return any(low for low, _ in self._deployment.bounds(topic).values())

    def report(self, findings: list[Finding]) -> Audit:
        def count(kind: Kind) -> int:
            return sum(finding.count for finding in findings if finding.kind == kind)

        whole = Total()
        groups: list[dict[str, Total]] = [{}, {}, {}]
        for key, part in sorted(self._sums.items(), key=lambda pair: pair[0]):
            for total in (whole, *(group.setdefault(name, Total()) for group, name in zip(groups, key, strict=True))):
                total.count += part.count
                total.weight += part.weight
                total.cost += part.cost
                total.statuses[key[0]] = total.statuses.get(key[0], 0) + part.count
        return Audit(
            ok=not findings,
            inputs=sum(len(books.audited) for books in self._books.values()),
            redrives=sum(len(offsets) for books in self._books.values() for offsets in books.redriven.values()),
            outcomes=whole.count,
            pending=count("pending"),
            missing=count("missing"),
            lost=count("lost"),
            doubled=count("doubled"),
            unexpected=count("unexpected"),
            foreign=self._foreign,
            outcomes_expired=self._has_expired(self._names.outcomes),
            findings=findings,
            total=whole,
            by_status=groups[0],
            by_tenant=groups[1],
            by_class=groups[2],
        )
