import pytest

from batchgate.core.replies import Refused
from batchgate.core.traits import Appraisal, Traits
from batchgate.records.status import error
from tests.simulation.scene import Scene


def reasons(scene):
    return [(event.close_reason, event.items) for event in scene.batches]


def test_a_window_closes_on_time_with_no_further_input():
    scene = Scene('[batch]\nmax_wait = "2s"')
    scene.send_many(3)
    sent_at = scene.now
    scene.finish()
    assert reasons(scene) == [("time", 3)]
    assert scene.calls[0].at - sent_at == pytest.approx(2, abs=0.05)


def test_a_window_closes_on_time_while_reading_is_paused():
    scene = Scene('[batch]\nmax_wait = "2s"')
    scene.send_many(3)
    scene.run(0.1)
    scene.light.engine.pauses.imposed.add("registry")
    scene.finish(within=3)
    assert not scene.light.reading
    assert reasons(scene) == [("time", 3)]


def test_each_window_is_timed_from_its_own_first_item():
    scene = Scene('[batch]\nmax_wait = "2s"')
    scene.run(10)
    for number in range(35):
        scene.send(f"i{number}")
        scene.run(0.3)
    scene.finish()
    assert reasons(scene) == [("time", 7)] * 5
    assert [event.first_item_wait for event in scene.batches] == pytest.approx([2] * 5, abs=0.01)


@pytest.mark.parametrize(
    ("limit", "fields", "expected"),
    [
        ("max_items = 4", {}, [("count", 4), ("count", 4), ("time", 2)]),
        ("max_weight = 1", {"weight": 0.25}, [("weight", 4), ("weight", 4), ("time", 2)]),
        ('max_bytes = "1KB"', {"payload": "x" * 220}, [("bytes", 4), ("bytes", 4), ("time", 2)]),
    ],
)
def test_the_first_limit_reached_closes_the_batch(limit, fields, expected):
    scene = Scene(f"[batch]\n{limit}")
    scene.send_many(10, **fields)
    scene.finish()
    assert reasons(scene) == expected


def test_bytes_are_counted_as_the_request_will_be_sent():
    traits = Traits(envelope_bytes=100, appraise=lambda item: Appraisal(6 * len(item.payload)))
    scene = Scene('[batch]\nmax_bytes = "1KB"', traits=traits)
    scene.send_many(9, payload="x" * 48)
    scene.send("large", "x" * 200)
    scene.finish()
    assert [event.items for event in scene.batches if event.lane == "light"] == [2, 2, 2, 2, 1]
    assert scene.outcome("large").lane == "heavy"


def test_a_batch_refused_for_its_size_is_split_and_only_an_item_too_large_alone_fails():
    def script(request):
        return Refused("too large", "too_large") if request.call.bytes > 500 else request.apply()

    scene = Scene(script=script)
    scene.send_many(16, payload="x" * 100)
    scene.send("large", "x" * 600)
    scene.finish()
    assert scene.fates == ["succeeded"] * 16 + ["too_large"]


def test_a_closed_batch_goes_on_filling_while_it_waits_for_a_slot():
    scene = Scene('[destination]\nconcurrency = 1\n[batch]\nmax_wait = "10ms"', fixed=1)
    for number in range(10):
        scene.send(f"i{number}")
        scene.run(0.1)
    scene.finish()
    assert [len(ids) for ids in scene.sent] == [1, 9]


def test_items_that_have_waited_their_turn_do_not_each_wait_for_a_window_too():
    scene = Scene('[batch]\nmax_wait = "2s"')
    for key in "kl":
        scene.send_many(10, key, order_key=key)
    scene.finish(within=3)
    assert scene.sent == [[f"k{number}", f"l{number}"] for number in range(10)]


def test_tenants_classes_and_scopes_never_share_a_batch():
    scene = Scene("[classes.other]")
    for number, fields in enumerate([{}, {"tenant": "u"}, {"class_": "other"}, {"scope": "eu"}] * 2):
        scene.send(f"i{number}", **fields)
    scene.finish()
    assert sorted(scene.sent) == [["i0", "i4"], ["i1", "i5"], ["i2", "i6"], ["i3", "i7"]]


def test_heavy_items_are_diverted_and_keep_their_source_offset():
    scene = Scene('[heavy]\nmin_weight = 8\nmin_bytes = "1KB"\n[classes.files]\nlane = "heavy"')
    scene.send("light")
    scene.send("weighty", weight=8)
    scene.send("large", "x" * 1000)
    scene.send("classed", class_="files")
    scene.finish()
    places = {outcome.id: (outcome.lane, outcome.source.offset) for outcome in scene.outcomes}
    assert places == {"light": ("light", 0), "weighty": ("heavy", 1), "large": ("heavy", 2), "classed": ("heavy", 3)}


def test_an_item_too_long_for_the_light_model_is_left_to_the_heavy_lane_if_it_is_heavy():
    def appraise(item):
        return Appraisal(10, len(item.payload), error("too_large", "Too long.") if len(item.payload) > 10 else None)

    scene = Scene("[heavy]\nmin_weight = 50", traits=Traits(appraise=appraise), started=False)
    scene.start()
    scene.destination.traits = Traits()
    scene.start(lane="heavy")
    scene.send("long", "x" * 20)
    scene.send("longer", "x" * 60)
    scene.finish()
    assert scene.fates == ["too_large", "succeeded"]


def test_a_bad_record_is_rejected_alone():
    scene = Scene()
    scene.send("before")
    scene.publish("t", b"not JSON")
    scene.send("lost", class_="nowhere")
    scene.send("after")
    scene.finish()
    assert scene.fates == ["succeeded", "unreadable", "unknown_class", "succeeded"]
    assert len(scene.broker.dead[0].messages) == 2


@pytest.mark.parametrize(("tables", "sizes"), [("", [1, 2, 4, 4]), ("[batch]\nmax_weight = 2000", [11])])
def test_a_destination_s_best_weight_closes_batches_but_diverts_nothing(tables, sizes):
    scene = Scene(tables, traits=Traits(best_weight=400))
    scene.send_many(10, weight=100)
    scene.send("long", weight=900)
    scene.finish()
    assert sorted(map(len, scene.sent)) == sizes
    assert {outcome.lane for outcome in scene.outcomes} == {"light"}


def test_a_large_payload_is_diverted_even_if_little_of_it_is_sent():
    scene = Scene('[heavy]\nmin_bytes = "1KB"', traits=Traits(appraise=lambda item: Appraisal(10)))
    scene.send("large", "x" * 2000)
    scene.send("small")
    scene.finish()
    assert [scene.outcome(name).lane for name in ("large", "small")] == ["heavy", "light"]
