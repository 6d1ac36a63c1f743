"""The ledger's own topic and consumer group: making them ready, and starting them again."""

import time
from contextlib import closing
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewPartitions, NewTopic

from batchgate.errors import BatchgateError
from batchgate.kafka import clients
from batchgate.kafka.connection import REQUEST_TIMEOUT
from batchgate.kafka.reading import answers_to, group_offsets, log_bounds
from batchgate.kafka.topics import TopicInfo, describe_topics
from batchgate.topology.names import Names
from batchgate.topology.schema import Topology

TOPIC_CONFIG = {"cleanup.policy": "compact", "segment.ms": "600000", "min.cleanable.dirty.ratio": "0.3"}
_MEMBER_PATIENCE = 45.0
"""An instance that was killed stays in the group until its session ends."""


class Backlog(NamedTuple):
    behind: int
    """About how many records have not been counted."""
    lost: int
    """Records that retention deleted before they were counted."""


def ledger_name(topology: Topology) -> str:
    """Of both the topic and the group."""
    return f"{topology.name}.ledger"


def describe_events(admin: AdminClient, topology: Topology) -> TopicInfo:
    name = Names.of(topology).batches
    if events := describe_topics(admin, [name]).get(name):
        return events
    raise BatchgateError(f"The topic {name} does not exist. Create it with `batchgate topics`")


def ensure_topic(admin: AdminClient, topology: Topology, events: TopicInfo) -> TopicInfo:
    name = ledger_name(topology)
    give_up = time.monotonic() + REQUEST_TIMEOUT
    while (found := describe_topics(admin, [name]).get(name)) is None or found.partitions < events.partitions:
        if time.monotonic() > give_up:
            raise BatchgateError(f"Kafka has not made the topic {name} ready. Try again")
        try:
            if found is None:
                new = NewTopic(name, events.partitions, topology.topics.replication or -1, config=TOPIC_CONFIG)
                admin.create_topics([new])[name].result()
            else:
                admin.create_partitions([NewPartitions(name, events.partitions)])[name].result()
        except KafkaException as problem:
            if problem.args[0].code() not in (KafkaError.TOPIC_ALREADY_EXISTS, KafkaError.INVALID_PARTITIONS):
                raise BatchgateError(f"Cannot create or grow the topic {name}: {problem.args[0].str()}") from None
        time.sleep(0.05)
    if found.partitions > events.partitions:
        raise BatchgateError(f"{name} has more partitions than {events.name}. Grow {events.name} to {found.partitions}")
    return found


def offset_reader(topology: Topology) -> closing[Consumer]:
    """It joins no group."""
    return closing(clients.consumer(topology, {"group.id": ledger_name(topology)}))


def committed_offsets(reader: Consumer, events: TopicInfo) -> dict[int, int]:
    reader.poll(0)
    asked = [TopicPartition(events.name, number) for number in range(events.partitions)]
    places = group_offsets(reader, asked, REQUEST_TIMEOUT)
    return {place.partition: place.offset for place in places if place.offset > 0}


def backlog(admin: AdminClient, events: TopicInfo, committed: dict[int, int]) -> Backlog:
    bounds = log_bounds(admin, events.name, range(events.partitions))
    # A transaction's marker follows its last event, and is never read.
    behind = sum(max(0, high - 1 - max(low, committed.get(number, 0))) for number, (low, high) in bounds.items())
    return Backlog(behind, sum(max(0, bounds[number][0] - 1 - offset) for number, offset in committed.items()))


def forget_offsets(admin: AdminClient, topology: Topology) -> None:
    group = ledger_name(topology)
    give_up = time.monotonic() + _MEMBER_PATIENCE
    while True:
        try:
            answers_to(lambda: admin.delete_consumer_groups([group], request_timeout=REQUEST_TIMEOUT))
            return
        except KafkaException as problem:
            error = problem.args[0]
        if error.code() == KafkaError.GROUP_ID_NOT_FOUND:
            return
        if error.code() != KafkaError.NON_EMPTY_GROUP:
            raise BatchgateError(f"Cannot reset the group {group}: {error.str()}")
        if time.monotonic() > give_up:
            raise BatchgateError(
                f"The ledger must count again from the start. Stop its other instances ({group}) first"
            )
        time.sleep(0.5)


def erase(admin: AdminClient, topology: Topology, events: TopicInfo, *, discard_history: bool) -> None:
    name = ledger_name(topology)
    if not discard_history and any(low for low, _ in log_bounds(admin, events.name, range(events.partitions)).values()):
        raise BatchgateError(
            f"Retention has deleted the oldest events of {events.name}, so a rebuild would lose their totals. "
            "Export them first, then add --discard-history"
        )
    with offset_reader(topology) as reader:
        # This waits for the coordinator, without which deleting the group is not safe either.
        committed_offsets(reader, events)
    # The group goes first: that fails while an instance runs, before anything has been lost.
    forget_offsets(admin, topology)
    problem = admin.delete_topics([name], request_timeout=REQUEST_TIMEOUT)[name].exception()
    if problem and problem.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
        raise BatchgateError(f"Cannot delete the topic {name}: {problem.args[0].str()}")
    give_up = time.monotonic() + REQUEST_TIMEOUT
    while describe_topics(admin, [name]):
        if time.monotonic() > give_up:
            raise BatchgateError(f"Kafka has not finished deleting the topic {name}. Try again")
        time.sleep(0.05)
