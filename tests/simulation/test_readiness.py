import pytest

from batchgate.core.replies import Failed, Retry, Unknown
from batchgate.records.item import MAX_UNIT_SIZE
from batchgate.topology.policy import lane_policy
from tests.simulation.scene import Scene, topology_of

HEAVY = "[heavy]\nmin_weight = 8\n"
IMPATIENT = '[readiness]\nmax_wait = "5s"\n'
TINY = '[backpressure]\nmemory = "2MB"\n'


def failing(*ids):
    return lambda request: request.apply({id: Failed() for id in ids})


def heal(scene):
    scene.destination.script = lambda request: request.apply()


@pytest.mark.parametrize("weight", [1, 9])
@pytest.mark.parametrize("dependant_first", [True, False])
@pytest.mark.parametrize("restart", [True, False])
def test_a_dependant_goes_after_its_prerequisite_whichever_comes_first(weight, dependant_first, restart):
    scene = Scene(HEAVY)
    items = [{"id": "base", "weight": weight}, {"id": "top", "depends_on": ("base",)}]
    for fields in reversed(items) if dependant_first else items:
        scene.send(**fields)
        if restart:
            scene.run(2)
            scene.kill_and_restart()
    scene.finish()
    assert scene.sent == [["base"], ["top"]]


def test_failed_missing_and_circular_prerequisites_each_name_the_cause():
    scene = Scene(IMPATIENT, script=failing("bad"))
    scene.send("bad")
    for id, needs in [("a", "bad"), ("b", "a"), ("c", "ghost"), ("d", "e"), ("e", "d"), ("f", "f")]:
        scene.send(id, depends_on=(needs,))
    scene.finish()
    assert scene.fates == ["refused", *["prerequisite_failed"] * 2, "prerequisite_missing", *["cycle"] * 3]
    assert "'ghost'" in scene.outcome("c").error.message
    assert scene.order == ["bad"]


def test_a_prerequisite_that_came_while_the_worker_was_frozen_is_not_missing():
    scene = Scene(IMPATIENT)
    scene.send("top", depends_on=("base",))
    scene.run(1)
    scene.light.freeze(8)
    scene.run(3.9)
    scene.broker.timings.hop = 0.2
    scene.send("base")
    scene.finish()
    assert scene.statuses == {"succeeded": 2}


def test_a_long_chain_of_prerequisites_fails_without_recursion():
    scene = Scene(script=failing("i0"))
    scene.send("i0")
    for number in range(1, 3000):
        scene.send(f"i{number}", depends_on=(f"i{number - 1}",))
    scene.finish()
    assert scene.statuses == {"failed": 1, "skipped": 2999}


def test_a_prerequisite_inherits_the_urgency_of_what_waits_on_it():
    scene = Scene("[destination]\nconcurrency = 1\n[batch]\nmax_items = 1")
    scene.send_many(20)
    scene.send("middle", depends_on=("i19",))
    scene.send("urgent", depends_on=("middle",), priority=100)
    scene.finish()
    assert scene.order.index("urgent") <= 5


def test_a_prerequisite_deep_in_a_parked_backlog_is_fetched_early():
    scene = Scene(TINY + "[destination]\nconcurrency = 1")
    scene.send("top", depends_on=("i4000",), priority=100)
    scene.send_many(5000)
    scene.finish()
    assert scene.order.index("top") < 1000


def test_a_missing_prerequisite_is_given_up_although_the_tenant_stays_parked():
    scene = Scene(IMPATIENT + "[tenants.t]\nmax_backlog = 10", fixed=1)
    scene.send("top", depends_on=("ghost",))
    scene.send_many(500)
    scene.run(8)
    assert scene.outcome("top").error.code == "prerequisite_missing"


def test_a_prerequisite_beyond_the_read_ahead_is_named_as_such():
    scene = Scene(IMPATIENT + TINY + "read_ahead = 100")
    scene.send_many(3000, depends_on=("last",))
    scene.send("last")
    scene.finish()
    assert scene.fates[0] == "beyond_read_ahead"
    assert scene.fates[-2:] == ["succeeded"] * 2


def test_a_small_item_never_overtakes_a_heavy_one_with_its_order_key():
    scene = Scene(HEAVY, latency=lambda request: request.weight)
    scene.send("large", weight=20, order_key="k")
    scene.send("small", order_key="k", priority=100)
    scene.send("free")
    scene.run(5)
    scene.kill_and_restart()
    scene.finish()
    assert [outcome.id for outcome in scene.outcomes] == ["free", "large", "small"]


def test_an_urgent_item_takes_its_parked_predecessors_along():
    scene = Scene(TINY + "[destination]\nconcurrency = 1")
    scene.send_many(3000)
    scene.send("first", order_key="k")
    scene.send("urgent", order_key="k", priority=100)
    scene.finish()
    assert scene.order.index("first") < scene.order.index("urgent") < 1500


def stopped_key():
    scene = Scene(script=failing("i1"))
    scene.send_many(4, order_key="k")
    scene.finish_and_crash()
    scene.send("later", order_key="k")
    scene.drain()
    assert scene.fates == ["succeeded", "refused", *["order_stopped"] * 3]
    heal(scene)
    return scene


def test_a_redrive_brings_back_a_stopped_key_in_order_and_ahead_of_newer_items():
    scene = stopped_key()
    assert scene.operator.redrive(lambda letter: letter.id == "i1") == 4
    scene.run(0.04)
    scene.send("newest", order_key="k")
    scene.finish()
    assert scene.order == ["i0", "i1", "i1", "i2", "i3", "later", "newest"]


def test_a_redriven_item_never_overtakes_a_parked_earlier_one_of_its_key():
    scene = Scene("[tenants.t]\nmax_backlog = 4")
    scene.operator.hold("t")
    scene.send_many(2)
    scene.send("first", order_key="k")
    scene.send("second", order_key="k", class_="new")
    scene.run(1)
    scene.stop()
    scene.policies["light"] = lane_policy(topology_of("[tenants.t]\nmax_backlog = 1\n[classes.new]"), "light")
    scene.start()
    scene.operator.redrive()
    scene.run(1)
    scene.operator.hold("t", held=False)
    scene.drain()
    scene.operator.redrive()
    scene.finish()
    assert scene.fates[3:] == ["unknown_class", "order_stopped", "succeeded"]
    assert scene.order[2:] == ["first", "second"]


def test_a_released_key_goes_on_without_its_dead_letters():
    scene = stopped_key()
    scene.operator.release_key("t", "k")
    scene.send("newest", order_key="k")
    scene.finish()
    assert scene.order == ["i0", "i1", "newest"]


def test_a_key_goes_on_after_a_failure_where_the_topology_says_so():
    scene = Scene('[readiness]\non_order_failure = "continue"', script=failing("i1"))
    scene.send_many(3, order_key="k")
    scene.finish()
    assert scene.fates == ["succeeded", "refused", "succeeded"]


def test_a_redrive_brings_back_what_depended_on_the_item():
    scene = Scene(script=failing("base"))
    scene.send("top", depends_on=("base",))
    scene.send("base")
    scene.drain()
    heal(scene)
    scene.operator.redrive(lambda letter: letter.id == "base")
    scene.finish()
    assert scene.fates == ["prerequisite_failed", "refused", "succeeded", "succeeded"]


def test_a_dependant_redriven_without_its_failed_prerequisite_is_soon_skipped_again():
    scene = Scene(script=failing("base"))
    scene.send("base")
    scene.send("top", depends_on=("base",))
    scene.drain()
    scene.operator.redrive(lambda letter: letter.id == "top")
    scene.finish(within=3)
    assert scene.fates == ["refused", "prerequisite_failed", "prerequisite_failed"]


def test_a_unit_waits_for_its_last_member_and_travels_in_one_batch():
    scene = Scene("[batch]\nmax_items = 4")
    scene.send_many(2, "part", unit="u", unit_size=3)
    scene.run(5)
    scene.kill_and_restart()
    scene.send_many(3)
    scene.send("part2", unit="u", unit_size=3)
    scene.finish()
    assert [ids[:3] for ids in scene.sent if "part2" in ids] == [["part0", "part1", "part2"]]


def test_a_unit_too_big_for_a_batch_goes_to_the_heavy_lane_whole():
    scene = Scene("[batch]\nmax_items = 4")
    scene.send_many(6, unit="u", unit_size=6)
    scene.finish()
    assert [(call.lane, len(call.items)) for call in scene.calls] == [("heavy", 6)]


def test_a_unit_of_the_largest_size_and_a_long_chain_in_reverse_are_taken_in():
    scene = Scene()
    scene.send_many(MAX_UNIT_SIZE, "part", unit="u", unit_size=MAX_UNIT_SIZE)
    for number in range(2000):
        scene.send(f"i{number}", depends_on=(f"i{number + 1}",))
    scene.send("i2000", expires=0)
    scene.finish()
    assert scene.statuses == {"succeeded": MAX_UNIT_SIZE, "skipped": 2000, "expired": 1}


def test_a_cycle_that_a_superseded_prerequisite_leaves_behind_is_found():
    scene = Scene("[readiness]\nsupersede = true")
    scene.send("base", "old")
    scene.send("top", depends_on=("base",), order_key="k")
    scene.send("base", "new", order_key="k")
    scene.finish(within=5)
    assert scene.fates == ["superseded", "cycle", "cycle"]


def test_each_member_of_a_partly_confirmed_unit_tells_its_own_truth():
    scene = Scene(script=lambda request: request.apply({"i1": Failed(), "i2": Retry(), "i3": Unknown()}))
    scene.send_many(4, unit="u", unit_size=4)
    scene.finish()
    assert [scene.outcome(f"i{n}").status for n in range(4)] == ["succeeded", "failed", "failed", "uncertain"]
    assert scene.fates == ["unit_failed"] * 4


def test_a_unit_sent_again_needs_only_the_members_that_did_not_succeed():
    scene = Scene(script=failing("i1"))
    scene.send_many(3, unit="u", unit_size=3)
    scene.drain()
    heal(scene)
    scene.send_many(3, unit="u", unit_size=3)
    scene.finish(within=5)
    assert scene.sent[1:] == [["i1"]]


def test_incomplete_and_mismatched_units_name_the_cause():
    scene = Scene(IMPATIENT)
    scene.send_many(2, "few", unit="u", unit_size=3)
    scene.send("one", unit="v", unit_size=2)
    scene.send("other", unit="v", unit_size=2, scope="elsewhere")
    scene.finish()
    assert scene.fates == ["unit_incomplete", "unit_incomplete", "unit_failed", "unit_mismatch"]
    assert not scene.calls
