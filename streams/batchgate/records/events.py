"""Records of the batches topic, always JSON."""

from typing import Literal

from msgspec import Struct, field

from batchgate.records.status import Lane, Status

type CloseReason = Literal["count", "bytes", "weight", "time", "deadline", "critical", "split", "probe", "confirm"]
type CallResult = Literal["answered", "refused", "unavailable", "lost"]


class Score(Struct, gc=False):
    """Why the batch was chosen: the points of its best item, and the turn that it took."""

    impact: float
    urgency: float
    unblocks: float
    cost: float
    late: float
    age: float
    total: float
    turn: Literal["critical", "fair", "reserved"]


class Tally(Struct, gc=False):
    """The outcomes committed with an event. Summed over the topic, tallies equal the outcomes topic."""

    statuses: dict[Status, int]
    weight: float = 0.0
    cost: float = 0.0
    value: float = 0.0
    """The sum of 1 + priority over the items that succeeded and missed no deadline."""
    deadlines_met: int = 0
    deadlines_missed: int = 0
    errors: dict[str, int] = {}


class _Event(Struct, tag_field="kind", kw_only=True, gc=False):
    format: Literal[1] = 1
    tenant: str
    class_: str = field(name="class")
    lane: Lane
    ended_at: int
    """Epoch milliseconds."""
    outcomes: Tally


class BatchEvent(_Event, tag="batch", kw_only=True):
    """One call. Times are in seconds."""

    batch_id: str
    scope: str | None
    close_reason: CloseReason
    score: Score
    items: int
    bytes: int
    weight: float
    """As estimated before the call."""
    observed_weight: float | None
    output_tokens: int
    repeats: int
    """Items that had been in an earlier call."""
    first_item_wait: float
    """From the first item's arrival to the batch's closing."""
    queue_time: float
    """From the batch's closing to the start of the call."""
    duration: float
    result: CallResult
    cost: float


class Summary(_Event, tag="summary", kw_only=True):
    """Items that ended outside any call."""


type Event = BatchEvent | Summary
