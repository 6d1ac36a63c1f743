import json
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import UNSET, Raw, structs

from batchgate.codecs import BadRecord
from batchgate.codecs.avro_schemas import OUTCOME
from batchgate.codecs.items import ItemDecoder
from batchgate.codecs.outcome_avro import outcome_datum
from batchgate.codecs.outcomes import OutcomeDecoder, OutcomeEncoder
from batchgate.core.entry import UNREADABLE
from batchgate.kafka.clients import MAX_RECORD_BYTES
from batchgate.records.item import Item
from batchgate.records.origin import Origin
from batchgate.records.status import Error, error
from tests.codecs.records import (
    SEEDED,
    entry_of,
    items,
    json_values,
    message,
    names,
    outcome_values,
    outcomes,
    padding,
    settled,
    single_object,
    topology,
)

AVRO = '[outcomes]\nformat = "avro"\n'
each_format = pytest.mark.parametrize("format", ['[outcomes]\nformat = "json"\n', AVRO], ids=["json", "avro"])


def test_an_outcome_has_the_fields_of_the_contract():
    entry = entry_of(result={"label": "paid"}, attempts=1, weight=2.5, cost=0.25, origin=Origin(1, 7, 0, redrive=4))
    assert json.loads(outcome_values("", entry)[0]) == {
        "tenant": "acme",
        "id": "a",
        "version": None,
        "status": "succeeded",
        "result": {"label": "paid"},
        "error": None,
        "attempts": 1,
        "lane": "light",
        "batch_id": "b1",
        "deadline_met": None,
        "source": {"topic": "t.items", "partition": 3, "offset": 7},
        "class": "default",
        "weight": 2.5,
        "cost": 0.25,
        "generation": 2,
        "redrive": 4,
        "in_doubt": False,
        "ended_at": 1_800_000_000_000,
    }


@each_format
def test_a_record_with_no_id_has_a_null_one(format):
    (outcome,) = outcomes(format, entry_of(UNREADABLE, status="rejected", error=error("unreadable", "No.")))
    assert (outcome.id, outcome.status, outcome.error) == (None, "rejected", Error("unreadable", "No."))


def circular():
    value = []
    value.append(value)
    return value


@each_format
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (object, "cannot be written"),
        (circular, "cannot be written"),
        (lambda: "\ud800", "cannot be written"),
        (lambda: Raw(b'"\xff"'), "cannot be written"),
        (lambda: "x" * MAX_RECORD_BYTES, f"has {MAX_RECORD_BYTES + 2:,} bytes"),
    ],
    ids=["object", "circular", "surrogate", "bytes", "large"],
)
def test_a_result_that_cannot_be_written_is_left_out_and_the_status_stays(format, make, cause):
    bad, good = outcomes(format + 'carry = ["payload"]', entry_of(result=make()), entry_of(result=1))
    assert (bad.status, bad.result, bad.payload) == ("succeeded", None, 1)
    assert f"The result {cause}" in bad.omitted
    assert (good.result, good.omitted) == (1, None)


@each_format
def test_a_carried_payload_gives_way_to_the_result(format):
    half = "x" * (MAX_RECORD_BYTES // 2)
    (outcome,) = outcomes(format + 'carry = ["payload"]', entry_of(Item("a", Raw(f'"{half}"'.encode())), result=half))
    assert (outcome.result == half, outcome.payload) == (True, UNSET)
    assert outcome.omitted.startswith("The payload has")


@each_format
def test_an_error_that_is_no_unicode_is_still_written(format):
    (outcome,) = outcomes(format, entry_of(status="failed", error=Error("\ud800", "a\ud800")))
    assert (outcome.status, outcome.error) == ("failed", Error("?", "a?"))


@each_format
def test_json_that_python_cannot_hold_reaches_the_reader_as_text(format):
    assert outcomes(format, entry_of(result=Raw(b"[1e999]")))[0].result == Raw(b"[1e999]")


@each_format
def test_named_fields_and_parts_of_the_payload_are_carried(format):
    due = datetime(2027, 1, 5, tzinfo=UTC)
    payload = Raw(b'{"order": {"n": 12345678901234567890123, "card": "x"}, "lines": [{"sku": "s"}], "a.b": null}')
    paths = "'payload.order.n', 'payload.lines.0.sku', 'payload.a\\.b', 'payload.gone.x', 'payload.order.n.deeper'"
    full, empty = outcomes(
        f"{format}carry = ['deadline', 'order_key', 'class', {paths}]",
        entry_of(Item("a", payload, deadline=due, order_key="k", scope="not carried")),
        entry_of(Item("b", Raw(b"5"))),
    )
    assert full.payload == {"order": {"n": 12345678901234567890123}, "lines": {"0": {"sku": "s"}}, "a.b": None}
    assert (full.deadline, full.order_key, full.scope) == (due, "k", None)
    assert (empty.payload, empty.deadline, empty.order_key) == (UNSET, None, None)


def test_only_the_trace_context_passes_to_the_outcome():
    trace = [("traceparent", b"00-ab-cd-01"), ("tracestate", b"k=v")]
    entries = [entry_of(headers=[("authorization", b"secret"), *trace]), entry_of(headers=[("x", b"")]), entry_of()]
    assert OutcomeEncoder(topology()).encode(settled(*entries)).headers == {0: trace}


@each_format
@pytest.mark.parametrize("value", [None, b"x", b"{}", b"\xc3\x01" + bytes(20)])
def test_a_foreign_record_is_no_outcome(format, value):
    with pytest.raises(BadRecord):
        OutcomeDecoder(topology(format)).decode(message(value))


entries = st.builds(
    entry_of,
    items | st.just(UNREADABLE),
    offset=st.integers(0, 200) | st.integers(0, 2**62),
    status=st.sampled_from(["succeeded", "failed"]),
    result=json_values | padding,
    error=st.none() | st.builds(error, st.just("refused"), st.text(max_size=2)),
    attempts=st.integers(0, 1),
    weight=st.floats(0, 1e15),
    cost=st.floats(0, 1e15),
    deadline_met=st.none() | st.booleans(),
    in_doubt=st.booleans(),
    origin=st.none() | st.just(Origin(1, 0, 0, redrive=1)),
)


@settings(SEEDED, max_examples=100)
@given(st.lists(entries, min_size=1, max_size=5), st.sampled_from(["", "carry = ['deadline', 'depends_on', 'ref']"]))
def test_avro_outcomes_are_what_fastavro_writes_for_the_json_ones(batch, carry):
    expected = [single_object(OUTCOME, outcome_datum(outcome)) for outcome in outcomes(f"[outcomes]\n{carry}", *batch)]
    assert outcome_values(AVRO + carry, *batch) == expected


@settings(SEEDED, max_examples=60)
@given(st.lists(entries, min_size=1, max_size=5))
def test_both_formats_give_a_reader_the_same_outcomes(batch):
    read = outcomes(AVRO, *batch)
    assert read == outcomes("", *batch)
    assert [(outcome.source.offset, outcome.result) for outcome in read] == [(one.offset, one.result) for one in batch]


_ENDINGS = (
    {},
    {"attempts": 2},
    {"deadline_met": True},
    {"status": "duplicate"},
    {"status": "uncertain", "in_doubt": True, "error": error("unconfirmed", "No reply.")},
    {"status": "failed", "error": Error("refused", "\ud800")},
    {"origin": Origin(1, 7, 0, redrive=4)},
    {"result": Raw(b'"\xff"')},
)


@settings(SEEDED, max_examples=40)
@given(st.lists(st.tuples(items, json_values, st.floats(0, 9), st.sampled_from(_ENDINGS)), min_size=2, max_size=8))
def test_outcomes_that_are_written_together_are_those_that_each_would_have_alone(cases):
    entries = [
        entry_of(item, offset, **{"result": result, "weight": number, "cost": number / 2} | ending)
        for offset, (item, result, number, ending) in enumerate(cases)
    ]
    alone = [json.loads(outcome_values("", entry)[0]) for entry in entries]
    assert list(map(json.loads, outcome_values("", *entries))) == alone


_results = json_values | st.sampled_from([Raw(b'"\xff"'), object(), "\ud800", "x" * MAX_RECORD_BYTES])
_traces = st.sampled_from([None, None, [("traceparent", b"1"), ("x", b"")]])


@settings(SEEDED, max_examples=80)
@given(
    st.lists(st.tuples(names, _results, _traces), min_size=2, max_size=4),
    st.integers(0, 2**62),
    st.sampled_from(["", AVRO, "[outcomes]\ncarry = ['payload', 'scope']"]),
)
def test_the_outcomes_of_a_run_are_those_of_its_entries(cases, first, toml):
    messages = [
        message({"id": id, "payload": 1, "scope": "s"}, offset=offset, headers=headers)
        for offset, (id, _, headers) in enumerate(cases, first)
    ]
    _, (run,) = ItemDecoder(topology()).read(messages, "source")
    entries = [structs.replace(e, result=case[1], attempts=1, cost=0.5) for e, case in zip(run, cases, strict=True)]
    as_run = structs.replace(settled(entries[0]), run=run, results=[entry.result for entry in entries])

    def written(each):
        encoded, decoder = OutcomeEncoder(topology(toml)).encode(each), OutcomeDecoder(topology(toml))
        return [decoder.decode(message(value)) for value in encoded.values], encoded.headers

    assert written(as_run) == written(settled(*entries))
