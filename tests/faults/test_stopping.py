"""Workers that are asked to stop."""

import time

from tests.faults.rig import HEAVY, SAFE


def test_a_rolling_restart_under_load_leaves_nothing_uncertain_or_repeated(make_rig):
    rig = make_rig(partitions=4)
    rig.destination.react = lambda call: time.sleep(0.02)
    workers = [rig.start(name, lane=None) for name in "ab"]
    with rig.traffic({}, SAFE, HEAVY, {"order_key": "k"}):
        for worker in workers:
            rig.wait_for_owners("a", "b")
            rig.wait_for_calls(worker, 10)
            rig.stop(worker)
            rig.wait_for_calls(rig.start(worker.instance, lane=None))

    rig.finish_unharmed()


def test_a_stop_waits_for_calls_and_not_for_an_open_batch(make_rig):
    rig = make_rig('[batch]\nmax_items = 2\nmax_wait = "1h"')
    calling = rig.publish(2)
    (waiting,) = rig.publish(1, "other")
    release = rig.hold(*calling)
    worker = rig.start()
    rig.wait_for_sends(*calling)

    rig.let_go(worker).terminate()
    rig.wait(lambda: "stopping" in worker.output(), "the worker to begin its stop")
    release.set()
    rig.stop(worker)
    rig.wait_for_outcomes(2)
    assert waiting not in rig.destination.sends()
    assert rig.checkpoint().clean

    rig.publish(1, "other")
    rig.start()
    rig.finish_unharmed()


def test_a_stop_gives_up_on_a_hung_call_after_the_drain_time(make_rig):
    rig = make_rig('[worker]\ndrain = "200ms"\n[backpressure]\nadaptive = false')
    hung = [*rig.publish(1), *rig.publish(1, **SAFE)]
    release = rig.hold(*hung)
    worker = rig.start()
    rig.wait_for_sends(*hung)

    rig.stop(worker)
    release.set()
    rig.start()
    rig.finish()

    assert [(ending.offset, ending.status) for ending in rig.endings] == [(0, "uncertain"), (1, "succeeded")]
    assert rig.destination.sends() == dict(zip(hung, (1, 2), strict=True))
