import json
from io import BytesIO
from pathlib import Path

import fastavro
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft7Validator
from msgspec import Raw

from batchgate.codecs.avro_schemas import ITEM, OUTCOME
from batchgate.codecs.documents import documents, rendered
from batchgate.codecs.items import encode_item
from batchgate.records.item import Item
from batchgate.records.outcome import Outcome
from tests.codecs.records import SEEDED, avro_body, decode, entry_of, items, outcome_values, schema_file, single_object

SCHEMAS = Path(__file__).parents[2] / "schemas"
RELEASED = Path(__file__).parent / "released"
"""Each release that changes a schema adds a copy of it here."""


def load(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize("name", documents())
def test_the_published_documents_are_current(name):
    assert (SCHEMAS / name).read_bytes() == rendered(documents()[name]), (
        "Run python -m batchgate.codecs.documents schemas"
    )


@pytest.mark.parametrize(("schema", "kind"), [(ITEM, Item), (OUTCOME, Outcome)])
def test_avro_and_json_have_the_same_fields(schema, kind):
    assert {field["name"] for field in schema["fields"]} == set(kind.__struct_encode_fields__)


def test_the_asyncapi_document_refers_to_valid_schemas():
    channels = load(SCHEMAS / "asyncapi.json")["channels"].values()
    files = {m["payload"]["schema"]["$ref"] for c in channels for m in c["messages"].values() if "payload" in m}
    assert {Path(file).name for file in files} == documents().keys() - {"asyncapi.json"}
    for file in files:
        (fastavro.parse_schema if file.endswith(".avsc") else Draft7Validator.check_schema)(load(SCHEMAS / file))


@pytest.mark.parametrize("released", sorted(RELEASED.glob("*.avsc")), ids=lambda path: path.name)
def test_avro_schemas_resolve_with_every_release_in_both_directions(released):
    old, new = load(released), load(SCHEMAS / f"{released.name.partition('-')[0]}.avsc")
    for writer, reader in ((old, new), (new, old)):
        shared = {field["name"] for field in writer["fields"]} & {field["name"] for field in reader["fields"]}
        for filled in (True, False):
            datum = sample(writer, filled)
            read = fastavro.schemaless_reader(BytesIO(avro_body(writer, datum)), writer, reader)
            as_written = fastavro.schemaless_reader(BytesIO(avro_body(writer, datum)), writer, None)
            assert {name: read[name] for name in shared} == {name: as_written[name] for name in shared}


def sample(schema, filled):
    match schema:
        case ["null", inner]:
            return sample(inner, filled) if filled else None
        case {"type": "record"}:
            return {field["name"]: sample(field["type"], filled) for field in schema["fields"]}
        case {"type": "array"}:
            return [sample(schema["items"], filled)]
        case {"type": inner}:
            return sample(inner, filled)
    return {"string": "1", "int": 1, "long": 1, "double": 1.5, "boolean": True}[schema]


@pytest.mark.parametrize("released", sorted(RELEASED.glob("item-*.avsc")), ids=lambda path: path.name)
def test_a_worker_reads_the_items_of_every_release(released):
    value = single_object(load(released), {"id": "a", "payload": "1"})
    assert decode(value, '[source]\nformat = "avro"').item == Item("a", Raw(b"1"))


@pytest.mark.parametrize("released", sorted(RELEASED.glob("*.schema.json")), ids=lambda path: path.name)
def test_json_schemas_keep_every_released_field_and_demand_no_more(released):
    name = released.name.partition("-")[0]
    old, new = load(released), load(SCHEMAS / f"{name}.schema.json")
    assert old["properties"].keys() <= new["properties"].keys()
    demanded, given = (new, old) if name == "item" else (old, new)
    assert set(demanded["required"]) <= set(given["required"])


def test_items_of_a_shorter_or_longer_schema_are_read_by_name(tmp_path):
    schema = ITEM | {"fields": [{"name": "later", "type": "int"}, *reversed(ITEM["fields"][:3])]}
    schema_file(tmp_path, "mine.avsc", schema)
    value = single_object(schema, {"later": 1, "id": "a", "payload": "[1]", "version": 4})
    entry = decode(value, '[source]\nformat = "avro"\nschemas = ["mine.avsc"]', tmp_path)
    assert entry.item == Item("a", Raw(b"[1]"), version=4)


ITEM_VALIDATOR = Draft7Validator(documents()["item.schema.json"])
OUTCOME_VALIDATOR = Draft7Validator(documents()["outcome.schema.json"])


@settings(SEEDED, max_examples=50)
@given(items)
def test_what_batchgate_writes_follows_the_json_schemas(item):
    carry = '[outcomes]\ncarry = ["payload", "deadline", "depends_on", "unit_size"]'
    assert ITEM_VALIDATOR.is_valid(json.loads(encode_item(item)))
    assert OUTCOME_VALIDATOR.is_valid(json.loads(outcome_values(carry, entry_of(item))[0]))


@settings(SEEDED, max_examples=150)
@given(
    st.dictionaries(
        st.sampled_from(["payload", "ref", "unit", "unit_size", "weight"]), st.sampled_from([None, "a", 2, -1])
    )
)
def test_the_item_schema_accepts_exactly_what_a_worker_does(fields):
    document = {"id": "a"} | fields
    assert ITEM_VALIDATOR.is_valid(document) == (decode(document).error is None)
