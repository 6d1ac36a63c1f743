"""Decides when to commit, and takes the snapshot that one transaction writes."""

from collections.abc import Collection
from heapq import nlargest
from math import inf

from msgspec import Struct

from batchgate.core.context import Context
from batchgate.core.dispatch import Dispatcher
from batchgate.core.flight import Flight
from batchgate.core.partition import Partition
from batchgate.core.resume import METADATA_PREFIX
from batchgate.core.routes import Route
from batchgate.core.settlement import tally
from batchgate.core.work import Writes
from batchgate.records.events import Summary
from batchgate.records.state import Checkpoint, PartitionStatus, encode_state, state_key

STATUS_INTERVAL = 5.0
_STATUS_LEEWAY = 1.0
_GATHERING_COMMITS = 3
_LONGEST_GATHERING = 0.025
"""After a commit of outcomes the next ones gather for as long as so many commits take, unless a call is waiting.

Transactions that follow each other without a break cost the broker far more than the items in them.
"""
_TENANTS_IN_STATUS = 20
_OVERDUE_AFTER = 0.25


class _Commit(Struct):
    flights: list[Flight]
    partitions: list[Partition]
    last_ones: list[Partition]
    """Partitions whose handover it completes."""


class Commits:
    def __init__(self, context: Context, routes: dict[str, Route], dispatcher: Dispatcher, lease: float) -> None:
        self._context = context
        self._routes = routes
        self._dispatcher = dispatcher
        self._lease = lease
        self._under_way: _Commit | None = None
        self._gather_until = 0.0

    @property
    def is_overdue(self) -> bool:
        return self._context.now - self._context.commit_began_at > _OVERDUE_AFTER

    def plan(self, partitions: Collection[Partition], last_ones: list[Partition]) -> None:
        """The `last_ones` are being handed over, and have no call under way."""
        if self._under_way is not None or not partitions:
            return
        context, flights = self._context, self._dispatcher.awaiting_commit
        now = context.now
        if not flights and not last_ones and (due := max(context.commit_due, self._gather_until)) > now:
            context.wake_by(due)
            return
        # Statuses share one transaction. They stay out of those that items wait for, unless there is no other.
        busy = any(partition.commit_by <= now for partition in partitions)
        horizon = now - _STATUS_LEEWAY if busy else now + _STATUS_LEEWAY
        chosen = [
            p
            for p in partitions
            if p.commit_by <= now or p.has_uncommitted_endings or p.status_due <= horizon or p in last_ones
        ]
        self._dispatcher.awaiting_commit = []
        self._under_way, context.commit_began_at = _Commit(flights, chosen, last_ones), now
        has_outcomes = any(partition.writes.events for partition in chosen)
        self._gather_until = now + has_outcomes * min(_GATHERING_COMMITS * context.commit_time, _LONGEST_GATHERING)
        context.work.commit = [self._snapshot(partition, clean=partition in last_ones) for partition in chosen]
        statuses_due = max(min([p.status_due for p in partitions]), now + 4 * context.commit_time)
        context.commit_due = min(statuses_due, *[p.commit_by for p in partitions])
        if not chosen:
            context.wake_by(context.commit_due)
            self.landed()

    def landed(self) -> tuple[list[Partition], list[Partition]]:
        """Returns the partitions that it held, and those of them that may now be handed over."""
        commit, context = self._under_way, self._context
        assert commit is not None, "no commit is under way"
        began_at, context.commit_began_at, self._under_way = context.commit_began_at, inf, None
        if commit.partitions:
            context.commit_time += 0.2 * (min(context.now - began_at, 0.5) - context.commit_time)
        for partition in commit.partitions:
            if partition.owned:
                partition.hold(-partition.memory_in_commit)
                partition.memory_in_commit = 0
                partition.lease_until = began_at + self._lease + min(context.commit_time, self._lease)
        self._dispatcher.intents_committed(commit.flights)
        return commit.partitions, [partition for partition in commit.last_ones if partition.owned]

    def _snapshot(self, partition: Partition, *, clean: bool) -> Writes:
        context, progress = self._context, partition.progress
        writes, partition.writes = partition.writes, Writes(partition.number, partition.epoch)
        partition.memory_in_commit, partition.memory_in_writes = partition.memory_in_writes, 0
        partition.commit_by = inf
        for settled in partition.ended_outside_calls.values():
            writes.events.append(
                Summary(
                    tenant=settled.tenant,
                    class_=settled.class_name,
                    lane=settled.lane,
                    ended_at=settled.ended_at,
                    outcomes=tally(settled.entries),
                )
            )
        partition.ended_outside_calls.clear()

        checkpoint = encode_state(progress.next_checkpoint(clean=clean))
        partition.checkpoint_bytes = len(checkpoint)
        writes.state[state_key(context.lane, Checkpoint)] = checkpoint
        writes.offset, writes.metadata = progress.lowest_unfinished, f"{METADATA_PREFIX}{progress.sequence}"
        if partition.status_due <= context.now + _STATUS_LEEWAY or clean:
            partition.status_due = context.now + STATUS_INTERVAL
            writes.state[state_key(context.lane, PartitionStatus)] = encode_state(self._status(partition))
            for key, wish in list(partition.wishes.rows.items()):
                if max(wish.cancel_before, wish.priority_before) <= writes.offset:
                    partition.wishes.delete(key)
        if context.is_light:
            partition.write_known_ids(writes.state)
            for table in (partition.blocked, partition.stopped, partition.held, partition.wishes):
                table.write(writes.state)
        return writes

    def _status(self, partition: Partition) -> PartitionStatus:
        backlogs = ((t.count + (len(t.parked.offsets) if t.parked else 0), t.name) for t in partition.tenants.values())
        broken = [route.breaker for route in self._routes.values() if route.breaker.is_open]
        return PartitionStatus(
            worker=self._context.worker if partition.active else "",
            at=self._context.now,
            paused=[*partition.paused, "breaker"] if broken and "breaker" not in partition.paused else partition.paused,
            detail="; ".join(f"{breaker.cause}: {breaker.detail[:300]}" for breaker in broken),
            unfinished=len(partition.progress.open_tickets()),
            parked=sum(len(parked.offsets) for parked in partition.parking.values()),
            diverted=len(partition.progress.diverted),
            waiting_by_tenant={name: count for count, name in nlargest(_TENANTS_IN_STATUS, backlogs)},
        )
