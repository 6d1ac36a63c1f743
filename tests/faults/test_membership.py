"""Partitions that change hands, and workers that wrongly believe they still have them."""

import threading
import time

import pytest
from confluent_kafka.admin import NewPartitions

from tests.faults.rig import SAFE, SHORT_SESSION
from tests.faults.witnesses import worker_of
from tests.support.endpoint import Answer
from tests.support.waiting import wait_until


@pytest.mark.parametrize("kafka", [{}, {"group.protocol": "consumer"}])
def test_calls_under_way_are_committed_before_their_partition_is_handed_over(make_rig, kafka):
    rig = make_rig("[backpressure]\nadaptive = false", partitions=4, kafka=kafka)
    calling = [id for number in range(4) for id in rig.publish(5, f"tenant{number}", number)]
    release = rig.hold(*calling)
    first = rig.start("a")
    rig.wait_for_sends(*calling)

    second = rig.start("b")
    rig.wait(lambda: "partitions_revoked" in first.output(), "the rebalance to reach the first worker")
    release.set()
    rig.wait_for_owners("a", "b")
    for number in range(4):
        rig.publish(5, f"tenant{number}", number)
    rig.wait_for_all()
    assert rig.destination.by_worker[second.label]

    # The first worker's session outlasts this wait, so it has to leave the group.
    rig.stop(first)
    rig.wait_for_owners("b")
    rig.finish_unharmed()


def test_a_pause_neither_sticks_nor_lapses_when_partitions_come_back(make_rig):
    rig = make_rig('[retry]\nmax_backoff = "200ms"', partitions=2)
    pressure = threading.Event()

    def throttle_the_first_worker(call):
        throttled = pressure.is_set() and worker_of(call) == worker.label
        return Answer(429, headers={"Retry-After": "2"}) if throttled else None

    def publish():
        for number in range(2):
            rig.publish(10, f"tenant{number}", number)

    def paused():
        return all(status and status.worker == "a" and status.paused for status in map(rig.status, range(2)))

    rig.destination.react = throttle_the_first_worker
    pressure.set()
    publish()
    worker = rig.start("a")
    rig.wait(paused, "a pause")

    visitor = rig.start("b")
    rig.wait_for_outcomes(10)
    rig.stop(visitor)
    publish()
    rig.wait(paused, "the returned partition to be paused too")

    visitor = rig.start("b")
    rig.wait_for_outcomes(20)
    pressure.clear()
    rig.wait_for_all()
    rig.stop(visitor)
    publish()
    rig.finish_unharmed()


def test_a_worker_frozen_past_its_session_writes_and_sends_nothing_stale(make_rig):
    rig = make_rig("[batch]\nmax_items = 1\n[backpressure]\nadaptive = false", kafka=SHORT_SESSION)
    ids = [id for _ in range(10) for kind in ({}, SAFE) for id in rig.publish(1, **kind)]
    release = rig.hold(*ids)
    sleeper = rig.start("a")
    rig.wait(lambda: len(rig.destination.seen) >= 4, "every slot to be in use")
    rig.freeze(sleeper)
    # The answers wait in the sleeper's sockets, and its other batches in its queues.
    release.set()

    heir = rig.start("b")
    rig.publish(10, **SAFE)
    rig.wait_for_all()
    rig.stop(heir)
    sends = rig.destination.sends()
    rig.thaw(sleeper)
    later = rig.publish(10, **SAFE)

    assert rig.finish().keys() <= {"succeeded", "uncertain"}
    assert rig.destination.sends().keys() - sends.keys() == set(later)
    assert all(rig.destination.sends()[id] == sends[id] for id in sends)
    assert "lost" in sleeper.output()


def test_the_older_of_two_processes_with_one_instance_name_gives_way(make_rig):
    rig = make_rig(partitions=2)
    older = rig.start("a")
    with rig.traffic({}, SAFE):
        rig.wait_for_calls(older, 5)
        newer = rig.start("a")
        assert "--instance" in rig.refusal(older)
        rig.wait_for_calls(newer, 5)

    assert rig.finish().keys() <= {"succeeded", "uncertain"}


def test_partitions_added_under_load_are_read_from_their_start(make_rig):
    rig = make_rig(partitions=2)
    worker = rig.start()
    with rig.traffic():
        rig.wait_for_calls(worker)
        rig.admin.create_partitions([NewPartitions(rig.names.items, 6)])[rig.names.items].result()
        producer = rig.project.producer
        rig.wait(lambda: len(producer.list_topics(rig.names.items).topics[rig.names.items].partitions) == 6, "growth")
        for number in range(2, 6):
            rig.enqueue(5, f"tenant{number}", number)
        rig.wait(lambda: len(rig.deployment.partitions(rig.names.outcomes)) == 6, "the worker to grow its topics")
        rig.reader.partitions = 6

    rig.finish_unharmed()


def test_a_tenant_that_two_partitioners_spread_is_served_and_reported(make_rig):
    rig = make_rig(partitions=2)
    for number in range(2):
        rig.publish(5, "acme", number)
    for name in "ab":
        rig.start(name)
    rig.wait_for_owners("a", "b")
    rig.finish_unharmed()
    assert "partitioner" in rig.project.cli("doctor", check=False).stdout


HANDLERS = """
import pathlib, time

def blocking(batch):
    while not pathlib.Path(__file__).with_name("go").exists():
        pathlib.Path(__file__).with_name(batch.class_name).touch()
        time.sleep(0.02)
    return {item.id: 1 for item in batch.items}

async def blocking_its_loop(batch):
    return blocking(batch)
"""


@pytest.mark.timeout(600)
def test_a_handler_that_blocks_past_the_poll_interval_ends_its_item_once(project, tmp_path):
    (tmp_path / "slow_handlers.py").write_text(HANDLERS)
    app = project(
        '[source]\npartitions = 1\n[classes.coroutine]\nhandler = "slow_handlers:blocking_its_loop"\n'
        '[destination]\nkind = "python"\nhandler = "slow_handlers:blocking"\ntimeout = "10m"\n',
        kafka=SHORT_SESSION | {"max.poll.interval.ms": 3000},
    )
    app.produce("acme", {"id": "plain", "payload": 1})
    app.produce("acme", {"id": "coroutine", "payload": 1, "class": "coroutine"})
    app.flush()
    worker = app.start("run", "--lane", "light")

    def starved():
        """A machine that starves the whole process ends the membership anyway, and the worker then has to say so."""
        return "partitions_lost" in worker.output()

    wait_until(lambda: all((tmp_path / name).exists() for name in ("default", "coroutine")) or starved(), "both calls")
    began = time.monotonic()
    wait_until(lambda: time.monotonic() > began + 4, "the poll interval to pass")
    (tmp_path / "go").touch()

    outcomes = app.outcomes(2)
    assert worker.stop() == 0
    assert len(app.outcomes()) == 2
    assert {outcome["status"] for outcome in outcomes} == {"succeeded"} or starved()
