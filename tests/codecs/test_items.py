import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw, structs

from batchgate.codecs.avro import milliseconds
from batchgate.codecs.avro_schemas import ITEM
from batchgate.codecs.copies import copy_headers, dead_letter, read_dead_letter
from batchgate.codecs.item_avro import item_datum
from batchgate.codecs.items import ItemDecoder, encode_item
from batchgate.core.entry import UNREADABLE
from batchgate.core.work import Copy
from batchgate.kafka.clients import MAX_RECORD_BYTES
from batchgate.records.item import Item
from batchgate.records.origin import Origin
from batchgate.records.state import REDRIVE_TICKETS
from batchgate.records.status import error
from tests.codecs.records import (
    SEEDED,
    decode,
    items,
    json_values,
    message,
    names,
    payloads,
    problem,
    single_object,
    topology,
)

AVRO = '[source]\nformat = "avro"'
GOOD = {"id": "a", "payload": {"text": "x"}}
GOOD_AVRO = encode_item(Item("a", Raw(b'"secret"')), "avro")
ORIGIN = Origin(1, offset=41, timestamp=5, generation=2, redrive=1)
ORIGIN_HEADERS = [("batchgate.origin", b'{"format":1,"offset":41,"timestamp":5,"generation":2,"redrive":1}')]
DECODERS = {format: ItemDecoder(topology(f'[source]\nformat = "{format}"')) for format in ("json", "avro")}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, "unreadable: The record has no value"),
        (b"", "unreadable: The record has no value"),
        (b"secret", "unreadable: The value is not JSON"),
        (b'{"id":"a","payload":"secret"}{}', "unreadable: The value is not JSON"),
        (b'{"id":"a","payload":"secret\xff"}', "unreadable: The value holds text that is not UTF-8"),
        (b'{"id":"a","payload":' + b"[" * 2_000_000 + b"]" * 2_000_000 + b"}", "nested too deeply"),
        (b"\0\0\0\0\1{}", "Schema Registry"),
        (GOOD_AVRO, 'format = "avro"'),
        (["secret"], "invalid: A field is missing or wrong: Expected `object`"),
        ({"payload": "secret"}, "missing required field `id`"),
        ({"id": "", "payload": "secret"}, "`$.id`"),
        ({"id": "a"}, "neither `payload` nor `ref`"),
        ({"id": "a", "payload": "secret", "ref": "r"}, "both `payload` and `ref`"),
        (GOOD | {"unit": "u"}, "`unit` and `unit_size`"),
        (GOOD | {"unit_size": 2}, "`unit` and `unit_size`"),
        (GOOD | {"deadline": "secret"}, "`$.deadline`"),
        (GOOD | {"expires": "2027-01-05T09:00:00"}, "`$.expires`"),
        (GOOD | {"weight": -1}, "`$.weight`"),
        (GOOD | {"version": 2**63}, "`$.version`"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_bad_record_names_its_cause_and_spares_its_neighbours(value, expected):
    before, bad, after = DECODERS["json"].decode([message(GOOD), message(value), message(GOOD)], "source")
    assert expected in problem(bad)
    assert "secret" not in problem(bad)
    assert (bad.tenant, before.error, after.error) == ("acme", None, None)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (GOOD_AVRO + b"\0", "followed by 1 more bytes"),
        (GOOD_AVRO[:-1], "does not follow its Avro schema"),
        (GOOD_AVRO[:5] + b"\0" + GOOD_AVRO[6:], "No schema has the fingerprint"),
        (GOOD_AVRO.replace(b'"secret"', b'"secret '), "is not JSON"),
        (GOOD_AVRO.replace(b"secret", b"secre\xff"), "does not follow its Avro schema"),
        (encode_item(Item("", Raw(b"1")), "avro"), "`$.id`"),
        (encode_item(Item("a", Raw(b"1"), weight=-1.0), "avro"), "`$.weight`"),
        (encode_item(Item("a"), "avro"), "neither"),
        (json.dumps(GOOD).encode(), "single-object"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_bad_avro_record_names_its_cause(value, expected):
    found = problem(decode(value, AVRO))
    assert expected in found
    assert "secre" not in found


@pytest.mark.parametrize(
    ("key", "cause"), [(None, "no key"), (b"", "no key"), (b"\xff", "UTF-8"), (b"k" * 1025, "over")]
)
def test_a_record_without_a_usable_key_is_invalid_but_keeps_its_id(key, cause):
    entry = decode(GOOD, key=key)
    assert (entry.tenant, entry.item.id, entry.error.code) == ("", "a", "invalid")
    assert cause in entry.error.message


def test_an_invalid_item_keeps_what_others_may_wait_on():
    entry = decode({"id": "a", "version": 3, "order_key": "k", "weight": "heavy", "payload": 1})
    assert entry.item == Item("a", version=3, order_key="k")
    assert decode({"id": 5, "order_key": "k"}).item == Item("", order_key="k")
    assert decode(b"{").item is UNREADABLE


def test_items_as_other_serialisers_write_them_are_read():
    assert decode(b"\xef\xbb\xbf" + json.dumps(GOOD).encode()).item == decode(GOOD).item
    assert decode({"id": "a", "payload": None, "ref": "r", "unit": None, "later": 1}).item == Item("a", ref="r")
    assert decode({"id": "a", "payload": None}).item == Item("a", Raw(b"null"))


def test_a_copy_is_known_by_its_origin_and_a_source_record_cannot_claim_one():
    read = {via: decode(GOOD, via=via, headers=ORIGIN_HEADERS) for via in ("source", "heavy", "control", "dead")}
    assert {via: (entry.offset, entry.ticket, entry.origin) for via, entry in read.items()} == {
        "source": (7, 7, None),
        "heavy": (41, 7, ORIGIN),
        "control": (41, 7 + REDRIVE_TICKETS, ORIGIN),
        "dead": (41, 7, ORIGIN),
    }


@pytest.mark.parametrize(
    "origin", [None, b"{", b'{"format":2,"offset":1,"timestamp":1}', b'{"format":1,"offset":-1,"timestamp":1}']
)
def test_a_copy_without_a_usable_origin_is_an_error(origin):
    assert "batchgate.origin" in problem(decode(GOOD, via="heavy", headers=[("batchgate.origin", origin)]))


def test_a_dead_letter_keeps_the_record_and_copying_it_again_piles_up_nothing():
    own = [("x", b"1"), ("x", None)]
    entry = decode(GOOD | {"order_key": "k"}, headers=[*own, ("batchgate.status", b"forged")])
    entry.status, entry.error = "failed", error("refused", "No é.")
    key, value, headers = dead_letter(Copy(entry, ORIGIN), "t.items")
    assert (key, value, headers[:2]) == (b"acme", entry.record.value(), own)
    letter = read_dead_letter(message(value, headers=headers))
    assert structs.astuple(letter) == (
        ORIGIN,
        "failed",
        "refused",
        "No é.",
        "acme",
        "a",
        "default",
        "k",
        "t.items/3/41",
        False,
    )
    again = decode(value, via="dead", headers=headers)
    assert copy_headers(Copy(again, ORIGIN)) == own + ORIGIN_HEADERS


def test_a_record_too_large_to_copy_is_rejected_and_leaves_a_pointer():
    entry = decode({"id": "a", "payload": "x" * MAX_RECORD_BYTES})
    assert "Send it by `ref`" in problem(entry)
    key, value, headers = dead_letter(Copy(entry, ORIGIN), "t.items")
    assert (key, value, read_dead_letter(message(value, headers=headers)).emptied) == (b"acme", None, True)


def test_headers_and_copied_payloads_count_towards_the_memory_held():
    assert decode(encode_item(Item("a", Raw(b"1" * 5000)), "avro"), AVRO).footprint > 10_000
    assert decode(GOOD, headers=[("x", bytes(5000))]).footprint > 5000


def comparable(item):
    return structs.replace(item, deadline=milliseconds(item.deadline), expires=milliseconds(item.expires))


def both_ways(format, value):
    """By the quick path, and by the careful one that copies take."""
    (quick,) = DECODERS[format].decode([message(value)], "source")
    (careful,) = DECODERS[format].decode([message(value, headers=ORIGIN_HEADERS)], "heavy")
    assert (comparable(quick.item), quick.error) == (comparable(careful.item), careful.error)
    return quick


@settings(SEEDED, max_examples=150)
@given(items, st.sampled_from(["json", "avro"]))
def test_any_valid_item_comes_back(item, format):
    entry = both_ways(format, encode_item(item, format))
    assert (entry.error, comparable(entry.item)) == (None, comparable(item))


@settings(SEEDED, max_examples=150)
@given(items)
def test_avro_items_are_what_fastavro_writes(item):
    assert encode_item(item, "avro") == single_object(ITEM, item_datum(item))


@settings(SEEDED, max_examples=500)
@given(items, st.sampled_from(["json", "avro"]), st.integers(-30, 60), st.integers(0, 2), st.binary(max_size=3))
def test_a_damaged_record_gives_a_usable_item_or_an_error(item, format, at, removed, inserted):
    value = encode_item(item, format)
    entry = both_ways(format, value[:at] + inserted + value[at:][removed:])
    if entry.error is None:
        assert entry.item.id
        assert entry.item.ref or json.loads(bytes(entry.item.payload).decode()) is not ...
    else:
        assert entry.error.code in ("unreadable", "invalid")


@settings(SEEDED, max_examples=200)
@given(st.dictionaries(st.sampled_from(Item.__struct_encode_fields__), json_values))
def test_fields_of_any_type_are_judged_alike_on_both_paths(document):
    entry = both_ways("json", json.dumps(document).encode())
    assert entry.error is not None or entry.item.id == document["id"]


_values = st.one_of(
    st.builds(Item, names, payloads, scope=st.sampled_from([None, None, None, "", "s"])),
    st.builds(Item, names, payloads),
    st.builds(Item, names, payloads),
    items,
    st.sampled_from([b'{"id":"a","payload":1,"version":null,"extra":2}', b'{"id":"a"}', b'{"id":"","payload":1}']),
    st.sampled_from([b'{"id":"a","payload":"\xff"}', b"{", None]),
)
_keys = st.sampled_from([b"a", b"a", b"b", b"c", b"\xff", None])


@settings(SEEDED, max_examples=300)
@given(
    st.lists(st.tuples(_values, _keys, st.sampled_from([None, [("traceparent", b"1")]])), max_size=6),
    st.sampled_from(["json", "avro"]),
    st.sampled_from([1, 9]),
)
def test_records_read_together_or_as_runs_are_what_each_is_alone(cases, format, repeats):
    messages = [
        message(encode_item(value, format) if isinstance(value, Item) else value, key, offset, headers)
        for offset, (value, key, headers) in enumerate(cases * repeats)
    ]

    def shown(entry):
        record = entry.record
        parts = (record.key(), record.value(), record.headers(), record.partition(), entry.published_at)
        return entry.ticket, entry.offset, entry.tenant, comparable(entry.item), entry.error, parts

    alone = [shown(entry) for each in messages for entry in DECODERS[format].decode([each], "source")]
    entries, runs = DECODERS[format].read(messages, "source")
    assert sorted(map(shown, [*entries, *(entry for run in runs for entry in run)])) == alone
    assert not {entry.tenant for entry in entries} & {run.tenant for run in runs}


@pytest.mark.parametrize(
    ("format", "value"),
    [("json", GOOD), ("json", GOOD | {"class": "c"}), ("json", GOOD | {"version": None, "x": 1}), ("avro", GOOD_AVRO)],
)
def test_plain_items_are_read_as_a_run_in_any_form(format, value):
    entries, (run,) = DECODERS[format].read([message(value, offset=offset) for offset in (3, 5)], "source")
    assert (entries, run.ids, list(run.offsets)) == ([], ["a", "a"], [3, 5])
