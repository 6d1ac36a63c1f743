"""Adds events to rows, each event once however often it is read."""

from collections.abc import Callable

from msgspec import DecodeError, json

from batchgate.ledger import rows
from batchgate.ledger.rows import DAY, RECENT_WINDOWS, Key, Row
from batchgate.records.events import Event

_LAST_SECOND = 253_402_300_799
"""Of the year 9999."""
_LARGEST_COUNT = 2**53
_decoder: json.Decoder[Event] = json.Decoder(Event)


class Counter:
    """Holds the rows that have changed, until their new values can be read back through `load`."""

    def __init__(self, topic_id: str, load: Callable[[bytes], bytes | None]) -> None:
        self._topic_id = topic_id
        self._load = load
        self._working: dict[Key, Row] = {}
        self._checked: set[Key] = set()
        self._changed: set[Key] = set()

    def __len__(self) -> int:
        return len(self._working)

    def count(self, partition: int, offset: int, value: bytes | None, timestamp: float, now: float) -> None:
        tenants: tuple[str | None, ...]
        try:
            event = _decoder.decode(value or b"")
            window, second = rows.window_of(event), event.ended_at // 1000
            tenants, class_name = (None, event.tenant), event.class_
            # A number that no table could hold would stop every instance at this row, for good.
            whole = [abs(count) for count in (*window.counts, *window.errors.values()) if type(count) is int]
            if not 0 <= second <= _LAST_SECOND or max(whole) > _LARGEST_COUNT:
                raise DecodeError
        except DecodeError, UnicodeDecodeError, RecursionError:
            window, second = rows.unreadable_event(), min(max(int(timestamp), 0), _LAST_SECOND)
            tenants, class_name = (None,), ""

        day = second - second % DAY
        places = [(width, second - second % width) for width in RECENT_WINDOWS]
        recent = [place for place in places if rows.is_recent(place, now)]
        for tenant in tenants:
            for row_day, row_places in ((day, [(DAY, day)]), (None, recent)):
                if not row_places:
                    continue
                key = Key(self._topic_id, partition, tenant, class_name, row_day)
                row = self._working[key] if key in self._checked else self._open(key)
                # Rows are written before the offset is committed, so a restart reads some events again.
                if offset > row.offset:
                    row.offset = offset
                    for place in row_places:
                        row.add(place, window)
                    self._changed.add(key)

    def take_changes(self, now: float) -> list[tuple[int, bytes, bytes]]:
        """Each changed row's partition, key and whole value."""
        changes = []
        for key in self._changed:
            row = self._working[key]
            row.prune(now)
            changes.append((key.partition, rows.encode_key(key), rows.encode_row(row)))
        self._changed = set()
        return changes

    def mark_all_changed(self) -> None:
        self._changed = set(self._working)

    def forget_stored(self, stored_offset: Callable[[bytes], int]) -> None:
        for key in self._working.keys() - self._changed:
            if stored_offset(rows.encode_key(key)) >= self._working[key].offset:
                del self._working[key]
                self._checked.discard(key)

    def doubt_rows(self) -> None:
        """After a rebalance, another instance may have taken any row further."""
        self._checked.clear()

    def _open(self, key: Key) -> Row:
        stored = self._load(rows.encode_key(key))
        row = Row() if stored is None else rows.decode_row(stored)
        own = self._working.get(key)
        if own is None or own.offset < row.offset:
            self._working[key] = own = row
        self._checked.add(key)
        return own
