"""Turns records into entries, and items into record values."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

from msgspec import json

from batchgate.codecs.copies import require_origin, too_large_to_copy
from batchgate.codecs.framing import QuickReader
from batchgate.codecs.headers import header_bytes, headers_of, headers_of_each, record_bytes
from batchgate.codecs.item_json import plain_items_json
from batchgate.codecs.problems import BadRecord
from batchgate.codecs.shapes import Shaper, tenant_of_key
from batchgate.core.entry import UNREADABLE, Entry
from batchgate.core.runs import Headers, Read, Run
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
_TOO_FEW_TO_HALVE = 8
_WORTH_A_RUN = 16
_FEW_TENANTS = 16
"""A shorter run costs more than its entries. A few are made all the same, since one entry spreads its tenant's runs."""


class _Tenants(dict[bytes | None, str]):
    def __missing__(self, key: bytes | None) -> str:
        if len(self) >= _MAX_REMEMBERED_TENANTS:
            self.clear()
        tenant = self[key] = tenant_of_key(key)
        return tenant


def _is_sound(entry: Entry) -> bool:
    item = entry.item
    whole = item.ref is None and bool(item.payload) and (item.unit is None) == (item.unit_size is None)
    return whole and entry.footprint < _SURELY_COPIED_BYTES


class ItemDecoder:
    def __init__(self, topology: Topology) -> None:
        shaper = Shaper(topology)
        self._fill = shaper.fill
        self._quick = shaper.quick_items
        # Out of Avro or a frame, the payload is a copy, which is nearly as large as the value.
        self._copies = 1 if topology.source.format == "json" and topology.source.registry is None else 2
        self._reads_runs = self._quick is not None and self._copies == 1
        self._tenants = _Tenants()

    def decode(self, messages: Sequence[Message], via: Via) -> list[Entry]:
        """One entry for each message, in order. A bad record's has an `error`. Raises only `RegistryUnavailable`."""
        if self._quick is not None and via == "source":
            try:
                return self._decode_usual(messages, self._quick)
            except Exception:
                pass
            if len(messages) > _TOO_FEW_TO_HALVE:
                half = len(messages) // 2
                return self.decode(messages[:half], via) + self.decode(messages[half:], via)
        return [self._examine(message, via) for message in messages]

    def read(self, messages: Sequence[Message], via: Via) -> Read:
        """As `decode`, but in runs where every item is plain and their tenants are few."""
        if self._reads_runs and via == "source" and messages:
            with suppress(Exception):
                if runs := self._runs(messages):
                    return Read([], runs)
        return Read(self.decode(messages, via))

    def _runs(self, messages: Sequence[Message]) -> list[Run] | None:
        kind = type(messages[0])
        by_key: defaultdict[bytes, list[Message]] = defaultdict(list)
        for message in messages:
            by_key[message.key()].append(message)
        if len(by_key) > _FEW_TENANTS + len(messages) / _WORTH_A_RUN:
            return None
        runs = []
        for key, own in by_key.items():
            values = list(map(kind.value, own))
            items = plain_items_json(values)
            class_name, scope = items[0].class_, items[0].scope
            run = Run(own[0].partition(), self._tenants[key], class_name, scope)
            run.values, run.headers = values, headers_of_each(own)
            run.published_at = array("q", [message.timestamp()[1] for message in own])
            run.offsets, run.footprints = array("Q", list(map(kind.offset, own))), self._footprints(values, run.headers)
            run.ids = [item.id for item in items]
            run.payloads = [
                item.payload
                for item in items
                if (item.class_ is class_name or item.class_ == class_name)
                and (item.scope is scope or item.scope == scope)
            ]
            if len(run.payloads) < len(own) or max(run.footprints) >= _SURELY_COPIED_BYTES:
                return None
            runs.append(run)
        return runs

    def _footprints(self, values: list[bytes], headers: Sequence[Headers]) -> list[int]:
        sizes = list(map(len, values)) if self._copies == 1 else [len(value) * self._copies for value in values]
        if any(headers):
            return [size + header_bytes(own or ()) for size, own in zip(sizes, headers, strict=True)]
        return sizes

    def _decode_usual(self, messages: Sequence[Message], quick: QuickReader) -> list[Entry]:
        """All at once, a part at a time. It accepts only what `_examine` would, and leaves it to say what is wrong."""
        kind = type(messages[0])
        values = list(map(kind.value, messages))
        items, sizes = quick(values), self._footprints(values, headers_of_each(messages))
        tenants = map(self._tenants.__getitem__, map(kind.key, messages))
        offsets = list(map(kind.offset, messages))
        entries = list(map(Entry, messages, tenants, items, offsets, offsets, sizes, strict=True))
        odd = [item for item in items if item.ref or item.unit or item.unit_size or not item.payload]
        if odd or max(sizes) >= _SURELY_COPIED_BYTES:
            return [entry if _is_sound(entry) else self._examine(entry.record, "source") for entry in entries]
        return entries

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
