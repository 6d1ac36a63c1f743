import pytest

from batchgate.core.replies import Lost, Unavailable
from batchgate.core.traits import Traits
from tests.simulation.scene import Scene

SHAPES = {
    "overhead dominates": lambda items: 0.2 + 0.002 * items,
    "slower for each item past a knee": lambda items: 0.1 + 0.002 * items + 0.0004 * items**2,
    "a cliff where a cache overflows": lambda items: 0.1 + 0.005 * items * (5 if items > 30 else 1),
}
SLOTS = 2


def scene_with(batch, shape, items=25_000, **destination):
    scene = Scene(
        f"[destination]\nidempotent = true\nconcurrency = {SLOTS}\n[batch]\n{batch}",
        latency=lambda request: shape(len(request.items)),
        **destination,
    )
    scene.send_many(items)
    return scene


def limits(scene):
    return [change["limit"] for change in scene.noticed("batch_size_changed")]


@pytest.mark.parametrize("name", SHAPES)
def test_the_size_settles_within_a_tenth_of_the_best_fixed_one(name):
    shape = SHAPES[name]
    scene = scene_with("min_items = 1\nmax_items = 100", shape)
    scene.finish()
    late = scene.calls[len(scene.calls) * 3 // 4 : -2 * SLOTS]
    rate = sum(len(call.items) for call in late) / (late[-1].ended_at - late[0].ended_at)
    assert rate > 0.9 * max(SLOTS * items / shape(items) for items in range(1, 101))
    sizes = limits(scene)
    turns = sum((b - a) * (c - b) < 0 for a, b, c in zip(sizes, sizes[1:], sizes[2:], strict=False))
    assert turns <= 3


def test_a_bad_moment_just_before_a_cliff_does_not_strand_the_size_beyond_it():
    def shape(items):
        disturbed = items == 26 and 34 not in limits(scene)
        return SHAPES["a cliff where a cache overflows"](items) * (4 if disturbed else 1)

    scene = scene_with("min_items = 1\nmax_items = 100", shape, items=8000)
    scene.finish()
    assert limits(scene)[-1] in {20, 26}


def test_a_concurrency_that_saws_against_a_short_queue_does_not_mislead_the_size():
    def shape(items):
        return 0.03 + 0.0005 * items + 0.0001 * items**2

    for slots in (3, 4, 5):
        scene = Scene("[batch]\nmin_items = 1", latency=lambda r: shape(len(r.items)), slots=slots, max_queue=slots)
        scene.send_many(4200 * slots)
        scene.run(12)
        settled = len(scene.outcomes)
        scene.run(4)
        assert (len(scene.outcomes) - settled) / 4 > 0.9 * slots * 17 / shape(17)


@pytest.mark.parametrize("spell", ["slow", "throttled"])
def test_the_size_comes_back_soon_after_a_bad_spell(spell):
    scene = scene_with("min_items = 1\nmax_items = 50", SHAPES["overhead dominates"], items=40_000)
    healthy = scene.destination.latency
    scene.run_until(lambda: 50 in limits(scene))
    if spell == "slow":
        scene.destination.latency = lambda request: 8 * healthy(request)
    else:
        scene.destination.door = lambda request: Unavailable("slow down", "throttled", retry_after=1)
    scene.run(200)
    scene.destination.latency, scene.destination.door = healthy, None
    scene.run(40)
    assert limits(scene)[-1] == 50


def test_the_size_follows_a_destination_that_comes_to_favour_smaller_batches():
    scene = scene_with("min_items = 1\nmax_items = 20", lambda items: 0.05 + 0.0025 * items, items=60_000)
    scene.run_until(lambda: 20 in limits(scene))
    scene.run(10)
    # As fast as ever at the present size.
    scene.destination.latency = lambda request: 0.001 + 0.00025 * len(request.items) ** 2
    scene.run_until(lambda: limits(scene)[-1] < 8, 100)
    assert "trial" in {change["reason"] for change in scene.noticed("batch_size_changed")}


def test_the_size_is_fixed_without_a_floor():
    scene = scene_with("max_items = 40", SHAPES["a cliff where a cache overflows"], items=2000)
    scene.finish()
    assert limits(scene) == []
    assert {len(ids) for ids in scene.sent} == {40}


def test_pressure_from_downstream_shrinks_batches_down_to_the_floor_and_no_further():
    scene = scene_with("min_items = 20\nmax_items = 50", SHAPES["overhead dominates"], items=8000)
    scene.run_until(lambda: 50 in limits(scene))
    scene.light.engine.press("lag", 1.0, scene.now)
    scene.finish()
    assert scene.noticed("batch_size_changed")[-1] == {"item_class": "default", "limit": 20, "reason": "pressure"}


def test_batches_that_keep_failing_get_smaller():
    scene = scene_with(
        "min_items = 2\nmax_items = 100",
        SHAPES["overhead dominates"],
        items=6000,
        script=lambda request: Lost("too much") if len(request.items) > 20 else request.apply(),
    )
    scene.finish()
    assert scene.statuses == {"succeeded": 6000}
    assert sum(len(ids) > 20 for ids in scene.sent) < len(scene.sent) / 5


def with_heavier_items(scene):
    return {"weight": 5}


def with_items_near_the_context_limit(scene):
    return {"weight": 20}


def with_deadlines_out_of_reach(scene):
    return {"deadline": 1000 * (scene.now + 0.1)}


def with_deadlines_that_are_only_just_met(scene):
    return {"deadline": 1000 * (scene.now + 0.34)}


def with_payloads_that_fill_memory(scene):
    scene.light.engine.context.memory_limit = 60_000
    return {"payload": "x" * 300}


def with_a_slow_destination(scene):
    scene.destination.latency = lambda _: 0.6
    return {}


def with_a_destination_that_turns_calls_away(scene):
    scene.destination.door = lambda _: Unavailable("not now", "throttled", 0.01)
    return {}


@pytest.mark.parametrize(
    ("reason", "trouble"),
    [
        ("heavy_items", with_heavier_items),
        ("context_limit", with_items_near_the_context_limit),
        ("deadlines", with_deadlines_out_of_reach),
        ("deadlines", with_deadlines_that_are_only_just_met),
        ("memory", with_payloads_that_fill_memory),
        ("latency", with_a_slow_destination),
        ("degraded", with_a_destination_that_turns_calls_away),
    ],
)
def test_each_kind_of_trouble_shrinks_batches_under_its_own_name(reason, trouble):
    batch = 'min_items = 10\nmax_items = 50\n[backpressure]\ntarget_latency = "500ms"'
    scene = scene_with(batch, SHAPES["overhead dominates"], items=3000, traits=Traits(max_weight=1000))
    scene.drain()
    grown = len(limits(scene))
    assert limits(scene)[-1] == 50
    for wave in range(30):
        scene.send_many(50, prefix=f"w{wave}-", **trouble(scene))
        scene.run(1)
    first = scene.noticed("batch_size_changed")[grown]
    assert (first["reason"], first["limit"] < 50) == (reason, True)
    if trouble is with_deadlines_that_are_only_just_met:
        assert [outcome.deadline_met for outcome in scene.outcomes[3000:3400]] == [True] * 400
