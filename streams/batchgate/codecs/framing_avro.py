"""Finds the schema that an Avro value was written with, and reads the value by it."""

from batchgate.codecs.avro import SINGLE_OBJECT_HEADER_BYTES, SINGLE_OBJECT_MARK, AvroSchema, load_schema
from batchgate.codecs.framing import FRAME_BYTES, split_frame, value_of
from batchgate.codecs.item_avro import ITEM_SCHEMA, json_of_datum, quick_item_avro
from batchgate.codecs.outcome_avro import OUTCOME_SCHEMA, quick_outcome_json
from batchgate.codecs.problems import BadRecord
from batchgate.core.entry import Record
from batchgate.records.item import Item
lazy from batchgate.codecs.registry import Registry


class AvroValues:
    def __init__(self, registry: Registry | None, paths: tuple[str, ...], *, bare: bool, resolve: bool) -> None:
        listed = [load_schema(path) for path in paths]
        self._registry = registry
        self._by_header = {schema.header: schema for schema in (ITEM_SCHEMA, OUTCOME_SCHEMA, *listed)}
        self._only = listed[0] if bare else None
        self._reader = listed[0] if listed and resolve else None

    def text(self, record: Record) -> bytes:
        schema, body = self._unframe(record)
        if schema.header == OUTCOME_SCHEMA.header and self._reader is None:
            try:
                return quick_outcome_json(body)
            except Exception:
                pass
        return json_of_datum(schema.read(body, self._reader), schema)

    def quick_framed_item(self, value: bytes) -> Item:
        """Takes only schemas that `text` has met, so it never waits for the registry."""
        assert self._registry is not None
        return quick_item_avro(self._registry.known[value[: FRAME_BYTES[0]]].header + value[FRAME_BYTES[0] :])

    def _unframe(self, record: Record) -> tuple[AvroSchema, bytes]:
        value = value_of(record)
        if self._only:
            return self._only, value
        if self._registry:
            frame, body = split_frame(record)
            if frame:
                return self._registry.avro_schema(frame), body
        if schema := self._by_header.get(value[:SINGLE_OBJECT_HEADER_BYTES]):
            return schema, value[SINGLE_OBJECT_HEADER_BYTES:]
        if value.startswith(SINGLE_OBJECT_MARK):
            fingerprint = value[len(SINGLE_OBJECT_MARK) : SINGLE_OBJECT_HEADER_BYTES].hex()
            raise BadRecord("unreadable", f"No schema has the fingerprint {fingerprint}. Add it to `schemas`.")
        hint = (
            "If a Schema Registry frames it, set `registry`." if value[0] in FRAME_BYTES else "See `format` and `bare`."
        )
        raise BadRecord("unreadable", f"The value does not start as Avro's single-object encoding does. {hint}")
