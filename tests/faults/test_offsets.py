"""Offsets, checkpoints and records that someone else has changed or deleted."""

import time

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from msgspec import structs

from batchgate.kafka.topics import describe_topics, ensure_topics
from tests.support.endpoint import Answer

SLOW_RETRIES = '[retry]\nbackoff = "10m"\nmax_backoff = "10m"'


def stop_with_the_third_of_ten_stuck(rig):
    ids = rig.publish(10)
    rig.destination.react = lambda call: [ids[2]]
    worker = rig.start()
    rig.wait_for_outcomes(9)
    rig.stop(worker)
    rig.destination.react = lambda call: None
    assert rig.committed() == 2
    rig.wait(lambda: not rig.deployment.workers("light"), "the group to be empty")
    return ids


def reset(rig, offset):
    request = ConsumerGroupTopicPartitions(rig.names.name, [TopicPartition(rig.names.items, 0, offset)])
    rig.admin.alter_consumer_group_offsets([request])[rig.names.name].result()
    assert rig.committed() == offset


def delete_below(rig, offset):
    for deletion in rig.admin.delete_records([TopicPartition(rig.names.items, 0, offset)]).values():
        deletion.result()


def recreate(rig, topic):
    rig.admin.delete_topics([topic])[topic].result()
    rig.wait(lambda: not describe_topics(rig.admin, [topic]), "the topic to go")
    ensure_topics(rig.project.topology)


def reported(rig):
    return [(gap.cause, gap.ranges) for _, gap in rig.gaps()]


def test_a_backward_reset_waits_for_replay_and_then_starts_a_new_generation(make_rig):
    rig = make_rig(SLOW_RETRIES)
    ids = stop_with_the_third_of_ten_stuck(rig)
    reset(rig, 0)
    calls = len(rig.destination.seen)

    worker = rig.start()
    rig.wait(lambda: "batchgate replay" in worker.output(), "the worker to ask for a confirmation")
    assert len(rig.destination.seen) == calls
    again = [structs.replace(each, at=time.monotonic(), generation=1) for each in rig.inputs]
    rig.project.cli("replay")
    # The stuck item is answered for in the new generation only.
    rig.inputs[:] = [each for each in rig.inputs if each.offset != 2] + again

    assert rig.finish() == {"succeeded": 19}
    assert rig.destination.applied() == dict.fromkeys(ids, 2) | {ids[2]: 1}
    assert rig.committed() == 10


def test_a_forward_reset_reports_what_it_skips_and_repeats_nothing(make_rig):
    rig = make_rig(SLOW_RETRIES)
    ids = stop_with_the_third_of_ten_stuck(rig)
    reset(rig, 5)
    rig.publish(5)
    rig.start()

    assert rig.finish(lost=[range(2, 3)]) == {"succeeded": 14}
    assert reported(rig) == [("reset", [(2, 2)])]
    assert rig.destination.sends()[ids[2]] == 1
    assert rig.committed() == 15


def test_work_resumes_from_the_checkpoint_when_the_groups_offsets_have_expired(make_rig):
    rig = make_rig(SLOW_RETRIES)
    stop_with_the_third_of_ten_stuck(rig)
    rig.admin.delete_consumer_groups([rig.names.name])[rig.names.name].result()
    rig.publish(5)
    rig.start()

    rig.finish_unharmed()
    assert rig.committed() == 15


@pytest.mark.parametrize(("role", "cause"), [("items", "recreated"), ("state", "checkpoint is missing")])
def test_a_worker_refuses_to_start_on_a_recreated_topic(make_rig, role, cause):
    rig = make_rig(SLOW_RETRIES)
    stop_with_the_third_of_ten_stuck(rig)
    recreate(rig, getattr(rig.names, role))

    assert cause in rig.refusal(rig.start())
    assert set(rig.destination.sends().values()) == {1}


def test_a_running_worker_stops_when_its_topic_is_recreated(make_rig):
    rig = make_rig()
    worker = rig.start()
    rig.publish(10)
    rig.wait_for_all()
    rig.freeze(worker)
    recreate(rig, rig.names.items)
    rig.project.cli(
        "send", "-", input="".join(f'{{"tenant": "acme", "id": "n{n}", "payload": 1}}\n' for n in range(30))
    )
    rig.thaw(worker)

    assert "recreated" in rig.refusal(worker)


def test_retention_that_overtakes_a_stopped_worker_stops_it_or_is_reported(make_rig):
    rig = make_rig(SLOW_RETRIES, source='on_gap = "stop"')
    stop_with_the_third_of_ten_stuck(rig)
    rig.publish(20)
    delete_below(rig, 20)

    assert "Retention has deleted offsets 2 to " in rig.refusal(rig.start())
    assert len(rig.destination.applied()) == 9

    rig.project.rewrite(rig.toml(source='on_gap = "continue"'))
    rig.start()
    assert rig.finish(lost=[range(2, 3), range(10, 20)]) == {"succeeded": 19}
    assert sorted(span for _, spans in reported(rig) for span in spans) == [(2, 2), (10, 19)]


@pytest.mark.parametrize("on_gap", ["continue", "stop"])
def test_retention_that_overtakes_a_paused_worker_stops_it_or_is_reported(make_rig, on_gap):
    rig = make_rig('[backpressure]\nmemory = "4MB"\nread_ahead = 100', source=f'on_gap = "{on_gap}"')
    rig.destination.react = lambda call: Answer(429, headers={"Retry-After": "1"})
    rig.publish(20_000)
    worker = rig.start()
    rig.wait(lambda: (status := rig.status()) and status.paused, "a pause")
    assert rig.checkpoint().position < 19_000
    delete_below(rig, 19_000)
    rig.destination.react = lambda call: None

    if on_gap == "stop":
        assert "Retention has deleted offsets" in rig.refusal(worker)
        assert rig.checkpoint().clean
        return
    assert rig.finish(lost=[range(19_000)]).keys() == {"succeeded"}
    lost = [offset for _, spans in reported(rig) for first, last in spans for offset in range(first, last + 1)]
    assert sorted(lost + [ending.offset for ending in rig.endings]) == list(range(20_000))
