"""Credentials, signatures, and URLs and secrets by tenant."""

import asyncio
import base64
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from standardwebhooks.webhooks import Webhook

from batchgate.core.replies import Answered, Failed, Unavailable
from batchgate.destinations.http.accounts import Address
from tests.support.calls import batch_of, fates
from tests.support.endpoint import RESET, Answer, Endpoint

OLD_SECRET, NEW_SECRET = (f"whsec_{base64.b64encode(letter * 24).decode()}" for letter in (b"o", b"n"))


@pytest.fixture
def issuer():
    with Endpoint(lambda call: Answer(200, {"access_token": f"token-{call.number}"})) as issuer:
        issuer.table = {"token_url": issuer.url, "client_id": "my app", "client_secret": "s:cret"}
        yield issuer


def bearers(endpoint):
    return [call.headers["Authorization"] for call in endpoint.calls]


def test_calls_at_the_same_time_share_one_token(http, endpoint, issuer):
    caller = http(oauth2=issuer.table | {"form": {"scope": "write"}})

    async def send_all():
        await asyncio.gather(*(caller.destination.send(batch_of([str(n)])) for n in range(5)))

    caller.run(send_all())
    assert bearers(endpoint) == ["Bearer token-0"] * 5
    (request,) = issuer.calls
    assert request.body == b"grant_type=client_credentials&scope=write"
    assert base64.b64decode(request.headers["Authorization"].removeprefix("Basic ")) == b"my+app:s%3Acret"


def test_a_token_is_replaced_once_it_is_refused(http, endpoint, issuer):
    endpoint.script = lambda call: call.apply() if call.number else Answer(401)
    caller = http(oauth2=issuer.table)
    assert [type(caller.send(batch_of(["a"]))) for _ in range(3)] == [Unavailable, Answered, Answered]
    assert bearers(endpoint) == ["Bearer token-0", "Bearer token-1", "Bearer token-1"]


def test_a_token_is_replaced_before_it_expires(http, endpoint, issuer):
    issuer.script = lambda call: Answer(200, {"access_token": f"token-{call.number}", "expires_in": "0"})
    caller = http(oauth2=issuer.table)
    caller.send(batch_of(["a"]))
    caller.send(batch_of(["b"]))
    assert bearers(endpoint) == ["Bearer token-0", "Bearer token-1"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (Answer(400, {"error": "invalid_client s:cret"}), "operator"),
        (Answer(200, {"access_token": "two\r\nlines"}), "operator"),
        (Answer(500), "outage"),
        (RESET, "outage"),
    ],
)
def test_without_a_token_nothing_is_sent_and_no_item_is_in_doubt(http, endpoint, issuer, answer, cause):
    issuer.script = lambda call: answer
    reply = http(oauth2=issuer.table).send(batch_of(["a"]))
    assert isinstance(reply, Unavailable) and reply.cause == cause and "s:cret" not in reply.message
    assert endpoint.calls == []


def test_a_silent_token_server_is_given_up_before_the_calls_timeout(http, issuer):
    issuer.script = lambda call: issuer.hold() or RESET
    assert isinstance(http(oauth2=issuer.table, timeout="150ms").send(batch_of(["a"])), Unavailable)


def test_signatures_verify_with_each_secret_and_the_id_follows_the_items(http, endpoint):
    caller = http(signing_secret=f"{OLD_SECRET} {NEW_SECRET}")
    for batch in (batch_of(["a", "b"]), batch_of(["a", "b"], attempts=1), batch_of(["a"])):
        caller.send(batch)
    for call in endpoint.calls:
        for secret in (OLD_SECRET, NEW_SECRET):
            assert Webhook(secret).verify(call.body, dict(call.headers)) == call.json
    first, retry, half = (call.headers["webhook-id"] for call in endpoint.calls)
    assert first == retry != half


@pytest.mark.parametrize("tenant", ["a/../../admin", "a?x=1&y#z", "%2e%2e", "ünï 中\r\n", "{tenant}", "a+b"])
def test_a_tenants_name_stays_one_part_of_the_url(http, endpoint, tenant):
    http(url=f"{endpoint.origin}/orgs/{{tenant}}/batch?org={{tenant}}").send(batch_of(["a"], tenant=tenant))
    url = urlsplit(endpoint.calls[0].path)
    assert [unquote(part) for part in url.path.split("/")] == ["", "orgs", tenant, "batch"]
    assert parse_qs(url.query) == {"org": [tenant]}


def test_a_tenant_named_like_a_dot_segment_fails_and_is_not_sent(http, endpoint):
    batch = batch_of(["a"], tenant="..")
    assert fates(http(url=f"{endpoint.origin}/orgs/{{tenant}}/batch").send(batch), batch) == {"a": "failed"}
    assert endpoint.calls == []


def test_a_tenants_name_is_one_label_of_a_host_or_nothing():
    address = Address("https://{tenant}.example.com/batch")
    assert str(address.of("acme-1")) == "https://acme-1.example.com/batch"
    assert all(isinstance(address.of(name), Failed) for name in ("Acme", "a.b", "a/", "a@b", "-a", "a\n"))


def test_shared_credentials_reach_the_shared_host_and_no_other(http, endpoint):
    with Endpoint() as theirs:
        tenants = {
            "away": {"url": theirs.url, "signing_secret": NEW_SECRET},
            "keyed": {"token": "own", "headers": {"x-key": "own"}},
            "moved": {"url": f"{endpoint.origin}/moved"},
        }
        caller = http(token="shared", headers={"X-Key": "shared"}, tenants=tenants)
        for tenant in ("away", "keyed", "moved", "other"):
            caller.send(batch_of(["a"], tenant=tenant))
        (away,) = theirs.calls
    assert "Authorization" not in away.headers and "X-Key" not in away.headers
    assert Webhook(NEW_SECRET).verify(away.body, dict(away.headers))["tenant"] == "away"
    assert bearers(endpoint) == ["Bearer own", "Bearer shared", "Bearer shared"]
    assert [call.headers.get_all("X-Key") for call in endpoint.calls] == [["own"], ["shared"], ["shared"]]


def test_a_tenant_with_no_url_or_a_dead_host_holds_only_its_own_account(http):
    with Endpoint(listening=False) as dead:
        caller = http(url=None, tenants={"acme": {"url": dead.url}})
        assert caller.settings.account == "tenant"
        assert [caller.send(batch_of(["a"], tenant=name)).cause for name in ("acme", "new")] == ["operator"] * 2


def test_cookies_are_not_kept(http, endpoint):
    endpoint.script = lambda call: Answer(200, {"results": []}, {"Set-Cookie": "session=acme"})
    caller = http(url=endpoint.url.replace("127.0.0.1", "localhost"))
    caller.send(batch_of(["a"]))
    caller.send(batch_of(["a"], tenant="other"))
    assert "Cookie" not in endpoint.calls[1].headers
