"""Reads partitions up to their high watermarks.

A `read_committed` consumer reports a partition's end at the first record of any open transaction, and committed records
can lie behind that. `Consumer.get_watermark_offsets` stops there too, unless it is asked for what the last fetch saw.
"""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from batchgate.errors import BatchgateError
from batchgate.kafka import clients
from batchgate.records.state import lane_prefix
from batchgate.records.status import Lane
from batchgate.topology.schema import Topology

BEGINNING: int = OFFSET_BEGINNING
PATIENCE = 90.0
"""Seconds without progress. A dead writer's transaction stays open for 70 s at most, with Kafka's defaults."""

USUAL_POLL = 500
_POLL = 0.05
_LOOKUP = 2.0
_ADMIN_PATIENCE = 30.0
_PASSING = {
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
}
_HOPELESS = {
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
}

type Starts = Mapping[int, int] | Iterable[int]
"""Partitions, each with its first offset or else from its beginning."""


class Interrupted(Exception):
    """The caller's `interrupted` said so."""


class ReadStalled(BatchgateError):
    """No progress for as long as the caller would wait. Trying again later may work."""


@contextmanager
def reader(topology: Topology) -> Iterator[Consumer]:
    """A consumer for short reads. A partition's end is reported only by an empty fetch, so fetches must not linger."""
    consumer = clients.consumer(topology, {"fetch.wait.max.ms": 5})
    try:
        yield consumer
    finally:
        consumer.close()


def assign(consumer: Consumer, topic: str, starts: Starts) -> list[int]:
    offsets = starts if isinstance(starts, Mapping) else dict.fromkeys(starts, BEGINNING)
    try:
        # Unless the client knows the leaders before the assignment, it looks for the first offsets half a second late.
        problem = consumer.list_topics(topic, _LOOKUP).topics[topic].error
    except KafkaException as failure:
        problem = failure.args[0]
    if problem is not None:
        raise_if_hopeless(topic, problem)
    consumer.assign([TopicPartition(topic, partition, offset) for partition, offset in offsets.items()])
    return list(offsets)


def next_messages(consumer: Consumer, timeout: float = _POLL, most: int = USUAL_POLL) -> list[Message]:
    """Returns as soon as there are any, which `consume` alone does not."""
    if messages := consumer.consume(most, 0):
        return messages
    first = consumer.poll(timeout)
    return [] if first is None else [first, *consumer.consume(most, 0)]


def next_records(consumer: Consumer, topic: str, timeout: float = _POLL) -> list[Message]:
    """Perhaps none. The ends of partitions are passed over, and so are errors that the client mends by itself."""
    records = []
    for message in next_messages(consumer, timeout):
        if (problem := message.error()) is None:
            records.append(message)
        else:
            raise_if_hopeless(topic, problem)
    return records


def raise_if_hopeless(topic: str, problem: KafkaError) -> None:
    if problem.fatal() or problem.code() in _HOPELESS:
        raise BatchgateError(f"Cannot read {topic}: {problem.str()}. `batchgate doctor` says what to mend.")


def read_to_end(
    consumer: Consumer,
    topic: str,
    starts: Starts,
    *,
    ends: dict[int, int] | None = None,
    interrupted: Callable[[], bool] = lambda: False,
    patience: float = PATIENCE,
) -> Generator[list[Message]]:
    """Yields lists of committed records, in order within each partition. It replaces the consumer's assignment.

    A partition ends before its offset in `ends`. Where there is none, it ends at the high watermark that its first
    fetch sees, and that is added to `ends`, so that a later call can go on from there.
    """
    ends = {} if ends is None else ends
    unread = set(assign(consumer, topic, starts))
    limits: dict[int, int] = {}
    blocked_at: dict[int, int] = {}
    try:
        give_up_at = time.monotonic() + patience
        while unread:
            if interrupted():
                raise Interrupted
            records = []
            for message in next_messages(consumer):
                problem, partition, offset = message.error(), message.partition(), message.offset()
                if problem is not None and problem.code() != KafkaError._PARTITION_EOF:
                    raise_if_hopeless(topic, problem)
                    continue
                assert partition is not None
                assert offset is not None
                limit = limits.get(partition)
                if limit is None:
                    # The watermark is fresh only now that a fetch of this assignment has been answered.
                    high = consumer.get_watermark_offsets(TopicPartition(topic, partition), cached=True)[1]
                    limit = limits[partition] = ends[partition] = min(ends.get(partition, high), high)
                if problem is None and offset < limit:
                    records.append(message)
                    offset += 1
                elif offset < limit:
                    blocked_at[partition] = offset
                if offset >= limit and partition in unread:
                    unread.remove(partition)
            if records:
                yield records
                give_up_at = time.monotonic() + patience
            elif unread and time.monotonic() > give_up_at:
                raise _stalled(topic, min(unread), blocked_at, patience)
    finally:
        # A generator that is abandoned ends when it is collected, and the consumer may be closed by then.
        with suppress(RuntimeError):
            consumer.unassign()


def _stalled(topic: str, partition: int, blocked_at: Mapping[int, int], patience: float) -> ReadStalled:
    if partition in blocked_at:
        return ReadStalled(
            f"A transaction at offset {blocked_at[partition]} of {topic} partition {partition} is still open after "
            f"{patience:g} s, and hides what follows it. Stop its writer, or try again once it has timed out."
        )
    return ReadStalled(f"Nothing came from {topic} partition {partition} for {patience:g} s. Is its broker up?")


def read_state(
    consumer: Consumer,
    topic: str,
    partitions: Iterable[int],
    lane: Lane,
    *,
    interrupted: Callable[[], bool] = lambda: False,
    patience: float = PATIENCE,
) -> dict[int, dict[str, bytes]]:
    """The latest value of each of the lane's keys, for each partition of the state topic."""
    state: dict[int, dict[str, bytes]] = {partition: {} for partition in partitions}
    prefix = lane_prefix(lane).encode()
    for records in read_to_end(consumer, topic, list(state), interrupted=interrupted, patience=patience):
        apply_state(state, (record for record in records if (record.key() or b"").startswith(prefix)))
    return state


def apply_state(state: Mapping[int, dict[str, bytes]], records: Iterable[Message]) -> None:
    for record in records:
        values = state[record.partition() or 0]
        key, value = (record.key() or b"").decode(errors="replace"), record.value()
        if value is None:
            values.pop(key, None)
        else:
            values[key] = value


def _once_settled[T](ask: Callable[[], T], patience: float) -> T:
    """Asks again while a leader or coordinator is starting or moving, which the clients do not."""
    give_up_at = time.monotonic() + patience
    while True:
        try:
            return ask()
        except KafkaException as problem:
            if problem.args[0].code() not in _PASSING or time.monotonic() > give_up_at:
                raise
        time.sleep(_POLL)


def answers_to[K](ask: Callable[[], Mapping[K, Future[Any]]]) -> dict[K, Any]:
    """Of an admin client's request. Raises `KafkaException`."""

    def answers() -> dict[K, Any]:
        asked = ask()
        # A client that is dropped while an answer is pending hangs the process at exit.
        wait(asked.values())
        return {key: answer.result() for key, answer in asked.items()}

    return _once_settled(answers, _ADMIN_PATIENCE)


def group_offsets(consumer: Consumer, places: list[TopicPartition], patience: float) -> list[TopicPartition]:
    """What the consumer's group has committed. Raises `KafkaException`, also for one partition's error.

    The admin client's own call crashes the process while the coordinator is not ready.
    """

    def offsets() -> list[TopicPartition]:
        found = consumer.committed(places, patience)
        if error := next((place.error for place in found if place.error), None):
            raise KafkaException(error)
        return found

    return _once_settled(offsets, patience)


def list_offsets(admin: AdminClient, topic: str, partitions: Iterable[int], spec: OffsetSpec) -> dict[int, int]:
    request = {TopicPartition(topic, partition): spec for partition in partitions}
    if not request:
        return {}
    ask = partial(
        admin.list_offsets, request, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=_ADMIN_PATIENCE
    )
    return {place.partition: answer.offset for place, answer in answers_to(ask).items()}


def log_bounds(admin: AdminClient, topic: str, partitions: Iterable[int]) -> dict[int, tuple[int, int]]:
    """Each partition's first offset and true high watermark. Raises `KafkaException`."""
    lows = list_offsets(admin, topic, partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]
    highs = list_offsets(admin, topic, lows, OffsetSpec.latest())  # type: ignore[no-untyped-call]
    return {partition: (low, highs[partition]) for partition, low in sorted(lows.items())}
