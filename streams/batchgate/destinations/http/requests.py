"""The body of a request, and the most bytes that it can take."""

from msgspec import Raw, Struct, field, json

from batchgate.core.traits import Appraisal, Traits
from batchgate.core.work import Batch
from batchgate.destinations.expressions import Expression, decode_exactly, encode_exactly
from batchgate.errors import TopologyError
from batchgate.records.item import MAX_INTEGER, Item
from batchgate.records.status import error
from batchgate.topology.convert import table_of
from batchgate.topology.http import HttpSettings

_NULL = Raw(b"null")
_LONGEST_BATCH_ID = "b" * 48
_LONGEST_KEY = "k" * 32
_LAST_ATTEMPT = 9_999_999


class _Item(Struct, gc=False):
    id: str
    version: int | None
    idempotency_key: str
    sequence: int
    attempt: int
    payload: Raw


class _Envelope(Struct, gc=False):
    batch_id: str
    tenant: str
    class_name: str = field(name="class")
    scope: str | None
    items: object


def _items(batch: Batch) -> list[_Item]:
    key = batch.revision_key
    return [
        _Item(id, version, key(id, version, offset), offset, attempt, payload or _NULL)
        for id, version, offset, attempt, payload in zip(*batch.columns(), strict=True)
    ]


def _envelope(batch: Batch, items: object) -> _Envelope:
    return _Envelope(batch.id, batch.tenant, batch.class_name, batch.scope, items)


def confirm_body(batch: Batch) -> bytes:
    items = [{name: value for name, value in table_of(item).items() if name != "payload"} for item in _items(batch)]
    return json.encode(_envelope(batch, items))


class ContractBody:
    """Payloads are copied as they came, unparsed."""

    content_type = "application/json"
    traits = Traits(
        envelope_bytes=len(json.encode(_Envelope(_LONGEST_BATCH_ID, "", "", None, []))),
        item_bytes=len(json.encode(_Item("", -MAX_INTEGER, _LONGEST_KEY, MAX_INTEGER, _LAST_ATTEMPT, _NULL))),
    )

    def encode(self, batch: Batch) -> bytes:
        return json.encode(_envelope(batch, _items(batch)))


class ShapedBody:
    """Items and their wrapping have an expression each, so that an item's size is known before it has a batch."""

    def __init__(self, settings: HttpSettings) -> None:
        self._lines = settings.encoding == "ndjson"
        self.content_type = "application/x-ndjson" if self._lines else "application/json"
        self._item = Expression("item", settings.item or "@", _Item.__struct_encode_fields__)
        self._body = Expression("body", settings.body or "@", _Envelope.__struct_encode_fields__)
        self.traits = Traits(envelope_bytes=0 if self._lines else self._measure_envelope(), appraise=self._appraise)

    def encode(self, batch: Batch) -> bytes:
        pieces = [self._piece(item) for item in _items(batch)]
        return b"".join(pieces) if self._lines else self._wrap(_envelope(batch, Raw(b"[%b]" % b",".join(pieces))))

    def _piece(self, item: _Item) -> bytes:
        shaped = self._item.search(table_of(item) | {"payload": decode_exactly(item.payload)})
        if shaped is None:
            raise ValueError("it gives null")
        if not self._lines:
            return encode_exactly(shaped)
        lines = shaped if isinstance(shaped, list) else [shaped]
        if not lines or None in lines:
            raise ValueError("it gives no line, or a line that is null")
        return b"".join(encode_exactly(line) + b"\n" for line in lines)

    def _wrap(self, envelope: _Envelope) -> bytes:
        return encode_exactly(self._body.search(table_of(envelope)))

    def _appraise(self, item: Item) -> Appraisal:
        widest = _Item(item.id, item.version, _LONGEST_KEY, MAX_INTEGER, _LAST_ATTEMPT, item.payload or _NULL)
        try:
            return Appraisal(len(self._piece(widest)) + len(","))
        except Exception as problem:
            return Appraisal(0, problem=error("invalid", f"The destination's `item` does not fit this item: {problem}"))

    def _measure_envelope(self) -> int:
        marks = [f"<{name}>".ljust(len(_LONGEST_BATCH_ID), "-") for name in _Envelope.__struct_encode_fields__]
        batch_id, tenant, class_name, scope, items = marks
        try:
            body = self._wrap(_Envelope(batch_id, tenant, class_name, scope, Raw(json.encode([items])))).decode()
            self._wrap(_Envelope(batch_id, tenant, class_name, None, Raw(b"[]")))
        except ValueError, TypeError:
            body = ""
        if body.count(f'["{items}"]') != 1 or any(body.count(mark) > 1 for mark in (tenant, class_name, scope)):
            raise TopologyError(
                "[destination] `body` must use `items` once, as it is, and `tenant`, `class` and `scope` "
                '(which may be null) at most once each, as in "{records: items}". Shape each item with `item`.'
            )
        for mark in marks[1:]:
            body = body.replace(mark, "")
        return len(body.encode())
