"""A topology's topics and consumer groups, as the tools see them."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any

from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType  # type: ignore[attr-defined]
from msgspec import Struct

from batchgate.errors import BatchgateError
from batchgate.kafka import clients, connection, reading
from batchgate.kafka.connection import REQUEST_TIMEOUT
from batchgate.kafka.topics import TopicInfo, describe_topics
from batchgate.records.state import StoredState
from batchgate.records.status import Lane
from batchgate.topology.names import Names
from batchgate.topology.schema import Topology

_SAMPLE_BYTES = 64 * 2**20
_RECORD_OVERHEAD = 500
_SAMPLE_PATIENCE = 10.0

type Progress = Callable[[str, int], None]
"""Told what is being done, and how many more records it has been done to."""
type Message = Any


def no_progress(activity: str, records: int) -> None:
    pass


class Worker(Struct):
    name: str
    host: str
    partitions: list[int]


class Deployment:
    def __init__(self, topology: Topology, admin: AdminClient, consumer: Consumer, progress: Progress) -> None:
        self.topology = topology
        self.names = Names.of(topology)
        self.admin = admin
        self.consumer = consumer
        self.progress = progress
        self._state: dict[int, dict[str, bytes]] = {}
        self._state_read: dict[int, int] = {}

    def describe(self, topic: str) -> TopicInfo:
        if found := describe_topics(self.admin, [topic]):
            return found[topic]
        raise BatchgateError(f"The topic {topic} does not exist. Create the topology's topics with `batchgate topics`.")

    def partitions(self, topic: str) -> range:
        return range(self.describe(topic).partitions)

    def settings(self, topic: str) -> dict[str, str]:
        asked = self.admin.describe_configs(
            [ConfigResource(ResourceType.TOPIC, topic)], request_timeout=REQUEST_TIMEOUT
        )
        return {key: entry.value for answer in asked.values() for key, entry in answer.result().items()}

    def bounds(self, topic: str) -> dict[int, tuple[int, int]]:
        return reading.log_bounds(self.admin, topic, self.partitions(topic))

    def ends(self, topic: str) -> dict[int, int]:
        return {partition: high for partition, (_, high) in self.bounds(topic).items()}

    def offsets_at(self, topic: str, moment: float) -> dict[int, int]:
        """Each partition's first offset at or after an epoch second, or else its end."""
        ends = self.ends(topic)
        spec = OffsetSpec.for_timestamp(max(0, int(moment * 1000)))
        found = reading.list_offsets(self.admin, topic, ends, spec)
        return {number: offset if offset >= 0 else ends[number] for number, offset in found.items()}

    def read(
        self, topic: str, starts: reading.Starts | None = None, ends: dict[int, int] | None = None
    ) -> Generator[list[Message]]:
        starts = self.partitions(topic) if starts is None else starts
        with closing(reading.read_to_end(self.consumer, topic, starts, ends=ends)) as lists:
            for records in lists:
                self.progress(f"Reading {topic}", len(records))
                yield records

    def read_on(
        self, topic: str, reached: dict[int, int], partitions: Iterable[int] | None = None
    ) -> Iterator[list[Message]]:
        """Reads what has come since `reached`, and moves that on."""
        numbers = self.partitions(topic) if partitions is None else partitions
        ends: dict[int, int] = {}
        yield from self.read(topic, {number: reached.get(number, reading.BEGINNING) for number in numbers}, ends)
        reached.update(ends)

    def sample(
        self, topic: str, starts: Mapping[int, int], ends: dict[int, int], take: Callable[[Message], None]
    ) -> bool:
        """Stops early if the records are many or large, or a transaction stays open. Returns whether it read all."""
        allowance = _SAMPLE_BYTES
        found = reading.read_to_end(self.consumer, topic, starts, ends=ends, patience=_SAMPLE_PATIENCE)
        with suppress(reading.ReadStalled), closing(found):
            for records in found:
                for record in records:
                    take(record)
                    allowance -= len(record) + _RECORD_OVERHEAD
                if allowance < 0:
                    return False
            return True
        return False

    def first_record(self, topic: str, partition: int, offset: int) -> Message | None:
        """The first committed one from this offset on."""
        found = reading.read_to_end(self.consumer, topic, {partition: offset}, patience=_SAMPLE_PATIENCE)
        with suppress(reading.ReadStalled), closing(found):
            return next(found, [None])[0]
        return None

    def state_values(self, partitions: Iterable[int] | None = None) -> dict[int, dict[str, bytes]]:
        """As of now. A later call reads only what is new."""
        numbers = self.partitions(self.names.state) if partitions is None else partitions
        values = {number: self._state.setdefault(number, {}) for number in numbers}
        for records in self.read_on(self.names.state, self._state_read, values):
            reading.apply_state(values, records)
        return values

    def state(self, partitions: Iterable[int] | None = None) -> dict[int, StoredState]:
        """The light lane's."""
        return {number: StoredState("light", values) for number, values in self.state_values(partitions).items()}

    def group(self, lane: Lane) -> Any:
        name = self.names.group(lane)
        options = {"include_authorized_operations": True, "request_timeout": REQUEST_TIMEOUT}
        return reading.answers_to(lambda: self.admin.describe_consumer_groups([name], **options))[name]

    def workers(self, lane: Lane) -> list[Worker]:
        workers = [
            Worker(
                member.group_instance_id or member.member_id,
                member.host.lstrip("/"),
                sorted(place.partition for place in member.assignment.topic_partitions),
            )
            for member in self.group(lane).members
        ]
        return sorted(workers, key=lambda worker: worker.name)

    def committed(self, lane: Lane) -> dict[int, tuple[int, str]]:
        """The group's offsets, each with its metadata."""
        topic = self.names.input(lane)
        places = [TopicPartition(topic, number) for number in self.partitions(topic)]
        # This joins no group.
        with closing(clients.consumer(self.topology, {"group.id": self.names.group(lane)})) as consumer:
            found = reading.group_offsets(consumer, places, REQUEST_TIMEOUT)
        return {place.partition: (place.offset, place.metadata or "") for place in found if place.offset >= 0}


@contextmanager
def connect(topology: Topology, progress: Progress = no_progress) -> Iterator[Deployment]:
    """Whatever Kafka refuses inside the block becomes a `BatchgateError`."""
    admin = connection.connect(topology)
    try:
        with reading.reader(topology) as consumer:
            yield Deployment(topology, admin, consumer, progress)
    except KafkaException as problem:
        error = problem.args[0]
        raise BatchgateError(f"Kafka answered {error.name()}: {error.str()}") from problem
