"""Moves a class's limit on items between its floor and its ceiling, one small step at a time."""

from dataclasses import dataclass
from math import ceil, inf
from typing import TYPE_CHECKING, NamedTuple

from batchgate.core.context import Context
from batchgate.core.entry import Entry
from batchgate.records.events import BatchEvent

if TYPE_CHECKING:
    from batchgate.core.routes import ItemClass

_STEP = 1.3
_FEWEST_CALLS = 8
_WORTHWHILE = 1.025
"""A step must gain this much. Steps that gain less are noise, and following them would oscillate."""
_BEYOND_NOISE = 1.15
_CHANGED_DESTINATION = 1.5
"""One size has become so much faster or slower that what is known of others would only hold it back or drag it down."""
_NEAR_DEADLINE = 0.8
"""The share of an item's time, from its arrival to its deadline, that has gone when its call ends."""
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
    route_seconds: float = 0.0
    """Each call's time, shared among as many calls as the route allowed beside it."""
    queue_seconds: float = 0.0


class _Yield(NamedTuple):
    """Weight delivered each second, by one call and by the whole route.

    More calls at once leave the first alone where the destination has room, and the second where they only queue.
    Which it is cannot be told, so sizes that were tried at different concurrency are compared by both.
    """

    per_call: float
    per_route: float
    round: int

    def least_gain(self, other: _Yield) -> float:
        if not other.per_call:
            return inf if self.per_call else 1.0
        return min(self.per_call / other.per_call, self.per_route / other.per_route)

    def followed_by(self, later: _Yield) -> _Yield:
        per_call, per_route = 0.7 * self.per_call + 0.3 * later.per_call, 0.7 * self.per_route + 0.3 * later.per_route
        return _Yield(per_call, per_route, later.round)


class Sizer:
    """The sizes form a ladder. Each rung remembers what it delivered."""

    def __init__(self, context: Context, item_class: ItemClass, floor: int) -> None:
        self._context = context
        self._class = item_class
        self._ladder = [min(floor, item_class.ceiling)]
        while self._ladder[-1] < item_class.ceiling:
            self._ladder.append(min(item_class.ceiling, ceil(self._ladder[-1] * _STEP)))
        self._rung = 0
        item_class.max_items = self._ladder[0]
        self._yields: dict[int, _Yield] = {}
        self._round = _Round()
        self._rounds = self._losing_rounds = self._hold_until = 0
        self._hold = 1
        self._measured_here = self._has_grown = False
        self._changed_at = self._mixed_until = 0.0
        """A call that starts beside those of the earlier size may queue behind them."""
        self._usual_item_weight = 0.0

    def observe(self, event: BatchEvent, entries: list[Entry], started_at: float, concurrency: int) -> None:
        cut_earlier = event.close_reason == "count" and event.items != self._class.max_items
        if started_at < self._changed_at or cut_earlier:
            self._mixed_until = self._context.now
        if started_at < self._mixed_until or cut_earlier:
            return
        seen, route = self._round, self._class.route
        seen.calls += 1
        seen.full += event.close_reason == "count"
        seen.failed += event.result in {"refused", "lost"} and event.close_reason != "split"
        seen.unavailable += event.result == "unavailable"
        seen.near_deadline += event.outcomes.deadlines_missed > 0 or self._came_close(event, entries)
        seen.near_context_limit += event.weight > 0.9 * (route.traits.max_weight or float("inf"))
        seen.items += event.items
        seen.weight += event.weight
        seen.delivered += event.weight * event.outcomes.statuses.get("succeeded", 0) / event.items
        seen.seconds += event.duration
        seen.route_seconds += event.duration / concurrency
        seen.queue_seconds += event.queue_time
        if seen.calls >= max(_FEWEST_CALLS, 2 * route.controller.limit):
            self._round = _Round()
            self._decide(seen)

    def _came_close(self, event: BatchEvent, entries: list[Entry]) -> bool:
        """A batch that was closed for a deadline has used its time on purpose."""
        now = self._context.now
        return event.close_reason != "deadline" and any(
            entry.deadline is not None and now - entry.arrived > _NEAR_DEADLINE * (entry.deadline - entry.arrived)
            for entry in entries
        )

    def _decide(self, seen: _Round) -> None:
        self._rounds += 1
        binding = seen.full + seen.failed > seen.calls / 2
        if binding and seen.seconds and seen.unavailable <= seen.calls / 2:
            measured = _Yield(seen.delivered / seen.seconds, seen.delivered / seen.route_seconds, self._rounds)
            self._record(measured)
            self._losing_rounds = self._losing_rounds + 1 if self._gain_from_shrinking(measured) > _WORTHWHILE else 0
        here = self._yield_of(self._rung)
        from_shrinking = 0.0 if here is None else self._gain_from_shrinking(here)
        trouble = self._trouble(seen)
        # With a backlog, it is throughput that deadlines, memory and latency depend on.
        shrinking_costs = seen.queue_seconds > seen.seconds and here is not None and from_shrinking * _WORTHWHILE < 1
        if trouble in {"pressure", "context_limit", "degraded"} or (trouble is not None and not shrinking_costs):
            self._retreat(trouble)
        elif here is None or not binding:
            return
        elif from_shrinking > _WORTHWHILE:
            # One round may have been a bad moment, and the verdict on this size will stand for long.
            if self._losing_rounds > 1:
                self._move(-1, "slower_per_item")
        elif self._rounds >= self._hold_until:
            above = self._yield_of(self._rung + 1)
            promising = from_shrinking < 1 if above is None else here.least_gain(above) * _WORTHWHILE < 1
            if not (promising and self._move(1, "call_overhead")) and self._yield_of(self._rung - 1) is None:
                self._move(-1, "trial")

    def _gain_from_shrinking(self, here: _Yield) -> float:
        """All smaller sizes count, so that one bad measurement cannot leave the size stranded beyond a cliff."""
        smaller = map(self._yield_of, range(self._rung))
        return max((each.least_gain(here) for each in smaller if each is not None), default=0.0)

    def _retreat(self, trouble: str) -> None:
        """Growth then waits, twice as long each time that it has run into trouble."""
        had_grown = self._has_grown
        if self._move(-1, trouble):
            if self._rounds > self._hold_until + _ROUNDS_REMEMBERED:
                self._hold = 1
            self._hold = min(_LONGEST_HOLD, self._hold * (2 if had_grown else 1))
            self._hold_until = self._rounds + self._hold

    def _record(self, measured: _Yield) -> None:
        """What a rung delivered on an earlier visit, or during a stall, is dropped."""
        rung, arrived = self._rung, not self._measured_here
        self._measured_here = True
        if (before := self._yield_of(rung)) is not None:
            gain = measured.least_gain(before)
            if gain > _CHANGED_DESTINATION:
                self._yields = {other: each for other, each in self._yields.items() if other < rung}
            elif arrived and before.least_gain(measured) > _CHANGED_DESTINATION:
                self._yields = {other: each for other, each in self._yields.items() if other > rung}
            elif not arrived and gain < _BEYOND_NOISE:
                measured = before.followed_by(measured)
        self._yields[rung] = measured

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

    def _yield_of(self, rung: int) -> _Yield | None:
        measured = self._yields.get(rung)
        return measured if measured is not None and self._rounds - measured.round < _ROUNDS_REMEMBERED else None

    def _move(self, step: int, reason: str) -> bool:
        if not 0 <= self._rung + step < len(self._ladder):
            return False
        self._rung += step
        self._class.max_items = limit = self._ladder[self._rung]
        self._changed_at = self._mixed_until = self._context.now
        self._measured_here, self._has_grown, self._losing_rounds = False, step > 0, 0
        self._context.notice("batch_size_changed", item_class=self._class.name, limit=limit, reason=reason)
        return True
