"""Decides when reading pauses. It resumes well below each limit, since a pause discards prefetched data."""

from collections.abc import Iterable
from math import inf

from batchgate.core.context import Context
from batchgate.core.intake import Intake
from batchgate.core.partition import Partition
from batchgate.core.routes import Route
from batchgate.records.state import PauseReason

MAX_CHECKPOINT_BYTES = 1_000_000
MAX_HOLDS = 200_000
"""Blocked ids and stopped keys of one partition. Past it, reading waits for an operator to resolve some."""

_RESUME_AT = 0.8
_SHORTEST_LATENCY_PAUSE = 0.25
_BRIEF_WAIT = 1.0


class Pauses:
    def __init__(self, context: Context, routes: dict[str, Route], intake: Intake) -> None:
        self._context = context
        self._pools = list({id(route.pool): route.pool for route in routes.values()}.values())
        self._intake = intake
        self.reasons: list[PauseReason] = []
        self.imposed: set[PauseReason] = set()
        """By the shell, for troubles of its own."""
        self._slow_since: dict[Route, float] = {}

    def update(self, partitions: Iterable[Partition], changed: Iterable[Partition]) -> None:
        """Only the `changed` ones among the partitions can have new reasons of their own."""
        context = self._context
        reasons = self._destination_reasons() + sorted(self.imposed)
        if self._over("memory", context.memory_held, context.memory_limit):
            reasons.append("memory")
        if self._over("read_ahead", self._intake.parked, context.topology.backpressure.read_ahead):
            reasons.append("read_ahead")
        if reasons != self.reasons:
            for reason in reasons:
                if reason not in self.reasons:
                    context.notice("paused", "warning", reason=reason)
            for reason in self.reasons:
                if reason not in reasons:
                    context.notice("resumed", reason=reason)
            self.reasons, changed = reasons, partitions
        for partition in changed:
            self._apply(partition)

    def _over(self, reason: PauseReason, amount: float, limit: float) -> bool:
        return amount >= (_RESUME_AT * limit if reason in self.reasons else limit)

    def _destination_reasons(self) -> list[PauseReason]:
        """One class's destination must not stop the others' work, so reading goes on while any takes calls."""
        troubles = [{self._trouble(route) for route in pool} for pool in self._pools]
        if {None} in troubles:
            return []
        return sorted({reason for trouble in troubles for reason in trouble if reason is not None})

    def _trouble(self, route: Route) -> PauseReason | None:
        breaker, now = route.breaker, self._context.now
        if not (route.ended_slow or self._slow_since or breaker.is_open or breaker.wait_until > now):
            return None
        waiting = bool(route.ordinary or route.critical)
        if route.ended_slow and (waiting or route.flights):
            self._slow_since.setdefault(route, now)
        route.ended_slow = False
        # With nothing to send, nothing would show that the destination has recovered.
        if (breaker.is_open and not breaker.blames_destination and (waiting or route.flights)) or (
            breaker.wait_until > now + (0 if "breaker" in self.reasons else _BRIEF_WAIT)
            and not breaker.blames_destination
        ):
            self._context.wake_by(breaker.wait_until if breaker.wait_until > now else inf)
            return "breaker"
        if route in self._slow_since:
            until = self._slow_since[route] + _SHORTEST_LATENCY_PAUSE
            if now < until:
                self._context.wake_by(until)
            elif not route.controller.slow or (not waiting and route.flights < route.controller.limit):
                del self._slow_since[route]
        return "latency" if route in self._slow_since else None

    def _apply(self, partition: Partition) -> None:
        reasons = self.reasons
        holds = len(partition.blocked.rows) + len(partition.stopped.rows)
        if partition.checkpoint_bytes > MAX_CHECKPOINT_BYTES or holds > MAX_HOLDS:
            reasons = [*reasons, "checkpoint"]
            if "checkpoint" not in partition.paused:
                self._context.notice("paused", "warning", reason="checkpoint", partition=partition.number)
        if reasons != partition.paused:
            partition.paused = reasons
            partition.status_due = min(partition.status_due, self._context.now + 0.5)
            self._context.commit_due = min(self._context.commit_due, partition.status_due)
        reading = partition.active and not reasons and not partition.recovering
        if reading != (partition.reading_since != inf):
            partition.reading_since = self._context.now if reading else inf
            self._context.work.reading[partition.number] = reading
