import random

import pytest

from batchgate.core.replies import Retry
from batchgate.core.traits import Traits
from batchgate.errors import BatchgateError
from batchgate.records.state import Checkpoint, Gap, state_key
from batchgate.simulate import Timings
from tests.simulation.scene import IDEMPOTENT, Scene

ALONE = "\n[batch]\nmax_items = 1"


def scene_with_the_first_of_ten_stuck(tables=""):
    scene = Scene(tables + ALONE, script=lambda request: request.apply({"i0": Retry(after=1000)}))
    scene.send_many(10)
    scene.run(2)
    scene.stop()
    scene.destination.script = lambda request: request.apply()
    return scene


def gaps(scene):
    return [(gap.cause, gap.ranges) for gap in scene.stored().named(Gap).values()]


@pytest.mark.parametrize(("tables", "fate"), [("[destination]", "interrupted"), (IDEMPOTENT, "succeeded")])
def test_the_committed_offset_never_passes_a_held_item(tables, fate):
    scene = Scene(tables + ALONE, latency=lambda request: 30 if request.ids == ["i0"] else 0.1)
    scene.send_many(10)
    scene.run(5)
    assert (len(scene.outcomes), scene.committed_offset()) == (9, 0)
    scene.kill_and_restart()
    scene.finish()
    assert scene.fates == [fate] + ["succeeded"] * 9
    assert scene.committed_offset() == 10


def test_an_intent_found_on_recovery_is_settled_by_confirm():
    scene = Scene(ALONE, traits=Traits(can_confirm=True), latency=lambda request: 0.01 if "done" in request.ids else 9)
    scene.send("done")
    scene.send("on its way")
    scene.run_until(lambda: len(scene.calls) == 2)
    scene.kill_and_restart()
    scene.finish()
    assert scene.order == ["done", "on its way", "on its way"]
    assert scene.statuses == {"succeeded": 2}


def test_a_crash_puts_in_doubt_only_the_batches_that_had_a_slot():
    scene = Scene("[destination]\nconcurrency = 4\n[batch]\nmax_items = 10", fixed=1)
    scene.send_many(1000)
    scene.run(5.5)
    scene.kill_and_restart()
    scene.finish()
    assert scene.statuses == {"uncertain": 40, "succeeded": 960}


def test_an_aborted_transaction_is_written_again_without_a_second_call():
    scene = Scene(IDEMPOTENT + ALONE)
    scene.broker.abort_chance = 1.0
    scene.send_many(10)
    scene.run(1)
    assert (len(scene.calls), len(scene.outcomes)) == (10, 0)
    scene.broker.abort_chance = 0.0
    scene.finish()
    assert len(scene.calls) == 10


@pytest.mark.parametrize("tables", ["[destination]", IDEMPOTENT])
@pytest.mark.parametrize("relieved", [True, False])
def test_a_worker_frozen_past_its_session_sends_and_writes_nothing_stale(tables, relieved):
    scene = Scene(tables + "\nconcurrency = 2" + ALONE, fixed=0.5)
    scene.send_many(10)
    scene.run(0.7)
    scene.light.freeze(30)
    if relieved:
        scene.start("b")
    scene.run(40)
    scene.finish()
    assert len(scene.calls) == (12 if tables == IDEMPOTENT else 10)


def test_a_rebalance_commits_the_calls_under_way_before_the_handover():
    scene = Scene(partitions=4, fixed=2)
    for partition in range(4):
        scene.send_many(5, tenant=f"t{partition}", partition=partition)
    scene.run(1)
    scene.start("b")
    scene.finish()
    assert (scene.statuses, len(scene.calls)) == ({"succeeded": 20}, 4)
    assert {owner.name for owner in scene.groups["light"].owners.values()} == {"a", "b"}


def test_a_rolling_restart_leaves_nothing_uncertain_or_repeated():
    scene = Scene("[batch]\nmax_items = 5", partitions=4, fixed=0.02)
    workers = {"a": scene.light, "b": scene.start("b")}
    for tenant in range(12):
        scene.send_many(400, tenant=f"t{tenant}")
    for name in "abab":
        scene.run(0.15)
        workers[name].stop()
        scene.run_until(lambda: not workers[name].alive)  # noqa: B023
        workers[name] = scene.start(name)
    assert len(scene.outcomes) < 4800
    scene.finish()
    assert (scene.statuses, len(scene.order)) == ({"succeeded": 4800}, 4800)


def test_a_stop_waits_for_neither_an_open_window_nor_a_hung_call_past_the_drain_time():
    tables = '[worker]\ndrain = "10s"\n[batch]\nmax_wait = "5m"\n[classes.critical]\nmax_items = 1'
    scene = Scene(tables, latency=lambda request: 1000 if "hung" in request.ids else 1)
    scene.send("open")
    scene.send("quick", class_="critical")
    scene.send("hung", class_="critical")
    scene.run(0.5)
    began = scene.now
    scene.restart()
    assert scene.now - began < 10.1
    scene.finish()
    assert scene.fates == ["succeeded", "succeeded", "unconfirmed"]


@pytest.mark.parametrize("still_on", [True, False])
def test_a_pause_follows_the_pressure_across_a_rebalance(still_on):
    scene = Scene(partitions=2)
    scene.light.engine.pauses.imposed.add("registry")
    other = scene.start("b")
    scene.run(1)
    if not still_on:
        scene.light.engine.pauses.imposed.clear()
    other.stop()
    scene.run(1)
    assert scene.light.reading == (set() if still_on else {0, 1})


def test_the_committed_offset_reaches_the_end_of_a_log_with_gaps_in_both_lanes():
    scene = Scene("[heavy]\nmin_weight = 5")
    for number in range(4):
        scene.send(f"i{number}", weight=number * 2)
        scene.broker.items[0].skip(3)
    scene.finish()
    scene.run(2)
    assert scene.committed_offset() == scene.broker.items[0].end == 16
    assert scene.committed_offset(lane="heavy") == scene.broker.heavy[0].end == 2


def test_one_stuck_item_costs_nothing_while_many_finish_behind_it():
    scene = Scene('[backpressure]\nmemory = "8MB"')
    scene.destination.script = lambda request: request.apply(
        {"stuck": Retry(after=3600)} if request.ids == ["stuck"] else {}
    )
    scene.send("stuck")
    scene.run(1)
    scene.send_many(30_000)
    scene.run(30)
    assert (len(scene.outcomes), scene.committed_offset()) == (30_000, 0)
    assert len(scene.broker.state[0][state_key("light", Checkpoint)]) < 500
    scene.destination.script = lambda request: request.apply()
    scene.kill_and_restart()
    scene.finish()
    assert len(scene.order) == 30_002


def test_a_random_half_left_in_retry_survives_a_restart():
    stuck = {f"i{number}" for number in random.Random(1).sample(range(20_000), 10_000)}
    scene = Scene(script=lambda request: request.apply({id: Retry(after=600) for id in request.ids if id in stuck}))
    scene.send_many(20_000)
    scene.run(30)
    assert len(scene.outcomes) == 10_000
    stuck.clear()
    scene.restart()
    scene.finish()
    assert (scene.statuses, len(scene.order)) == ({"succeeded": 20_000}, 30_000)


def test_work_resumes_from_the_checkpoint_when_the_group_offsets_have_expired():
    scene = scene_with_the_first_of_ten_stuck()
    scene.broker.offsets.clear()
    scene.start()
    scene.finish()
    assert scene.sent[10:] == [["i0"]]


def test_a_forward_reset_past_a_stuck_item_reports_it_and_repeats_nothing():
    scene = scene_with_the_first_of_ten_stuck()
    scene.send_many(5, "unread")
    scene.operator.reset_offset(0, 1)
    scene.start()
    scene.finish(within=5)
    assert gaps(scene) == [("reset", [(0, 0)])]
    assert (len(scene.order), scene.committed_offset()) == (15, 15)


def test_a_reset_to_the_end_reports_all_that_it_skips():
    scene = scene_with_the_first_of_ten_stuck()
    scene.send_many(5, "unread")
    scene.operator.reset_offset(0, 15)
    scene.start()
    scene.finish(within=5)
    assert gaps(scene) == [("reset", [(0, 0), (10, 14)])]
    assert (len(scene.order), scene.committed_offset()) == (10, 15)


def test_a_backward_reset_waits_for_a_replay_and_then_starts_a_new_generation():
    scene = Scene("[heavy]\nmin_weight = 5")
    scene.send_many(9)
    scene.send("heavy", weight=5)
    scene.finish()
    scene.stop()
    scene.operator.reset_offset(0, 4)
    scene.start()
    scene.run(60)
    assert len(scene.order) == 10
    scene.operator.replay(0)
    scene.finish()
    assert sorted(outcome.source.offset for outcome in scene.outcomes if outcome.generation == 1) == [4, 5, 6, 7, 8, 9]
    assert scene.statuses == {"succeeded": 16}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda broker: broker.state[0].clear(), "checkpoint is missing"),
        (lambda broker: broker.topic_ids.update(light="another"), "recreated"),
        (lambda broker: broker.items[0].delete_below(5), "Retention has deleted offsets 0 to 0"),
    ],
)
def test_the_worker_stops_and_says_why_when_it_cannot_know_what_was_done(damage, message):
    scene = scene_with_the_first_of_ten_stuck('[source]\non_gap = "stop"')
    damage(scene.broker)
    scene.start()
    with pytest.raises(BatchgateError, match=message):
        scene.run(5)
    assert len(scene.order) == 10


def test_what_retention_has_deleted_is_reported_exactly():
    scene = scene_with_the_first_of_ten_stuck('[source]\non_gap = "continue"')
    scene.send_many(10, "unread")
    scene.broker.items[0].delete_below(15)
    scene.start()
    scene.finish(within=5)
    assert gaps(scene) == [("retention", [(0, 0)]), ("retention", [(10, 14)])]
    assert scene.committed_offset() == 20


def test_retention_overtaking_parked_items_is_reported_and_items_in_memory_still_end():
    scene = Scene('[source]\non_gap = "continue"\n[tenants.t]\nmax_backlog = 10', fixed=2)
    scene.send_many(50)
    scene.run(1)
    scene.broker.items[0].delete_below(30)
    scene.finish(within=60)
    assert {outcome.source.offset for outcome in scene.outcomes} == {*range(10), *range(30, 50)}
    assert sum(last - first + 1 for _, ranges in gaps(scene) for first, last in ranges) == 20


def test_partitions_added_under_load_are_read_from_their_start():
    scene = Scene(partitions=2)
    scene.send_many(100)
    scene.add_partitions(6)
    for partition in range(6):
        scene.send_many(3, tenant=f"t{partition}", partition=partition)
    scene.finish(within=5)


@pytest.mark.parametrize("follower", [{"id": "next", "order_key": "k"}, {"id": "first", "payload": "new"}])
def test_a_follower_that_comes_just_after_an_ending_waits_for_that_ending_to_be_committed(follower):
    scene = Scene(IDEMPOTENT + ALONE, timings=Timings(commit=0.3))
    scene.send("first", order_key="k")
    scene.run_until(lambda: bool(scene.calls and scene.calls[0].ended_at))
    scene.run(0.01)
    scene.send(**follower)
    scene.run_until(lambda: len(scene.calls) == 2)
    assert scene.fates == ["succeeded"]
