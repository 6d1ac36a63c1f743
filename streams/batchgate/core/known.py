"""How recent ids ended, for recognising duplicates and finished prerequisites."""

import struct
import sys
from array import array
from collections import deque
from collections.abc import Collection, Iterable
from itertools import repeat
from operator import contains, setitem

from preshed.maps import PreshMap  # type: ignore[import-untyped]

from batchgate.records.state import KnownPage, encode_state, state_key

NOT_SUCCEEDED = 1
"""The low bit of a remembered digest."""

_WITHDRAWN = 2
_PAIR = struct.Struct("<QQ")
_MAX_PAGE_BYTES = 2**19
_MIN_PAGE_BYTES = 1024
"""A smaller page is written again with the next ids. A trickle would else leave a record to recover for each id."""


class KnownIds:
    """Two eras of ids. When the current one is full or old enough, the one before it is forgotten at once.

    So an id is remembered for at least one horizon and at most two, with no bookkeeping for each id.
    Pages of one era overwrite those of the era before last, so the state topic needs no tombstones.
    """

    def __init__(self, max_ids: int, max_age: float, generation: int, pages: Iterable[KnownPage], now: float) -> None:
        self._max_ids = max_ids
        self._max_age = max_age
        self._generation = generation
        # A dictionary would take three times the memory, and scatter its integers among the objects in use.
        self.current, self.previous = PreshMap(), PreshMap()
        self._unwritten = bytearray()
        """The keys and values that are in `current` and in no page yet."""
        self._era = self._next_page = self._written = 0
        self._started_at = now
        self._open_page = b""
        ours = sorted((page for page in pages if page.generation == generation), key=lambda p: (p.era, p.number))
        if ours:
            self._era, self._next_page, self._started_at = ours[-1].era, ours[-1].number + 1, ours[-1].started_at
        for page in ours:
            if page.era == self._era:
                self._written += len(page.pairs) // _PAIR.size
            if page.era >= self._era - 1:
                era = self.current if page.era == self._era else self.previous
                for key, value in _PAIR.iter_unpack(page.pairs):
                    era[key] = value

    def get(self, key: int) -> int | None:
        """The tenant's runs must have been spread. See `presume`."""
        value: int | None = self.current[key]
        return self.previous[key] if value is None else None if value == _WITHDRAWN else value

    def has_any(self, keys: Collection[int]) -> bool:
        return any(map(contains, repeat(self.current), keys)) or any(map(contains, repeat(self.previous), keys))

    def remember(self, key: int, digest: int, *, succeeded: bool) -> None:
        value = self.current[key] = digest if succeeded else digest | NOT_SUCCEEDED
        self._unwritten += _PAIR.pack(key, value)

    def presume(self, keys: Iterable[int], digests: Iterable[int]) -> None:
        """Notes a run's new ids as succeeded, in memory only, which is also how a repeat of one is noticed meanwhile.

        Each id then costs one miss of the processor's cache less, and no table of its own. Either `confirm` or
        `withdraw` follows, and the latter before anything asks how such an id ended.
        """
        deque(map(setitem, repeat(self.current), keys, digests), maxlen=0)

    def confirm(self, keys: array[int], digests: array[int]) -> None:
        words = keys + digests
        words[::2], words[1::2] = keys, digests
        if sys.byteorder == "big":
            words.byteswap()
        self._unwritten += words.tobytes()

    def withdraw(self, keys: Iterable[int]) -> None:
        self.presume(keys, repeat(_WITHDRAWN))

    def write(self, state: dict[str, bytes | None], now: float) -> bool:
        """True if a new era has begun, in which all that is still presumed must be presumed again."""
        for start in range(0, len(self._unwritten), _MAX_PAGE_BYTES):
            pairs = self._open_page + self._unwritten[start : start + _MAX_PAGE_BYTES]
            page = KnownPage(self._generation, self._era, self._next_page, self._started_at, pairs)
            state[state_key("light", KnownPage, f"{self._era % 2}.{self._next_page}")] = encode_state(page)
            self._open_page = pairs if len(pairs) < _MIN_PAGE_BYTES else b""
            self._next_page += not self._open_page
        self._written += len(self._unwritten) // _PAIR.size
        self._unwritten.clear()
        is_over = self._written >= self._max_ids or (self._written > 0 and now - self._started_at >= self._max_age)
        if is_over:
            self.previous, self.current, self._open_page = self.current, PreshMap(self.current.capacity), b""
            self._era, self._next_page, self._written, self._started_at = self._era + 1, 0, 0, now
        return is_over
