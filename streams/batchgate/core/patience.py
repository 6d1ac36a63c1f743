"""Ends the wait for prerequisites and members of units that do not come."""

from functools import partial

from batchgate.core.context import Context
from batchgate.core.entry import Entry
from batchgate.core.links import Unit, links_of
from batchgate.core.partition import Tenant
from batchgate.core.release import Release
from batchgate.core.windows import window_of
from batchgate.records.status import Error, error

_SETTLING_TIME = 1.0
"""After reading resumes, the end of the log that was last seen is stale for about this long."""


class Patience:
    def __init__(self, context: Context, release: Release) -> None:
        self._context = context
        self._release = release
        self._max_wait = context.topology.readiness.max_wait

    def wait_for_prerequisites(self, entry: Entry) -> None:
        due = self._context.now + self._max_wait
        self._look_again(entry, window_of(entry).tenant, due, due)

    def wait_for_members(self, tenant: Tenant, unit: Unit) -> None:
        due = self._context.now + self._max_wait
        self._look_again(unit, tenant, due, due)

    def forget(self, waiter: Entry | Unit) -> None:
        self._context.alarms.cancel((waiter, "patience"))

    def _look_again(self, waiter: Entry | Unit, tenant: Tenant, due: float, at: float) -> None:
        self._context.alarms.set((waiter, "patience"), at, partial(self._look, waiter, tenant, due), tenant.partition)

    def _look(self, waiter: Entry | Unit, tenant: Tenant, due: float) -> None:
        parked = tenant.parked
        if isinstance(waiter, Unit):
            is_parked = parked is not None and parked.holds_unit(waiter.key)
            awaited = f"{waiter.size - len(waiter.present)} of the {waiter.size} members of unit {waiter.name!r}"
            reason = self._reason_to_give_up(tenant, due, "unit_incomplete", awaited, is_parked)
            victims = waiter.members[:1]
        elif missing := links_of(waiter).missing:
            is_parked = parked is not None and any(map(parked.holds_id, missing))
            awaited = "Prerequisite " + ", ".join(map(repr, missing.values()))
            reason = self._reason_to_give_up(tenant, due, "prerequisite_missing", awaited, is_parked)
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

    def _reason_to_give_up(self, tenant: Tenant, due: float, code: str, awaited: str, is_parked: bool) -> Error | None:
        """Time alone proves nothing: what is awaited may be in the log, unread."""
        partition = tenant.partition
        reading = self._context.now - partition.reading_since >= _SETTLING_TIME
        if not is_parked and (partition.last_at_end >= due or (partition.at_end and reading)):
            return error(code, f"{awaited} had not come after {self._max_wait:g} s, by the end of the log.")
        if tenant.idle == tenant.count and {"memory", "read_ahead", "checkpoint"} & set(partition.paused):
            return error("beyond_read_ahead", f"{awaited} had not come within what the worker may read ahead.")
        return None
