"""Items in JSON, and the checks that hold for an item however it was encoded."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import filterfalse

from msgspec import Raw, json, structs

from batchgate.codecs.problems import JSON_PROBLEMS, BadRecord, bad_json
from batchgate.core.entry import UNREADABLE
from batchgate.records.item import NO_PAYLOAD, Item, PlainItem

_decode_item = json.Decoder(Item).decode
_decode_plain_item = json.Decoder(PlainItem).decode
_decode_members = json.Decoder(dict[str, Raw]).decode
_decode_raw = json.Decoder(Raw).decode
_NULL = Raw(b"null")
_IDENTITY = ("id", "version", "order_key")


class NoContent(BadRecord):
    def __init__(self) -> None:
        super().__init__("invalid", "The item has neither `payload` nor `ref`.")


def _utf8(text: bytes) -> bytes:
    """msgspec checks the syntax of what it leaves unparsed, but not its UTF-8."""
    if not text.isascii():
        text.decode()
    return text


def checked_json(text: bytes) -> Raw:
    return _decode_raw(_utf8(text))


def require_utf8(texts: Iterable[bytes]) -> None:
    for text in filterfalse(bytes.isascii, texts):
        text.decode()


def quick_items_json(texts: list[bytes]) -> list[Item]:
    require_utf8(texts)
    return list(map(_decode_item, texts))


def plain_items_json(texts: list[bytes]) -> list[PlainItem]:
    """Raises for any other item, valid or not."""
    require_utf8(texts)
    return list(map(_decode_plain_item, texts))


def check_item(item: Item) -> Item:
    if item.ref is None:
        if not item.payload:
            raise NoContent
    elif item.payload == _NULL:
        # Many serialisers write every field, the unset ones as null.
        item = structs.replace(item, payload=NO_PAYLOAD)
    elif item.payload:
        raise BadRecord("invalid", "The item has both `payload` and `ref`.")
    if (item.unit is None) != (item.unit_size is None):
        raise BadRecord("invalid", "`unit` and `unit_size` go together, and the item has only one of them.")
    return item


def read_item(text: bytes) -> Item:
    try:
        return check_item(_decode_item(_utf8(text)))
    except JSON_PROBLEMS as problem:
        raise bad_json(problem) from None


def identity_of(text: bytes) -> Item:
    try:
        return salvage(_decode_members(text))
    except JSON_PROBLEMS:
        return UNREADABLE


def salvage(fields: Mapping[str, object]) -> Item:
    """What can be read of a bad item's id, version and order key, so that whatever waits on it learns its fate."""
    item = UNREADABLE
    for name in _IDENTITY:
        if fields.get(name) is not None:
            with suppress(*JSON_PROBLEMS):
                alone = _decode_item(json.encode({"id": "-", name: fields[name]}))
                item = structs.replace(item, **{name: getattr(alone, name)})
    return item
