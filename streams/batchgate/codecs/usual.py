"""Decodes sound items of the source topic, many at once and a part at a time.

It accepts only what `ItemDecoder` would on a closer look, and leaves it to say what is wrong with the rest.
"""

from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from msgspec import ValidationError

from batchgate.codecs.framing import QuickReader
from batchgate.codecs.headers import header_bytes, headers_of_each
from batchgate.codecs.item_json import plain_items_json
from batchgate.codecs.shapes import tenant_of_key
from batchgate.core.entry import Entry, RecordHeaders
from batchgate.core.runs import SHORTEST_RUN, Run
from batchgate.kafka.clients import MAX_RECORD_BYTES
from batchgate.records.item import Item, PlainItem
from batchgate.topology.source import SourceSettings

type Message = Any
"""confluent-kafka types each of a message's parts as optional, which for a data message they are not."""

_MAX_REMEMBERED_TENANTS = 10_000
_SURELY_COPIED_BYTES = MAX_RECORD_BYTES - 8192
_FEW_TENANTS = 16
"""So many get runs however short those are, since each may add to a run that its tenant has."""


class _Tenants(dict[bytes | None, str]):
    def __missing__(self, key: bytes | None) -> str:
        if len(self) >= _MAX_REMEMBERED_TENANTS:
            self.clear()
        tenant = self[key] = tenant_of_key(key)
        return tenant


class UsualItems:
    def __init__(self, source: SourceSettings, quick: QuickReader) -> None:
        self._quick = quick
        self._is_bare_json = source.format == "json" and source.registry is None
        self._tenants = _Tenants()

    def entries(self, messages: Sequence[Message], examine: Callable[[Message], Entry]) -> list[Entry] | None:
        """None if any cannot be read. Those that can, and yet may be unsound, are given to `examine`."""
        try:
            kind = type(messages[0])
            values = list(map(kind.value, messages))
            items, sizes = self._quick(values), self._footprints(values, headers_of_each(messages))
            tenants = list(map(self._tenants.__getitem__, map(kind.key, messages)))
        except Exception:
            return None
        offsets = list(map(kind.offset, messages))
        return [
            Entry(message, tenant, item, offset, offset, size)
            if item.ref is None
            and item.payload
            and (item.unit is None) == (item.unit_size is None)
            and size < _SURELY_COPIED_BYTES
            else examine(message)
            for message, tenant, item, offset, size in zip(messages, tenants, items, offsets, sizes, strict=True)
        ]

    def runs(self, messages: Sequence[Message]) -> tuple[list[Run], Sequence[Message]]:
        """A run for each tenant whose items are all plain and alike, and the other tenants' messages in order."""
        by_key: defaultdict[bytes | None, list[Message]] = defaultdict(list)
        for message in messages:
            by_key[message.key()].append(message)
        if len(by_key) > _FEW_TENANTS + len(messages) / (2 * SHORTEST_RUN):
            return [], messages
        runs = []
        for key, own in list(by_key.items()):
            with suppress(Exception):
                if run := self._run(self._tenants[key], own):
                    runs.append(run)
                    del by_key[key]
        if not runs:
            return [], messages
        return runs, [message for message in messages if message.key() in by_key] if by_key else ()

    def _run(self, tenant: str, messages: list[Message]) -> Run | None:
        kind = type(messages[0])
        values = list(map(kind.value, messages))
        items = self._alike_items(values)
        if len(items) < len(values):
            return None
        run = Run(messages[0].partition(), tenant, items[0].class_, items[0].scope)
        run.values, run.headers = values, headers_of_each(messages)
        run.published_at = array("q", [time for _, time in map(kind.timestamp, messages)])
        run.ids, run.payloads = [item.id for item in items], [item.payload for item in items]
        run.offsets = array("Q", list(map(kind.offset, messages)))
        run.footprints = self._footprints(values, run.headers)
        return run if max(run.footprints) < _SURELY_COPIED_BYTES else None

    def _alike_items(self, values: list[bytes]) -> Sequence[Item | PlainItem]:
        """Fewer than the values, unless all are plain and have one class and scope."""
        if self._is_bare_json:
            # A member that is null, or that batchgate does not know, takes the longer way.
            with suppress(ValidationError):
                plain = plain_items_json(values)
                name, scope = plain[0].class_, plain[0].scope
                if name is None and scope is None:
                    return [item for item in plain if item.class_ is None and item.scope is None]
                return [item for item in plain if item.class_ == name and item.scope == scope]
        (first,) = self._quick(values[:1])
        model = Item(first.id, first.payload, class_=first.class_, scope=first.scope)
        items = self._quick(values) if first == model else []
        for item in items:
            model.id, model.payload = item.id, item.payload
            if item != model or not item.payload:
                return []
        return items

    def _footprints(self, values: list[bytes], headers: Sequence[RecordHeaders]) -> list[int]:
        # Out of Avro or a frame, the payload is a copy, which is nearly as large as the value.
        sizes = list(map(len, values)) if self._is_bare_json else [2 * len(value) for value in values]
        if any(headers):
            return [size + header_bytes(own or ()) for size, own in zip(sizes, headers, strict=True)]
        return sizes
