import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from batchgate.codecs.items import ItemDecoder
from batchgate.errors import TopologyError
from batchgate.records.item import Item, epoch_seconds
from batchgate.records.status import error
from batchgate.topology.source import FieldSettings
from batchgate.topology.source_checks import source_warnings
from tests.codecs.records import (
    SEEDED,
    avro_body,
    decode,
    entry_of,
    json_values,
    message,
    outcome_values,
    problem,
    record_schema,
    schema_file,
    single_object,
    topology,
)

NOON = datetime(2027, 1, 5, 12, tzinfo=UTC)


def test_the_whole_event_is_the_payload_and_only_named_fields_are_read():
    toml = """[source.fields]
        id = "order.number"
        tenant = "header:x-org"
        weight = "lines.1.count"
        priority = "header:x-priority"
        order_key = "record:key"
        scope = "text:billing"
        class = "missing.field"
    """
    event = b'{"order": {"number": 17}, "lines": [{}, {"count": 2.50}], "version": "ignored", "id": null}'
    entry = decode(event, toml, key=b"k", headers=[("x-org", b"old"), ("x-org", b"acme"), ("x-priority", b" 5")])
    assert (entry.error, entry.tenant) == (None, "acme")
    assert entry.item == Item("17", Raw(event), weight=2.5, priority=5, order_key="k", scope="billing")


@pytest.mark.parametrize(
    ("written", "id"),
    [
        ("17", "17"),
        ("17.0", "17"),
        ('"017"', "017"),
        ("1.10", "1.10"),
        ("9007199254740993", "9007199254740993"),
        ("9" * 30, "9" * 30),
    ],
)
def test_an_id_that_is_a_number_loses_no_digit(written, id):
    assert decode(f'{{"n": {written}}}'.encode(), '[source.fields]\nid = "n"').item.id == id


def test_the_default_id_is_the_place_in_the_source_in_every_topic():
    origin = [("batchgate.origin", b'{"format":1,"offset":7,"timestamp":5}')]
    copies = [
        decode([1], "[source.fields]", via=via, offset=99, headers=origin) for via in ("heavy", "control", "dead")
    ]
    assert {entry.item.id for entry in [decode([1], "[source.fields]", offset=7), *copies]} == {"3-7"}


@pytest.mark.parametrize(
    ("written", "setting"),
    [
        ("2027-01-05T12:00:00Z", ""),
        ("2027-01-05t12:00:00z", ""),
        ("2027-01-05 13:00:00.000000000+0100", ""),
        ("2027-01-05 12:00:00 UTC", ""),
        ("20270105T120000Z", ""),
        ("2027-01-05 13:00", 'time_zone = "Europe/Paris"'),
        ("2027-01-06", 'time_zone = "Etc/GMT-12"'),
        (1799150400000, ""),
        ("1799150400000", ""),
        (1799150400.0, 'time_unit = "s"'),
        (1799150400000000000, 'time_unit = "ns"'),
    ],
)
def test_times_as_people_write_them(written, setting):
    entry = decode({"due": written}, f'[source]\n{setting}\n[source.fields]\ndeadline = "due"')
    assert epoch_seconds(entry.item.deadline) == NOON.timestamp()


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ({"due": 1799150400}, "set [source] time_unit"),
        ({"due": "2027-01-05 12:00"}, "set [source] time_zone"),
        ({"due": "01/05/2027"}, "`due`, the item's expires, is neither an ISO 8601 time"),
        ({"w": "1,5"}, "`w`, the item's weight, is not a number"),
        ({"w": "NaN"}, "is not a number"),
        ({"w": -1}, "`$.weight`"),
        ({"v": 1.5}, "is not a whole number"),
        ({"n": None}, "The id, `n`, is missing"),
        ({"n": {}}, "neither text nor a number"),
    ],
)
def test_a_doubtful_field_is_rejected_with_the_fix_and_the_order_key_is_kept(event, cause):
    toml = '[source.fields]\nid = "n"\nexpires = "due"\nweight = "w"\nversion = "v"\norder_key = "k"'
    entry = decode({"n": 1, "k": "key"} | event, toml)
    assert cause in problem(entry)
    assert entry.item.order_key == "key"


RULES = """
    [classes.big]
    [classes.urgent]
    [source.fields]
    id = "n"
    tenant = "org"
    [[source.rules]]
    below_bytes = "1B"
    filter = true
    [[source.rules]]
    field = "header:ping"
    exists = true
    filter = true
    [[source.rules]]
    field = "type"
    differs = ["paid", 7, 1.5]
    filter = true
    [[source.rules]]
    field = "total"
    at_least = 0.1
    below = 100
    class = "urgent"
    [[source.rules]]
    min_bytes = "1KB"
    class = "big"
"""
PAID = {"n": 1, "org": "acme", "type": "paid"}


@pytest.mark.parametrize(
    ("event", "headers", "expected"),
    [
        (PAID, None, (False, None)),
        (None, None, (True, None)),
        (b"not json", [("ping", b"")], (True, None)),
        ({"type": "viewed"}, None, (True, None)),
        ({}, None, (True, None)),
        (PAID | {"type": "7"}, None, (False, None)),
        (b'{"n": 1, "org": "acme", "type": 1.50}', None, (False, None)),
        (PAID | {"total": 0.1, "pad": "x" * 1000}, None, (False, "urgent")),
        (PAID | {"total": 100, "pad": "x" * 1000}, None, (False, "big")),
    ],
)
def test_the_first_rule_that_applies_filters_or_gives_a_class(event, headers, expected):
    entry = decode(event, RULES, headers=headers)
    assert (entry.error, (entry.filtered, entry.item.class_)) == (None, expected)


def test_an_event_that_a_rule_cannot_read_is_rejected_and_not_filtered():
    entry = decode(b'{"type": "paid"', RULES)
    assert (entry.filtered, entry.error.code) == (False, "unreadable")


def test_rules_apply_to_plain_items_too():
    toml = '[classes.big]\n[[source.rules]]\nfield = "payload.scan"\nequals = true\nclass = "big"'
    assert decode({"id": "a", "payload": {"scan": True}}, toml).item.class_ == "big"


EVERY_FIELD = "".join(f'{name} = "{name}"\n' for name in FieldSettings.__struct_encode_fields__)
MAPPED = ItemDecoder(topology(f"[source]\npartitioned_by_tenant = true\n[source.fields]\n{EVERY_FIELD}"))
AWKWARD = st.sampled_from(["1e999999999999999999", "1e-999999999", "-0", "sNaN", "0001-01-01T00:00+23:59", "9" * 5000])


@settings(SEEDED, max_examples=400)
@given(
    st.dictionaries(st.sampled_from(FieldSettings.__struct_encode_fields__), json_values | AWKWARD, max_size=3),
    st.booleans(),
)
def test_no_event_makes_the_decoder_raise(fields, as_numbers):
    text = json.dumps({"id": 1, "tenant": 2} | fields)
    for number in ("1e999999999999999999", "1e-999999999", "9" * 5000) * as_numbers:
        text = text.replace(f'"{number}"', number)
    (entry,) = MAPPED.decode([message(text.encode())], "source")
    assert entry.error is not None or (entry.tenant and entry.item.id)


ORDER_V1 = record_schema("Order", number="int")
ORDER_V2 = record_schema("Order", number="long", note={"type": "string", "default": "none"})
AVRO_ORDERS = '[source]\nformat = "avro"\nschemas = {}\n{}\n[source.fields]\nid = "number"\n'


def test_avro_events_of_any_listed_schema_are_read_as_the_first(tmp_path):
    schema_file(tmp_path, "v1.avsc", ORDER_V1)
    schema_file(tmp_path, "v2.avsc", ORDER_V2)
    entry = decode(single_object(ORDER_V1, {"number": 5}), AVRO_ORDERS.format(["v2.avsc", "v1.avsc"], ""), tmp_path)
    assert entry.item == Item("5", Raw(b'{"number":5,"note":"none"}'))


def test_bare_avro_with_logical_types_becomes_json(tmp_path):
    money = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    schema = record_schema("Order", number="long", due={"type": "long", "logicalType": "timestamp-micros"}, total=money)
    schema_file(tmp_path, "order.avsc", schema)
    toml = AVRO_ORDERS.format(["order.avsc"], "bare = true") + 'deadline = "due"\nweight = "total"'
    entry = decode(avro_body(schema, {"number": 0, "due": NOON, "total": Decimal("1.10")}), toml, tmp_path)
    payload = Raw(b'{"number":0,"due":"2027-01-05T12:00:00Z","total":"1.10"}')
    assert entry.item == Item("0", payload, deadline=NOON, weight=1.1)


def test_a_bottomless_avro_value_is_rejected(tmp_path):
    schema_file(tmp_path, "list.avsc", record_schema("Link", number="long", next=["null", "Link"]))
    toml = AVRO_ORDERS.format(["list.avsc"], "bare = true")
    assert decode(b"\2\2\4\0", toml, tmp_path).item.payload == Raw(b'{"number":1,"next":{"number":2,"next":null}}')
    assert "RecursionError" in problem(decode(b"\2\2" * 1_000_000, toml, tmp_path))


def test_an_avro_array_whose_members_take_no_bytes_is_refused(tmp_path):
    schema_file(tmp_path, "a.avsc", record_schema("A", number={"type": "array", "items": record_schema("Empty")}))
    with pytest.raises(TopologyError, match="array of empty values"):
        topology(AVRO_ORDERS.format(["a.avsc"], ""), tmp_path)


@pytest.mark.parametrize("format", ["json", "avro"])
def test_only_successes_pass_down_a_chain_with_their_carried_fields(format):
    item = Item("a", Raw(b'{"account": 9, "text": "long"}'), version=2, priority=5.0, order_key="k", scope="s")
    values = outcome_values(
        f'[outcomes]\nformat = "{format}"\ncarry = ["priority", "order_key", "payload.account"]',
        entry_of(item, result={"label": "paid"}, weight=50.0),
        entry_of(item, status="failed", error=error("refused", "No.")),
    )
    toml = f'[source]\ntopic = "first.outcomes"\nformat = "{format}"\n'
    passed, failed = (decode(value, toml) for value in values)
    payload = Raw(b'{"status":"succeeded","result":{"label":"paid"},"payload":{"account":9}}')
    assert (passed.filtered, passed.tenant) == (False, "acme")
    assert passed.item == Item("a", payload, version=2, priority=5, order_key="k")
    assert (failed.filtered, failed.error, failed.item.id) == (True, None, "a")
    wanted = decode(values[1], toml + 'statuses = ["failed"]')
    assert (wanted.filtered, json.loads(bytes(wanted.item.payload))["error"]["code"]) == (False, "refused")


def test_a_chain_can_map_fields_from_the_result():
    (value,) = outcome_values("", entry_of(result={"customer": 12}))
    entry = decode(value, '[source]\ntopic = "x"\nchained = true\n[source.fields]\norder_key = "result.customer"')
    assert (entry.item.id, entry.item.order_key) == ("a", "12")


STRADDLING = '[source.fields]\ntenant = "org"\nid = "n"\n'


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        (STRADDLING + 'order_key = "k"', "order_key: related records must share a partition"),
        (STRADDLING + 'depends_on = "d"', "depends_on: related"),
        (STRADDLING + 'version = "v"', "version: related"),
        (STRADDLING + 'unit = "u"\nunit_size = "s"', "unit: related"),
        (STRADDLING + "[readiness]\nsupersede = true", "supersede: related"),
        ('[source.fields]\nid = "a..b"', "not a dotted path"),
        ('[source.fields]\nid = "lines[0].n"', "not a dotted path"),
        ('[source.fields]\nid = "headers:x"', "`header:NAME`"),
        ('[source.fields]\nunit = "u"', "go together"),
        ('[source.fields]\nversion = "v"', "`id` must be mapped"),
        ('[source]\ntime_zone = "Mars"', "not a zone"),
        ('[source]\nformat = "avro"\n[source.fields]', "need `schemas`"),
        ('[source]\nformat = "avro"\nschemas = ["missing.avsc"]', "missing.avsc"),
        ('[source]\nstatuses = ["failed"]', "needs `chained"),
        ("[source.registry]\ntimeout = 1", "`url` is missing"),
        ('[[source.rules]]\nfield = "a"\nfilter = true', "`field` goes with"),
        ('[[source.rules]]\nmin_bytes = "1MB"', "either `filter = true` or a `class`"),
        ('[[source.rules]]\nclass = "big"', "no [classes.big]"),
        ('[outcomes]\ncarry = ["orderkey"]', "Did you mean `order_key`"),
        ('[outcomes]\ncarry = ["invoice"]', "Did you mean `payload.invoice`"),
    ],
)
def test_a_topology_that_cannot_work_is_refused(toml, cause):
    with pytest.raises(TopologyError) as refusal:
        topology(toml)
    assert cause in str(refusal.value)


def test_order_needs_no_partitioning_by_tenant_if_the_key_gives_it():
    assert "not partitioned by tenant" in source_warnings(topology(STRADDLING + 'order_key = "record:key"'))[0]
    assert not source_warnings(topology(f'[source]\npartitioned_by_tenant = true\n{STRADDLING}order_key = "k"'))
