"""Decides which records are held in memory now, which are parked, and which to read again."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, islice
from math import inf
from operator import attrgetter
from typing import Literal

from pyroaring import BitMap64

from batchgate.core.admission import Admission
from batchgate.core.context import ENTRY_OVERHEAD, Context
from batchgate.core.entry import Entry
from batchgate.core.gaps import report_gap
from batchgate.core.hashing import name_key
from batchgate.core.parking import Parked
from batchgate.core.partition import Partition, Tenant
from batchgate.core.routes import ItemClass
from batchgate.core.runs import Run
from batchgate.core.work import Fetch
from batchgate.records.item import epoch_seconds
from batchgate.records.state import REDRIVE_TICKETS
from batchgate.topology.schema import DEFAULT_CLASS

_MOST_FETCHED = 2_000
"""They are admitted at one go, and meanwhile no call can start."""
_NEAR_DEADLINE = 600.0
_SPARE_BELOW = 0.6
_PARKED_COMMIT_DELAY = 1.0
"""Reading ahead alone is not worth a transaction at once: a crash would only read those records again."""
_ticket = attrgetter("ticket")


def _memory_for(entries: list[Entry]) -> int:
    return sum([entry.footprint for entry in entries]) + ENTRY_OVERHEAD * len(entries)


def _has_room(tenant: Tenant, count: int, size: int, share: float) -> bool:
    return tenant.parked is None and tenant.bytes + size <= share and tenant.count + count <= tenant.cap


class Intake:
    def __init__(
        self, context: Context, classes: dict[str, ItemClass], admission: Admission, partitions: Collection[Partition]
    ) -> None:
        """`partitions` is a live view of those that the worker owns."""
        self._context = context
        self._partitions = partitions
        self._classes = classes
        self._admission = admission
        self._is_fifo = context.topology.schedule.policy == "fifo"
        self._plenty = context.memory_limit // 8
        """While less than this is held in all, nobody is parked."""
        batch = context.topology.batch
        self._two_batches = (2 * batch.max_items, 2 * batch.max_bytes)
        self._refill_share = float(self._plenty)
        self.parked = 0
        self._fetch_bytes = self._plenty // 4
        self._fetch_count = min(_MOST_FETCHED, self._fetch_bytes // ENTRY_OVERHEAD + 1)
        self._promised = 0
        """The bytes that the fetches under way may bring."""

    def arrived(self, partition: Partition, entries: list[Entry], runs: Sequence[Run], position: int) -> None:
        progress = partition.progress
        if runs and (self._is_fifo or min([run.offsets[0] for run in runs]) < progress.position):
            entries, runs = sorted(chain(entries, *[run.entries() for run in runs]), key=_ticket), ()
        if entries and entries[0].ticket < progress.position:
            entries = [entry for entry in entries if entry.ticket >= progress.position]
        if position > progress.position:
            if len(entries) + sum(map(len, runs)) == position - progress.position:
                progress.unfinished.add_range(progress.position, position)
            else:
                progress.unfinished.update(list(map(_ticket, entries)), *[run.offsets for run in runs])
            progress.position = position
            partition.changed(_PARKED_COMMIT_DELAY)
            self._take_in(partition, entries, runs)

    def plan_fetches(self, wanting: list[Partition]) -> None:
        """Takes all the partitions that have records to read again."""
        crowded = sum([len(partition.parking) for partition in wanting])
        self._promised = 2 * self._fetch_bytes * sum([partition.fetch is not None for partition in wanting])
        self._refill_share = max(self._share(), self._plenty / max(1, crowded))
        for partition in wanting:
            self._plan_fetch(partition)

    def _plan_fetch(self, partition: Partition) -> None:
        """At most one fetch at a time, so that a tenant's records are admitted in log order."""
        if partition.fetch is not None or not partition.active:
            return
        held, limit = self._context.memory_held + self._promised, self._context.memory_limit
        has_room = held < limit
        topic: Literal["input", "control"] = "input"
        if partition.recovering:
            tickets = partition.recovering if has_room and self.parked < self._read_ahead else BitMap64()
            tickets = tickets or self._to_unpark(partition, has_room=has_room)
        elif partition.redrives and held < limit / 2:
            topic, tickets = "control", partition.redrives
        else:
            tickets = self._to_unpark(partition, has_room=has_room)
        if tickets:
            offsets = [ticket % REDRIVE_TICKETS for ticket in islice(tickets, self._fetch_count)]
            partition.fetch = Fetch(partition.number, partition.epoch, topic, offsets, self._fetch_bytes)
            self._promised += 2 * self._fetch_bytes
            self._context.work.fetches.append(partition.fetch)

    def fetched(self, partition: Partition, fetch: Fetch, entries: list[Entry], through: int) -> None:
        """The shell has looked for every offset of the fetch that is below `through`."""
        partition.fetch = None
        base = REDRIVE_TICKETS if fetch.topic == "control" else 0
        sought = BitMap64([base + offset for offset in fetch.offsets if offset < through])
        # A gap that was reported meanwhile has answered for some of them.
        sought &= partition.progress.open_tickets()
        entries = [entry for entry in entries if entry.ticket in sought]
        first_reading = bool(sought & partition.recovering)
        self.forget(partition, sought)
        if first_reading:
            self._take_in(partition, entries)
        else:
            for own in self._by_tenant(entries):
                self._admit(partition.tenant(own[0].tenant), own, _memory_for(own))
        vanished = sought - BitMap64([entry.ticket for entry in entries])
        if vanished:
            report_gap(self._context, partition, "retention", vanished)

    def forget(self, partition: Partition, tickets: BitMap64) -> None:
        """These records are no longer to be read again."""
        partition.recovering.difference_update(tickets)
        partition.redrives.difference_update(tickets)
        for tenant, parked in list(partition.parking.items()):
            if count := parked.offsets.intersection_cardinality(tickets):
                self.parked -= count
                parked.remove(tickets)
                if not parked.offsets:
                    del partition.parking[tenant]
                    tenant.parked = None
                    partition.retire_if_empty(tenant)

    @property
    def _read_ahead(self) -> int:
        return self._context.topology.backpressure.read_ahead

    def _share(self) -> float:
        """The bytes that one tenant may hold."""
        tenants = sum([len(partition.tenants) for partition in self._partitions])
        return min(self._plenty, self._context.memory_limit / 2 / max(1, tenants))

    def _take_in(self, partition: Partition, entries: list[Entry], runs: Sequence[Run] = ()) -> None:
        share = self._share() if self._context.memory_held > self._plenty else self._plenty
        groups: list[Run | list[Entry]] = [*runs, *self._by_tenant(entries)]
        if runs and entries:
            groups.sort(key=lambda own: own.offsets[0] if type(own) is Run else own[0].ticket)
        for own in groups:
            if type(own) is Run:
                tenant, size = partition.tenant(own.tenant), sum(own.footprints) + ENTRY_OVERHEAD * len(own)
                if _has_room(tenant, len(own), size, share):
                    partition.hold(size)
                    self._admission.admit_run(tenant, own)
                    continue
                own = own.entries()
            tenant, size = partition.tenant(own[0].tenant), _memory_for(own)
            if _has_room(tenant, len(own), size, share):
                self._admit(tenant, own, size)
                continue
            for entry in own:
                tenant = partition.tenants.get(entry.tenant) or partition.tenant(entry.tenant)
                crowded = tenant.parked is not None or tenant.bytes > share or tenant.count >= tenant.cap
                if not (crowded and self._park(tenant, entry, share)):
                    self._admit(tenant, [entry], entry.footprint + ENTRY_OVERHEAD)

    def _by_tenant(self, entries: list[Entry]) -> Iterable[list[Entry]]:
        """Tenants know nothing of each other's order, unless the policy is first in, first out."""
        if self._is_fifo:
            return [[entry] for entry in entries]
        groups: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            groups[entry.tenant].append(entry)
        return groups.values()

    def _admit(self, tenant: Tenant, entries: list[Entry], size: int) -> None:
        tenant.partition.hold(size)
        self._admission.admit(tenant, entries)

    def _park(self, tenant: Tenant, entry: Entry, share: float) -> bool:
        parked, item, partition = tenant.parked, entry.item, tenant.partition
        if tenant.sheds or entry.filtered or self._is_fifo:
            return False
        if parked is None:
            small = tenant.count < self._two_batches[0] and tenant.bytes < self._two_batches[1]
            if small and tenant.count < tenant.cap:
                return False
            parked = Parked(tenant.seed)
            parked.priority = self._priority(entry)
        key = name_key(tenant.seed, item.id)
        urgent = self._is_urgent(tenant, parked, entry, key, share)
        if urgent and not parked.stands_before(item, key):
            return False
        if tenant.parked is None:
            tenant.parked = partition.parking[tenant] = parked
        parked.add(entry.ticket, item, key, entry.footprint + ENTRY_OVERHEAD)
        self.parked += 1
        if urgent:
            parked.pull_id(key)
        return True

    def _priority(self, entry: Entry) -> float:
        item = entry.item
        if item.priority is not None:
            return item.priority
        item_class = self._classes.get(item.class_ or DEFAULT_CLASS)
        return item_class.priority if item_class else 0.0

    def _is_urgent(self, tenant: Tenant, parked: Parked, entry: Entry, key: int, share: float) -> bool:
        item, partition = entry.item, tenant.partition
        if key in partition.awaited or key in partition.wishes.rows:
            return True
        if item.unit is not None and name_key(tenant.seed, item.unit) in partition.units:
            return True
        item_class = self._classes.get(item.class_ or DEFAULT_CLASS)
        if item_class is None:
            return False
        priority = item_class.priority if item.priority is None else item.priority
        above_usual = priority > parked.priority + 0.5
        parked.priority += (priority - parked.priority) * 0.001
        # A flood of urgent items is a flood too, so each kind may exceed the tenant's share only by so much.
        if item_class.critical:
            return tenant.bytes < 3 * share
        deadline = inf if item.deadline is None else epoch_seconds(item.deadline) - self._context.now
        return (above_usual or 0 < min(deadline, item_class.deadline or inf) < _NEAR_DEADLINE) and (
            tenant.bytes < 2 * share and tenant.count < 2 * tenant.cap
        )

    def _to_unpark(self, partition: Partition, *, has_room: bool) -> BitMap64:
        """Once one tenant runs low, all are topped up, since their records lie in the same stretch of the log."""
        tickets = BitMap64()
        if not has_room or not any(self._runs_low(tenant, parked) for tenant, parked in partition.parking.items()):
            return tickets
        for parked in partition.parking.values():
            if parked.wanted:
                tickets |= parked.wanted
        if tickets:
            return tickets
        for tenant, parked in partition.parking.items():
            room = min(
                (self._refill_share - self._counted(tenant, parked)) / parked.footprint, tenant.cap - tenant.count
            )
            if self._runs_low(tenant, parked):
                room = max(room, min(self._two_batches[0], self._two_batches[1] / parked.footprint, tenant.cap / 2), 1)
            tickets.update(islice(parked.offsets, int(max(0, min(room, self._fetch_count)))))
        return tickets

    def _counted(self, tenant: Tenant, parked: Parked) -> float:
        """While there is memory to spare, entries that cannot be sent now do not keep parked ones from their turn."""
        if self._context.memory_held > _SPARE_BELOW * self._context.memory_limit:
            return tenant.bytes
        return min(tenant.bytes, max(0, tenant.count - tenant.idle - tenant.resting) * parked.footprint)

    def _runs_low(self, tenant: Tenant, parked: Parked) -> bool:
        if parked.wanted:
            return True
        if self._counted(tenant, parked) < self._refill_share / 2 and tenant.count <= tenant.cap / 2:
            return True
        # What its entries wait for may be among the parked ones.
        return tenant.count == tenant.idle and tenant.bytes > 0 and not tenant.held
