"""Moves entries into the queues, or the heavy lane, once nothing holds them back, and out again if they are dropped."""

from functools import partial

from batchgate.core.context import Context
from batchgate.core.entry import Entry, Stage
from batchgate.core.links import companions, groups, unit_of
from batchgate.core.partition import Tenant
from batchgate.core.scheduler import Scheduler
from batchgate.core.settlement import Settlement
from batchgate.core.windows import Cut, window_of
from batchgate.records.events import CloseReason
from batchgate.records.item import epoch_seconds
from batchgate.records.status import Error, Status, error

CRASHES_UNTIL_ALONE = 2
CRASHES_UNTIL_EXCLUSIVE = 3
CRASHES_UNTIL_DEAD = 4
"""How often a worker may die with an item's intent committed. Only the last of these could have had no other cause."""

EXPIRED = error("expired", "The item expired before it was sent.")
INTERRUPTED = error("interrupted", "A worker stopped while the item was being sent, so it may have taken effect.")
_KILLER = error("worker_killed", "Workers died repeatedly while sending this item, at last with no other under way.")


def unit_failure(entry: Entry) -> Error:
    return error("unit_failed", f"Unit {entry.item.unit!r} failed: its member {entry.item.id!r} is {entry.status}.")


class Release:
    def __init__(self, context: Context, scheduler: Scheduler, settlement: Settlement) -> None:
        self._context = context
        self._scheduler = scheduler
        self._settlement = settlement

    def release(self, group: list[Entry]) -> None:
        """Takes one ready entry, or the members of one ready unit."""
        first = group[0]
        window = window_of(first)
        item_class, progress = window.item_class, window.tenant.partition.progress
        if first.in_doubt and first.ticket in progress.intents:
            if item_class.route.traits.can_confirm:
                self._scheduler.enqueue_cut(Cut(list(group), "confirm"))
            else:
                for entry in group:
                    entry.attempts += 1
                    self._settlement.end(entry, "uncertain", INTERRUPTED)
        elif self._context.is_light and self._is_heavy(group):
            self._divert(group)
        elif first.guarded and progress.crashes.get(first.ticket) >= CRASHES_UNTIL_DEAD:
            for entry in group:
                self._settlement.end(entry, "failed", _KILLER)
        elif not self._send_alone_if_suspect(group):
            self._scheduler.enqueue(group)

    def divert_held(self, tenant: Tenant) -> None:
        held, tenant.held_heavy = tenant.held_heavy, []
        for group in held:
            if group[0].stage is Stage.BACKING_OFF:
                self._divert(group)

    def requeue(self, entries: list[Entry], reason: CloseReason, delay: float = 0.0) -> None:
        """Takes back entries that have been in a batch."""
        if not entries:
            return
        for entry in entries:
            entry.stage = Stage.BACKING_OFF
        if delay:
            tenant = window_of(entries[0]).tenant
            tenant.resting += len(entries)
            ring = partial(self._end_backoff, tenant, entries, reason)
            self._context.alarms.set(object(), self._context.now + delay, ring, tenant.partition)
        else:
            self._wake(entries, reason)

    def drop(self, entry: Entry, status: Status, reason: Error) -> bool:
        """Ends an entry without a call, and with it the rest of its unit. False if it is too late for that."""
        if entry.stage > Stage.BACKING_OFF:
            return False
        group, unit = companions(entry), unit_of(entry)
        if entry.stage is Stage.QUEUED:
            self._scheduler.dequeue(group)
        elif entry.stage is Stage.WAITING:
            window_of(entry).tenant.idle -= len(group)
        self._settlement.end(entry, status, reason)
        if unit is not None:
            shared = reason.code in {"unit_incomplete", "beyond_read_ahead", "cycle"}
            unit.failure, unit.members = reason if shared else unit_failure(entry), []
            for member in group:
                if member is not entry:
                    self._settlement.end(member, "skipped", unit.failure)
        return True

    def drop_when_possible(self, entry: Entry, status: Status, reason: Error) -> None:
        """A call under way, or one that the destination has yet to confirm, may still succeed."""
        window = window_of(entry)
        if entry.segment is None and (
            entry.ticket in window.tenant.partition.progress.intents or not self.drop(entry, status, reason)
        ):
            entry.doom = status, reason
            window.has_doomed = True

    def watch_expiry(self, entry: Entry) -> None:
        if entry.item.expires is not None and entry.segment is None:
            entry.tracked = True
            at, partition = epoch_seconds(entry.item.expires), window_of(entry).tenant.partition
            expire = partial(self.drop_when_possible, entry, "expired", EXPIRED)
            self._context.alarms.set((entry, "expires"), at, expire, partition)

    def _divert(self, group: list[Entry]) -> None:
        tenant = window_of(group[0]).tenant
        if tenant.held:
            tenant.held_heavy.append(group)
            for entry in group:
                entry.stage = Stage.BACKING_OFF
            return
        self._settlement.divert(group)
        for entry in group:
            if entry.links:
                entry.links.unit = None

    def _end_backoff(self, tenant: Tenant, entries: list[Entry], reason: CloseReason) -> None:
        tenant.resting -= len(entries)
        self._wake(entries, reason)

    def _wake(self, entries: list[Entry], reason: CloseReason) -> None:
        if reason != "confirm":
            for entry in entries:
                if entry.doom is not None:
                    self.drop(entry, *entry.doom)
            if window_of(entries[0]).tenant.partition.progress.crashes:
                for group in groups([entry for entry in entries if entry.stage is Stage.BACKING_OFF]):
                    self._send_alone_if_suspect(group)
        entries = [entry for entry in entries if entry.stage is Stage.BACKING_OFF]
        if not entries:
            return
        if reason in {"split", "confirm"}:
            self._scheduler.enqueue_cut(Cut(entries, reason))
        else:
            self._scheduler.requeue(entries, "time" if reason == "probe" else reason)

    def _send_alone_if_suspect(self, group: list[Entry]) -> bool:
        counts = window_of(group[0]).tenant.partition.progress.crashes
        crashes = counts.get(group[0].ticket) if counts else 0
        if crashes >= CRASHES_UNTIL_ALONE:
            self._scheduler.enqueue_cut(Cut(list(group), "split", exclusive=crashes >= CRASHES_UNTIL_EXCLUSIVE))
        return crashes >= CRASHES_UNTIL_ALONE

    @staticmethod
    def _is_heavy(group: list[Entry]) -> bool:
        window = window_of(group[0])
        item_class = window.item_class
        return not window.fits(group, item_class.max_weight) or any(
            entry.item.ref is not None
            or len(entry.item.payload) >= item_class.heavy_bytes
            or entry.weight >= item_class.heavy_weight
            for entry in group
        )
