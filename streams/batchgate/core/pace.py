"""How fast work comes in and goes out, lately."""

_BYTES_LIKE_A_RECORD = 2500
"""Reading so many takes as long as all else about reading one record."""
_INTERVAL = 0.25
_HALF_LIFE = 0.5
_ASSUMED_AT_FIRST = 1e6


class Pace:
    def __init__(self) -> None:
        self.bytes_in = 0
        self.reading_cost = 1.0
        """Of one recent record, where a small one's is 1."""
        self.bytes_per_second = 0.0
        self.ended_per_second = _ASSUMED_AT_FIRST
        """It rises at once and fades slowly."""
        self._since, self._ended = 0.0, 0

    def read(self, footprint: int) -> None:
        """Takes a sample of the records."""
        self.reading_cost += 0.2 * (1 + footprint // _BYTES_LIKE_A_RECORD - self.reading_cost)

    def restart(self, now: float, ended: int) -> None:
        """New partitions get the benefit of the doubt until their first items have had time to end."""
        self._since, self._ended, self.ended_per_second = now, ended, _ASSUMED_AT_FIRST

    def update(self, now: float, ended: int, *, held_up: bool) -> bool:
        """`ended` counts from start-up. True if the rates are new.

        Time `held_up` by the broker says nothing of the destination, nor does a gap in which the worker stood still.
        """
        seconds = now - self._since
        if seconds < _INTERVAL:
            return False
        faded = self.ended_per_second * (1 if held_up else 0.5 ** (min(seconds, 2 * _INTERVAL) / _HALF_LIFE))
        self.ended_per_second = max(faded, (ended - self._ended) / seconds)
        self.bytes_per_second += min(1.0, seconds) * (self.bytes_in / seconds - self.bytes_per_second)
        self._since, self._ended, self.bytes_in = now, ended, 0
        return True
