"""Records of the control topic: JSON, keyed by tenant, in the partition that holds the tenant's items.

A record there with an origin header is no command but a redriven item.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from batchgate.records.item import Name
from batchgate.records.status import Status


class _Command(Struct, tag_field="command", kw_only=True):
    format: Literal[1] = 1


class Receipt(_Command, tag="receipt"):
    """The heavy lane has committed the outcome of a diverted item."""

    ticket: int
    generation: int
    status: Status


class Cancel(_Command, tag="cancel"):
    tenant: Name
    id: Name
    before: int | None = None
    """The source partition's end when the producer changed its mind. Without it, only what has been read counts."""


class Reprioritise(_Command, tag="reprioritise"):
    tenant: Name
    id: Name
    priority: Annotated[float, Meta(ge=-1e15, le=1e15)]
    before: int | None = None


class Resolve(_Command, tag="resolve"):
    """An operator says what became of an uncertain item, which unblocks its id."""

    tenant: Name
    id: Name
    applied: bool


class ReleaseKey(_Command, tag="release_key"):
    """Lets later items of a stopped order key go, without the ones that did not succeed."""

    tenant: Name
    order_key: Name


class Hold(_Command, tag="hold"):
    tenant: Name
    held: bool


class Explain(_Command, tag="explain"):
    """Asks the partition's worker why an item waits. The answer is an `Explanation` in the state topic."""

    tenant: Name
    id: Name
    request: Name


type Command = Receipt | Cancel | Reprioritise | Resolve | ReleaseKey | Hold | Explain
