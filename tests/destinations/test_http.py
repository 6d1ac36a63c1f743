"""An endpoint that follows batchgate's own request and reply format."""

import asyncio
import gzip
import os
import shlex
import socket
import ssl
import subprocess
import sys

import pytest
from msgspec import json

from batchgate.core.replies import Answered, Failed, Lost, Refused, Retry, Unavailable
from batchgate.destinations.http.pacing import stated_wait
from batchgate.errors import TopologyError
from tests.support.calls import batch_of, fates, item, plain
from tests.support.endpoint import RESET, Answer, Endpoint

DATE = "Tue, 05 Jan 2027 09:00:00 GMT"
DATE_AS_EPOCH = 1_799_139_600


def summary(reply):
    match reply:
        case Refused():
            return f"{reply.code}, maybe applied" if reply.maybe_applied else reply.code
        case Unavailable():
            return reply.cause
    return type(reply).__name__.lower()


def test_the_request_holds_the_payloads_as_they_came(http, endpoint):
    payload = b'{"amount": 12345678901234567890.10, "text": "\\u00e9"}'
    batch = batch_of([item("a", payload, version=2)], attempts=2, first_offset=41)
    assert plain(http().send(batch).verdicts["a"]) == {"echo": "a"}
    (call,) = endpoint.calls
    assert payload in call.body
    assert (call.method, call.headers["Content-Type"]) == ("POST", "application/json")
    key = batch.idempotency_key(batch.entries[0])
    sent = {"id": "a", "version": 2, "idempotency_key": key, "sequence": 41, "attempt": 3}
    items = [sent | {"payload": json.decode(payload)}]
    assert call.json == {"batch_id": batch.id, "tenant": "acme", "class": "default", "scope": None, "items": items}


@pytest.mark.parametrize(
    ("statuses", "headers", "expected"),
    [
        ([400, 422], {}, "refused"),
        ([413], {}, "too_large"),
        ([429], {}, "throttled"),
        ([413, 429], {"Retry-After": "1"}, "throttled"),
        ([503], {"Retry-After": "nonsense"}, "outage"),
        ([408], {}, "outage"),
        ([402], {}, "quota"),
        ([401, 403, 404, 405, 410, 415, 501], {}, "operator"),
        ([301, 302, 307, 308], {"Location": "/elsewhere"}, "operator"),
        ([303, 409, 500, 502, 503, 504], {"Location": "/elsewhere"}, "lost"),
        ([500, 502], {"Retry-After": "1"}, "lost"),
        ([200, 202], {}, "lost"),
    ],
)
def test_each_status_has_its_meaning_and_is_never_sent_again(http, endpoint, statuses, headers, expected):
    endpoint.script = lambda call: Answer(statuses[call.number], b"card 4111", headers)
    caller = http()
    for _ in statuses:
        reply = caller.send(batch_of(["a", "b"]))
        assert summary(reply) == expected
        assert not isinstance(reply, Unavailable) or "4111" not in reply.message
    assert len(endpoint.calls) == len(statuses)


def test_the_topology_overrides_a_status_or_a_class_of_them(http, endpoint):
    endpoint.script = lambda call: Answer([503, 500, 404][call.number], b"why")
    caller = http(statuses={"5xx": "outage", "500": "unknown", "404": "refused"})
    assert [summary(caller.send(batch_of(["a"]))) for _ in range(3)] == ["outage", "lost", "refused"]


def test_a_refused_connection_means_that_nothing_happened(http):
    with Endpoint(listening=False) as absent:
        reply = http(url=f"{absent.url}?key=hunter2").send(batch_of(["a"]))
    assert summary(reply) == "outage" and "hunter2" not in reply.message


def test_a_server_is_called_over_tls_only_once_its_certificate_is_trusted(http, tmp_path, pytestconfig):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = shlex.split("req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1")
    subprocess.run(["openssl", *request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with Endpoint(tls=context) as secure:
        reply = http(url=secure.url).send(batch_of(["untrusted"]))
        assert summary(reply) == "operator" and "certificate" in reply.message

        program = f"""
from tests.support.calls import Caller, batch_of
with Caller(dict(kind="http", url="{secure.url}")) as caller:
    caller.send(batch_of(["trusted"]))
"""
        trusting = os.environ | {"SSL_CERT_FILE": str(certificate)}
        subprocess.run([sys.executable, "-c", program], env=trusting, cwd=pytestconfig.rootpath, check=True)
        assert [call.ids for call in secure.calls] == [["trusted"]]


def test_a_server_that_never_completes_the_handshake_is_given_up_before_the_calls_timeout(http):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        caller = http(url=f"https://127.0.0.1:{silent.getsockname()[1]}/", timeout="150ms")
        assert summary(caller.send(batch_of(["a"]))) == "outage"


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH"])
@pytest.mark.parametrize("answer", [RESET, Answer(200, {"results": []}, cut_short=True)], ids=["reset", "cut short"])
def test_a_connection_dropped_after_the_request_is_never_tried_again(http, endpoint, method, answer):
    endpoint.script = lambda call: answer if call.number else call.apply()
    caller = http(method=method, idle_timeout="10m")
    caller.send(batch_of(["a"]))
    assert isinstance(caller.send(batch_of(["b"])), Lost)
    assert [(call.method, call.ids) for call in endpoint.calls] == [(method, ["a"]), (method, ["b"])]


@pytest.mark.parametrize(("idle_timeout", "connections"), [("10m", 1), ("1ms", 2)])
def test_a_connection_is_used_again_unless_it_has_been_idle(http, endpoint, idle_timeout, connections):
    caller = http(idle_timeout=idle_timeout)
    caller.send(batch_of(["a"]))
    caller.run(asyncio.sleep(0.01))
    caller.send(batch_of(["b"]))
    assert len({call.client_port for call in endpoint.calls}) == connections


def test_an_odd_result_does_not_spoil_its_neighbours(http, endpoint):
    results = [
        {"id": "weighed", "status": "succeeded", "result": [1], "weight": 9},
        {"id": 7, "status": "succeeded", "weight": -1},
        {"id": "failed", "status": "failed", "error": {"why": "closed"}},
        {"id": "later", "status": "retry", "error": "Locked.", "retry_after": 2},
        {"id": "odd", "status": "done"},
        {"id": "stranger", "status": "succeeded"},
        {"id": ["list"]},
        None,
    ]
    endpoint.script = lambda call: Answer(200, {"results": results})
    batch = batch_of(["weighed", "7", "failed", "later", "odd"])
    reply = http().send(batch)
    assert list(fates(reply, batch).values()) == ["succeeded", "succeeded", "failed", "retry", "unknown"]
    assert (reply.verdicts["weighed"].weight, reply.verdicts["7"].weight) == (9, None)
    assert (reply.verdicts["failed"], reply.verdicts["later"]) == (Failed('{"why":"closed"}'), Retry("Locked.", 2))


def test_a_reply_with_a_byte_order_mark_and_line_breaks_gives_a_result_on_one_line(http, endpoint):
    body = b'\xef\xbb\xbf{"results": [{"id": "a", "status": "succeeded", "result": {\r\n"n": 1.10\r\n}}]}'
    endpoint.script = lambda call: Answer(200, body)
    assert json.encode(http().send(batch_of(["a"])).verdicts["a"]) == b'{"n":1.10}'


@pytest.mark.parametrize("result", [b'"\xff"', b'"\\ud800"', b"NaN", b"[" * 100_000], ids=range(4))
def test_a_reply_that_could_not_go_into_an_outcome_is_lost(http, endpoint, result):
    endpoint.script = lambda call: Answer(200, b'{"results":[{"id":"a","status":"succeeded","result":%b}]}' % result)
    assert isinstance(http().send(batch_of(["a"])), Lost)


def test_the_cap_on_a_reply_counts_after_decompression(http, endpoint):
    endpoint.script = lambda call: Answer(200, gzip.compress(b" " * 5_000_000), {"Content-Encoding": "gzip"})
    reply = http(max_reply="100KB").send(batch_of(["a"]))
    assert isinstance(reply, Lost) and "max_reply" in reply.message


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "Tue, 05 Jan 2027 09:00:07 GMT"}, 7),
        ({"retry-after": "Tuesday, 05-Jan-27 09:00:07 GMT"}, 7),
        ({"retry-after": "Tue, 05 Jan 2027 08:00:00 GMT"}, None),
        *[({"retry-after": junk}, None) for junk in ("soon", "-1", "nan", "inf", "", "1 Jan 99999999999 0:0 GMT")],
        ({"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "6m1.5s"}, 361.5),
        ({"x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "20ms"}, 0.02),
        ({"x-ratelimit-remaining-requests": "3", "x-ratelimit-reset-requests": "1s"}, None),
        ({"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(DATE_AS_EPOCH + 30)}, 30),
        ({"x-ratelimit-remaining": "0", "x-ratelimit-reset": f"{DATE_AS_EPOCH + 30}000"}, 30),
        ({"ratelimit-remaining": "0", "ratelimit-reset": "12"}, 12),
        ({"ratelimit": '"day";r=50;t=9000, "burst";r=0;t=5'}, 5),
    ],
)
def test_a_stated_wait_is_read_against_the_servers_clock(headers, seconds):
    assert stated_wait(headers | {"date": DATE}) == seconds


def test_a_good_reply_can_ask_for_a_wait_and_for_fewer_calls(http, endpoint):
    spent = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "4", "Batchgate-Pressure": "0.25"}
    answers = [Answer(200, {"results": []}, spent), Answer(200, {"results": [], "pressure": 7})]
    endpoint.script = lambda call: answers[call.number]
    caller = http()
    assert caller.send(batch_of(["a"])) == Answered({}, pressure=0.25, wait=4)
    assert caller.send(batch_of(["a"])) == Answered({}, pressure=1)


@pytest.mark.parametrize(("fences", "unseen"), [(False, "unknown"), (True, "retry")])
def test_not_seen_clears_an_attempt_only_where_the_endpoint_fences_it(http, endpoint, fences, unseen):
    caller = http(confirm_url=f"{endpoint.origin}/confirm", confirm_fences=fences)
    assert caller.traits.can_confirm
    caller.send(batch_of(["a"]))
    batch = batch_of({"a": 1, "b": 2}, purpose="confirm")
    assert fates(caller.confirm(batch), batch) == {"a": "succeeded", "b": unseen}
    assert endpoint.calls[1].items[0].keys() == {"id", "version", "idempotency_key", "sequence", "attempt"}


def test_a_refused_question_says_nothing_of_the_attempt(http, endpoint):
    endpoint.script = lambda call: Answer(400)
    assert isinstance(http(confirm_url=endpoint.url, confirm_fences=True).confirm(batch_of(["a"])), Lost)


def test_the_health_check_passes_only_on_2xx(http, endpoint):
    endpoint.script = lambda call: [Answer(500), Answer(204)][call.number]
    caller = http(health_url=f"{endpoint.origin}/health", token="t")
    assert caller.traits.has_health_check and not http().traits.has_health_check
    assert [summary(caller.check_health()) for _ in range(2)] == ["outage", "answered"]
    assert (endpoint.calls[0].method, endpoint.calls[0].headers["Authorization"]) == ("GET", "Bearer t")


def test_requests_go_through_the_proxy(http, endpoint):
    with Endpoint() as proxy:
        http(proxy=proxy.origin).send(batch_of(["a"]))
        assert [call.path for call in proxy.calls] == [endpoint.url]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"url": "localhost:8080/batch"}, "must start with http"),
        ({"url": "http://user:hunter2@localhost/"}, "must not hold credentials"),
        ({"url": "http://localhost/{org}"}, "only placeholder"),
        ({"url": "http://{tenant}/batch"}, "before a fixed domain"),
        ({"url": "http://localhost:port/"}, "[Pp]ort"),
        ({"url": None}, "`url` is missing"),
        ({"token": "hunter2\n"}, "`token` must be one line"),
        ({"headers": {"X-Key": "hunter2\r\nX: y"}}, "one line"),
        ({"statuses": {"5**": "outage"}}, "such as 503"),
        ({"any_2xx": True, "results": "rows"}, "reads no results"),
        ({"signing_secret": "whsec_"}, "base64"),
    ],
)
def test_a_wrong_setting_is_named_without_its_secret(http, keys, cause):
    with pytest.raises(TopologyError, match=cause) as raised:
        http(**keys)
    assert "hunter2" not in str(raised.value)
