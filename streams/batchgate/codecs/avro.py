"""Reads and writes Avro with fastavro, guarding against what it takes on trust."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from io import BytesIO
from pathlib import Path
from typing import Any

import fastavro
from fastavro import _read_py
from fastavro.read import SchemaResolutionError
from fastavro.schema import fingerprint, to_parsing_canonical_form
from msgspec import json

from batchgate.codecs.problems import BadRecord
from batchgate.errors import TopologyError
from batchgate.records.item import Moment

SINGLE_OBJECT_MARK = b"\xc3\x01"
SINGLE_OBJECT_HEADER_BYTES = 10

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_MILLISECOND = 253_402_300_799_999
_FIRST_MILLISECOND = -62_135_596_800_000


class AvroSchema:
    def __init__(self, definition: Any, named: dict[str, Any] | None = None) -> None:
        """`named` holds the types that the definition refers to. Raises `BadRecord` if it cannot be used."""
        named = {} if named is None else named
        try:
            self._parsed: Any = fastavro.parse_schema(definition, named)
            canonical = to_parsing_canonical_form(self._parsed)
        except Exception as problem:
            raise BadRecord("unreadable", f"The Avro schema is not valid: {problem}") from None
        self.header = SINGLE_OBJECT_MARK + bytes.fromhex(fingerprint(canonical, "CRC-64-AVRO"))
        self.name: str | None = self._parsed.get("name") if isinstance(self._parsed, dict) else None
        parts = [part for root in (self._parsed, *named.values()) for part in _parts(root)]
        if any(part["type"] == "array" and _takes_no_bytes(part["items"], named) for part in parts):
            raise BadRecord("unreadable", "The Avro schema has an array of empty values, whose length has no bound.")
        # The compiled reader has no limit on depth, so a deep enough value of a recursive type would end the process.
        recursive = any(name in _names_within(name, named) for name in named)
        self._read: Any = (_read_py if recursive else fastavro).schemaless_reader

    def read(self, body: bytes, reader: AvroSchema | None = None) -> Any:
        stream = BytesIO(body)
        try:
            datum = self._read(stream, self._parsed, None if reader is None or reader is self else reader._parsed)
        except SchemaResolutionError:
            raise BadRecord("unreadable", "The writer's schema does not resolve to the first in `schemas`.") from None
        except Exception as problem:
            cause = type(problem).__name__
            raise BadRecord("unreadable", f"The value does not follow its Avro schema ({cause}).") from None
        if extra := len(body) - stream.tell():
            raise BadRecord("unreadable", f"The Avro value is followed by {extra} more bytes.")
        return datum

    def read_start(self, body: bytes) -> tuple[Any, bytes]:
        """A datum and the bytes that follow it. Raises anything for a bad one."""
        stream = BytesIO(body)
        return self._read(stream, self._parsed, None), stream.read()

    def write(self, datum: Any) -> bytes:
        stream = BytesIO()
        fastavro.schemaless_writer(stream, self._parsed, datum)
        return stream.getvalue()


def load_schema(path: str) -> AvroSchema:
    try:
        return AvroSchema(json.decode(Path(path).read_text(encoding="utf-8-sig")))
    except (OSError, ValueError, BadRecord) as problem:
        raise TopologyError(f"[source] schemas: {path}: {problem}") from None


def long(number: int) -> bytes:
    """Avro's zigzag varint: the one primitive needed to join ready-made pieces of a record."""
    rest = (number << 1) ^ (number >> 63)
    encoded = bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    encoded.append(rest)
    return bytes(encoded)


SHORT_TEXT_BYTES = 2048
LENGTHS = [long(length) for length in range(SHORT_TEXT_BYTES)]
PRESENT_LENGTHS = [b"\x02" + length for length in LENGTHS]
"""What precedes a short string in a union whose first branch is null."""


def milliseconds(moment: Moment | None) -> int | None:
    """Held within the years that Python can read back."""
    if moment is None:
        return None
    count = (moment - _EPOCH) // timedelta(milliseconds=1) if isinstance(moment, datetime) else int(moment)
    return max(_FIRST_MILLISECOND, min(count, _LAST_MILLISECOND))


def _children(schema: Any) -> list[Any]:
    if isinstance(schema, dict):
        inner = [schema[key] for key in ("items", "values") if key in schema]
        return [*inner, *(field["type"] for field in schema.get("fields", ()))]
    return schema if isinstance(schema, list) else []


def _parts(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
    for child in _children(schema):
        yield from _parts(child)


def _names_within(name: str, named: Mapping[str, Any]) -> set[str]:
    found: set[str] = set()
    pending = list(_children(named[name]))
    while pending:
        schema = pending.pop()
        if not isinstance(schema, str):
            pending += _children(schema)
        elif schema in named and schema not in found:
            found.add(schema)
            pending += _children(named[schema])
    return found


def _takes_no_bytes(schema: Any, named: Mapping[str, Any]) -> bool:
    if isinstance(schema, str):
        others = {name: definition for name, definition in named.items() if name != schema}
        return schema == "null" or (schema in named and _takes_no_bytes(named[schema], others))
    if isinstance(schema, list):
        return False
    if schema["type"] == "record":
        return all(_takes_no_bytes(child, named) for child in _children(schema))
    return bool(schema["type"] == "null" or (schema["type"] == "fixed" and schema["size"] == 0))
