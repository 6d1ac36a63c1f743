"""Takes the framing off a record's value, and gives it as JSON text whatever its format."""

from collections.abc import Callable
from typing import NamedTuple

from batchgate.codecs.headers import headers_of, last_header
from batchgate.codecs.item_json import quick_items_json
from batchgate.codecs.problems import BadRecord
from batchgate.core.entry import Record
from batchgate.records.item import Item
from batchgate.topology.source import Format, RegistrySettings
lazy from batchgate.codecs.framing_avro import AvroValues
lazy from batchgate.codecs.item_avro import quick_item_avro
lazy from batchgate.codecs.registry import Registry

SCHEMA_ID_HEADER = "__value_schema_id"
FRAME_BYTES = {0: 5, 1: 17}
"""By first byte: a schema's id, or its GUID."""
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"

type TextReader = Callable[[Record], bytes]
type QuickReader = Callable[[list[bytes]], list[Item]]
"""Reads usual items from their values alone, and raises if there is any other value, valid or not."""


class Values(NamedTuple):
    text: TextReader
    quick_items: QuickReader


def values_in(
    format: Format,
    registry: RegistrySettings | None,
    schemas: tuple[str, ...] = (),
    *,
    bare: bool = False,
    resolve: bool = False,
) -> Values:
    if format == "json":
        return Values(_framed_json, _quick_framed_json) if registry else Values(_plain_json, quick_items_json)
    avro = AvroValues(open_registry(registry), schemas, bare=bare, resolve=resolve)
    quick_item = avro.quick_framed_item if registry else quick_item_avro
    return Values(avro.text, lambda values: list(map(quick_item, values)))


def open_registry(settings: RegistrySettings | None) -> Registry | None:
    return None if settings is None else Registry(settings)


def value_of(record: Record) -> bytes:
    value = record.value()
    if not value:
        raise BadRecord("unreadable", "The record has no value: it is empty, or a tombstone.")
    return value


def split_frame(record: Record) -> tuple[bytes | None, bytes]:
    """The header comes first, because behind one the value is a bare body, which can start with any byte."""
    value = value_of(record)
    frame = last_header(headers_of(record), SCHEMA_ID_HEADER)
    if frame is None:
        if value[0] not in FRAME_BYTES:
            return None, value
        frame, value = value[: FRAME_BYTES[value[0]]], value[FRAME_BYTES[value[0]] :]
    if not frame or len(frame) != FRAME_BYTES.get(frame[0]):
        raise BadRecord("unreadable", "The record's Schema Registry framing is damaged.")
    return frame, value


def _plain_json(record: Record) -> bytes:
    value = value_of(record)
    if value[0] == 0:
        raise BadRecord("unreadable", "The value is not JSON. If a Schema Registry frames it, set `registry`.")
    if value.startswith(b"\xc3\x01"):
        raise BadRecord("unreadable", 'The value is not JSON. It looks like Avro: set `format = "avro"`.')
    return value.removeprefix(_BYTE_ORDER_MARK)


def _framed_json(record: Record) -> bytes:
    return split_frame(record)[1].removeprefix(_BYTE_ORDER_MARK)


def _quick_framed_json(values: list[bytes]) -> list[Item]:
    return quick_items_json([value[FRAME_BYTES.get(value[0], 0) :] for value in values])
