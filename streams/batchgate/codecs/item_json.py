"""Items in JSON, and the checks that hold for an item however it was encoded."""

from contextlib import suppress

from msgspec import Raw, json, structs

from batchgate.codecs.problems import BadRecord, blaming_the_record
from batchgate.core.entry import UNREADABLE
from batchgate.records.item import NO_PAYLOAD, Item

decode_item_json = json.Decoder(Item).decode
_decode_members = json.Decoder(dict[str, Raw]).decode
_decode_raw = json.Decoder(Raw).decode
_NULL = Raw(b"null")
_IDENTITY = ("id", "version", "order_key")


def checked_json(text: bytes) -> Raw:
    """msgspec checks the syntax of what it leaves unparsed, but not its UTF-8."""
    if not text.isascii():
        text.decode()
    return _decode_raw(text)


def check_item(item: Item) -> Item:
    if item.ref is None:
        if not item.payload:
            raise BadRecord("invalid", "The item has neither `payload` nor `ref`.")
    elif item.payload == _NULL:
        # Many serialisers write every field, the unset ones as null.
        item = structs.replace(item, payload=NO_PAYLOAD)
    elif item.payload:
        raise BadRecord("invalid", "The item has both `payload` and `ref`.")
    if (item.unit is None) != (item.unit_size is None):
        raise BadRecord("invalid", "`unit` and `unit_size` go together, and the item has only one of them.")
    return item


def read_item(text: bytes) -> Item:
    with blaming_the_record():
        if not text.isascii():
            text.decode()
        return check_item(decode_item_json(text))


def identity_of(text: bytes) -> Item:
    """What can be read of a bad item's id, version and order key, so that whatever waits on it learns its fate."""
    try:
        with blaming_the_record():
            members = _decode_members(text)
    except BadRecord:
        return UNREADABLE
    return salvage({name: members[name] for name in _IDENTITY if name in members})


def salvage(fields: dict[str, object]) -> Item:
    item = UNREADABLE
    for name in _IDENTITY:
        if fields.get(name) is not None:
            with suppress(BadRecord), blaming_the_record():
                alone = decode_item_json(json.encode({"id": "-", name: fields[name]}))
                item = structs.replace(item, **{name: getattr(alone, name)})
    return item


def quick_item_json(value: bytes) -> Item:
    if not value.isascii():
        value.decode()
    return decode_item_json(value)
