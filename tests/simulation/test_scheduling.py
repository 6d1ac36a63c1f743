from collections import Counter

import pytest

from batchgate.core.replies import Answered, Lost, Succeeded, Unavailable
from tests.simulation.scene import IDEMPOTENT, Scene

ONE_BY_ONE = "[destination]\nconcurrency = 1\n[batch]\nmax_items = 1\n"
CLASSES = "[classes.critical]\npriority = 100\n[classes.bulk]\npriority = -5\n"


def shares(scene):
    return Counter(call.tenant for call in scene.calls)


def in_seconds(scene, seconds):
    return (scene.now + seconds) * 1000


@pytest.mark.parametrize("partition", [0, 1])
def test_a_quiet_tenant_is_served_within_a_few_turns_of_a_flood(partition):
    scene = Scene('[destination]\nconcurrency = 2\n[backpressure]\nmemory = "8MB"', partitions=2, fixed=0.1)
    scene.send_many(20_000, tenant="flood", partition=0)
    scene.run(1)
    assert scene.light.engine.intake.parked > 15_000
    before = len(scene.calls)
    scene.send_many(10, tenant="quiet", partition=partition)
    scene.finish()
    assert "quiet" in [call.tenant for call in scene.calls[before : before + 4]]
    assert [sent.offset for call in scene.calls if call.tenant == "flood" for sent in call.items] == [*range(20_000)]


def test_tenants_share_by_their_weights():
    scene = Scene(ONE_BY_ONE + "[tenants.big]\nweight = 3")
    for tenant in ("big", "small"):
        scene.send_many(200, tenant=tenant)
    scene.run_until(lambda: len(scene.calls) == 200)
    assert shares(scene)["big"] == pytest.approx(150, abs=3)


def test_shares_are_of_the_time_that_calls_really_take():
    scene = Scene(ONE_BY_ONE, latency=lambda request: 0.4 if request.tenant == "slow" else 0.1)
    for tenant in ("slow", "quick"):
        scene.send_many(200, tenant=tenant)
    scene.run_until(lambda: len(scene.calls) == 200)
    assert shares(scene)["slow"] == pytest.approx(40, abs=3)


def test_time_with_nothing_to_send_earns_no_credit():
    scene = Scene(ONE_BY_ONE)
    scene.send_many(300, tenant="early")
    scene.run_until(lambda: len(scene.calls) == 100)
    scene.send_many(100, tenant="late")
    scene.run_until(lambda: len(scene.calls) == 200)
    assert shares(scene)["late"] == pytest.approx(50, abs=3)


def test_a_stream_of_new_tenants_does_not_starve_one_with_a_backlog():
    scene = Scene(ONE_BY_ONE + 'max_wait = "0"', fixed=0.1)
    scene.send_many(100, tenant="old")
    for number in range(400):
        scene.send("x", tenant=f"new{number}")
        scene.run(0.1)
    assert shares(scene)["old"] >= 10


def test_a_tenant_never_has_more_calls_than_its_cap():
    scene = Scene("[batch]\nmax_items = 1\n[tenants.capped]\nconcurrency = 2", fixed=1)
    for tenant in ("capped", "free"):
        scene.send_many(40, tenant=tenant)
    scene.run(0.9)
    assert shares(scene) == {"capped": 2, "free": 14}
    scene.finish()


def test_a_held_tenant_sends_nothing_in_either_lane_until_it_is_released():
    scene = Scene("[heavy]\nmin_weight = 8")
    scene.operator.hold("t")
    scene.run(1)
    scene.kill_and_restart()
    scene.send("light")
    scene.send("heavy", weight=9)
    scene.send("other", tenant="u")
    scene.run(30)
    assert scene.order == ["other"]
    scene.operator.hold("t", held=False)
    scene.finish(within=1)


def test_each_term_of_the_score_moves_an_item_and_is_recorded():
    scene = Scene(ONE_BY_ONE)
    scene.send("costly", weight=7)
    scene.send("plain")
    scene.send("needed")
    scene.send("due", deadline=in_seconds(scene, 10))
    scene.send("important", priority=7)
    scene.send("late", priority=7, deadline=in_seconds(scene, -1))
    scene.send("needs", depends_on=("needed",))
    scene.finish()
    assert scene.order == ["important", "due", "needed", "plain", "needs", "costly", "late"]
    scores = dict(zip(scene.order, (event.score for event in scene.batches), strict=True))
    assert (scores["important"].impact, scores["needed"].unblocks, scores["late"].late) == (180, 30, -1200)
    assert scores["costly"].cost < 0 < scores["due"].urgency
    for score in scores.values():
        terms = (score.impact, score.urgency, score.unblocks, score.cost, score.late, score.age)
        assert score.total == pytest.approx(sum(terms))


def test_first_in_first_out_is_one_setting_away():
    scene = Scene(ONE_BY_ONE + CLASSES + '[schedule]\npolicy = "fifo"')
    fields = [{}, {}, {"tenant": "u"}, {"priority": 9}, {"class_": "critical"}, {}, {"tenant": "u"}]
    for number, own in enumerate(fields):
        scene.send(f"i{number}", **own)
    scene.finish()
    assert scene.order == [f"i{number}" for number in range(7)]


def test_no_item_is_overtaken_for_longer_than_the_stated_bound():
    scene = Scene(ONE_BY_ONE + '[schedule]\nmax_overtake = "10s"', fixed=0.1)
    scene.send_many(3, "first", priority=1e9)
    scene.send("humble", priority=-1e9)
    for number in range(200):
        scene.send(f"i{number}", priority=1e9)
        scene.run(0.1)
    assert 95 <= scene.order.index("humble") <= 105


def test_estimates_of_cost_learn_from_observed_weight():
    def script(request):
        weight = 16 if request.batch.class_name == "dear" else 1
        return Answered({id: Succeeded(weight=weight) for id in request.apply().verdicts})

    scene = Scene(ONE_BY_ONE + "[classes.dear]", script=script)
    scene.send_many(20, class_="dear")
    scene.drain()
    scene.send("dear", class_="dear")
    scene.send("cheap")
    scene.finish()
    assert scene.order[-2:] == ["cheap", "dear"]
    assert scene.outcome("dear").weight == 16


def test_a_critical_item_waits_for_neither_a_batch_nor_a_slot():
    scene = Scene(CLASSES + '[destination]\nconcurrency = 10\n[batch]\nmax_items = 5\nmax_wait = "1m"', fixed=5)
    scene.send_many(200)
    scene.run(1)
    assert len(scene.calls) == 9
    scene.send("urgent", class_="critical")
    scene.run(0.05)
    assert scene.sent[-1] == ["urgent"]
    scene.finish()
    assert [event.close_reason for event in scene.batches if event.class_ == "critical"] == ["critical"]


def test_a_flood_of_critical_items_leaves_turns_for_the_other_classes():
    scene = Scene(ONE_BY_ONE + CLASSES)
    for name in ("critical", "default", "bulk"):
        scene.send_many(100, name, class_=name)
    scene.run_until(lambda: len(scene.calls) == 100)
    assert Counter(call.class_name for call in scene.calls) == {"critical": 80, "default": 10, "bulk": 10}


def test_a_batch_closes_in_time_for_its_most_urgent_item_and_any_later_stage():
    scene = Scene('[batch]\nmax_items = 10\nmax_wait = "1m"\n[schedule]\nlater_stages = "3s"', fixed=1)
    scene.send_many(50)
    scene.drain()
    began = scene.now
    scene.send("relaxed")
    scene.send("due", deadline=in_seconds(scene, 10))
    scene.finish()
    assert (scene.batches[-1].close_reason, scene.batches[-1].items) == ("deadline", 2)
    assert 5 < scene.calls[-1].at - began < 6
    assert (scene.outcome("due").deadline_met, scene.outcome("relaxed").deadline_met) == (True, None)


def test_a_late_item_still_runs_and_says_that_it_was_late():
    scene = Scene('[classes.default]\ndeadline = "1s"', fixed=2)
    scene.send("x")
    scene.finish()
    assert (scene.outcome("x").status, scene.outcome("x").deadline_met) == ("succeeded", False)


def test_a_waiting_item_can_be_cancelled_reprioritised_or_left_to_expire():
    scene = Scene(ONE_BY_ONE, fixed=1)
    scene.send_many(5)
    scene.send("brief", expires=in_seconds(scene, 2))
    scene.run(0.5)
    scene.operator.cancel("t", "i0")
    scene.operator.cancel("t", "i1")
    scene.operator.reprioritise("t", "i4", 10)
    scene.finish()
    assert scene.order == ["i0", "i4", "i2", "i3"]
    assert scene.fates == ["succeeded", "cancelled", "succeeded", "succeeded", "succeeded", "expired"]


def test_a_change_of_mind_reaches_parked_items_and_survives_a_restart():
    scene = Scene(ONE_BY_ONE + "[tenants.t]\nmax_backlog = 5", fixed=0.2)
    scene.send_many(50)
    scene.operator.cancel("t", "i30")
    scene.operator.reprioritise("t", "i40", 10)
    scene.send("i30", "sent after the cancellation")
    scene.run(0.1)
    scene.restart()
    scene.finish()
    assert scene.order.index("i40") < 5
    assert (scene.fates[30], scene.fates[50]) == ("cancelled", "succeeded")


def test_a_cancellation_during_a_call_that_has_no_effect_is_not_lost():
    scene = Scene(fixed=1, script=lambda request: Unavailable("down"))
    scene.send("x")
    scene.run(0.5)
    scene.operator.cancel("t", "x")
    scene.finish(within=2)
    assert (scene.fates, len(scene.calls)) == (["cancelled"], 1)


@pytest.mark.parametrize(("supersede", "sent"), [("true", [0, 3]), ("false", [0, 1, 2, 3])])
def test_a_newer_revision_supersedes_a_waiting_one_where_the_topology_asks(supersede, sent):
    scene = Scene(f"[readiness]\nsupersede = {supersede}", fixed=1)
    for version in range(4):
        scene.send("x", version, version=version)
        scene.run(0.2)
    scene.finish()
    assert [call.items[0].offset for call in scene.calls] == sent


@pytest.mark.parametrize(
    ("policy", "shed"), [("wait", []), ("reject", ["late", "important"]), ("evict", ["humble", "late"])]
)
def test_a_full_backlog_waits_rejects_or_evicts(policy, shed):
    scene = Scene(f'[tenants.t]\nmax_backlog = 3\nwhen_full = "{policy}"')
    for id, priority in [("humble", -1), ("a", 0), ("b", 0), ("late", 0), ("important", 5)]:
        scene.send(id, priority=priority)
    scene.finish()
    assert [outcome.id for outcome in scene.outcomes if outcome.status == "shed"] == shed


def test_a_tenant_at_its_cap_leaves_newcomers_in_the_log():
    scene = Scene("[tenants.t]\nmax_backlog = 4")
    scene.send_many(40)
    scene.finish()
    assert (max(map(len, scene.sent)), scene.statuses) == (4, {"succeeded": 40})


def test_eviction_takes_a_redundant_revision_first_and_never_a_prerequisite():
    scene = Scene('[tenants.t]\nmax_backlog = 4\nwhen_full = "evict"')
    scene.send("base", priority=-9)
    scene.send("top", depends_on=("base",), priority=-5)
    scene.send("x", "old", priority=9)
    scene.send("plain")
    scene.send("x", "new", priority=9)
    scene.send("one more")
    scene.finish()
    assert scene.fates == ["succeeded", "backlog_full", "backlog_full", "succeeded", "succeeded", "succeeded"]


def test_each_outcome_carries_its_share_of_the_cost_with_repeats_and_across_a_restart():
    def script(request):
        return Lost("reset") if len(scene.calls) == 1 else Answered(request.apply().verdicts, output_tokens=100)

    prices = '\n[cost]\nper_call = 4\nper_weight = 2\nper_output_token = 0.08\n[retry]\nbackoff = "10s"'
    scene = Scene(IDEMPOTENT + prices, script=script)
    scene.send("small", weight=1)
    scene.send("large", weight=3)
    scene.run(1)
    scene.restart()
    scene.finish()
    assert [event.cost for event in scene.batches] == [12, 20]
    assert (scene.outcome("small").cost, scene.outcome("large").cost) == (8, 24)


def test_explain_says_what_a_waiting_item_waits_for():
    scene = Scene(ONE_BY_ONE + "[heavy]\nmin_weight = 8\n[tenants.t]\nmax_backlog = 7", fixed=50)
    scene.send("calling", order_key="k")
    scene.run(1)
    scene.send("behind", order_key="k")
    scene.send("needy", depends_on=("ghost",))
    scene.send("member", unit="u", unit_size=2)
    scene.send("large", weight=9)
    for id in ("next", "queued", "parked"):
        scene.send(id)
    scene.run(1)
    expected = {
        "calling": ("calling", "being sent"),
        "behind": ("waiting", "behind 'calling'"),
        "needy": ("waiting", "'ghost', which has not come"),
        "member": ("waiting", "1 of its 2 members"),
        "large": ("diverted", "heavy lane"),
        "queued": ("queued", "1 of 1 calls"),
        "parked": ("parked", "1 items are parked"),
        "stranger": ("unknown", ""),
    }
    for id, (state, words) in expected.items():
        answer = scene.operator.explain("t", id)
        assert answer.state == state and words in " ".join(answer.reasons), answer
    assert scene.operator.explain("t", "queued").ahead == 1
