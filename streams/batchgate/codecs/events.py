"""Finds the parts of a record that a topology points at."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from msgspec import json

from batchgate.codecs.framing import TextReader
from batchgate.codecs.headers import headers_of, last_header
from batchgate.codecs.problems import JSON_PROBLEMS, BadRecord, bad_json
from batchgate.core.entry import Record
from batchgate.topology.locators import parse_locator

_decode_exactly = json.Decoder(float_hook=Decimal).decode
_UNPARSED = object()


class Event:
    """A record whose value is read only when something needs it, so that a rule can filter out unreadable ones."""

    __slots__ = ("_document", "_read", "_text", "record")

    def __init__(self, record: Record, read: TextReader) -> None:
        self.record = record
        self._read = read
        self._text: bytes | None = None
        self._document: Any = _UNPARSED

    def text(self) -> bytes:
        if self._text is None:
            self._text = self._read(self.record)
        return self._text

    def document(self) -> Any:
        if self._document is _UNPARSED:
            try:
                self._document = _decode_exactly(self.text())
            except JSON_PROBLEMS as problem:
                raise bad_json(problem) from None
        return self._document


type Finder = Callable[[Event], Any]
"""Gives None for what is missing or null."""


def finder(text: str) -> Finder:
    kind, parts = parse_locator(text, "[source]")
    match kind:
        case "path":
            return lambda event: descend(event.document(), parts)
        case "header":
            return lambda event: _text(last_header(headers_of(event.record), parts[0]), text)
        case "key":
            return lambda event: _text(event.record.key(), text)
        case "text":
            return lambda event: parts[0]


def descend(value: Any, path: Sequence[str]) -> Any:
    for step in path:
        if type(value) is dict:
            value = value.get(step)
        elif type(value) is list and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


def _text(stored: bytes | None, where: str) -> str | None:
    try:
        return None if stored is None else stored.decode()
    except UnicodeDecodeError:
        raise BadRecord("invalid", f"`{where}` is not UTF-8.") from None
