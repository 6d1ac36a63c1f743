"""Moves a class's limit on items between its floor and its ceiling, one small step at a time."""

from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING

from batchgate.core.context import Context
from batchgate.records.events import BatchEvent

if TYPE_CHECKING:
    from batchgate.core.routes import ItemClass

_STEP = 1.3
_FEWEST_CALLS = 8
_WORTHWHILE = 1.025
"""A step must gain this much. Steps that gain less are noise, and following them would oscillate."""
_ROUNDS_REMEMBERED = 200
_LONGEST_HOLD = 64


@dataclass(slots=True)
class _Round:
    """The calls that have been made under one limit since the last decision."""

    calls: int = 0
    full: int = 0
    failed: int = 0
    unavailable: int = 0
    near_deadline: int = 0
    near_context_limit: int = 0
    items: int = 0
    weight: float = 0.0
    delivered: float = 0.0
    seconds: float = 0.0
    queue_seconds: float = 0.0


class Sizer:
    """The sizes form a ladder. Each rung remembers the weight that it delivered for each second of calls."""

    def __init__(self, context: Context, item_class: ItemClass, floor: int) -> None:
        self._context = context
        self._class = item_class
        self._ladder = [min(floor, item_class.ceiling)]
        while self._ladder[-1] < item_class.ceiling:
            self._ladder.append(min(item_class.ceiling, ceil(self._ladder[-1] * _STEP)))
        self._rung = 0
        item_class.max_items = self._ladder[0]
        self._yields: dict[int, tuple[float, int]] = {}
        self._round = _Round()
        self._rounds = self._hold_until = 0
        self._hold = 2
        self._changed_at = 0.0
        self._measured_here = False
        self._usual_item_weight = 0.0

    def observe(self, event: BatchEvent, started_at: float) -> None:
        if started_at < self._changed_at:
            return
        seen, route = self._round, self._class.route
        seen.calls += 1
        seen.full += event.close_reason == "count"
        seen.failed += event.result in {"refused", "lost"} and event.close_reason != "split"
        seen.unavailable += event.result == "unavailable"
        seen.near_deadline += event.outcomes.deadlines_missed > 0
        seen.near_context_limit += event.weight > 0.9 * (route.traits.max_weight or float("inf"))
        seen.items += event.items
        seen.weight += event.weight
        seen.delivered += event.weight * event.outcomes.statuses.get("succeeded", 0) / event.items
        seen.seconds += event.duration
        seen.queue_seconds += event.queue_time
        if seen.calls >= max(_FEWEST_CALLS, 2 * route.controller.limit):
            self._round = _Round()
            self._decide(seen)

    def _decide(self, seen: _Round) -> None:
        self._rounds += 1
        binding = seen.full + seen.failed > seen.calls / 2
        if binding and seen.seconds:
            measured = seen.delivered / seen.seconds
            # What a rung delivered on an earlier visit may have been measured in a bad moment.
            before = self._yield_of(self._rung) if self._measured_here else None
            self._measured_here = True
            self._yields[self._rung] = (measured if before is None else 0.7 * before + 0.3 * measured, self._rounds)
        here, above = self._yield_of(self._rung), self._yield_of(self._rung + 1)
        # The best of all smaller sizes, so that one bad measurement cannot leave the size stranded beyond a cliff.
        below = max(filter(None, map(self._yield_of, range(self._rung))), default=None)
        trouble = self._trouble(seen)
        # With a backlog, it is throughput that deadlines, memory and latency depend on.
        shrinking_costs = seen.queue_seconds > seen.seconds and here is not None and (below or 0) * _WORTHWHILE < here
        if trouble in {"pressure", "context_limit", "degraded"} or (trouble is not None and not shrinking_costs):
            if self._move(-1, trouble):
                self._hold_until, self._hold = self._rounds + self._hold, min(_LONGEST_HOLD, 2 * self._hold)
        elif here is None or not binding:
            return
        elif below is not None and below > here * _WORTHWHILE:
            self._move(-1, "slower_per_item")
        elif self._rounds >= self._hold_until and (
            above > here * _WORTHWHILE if above is not None else below is None or here > below
        ):
            self._move(1, "call_overhead")

    def _trouble(self, seen: _Round) -> str | None:
        context, controller = self._context, self._class.route.controller
        item_weight, usual = seen.weight / seen.items, self._usual_item_weight
        self._usual_item_weight += 0.2 * (item_weight - usual) if usual else item_weight
        signs = {
            "pressure": controller.pressure > 0.5,
            "context_limit": seen.near_context_limit > seen.calls / 2,
            "degraded": seen.unavailable > seen.calls / 2,
            "failures": seen.failed > seen.calls / 5,
            "deadlines": seen.near_deadline > seen.calls / 10,
            "latency": controller.slow,
            "heavy_items": item_weight > 2 * usual > 0,
            "memory": context.memory_held > 0.8 * context.memory_limit,
        }
        return next((name for name, shown in signs.items() if shown), None)

    def _yield_of(self, rung: int) -> float | None:
        measured, round_ = self._yields.get(rung, (None, 0))
        return measured if self._rounds - round_ < _ROUNDS_REMEMBERED else None

    def _move(self, step: int, reason: str) -> bool:
        if not 0 <= self._rung + step < len(self._ladder):
            return False
        self._rung += step
        self._class.max_items = limit = self._ladder[self._rung]
        self._changed_at, self._measured_here = self._context.now, False
        self._context.notice("batch_size_changed", item_class=self._class.name, limit=limit, reason=reason)
        return True
