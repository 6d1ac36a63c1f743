"""What batchgate adds to a record that it copies to the heavy, dead or control topic."""

from msgspec import Struct

ORIGIN_HEADER = "batchgate.origin"


class Origin(Struct, frozen=True, omit_defaults=True, gc=False):
    """JSON in the last `batchgate.origin` header. The copy keeps the record's key, value, headers and partition."""

    format: int
    offset: int
    """The record's offset in the source topic."""
    timestamp: int
    """The source record's time, in epoch milliseconds."""
    generation: int = 0
    redrive: int = 0
    """How many times the item has been redriven."""
    ticket: int = 0
    """What the light lane tracks a diverted item by."""
    unit_size: int = 0
    """How many members of its unit were diverted together."""
    priority: float | None = None
    in_doubt: bool = False
    attempts: int = 0
    """All that were made before this copy."""


ORIGIN_FORMAT = 1
