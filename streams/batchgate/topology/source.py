"""The `[source]` and `[outcomes]` tables: what is read and what is written."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class SourceSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    topic: str | None = None
    """A topic that exists already, in place of `NAME.items`. Workers never write to it."""
    format: Literal["json", "avro"] = "json"
    """How items are encoded."""
    partitions: Annotated[int, Meta(ge=1, le=10_000)] = 8
    """How many partitions `batchgate topics` creates."""
    start: str | None = None
    """Where the first run begins in an existing topic: `earliest`, `latest` or a time."""
    on_gap: Literal["continue", "stop"] = "continue"
    """What a worker does when retention has deleted records that have no outcome. Either way it reports them."""


class OutcomeSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: Literal["json", "avro"] | None = None
    """How outcomes are encoded. By default, as the items are."""
    carry: tuple[str, ...] = ()
    """Fields of the item to copy into its outcome."""
