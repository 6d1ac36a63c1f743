from collections import Counter

import pytest

from batchgate.core.replies import Answered, Continue, Failed, Lost, Refused, Retry, Unavailable, Unknown
from batchgate.core.traits import Traits
from batchgate.records.state import PartitionStatus
from tests.simulation.scene import IDEMPOTENT, Scene, item

CONFIRMS = Traits(can_confirm=True)


def refusing(*ids, reply=None):
    return lambda request: (reply or Refused("bad")) if set(ids) & set(request.ids) else request.apply()


def first_then_fine(scene, *scripts):
    waiting = list(scripts)
    scene.destination.script = lambda request: waiting.pop(0)(request) if waiting else request.apply()


def applied_but_lost(request):
    request.apply()
    return Lost("reset")


def test_only_the_unconfirmed_item_of_a_batch_goes_again():
    scene = Scene()
    first_then_fine(scene, lambda request: request.apply({"i1": Retry(), "i4": Failed("no")}))
    scene.send_many(6)
    scene.finish()
    assert scene.sent[1:] == [["i1"]]
    assert scene.statuses == {"succeeded": 5, "failed": 1}
    assert scene.outcome("i1").attempts == 2


def test_retries_back_off_up_to_the_cap_and_hold_up_nothing_else():
    scene = Scene('[retry]\nmax_attempts = 8\nbackoff = "1s"\nmax_backoff = "8s"', fixed=0.001)
    scene.destination.script = lambda request: request.apply({"bad": Retry()})
    scene.send("bad")
    scene.run(2)
    scene.send("good")
    scene.run(0.2)
    assert scene.fates == ["succeeded"]
    scene.finish()
    times = [call.at for call in scene.calls if call.items[0].id == "bad"]
    for number, cap in enumerate([1, 2, 4, 8, 8, 8, 8]):
        assert cap / 2 <= times[number + 1] - times[number] <= cap + 0.1
    assert (scene.outcome("bad").error.code, scene.outcome("bad").attempts) == ("attempts_exhausted", 8)


def test_attempts_survive_a_restart():
    scene = Scene('[retry]\nbackoff = "2s"', script=lambda request: request.apply({"bad": Retry()}))
    scene.send("bad")
    scene.run_until(lambda: len(scene.batches) == 3)
    scene.kill_and_restart()
    scene.finish()
    assert len(scene.calls) == scene.outcome("bad").attempts == 5


def test_an_item_retried_across_a_rebalance_is_in_each_request_once():
    scene = Scene("[retry]\nmax_attempts = 30")
    first_then_fine(scene, *[lambda request: request.apply({"one": Retry()})] * 20)
    scene.send("one")
    scene.run_until(lambda: len(scene.calls) == 10)
    scene.groups["light"].bounce(0)
    scene.finish()
    assert scene.sent == [["one"]] * 21
    assert scene.fates == ["succeeded"]


@pytest.mark.parametrize("guilty", [0, 37, 63])
def test_splitting_finds_the_one_bad_item_in_about_a_dozen_calls(guilty):
    scene = Scene(script=refusing(f"i{guilty}"))
    scene.send_many(64)
    scene.finish()
    assert scene.statuses == {"succeeded": 63, "failed": 1}
    assert scene.outcome(f"i{guilty}").status == "failed"
    assert len(scene.calls) <= 15


def test_many_bad_items_among_good_ones_each_fail_alone():
    bad = [f"i{number}" for number in range(0, 300, 7)]
    scene = Scene(script=refusing(*bad))
    scene.send_many(300)
    scene.finish()
    assert {outcome.id for outcome in scene.outcomes if outcome.status != "succeeded"} == set(bad)


def test_items_that_the_destination_singles_out_for_retry_run_out_of_attempts():
    scene = Scene(script=lambda request: request.apply({id: Retry() for id in request.ids if id != "good"}))
    scene.send_many(20)
    scene.send("good")
    scene.finish(within=30)
    assert scene.statuses == {"succeeded": 1, "failed": 20}


def test_a_run_of_bad_items_ends_as_soon_as_a_good_one_shows_that_the_destination_works():
    scene = Scene(script=refusing(*(f"bad{number}" for number in range(40))))
    scene.send_many(40, "bad")
    scene.run(600)
    assert not scene.outcomes
    scene.send("good")
    scene.finish(within=120)
    assert scene.statuses == {"succeeded": 1, "failed": 40}


@pytest.mark.parametrize(
    ("manner", "expected"),
    [
        ("idempotent = true", {"succeeded": 7, "failed": 1}),
        ("atomic = true", {"succeeded": 7, "failed": 1}),
        ("", {"uncertain": 8}),
    ],
)
def test_a_batch_whose_handler_raised_is_split_only_where_that_is_safe(manner, expected):
    raised = Refused("boom", "handler_raised", maybe_applied=True)
    scene = Scene(f"[destination]\n{manner}", script=refusing("i3", reply=raised))
    scene.send_many(8)
    scene.finish()
    assert scene.statuses == expected


def test_an_hour_of_outage_pauses_reading_and_costs_no_attempt():
    scene = Scene(script=refusing("i77"), door=lambda request: Unavailable("connection refused"))
    scene.send_many(2500)
    scene.run(5)
    scene.send_many(2500, "later")
    scene.run(3600)
    assert not scene.outcomes and not scene.light.reading
    assert scene.stored().one(PartitionStatus).paused == ["breaker"]
    assert {len(ids) for ids in scene.sent[50:]} == {1}
    scene.destination.door = None
    scene.finish(within=30)
    assert Counter((outcome.status, outcome.attempts) for outcome in scene.outcomes if outcome.id != "i77") == {
        ("succeeded", 1): 4999
    }
    assert scene.outcome("i77").status == "failed"


def test_probes_are_taken_from_each_tenant_in_turn():
    scene = Scene(door=lambda request: Unavailable("down"))
    for tenant in "abc":
        scene.send_many(5, tenant=tenant)
    scene.run(60)
    probes = Counter(call.tenant for call in scene.calls)
    assert max(probes.values()) - min(probes.values()) <= 2 < len(probes)


def test_a_health_check_stands_in_for_probing_with_items():
    scene = Scene(traits=Traits(has_health_check=True), door=lambda request: Unavailable("down"))
    scene.send_many(3)
    scene.run(60)
    assert len(scene.calls) == 1
    scene.destination.door = None
    scene.finish(within=5)


@pytest.mark.parametrize(
    ("tables", "reply"),
    [
        ("", Refused("no such model")),
        ("", Unavailable("401", "operator")),
        (IDEMPOTENT, Lost("500")),
        (IDEMPOTENT, Refused("KeyError", "handler_raised", maybe_applied=True)),
        (IDEMPOTENT, Answered({})),
        ("", Answered(dict.fromkeys((f"i{number}" for number in range(300)), Retry()))),
    ],
)
@pytest.mark.parametrize("count", [8, 300])
def test_a_wrong_setting_that_fails_every_call_makes_no_dead_letter(tables, reply, count):
    scene = Scene(tables, script=lambda request: reply)
    scene.send_many(count)
    scene.run(600)
    assert not scene.outcomes
    assert "breaker" in scene.stored().one(PartitionStatus).paused
    scene.destination.script = lambda request: request.apply()
    scene.finish(within=120)
    assert scene.statuses == {"succeeded": count}


def test_a_destination_that_loses_every_reply_is_probed_rarely():
    scene = Scene("[destination]\nconcurrency = 2\n[batch]\nmax_items = 10", script=applied_but_lost)
    scene.send_many(1000)
    scene.run(600)
    assert scene.statuses["uncertain"] < 100
    scene.destination.script = lambda request: request.apply()
    scene.finish()


def test_no_call_starts_before_the_time_that_the_destination_named():
    scene = Scene("[destination]\nconcurrency = 8\n[batch]\nmax_items = 1")
    first_then_fine(scene, lambda request: Unavailable("429", "throttled", retry_after=7))
    scene.send_many(50)
    scene.finish()
    refused_at = scene.calls[0].ended_at
    assert not [call for call in scene.calls if refused_at + 0.002 < call.at < refused_at + 7]
    assert {outcome.attempts for outcome in scene.outcomes} == {1}


def test_a_tenant_with_its_own_account_is_held_alone():
    scene = Scene('[destination]\naccount = "tenant"')
    scene.destination.door = lambda request: Unavailable("401", "operator") if request.tenant == "locked" else None
    scene.send_many(5, tenant="locked")
    scene.run(10)
    scene.send_many(5, tenant="fine")
    scene.run(0.5)
    assert Counter(outcome.tenant for outcome in scene.outcomes) == {"fine": 5}
    scene.destination.door = None
    scene.finish(within=10)


def test_memory_levels_off_while_every_call_is_throttled():
    scene = Scene('[backpressure]\nmemory = "2MB"\nread_ahead = 1000')
    scene.destination.door = lambda request: Unavailable("429", "throttled")
    for tenant in range(20):
        scene.send_many(300, tenant=f"t{tenant}", payload="x" * 1000)
    scene.run(300)
    assert not scene.light.reading
    scene.destination.door = None
    scene.finish()
    assert scene.statuses == {"succeeded": 6000}


@pytest.mark.parametrize("reply", [applied_but_lost, lambda request: request.apply({"x": Unknown()}, also=["x"])])
@pytest.mark.parametrize(
    ("tables", "traits", "status", "calls"),
    [("", Traits(), "uncertain", 1), (IDEMPOTENT, Traits(), "succeeded", 2), ("", CONFIRMS, "succeeded", 1)],
)
def test_a_lost_confirmation_is_uncertain_unless_repeating_or_asking_is_possible(reply, tables, traits, status, calls):
    scene = Scene(tables, traits=traits)
    first_then_fine(scene, reply)
    scene.send("x")
    scene.finish()
    assert (scene.outcome("x").status, len(scene.calls)) == (status, calls)


def test_an_attempt_that_confirm_has_not_seen_is_refused_when_it_lands_late():
    scene = Scene('[destination]\ntimeout = "1s"', traits=CONFIRMS)
    scene.destination.latency = lambda request: 5 if len(scene.calls) == 1 else 0.1
    scene.send("x")
    scene.run(10)
    scene.finish()
    assert [call.items[0].applied for call in scene.calls] == [False, True]
    assert scene.outcome("x").attempts == 2


def test_a_redrive_in_either_lane_uses_no_attempt_that_confirm_has_ruled_out():
    scene = Scene("[batch]\nmax_items = 1\n[retry]\nmax_attempts = 2", traits=CONFIRMS)
    working = scene.destination.script
    for lane, payload in (("heavy", "x" * 2**21), ("light", "x")):
        scene.destination.script = lambda _: Lost("reset")
        scene.send(f"lost-{lane}", payload)
        scene.drain()
        scene.destination.script = working
        scene.send(f"fine-{lane}")
        scene.drain()
    assert scene.statuses == {"failed": 2, "succeeded": 2}
    assert scene.operator.redrive() == 2
    scene.finish()
    redriven = sorted((outcome.lane, outcome.status, outcome.attempts) for outcome in scene.outcomes if outcome.redrive)
    assert redriven == [("heavy", "succeeded", 1), ("light", "succeeded", 1)]


def test_a_probe_does_not_repeat_a_ruled_out_attempt_for_ever():
    scene = Scene("[destination]\nconcurrency = 1\n[batch]\nmax_items = 1", traits=CONFIRMS)
    # As after a replay, which numbers the attempts anew.
    scene.destination.withdrawn |= {(("t", f"i{number}", number), k) for number in range(20) for k in (1, 2, 3)}
    scene.send_many(20)
    scene.finish()
    assert scene.noticed("breaker_opened")
    assert scene.statuses == {"succeeded": 20}


def test_confirm_is_asked_again_after_an_outage_of_any_length():
    def dies(request):
        scene.destination.door = lambda request: Unavailable("connection refused")
        return applied_but_lost(request)

    scene = Scene(traits=CONFIRMS, script=dies)
    scene.send("x")
    scene.run(600)
    scene.destination.door = None
    scene.finish(within=5)
    assert (scene.fates, len(scene.calls)) == (["succeeded"], 1)


def test_items_that_back_off_do_not_keep_their_tenant_s_parked_items_waiting():
    stuck = {f"i{number}" for number in range(0, 2000, 2)}
    scene = Scene('[backpressure]\nmemory = "4MB"\n[retry]\nbackoff = "10m"\nmax_backoff = "10m"')
    scene.destination.script = lambda request: request.apply({id: Retry() for id in request.ids if id in stuck})
    scene.send_many(2000)
    scene.run(30)
    assert len(scene.outcomes) == 1000


def test_an_item_is_uncertain_when_confirm_never_answers():
    scene = Scene(traits=CONFIRMS, script=applied_but_lost)
    scene.destination.door = lambda request: Lost("silence") if request.batch.purpose == "confirm" else None
    scene.send("x")
    scene.finish()
    assert (scene.fates, len(scene.calls)) == (["unconfirmed"], 1)


@pytest.mark.parametrize(("applied", "repeat"), [(True, "duplicate"), (False, "succeeded")])
def test_an_uncertain_id_is_blocked_until_an_operator_resolves_it(applied, repeat):
    scene = Scene()
    first_then_fine(scene, lambda request: Lost("reset"))
    scene.send("x", "old")
    scene.drain()
    scene.restart()
    scene.send("x", "old")
    scene.send("x", "new")
    scene.drain()
    assert scene.fates == ["unconfirmed", "duplicate", "id_blocked"]
    scene.operator.resolve("t", "x", applied=applied)
    scene.run(1)
    scene.send("x", "old")
    scene.send("x", "newer")
    scene.finish()
    assert scene.fates[3:] == [repeat, "succeeded"]


def test_a_redrive_leaves_uncertain_items_alone_unless_it_is_asked():
    scene = Scene("[batch]\nmax_items = 1")
    first_then_fine(scene, lambda request: Lost("reset"), lambda request: request.apply({"no": Failed()}))
    scene.send("unsure")
    scene.send("no")
    scene.drain()
    assert scene.operator.redrive() == 1
    scene.drain()
    assert scene.operator.redrive(uncertain=True) == 1
    scene.finish()
    assert [(each.id, each.status) for each in scene.outcomes if each.redrive] == [
        ("no", "succeeded"),
        ("unsure", "succeeded"),
    ]


@pytest.mark.parametrize(
    ("tables", "traits", "code"), [(IDEMPOTENT, Traits(), "worker_killed"), ("", CONFIRMS, "attempts_exhausted")]
)
def test_an_item_that_kills_the_worker_ends_as_a_dead_letter_and_takes_no_other_along(tables, traits, code):
    def door(request):
        if request.batch.purpose == "send" and "i13" in request.ids:
            scene.after(0, scene.kill_and_restart)
            return Lost("the process has died")
        return None

    scene = Scene(tables + "\n[batch]\nmax_items = 10", door=door, traits=traits)
    scene.send_many(50)
    scene.finish()
    assert scene.fates == ["succeeded"] * 13 + [code] + ["succeeded"] * 36
    assert scene.order.count("i13") == 5


def test_a_stored_file_goes_on_from_its_last_committed_segment():
    seen = []

    def script(request):
        seen.append(segment := request.batch.entries[0].segment or b"")
        return request.apply() if len(segment) == 4 else Answered({"file": Continue(segment + b".")})

    scene = Scene(IDEMPOTENT, script=script, fixed=1)
    scene.publish("t", item("file", ref="big.csv").without_payload())
    scene.run_until(lambda: len(scene.calls) == 3)
    scene.kill_and_restart("heavy")
    scene.finish()
    assert list(map(len, seen)) == [0, 1, 2, 2, 3, 4]
