"""Turns records into entries, and items into record values."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from msgspec import json

from batchgate.codecs.copies import require_origin, too_large_to_copy
from batchgate.codecs.headers import headers_of, record_bytes
from batchgate.codecs.problems import BadRecord
from batchgate.codecs.shapes import Shaper
from batchgate.codecs.usual import Message, UsualItems
from batchgate.core.entry import UNREADABLE, Entry
from batchgate.core.runs import Read
from batchgate.kafka.clients import MAX_RECORD_BYTES
from batchgate.records.item import Item
from batchgate.records.state import REDRIVE_TICKETS
from batchgate.records.status import error
from batchgate.topology.schema import Topology
from batchgate.topology.source import Format
lazy from batchgate.codecs.item_avro import encode_item_avro

type Via = Literal["source", "heavy", "control", "dead"]

_TOO_FEW_TO_HALVE = 16


class ItemDecoder:
    def __init__(self, topology: Topology) -> None:
        shaper = Shaper(topology)
        self._fill = shaper.fill
        self._usual = None if shaper.quick_items is None else UsualItems(topology.source, shaper.quick_items)

    def decode(self, messages: Sequence[Message], via: Via) -> list[Entry]:
        """One entry for each message, in order. A bad record's has an `error`. Raises only `RegistryUnavailable`."""
        if self._usual is not None and via == "source" and messages:
            if entries := self._usual.entries(messages, partial(self._examine, via=via)):
                return entries
            if len(messages) > _TOO_FEW_TO_HALVE:
                half = len(messages) // 2
                return self.decode(messages[:half], via) + self.decode(messages[half:], via)
        return [self._examine(message, via) for message in messages]

    def read(self, messages: Sequence[Message], via: Via) -> Read:
        """As `decode`, for one partition's messages, but with runs in the place of entries where that can be."""
        usual = self._usual if via == "source" and len(messages) > 1 else None
        runs, others = usual.runs(messages) if usual else ([], messages)
        return Read(self.decode(others, via), runs)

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
