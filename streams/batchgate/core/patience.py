"""Ends the wait for prerequisites and members of units that do not come."""

from functools import partial

from batchgate.core.context import Context
from batchgate.core.entry import Entry
from batchgate.core.known import NOT_SUCCEEDED
from batchgate.core.links import Unit, links_of
from batchgate.core.partition import Partition, Tenant
from batchgate.core.release import Release
from batchgate.core.windows import window_of
from batchgate.records.status import Error, error

_SETTLING_TIME = 1.0
"""After reading resumes, the end of the log that was last seen is stale for about this long."""


def prerequisite_failed(name: str, status: str) -> Error:
    return error("prerequisite_failed", f"Prerequisite {name!r} did not succeed: it is {status}.")


def known_failure(partition: Partition, key: int, name: str) -> Error | None:
    ending = partition.known.get(key)
    if ending is not None and not ending & NOT_SUCCEEDED:
        return None
    if key in partition.blocked.rows:
        return prerequisite_failed(name, "uncertain")
    return None if ending is None else prerequisite_failed(name, "finished without success")


def may_come_again(tenant: Tenant, key: int) -> bool:
    """A prerequisite that has failed may be parked, as a new record, or among the redriven items still to be read."""
    return bool(tenant.partition.redrives) or (tenant.parked is not None and tenant.parked.holds_id(key))


class Patience:
    def __init__(self, context: Context, release: Release) -> None:
        self._context = context
        self._release = release
        self._max_wait = context.topology.readiness.max_wait

    def wait_for_prerequisites(self, entry: Entry) -> None:
        now, tenant = self._context.now, window_of(entry).tenant
        failed = any(known_failure(tenant.partition, *missing) for missing in links_of(entry).missing.items())
        if failed:
            self._look_again(entry, tenant, now + self._max_wait, now + _SETTLING_TIME)
        else:
            self._wait(entry, tenant)

    def wait_for_members(self, tenant: Tenant, unit: Unit) -> None:
        self._wait(unit, tenant)

    def forget(self, waiter: Entry | Unit) -> None:
        self._context.alarms.cancel((waiter, "patience"))

    def _wait(self, waiter: Entry | Unit, tenant: Tenant) -> None:
        """In two steps: alarms ring at once in a worker that was frozen, before it has read what came meanwhile."""
        context = self._context
        due = context.now + self._max_wait

        def last_stretch() -> None:
            self._look_again(waiter, tenant, due, max(due, context.now + _SETTLING_TIME))

        context.alarms.set((waiter, "patience"), due - _SETTLING_TIME, last_stretch, tenant.partition)

    def _look_again(self, waiter: Entry | Unit, tenant: Tenant, due: float, at: float) -> None:
        self._context.alarms.set((waiter, "patience"), at, partial(self._look, waiter, tenant, due), tenant.partition)

    def _look(self, waiter: Entry | Unit, tenant: Tenant, due: float) -> None:
        parked = tenant.parked
        if isinstance(waiter, Unit):
            has_come = parked is not None and parked.holds_unit(waiter.key)
            awaited = f"{waiter.size - len(waiter.present)} of the {waiter.size} members of unit {waiter.name!r}"
            reason = self._reason_to_give_up(tenant, due, "unit_incomplete", awaited, has_come)
            victims = waiter.members[:1]
        elif missing := links_of(waiter).missing:
            set_aside = (other for others in tenant.partition.awaiting_redrive.values() for other in others)
            has_come = parked is not None and any(map(parked.holds_id, missing))
            has_come = has_come or any(other.key in missing for other in set_aside)
            awaited = "Prerequisite " + ", ".join(map(repr, missing.values()))
            reason = self._failure_for_good(tenant, missing, due)
            reason = reason or self._reason_to_give_up(tenant, due, "prerequisite_missing", awaited, has_come)
            victims = [waiter]
        else:
            return
        if reason is None and victims:
            self._look_again(waiter, tenant, due, self._context.now + max(_SETTLING_TIME, self._max_wait / 20))
            return
        if isinstance(waiter, Unit):
            del tenant.partition.units[waiter.key]
        for victim in victims:
            assert reason is not None
            self._release.drop(victim, "skipped", reason)

    def _failure_for_good(self, tenant: Tenant, missing: dict[int, str], due: float) -> Error | None:
        settled = [key for key in missing if self._context.now >= due or not may_come_again(tenant, key)]
        return next(filter(None, (known_failure(tenant.partition, key, missing[key]) for key in settled)), None)

    def _reason_to_give_up(self, tenant: Tenant, due: float, code: str, awaited: str, has_come: bool) -> Error | None:
        """Time alone proves nothing: what is awaited may be in the log, unread."""
        partition = tenant.partition
        if self._context.now < due:
            return None
        reading = self._context.now - max(partition.reading_since, self._context.input_withheld_at) >= _SETTLING_TIME
        if not has_come and (partition.last_at_end >= due or (partition.at_end and reading)):
            return error(code, f"{awaited} had not come after {self._max_wait:g} s, by the end of the log.")
        if tenant.idle == tenant.count and {"memory", "read_ahead", "checkpoint"} & set(partition.paused):
            return error("beyond_read_ahead", f"{awaited} had not come within what the worker may read ahead.")
        return None
