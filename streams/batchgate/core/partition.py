"""Everything that the core holds for one assignment of one partition.

Nothing here is shared between partitions or carried over between assignments. Dropping the object drops its items,
its unwritten outcomes and the meaning of any late reply, which is what makes a lost partition safe.
"""

from collections import defaultdict
from math import inf
from sys import maxsize
from typing import TYPE_CHECKING

from pyroaring import BitMap64

from batchgate.core.context import Context
from batchgate.core.entry import Entry
from batchgate.core.hashing import tenant_seed
from batchgate.core.known import KnownIds
from batchgate.core.progress import Progress
from batchgate.core.resume import Assignment
from batchgate.core.tables import StoppedKeys, Table
from batchgate.core.work import Fetch, Settled, Writes
from batchgate.records.state import REDRIVE_TICKETS, BlockedId, HeldTenant, KnownPage, PauseReason, Wish
from batchgate.topology.schema import TenantSettings

if TYPE_CHECKING:
    from batchgate.core.breaker import Breaker
    from batchgate.core.links import Unit
    from batchgate.core.parking import Parked
    from batchgate.core.windows import Window


class Tenant:
    """One tenant's work in one partition. It exists only while there is some."""

    __slots__ = (
        *("name", "partition", "seed", "settings", "windows", "in_runs", "parked", "cap", "sheds", "weakest"),
        *("count", "idle", "resting", "bytes", "flights", "used", "breakers", "held_heavy"),
    )

    def __init__(self, name: str, partition: Partition, settings: TenantSettings) -> None:
        self.name = name
        self.partition = partition
        self.seed = tenant_seed(name)
        self.settings = settings
        self.windows: dict[tuple[str, str | None, int], Window] = {}
        self.in_runs = 0
        """Its unfinished items that have no entry, and so are missing from the partition's `latest`."""
        self.parked: Parked | None = None
        self.cap = settings.max_backlog or maxsize
        self.sheds = settings.max_backlog is not None and settings.when_full != "wait"
        self.weakest: list[tuple[bool, float, int, Entry]] = []
        self.count = 0
        """Entries in memory."""
        self.idle = 0
        """Those of them that wait for another item or for the heavy lane."""
        self.resting = 0
        """Those that wait out a backoff."""
        self.bytes = 0
        self.flights = 0
        self.used: defaultdict[str, float] = defaultdict(float)
        """For each route, the seconds of calls that it has had, divided by its weight."""
        self.breakers: dict[str, Breaker] = {}
        self.held_heavy: list[list[Entry]] = []
        """Heavy items and units to divert once an operator releases the tenant."""

    @property
    def held(self) -> bool:
        return self.seed in self.partition.held.rows

    def has_met_any(self, keys: list[int]) -> bool:
        """Whether an item, a dependant or a command has named any of these ids."""
        partition = self.partition
        tables = (partition.latest, partition.awaited, partition.wishes.rows, partition.blocked.rows)
        named = any(table and not table.keys().isdisjoint(keys) for table in tables)
        return named or partition.known.has_any(keys)

    def spread_runs(self) -> None:
        """Gives each of its items an entry. This must come before any of them is sought by id."""
        if self.in_runs:
            for window in self.windows.values():
                window.spread_queued()
                for cut in list(window.in_calls):
                    window.spread_cut(cut)


class Partition:
    def __init__(self, context: Context, assignment: Assignment, progress: Progress) -> None:
        self._context = context
        self.number = assignment.partition
        self.epoch = assignment.epoch
        self.source_topic_id = assignment.source_topic_id
        self.progress = progress
        self.owned = True
        self.active = True
        """False once it is being handed over: no new call starts."""
        self.tenants: dict[str, Tenant] = {}
        self.memory_held = 0
        """Its part of the context's."""
        self.flights = 0

        stored, horizon = assignment.stored, context.topology.duplicates
        ids = max(1, horizon.max_ids // assignment.partition_count)
        self.known = KnownIds(ids, horizon.max_age, progress.generation, stored.named(KnownPage).values(), context.now)
        self.blocked = Table(BlockedId, stored)
        self.stopped = StoppedKeys(stored)
        self.held = Table(HeldTenant, stored)
        self.wishes = Table(Wish, stored)

        self.latest: dict[int, Entry] = {}
        """The last unfinished revision of each id."""
        self.versions: dict[int, Entry] = {}
        self.last_in_order: dict[int, Entry] = {}
        self.awaited: dict[int, dict[Entry, None]] = {}
        """For each id that has not come, the entries that depend on it."""
        self.awaiting_redrive: dict[int, list[Entry]] = {}
        self.units: dict[int, Unit] = {}
        self.diverted: dict[int, Entry] = {}

        unfinished = progress.open_tickets()
        self.redrives = BitMap64(unfinished.iter_equal_or_larger(REDRIVE_TICKETS))
        """Redriven items that are still only in the control topic."""
        self.recovering = unfinished - self.redrives
        """Records to read again before any new one."""
        self.inherited_below = max(progress.position, progress.suspect_below)
        """Only tickets below this one, and redriven ones, can have a past."""
        self.parking: dict[Tenant, Parked] = {}
        self.fetch: Fetch | None = None
        self.reading_since = inf
        self.paused: list[PauseReason] = []
        self.at_end = False
        self.last_at_end = -inf

        self.writes = Writes(self.number, self.epoch)
        self.ended_outside_calls: dict[tuple[str, str, int], Settled] = {}
        self.memory_in_writes = 0
        self.memory_in_commit = 0
        """Held by entries that have ended or been diverted, until the transaction that says so has landed."""
        self.commit_by = inf
        self.lease_until = -inf
        """Until then, a commit has lately shown that this worker still owns the partition."""
        self.checkpoint_bytes = 0
        self.status_due = context.now
        self.changed()

    def tenant(self, name: str) -> Tenant:
        tenant = self.tenants.get(name)
        if tenant is None:
            tenant = self.tenants[name] = Tenant(name, self, self._context.topology.tenant(name))
        return tenant

    def retire_if_empty(self, tenant: Tenant) -> None:
        if not tenant.count and tenant.parked is None and self.tenants.get(tenant.name) is tenant:
            del self.tenants[tenant.name]

    def write_known_ids(self, state: dict[str, bytes | None]) -> None:
        if self.known.write(state, self._context.now):
            for tenant in self.tenants.values():
                for window in tenant.windows.values() if tenant.in_runs else ():
                    for run in filter(None, [*window.runs, *[cut.run for cut in window.in_calls]]):
                        self.known.presume(run.keys, run.digests)

    def hold(self, size: int) -> None:
        self.memory_held += size
        self._context.memory_held += size

    @property
    def has_uncommitted_endings(self) -> bool:
        return bool(self.memory_in_writes or self.memory_in_commit)

    @property
    def has_records_to_fetch(self) -> bool:
        return bool(self.parking or self.recovering or self.redrives)

    def changed(self, commit_within: float = 0.0) -> None:
        context = self._context
        if (at := context.now + commit_within) < self.commit_by:
            self.commit_by, context.commit_due = at, min(at, context.commit_due)
