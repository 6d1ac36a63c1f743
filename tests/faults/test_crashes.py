"""Workers that die with no warning."""

import random
import time
from collections import Counter

import psutil
import pytest

from tests.faults.rig import HEAVY, SAFE
from tests.faults.witnesses import worker_of


def statuses(rig, wanted):
    places = {each.place for each in rig.inputs if wanted(each.item)}
    return Counter(ending.status for ending in rig.endings if ending.place in places)


def test_kills_at_random_instants_lose_and_repeat_nothing_in_either_lane(make_rig):
    rig = make_rig('[readiness]\non_order_failure = "continue"', partitions=3)
    chance = random.Random(3)
    rig.destination.react = lambda call: time.sleep(0.01)
    workers = {lane: rig.start("a", lane) for lane in ("light", "heavy")}
    with rig.traffic({}, SAFE, HEAVY, SAFE | HEAVY, {"order_key": "k"}):
        for lane in ("light", "heavy") * 3:
            rig.wait_for_calls(workers[lane], chance.randint(5, 40))
            rig.kill(workers[lane])
            workers[lane] = rig.start("a", lane)

    assert rig.finish().keys() <= {"succeeded", "uncertain"}
    assert statuses(rig, lambda item: item.class_ == "safe").keys() == {"succeeded"}
    assert {call.lane for call in rig.destination.seen} == {"light", "heavy"}


@pytest.mark.parametrize(("kind", "status", "sends"), [({}, "uncertain", 1), (SAFE, "succeeded", 2)])
def test_the_committed_offset_never_passes_an_item_in_a_call(make_rig, kind, status, sends):
    rig = make_rig("[batch]\nmax_items = 1\n[backpressure]\nadaptive = false")
    held, *others = rig.publish(10, **kind)
    release = rig.hold(held)
    worker = rig.start()
    rig.wait_for_outcomes(9)
    assert rig.committed() == 0

    rig.kill(worker)
    release.set()
    rig.start()
    rig.finish()

    assert [ending.status for ending in rig.endings] == ["succeeded"] * 9 + [status]
    assert rig.destination.sends() == {held: sends} | dict.fromkeys(others, 1)
    assert rig.committed() == 10


def test_an_item_that_kills_its_worker_becomes_a_dead_letter(make_rig):
    rig = make_rig()
    killer = rig.publish(20, **SAFE)[7]
    deaths = []

    def kill_the_caller(call):
        if killer in call.ids:
            rig.kill(next(worker for worker in rig.running if worker.label == worker_of(call)))
            deaths.append(call.ids)
            return call.ids
        return None

    rig.destination.react = kill_the_caller
    while len(rig.endings) < 20:
        before = len(deaths)
        assert before < 8, "a crash loop"
        rig.start()
        rig.wait(lambda before=before: len(deaths) > before or len(rig.endings) == 20, "a death or the end")

    assert rig.finish() == {"succeeded": 19, "failed": 1}
    assert [(ending.offset, ending.code) for ending in rig.endings if ending.code] == [(7, "worker_killed")]
    assert deaths[-1] == [killer]
    assert len(rig.project.read(rig.names.dead)) == 1


def test_what_finished_among_many_stuck_items_stays_finished_after_a_kill(make_rig):
    rig = make_rig('[retry]\nmax_attempts = 1000\nbackoff = "10m"\nmax_backoff = "10m"')
    ids = rig.publish(40_000, **SAFE)
    # Scattered like this, they are far more than a commit's metadata could name.
    stuck = {ids[0], *random.Random(1).sample(ids, 20_000)}
    rig.destination.react = lambda call: stuck
    worker = rig.start()
    rig.wait_for_outcomes(len(ids) - len(stuck))
    assert rig.committed() == 0

    rig.kill(worker)
    rig.destination.react = lambda call: None
    rig.start()
    rig.finish_unharmed()

    assert rig.committed() == len(ids)


def test_the_heavy_lane_is_started_again_when_it_dies_and_never_outlives_its_parent(make_rig):
    rig = make_rig()
    worker = rig.start(lane=None)

    def heavy_lane_at_work():
        rig.publish(1, **SAFE | HEAVY)
        rig.wait_for_all()
        (child,) = psutil.Process(worker.pid).children()
        return child

    heavy_lane_at_work().kill()
    child = heavy_lane_at_work()
    rig.let_go(worker).kill()
    rig.wait(lambda: has_ended(child), "the heavy lane to follow its parent")
    assert rig.finish().keys() == {"succeeded"}


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
