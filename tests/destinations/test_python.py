import array
import asyncio
import functools
import subprocess
import sys
import threading

import pytest
from msgspec import Raw
from structlog.testing import capture_logs

import batchgate
from batchgate.core.replies import Answered, Failed, Lost, Refused, Retry, Succeeded, Unavailable, Unknown
from batchgate.errors import TopologyError
from tests.support.calls import batch_of, fates, item, plain
from tests.support.waiting import wait_until


def succeed(batch):
    return {each.id: None for each in batch.items}


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


def hanging(release, started):
    def handler(batch):
        if batch.items[0].id.startswith("hang"):
            started.append(batch.items[0].id)
            release.wait()
        return succeed(batch)

    return handler


def test_the_handler_sees_the_batch_and_each_item(python_caller):
    seen = []
    call = batch_of([item("a", {"n": 1}, version=3)], scope="eu", attempts=1, first_offset=41)
    python_caller(lambda batch: seen.append(batch) or {}).send(call)
    (batch,), (only,) = seen, seen[0].items
    assert (batch.id, batch.tenant, batch.class_name, batch.scope) == (call.id, "acme", "default", "eu")
    assert (only.id, only.version, only.sequence, only.attempt) == ("a", 3, 41, 2)
    assert (only.payload, only.raw_payload) == ({"n": 1}, b'{"n":1}')
    assert only.payload is only.payload
    assert only.idempotency_key == call.idempotency_key(call.entries[0])
    assert "'n'" not in repr(batch)


def test_markers_are_passed_on_with_unusable_numbers_dropped(python_caller):
    returned = {
        "plain": [1],
        "weighed": batchgate.Succeeded("ok", weight=12),
        "nan": batchgate.Succeeded(weight=float("nan")),
        "failed": batchgate.Failed("No such account.", code="no_account"),
        "later": batchgate.Retry("Locked.", after=-1),
        "busy": batchgate.Unavailable("Busy.", retry_after=2),
    }
    verdicts = python_caller(lambda batch: returned).send(batch_of(list(returned))).verdicts
    assert plain(verdicts["plain"]) == [1]
    assert (plain(verdicts["weighed"]), verdicts["weighed"].weight) == ("ok", 12)
    assert verdicts["nan"] == Succeeded(Raw(b"null"))
    assert verdicts["failed"] == Failed("No such account.", "no_account")
    assert (verdicts["later"], verdicts["busy"]) == (Retry("Locked."), Retry("Busy.", 2))


def _circular():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    "result",
    [object(), [object()], "\ud800", [Raw(b"{broken")], _circular(), ValueError("no"), batchgate.Failed],
    ids=["object", "nested", "surrogate", "raw", "circular", "exception", "marker class"],
)
def test_a_result_that_is_not_json_puts_only_its_item_in_doubt(python_caller, result):
    batch = batch_of(["a", "b"])
    assert fates(python_caller(lambda _: {"a": 1, "b": result}).send(batch), batch) == {
        "a": "succeeded",
        "b": "unknown",
    }


def test_arrays_become_lists_and_later_changes_do_not_reach_the_outcome(python_caller):
    kept = {"a": [1], "b": {"vector": array.array("d", [0.5])}}
    verdicts = python_caller(lambda batch: kept).send(batch_of(["a", "b"])).verdicts
    kept["a"].append(object())
    assert (plain(verdicts["a"]), plain(verdicts["b"])) == ([1], {"vector": [0.5]})


@pytest.mark.parametrize("returned", [None, [1], "done", batchgate.Failed("all")])
def test_a_wrong_return_shape_is_named_and_does_not_deny_the_effect(python_caller, returned):
    verdict = python_caller(lambda batch: returned).send(batch_of(["a"])).verdicts["a"]
    assert isinstance(verdict, Unknown)
    assert f"must return a dict from item id to result, and returned {type(returned).__name__}" in verdict.message


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", [KeyError, SystemExit, asyncio.CancelledError])
def test_a_raising_handler_is_described_in_the_reply_and_not_in_the_log(python_caller, kind, is_async):
    def handler(batch):
        if batch.items[0].id == "a":
            raise kind("card 4111")
        return succeed(batch)

    async def coroutine(batch):
        return handler(batch)

    caller = python_caller(coroutine if is_async else handler)
    with capture_logs() as logs:
        reply = caller.send(batch_of(["a"]))
    assert isinstance(reply, Refused) and (reply.code, reply.maybe_applied) == ("handler_raised", True)
    assert kind.__name__ in reply.message and "card 4111" in reply.message and "test_python.py:" in reply.message
    assert "4111" not in repr(logs)
    assert caller.send(batch_of(["b"])) == Answered({"b": None})


def test_a_handler_may_return_that_nothing_happened(python_caller):
    reply = python_caller(lambda batch: batchgate.Unavailable("Down.", retry_after=3)).send(batch_of(["a"]))
    assert reply == Unavailable("Down.", "outage", 3)


def test_all_coroutines_share_one_loop_even_behind_a_plain_decorator(python_caller):
    async def coroutine(batch):
        return {"a": id(asyncio.get_running_loop())}

    wrapped = functools.wraps(coroutine)(lambda batch: coroutine(batch))
    assert len({plain(python_caller(each).send(batch_of(["a"])).verdicts["a"]) for each in (coroutine, wrapped)}) == 1


def test_hung_calls_give_up_their_slots_only_up_to_a_limit(python_caller, release):
    started = []
    caller = python_caller(hanging(release, started), concurrency=1)
    with capture_logs() as logs:
        assert isinstance(caller.send_and_give_up(batch_of(["hang 1"]), lambda: len(started) == 1), Lost)
    assert [log["event"] for log in logs] == ["handler_overdue"]
    assert caller.send(batch_of(["a"])) == Answered({"a": None})

    caller.send_and_give_up(batch_of(["hang 2"]), lambda: len(started) == 2)
    refusal = caller.send(batch_of(["b"]))
    assert isinstance(refusal, Unavailable) and "2 calls" in refusal.message

    release.set()
    wait_until(lambda: caller.send(batch_of(["b"])) == Answered({"b": None}), "a slot to come free")


def test_with_no_overdue_calls_allowed_concurrency_is_strict(python_caller, release):
    started = []
    caller = python_caller(hanging(release, started), concurrency=1, max_overdue=0)
    caller.send_and_give_up(batch_of(["hang"]), lambda: started)
    assert isinstance(caller.send(batch_of(["a"])), Unavailable)


def test_a_coroutine_is_cancelled_at_the_timeout(python_caller):
    events = []

    async def handler(batch):
        try:
            events.append("started")
            await asyncio.Event().wait()
        finally:
            events.append("cancelled")

    python_caller(handler).send_and_give_up(batch_of(["a"]), lambda: events)
    wait_until(lambda: events == ["started", "cancelled"], "the cancellation")


def test_a_call_that_a_blocking_coroutine_keeps_from_starting_is_withdrawn_for_good(python_caller, release):
    started, seen = [], []

    async def handler(batch):
        seen.append(batch.items[0].id)
        return hanging(release, started)(batch)

    patient, hasty = python_caller(handler, timeout="10m"), python_caller(handler, timeout="40ms")
    patient.send_and_give_up(batch_of(["hang"]), lambda: started)
    reply = hasty.send(batch_of(["withdrawn"]))
    assert isinstance(reply, Unavailable) and "blocking" in reply.message
    release.set()
    patient.send(batch_of(["later"]))
    assert seen == ["hang", "later"]


def test_confirm_cannot_clear_an_item_whose_call_is_still_running(python_caller, release):
    started = []
    said = {"hang": batchgate.Retry(), "done": 1, "never": batchgate.Retry(), "unsure": batchgate.Unknown()}
    caller = python_caller(hanging(release, started), confirm=lambda batch: said)
    assert caller.traits.can_confirm
    caller.send_and_give_up(batch_of(["hang"]), lambda: started)
    batch = batch_of(list(said), purpose="confirm")
    expected = {"hang": "unknown", "done": "succeeded", "never": "retry", "unsure": "unknown"}
    assert fates(caller.confirm(batch), batch) == expected


def test_a_hung_handler_does_not_keep_the_process_from_ending(pytestconfig):
    program = """
import threading
from tests.support.calls import Caller, batch_of
started = threading.Event()
def handler(batch):
    started.set()
    threading.Event().wait()
with Caller({"kind": "python", "handler": "__main__:handler"}) as caller:
    caller.send_and_give_up(batch_of(["a"]), started.is_set)
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=pytestconfig.rootpath, timeout=200).returncode == 0


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("no_such_module:run", "no module `no_such_module`"),
        ("handlers.py:run", "module:function"),
        ("json", "module:function"),
        ("json:no_such_function", "has no attribute 'no_such_function'"),
        ("math:pi", "takes one argument"),
        ("operator:add", "takes one argument"),
        ("broken_handlers:run", r"No module named 'a_missing_library' \(broken_handlers.py:1\)"),
    ],
)
def test_a_handler_that_cannot_be_used_is_refused_at_the_start(caller, tmp_path, monkeypatch, reference, cause):
    (tmp_path / "broken_handlers.py").write_text("import a_missing_library\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(TopologyError, match=cause):
        caller({"kind": "python", "handler": reference})
