"""The hashes by which ids, keys and payloads are compared. They are stored, so they must never change."""

from decimal import Decimal

from msgspec import json
from xxhash import xxh3_64_intdigest

from batchgate.records.item import Item

DIGEST_MASK = 2**64 - 4
"""Leaves the two low bits for how the item ended."""

_exact_decoder = json.Decoder(float_hook=Decimal)
_sorting_encoder = json.Encoder(decimal_format="number", order="sorted")


def tenant_seed(tenant: str) -> int:
    return xxh3_64_intdigest(tenant.encode())


def name_key(seed: int, name: str) -> int:
    """For an id, an order key or a unit of the tenant with this seed."""
    return xxh3_64_intdigest(json.encode(name), seed)


def version_key(id_key: int, version: int) -> int:
    return xxh3_64_intdigest(b"%d" % version, id_key)


def payload_digest(item: Item) -> int:
    """Spacing and key order are ignored only under an explicit version, where a difference would reject the item."""
    text = memoryview(item.payload) if item.ref is None else json.encode((item.ref, item.size)) + b"ref"
    if item.version is not None and item.ref is None:
        try:
            text = _sorting_encoder.encode(_exact_decoder.decode(text))
        except ValueError, ArithmeticError, RecursionError:
            text = memoryview(item.payload)
    return xxh3_64_intdigest(text) & DIGEST_MASK
