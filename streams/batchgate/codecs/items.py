"""Turns records into entries, and items into record values."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import json

from batchgate.codecs.copies import require_origin, too_large_to_copy
from batchgate.codecs.headers import checked_headers, forget_headers, header_bytes, headers_of, record_bytes
from batchgate.codecs.problems import BadRecord
from batchgate.codecs.shapes import Shaper, tenant_of_key
from batchgate.core.entry import UNREADABLE, Entry
from batchgate.kafka.clients import MAX_RECORD_BYTES
from batchgate.records.item import Item
from batchgate.records.state import REDRIVE_TICKETS
from batchgate.records.status import error
from batchgate.topology.schema import Topology
from batchgate.topology.source import Format
lazy from batchgate.codecs.item_avro import encode_item_avro

type Via = Literal["source", "heavy", "control", "dead"]
type Message = Any
"""confluent-kafka types each of a message's parts as optional, which for a data message they are not."""

_MAX_REMEMBERED_TENANTS = 10_000
_SURELY_COPIED_BYTES = MAX_RECORD_BYTES - 8192


class ItemDecoder:
    def __init__(self, topology: Topology) -> None:
        shaper = Shaper(topology)
        self._fill = shaper.fill
        self._quick = shaper.quick_item
        # Out of Avro or a frame, the payload is a copy, which is nearly as large as the value.
        self._copies = 1 if topology.source.format == "json" and topology.source.registry is None else 2
        self._tenants: dict[bytes | None, str] = {}

    def decode(self, messages: Iterable[Message], via: Via) -> list[Entry]:
        """One entry for each message, in order. A bad record's has an `error`. Raises only `RegistryUnavailable`."""
        quick = self._quick
        if quick is None or via != "source":
            return [self._examine(message, via) for message in messages]
        tenants, copies = self._tenants, self._copies
        entries = []
        for message in messages:
            # This accepts only what `_examine` would, and leaves it to say what is wrong with the rest.
            try:
                value = message.value()
                item = quick(value)
                tenant = tenants.get(message.key()) or self._learn_tenant(message.key())
                size = len(value) * copies
                if (headers := checked_headers(message)) is not None:
                    size += header_bytes(headers)
                whole = item.ref is None and item.payload and (item.unit is None) == (item.unit_size is None)
                if whole and size < _SURELY_COPIED_BYTES:
                    offset = message.offset()
                    entries.append(Entry(message, tenant, item, offset, offset, size))
                    continue
            except SystemError:
                forget_headers(message)
            except Exception:
                pass
            entries.append(self._examine(message, via))
        return entries

    def _learn_tenant(self, key: bytes | None) -> str:
        if len(self._tenants) >= _MAX_REMEMBERED_TENANTS:
            self._tenants.clear()
        tenant = self._tenants[key] = tenant_of_key(key)
        return tenant

    def _examine(self, message: Message, via: Via) -> Entry:
        offset = message.offset()
        size = record_bytes(None, message.value(), headers_of(message))
        entry = Entry(message, "", UNREADABLE, offset, offset + REDRIVE_TICKETS * (via == "control"), size)
        problems = []
        if via != "source":
            try:
                entry.origin = require_origin(message)
                entry.offset = entry.origin.offset
            except BadRecord as problem:
                problems.append(error(problem.code, str(problem)))
        try:
            self._fill(entry)
        except BadRecord as problem:
            problems.append(error(problem.code, str(problem)))
        if not entry.tenant:
            entry.footprint += len(message.key() or b"")
        if size + len(message.key() or b"") > MAX_RECORD_BYTES and too_large_to_copy(message) and not entry.filtered:
            problems.append(error("invalid", f"The record is over {MAX_RECORD_BYTES:,} bytes. Send it by `ref`."))
        if problems:
            entry.error, entry.filtered = problems[0], False
        return entry


def encode_item(item: Item, format: Format = "json") -> bytes:
    """The value of a record, with no registry framing. It checks nothing."""
    return json.encode(item) if format == "json" else encode_item_avro(item)
