"""Decides when an entry may go: after its id's earlier revisions, its order key's earlier items, its prerequisites
and the rest of its unit. No score overrides this."""

from functools import partial

from batchgate.core import ordering
from batchgate.core.context import Context
from batchgate.core.entry import Entry, Stage
from batchgate.core.hashing import name_key, version_key
from batchgate.core.links import (
    ORDER,
    REVISIONS,
    append_to_chain,
    blockers,
    companions,
    find_cycle,
    is_blocked,
    links_of,
    remove_from_chain,
    unit_of,
)
from batchgate.core.partition import Partition
from batchgate.core.patience import Patience, known_failure, may_come_again, prerequisite_failed
from batchgate.core.release import Release
from batchgate.core.revisions import SUCCEEDED_BEFORE, judge_repeat
from batchgate.core.scheduler import Scheduler
from batchgate.core.score import effective_deadline, effective_priority
from batchgate.core.settlement import Settlement
from batchgate.core.units import Units
from batchgate.core.windows import window_of
from batchgate.records.status import DEAD_STATUSES, Error, error

_MOST_HEIRS = 1000
"""How many entries one arrival may pass its urgency to. It keeps a long chain from costing its length each time."""

_SUPERSEDED = error("superseded", "A newer revision of the id came while this one waited.")


class Readiness:
    def __init__(self, context: Context, scheduler: Scheduler, settlement: Settlement, release: Release) -> None:
        self._context = context
        self._settings = context.topology.readiness
        self._scheduler = scheduler
        self._settlement = settlement
        self._release = release
        self._patience = Patience(context, release)
        self._units = Units(context, release, self._patience)

    def admit(self, entry: Entry, *, started: bool) -> None:
        """`started` entries were ready once, for an earlier owner. A `doom` applies unless the entry is a repeat."""
        tenant = window_of(entry).tenant
        partition, item = tenant.partition, entry.item
        entry.tracked = True
        tenant.idle += 1
        tenant.spread_runs()
        if self._context.is_light:
            order = None if item.order_key is None else name_key(tenant.seed, item.order_key)
            if order is not None and not started and self._awaits_redrive(partition, order, entry):
                return
            if order is not None and not started and entry.redrive and ordering.would_overtake(tenant, order, entry):
                entry.doom = "skipped", ordering.TOO_EARLY
            verdict = None if started else judge_repeat(partition, entry)
            if verdict is not None:
                self._release.drop(entry, *verdict)
                for member in self._units.count_as_present(entry) if verdict is SUCCEEDED_BEFORE else ():
                    self._weave_in(member)
                    self._consider(member)
                self._meet_dependants(partition, entry)
                return
            # What it follows may have ended just now. See `_unlink` for why that ending must be committed first.
            if partition.has_uncommitted_endings and (
                order is not None or item.depends_on or partition.known.get(entry.key) is not None
            ):
                entry.guarded = True
            self._chain(partition, entry, order)
        if started and entry.ticket in partition.progress.diverted:
            tenant.idle -= 1
            self._settlement.await_receipt(entry)
            self._meet_dependants(partition, entry)
            return
        if item.unit is not None:
            self._units.join(entry)
        if entry.stage is Stage.WAITING and entry.doom is not None:
            self._release.drop_when_possible(entry, *entry.doom)
        if entry.stage is Stage.WAITING and item.depends_on and self._context.is_light and not started:
            self._link_prerequisites(partition, entry, item.depends_on)
        self._meet_dependants(partition, entry)
        if entry.stage is Stage.WAITING:
            self._release.watch_expiry(entry)
            if entry.links is not None:
                self._supersede(entry)
                self._weave_in(entry)
            self._consider(entry)

    def refuse(self, entry: Entry, reason: Error) -> None:
        """Rejects an entry that cannot be admitted. What waits for it, or travels with it, is told."""
        tenant = window_of(entry).tenant
        tenant.idle += 1
        if entry.item.unit is not None and entry.item.unit_size is not None:
            self._units.join(entry)
        self._release.drop(entry, "rejected", reason)
        self._meet_dependants(tenant.partition, entry)

    def follow_up(self) -> None:
        """Lets go of, or ends, whatever waited for the entries that have ended."""
        ended = self._settlement.ended
        while ended:
            entry = ended.popleft()
            self._context.alarms.cancel((entry, "expires"))
            self._patience.forget(entry)
            if self._context.is_light:
                self._unlink(window_of(entry).tenant.partition, entry)

    def inherit(self, entry: Entry) -> None:
        """Passes the entry's priority and deadline on to what it waits for."""
        frontier, heirs = [entry], 0
        while frontier and heirs < _MOST_HEIRS:
            group = companions(frontier.pop())
            priority, deadline = max(map(effective_priority, group)), min(map(effective_deadline, group))
            for heir in (group[0], *(blocker for member in group for blocker in blockers(member))):
                if heir.stage is Stage.ENDED:
                    continue
                if priority > effective_priority(heir) or deadline < effective_deadline(heir):
                    links = links_of(heir)
                    links.priority, links.deadline = max(links.priority, priority), min(links.deadline, deadline)
                    self._scheduler.rescore(heir)
                    frontier.append(heir)
                    heirs += 1

    def lift_stop(self, partition: Partition, order: int) -> None:
        """Admits the entries that waited for a redrive, unless it is still under way."""
        stop = partition.stopped.rows.get(order)
        if stop is None or not stop.resuming:
            self._context.alarms.cancel((partition, order))
            for entry in partition.awaiting_redrive.pop(order, ()):
                if entry.stage is Stage.WAITING:
                    window_of(entry).tenant.idle -= 1
                    self.admit(entry, started=False)

    def _awaits_redrive(self, partition: Partition, order: int, entry: Entry) -> bool:
        """Skipping new items during a redrive would make new dead letters as fast as the old ones are cleared."""
        if entry.redrive:
            if order in partition.stopped.rows and not ordering.stop_ahead_of(partition, order, entry):
                ordering.set_resuming(partition, order, resuming=True)
            return False
        stop = ordering.stop_ahead_of(partition, order, entry)
        if stop is None or not stop.resuming:
            return False
        if order not in partition.awaiting_redrive:
            at = self._context.now + self._settings.max_wait
            self._context.alarms.set(
                (partition, order), at, partial(self._give_up_redrive, partition, order), partition
            )
        partition.awaiting_redrive.setdefault(order, []).append(entry)
        return True

    def _give_up_redrive(self, partition: Partition, order: int) -> None:
        ordering.set_resuming(partition, order, resuming=False)
        self.lift_stop(partition, order)

    def _chain(self, partition: Partition, entry: Entry, order: int | None) -> None:
        append_to_chain(entry, REVISIONS, partition.latest, entry.key)
        if entry.item.version is not None:
            partition.versions[version_key(entry.key, entry.item.version)] = entry
        if order is not None:
            links_of(entry).order = order
            append_to_chain(entry, ORDER, partition.last_in_order, order)

    def _link_prerequisites(self, partition: Partition, entry: Entry, names: tuple[str, ...]) -> None:
        tenant, links = window_of(entry).tenant, links_of(entry)
        for name in names:
            key = name_key(tenant.seed, name)
            prerequisite = links.earlier[REVISIONS] if key == entry.key else partition.latest.get(key)
            if prerequisite is not None:
                self._depend(entry, prerequisite)
                continue
            failure = known_failure(partition, key, name)
            if failure is None and partition.known.get(key) is not None:
                continue
            if failure is not None and not (entry.redrive or may_come_again(tenant, key)):
                self._release.drop(entry, "skipped", failure)
                return
            links.missing[key] = name
            partition.awaited.setdefault(key, {})[entry] = None
            if tenant.parked is not None:
                tenant.parked.pull_id(key)
        if links.missing:
            self._patience.wait_for_prerequisites(entry)

    def _depend(self, entry: Entry, prerequisite: Entry) -> None:
        unit = unit_of(entry)
        if unit is None or unit is not unit_of(prerequisite):
            links_of(entry).prerequisites[prerequisite] = None
            dependants = links_of(prerequisite).dependants
            dependants[entry] = None
            # The score grows with the logarithm of their number, so it is worth renewing only at each doubling.
            if len(dependants).bit_count() == 1:
                self._scheduler.rescore(prerequisite)

    def _meet_dependants(self, partition: Partition, entry: Entry) -> None:
        """The entry is a prerequisite that came after what depends on it."""
        for dependant in partition.awaited.pop(entry.key, ()):
            del links_of(dependant).missing[entry.key]
            if dependant.stage is Stage.WAITING:
                self._depend(dependant, entry)
                self.inherit(dependant)

    def _supersede(self, entry: Entry) -> None:
        links = links_of(entry)
        earlier = links.earlier[REVISIONS]
        if earlier is not None and self._settings.supersede and links.unit is None and not entry.redrive:
            versions = (earlier.item.version, entry.item.version)
            older = (
                entry if versions[0] is not None and versions[1] is not None and versions[0] > versions[1] else earlier
            )
            if unit_of(older) is None and not older.in_doubt and older not in links.prerequisites:
                self._release.drop(older, "superseded", _SUPERSEDED)

    def _weave_in(self, entry: Entry) -> None:
        """The entry has new links. A unit is looked at once, when it is whole, and not again for each member."""
        unit = unit_of(entry)
        if entry.stage is not Stage.WAITING or (unit is not None and not unit.complete):
            return
        waits = any(any(blockers(member)) for member in companions(entry))
        if waits:
            cycle = find_cycle(entry)
            names = ", ".join(repr(member.item.id) for member in cycle[:20])
            for member in cycle:
                self._release.drop(member, "skipped", error("cycle", f"These items wait for each other: {names}."))
        if entry.stage is Stage.WAITING and (waits or unit is not None):
            self.inherit(entry)

    def _consider(self, entry: Entry) -> None:
        if entry.stage is not Stage.WAITING:
            return
        group, unit = companions(entry), unit_of(entry)
        if (unit is not None and not unit.complete) or any(map(is_blocked, group)):
            return
        tenant = window_of(entry).tenant
        partition = tenant.partition
        if partition.blocked.rows or partition.stopped.rows:
            for member in group:
                if reason := self._barred(partition, member):
                    self._release.drop(member, "skipped", reason)
                    return
        tenant.idle -= len(group)
        self._patience.forget(entry)
        if unit is not None:
            self._units.dispatch(unit)
        self._release.release(group)

    @staticmethod
    def _barred(partition: Partition, entry: Entry) -> Error | None:
        if entry.key in partition.blocked.rows:
            return error(
                "id_blocked", "An earlier revision of this id is uncertain. Resolve it, then redrive this one."
            )
        order = entry.links.order if entry.links else None
        stop = None if order is None else ordering.stop_ahead_of(partition, order, entry)
        return ordering.order_stopped(stop) if stop else None

    def _unlink(self, partition: Partition, entry: Entry) -> None:
        item = entry.item
        if item.version is not None and partition.versions.get(key := version_key(entry.key, item.version)) is entry:
            del partition.versions[key]
        if entry.links is None and item.order_key is None:
            if partition.latest.get(entry.key) is entry:
                del partition.latest[entry.key]
            return
        links = links_of(entry)
        successor = links.later[REVISIONS] or links.earlier[REVISIONS]
        freed = [remove_from_chain(entry, REVISIONS, partition.latest, entry.key)]
        order = None if item.order_key is None else name_key(window_of(entry).tenant.seed, item.order_key)
        if order is not None:
            freed.append(remove_from_chain(entry, ORDER, partition.last_in_order, order))
            if entry.status not in DEAD_STATUSES:
                ordering.repay(partition, order, entry.offset)
            elif self._settings.on_order_failure == "stop" and not (
                entry.error and entry.error.code == "version_conflict"
            ):
                ordering.owe(partition, order, entry)
        for prerequisite in links.prerequisites:
            links_of(prerequisite).dependants.pop(entry, None)
        for key in links.missing:
            del partition.awaited[key][entry]
            if not partition.awaited[key]:
                del partition.awaited[key]
        for dependant in list(links.dependants):
            links_of(dependant).prerequisites.pop(entry, None)
            if entry.status == "superseded" and successor is not None and successor.stage is not Stage.ENDED:
                self._depend(dependant, successor)
                self._weave_in(dependant)
            elif entry.status != "succeeded":
                self._release.drop(dependant, "skipped", prerequisite_failed(item.id, entry.status))
            freed.append(dependant)
        entry.links = None
        for follower in freed:
            if follower is not None and follower.stage is Stage.WAITING:
                # Were it sent before this ending is committed, a crash could send the earlier item again, after it.
                for member in companions(follower):
                    member.guarded = True
                self._consider(follower)
        if order is not None and order in partition.awaiting_redrive:
            self.lift_stop(partition, order)
