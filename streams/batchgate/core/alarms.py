"""Things to do at a later time."""

from collections.abc import Callable, Hashable
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf


class Alarms:
    """At most one alarm for each key. A cancelled alarm keeps nothing alive."""

    def __init__(self) -> None:
        self._times: list[tuple[float, int]] = []
        self._alarms: dict[int, tuple[Hashable, object, Callable[[], None]]] = {}
        self._numbers: dict[Hashable, int] = {}
        self._counter = count()

    def __len__(self) -> int:
        return len(self._alarms)

    def set(self, key: Hashable, at: float, ring: Callable[[], None], owner: object = None) -> None:
        self.cancel(key)
        number = self._numbers[key] = next(self._counter)
        self._alarms[number] = (key, owner, ring)
        heappush(self._times, (at, number))
        if len(self._times) > 2 * len(self._alarms) + 1000:
            self._times = [time for time in self._times if time[1] in self._alarms]
            heapify(self._times)

    def cancel(self, key: Hashable) -> None:
        number = self._numbers.pop(key, None)
        if number is not None:
            del self._alarms[number]

    def cancel_all_of(self, owner: object) -> None:
        for key in [key for key, its_owner, _ in self._alarms.values() if its_owner is owner]:
            self.cancel(key)

    @property
    def next_at(self) -> float:
        while self._times and self._times[0][1] not in self._alarms:
            heappop(self._times)
        return self._times[0][0] if self._times else inf

    def ring_next(self) -> None:
        """Rings the alarm whose time `next_at` has just given."""
        key, _, ring = self._alarms.pop(heappop(self._times)[1])
        del self._numbers[key]
        ring()
