"""Ends entries: everything that their partition's next transaction must say about them is decided here, at once."""

from collections import deque
from collections.abc import Sequence

from batchgate.core.context import ENTRY_OVERHEAD, Context
from batchgate.core.entry import NO_RECORD, Entry, Stage
from batchgate.core.hashing import version_key
from batchgate.core.partition import Partition
from batchgate.core.windows import Cut, Window, window_of
from batchgate.core.work import Copy, Settled
from batchgate.records.control import Receipt
from batchgate.records.events import Tally
from batchgate.records.origin import ORIGIN_FORMAT, Origin
from batchgate.records.state import BlockedId
from batchgate.records.status import DEAD_STATUSES, Error, Status

_NEVER_SENT: frozenset[Status] = frozenset({"rejected", "skipped", "expired", "superseded", "cancelled", "shed"})


class Settlement:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.ended: deque[Entry] = deque()
        """Entries whose ending may concern others. Readiness drains it, so that long chains need no recursion."""
        self.count = 0

    def end_batch(self, window: Window, entries: list[Entry], batch_id: str) -> Settled:
        """Each entry's status, result and error are set already. The caller asks for the commit."""
        partition = window.tenant.partition
        latest, remember = partition.latest, partition.known.remember
        for entry in entries:
            if entry.tracked or entry.status != "succeeded":
                self._conclude(partition, entry)
            else:
                entry.stage = Stage.ENDED
                del latest[entry.key]
                remember(entry.key, entry.digest, succeeded=True)
        settled = self._settled(window, entries, batch_id)
        partition.writes.settled.append(settled)
        self._let_go(window, entries)
        return settled

    def end_run(self, window: Window, cut: Cut, results: list[object], cost: float, batch_id: str) -> Settled:
        """All its items have succeeded at their first attempt. The caller asks for the commit."""
        assert cut.run is not None, "the run has been spread"
        run, partition = cut.run, window.tenant.partition
        window.in_calls.remove(cut)
        window.tenant.in_runs -= len(run)
        partition.known.confirm(run.keys, run.digests)
        each = run.likeness()
        each.attempts, each.cost = 1, cost / len(run)
        settled = self._settled(window, [each], batch_id)
        settled.run, settled.results = run, results
        partition.writes.settled.append(settled)
        self._finish(window, run.offsets, sum(run.footprints))
        return settled

    def end(self, entry: Entry, status: Status, error: Error | None) -> None:
        """Ends an entry that is in no queue and no call."""
        window = window_of(entry)
        partition = window.tenant.partition
        entry.status, entry.error = status, error
        self._conclude(partition, entry)
        key = (window.tenant.name, window.item_class.name, self._generation(partition, entry))
        settled = partition.ended_outside_calls.get(key)
        if settled is None:
            settled = partition.ended_outside_calls[key] = self._settled(window, [entry], None)
            partition.writes.settled.append(settled)
        else:
            settled.entries.append(entry)
        partition.changed()
        self._let_go(window, [entry])

    def end_diverted(self, entry: Entry, status: Status) -> None:
        """The heavy lane has written the outcome. Only the light lane's memory of the item is left to update."""
        window = window_of(entry)
        entry.status = status
        window.tenant.idle -= 1
        window.tenant.bytes += ENTRY_OVERHEAD
        self._remember(window.tenant.partition, entry)
        window.tenant.partition.changed()
        self._let_go(window, [entry])

    def divert(self, group: list[Entry]) -> None:
        partition = window_of(group[0]).tenant.partition
        for entry in group:
            copied = Entry(entry.record, entry.tenant, entry.item, entry.offset, entry.ticket, entry.footprint)
            origin = self._origin(partition, entry, unit_size=len(group), ticket=entry.ticket, priority=entry.priority)
            partition.writes.diverted.append(Copy(copied, origin))
            partition.progress.diverted.add(entry.ticket)
            self.await_receipt(entry)

    def await_receipt(self, entry: Entry) -> None:
        tenant = window_of(entry).tenant
        entry.stage, entry.tracked = Stage.DIVERTED, True
        tenant.partition.diverted[entry.ticket] = entry
        tenant.idle += 1
        tenant.bytes -= entry.footprint + ENTRY_OVERHEAD
        tenant.partition.memory_in_writes += entry.footprint
        tenant.partition.changed()
        # The heavy topic now holds its bytes.
        entry.record, entry.item, entry.footprint = NO_RECORD, entry.item.without_payload(), 0

    def _conclude(self, partition: Partition, entry: Entry) -> None:
        if entry.status != "succeeded":
            entry.in_doubt |= entry.segment is not None or entry.status == "uncertain"
            if (
                entry.in_doubt
                and entry.status in _NEVER_SENT
                and not window_of(entry).item_class.route.settings.idempotent
            ):
                entry.status = "uncertain"
            if entry.status in DEAD_STATUSES:
                partition.writes.dead.append(Copy(entry, self._origin(partition, entry)))
        else:
            entry.in_doubt = False
        if entry.deadline is not None and entry.status not in {"duplicate", "filtered"}:
            entry.deadline_met = entry.status == "succeeded" and self._context.now <= entry.deadline
        if not self._context.is_light and entry.origin is not None:
            receipt = Receipt(entry.origin.ticket, entry.origin.generation, entry.status)
            partition.writes.receipts.append((entry.tenant, receipt))
        self._remember(partition, entry)

    def _remember(self, partition: Partition, entry: Entry) -> None:
        entry.stage = Stage.ENDED
        if entry.filtered:
            return
        self.ended.append(entry)
        if not entry.key or entry.status == "duplicate":
            return
        item, key, succeeded = entry.item, entry.key, entry.status == "succeeded"
        if entry.status == "rejected":
            # A bad record must not hide what an earlier revision achieved, but what depends on it alone can be told.
            if partition.known.get(key) is None:
                partition.known.remember(key, 0, succeeded=False)
            return
        partition.known.remember(key, entry.digest, succeeded=succeeded)
        if item.version is not None:
            partition.known.remember(version_key(key, item.version), entry.digest, succeeded=succeeded)
        if entry.status == "uncertain":
            partition.blocked.put(
                key, BlockedId(entry.tenant, item.id, item.version, item.order_key, entry.offset, entry.digest)
            )

    def _let_go(self, window: Window, entries: list[Entry]) -> None:
        self._finish(window, [entry.ticket for entry in entries], sum([entry.footprint for entry in entries]))

    def _finish(self, window: Window, tickets: Sequence[int], footprint: int) -> None:
        tenant, count = window.tenant, len(tickets)
        tenant.partition.progress.finish(tickets)
        held = footprint + ENTRY_OVERHEAD * count
        tenant.partition.memory_in_writes += held
        self.count += count
        tenant.bytes -= held
        tenant.count -= count
        window.leave(count)

    def _generation(self, partition: Partition, entry: Entry) -> int:
        return partition.progress.generation if self._context.is_light or not entry.origin else entry.origin.generation

    def _settled(self, window: Window, entries: list[Entry], batch_id: str | None) -> Settled:
        tenant, context = window.tenant, self._context
        generation = self._generation(tenant.partition, entries[0])
        names = (tenant.name, window.item_class.name, context.lane, batch_id)
        return Settled(*names, tenant.partition.number, generation, int(context.now * 1000), entries)

    def _origin(
        self, partition: Partition, entry: Entry, *, unit_size: int = 0, ticket: int = 0, priority: float | None = None
    ) -> Origin:
        place = (entry.offset, entry.published_at, self._generation(partition, entry), entry.redrive)
        return Origin(ORIGIN_FORMAT, *place, ticket, unit_size, priority, entry.in_doubt, entry.attempt - 1)


def tally(entries: list[Entry], times: int = 1) -> Tally:
    """Each entry stands for so many like it."""
    statuses: dict[Status, int] = {}
    errors: dict[str, int] = {}
    weight = cost = value = 0.0
    succeeded = met = missed = 0
    for entry in entries:
        weight += entry.weight
        cost += entry.cost
        if entry.deadline_met is not None:
            met += entry.deadline_met
            missed += not entry.deadline_met
        if entry.status == "succeeded":
            succeeded += 1
            if entry.deadline_met is not False:
                value += 1 + entry.priority if entry.priority > 0 else 1
        else:
            statuses[entry.status] = statuses.get(entry.status, 0) + times
        if entry.error is not None:
            errors[entry.error.code] = errors.get(entry.error.code, 0) + times
    if succeeded:
        statuses["succeeded"] = succeeded * times
    return Tally(statuses, weight * times, cost * times, value * times, met * times, missed * times, errors)
