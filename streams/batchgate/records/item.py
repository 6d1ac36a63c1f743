"""What producers publish."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Raw, Struct, field, structs

MAX_NAME_LENGTH = 1024
MAX_PREREQUISITES = 1000
MAX_UNIT_SIZE = 10_000
MAX_INTEGER = 2**63 - 1

type Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
type Scope = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)]
type Moment = Annotated[datetime, Meta(tz=True)] | Annotated[float, Meta(ge=0, le=1e15)]
"""An RFC 3339 time, or epoch milliseconds."""

NO_PAYLOAD = Raw()


class Item(Struct, gc=False, omit_defaults=True):
    """One piece of work. Its tenant is the record's key."""

    id: Name
    payload: Raw = NO_PAYLOAD
    """JSON text, left unparsed. Empty when `ref` stands in for it."""
    version: Annotated[int, Meta(ge=-MAX_INTEGER, le=MAX_INTEGER)] | None = None
    class_: Name | None = field(default=None, name="class")
    weight: Annotated[float, Meta(ge=0, le=1e15)] | None = None
    priority: Annotated[float, Meta(ge=-1e15, le=1e15)] | None = None
    deadline: Moment | None = None
    expires: Moment | None = None
    scope: Scope | None = None
    depends_on: Annotated[tuple[Name, ...], Meta(max_length=MAX_PREREQUISITES)] | None = None
    order_key: Name | None = None
    unit: Name | None = None
    unit_size: Annotated[int, Meta(ge=1, le=MAX_UNIT_SIZE)] | None = None
    ref: Name | None = None
    size: Annotated[int, Meta(ge=0, le=MAX_INTEGER)] | None = None

    def without_payload(self) -> Item:
        """A payload keeps its whole record alive."""
        return structs.replace(self, payload=NO_PAYLOAD)


class PlainItem(Struct, gc=False, forbid_unknown_fields=True):
    """An item with no other member than these."""

    id: Name
    payload: Raw
    class_: Name | None = field(default=None, name="class")
    scope: Scope | None = None


def epoch_seconds(moment: Moment) -> float:
    return moment.timestamp() if isinstance(moment, datetime) else moment / 1000
