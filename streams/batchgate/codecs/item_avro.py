"""Items in Avro.

fastavro spends its time per field, and an item has fifteen. So the id and the payload, two strings, are cut out
here, and the rest, which most items share, goes through fastavro once for each different value.
"""

from functools import lru_cache
from typing import Any

from msgspec import Raw, convert, json, structs

from batchgate.codecs.avro import LENGTHS, PRESENT_LENGTHS, AvroSchema, long, milliseconds
from batchgate.codecs.avro_schemas import ITEM, split_at
from batchgate.codecs.item_json import checked_json
from batchgate.codecs.problems import JSON_PROBLEMS, BadRecord, bad_json
from batchgate.records.item import NO_PAYLOAD, Item

ITEM_SCHEMA = AvroSchema(ITEM)
_HEADER = ITEM_SCHEMA.header
_OPTIONS_SCHEMA = AvroSchema(split_at(ITEM, "version")[1])
_NO_OPTIONS = _OPTIONS_SCHEMA.write({})
_MAX_CACHED_OPTIONS_BYTES = 512


def quick_item_avro(value: bytes) -> Item:
    """Reads the usual item. Raises anything for any other, valid or not."""
    id_length = value[10]
    if not value.startswith(_HEADER) or id_length & 0x81 or not id_length:
        raise ValueError
    at = 11 + (id_length >> 1)
    item_id = value[11:at].decode()
    if value[at] != 2:
        raise ValueError
    length = value[at + 1]
    at += 2
    if length > 0x7F:
        length = length & 0x7F | value[at] << 7
        at += 1
    if length & 0x4001:
        raise ValueError
    end = at + (length >> 1)
    payload = checked_json(value[at:end])
    options = value[end:]
    if options == _NO_OPTIONS:
        return Item(item_id, payload)
    if len(options) > _MAX_CACHED_OPTIONS_BYTES:
        raise ValueError
    return Item(item_id, payload, *_read_options(options))


@lru_cache(maxsize=4096)
def _read_options(options: bytes) -> tuple[Any, ...]:
    return structs.astuple(convert(_OPTIONS_SCHEMA.read(options) | {"id": "-"}, Item))[2:]


def json_of_datum(datum: Any, schema: AvroSchema) -> bytes:
    """In batchgate's own records `payload` and `result` are JSON text, and are spliced in as such."""
    try:
        if schema.name in ("batchgate.Item", "batchgate.Outcome") and isinstance(datum, dict):
            datum = dict(datum)
            for name in ("payload", "result"):
                if isinstance(datum.get(name), str):
                    datum[name] = checked_json(datum[name].encode())
            if datum.get("payload") is None:
                datum.pop("payload", None)
        return json.encode(datum)
    except JSON_PROBLEMS as problem:
        raise BadRecord("unreadable", f"The Avro record's `payload` or `result`: {bad_json(problem)}") from None


def item_datum(item: Item) -> dict[str, Any]:
    datum = structs.asdict(item)
    datum["class"] = datum.pop("class_")
    times = {"deadline": milliseconds(item.deadline), "expires": milliseconds(item.expires)}
    prerequisites = None if item.depends_on is None else list(item.depends_on)
    return datum | times | {"payload": bytes(item.payload).decode() or None, "depends_on": prerequisites}


def encode_item_avro(item: Item, header: bytes = _HEADER) -> bytes:
    if not item.payload:
        return header + ITEM_SCHEMA.write(item_datum(item))
    return encode_plain_item_avro(header, item.id, item.payload, _write_options(structs.astuple(item)[2:]))


def encode_plain_item_avro(header: bytes, id: str, payload: bytes | Raw, options: bytes = _NO_OPTIONS) -> bytes:
    name = id.encode()
    try:
        return b"".join((header, LENGTHS[len(name)], name, PRESENT_LENGTHS[len(payload)], payload, options))
    except IndexError:
        return b"".join((header, long(len(name)), name, b"\x02", long(len(payload)), payload, options))


@lru_cache(maxsize=256)
def _write_options(options: tuple[Any, ...]) -> bytes:
    return _OPTIONS_SCHEMA.write(item_datum(Item("-", NO_PAYLOAD, *options)))
