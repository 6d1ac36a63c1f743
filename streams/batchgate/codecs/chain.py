"""Makes an item of another topology's outcome."""

from typing import Any

from msgspec import Raw, Struct, field, json

from batchgate.codecs.events import Event
from batchgate.codecs.problems import JSON_PROBLEMS, bad_json
from batchgate.records.item import NO_PAYLOAD, Moment
from batchgate.records.outcome import CARRIABLE
from batchgate.records.status import Error

_PASSED_ON = ("id", "version", *(name for name in CARRIABLE if name not in ("payload", "ref", "size")))


class _Payload(Struct, omit_defaults=True, gc=False):
    """It holds nothing that differs between two runs of one item, so that a repeat is known as a duplicate."""

    status: str
    result: Raw
    error: Error | None = None
    payload: Raw = NO_PAYLOAD
    ref: str | None = None
    size: int | None = None


class Upstream(_Payload):
    id: str | None = None
    version: int | None = None
    class_: str | None = field(default=None, name="class")
    priority: float | None = None
    deadline: Moment | None = None
    expires: Moment | None = None
    scope: str | None = None
    depends_on: tuple[str, ...] | None = None
    order_key: str | None = None
    unit: str | None = None
    unit_size: int | None = None

    def item_fields(self) -> dict[str, Any]:
        return {name: value for name in _PASSED_ON if (value := getattr(self, name)) is not None}

    def item_payload(self, _: Event) -> Raw:
        return Raw(json.encode(_Payload(self.status, self.result, self.error, self.payload, self.ref, self.size)))


_decode_upstream = json.Decoder(Upstream).decode


def read_upstream(event: Event) -> Upstream:
    try:
        return _decode_upstream(event.text().decode())
    except JSON_PROBLEMS as problem:
        raise bad_json(problem) from None
