"""Virtual time."""

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

START = 1_800_000_000.0
"""Epoch seconds. The core's arithmetic meets the same rounding as with a real clock."""


class Clock:
    """Events at the same time happen in the order in which they were planned."""

    def __init__(self) -> None:
        self.now = START
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._numbers = count()

    def at(self, time: float, event: Callable[[], object]) -> None:
        heappush(self._events, (max(time, self.now), next(self._numbers), event))

    def after(self, delay: float, event: Callable[[], object]) -> None:
        heappush(self._events, (self.now + delay, next(self._numbers), event))

    def run(self, until: float, done: Callable[[], bool] | None = None) -> bool:
        """True if it stopped because `done` was."""
        events = self._events
        while done is None or not done():
            if not events or events[0][0] > until:
                self.now = until
                return False
            self.now, _, event = heappop(events)
            event()
        return True
