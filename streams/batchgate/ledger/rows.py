"""The ledger's rows: what is counted, in which windows, and how a row is kept in the ledger's topic."""

from operator import add
from typing import NamedTuple

from msgspec import DecodeError, Struct, json, msgpack

from batchgate.errors import BatchgateError
from batchgate.records.events import BatchEvent, Event

MINUTE, HOUR, DAY = 60, 3600, 86_400
RECENT_WINDOWS = {MINUTE: 60, HOUR: 24}
"""How many windows of each width are kept. Days are kept for good."""
MAX_ERROR_CODES = 20
"""In one window. A destination may invent codes without end."""
MAX_CODE_LENGTH = 64

STATUSES = (
    *("succeeded", "failed", "uncertain", "rejected", "duplicate", "skipped"),
    *("expired", "superseded", "cancelled", "shed", "filtered"),
)
CLOSE_REASONS = ("count", "bytes", "weight", "time", "deadline", "critical", "split", "probe", "confirm")
CALL_RESULTS = ("answered", "refused", "unavailable", "lost")
WAIT_BOUNDS = {"to_100ms": 0.1, "to_1s": 1.0, "to_10s": 10.0, "to_1m": 60.0, "longer": float("inf")}
_OF_OUTCOMES = ("weight", "cost", "value", "deadlines_met", "deadlines_missed")
_OF_CALLS = ("calls", "items_sent", "bytes", "repeats", "output_tokens", "call_cost", "call_seconds", "wait_seconds")

COUNTERS = (
    *STATUSES,
    *_OF_OUTCOMES,
    *_OF_CALLS,
    *(f"closed_{reason}" for reason in CLOSE_REASONS),
    *(f"calls_{result}" for result in CALL_RESULTS),
    *(f"waited_{name}" for name in WAIT_BOUNDS),
    "unreadable_events",
)
"""Rows hold these by position, so any change needs a new `_FORMAT`."""

_FORMAT = b"\x01"
_PLACES = {name: place for place, name in enumerate(COUNTERS)}
_OUTCOME_PLACES = slice(_PLACES[_OF_OUTCOMES[0]], _PLACES[_OF_OUTCOMES[-1]] + 1)
_CALL_PLACES = slice(_PLACES[_OF_CALLS[0]], _PLACES[_OF_CALLS[-1]] + 1)


class Window(Struct, array_like=True, gc=False):
    counts: list[int | float]
    errors: dict[str, int]

    def add(self, other: Window) -> None:
        self.counts = list(map(add, self.counts, other.counts, strict=True))
        for code, count in other.errors.items():
            name = code if code in self.errors or len(self.errors) < MAX_ERROR_CODES else "other"
            self.errors[name] = self.errors.get(name, 0) + count


class Key(NamedTuple):
    """One partition feeds each row, so that a single offset says which events the row has counted."""

    topic_id: str
    """Of the batches topic. Offsets start again if it is recreated."""
    partition: int
    tenant: str | None
    """None in the rows that sum all tenants."""
    class_name: str
    day: int | None
    """Its first second, or None in the row of recent minutes and hours."""


class Row(Struct, array_like=True, gc=False):
    offset: int = -1
    """Of the last event counted. Of two copies of a row, that with the higher offset holds all that the other does."""
    windows: dict[tuple[int, int], Window] = {}
    """By width and start, in seconds."""

    def add(self, place: tuple[int, int], counted: Window) -> None:
        if (window := self.windows.get(place)) is None:
            window = self.windows[place] = nothing()
        window.add(counted)

    def prune(self, now: float) -> None:
        self.windows = {place: each for place, each in self.windows.items() if place[0] == DAY or is_recent(place, now)}


def nothing() -> Window:
    return Window([0] * len(COUNTERS), {})


def first_recent(width: int, now: float) -> int:
    return (int(now) // width - RECENT_WINDOWS[width] + 1) * width


def is_recent(place: tuple[int, int], now: float) -> bool:
    width, start = place
    return first_recent(width, now) <= start <= now + HOUR


def window_of(event: Event) -> Window:
    window, tally = nothing(), event.outcomes
    counts = window.counts
    for status, count in tally.statuses.items():
        counts[_PLACES[status]] = count
    counts[_OUTCOME_PLACES] = tally.weight, tally.cost, tally.value, tally.deadlines_met, tally.deadlines_missed
    for code, count in tally.errors.items():
        window.errors[code[:MAX_CODE_LENGTH]] = window.errors.get(code[:MAX_CODE_LENGTH], 0) + count
    if isinstance(event, BatchEvent):
        wait = event.first_item_wait + event.queue_time
        sent = (1, event.items, event.bytes, event.repeats, event.output_tokens)
        counts[_CALL_PLACES] = *sent, event.cost, event.duration, wait
        counts[_PLACES[f"closed_{event.close_reason}"]] = counts[_PLACES[f"calls_{event.result}"]] = 1
        counts[_PLACES[f"waited_{next(name for name, bound in WAIT_BOUNDS.items() if wait <= bound)}"]] = 1
    return window


def unreadable_event() -> Window:
    window = nothing()
    window.counts[_PLACES["unreadable_events"]] = 1
    return window


_row_decoder = msgpack.Decoder(Row)
_key_decoder = json.Decoder(Key)


def encode_key(key: Key) -> bytes:
    return json.encode(key)


def encode_row(row: Row) -> bytes:
    return _FORMAT + msgpack.encode(row)


def decode_key(stored: bytes) -> Key:
    try:
        return _key_decoder.decode(stored)
    except DecodeError, UnicodeDecodeError:
        raise _foreign_record() from None


def decode_row(stored: bytes) -> Row:
    try:
        if stored[:1] == _FORMAT:
            return _row_decoder.decode(memoryview(stored)[1:])
    except DecodeError, UnicodeDecodeError:
        pass
    raise _foreign_record()


def _foreign_record() -> BatchgateError:
    return BatchgateError(
        "The ledger's topic holds a record that this release cannot read. "
        "Run the release that wrote it, or start again with `batchgate ledger --rebuild`."
    )
