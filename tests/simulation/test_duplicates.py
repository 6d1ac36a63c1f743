import pytest

from batchgate.core.replies import Failed
from batchgate.records.state import KnownPage
from tests.simulation.scene import Scene


@pytest.mark.parametrize("weight", [1, 9])
@pytest.mark.parametrize("between", [lambda scene: None, Scene.finish, Scene.finish_and_crash])
def test_a_repeat_is_a_duplicate_in_both_lanes_and_across_restarts(weight, between):
    scene = Scene("[heavy]\nmin_weight = 8")
    scene.send("x", weight=weight)
    between(scene)
    scene.send("x", weight=weight)
    scene.finish()
    assert (scene.fates, scene.order) == (["succeeded", "duplicate"], ["x"])


@pytest.mark.parametrize("between", [lambda scene: None, Scene.finish_and_crash])
def test_a_return_to_an_earlier_payload_is_an_update(between):
    scene = Scene()
    for payload in "aba":
        scene.send("x", payload)
        between(scene)
    scene.finish()
    assert [call.items[0].offset for call in scene.calls] == [0, 1, 2]


def test_a_version_is_sent_once_and_cannot_change_its_payload():
    scene = Scene()
    scene.send("x", {"a": 1, "b": 2}, version=1)
    scene.send("x", "newer", version=2)
    scene.finish_and_crash()
    scene.send("x", {"b": 2, "a": 1}, version=1)
    scene.send("x", "different", version=1)
    scene.finish()
    assert scene.fates == ["succeeded", "succeeded", "duplicate", "version_conflict"]


def test_tenants_do_not_share_ids():
    scene = Scene()
    scene.send("x", tenant="a")
    scene.send("x", tenant="b")
    scene.finish()
    assert scene.statuses == {"succeeded": 2}


def test_a_failed_item_may_be_sent_again():
    scene = Scene(script=lambda request: request.apply({"x": Failed()} if len(scene.calls) == 1 else {}))
    scene.send("x", version=1)
    scene.finish_and_crash()
    scene.send("x", version=1)
    scene.finish()
    assert scene.fates == ["refused", "succeeded"]


@pytest.mark.parametrize(("newer", "fate"), [(99, "duplicate"), (220, "succeeded")])
@pytest.mark.parametrize("older", [0, 55, 99])
def test_an_id_is_remembered_for_the_stated_count_and_not_twice_that(older, newer, fate):
    scene = Scene("[duplicates]\nmax_ids = 100")
    for id in [*(f"older{number}" for number in range(older)), "x", *(f"newer{number}" for number in range(newer))]:
        scene.send(id)
        scene.drain()
    scene.kill_and_restart()
    scene.send("x")
    scene.finish()
    assert scene.fates[-1] == fate
    assert len(scene.stored().named(KnownPage)) <= 6


@pytest.mark.parametrize(("later", "fate"), [(55, "duplicate"), (135, "succeeded")])
def test_an_id_is_remembered_for_the_stated_time_and_not_twice_that(later, fate):
    scene = Scene('[duplicates]\nmax_age = "1m"')
    scene.run(40)
    scene.send("x")
    for second in range(later):
        scene.send(f"other{second}")
        scene.run(1)
    scene.kill_and_restart()
    scene.send("x")
    scene.finish()
    assert scene.fates[-1] == fate
