"""Records of the compacted state topic, in the partition that they describe.

A key is `LANE/KIND` or `LANE/KIND/NAME`. A value is one byte, the format's version, and then MessagePack.
Bitmaps are 64-bit Roaring bitmaps in their portable form, or no bytes at all when empty.

A ticket names a record that the lane has read: its offset, plus `REDRIVE_TICKETS` if it came by the control topic.
"""

from collections.abc import Mapping
from typing import ClassVar, Literal

from msgspec import DecodeError, Struct, msgpack
from pyroaring import BitMap64

from batchgate.errors import BatchgateError
from batchgate.records.status import Lane, Status

STATE_FORMAT = 1
REDRIVE_TICKETS = 1 << 62

type PauseReason = Literal["latency", "breaker", "memory", "read_ahead", "checkpoint", "registry", "replay"]


class StateRecord(Struct):
    kind: ClassVar[str]


class Checkpoint(StateRecord):
    kind = "checkpoint"

    topic_id: str
    sequence: int
    generation: int
    generation_start: int
    """The first offset that this generation answers for."""
    position: int
    """The next offset to read."""
    control_position: int
    unfinished: bytes
    clean: bool = False
    """Written by a worker that had no call under way and made none afterwards."""
    suspect_below: int = 0
    """Offsets below this one may have been sent, with no intent, by a worker that died."""
    suspect_control_below: int = 0
    intents: bytes = b""
    in_doubt: bytes = b""
    diverted: bytes = b""
    attempts: dict[int, bytes] = {}
    """For each count, the tickets that have it."""
    crashes: dict[int, bytes] = {}
    unit_sizes: dict[int, bytes] = {}
    """For units that need fewer members than they state, because the others had already succeeded."""
    spent: dict[int, float] = {}
    segments: dict[int, bytes] = {}
    receipts: dict[int, Status] = {}


class KnownPage(StateRecord):
    """Ids that ended in one transaction, for recognising duplicates and finished prerequisites."""

    kind = "known"

    generation: int
    era: int
    number: int
    started_at: float
    pairs: bytes
    """Little-endian 64-bit words: an id's hash, then its payload's hash with the ending in the two low bits."""


class BlockedId(StateRecord):
    kind = "blocked"

    tenant: str
    id: str
    version: int | None
    order_key: str | None
    offset: int
    digest: int


class StoppedKey(StateRecord):
    kind = "stopped"

    tenant: str
    order_key: str
    cause: str
    """The id of the item that stopped the key."""
    owed: bytes
    """Source offsets of the key's items that are dead letters now, and must succeed before later ones go."""
    resuming: bool = False
    """A redrive is under way, so newer items wait instead of being skipped."""


class HeldTenant(StateRecord):
    kind = "held"

    tenant: str


class Wish(StateRecord):
    """A cancellation or a new priority, kept until every record that it can concern has ended."""

    kind = "wish"

    cancel_before: int = 0
    priority: float | None = None
    priority_before: int = 0


class Gap(StateRecord):
    """Records that this lane will never answer for."""

    kind = "gap"

    cause: Literal["retention", "reset"]
    at: float
    generation: int
    ranges: list[tuple[int, int]]
    """First and last tickets, inclusive."""
    in_doubt: list[tuple[int, int]] = []
    """Those of them that may have been sent."""


class Replay(StateRecord):
    """An operator's confirmation of a backward offset reset."""

    kind = "replay"

    generation: int
    offset: int


class FirstRun(StateRecord):
    """What `[source] start` meant for each partition when the first worker ran. It is kept in partition 0."""

    kind = "first_run"

    offsets: dict[int, int]


class Redriven(StateRecord):
    """The dead letters that have been sent through again."""

    kind = "redriven"

    dead_topic_id: str
    offsets: bytes


class PartitionStatus(StateRecord):
    kind = "status"

    worker: str
    at: float
    paused: list[PauseReason]
    detail: str
    """What the destination last said, while its breaker is open."""
    unfinished: int
    parked: int
    diverted: int
    waiting_by_tenant: dict[str, int]
    """The tenants with the most unfinished items."""


class Explanation(StateRecord):
    kind = "explanation"

    request: str
    state: Literal["unknown", "parked", "waiting", "queued", "backing_off", "calling", "diverted"]
    reasons: list[str]
    ahead: int = 0
    """The tenant's queued items that would go first."""


_encoder = msgpack.Encoder()


def bitmap_bytes(tickets: BitMap64) -> bytes:
    if not tickets:
        return b""
    tickets.run_optimize()
    return tickets.serialize()


def bitmap_from(stored: bytes) -> BitMap64:
    try:
        return BitMap64.deserialize(stored) if stored else BitMap64()
    except ValueError as problem:
        raise BatchgateError(f"A bitmap in the state topic is damaged: {problem}") from problem


def lane_prefix(lane: Lane) -> str:
    return f"{lane}/"


def state_key(lane: Lane, kind: type[StateRecord], name: object = None) -> str:
    return lane_prefix(lane) + (kind.kind if name is None else f"{kind.kind}/{name}")


def encode_state(record: StateRecord) -> bytes:
    return bytes([STATE_FORMAT]) + _encoder.encode(record)


def decode_state[T: StateRecord](kind: type[T], value: bytes) -> T:
    if value[:1] != bytes([STATE_FORMAT]):
        raise BatchgateError(
            f"A {kind.kind} record in the state topic is not in format {STATE_FORMAT}. "
            "Run the release that wrote it, or a later one."
        )
    try:
        return msgpack.decode(memoryview(value)[1:], type=kind)
    except (DecodeError, UnicodeDecodeError, RecursionError) as problem:
        raise BatchgateError(f"A {kind.kind} record in the state topic is damaged: {problem}") from problem


class StoredState:
    """The latest value of each key in one partition of the state topic, as one lane sees it."""

    def __init__(self, lane: Lane, values: Mapping[str, bytes]) -> None:
        self._lane = lane
        self._values = values

    def one[T: StateRecord](self, kind: type[T]) -> T | None:
        value = self._values.get(state_key(self._lane, kind))
        return None if value is None else decode_state(kind, value)

    def named[T: StateRecord](self, kind: type[T]) -> dict[str, T]:
        prefix = state_key(self._lane, kind, "")
        return {
            key.removeprefix(prefix): decode_state(kind, value)
            for key, value in self._values.items()
            if key.startswith(prefix)
        }
