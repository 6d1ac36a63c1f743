"""How fast work comes in and goes out, lately."""

from math import inf

_INTERVAL = 0.25


class Pace:
    def __init__(self) -> None:
        self.bytes_in = 0
        self.bytes_per_second = 0.0
        self.ended_per_second = inf
        self._since, self._ended = 0.0, 0

    def restart(self, now: float, ended: int) -> None:
        """New partitions get the benefit of the doubt until their first items have had time to end."""
        self._since, self._ended, self.ended_per_second = now, ended, inf

    def update(self, now: float, ended: int) -> bool:
        """`ended` counts from start-up. True if the rates are new."""
        seconds = now - self._since
        if seconds < _INTERVAL:
            return False
        self.ended_per_second = (ended - self._ended) / seconds
        self.bytes_per_second += min(1.0, seconds) * (self.bytes_in / seconds - self.bytes_per_second)
        self._since, self._ended, self.bytes_in = now, ended, 0
        return True
