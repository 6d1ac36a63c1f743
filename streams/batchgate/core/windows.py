"""The ready items of one tenant, class and scope.

A batch is cut only when a slot is free for it. So a window that has closed goes on taking items while it waits,
and the batch gets the best of them.
"""

from collections import deque
from heapq import heapify, heappop, heappush
from itertools import count, islice
from math import inf
from sys import maxsize
from typing import TYPE_CHECKING

from msgspec import Struct, json

from batchgate.core.context import ENTRY_OVERHEAD, WINDOW_OVERHEAD
from batchgate.core.entry import Entry, Stage
from batchgate.core.links import companions
from batchgate.core.runs import Run, take
from batchgate.core.score import Scorer, effective_deadline
from batchgate.records.events import CloseReason

if TYPE_CHECKING:
    from batchgate.core.partition import Tenant
    from batchgate.core.routes import ItemClass

_places = count(1)
_WEIGHT_TOLERANCE = 1e-9
"""Sums of fractional weights must not miss their limit by a rounding error."""


class Cut(Struct, eq=False):
    """Entries for one call."""

    entries: list[Entry]
    reason: CloseReason
    exclusive: bool = False
    """No other call may be under way, so that a crash can have only one cause."""
    run: Run | None = None
    """Stands in for the entries, until it is spread."""
    count: int = 0
    size: int = 0
    weight: float = 0.0

    def measure(self) -> Cut:
        if (run := self.run) is not None:
            self.count, self.size, self.weight = len(run), sum(run.sizes), run.weight * len(run)
        else:
            self.count, self.size = len(self.entries), sum([entry.size for entry in self.entries])
            self.weight = sum([entry.weight for entry in self.entries])
        return self


def window_of(entry: Entry) -> Window:
    assert entry.window is not None, "every admitted entry has a window"
    return entry.window


class Window:
    __slots__ = (
        *("tenant", "item_class", "key", "scope", "envelope", "max_bytes", "surely_light_bytes", "members"),
        *("plain", "runs", "in_calls", "ranked", "precut", "stale", "count", "bytes", "weight"),
        *("opened_at", "closes_at", "closed_at", "reason", "offer", "has_doomed"),
    )

    def __init__(self, tenant: Tenant, item_class: ItemClass, key: tuple[str, str | None, int]) -> None:
        self.tenant = tenant
        self.item_class = item_class
        self.key = key
        self.scope = key[1]
        self.envelope = item_class.route.traits.envelope_bytes
        if self.envelope:
            self.envelope += len(json.encode((tenant.name, item_class.name, self.scope)))
        self.max_bytes = item_class.policy.batch.max_bytes - self.envelope
        self.surely_light_bytes = min(self.max_bytes, item_class.heavy_bytes)
        self.members = 0
        """Unfinished entries that belong here, queued or not."""
        self.plain: deque[Entry] = deque()
        """Entries with nothing to set them apart, in order of arrival."""
        self.runs: list[Run] = []
        """More of the same, which came after all those."""
        self.in_calls: list[Cut] = []
        """The cuts that hold a run, until their calls end."""
        self.ranked: list[tuple[float, int, bool, Entry]] = []
        """A heap of rank, place, lateness and entry. A unit's first member stands for it."""
        self.precut: list[Cut] = []
        """Halves of a refused batch, and others that must travel as they are."""
        self.stale = 0
        """Elements of `plain` and `ranked` whose entries have left or moved."""
        self.count = self.bytes = 0
        self.weight = 0.0
        self.opened_at = self.closes_at = self.closed_at = inf
        self.reason: CloseReason | None = None
        """Why it has closed. None while it is open."""
        self.offer = 0
        self.has_doomed = False
        """Some entry has had a `doom`, so batches are checked for one before they go."""
        tenant.windows[key] = self
        tenant.partition.hold(WINDOW_OVERHEAD)

    def join(self, count: int, footprint: int) -> None:
        self.members += count
        self.tenant.count += count
        self.tenant.bytes += footprint + ENTRY_OVERHEAD * count

    def leave(self, count: int) -> None:
        """So many members have ended or moved. The window, and perhaps its tenant, goes with the last."""
        self.members -= count
        if not self.members:
            tenant = self.tenant
            del tenant.windows[self.key]
            tenant.partition.hold(-WINDOW_OVERHEAD)
            tenant.partition.retire_if_empty(tenant)

    def limit_reached(self) -> CloseReason | None:
        if self.count >= self.item_class.max_items:
            return "count"
        if self.bytes >= self.max_bytes:
            return "bytes"
        return "weight" if self.weight >= self.item_class.full_weight - _WEIGHT_TOLERANCE else None

    def fits(self, entries: list[Entry], max_weight: float) -> bool:
        return (
            len(entries) <= self.item_class.ceiling
            and sum([entry.size for entry in entries]) <= self.max_bytes
            and sum([entry.weight for entry in entries]) <= max_weight + _WEIGHT_TOLERANCE
        )

    def rank(self, entry: Entry, scorer: Scorer, *, late: bool = False) -> None:
        """Puts the entry in the heap, in place of any element that it had."""
        entry.place = next(_places)
        ratio = self.item_class.weight_ratio
        head_start = max([scorer.head_start(member, ratio, late=late) for member in companions(entry)])
        heappush(self.ranked, (entry.arrived - head_start, entry.place, late, entry))

    def add(self, group: list[Entry], scorer: Scorer) -> None:
        for entry in group:
            entry.stage = Stage.QUEUED
            self.count += 1
            self.bytes += entry.size
            self.weight += entry.weight
        self.rank(group[0], scorer)

    def remove(self, group: list[Entry]) -> None:
        for cut in self.precut:
            if group[0] in cut.entries:
                cut.entries = [entry for entry in cut.entries if entry not in group]
                if not cut.entries:
                    self.precut.remove(cut)
                return
        self._deduct(Cut(group, "time").measure())
        group[0].place = -1
        self.mark_stale()

    def mark_stale(self) -> None:
        self.stale += 1
        if self.stale > self.count + 100:
            self.plain = deque(entry for entry in self.plain if entry.place == 0)
            self.ranked = [element for element in self.ranked if element[3].place == element[1]]
            heapify(self.ranked)
            self.stale = 0

    def best(self, scorer: Scorer, too_late: float) -> tuple[float, Entry, bool] | None:
        """The rank, entry and lateness of what goes next. Deadlines before `too_late` can no longer be met."""
        first, ranked = self.first_plain(), self.ranked
        while ranked:
            rank, place, late, entry = ranked[0]
            if entry.place != place:
                heappop(ranked)
                self.stale -= 1
            elif not late and effective_deadline(entry) < too_late:
                heappop(ranked)
                self.rank(entry, scorer, late=True)
            elif first and (first.arrived - self.item_class.head_start, first.ticket) < (rank, entry.ticket):
                break
            else:
                return rank, entry, late
        return (first.arrived - self.item_class.head_start, first, False) if first else None

    def first_plain(self) -> Entry | None:
        """Of a run it is only a likeness, which must never be cut."""
        plain = self.plain
        while plain and plain[0].place:
            plain.popleft()
            self.stale -= 1
        return plain[0] if plain else self.runs[0].likeness() if self.runs else None

    def cut(self, scorer: Scorer, too_late: float, max_items: int) -> Cut:
        """Takes the best entries that fit. The first always does: what fits no batch has been diverted."""
        entries: list[Entry] = []
        size, weight = 0, 0.0
        max_bytes, max_weight = self.max_bytes, self.item_class.full_weight + _WEIGHT_TOLERANCE
        reason = self.limit_reached() or self.reason or "time"
        plain = self.plain
        if self.runs and not (plain or self.ranked):
            run = take(self.runs, max_items)
            cut = Cut(entries, "count" if len(run) >= max_items else reason, run=run).measure()
            if cut.size <= max_bytes and cut.weight <= max_weight:
                self.in_calls.append(cut)
                return self._deduct(cut)
            self.runs.insert(0, run)
        self.spread_queued(max_items + self.stale - len(plain))
        head = [] if self.ranked or self.stale else list(islice(plain, max_items))
        all_fit = self.bytes <= max_bytes and self.weight <= max_weight
        if head and (all_fit or self.fits(head, self.item_class.full_weight)):
            entries = [plain.popleft() for _ in head]
        else:
            while len(entries) < max_items and (best := self.best(scorer, too_late)):
                group = companions(best[1])
                for entry in group:
                    size += entry.size
                    weight += entry.weight
                if entries and (size > max_bytes or weight > max_weight or len(entries) + len(group) > max_items):
                    reason = "bytes" if size > max_bytes else "weight" if weight > max_weight else "count"
                    break
                if best[1].place:
                    heappop(self.ranked)
                else:
                    plain.popleft()
                entries += group
        return self._deduct(Cut(entries, "count" if len(entries) >= max_items else reason).measure())

    def cut_newest(self) -> Cut:
        return self._deduct(Cut([self.plain.pop()], "probe").measure())

    def spread_queued(self, count: int = maxsize) -> None:
        if self.runs and count > 0:
            self.plain += self._spread(take(self.runs, count), Stage.QUEUED)

    def spread_cut(self, cut: Cut) -> list[Entry]:
        if cut.run is not None:
            self.in_calls.remove(cut)
            cut.entries, cut.run = self._spread(cut.run, Stage.CALLING), None
        return cut.entries

    def _spread(self, run: Run, stage: Stage) -> list[Entry]:
        entries, latest = run.entries(), self.tenant.partition.latest
        for entry in entries:
            entry.window, entry.stage, latest[entry.key] = self, stage, entry
        self.tenant.in_runs -= len(run)
        self.tenant.partition.known.withdraw(run.keys)
        return entries

    def _deduct(self, cut: Cut) -> Cut:
        self.count -= cut.count
        self.bytes, self.weight = (self.bytes - cut.size, self.weight - cut.weight) if self.count else (0, 0.0)
        return cut
