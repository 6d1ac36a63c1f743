"""Limits that must hold across processes and through trouble."""

import time
from contextlib import closing

from confluent_kafka import TopicPartition

from batchgate.kafka import clients
from tests.support.endpoint import Answer


def test_two_workers_share_one_budget_and_a_restart_does_not_refill_it(make_rig):
    rig = make_rig('[batch]\nmax_items = 1\n[budget]\nitems = "20/h"\nburst = 1.0', partitions=2)
    began = time.monotonic()

    def within_budget():
        return len(rig.destination.seen) <= 21 + (time.monotonic() - began) * 20 / 3600

    workers = [rig.start(name) for name in "ab"]
    rig.wait_for_owners("a", "b")
    for number in range(2):
        rig.publish(8, f"tenant{number}", number)
    rig.wait_for_all()
    assert len(rig.destination.by_worker) == 2
    for number in range(2):
        rig.publish(30, f"tenant{number}", number)
    rig.wait_for_outcomes(20)
    for worker in workers:
        rig.stop(worker)
    assert within_budget()

    worker = rig.start("c")
    rig.wait_for_owners("c")
    # An unreadable record needs no budget, so its outcome shows that the worker has come past the waiting items.
    for marker in range(1, 3):
        rig.project.produce("tenant0", b"unreadable", 0)
        rig.wait(lambda marker=marker: [e.status for e in rig.endings].count("rejected") == marker, "the marker")
    rig.stop(worker)
    assert within_budget()


def test_a_throttled_worker_leaves_its_backlog_in_the_log_and_resumes_by_itself(make_rig):
    rig = make_rig('[backpressure]\nmemory = "8MB"\nread_ahead = 1000')
    rig.destination.react = lambda call: Answer(429, headers={"Retry-After": "1"})
    rig.publish(10_000, payload="x" * 1000)
    worker = rig.start()
    rig.wait(lambda: (status := rig.status()) and status.paused, "a pause")
    for _ in range(2):
        rig.wait_for_calls(worker)
    assert rig.checkpoint().position < 8000

    rig.destination.react = lambda call: None
    rig.finish_unharmed()


def test_the_lag_of_a_group_downstream_lowers_the_concurrency(make_rig):
    rig = make_rig('[backpressure]\nlag = [{group = "@NAME@-review", max_lag = 10}]', concurrency=16)
    with closing(clients.consumer(rig.project.topology, {"group.id": f"{rig.names.name}-review"})) as reviewer:
        reviewer.commit(offsets=[TopicPartition(rig.names.outcomes, 0, 0)], asynchronous=False)
    worker = rig.start()
    with rig.traffic():
        rig.wait(lambda: '"reason": "lag"' in worker.output(), "the lag to press")

    rig.finish_unharmed()
