"""An item on its way from record to outcome."""

from collections.abc import Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from batchgate.records.item import Item
from batchgate.records.origin import Origin
from batchgate.records.speed import quickly_set
from batchgate.records.status import Error, Status

if TYPE_CHECKING:
    from batchgate.core.links import Links
    from batchgate.core.windows import Window

type RecordHeaders = Sequence[tuple[str, bytes | None]] | None


class Record(Protocol):
    """The part of a Kafka message that is needed to copy it."""

    def key(self) -> bytes | None: ...
    def value(self) -> bytes | None: ...
    def headers(self) -> RecordHeaders: ...
    def partition(self) -> int | None: ...
    def timestamp(self) -> tuple[int, int]: ...


class KeptRecord(Struct, gc=False):
    """Stands in for a message that has been let go, since holding on to many would crowd the processor's cache."""

    _key: bytes | None
    _value: bytes | None
    _headers: RecordHeaders
    _partition: int | None
    _published_at: int

    def key(self) -> bytes | None:
        return self._key

    def value(self) -> bytes | None:
        return self._value

    def headers(self) -> RecordHeaders:
        return self._headers

    def partition(self) -> int | None:
        return self._partition

    def timestamp(self) -> tuple[int, int]:
        return 0, self._published_at


NO_RECORD = KeptRecord(None, None, None, None, 0)


class Stage(IntEnum):
    WAITING = 0
    """For a prerequisite, an earlier item or its unit."""
    QUEUED = 1
    BACKING_OFF = 2
    """Between calls."""
    CALLING = 3
    """In a batch, from the moment that the batch is cut."""
    DIVERTED = 4
    ENDED = 5


UNREADABLE = Item(id="")
"""Stands in for a record that gave no id. Its outcome's id is null."""


@quickly_set
class Entry(Struct, eq=False):
    """Entries form cycles with their windows. The collector tracks each from the start, since `stage` is an object."""

    # Set by the decoder.
    record: Record
    tenant: str
    """Empty if the record names none, which is an `error`."""
    item: Item
    offset: int
    """In the source topic, also for a diverted or redriven item."""
    ticket: int
    """What the checkpoint knows it by: the offset that it was read at. See `records.state`."""
    footprint: int
    """The bytes held for it: the record, and the payload if that is a copy."""
    error: Error | None = None
    """From the decoder, the reason to reject it. Later, the outcome's error."""
    origin: Origin | None = None
    filtered: bool = False
    """A source rule says that this event is not an item."""

    # The outcome.
    status: Status = "succeeded"
    result: object = None
    attempts: int = 0
    weight: float = 1.0
    """The estimate, until the destination reports the real one."""
    cost: float = 0.0
    deadline_met: bool | None = None
    in_doubt: bool = False
    """Some call may have taken effect without being confirmed."""

    # The core's own.
    stage: Stage = Stage.WAITING
    key: int = 0
    """The hash of tenant and id."""
    digest: int = 0
    """The hash of the payload."""
    size: int = 0
    """The bytes that it adds to a request."""
    arrived: float = 0.0
    priority: float = 0.0
    deadline: float | None = None
    window: Window | None = None
    place: int = 0
    """Which element of its window's heap is current. Zero in the window's plain queue."""
    links: Links | None = None
    tracked: bool = False
    """Something beyond the plain path knows of it: an alarm, a fact in the checkpoint, a version, links."""
    guarded: bool = False
    """A commit must land before it is sent, even to an idempotent destination."""
    setbacks: int = 0
    """Calls that ended badly, whether or not they counted as attempts."""
    accused: bool = False
    """It has failed in a call of its own, or in one that worked for other items."""
    questions: int = 0
    """How often the destination has been asked to confirm its last attempt."""
    first_setback: int = 0
    last_setback: int = 0
    """How many calls had started by then. A success among later calls shows that the destination works."""
    segment: bytes | None = None
    doom: tuple[Status, Error] | None = None
    """It was cancelled or expired when it could not be dropped. It ends so in place of its next call."""

    @property
    def published_at(self) -> int:
        """Epoch milliseconds."""
        return self.origin.timestamp if self.origin else self.record.timestamp()[1]

    @property
    def attempt(self) -> int:
        """The next one's number. It goes on after a redrive, since `confirm` may have ruled the earlier ones out."""
        return self.attempts + 1 if self.origin is None else self.origin.attempts + self.attempts + 1

    @property
    def redrive(self) -> int:
        return self.origin.redrive if self.origin else 0
