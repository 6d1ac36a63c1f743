"""A tenant's records that have been read past: about 20 bytes each, in place of their payloads."""

import struct
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice

from pyroaring import BitMap, BitMap64

from batchgate.core.hashing import name_key
from batchgate.records.item import Item

PARKED_BYTES = 24

_IDS, _ORDER_KEYS, _UNITS = range(3)
_WIDTH = 4
_NONE = bytes(_WIDTH)
_FILTER_MASK = 2**24 - 1
_MOST_PULLED = 2000
"""An item with more parked items than this ahead of it is not worth fetching out of turn."""


def _short(key: int) -> bytes:
    return (key & 0xFFFF_FFFF | 1).to_bytes(_WIDTH)


class Parked:
    """Short hashes say what a parked record may have in common with another. A false match only makes one wait."""

    __slots__ = ("_columns", "_filter", "_rows", "_seed", "footprint", "offsets", "priority", "wanted")

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self.offsets = BitMap64()
        self.wanted = BitMap64()
        """Parked records to fetch ahead of their turn."""
        self._rows = array("q")
        self._columns = (bytearray(), bytearray(), bytearray())
        self._filter = BitMap()
        """Answers most look-ups without a scan of the columns."""
        self.footprint = 0.0
        self.priority = 0.0
        """Both are running means over what has been parked."""

    def add(self, offset: int, item: Item, id_key: int, footprint: int) -> None:
        self.offsets.add(offset)
        self._rows.append(offset)
        ids, order_keys, units = self._columns
        ids += _short(id_key)
        self._filter.add(id_key & _FILTER_MASK | 1)
        order_keys += _NONE if item.order_key is None else self._note(item.order_key)
        units += _NONE if item.unit is None else self._note(item.unit)
        self.footprint += (footprint - self.footprint) * 0.01 if self.footprint else footprint

    def remove(self, offsets: BitMap64) -> None:
        self.offsets.difference_update(offsets)
        self.wanted.difference_update(offsets)
        gone = bisect_left(self._rows, self.offsets.min()) if self.offsets else 0
        if gone > len(self._rows) // 2:
            del self._rows[:gone]
            for column in self._columns:
                del column[: gone * _WIDTH]
            shorts = struct.iter_unpack(">I", b"".join(self._columns))
            self._filter = BitMap([short & _FILTER_MASK for (short,) in shorts if short])

    def holds_id(self, id_key: int) -> bool:
        return any(True for _ in self._matches(_IDS, _short(id_key)))

    def holds_unit(self, unit_key: int) -> bool:
        return any(True for _ in self._matches(_UNITS, _short(unit_key)))

    def holds_order_key(self, order: int, *, below: int) -> bool:
        return any(True for _ in self._matches(_ORDER_KEYS, _short(order), bisect_left(self._rows, below)))

    def stands_before(self, item: Item, id_key: int) -> bool:
        """Whether something parked must go before this item."""
        keys = [(_IDS, id_key), *((_IDS, name_key(self._seed, name)) for name in item.depends_on or ())]
        if item.order_key is not None:
            keys.append((_ORDER_KEYS, name_key(self._seed, item.order_key)))
        return any(True for column, key in keys for _ in self._matches(column, _short(key)))

    def pull_id(self, id_key: int) -> None:
        self._pull(_IDS, id_key)

    def pull_unit(self, unit_key: int) -> None:
        self._pull(_UNITS, unit_key)

    def _note(self, name: str) -> bytes:
        key = name_key(self._seed, name)
        self._filter.add(key & _FILTER_MASK | 1)
        return _short(key)

    def _pull(self, column: int, key: int) -> None:
        """Wants the matching records, and every earlier one that shares an id or an order key with one of them."""
        rows: set[int] = set()
        searches = [(column, _short(key), len(self._rows))]
        searched: dict[tuple[int, bytes], int] = {}
        while searches:
            column, short, end = searches.pop()
            if searched.get((column, short), 0) >= end:
                continue
            searched[column, short] = end
            for row in islice(self._matches(column, short, end), _MOST_PULLED + 1):
                if row not in rows:
                    rows.add(row)
                    cells = (
                        (c, bytes(self._columns[c][row * _WIDTH : (row + 1) * _WIDTH])) for c in (_IDS, _ORDER_KEYS)
                    )
                    searches += [(c, cell, row) for c, cell in cells if cell != _NONE]
            if len(rows) > _MOST_PULLED:
                return
        self.wanted.update([self._rows[row] for row in rows])

    def _matches(self, column: int, short: bytes, end: int | None = None) -> Iterator[int]:
        if int.from_bytes(short) & _FILTER_MASK not in self._filter:
            return
        cells, limit = self._columns[column], (len(self._rows) if end is None else end) * _WIDTH
        at = cells.find(short, 0, limit)
        while at >= 0:
            if at % _WIDTH == 0 and self._rows[at // _WIDTH] in self.offsets:
                yield at // _WIDTH
            at = cells.find(short, at + 1, limit)
