"""Endpoints that exist already, and the examples for two of them."""

import json
from urllib.parse import parse_qs

import pytest

from batchgate.core.replies import Lost
from batchgate.errors import TopologyError
from tests.support.calls import batch_of, fates, item, plain
from tests.support.endpoint import Answer


@pytest.fixture
def example(caller, pytestconfig, monkeypatch):
    def load(name, **variables):
        for variable, value in variables.items():
            monkeypatch.setenv(variable, value)
        return caller((pytestconfig.rootpath / "topologies" / name).read_text())

    return load


def test_the_salesforce_example_speaks_the_sobject_collections_api(example, endpoint):
    def problem(code):
        return {"success": False, "errors": [{"statusCode": code, "message": "No.", "fields": []}]}

    created = {"id": "003xx1", "success": True, "errors": [], "created": True}
    results = [created, problem("INVALID_EMAIL_ADDRESS"), problem("UNABLE_TO_LOCK_ROW")]
    endpoint.script = lambda call: Answer(200, results if call.number else {"access_token": "00D!AQ"})
    caller = example(
        "salesforce.toml", SALESFORCE_URL=endpoint.origin, SALESFORCE_CLIENT_ID="id", SALESFORCE_CLIENT_SECRET="secret"
    )
    batch = batch_of({id_: {"LastName": "Ng", "Source_Id__c": "not mine"} for id_ in "abc"})
    reply = caller.send(batch)

    login, upsert = endpoint.calls
    assert login.path == "/services/oauth2/token"
    form = {"grant_type": ["client_credentials"], "client_id": ["id"], "client_secret": ["secret"]}
    assert parse_qs(login.body.decode()) == form
    assert (upsert.method, upsert.headers["Authorization"]) == ("PATCH", "Bearer 00D!AQ")
    assert upsert.path.endswith("/composite/sobjects/Contact/Source_Id__c")
    records = [{"attributes": {"type": "Contact"}, "LastName": "Ng", "Source_Id__c": id_} for id_ in "abc"]
    assert upsert.json == {"allOrNone": False, "records": records}
    assert next(iter(upsert.json["records"][0])) == "attributes"
    assert fates(reply, batch) == {"a": "succeeded", "b": "failed", "c": "retry"}
    assert plain(reply.verdicts["a"]) == {"id": "003xx1", "created": True}
    assert "INVALID_EMAIL_ADDRESS" in reply.verdicts["b"].message


def test_the_elasticsearch_example_speaks_the_bulk_api(example, endpoint):
    statuses = [201, 400, 429, 503, 409]
    entries = [{"status": 201, "result": "created"}, *({"status": n, "error": {"reason": "No."}} for n in statuses[1:])]
    endpoint.script = lambda call: Answer(200, {"errors": True, "items": [{"index": each} for each in entries]})
    caller = example("elasticsearch.toml", ELASTICSEARCH_URL=endpoint.origin, ELASTICSEARCH_API_KEY="key")
    batch = batch_of({str(status): b'{\n"title": "two\\nlines"}' for status in statuses})
    reply = caller.send(batch)

    (call,) = endpoint.calls
    assert (call.path, call.headers["Content-Type"]) == ("/documents-acme/_bulk", "application/x-ndjson")
    *lines, last = call.body.split(b"\n")
    action = {"index": {"_id": "201", "version": 0, "version_type": "external_gte"}}
    assert [json.loads(line) for line in lines[:2]] == [action, {"title": "two\nlines"}]
    assert (len(lines), last) == (10, b"") and len(call.body) <= caller.stated_size(batch)
    assert list(fates(reply, batch).values()) == ["succeeded", "failed", "retry", "unknown", "failed"]


def test_any_2xx_confirms_the_batch_whatever_the_reply_holds(http, endpoint):
    endpoint.script = lambda call: Answer(202, b"<html>thanks</html>")
    batch = batch_of({"a": 1, "b": 2})
    assert set(fates(http(any_2xx=True, item="payload", body="items").send(batch), batch).values()) == {"succeeded"}
    assert endpoint.calls[0].json == [1, 2]


@pytest.mark.parametrize("keys", [{"any_2xx": True}, {"results": "rows"}, {"item": "payload"}])
def test_a_refusal_by_an_existing_endpoint_may_have_applied_other_items(http, endpoint, keys):
    endpoint.script = lambda call: Answer(400)
    caller = http(**keys)
    assert caller.send(batch_of({"a": 1, "b": 2})).maybe_applied
    assert not caller.send(batch_of({"a": 1})).maybe_applied


def test_expressions_do_not_round_amounts(http, endpoint):
    numbers = b"[12345678901234567890.12,0.1,123456789012345678901234567890,1E+999]"
    endpoint.script = lambda call: Answer(200, b'[{"id":"a","total":%b}]' % numbers)
    caller = http(item="payload", body="items", results="[].{id: id, status: `true`, result: total}")
    assert bytes(caller.send(batch_of({"a": numbers})).verdicts["a"]) == numbers
    assert endpoint.calls[0].body == b"[%b]" % numbers


@pytest.mark.parametrize("payload", ["not an object", {"other": 1}])
def test_an_item_that_the_expression_does_not_fit_is_rejected_alone(http, payload):
    appraisal = http(item="merge(payload).record").traits.appraise(item("a", payload))
    assert appraisal.problem.code == "invalid" and "`item`" in appraisal.problem.message


@pytest.mark.parametrize("expression", ["missing", "length(missing)"])
def test_a_reply_that_the_expression_does_not_fit_is_lost(http, expression):
    assert isinstance(http(results=expression).send(batch_of(["a"])), Lost)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"item": "{id: "}, "`item` is not a JMESPath expression"),
        ({"item": "{name: paylod.name}"}, "reads `paylod`"),
        ({"item": '{type: "Contact"}'}, "single quotes"),
        ({"body": "{all: true, rows: items}"}, "backticks"),
        ({"results": "lenght(rows)"}, "calls `lenght`"),
        ({"body": "{rows: items[].payload}"}, "Shape each item with `item`"),
        ({"body": "[items, items]"}, "`items` once"),
        ({"body": "[items, tenant, tenant]"}, "at most once"),
        ({"body": "items", "encoding": "ndjson"}, "leave out `body`"),
    ],
)
def test_an_expression_that_cannot_work_is_refused_at_the_start(http, keys, cause):
    with pytest.raises(TopologyError, match=cause):
        http(**keys)
