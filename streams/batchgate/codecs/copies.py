"""The headers of a record that is copied to the heavy, dead or control topic."""

from collections.abc import Sequence

from msgspec import DecodeError, Struct, json

from batchgate.codecs.headers import Headers, headers_of, last_header, record_bytes
from batchgate.codecs.problems import BadRecord
from batchgate.core.entry import Record
from batchgate.core.work import Copy
from batchgate.kafka.clients import MAX_RECORD_BYTES
from batchgate.records.item import MAX_INTEGER
from batchgate.records.origin import ORIGIN_FORMAT, ORIGIN_HEADER, Origin
from batchgate.records.status import Status
from batchgate.topology.schema import DEFAULT_CLASS

_PREFIX = "batchgate."
_origin_decoder = json.Decoder(Origin)


class DeadLetter(Struct, frozen=True):
    """What a dead letter's headers say, so that it can be chosen without decoding its value."""

    origin: Origin
    status: str
    error_code: str
    error_message: str
    tenant: str
    id: str | None
    class_name: str
    order_key: str | None
    source: str
    """`TOPIC/PARTITION/OFFSET`."""
    emptied: bool
    """The record was too large to copy, so the dead letter has only these headers and cannot be redriven."""


def own_headers(record: Record) -> Headers:
    """The producer's headers. Ours are left out, so that a copy of a copy is no larger than a copy."""
    return [header for header in headers_of(record) if not header[0].startswith(_PREFIX)]


def headers_with_origin(record: Record, origin: Origin) -> Headers:
    return [*own_headers(record), (ORIGIN_HEADER, json.encode(origin))]


def copy_headers(copy: Copy) -> Headers:
    return headers_with_origin(copy.entry.record, copy.origin)


def too_large_to_copy(record: Record) -> bool:
    return record_bytes(record.key(), record.value(), own_headers(record)) > MAX_RECORD_BYTES


def dead_letter(copy: Copy, source_topic: str) -> tuple[bytes | None, bytes | None, Headers]:
    """Key, value and headers. A record that no topic of ours would take leaves its place in the source instead."""
    record = copy.entry.record
    headers = dead_letter_headers(copy, source_topic)
    if not too_large_to_copy(record):
        return record.key(), record.value(), headers
    ours = [header for header in headers if header[0].startswith(_PREFIX)]
    return copy.entry.tenant.encode(), None, [*ours, (f"{_PREFIX}emptied", b"true")]


def dead_letter_headers(copy: Copy, source_topic: str = "") -> Headers:
    entry = copy.entry
    status: Status = entry.status
    partition = entry.record.partition()
    facts = {
        "status": status,
        "error.code": entry.error and entry.error.code,
        "error.message": entry.error and entry.error.message,
        "tenant": entry.tenant,
        "id": entry.item.id,
        "class": entry.item.class_ or DEFAULT_CLASS,
        "order_key": entry.item.order_key,
        "source": f"{source_topic}/{partition}/{copy.origin.offset}",
    }
    readable = [(_PREFIX + name, text.encode(errors="replace")) for name, text in facts.items() if text]
    return [*copy_headers(copy), *readable]


def read_origin(headers: Sequence[tuple[str, bytes | None]] | None) -> Origin | None:
    """None if there is no origin header. Raises `BadRecord` if there is one that cannot be used."""
    stored = last_header(headers, ORIGIN_HEADER)
    if stored is None:
        return None
    try:
        origin = _origin_decoder.decode(stored)
    except DecodeError, UnicodeError, RecursionError:
        raise BadRecord("unreadable", f"The {ORIGIN_HEADER} header is damaged.") from None
    if origin.format != ORIGIN_FORMAT:
        raise BadRecord("unreadable", f"The {ORIGIN_HEADER} header is not in format {ORIGIN_FORMAT}.")
    counts = (origin.offset, origin.generation, origin.redrive, origin.ticket, origin.unit_size, origin.attempts)
    if min(counts) < 0 or max(counts) > MAX_INTEGER:
        raise BadRecord("unreadable", f"The {ORIGIN_HEADER} header holds a number that is out of range.")
    return origin


def require_origin(record: Record) -> Origin:
    origin = read_origin(headers_of(record))
    if origin is None:
        raise BadRecord("invalid", f"The record has no {ORIGIN_HEADER} header, so batchgate did not write it.")
    return origin


def read_dead_letter(record: Record) -> DeadLetter:
    """Raises `BadRecord` for a record that batchgate did not write."""
    facts = {
        name.removeprefix(_PREFIX): value.decode(errors="replace")
        for name, value in headers_of(record)
        if name.startswith(_PREFIX) and value is not None
    }
    return DeadLetter(
        origin=require_origin(record),
        status=facts.get("status", ""),
        error_code=facts.get("error.code", ""),
        error_message=facts.get("error.message", ""),
        tenant=facts.get("tenant", ""),
        id=facts.get("id"),
        class_name=facts.get("class", DEFAULT_CLASS),
        order_key=facts.get("order_key"),
        source=facts.get("source", ""),
        emptied="emptied" in facts,
    )
