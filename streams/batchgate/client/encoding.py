"""Checks an item as a worker will, and gives the value of its record."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

from msgspec import UNSET, Raw, Struct, json, structs

from batchgate.client.problems import InvalidItem
from batchgate.codecs.framing import open_registry
from batchgate.codecs.item_json import checked_json, read_item
from batchgate.codecs.problems import JSON_PROBLEMS, BadRecord
from batchgate.errors import TopologyError
from batchgate.kafka.clients import MAX_RECORD_BYTES
from batchgate.records.item import MAX_NAME_LENGTH, NO_PAYLOAD, Item
from batchgate.store import MAX_INLINE_BYTES, Store, StoredPayload, open_store
from batchgate.topology.names import Names
from batchgate.topology.schema import DEFAULT_CLASS, Topology
lazy from batchgate.codecs.documents import item_schema
lazy from batchgate.codecs.item_avro import ITEM_SCHEMA, encode_item_avro, encode_plain_item_avro


class ItemFields(TypedDict, total=False):
    version: int | None
    class_: str | None
    weight: float | None
    priority: float | None
    deadline: datetime | float | None
    expires: datetime | float | None
    scope: str | None
    depends_on: Sequence[str] | None
    order_key: str | None
    unit: str | None
    unit_size: int | None
    ref: str | None
    size: int | None


class _Plain(Struct, gc=False):
    id: str
    payload: Any


_encode_json = json.Encoder().encode
_UNENCODABLE = (TypeError, ValueError, OverflowError, RecursionError)


class ItemEncoder:
    def __init__(self, topology: Topology) -> None:
        source = topology.source
        self._topology = topology
        self._classes = {None, DEFAULT_CLASS, *topology.classes}
        self._avro = source.format == "avro"
        self._takes_items = source.holds_items and not source.bare
        self._inline_limit = MAX_INLINE_BYTES if topology.store else MAX_RECORD_BYTES - 2**16
        self._frame: bytes = ITEM_SCHEMA.header if self._avro else b""
        if self._takes_items and (registry := open_registry(source.registry)):
            self._frame = registry.register(Names.of(topology).items, item_schema(source.format), source.format)

    def usual(self, tenant: str, id: str, payload: object) -> bytes | None:
        """The value of a small, valid item that has only an id and a payload. None for any other."""
        if not (
            type(id) is str
            and type(tenant) is str
            and 0 < len(id) <= MAX_NAME_LENGTH
            and 0 < len(tenant) <= MAX_NAME_LENGTH
            and type(payload) is not Raw
            and payload is not UNSET
            and self._takes_items
        ):
            return None
        try:
            if self._avro:
                value = encode_plain_item_avro(self._frame, id, _encode_json(payload))
            else:
                value = self._frame + _encode_json(_Plain(id, payload))
        except _UNENCODABLE:
            return None
        return value if len(value) <= self._inline_limit else None

    def build(self, id: str, payload: object, fields: Mapping[str, Any]) -> Item:
        """Checks nothing that `encode` will."""
        try:
            text = NO_PAYLOAD if payload is UNSET else Raw(_encode_json(payload))
            return Item(id, text, **fields)
        except _UNENCODABLE as problem:
            raise InvalidItem(f"The item cannot be written: {problem}") from None

    def must_store(self, item: Item) -> bool:
        return len(item.payload) > self._inline_limit

    def encode(self, tenant: str, item: Item) -> bytes:
        """Blocks while it stores the payload, if `must_store`."""
        if not self._takes_items:
            raise TopologyError("The source topic holds events or outcomes, not items. Use `publish_record`.")
        check_tenant(tenant)
        try:
            text = _encode_json(item)
            checked = read_item(text)
            # Pasted between other fields, broken JSON text can pass for a payload and further fields.
            if checked.payload != item.payload and item.payload:
                checked_json(bytes(item.payload))
        except BadRecord as problem:
            raise InvalidItem(str(problem)) from None
        except (*JSON_PROBLEMS, *_UNENCODABLE) as problem:
            raise InvalidItem(f"The item cannot be written: {problem}") from None
        if (checked.weight, checked.priority) != (item.weight, item.priority):
            raise InvalidItem("The item's weight and priority must be finite numbers.")
        if checked.class_ not in self._classes:
            known = ", ".join(sorted(filter(None, self._classes)))
            raise InvalidItem(f"The topology has no class {checked.class_!r}. It has: {known}.")
        if self.must_store(checked):
            ref, size = self._store.put_payload(tenant, checked.payload)
            return self.encode(tenant, structs.replace(checked, payload=NO_PAYLOAD, ref=ref, size=size))
        return encode_item_avro(checked, self._frame) if self._avro else self._frame + text

    def store_file(self, tenant: str, path: str | Path) -> StoredPayload:
        check_tenant(tenant)
        return self._store.put_file(tenant, path)

    @cached_property
    def _store(self) -> Store:
        store = open_store(self._topology)
        if store is None:
            raise InvalidItem(
                f"A file, or a payload over {self._inline_limit:,} bytes, needs a [store] in the topology."
            )
        return store


def check_tenant(tenant: object) -> None:
    if not isinstance(tenant, str) or not 0 < len(tenant) <= MAX_NAME_LENGTH:
        raise InvalidItem(f"The tenant must be text of 1 to {MAX_NAME_LENGTH} characters.")
