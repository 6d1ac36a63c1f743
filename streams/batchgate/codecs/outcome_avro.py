"""Outcomes in Avro.

fastavro spends its time per field, and an outcome has thirty. So the few that differ from item to item are joined
here, and the rest goes through fastavro once for each different value in a batch.
"""

from functools import lru_cache
from struct import Struct as Layout
from typing import Any

from msgspec import UNSET, json, structs

from batchgate.codecs.avro import PRESENT_LENGTHS, SHORT_TEXT_BYTES, AvroSchema, long, milliseconds
from batchgate.codecs.avro_schemas import OUTCOME, SOURCE, split_at
from batchgate.codecs.item_avro import json_of_datum
from batchgate.records.outcome import Outcome

OUTCOME_SCHEMA = AvroSchema(OUTCOME)
_SOURCE_SCHEMA = AvroSchema(SOURCE)
_HEAD_SCHEMA, _TAIL_SCHEMA = map(AvroSchema, split_at(OUTCOME, "tenant"))
_MAX_CACHED_TAIL_BYTES = 2048
_pack_weight_and_cost = Layout("<dd").pack
_encode_json = json.Encoder().encode
_NULL = b"\0"
_PREFIXES = [_NULL, *PRESENT_LENGTHS[1:]]
_LOW_OFFSETS = [bytes([low << 1 | 0x80]) for low in range(64)]


def outcome_datum(outcome: Outcome) -> dict[str, Any]:
    datum = structs.asdict(outcome)
    datum["class"] = datum.pop("class_")
    datum.update(
        source=structs.asdict(outcome.source),
        error=outcome.error and structs.asdict(outcome.error),
        result=None if outcome.result is None else _encode_json(outcome.result).decode(),
        payload=None if outcome.payload is UNSET else _encode_json(outcome.payload).decode(),
        deadline=milliseconds(outcome.deadline),
        expires=milliseconds(outcome.expires),
        depends_on=None if outcome.depends_on is None else list(outcome.depends_on),
    )
    return datum


def quick_outcome_json(body: bytes) -> bytes:
    """Raises anything for a bad outcome."""
    head, tail = _HEAD_SCHEMA.read_start(body)
    read_tail = _tail_json if len(tail) > _MAX_CACHED_TAIL_BYTES else _cached_tail_json
    return json_of_datum(head, OUTCOME_SCHEMA)[:-1] + read_tail(tail)


def _tail_json(tail: bytes) -> bytes:
    return b"," + json_of_datum(_TAIL_SCHEMA.read(tail), OUTCOME_SCHEMA)[1:]


_cached_tail_json = lru_cache(maxsize=256)(_tail_json)


class AvroOutcomes:
    """Writes the outcomes of entries that settled together."""

    def __init__(self, header: bytes, first: Outcome, carrying: bool) -> None:
        place = _SOURCE_SCHEMA.write({"topic": first.source.topic, "partition": first.source.partition, "offset": 0})
        self._head = header + place[:-1]
        self._carrying = carrying
        self._tails: dict[object, bytes] = {}
        self._high_offsets: dict[int, bytes] = {}

    def encode(self, outcome: Outcome) -> bytes:
        if self._carrying or outcome.omitted:
            tail = _TAIL_SCHEMA.write(outcome_datum(outcome))
        else:
            ending = (
                outcome.status,
                outcome.error,
                outcome.attempts,
                outcome.deadline_met,
                outcome.redrive,
                outcome.in_doubt,
            )
            try:
                tail = self._tails[ending]
            except KeyError:
                tail = self._tails[ending] = _TAIL_SCHEMA.write(outcome_datum(outcome))
        offset = outcome.source.offset
        if offset < 64:
            low, high = long(offset), b""
        else:
            # A varint's first byte holds the six lowest bits, and neighbours share all the others.
            low = _LOW_OFFSETS[offset & 63]
            high = self._high_offsets.get(offset >> 6) or self._high_offsets.setdefault(offset >> 6, long(offset)[1:])
        name = outcome.id.encode() if outcome.id else b""
        result = b"" if outcome.result is None else _encode_json(outcome.result)
        if not result.isascii():
            result.decode()
        return b"".join(
            (
                self._head,
                low,
                high,
                _PREFIXES[len(name)] if len(name) < SHORT_TEXT_BYTES else b"\x02" + long(len(name)),
                name,
                _NULL if outcome.version is None else b"\x02" + long(outcome.version),
                _PREFIXES[len(result)] if len(result) < SHORT_TEXT_BYTES else b"\x02" + long(len(result)),
                result,
                _pack_weight_and_cost(outcome.weight, outcome.cost),
                tail,
            )
        )
