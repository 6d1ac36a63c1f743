from msgspec.structs import replace

from batchgate.core.latency import LatencyModel
from batchgate.core.replies import Unavailable
from tests.simulation.scene import Scene

SETTINGS = "[destination]\nconcurrency = 60\n[batch]\nmax_items = 2\n[backpressure]\n"


def limit(scene):
    return scene.light.engine.routes["default"].controller.limit


def brown_out(settings):
    scene = Scene(SETTINGS + settings, fixed=0.1, slots=60, max_queue=12)
    scene.send_many(14_000)
    scene.run(3)
    scene.destination.slots = 6
    scene.run(20)
    scene.destination.slots = 60
    scene.run(5)
    recovered = limit(scene)
    scene.finish()
    assert scene.statuses == {"succeeded": 14_000}
    return sum(event.result == "unavailable" for event in scene.batches), recovered


def test_a_brownout_lowers_the_concurrency_which_comes_back_afterwards():
    (refused, recovered), (refused_if_fixed, _) = brown_out(""), brown_out("adaptive = false")
    assert 14 * refused <= refused_if_fixed
    assert recovered == 60


def test_a_destination_with_no_queue_is_kept_busy_while_more_calls_are_tried():
    scene = Scene("[batch]\nmax_items = 1", fixed=0.1, slots=6, max_queue=0)
    scene.send_many(2000)
    scene.run(5)
    done, changes = len(scene.outcomes), len(scene.noticed("concurrency_changed"))
    scene.run(20)
    assert {change["limit"] for change in scene.noticed("concurrency_changed")[changes:]} == {6, 7}
    assert len(scene.outcomes) - done > 0.93 * 20 * 60


def test_big_batches_are_not_taken_for_a_slow_destination():
    scene = Scene("[batch]\nmax_items = 1", fixed=0.02, per_weight=0.01)
    for number in range(400):
        scene.send(f"i{number}", weight=1 if number % 100 < 50 else 200)
        scene.run(0.2)
    scene.finish()
    assert scene.noticed("concurrency_changed") == []


def test_a_target_that_even_one_call_misses_does_not_strangle_the_destination():
    scene = Scene('[batch]\nmax_items = 1\n[backpressure]\ntarget_latency = "50ms"', fixed=0.2)
    scene.send_many(2000)
    scene.run(20)
    assert limit(scene) == 16


def test_pressure_in_replies_slows_the_calls_until_it_is_gone():
    pressure = 0.75
    scene = Scene("[batch]\nmax_items = 1", script=lambda request: replace(request.apply(), pressure=pressure))
    scene.send_many(1000)
    scene.run(2)
    assert limit(scene) == 4
    pressure = None
    scene.run(1)
    assert limit(scene) == 16


def test_taking_in_too_many_bytes_lowers_the_concurrency():
    scene = Scene('[batch]\nmax_items = 1\n[backpressure]\nmax_intake = "100KB"')
    for number in range(300):
        scene.send(f"i{number}", "x" * 5000)
        scene.run(0.01)
    assert limit(scene) < 8
    assert {change["reason"] for change in scene.noticed("concurrency_changed")} >= {"intake"}
    scene.finish()
    scene.send_many(300, "small")
    scene.run(5)
    assert limit(scene) == 16


def test_one_tenants_throttling_leaves_the_others_their_concurrency():
    throttle = Unavailable("slow down", "throttled", retry_after=1)
    scene = Scene(
        '[destination]\naccount = "tenant"\n[batch]\nmax_items = 1',
        door=lambda request: throttle if request.tenant == "greedy" else None,
    )
    scene.send_many(100, tenant="greedy")
    scene.send_many(300, tenant="modest")
    scene.run(3)
    assert scene.statuses == {"succeeded": 300}
    assert limit(scene) == 16


def test_the_latency_model_finds_the_fixed_and_the_variable_part():
    model = LatencyModel()
    for weight in (10, 50, 100, 20) * 10:
        model.learn(weight, 0.05 + 0.002 * weight)
    assert (round(model.fixed, 6), round(model.per_weight, 6)) == (0.05, 0.002)
