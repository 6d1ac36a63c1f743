"""What the core needs to know about a destination, beyond its settings."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec import Struct

from batchgate.records.item import Item
from batchgate.records.status import Error


class Appraisal(Struct, gc=False):
    size: int
    """The bytes that the item adds to a request."""
    weight: float | None = None
    """An estimate, used when neither the item nor its class states a weight."""
    problem: Error | None = None
    """Why the item can never be sent. It is then rejected alone."""


@dataclass(frozen=True, slots=True)
class Traits:
    envelope_bytes: int = 0
    """A request with no items, leaving out its tenant, class and scope."""
    item_bytes: int = 0
    """The most that an item adds to a request, beyond its JSON id and payload."""
    appraise: Callable[[Item], Appraisal] | None = None
    """Replaces `item_bytes` where the request does not hold the payload as it is. It must not raise."""
    max_items: int | None = None
    max_weight: float | None = None
    """The service's own limits on a request. The topology's apply as well."""
    best_weight: float | None = None
    """Larger requests are slower for each item. Unlike `max_weight`, this lets a heavier item travel alone."""
    batch_like_weights: bool = False
    """The service pads a batch to its longest item, so items of like weight should travel together."""
    can_confirm: bool = False
    has_health_check: bool = False
