"""What a destination can say about a call, and about each item in it."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct


class Succeeded(Struct, frozen=True):
    """Success, with the weight that the item really had. A plain value also means success."""

    result: object = None
    weight: float | None = None


class Failed(Struct, frozen=True):
    """The item is refused for good."""

    message: str = ""
    code: str = "refused"


class Retry(Struct, frozen=True):
    """The item had no effect, and may go again, no sooner than `after` seconds from now."""

    message: str = ""
    after: float | None = None


class Unknown(Struct, frozen=True):
    """The item may have taken effect. An item with no verdict at all is taken the same way."""

    message: str = "The reply held no result for the item."


class Continue(Struct, frozen=True):
    """One segment of the item is done. `progress` is committed, and comes back as the entry's `segment`."""

    progress: bytes


class Answered(Struct, frozen=True):
    """The destination took the call."""

    verdicts: Mapping[str, object]
    """By item id: a marker above, or the result itself. Results are JSON values or `msgspec.Raw`."""
    weight: float | None = None
    """What the whole call really used."""
    output_tokens: int = 0
    pressure: float | None = None
    """From 0 to 1: how hard the destination asks for fewer calls."""
    wait: float | None = None
    """Seconds before the account's next call, where rate-limit headers say that nothing is left."""


class Refused(Struct, frozen=True):
    """The whole call was refused for something in it. Halving the batch finds the guilty items."""

    message: str
    code: str = "refused"
    maybe_applied: bool = False
    """Some items may have taken effect, so halving is safe only if the destination is idempotent or atomic."""
    billed: bool = False
    """The call is paid for all the same, as a model's truncated reply is."""
    weight: float | None = None
    output_tokens: int = 0


class Unavailable(Struct, frozen=True):
    """Nothing happened, and the items are not to blame."""

    message: str
    cause: Literal["outage", "throttled", "operator", "quota"] = "outage"
    retry_after: float | None = None


class Lost(Struct, frozen=True):
    """The effect of the call is unknown."""

    message: str


type Reply = Answered | Refused | Unavailable | Lost
