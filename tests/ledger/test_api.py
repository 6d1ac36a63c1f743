"""The API on a real book, filled with no broker."""

import asyncio
import csv
import io
import json
import time
from contextlib import closing
from typing import get_args

import pytest
from aiohttp.test_utils import TestClient, TestServer

from batchgate.errors import BatchgateError, TopologyError
from batchgate.ledger import rows
from batchgate.ledger.access import check_token
from batchgate.ledger.book import Book
from batchgate.ledger.counting import Counter
from batchgate.ledger.web import Site
from batchgate.records.events import CallResult, CloseReason
from batchgate.records.status import Status
from tests.support.ledger import event

NEW_YEAR = 1_767_225_600
"""2026-01-01"""
TOKEN = "only-for-these-tests"


@pytest.fixture
def book(tmp_path):
    with closing(Book(tmp_path)) as made:
        yield made


def count(book, events, first_offset=0, now=None, counter=None):
    counter = Counter("topic", book.value) if counter is None else counter
    for offset, value in enumerate(events, first_offset):
        counter.count(0, offset, value, NEW_YEAR, now or time.time())
    book.apply((key, value) for _, key, value in counter.take_changes(now or time.time()))
    return counter


def fetch(book, path, token=None, ready=True, **headers):
    async def ask():
        site = Site(book, token, dict)
        site.ready = ready
        async with TestClient(TestServer(site.application())) as client:
            response = await client.get(path, headers=headers)
            return response.status, await response.text("utf-8-sig")

    return asyncio.run(ask())


def get(book, path):
    return json.loads(fetch(book, f"/api/{path}")[1])


def test_every_status_and_reason_that_workers_write_has_a_counter():
    for kind, counted in [(Status, rows.STATUSES), (CloseReason, rows.CLOSE_REASONS), (CallResult, rows.CALL_RESULTS)]:
        assert set(get_args(kind.__value__)) <= set(counted)


def test_totals_count_outcomes_in_and_out_of_batches(book):
    late = {"close_reason": "time", "queue_time": 4.95}
    count(book, [event(succeeded=4, cost=1), event(failed=1, errors={"refused": 1}, cost=1, call=late)])
    count(book, [event("other", class_="bulk", expired=2, cost=0, call=False)], 2)
    totals = get(book, "totals")
    assert {name: amount for name, amount in totals["statuses"].items() if amount} == {
        "succeeded": 4,
        "failed": 1,
        "expired": 2,
    }
    assert (totals["outcomes"], totals["weight"], totals["cost"], totals["cost_per_valid_item"]) == (7, 7, 2, 0.5)
    assert (totals["calls"], totals["wait_seconds"], totals["deadlines_met"], totals["errors"]) == (
        2,
        5.25,
        4,
        {"refused": 1},
    )
    assert (totals["close_reasons"]["time"], totals["waits"]["to_10s"]) == (1, 1)
    assert [(each["class"], each["outcomes"]) for each in totals["classes"]] == [("bulk", 2), ("default", 5)]
    assert get(book, "totals?tenant=other&last=1h")["outcomes"] == get(book, "totals?class=bulk")["outcomes"] == 2
    page = get(book, "tenants?limit=1&skip=1&order=cost")
    assert (page["count"], [each["tenant"] for each in page["tenants"]]) == (2, ["other"])


def test_events_that_are_read_again_count_once(book):
    events = [event(succeeded=1), event("other", succeeded=2), event(succeeded=4)]
    count(book, events[:2])
    count(book, events)
    assert get(book, "totals")["outcomes"] == 7
    assert get(book, "totals?tenant=acme&last=24h")["outcomes"] == 5


def test_a_row_that_another_instance_took_further_is_read_again(book):
    first = count(book, [event(succeeded=1)])
    count(book, [event(succeeded=2)], 1)
    first.doubt_rows()
    count(book, [event(succeeded=4)], 2, counter=first)
    assert get(book, "totals")["outcomes"] == 7
    first.forget_stored(book.offset)
    assert len(first) == 0


def test_a_period_runs_from_midnight_to_midnight_in_utc(book):
    moments = [-0.001, 0, 31 * 86_400 - 0.5, 31 * 86_400]
    count(book, [event(at=NEW_YEAR + moment, succeeded=2**n) for n, moment in enumerate(moments)])
    assert get(book, "totals?from=2026-01-01&to=2026-01-31")["outcomes"] == 2 + 4
    assert [(each["start"], each["outcomes"]) for each in get(book, "series?to=2026-01-01")["windows"]] == [
        *[(NEW_YEAR - 86_400, 1), (NEW_YEAR, 2)]
    ]
    exported = csv.DictReader(io.StringIO(fetch(book, "/api/export.csv?from=2026-01-31&by=window")[1]))
    assert [(row["start"], row["succeeded"]) for row in exported] == [("2026-01-31", "4"), ("2026-02-01", "8")]


def test_a_row_stays_small_whatever_time_and_codes_do(book):
    for minute in range(0, 3000, 7):
        now = NEW_YEAR + 60 * minute
        count(book, [event(at=now, failed=1, errors={f"code {minute}": 1})], minute, now)
    recent = rows.decode_row(book.value(rows.encode_key(rows.Key("topic", 0, "acme", "default", None))))
    assert len(recent.windows) == 9 + 24
    errors = get(book, "totals?to=2026-01-01")["errors"]
    assert (len(errors), sum(errors.values())) == (rows.MAX_ERROR_CODES + 1, 206)


def test_an_unreadable_event_is_counted_as_such_and_stops_nothing(book):
    count(book, [b"{", None, b"\xff", b"[" * 100_000, event(succeeded=2**70), event(at=1e15), event(succeeded=3)])
    totals = get(book, "totals")
    assert (totals["unreadable_events"], totals["outcomes"]) == (6, 3)


def test_a_row_of_another_format_is_refused(book):
    with pytest.raises(BatchgateError, match="--rebuild"):
        book.apply([(b"key", b"\x02")])


def test_names_stay_text_in_a_spreadsheet(book):
    safe = {name: f"'{name}" for name in ["=1+1", "+1", "-1", "@a", "\t=1", " =1", "'=1+1"]}
    safe |= {name: name for name in ['a,"b"\nc', "a;=1", "büro", "", "nul\0"]}
    count(book, [event(name, class_=name) for name in safe])
    text = fetch(book, "/api/export.csv")[1]
    assert {(row["tenant"], row["class"]) for row in csv.DictReader(io.StringIO(text))} == {
        (v, v) for v in safe.values()
    }
    assert '"a;=1","a;=1",1,' in text
    assert get(book, "totals?tenant=")["outcomes"] == 1


@pytest.mark.parametrize(
    "query",
    ["last=2h", "from=01/02/2026", "from=2026-02-01&to=2026-01-01", "last=1h&to=2026-01-01", "tenat=a", "order=1;--"],
)
def test_a_wrong_query_is_refused_with_its_cause(book, query):
    status, body = fetch(book, f"/api/tenants?{query}")
    assert status == 400
    assert query.partition("=")[0] in json.loads(body)["error"]


def test_a_token_guards_everything_but_the_probes(book):
    for path in ("/", "/page.js", "/api/totals", "/api/status", "/api/export.csv"):
        assert fetch(book, path, TOKEN)[0] == 401
        assert fetch(book, path, TOKEN, Authorization=f"Bearer {TOKEN}")[0] == 200
    for wrong in ("Bearer wröng", "Basic ???", "Basic YTpi", TOKEN):
        assert fetch(book, "/", TOKEN, Authorization=wrong)[0] == 401
    assert fetch(book, "/healthz", TOKEN)[0] == fetch(book, "/readyz", TOKEN)[0] == 200


def test_without_a_token_only_loopback_is_served(book):
    assert [fetch(book, "/", Host=host)[0] for host in ("localhost:1", "[::1]:1", "[::1]", "other.test")] == [
        200
    ] * 3 + [403]
    with pytest.raises(TopologyError, match="BATCHGATE_LEDGER_TOKEN"):
        check_token("0.0.0.0", None)
    with pytest.raises(TopologyError, match="16 characters"):
        check_token("127.0.0.1", "short")


def test_no_totals_are_given_while_they_are_loading(book):
    assert [fetch(book, path, ready=False)[0] for path in ("/healthz", "/readyz", "/api/totals")] == [200, 503, 503]
