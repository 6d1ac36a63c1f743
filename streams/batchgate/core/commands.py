"""Carries out what arrives on the control topic. Each command takes effect in the transaction that consumes it."""

from collections.abc import Iterator

from batchgate.core import ordering
from batchgate.core.admission import CANCELLED
from batchgate.core.context import Context
from batchgate.core.dispatch import Dispatcher
from batchgate.core.entry import Entry
from batchgate.core.explain import explain
from batchgate.core.hashing import name_key, tenant_seed, version_key
from batchgate.core.links import REVISIONS
from batchgate.core.partition import Partition
from batchgate.core.readiness import Readiness
from batchgate.core.release import Release
from batchgate.core.scheduler import Scheduler
from batchgate.core.settlement import Settlement
from batchgate.records.control import Cancel, Command, Explain, Hold, Receipt, ReleaseKey, Reprioritise, Resolve
from batchgate.records.state import REDRIVE_TICKETS, Explanation, HeldTenant, Wish, encode_state, state_key

MAX_WISHES = 100_000
_EXPLANATION_SLOTS = 64


def _revisions(partition: Partition, key: int) -> Iterator[Entry]:
    entry = partition.latest.get(key)
    while entry is not None:
        yield entry
        entry = entry.links.earlier[REVISIONS] if entry.links else None


class Commands:
    def __init__(
        self, context: Context, dispatcher: Dispatcher, parts: tuple[Scheduler, Settlement, Release, Readiness]
    ) -> None:
        self._context = context
        self._dispatcher = dispatcher
        self._scheduler, self._settlement, self._release, self._readiness = parts

    def carry_out(self, partition: Partition, offset: int, command: Command | None) -> None:
        """None stands for a redriven item, which is read again when there is room for it."""
        match command:
            case None:
                partition.progress.unfinished.add(REDRIVE_TICKETS + offset)
                partition.redrives.add(REDRIVE_TICKETS + offset)
            case Receipt():
                self._take_receipt(partition, command)
            case Cancel() | Reprioritise():
                self._change_mind(partition, command)
            case Resolve():
                self._resolve(partition, command)
            case ReleaseKey():
                order = name_key(tenant_seed(command.tenant), command.order_key)
                partition.stopped.delete(order)
                self._readiness.lift_stop(partition, order)
            case Hold():
                self._hold(partition, command)
            case Explain():
                slot = state_key("light", Explanation, tenant_seed(command.request) % _EXPLANATION_SLOTS)
                partition.writes.state[slot] = encode_state(explain(self._context, self._scheduler, partition, command))
        self._readiness.follow_up()

    def _take_receipt(self, partition: Partition, receipt: Receipt) -> None:
        progress = partition.progress
        if receipt.generation != progress.generation:
            return
        if entry := partition.diverted.pop(receipt.ticket, None):
            self._settlement.end_diverted(entry, receipt.status)
        elif receipt.ticket in progress.diverted:
            progress.receipts[receipt.ticket] = receipt.status

    def _change_mind(self, partition: Partition, command: Cancel | Reprioritise) -> None:
        key = name_key(tenant_seed(command.tenant), command.id)
        if tenant := partition.tenants.get(command.tenant):
            tenant.spread_runs()
        before = partition.progress.position if command.before is None else command.before
        for entry in [entry for entry in _revisions(partition, key) if entry.offset < before]:
            if isinstance(command, Reprioritise):
                entry.priority = command.priority
                self._scheduler.rescore(entry)
                self._readiness.inherit(entry)
            else:
                self._release.drop_when_possible(entry, "cancelled", CANCELLED)
        if key not in partition.wishes.rows and len(partition.wishes.rows) >= MAX_WISHES:
            self._context.notice("command_dropped", "warning", partition=partition.number, limit=MAX_WISHES)
            return
        wish = partition.wishes.rows.get(key) or Wish()
        if isinstance(command, Reprioritise):
            wish.priority, wish.priority_before = command.priority, before
        else:
            wish.cancel_before = max(wish.cancel_before, before)
        partition.wishes.put(key, wish)
        if tenant is not None and tenant.parked is not None:
            tenant.parked.pull_id(key)

    def _resolve(self, partition: Partition, command: Resolve) -> None:
        seed = tenant_seed(command.tenant)
        key = name_key(seed, command.id)
        blocked = partition.blocked.rows.get(key)
        partition.blocked.delete(key)
        if blocked is None or not command.applied:
            return
        partition.known.remember(key, blocked.digest, succeeded=True)
        if blocked.version is not None:
            partition.known.remember(version_key(key, blocked.version), blocked.digest, succeeded=True)
        if blocked.order_key is not None:
            order = name_key(seed, blocked.order_key)
            ordering.repay(partition, order, blocked.offset)
            self._readiness.lift_stop(partition, order)

    def _hold(self, partition: Partition, command: Hold) -> None:
        if command.held:
            partition.held.put(tenant_seed(command.tenant), HeldTenant(command.tenant))
            return
        partition.held.delete(tenant_seed(command.tenant))
        if tenant := partition.tenants.get(command.tenant):
            self._dispatcher.recall(tenant)
            self._release.divert_held(tenant)
