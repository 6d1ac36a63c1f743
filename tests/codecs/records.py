"""Topologies, messages and entries for tests that need no broker."""

import json
import tomllib
from io import BytesIO

import fastavro
from confluent_kafka import Message
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from msgspec import Raw

from batchgate.codecs.items import ItemDecoder
from batchgate.codecs.outcomes import OutcomeDecoder, OutcomeEncoder
from batchgate.core.entry import Entry
from batchgate.core.work import Settled
from batchgate.records.item import Item
from batchgate.topology.load import parse_topology
from batchgate.topology.source_checks import check_source

SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


def topology(toml="", folder=None):
    basics = {"name": "t", "kafka": {"bootstrap.servers": "127.0.0.1:9092"}, "destination": {"kind": "http"}}
    parsed = parse_topology(basics | tomllib.loads(toml), folder, destination=False)
    check_source(parsed)
    return parsed


def message(value, key=b"acme", offset=7, headers=None):
    stored = value if value is None or isinstance(value, bytes) else json.dumps(value).encode()
    return Message(topic="t.items", partition=3, offset=offset, key=key, value=stored, headers=headers)


def decode(value, toml="", folder=None, via="source", **parts):
    (entry,) = ItemDecoder(topology(toml, folder)).decode([message(value, **parts)], via)
    return entry


def problem(entry):
    return f"{entry.error.code}: {entry.error.message}"


def entry_of(item=None, offset=7, headers=None, **outcome):
    item = item or Item("a", Raw(b"1"))
    return Entry(message(b"", headers=headers), "acme", item, offset, offset, 0, **outcome)


def settled(*entries):
    return Settled("acme", "default", "light", "b1", 3, 2, 1_800_000_000_000, list(entries))


def outcome_values(toml, *entries):
    return OutcomeEncoder(topology(toml)).encode(settled(*entries)).values


def outcomes(toml, *entries):
    decoder = OutcomeDecoder(topology(toml))
    return [decoder.decode(message(value)) for value in outcome_values(toml, *entries)]


def avro_body(definition, datum):
    stream = BytesIO()
    fastavro.schemaless_writer(stream, definition, datum, strict_allow_default=True)
    return stream.getvalue()


def single_object(definition, datum):
    canonical = fastavro.schema.to_parsing_canonical_form(definition)
    return (
        b"\xc3\x01"
        + bytes.fromhex(fastavro.schema.fingerprint(canonical, "CRC-64-AVRO"))
        + avro_body(definition, datum)
    )


def record_schema(name, **fields):
    listed = [
        {"name": key, **(kind if isinstance(kind, dict) and "default" in kind else {"type": kind})}
        for key, kind in fields.items()
    ]
    return {"type": "record", "name": name, "fields": listed}


def schema_file(folder, name, definition):
    (folder / name).write_text(json.dumps(definition))


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)
long_texts = st.builds(
    lambda letter, count: letter * count, st.sampled_from("aé😀"), st.sampled_from([31, 62, 63, 64, 1024])
)
names = st.text(min_size=1, max_size=8) | long_texts
padding = st.sampled_from([60, 61, 62, 2045, 2046, 8189, 8190, 70_000]).map(lambda count: "x" * count)
payloads = (json_values | padding).map(lambda value: Raw(json.dumps(value, ensure_ascii=False).encode()))
_OPTIONS = {
    "version": st.integers(-(2**63) + 1, 2**63 - 1),
    "class_": names,
    "weight": st.floats(0, 1e15),
    "priority": st.floats(-1e15, 1e15),
    "deadline": st.integers(0, 4 * 10**12).map(float),
    "expires": st.integers(0, 4 * 10**12).map(float),
    "scope": st.text(max_size=4),
    "depends_on": st.lists(names, max_size=3).map(tuple),
    "order_key": names,
}
items = st.builds(
    lambda id, content, options, unit: Item(id, **content, **options, **unit),
    names,
    st.fixed_dictionaries({"payload": payloads}) | st.fixed_dictionaries({"ref": names, "size": st.integers(0, 2**62)}),
    st.just({}) | st.fixed_dictionaries({}, optional=_OPTIONS),
    st.just({}) | st.fixed_dictionaries({"unit": names, "unit_size": st.integers(1, 10_000)}),
)
