from bisect import bisect_left

import pytest

from batchgate.core.replies import Answered
from batchgate.simulate import Timings
from tests.simulation.scene import Scene

ALONE = "[batch]\nmax_items = 1\n"


def busiest(calls, seconds):
    times = sorted(call.at for call in calls)
    return max(bisect_left(times, at + seconds) - place for place, at in enumerate(times))


def rate(calls):
    return (len(calls) - 1) / (calls[-1].at - calls[0].at)


def test_a_budget_holds_over_all_workers_and_both_lanes_and_is_used_up():
    scene = Scene(ALONE + '[budget]\nrequests = "20/s"\n[heavy]\nmin_weight = 8', partitions=3)
    scene.start_both("b")
    scene.start_both("c")
    scene.run(1)
    for partition in range(3):
        scene.send_many(100, tenant=f"t{partition}", partition=partition)
        scene.send_many(30, "heavy", tenant=f"t{partition}", partition=partition, weight=9)
    scene.finish()
    assert busiest(scene.calls, 1) <= 22
    assert rate(scene.calls) == pytest.approx(20, rel=0.03)


def test_the_one_worker_with_work_gets_the_whole_budget():
    scene = Scene('[batch]\nmax_items = 10\n[budget]\nitems = "100/s"', partitions=2)
    scene.start("b")
    scene.send_many(1000)
    scene.finish()
    assert rate(scene.calls) == pytest.approx(10, rel=0.03)


def test_restarts_do_not_refill_a_budget():
    scene = Scene(ALONE + '[budget]\nrequests = "60/min"\nburst = 0.25')
    scene.send_many(100)
    for _ in range(10):
        scene.run(3)
        scene.restart()
    assert 35 <= len(scene.calls) <= 15 + 30 + 2
    scene.finish()


def test_a_tenant_over_its_own_budget_holds_up_no_other():
    scene = Scene(ALONE + '[destination]\nconcurrency = 2\n[tenants.slow.budget]\nrequests = "1/s"', fixed=0.01)
    scene.send_many(20, tenant="slow")
    scene.send_many(50, tenant="free")
    scene.run(1.5)
    assert sum(outcome.tenant == "free" for outcome in scene.outcomes) == 50
    scene.finish()
    assert rate([call for call in scene.calls if call.tenant == "slow"]) == pytest.approx(1, rel=0.02)


def test_a_budget_of_weight_follows_the_weight_that_calls_really_have():
    scene = Scene(ALONE + '[budget]\nweight = "100/s"', script=lambda request: Answered(request.apply().verdicts, 10))
    scene.send_many(300)
    scene.finish()
    assert rate(scene.calls) == pytest.approx(10, rel=0.05)


def test_calls_that_a_slow_transaction_has_held_up_do_not_go_in_a_burst():
    scene = Scene(ALONE + '[budget]\nrequests = "10/s"')
    scene.send_many(80)
    scene.run(2)
    usual, scene.broker.timings.commit = scene.broker.timings.commit, 1.5
    scene.run(0.2)
    scene.broker.timings.commit = usual
    scene.finish()
    assert busiest(scene.calls, 1) <= 13


def test_a_broker_that_is_always_slow_costs_none_of_the_budget():
    scene = Scene(ALONE + '[budget]\nrequests = "10/s"', timings=Timings(commit=0.2))
    scene.send_many(300)
    scene.finish()
    assert rate(scene.calls[50:]) == pytest.approx(10, rel=0.03)
