"""What became of one record of the source topic."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, field

from batchgate.records.speed import quickly_set
from batchgate.records.status import Error, Lane, Status

CARRIABLE = (
    "payload",
    "priority",
    "deadline",
    "expires",
    "scope",
    "depends_on",
    "order_key",
    "unit",
    "unit_size",
    "ref",
    "size",
)
"""The item's fields that an outcome has only where `[outcomes] carry` names them."""
ALWAYS_CARRIED = ("id", "version", "class", "weight")


@quickly_set
class Source(Struct, gc=False):
    """The record's place in the source topic, for heavy and redriven items too."""

    topic: str
    partition: int
    offset: int


@quickly_set
class Outcome(Struct, gc=False, omit_defaults=True):
    """What became of one item. There is exactly one for each source record, generation and redrive."""

    tenant: str
    """Empty if the record named none."""
    id: str | None
    """Null if the record gave none that could be read."""
    version: int | None
    status: Status
    result: Any
    """What the destination returned for the item: any JSON."""
    error: Error | None
    attempts: int
    lane: Lane
    batch_id: str | None
    """The last call that held the item. Null if it ended outside any."""
    deadline_met: bool | None
    """Null if the item had no deadline."""
    source: Source
    class_: str = field(name="class")
    weight: float
    """As the destination reported it, or else as estimated."""
    cost: float
    generation: int
    """Rises when a partition is replayed."""
    redrive: int
    """How many times the item has been redriven."""
    in_doubt: bool
    """Some call may have taken effect without being confirmed."""
    ended_at: int
    """Epoch milliseconds."""
    omitted: str | None = None
    """What was left out of this outcome because it could not be written, and why."""

    payload: Any = UNSET
    """The item's payload, or the parts of it that `[outcomes] carry` names."""
    priority: float | None = None
    deadline: Annotated[datetime, Meta(tz=True)] | float | None = None
    expires: Annotated[datetime, Meta(tz=True)] | float | None = None
    scope: str | None = None
    depends_on: tuple[str, ...] | None = None
    order_key: str | None = None
    unit: str | None = None
    unit_size: int | None = None
    ref: str | None = None
    size: int | None = None
