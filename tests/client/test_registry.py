import json
import re
import signal
import uuid
from contextlib import suppress
from io import BytesIO
from urllib.request import urlopen

import fastavro
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from msgspec import Raw

from batchgate import Client
from batchgate.codecs import RegistryUnavailable
from batchgate.codecs.avro_schemas import ITEM
from batchgate.codecs.items import ItemDecoder
from batchgate.codecs.outcomes import OutcomeDecoder, OutcomeEncoder
from batchgate.records.item import Item
from tests.client.answering import HTTP, answer, published
from tests.client.registry_server import registry_server
from tests.codecs.records import avro_body, decode, message, problem, record_schema, schema_file, topology
from tests.support.endpoint import Answer, Endpoint
from tests.support.waiting import free_port, wait_until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with registry_server(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture
def url(server):
    return server[0]


def source(url, format="avro", more="", timeout=60):
    return f'[source]\nformat = "{format}"\n{more}\n[source.registry]\nurl = "{url}"\ntimeout = {timeout}\n'


def framed(url, definition, datum):
    id = SchemaRegistryClient({"url": url}).register_schema(uuid.uuid4().hex, Schema(json.dumps(definition), "AVRO"))
    return b"\0" + id.to_bytes(4) + avro_body(definition, datum)


@pytest.mark.parametrize("format", ["avro", "json"])
def test_items_and_outcomes_are_framed_with_their_subjects_schemas(project, url, format):
    p = project(HTTP + source(url, format, "partitions = 1"))
    with Client(p.path) as client:
        futures = [client.submit("acme", id, {"n": 1}) for id in "ab"]
        answer(p, published(p, 2))
        assert [future.result(90).result for future in futures] == [{"n": 1}] * 2
    registry = SchemaRegistryClient({"url": url})
    for topic in (p.names.items, p.names.outcomes):
        value = p.read(topic)[0].value()
        schema = json.loads(registry.get_schema(int.from_bytes(value[1:5])).schema_str)
        assert value[0] == 0
        assert schema == json.loads(registry.get_latest_version(f"{topic}-value").schema.schema_str)
        read = fastavro.schemaless_reader(BytesIO(value[5:]), schema) if format == "avro" else json.loads(value[5:])
        assert read["id"] == "a"


def test_older_and_newer_writers_resolve_to_the_readers_schema(url, tmp_path):
    note = {"type": "string", "default": "none"}
    schema_file(tmp_path, "order.avsc", record_schema("Order", number="long", note=note))
    toml = source(url, more='schemas = ["order.avsc"]') + '[source.fields]\nid = "number"'
    older = framed(url, record_schema("Order", number="int"), {"number": 1})
    newer = framed(
        url, record_schema("Order", extra="int", number="long", note=note), {"extra": 0, "number": 2, "note": "x"}
    )
    unrelated = framed(url, record_schema("Order", number="string"), {"number": "3"})
    assert decode(older, toml, tmp_path).item == Item("1", Raw(b'{"number":1,"note":"none"}'))
    assert json.loads(bytes(decode(newer, toml, tmp_path).item.payload)) == {"number": 2, "note": "x"}
    assert "does not resolve" in problem(decode(unrelated, toml, tmp_path))


def test_an_item_may_have_a_typed_payload_and_its_schemas_id_in_a_header(url):
    value = framed(
        url,
        record_schema("Job", id="string", payload=record_schema("Text", text="string")),
        {"id": "a", "payload": {"text": "x"}},
    )
    by_header = decode(value[5:], source(url), headers=[("__value_schema_id", value[:5])])
    assert decode(value, source(url)).item == by_header.item == Item("a", Raw(b'{"text":"x"}'))


def test_a_schema_that_the_registry_lacks_rejects_only_its_record(url):
    good = framed(url, ITEM, {"id": "a", "payload": "1"})
    values = [good, b"\0\x7f\0\0\0" + good[5:], b"\0\0", good]
    entries = ItemDecoder(topology(source(url))).decode([message(value) for value in values], "source")
    assert [entry.error and entry.error.message for entry in entries] == [
        None,
        f"The Schema Registry has no schema {0x7F000000}.",
        "The record's Schema Registry framing is damaged.",
        None,
    ]


def test_an_outage_rejects_nothing_and_the_same_call_works_afterwards(server):
    url, process = server
    messages = [message(framed(url, ITEM, {"id": "a", "payload": "1"}))]
    impatient = topology(source(url, timeout=1))
    decoder = ItemDecoder(impatient)
    process.signal_group(signal.SIGSTOP)
    try:
        with pytest.raises(RegistryUnavailable):
            decoder.decode(messages, "source")
    finally:
        process.signal_group(signal.SIGCONT)

    def decoded():
        try:
            return decoder.decode(messages, "source")
        except RegistryUnavailable:
            return None

    assert wait_until(decoded, "the registry's return")[0].item == Item("a", Raw(b"1"))


def test_a_worker_pauses_while_the_registry_is_away_and_then_goes_on(project, server):
    url, process = server
    port = free_port()

    def paused():
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/metrics", timeout=60) as metrics:
            return re.search(rb'batchgate_paused{.*reason="registry".*} 1', metrics.read())

    with Endpoint() as endpoint:
        p = project(
            f'[destination]\nkind = "http"\nurl = "{endpoint.url}"\n{source(url, more="partitions = 1", timeout=2)}'
        )
        p.produce("acme", framed(url, ITEM, {"id": "a", "payload": "1"}))
        p.flush()
        process.signal_group(signal.SIGSTOP)
        try:
            p.start("run", "--lane", "light", "--http", f"127.0.0.1:{port}")
            wait_until(paused, "the pause")
        finally:
            process.signal_group(signal.SIGCONT)
        (record,) = wait_until(lambda: p.read(p.names.outcomes), "the outcome", 180)
    outcome = OutcomeDecoder(topology(source(url))).decode(record)
    assert (outcome.id, outcome.status, outcome.attempts) == ("a", "succeeded", 1)


def test_a_schema_may_be_named_by_its_guid():
    """Apicurio has no GUIDs, so a stand-in answers."""
    guid = uuid.UUID(int=7)
    with Endpoint() as endpoint:
        endpoint.script = lambda call: Answer(200, {"schema": json.dumps(ITEM), "guid": str(guid)})
        body = avro_body(ITEM, {"id": "a", "payload": "1"})
        entry = decode(body, source(endpoint.origin), headers=[("__value_schema_id", b"\1" + guid.bytes)])
    assert entry.item == Item("a", Raw(b"1"))
    assert [call.path.partition("?")[0] for call in endpoint.calls] == [f"/schemas/guids/{guid}"]


def test_a_wrong_url_is_an_outage_and_not_a_missing_schema(url):
    wrong = source(url.replace("ccompat", "wrong"))
    with pytest.raises(RegistryUnavailable):
        decode(b"\0\0\0\0\1", wrong)
    with pytest.raises(RegistryUnavailable, match=r"t\.outcomes-value"):
        OutcomeEncoder(topology(wrong)).prepare()


@pytest.mark.parametrize("status", [401, 403, 429, 500])
def test_a_registry_that_refuses_to_answer_rejects_nothing(status):
    with Endpoint() as endpoint:
        endpoint.script = lambda call: Answer(status, {"error_code": status * 100 + 1, "message": "No."})
        with pytest.raises(RegistryUnavailable, match=str(status)):
            decode(b"\0\0\0\0\1", source(endpoint.origin))


def test_a_schema_may_refer_to_another(url):
    registry = SchemaRegistryClient({"url": url})
    part, subject = record_schema("Text", text="string"), uuid.uuid4().hex
    registry.register_schema(subject, Schema(json.dumps(part), "AVRO"))
    whole = json.dumps(record_schema("Job", id="string", payload="Text"))
    id = registry.register_schema(uuid.uuid4().hex, Schema(whole, "AVRO", [SchemaReference("Text", subject, 1)]))
    assert decode(b"\0" + id.to_bytes(4) + b"\2a\2x", source(url)).item == Item("a", Raw(b'{"text":"x"}'))
