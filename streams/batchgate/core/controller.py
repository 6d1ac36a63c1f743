"""How many calls a route may have under way."""

from math import inf

from batchgate.core.context import Context
from batchgate.core.latency import LatencyModel

_SLOW_RATIO = 2.0
_SLOW_EXCESS = 0.05
"""With no stated target, a call is slow when it takes twice as long as the model says, and this much more."""
_ROUNDS_BELOW_REFUSAL = 16
"""After a refusal, concurrency stays just under where it came for so many rounds before it tries more."""


class Controller:
    """Backs off multiplicatively, at most once for each round of calls, and climbs faster the longer all is well."""

    def __init__(self, context: Context, route: str, ceiling: int) -> None:
        self._context = context
        self._route = route
        self._settings = context.topology.backpressure
        self.ceiling = ceiling
        self.model = LatencyModel()
        self.slow = False
        self.usual_duration: float | None = None
        self.quickest_duration: float | None = None
        self._deviation = 0.0
        self._window = float(ceiling)
        self._slowness = self._congestion = 0.0
        self._lowered_after = 0
        self._clean_rounds = 0.0
        self._refused_at = inf
        self._proven = 0.0
        """The level that has just held for all its rounds under a refusal."""
        self._doubted_after: int | None = None
        self._target_out_of_reach = False
        self.pressures: dict[str, float] = {}
        self.limit = ceiling

    @property
    def cautious_duration(self) -> float | None:
        return None if self.usual_duration is None else self.usual_duration + 3 * self._deviation

    @property
    def pressure(self) -> float:
        return max(self.pressures.values(), default=0.0)

    def press(self, source: str, pressure: float) -> None:
        """Something outside asks for fewer calls: 0 for no change, 1 for the fewest."""
        self.pressures[source] = min(1.0, max(0.0, pressure))
        self._apply(source)

    def answered(self, weight: float, duration: float, call: int, calls_started: int) -> None:
        usual = duration if self.usual_duration is None else self.usual_duration
        self._deviation += 0.1 * (abs(duration - usual) - self._deviation)
        self.usual_duration = usual + 0.1 * (duration - usual)
        self.quickest_duration = min(duration, 1.003 * (self.quickest_duration or duration))

        expected = self.model.predict(weight)
        congested = self.model.covers(weight) and duration > _SLOW_RATIO * expected + _SLOW_EXCESS
        # A queue that our own calls have built must not become the baseline. With one call at a time there is none.
        if self.model.covers(weight) and duration > 1.5 * expected + _SLOW_EXCESS and self.limit > 1:
            self.model.learn(weight, duration, trust=0.02)
        else:
            self.model.learn(weight, duration)

        # One stall, such as this worker's own garbage collection, makes every call under way look slow.
        if not congested:
            self._doubted_after = None
        elif self._doubted_after is None:
            self._doubted_after = calls_started
        congested = self._doubted_after is not None and call > self._doubted_after

        target = self._settings.target_latency
        over_target = congested if target is None else duration > target
        self._note_speed(slow=over_target)
        # If even a lone call misses the target, fewer calls would only lose throughput.
        self._target_out_of_reach = over_target and (self._target_out_of_reach or self.limit == 1)
        self._congestion += 0.3 * ((congested if self._target_out_of_reach else over_target) - self._congestion)
        if self._congestion > 0.6:
            self._lower(0.7, "latency", call, calls_started)
        elif self._congestion < 0.3 and self._window < self.ceiling and call > self._lowered_after:
            self._raise()

    def overloaded(self, reason: str, call: int, calls_started: int) -> None:
        factor = 0.5
        if call > self._lowered_after:
            if self._proven < self._window <= 1.25 * self._proven + 1:
                # Only the try for more has failed.
                factor = self._proven / self._window
            self._refused_at, self._proven = self._window, 0.0
        elif self._refused_at < inf and self._window - 1 >= max(1.0, self._refused_at / 4):
            # Many refusals at once mean that half is still too much, and would be refused again.
            self._window -= 1
            self._apply(reason)
        self._lower(factor, reason, call, calls_started)

    def timed_out(self, call: int, calls_started: int) -> None:
        self._note_speed(slow=True)
        self._lower(0.5, "timeout", call, calls_started)

    def _note_speed(self, *, slow: bool) -> None:
        self._slowness += 0.3 * (slow - self._slowness)
        self.slow = self._slowness > (0.3 if self.slow else 0.6)

    def _raise(self) -> None:
        self._clean_rounds += 1 / self._window
        if self._clean_rounds > _ROUNDS_BELOW_REFUSAL and self._refused_at < inf:
            self._refused_at, self._proven, self._clean_rounds = inf, self._window, 0.0
        step = max(1.0, self._clean_rounds - 3)
        highest = min(self.ceiling, max(self._window, 0.9 * self._refused_at))
        self._window = min(highest, self._window + min(1.0, step / self._window))
        self._apply("healthy")

    def _lower(self, factor: float, reason: str, call: int, calls_started: int) -> None:
        self._clean_rounds = 0.0
        if call > self._lowered_after:
            self._lowered_after = calls_started
            self._window = max(1.0, self._window * factor)
            self._apply(reason)

    def _apply(self, reason: str) -> None:
        window = self._window if self._settings.adaptive else self.ceiling
        limit = max(1, int(min(window, self.ceiling * (1 - self.pressure))))
        if limit != self.limit:
            self.limit = limit
            self._context.notice("concurrency_changed", route=self._route, limit=limit, reason=reason)
