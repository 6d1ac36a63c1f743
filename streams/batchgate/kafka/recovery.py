"""Reads what the core needs to know about newly assigned partitions."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from batchgate.core.resume import Assignment
from batchgate.errors import BatchgateError
from batchgate.kafka import clients
from batchgate.kafka.feeds import queue_limits
from batchgate.kafka.first_run import first_offsets
from batchgate.kafka.reading import ReadStalled, group_offsets, log_bounds, read_state
from batchgate.kafka.shell import Shell, log
from batchgate.kafka.silence import abandon
from batchgate.kafka.topics import TopicInfo, describe_topics, ensure_topics, topic_specs
from batchgate.records.state import Checkpoint, StoredState

_RETRY_INTERVAL = 1.0
_PATIENCE = 3.0
"""After this long with no progress, the log says why, and partitions assigned meanwhile get their turn."""


class Recovery:
    def __init__(self, shell: Shell, admin: AdminClient, on_recovered: Callable[[Assignment, float], None]) -> None:
        """`on_recovered` runs on the main thread."""
        self._shell = shell
        self._admin = admin
        self._on_recovered = on_recovered
        self._requests: SimpleQueue[tuple[dict[int, int], float]] = SimpleQueue()
        # With the group's id it can read the group's offsets. It never subscribes, so it is no member.
        settings = {"group.id": shell.names.group(shell.lane), "fetch.wait.max.ms": 5}
        self._connect = partial(clients.consumer, shell.topology, settings, queue_limits(shell, 64))
        self._consumer = self._connect()

    def recover(self, epochs: dict[int, int], *, later: bool = False) -> None:
        self._requests.put((epochs, self._shell.now() + _RETRY_INTERVAL * later))

    def run(self) -> None:
        shell = self._shell
        due: dict[tuple[int, int], float] = {}
        while not shell.closing.is_set():
            with suppress(Empty):
                epochs, at = self._requests.get(timeout=0.1)
                due |= dict.fromkeys(epochs.items(), at)
            due = {(number, epoch): at for (number, epoch), at in due.items() if shell.epochs.get(number) == epoch}
            if epochs := dict(key for key, at in due.items() if at <= shell.now()):
                done = self._try(epochs)
                for number, epoch in epochs.items():
                    due[number, epoch] = shell.now() + _RETRY_INTERVAL
                    if number in done:
                        del due[number, epoch]
        self._consumer.close()

    def _try(self, epochs: dict[int, int]) -> list[int]:
        try:
            topics = self._topics()
        except (KafkaException, BatchgateError) as trouble:
            log.warning("recovery_delayed", partitions=sorted(epochs), detail=str(trouble))
            return []
        numbers = [number for number in epochs if all(number < topic.partitions for topic in topics.values())]
        try:
            assignments = self._read({number: epochs[number] for number in numbers}, topics) if numbers else []
        except (KafkaException, ReadStalled) as trouble:
            log.warning("recovery_delayed", partitions=numbers, detail=str(trouble))
            # A consumer that has lived through a broker restart may never find its coordinator again.
            abandon(self._consumer)
            self._consumer = self._connect()
            return []
        for assignment in assignments:
            self._shell.post(partial(self._on_recovered, assignment))
        return numbers

    def _topics(self) -> dict[str, TopicInfo]:
        """Records keep their partition's number, so when the source grows, the other topics must."""
        shell = self._shell
        names = [shell.names.items, *(spec.name for spec in topic_specs(shell.topology) if spec.role != "budget")]
        topics = describe_topics(self._admin, names)
        if missing := set(names) - topics.keys():
            raise BatchgateError(f"These topics do not exist: {', '.join(sorted(missing))}.")
        if any(topic.partitions < topics[shell.names.items].partitions for topic in topics.values()):
            try:
                ensure_topics(shell.topology)
            except BatchgateError as refusal:
                log.error("topics_too_small", detail=f"The source has grown. Run `batchgate topics`. ({refusal})")
            topics = describe_topics(self._admin, names)
        return topics

    def _read(self, epochs: dict[int, int], topics: dict[str, TopicInfo]) -> list[Assignment]:
        shell, names = self._shell, self._shell.names
        # This waits for any transaction of an earlier owner that has passed the group's check, so it must come first:
        # the state that is read afterwards can then no longer change.
        places = group_offsets(self._consumer, [TopicPartition(shell.input_topic, number) for number in epochs], 10)
        values = read_state(
            self._consumer, names.state, epochs, shell.lane, interrupted=shell.closing.is_set, patience=_PATIENCE
        )
        bounds = log_bounds(self._admin, shell.input_topic, epochs)
        control_bounds = log_bounds(self._admin, names.control, epochs) if shell.lane == "light" else {}
        stored = {number: StoredState(shell.lane, values[number]) for number in epochs}
        new = any(place.offset < 0 and stored[place.partition].one(Checkpoint) is None for place in places)
        count = topics[names.items].partitions
        starts = first_offsets(shell, self._admin, self._consumer, count) if new and shell.lane == "light" else {}
        return [
            Assignment(
                partition=place.partition,
                epoch=epochs[place.partition],
                partition_count=count,
                topic_id=topics[shell.input_topic].id,
                source_topic_id=topics[names.items].id,
                stored=stored[place.partition],
                committed=place.offset if place.offset >= 0 else None,
                metadata=place.metadata,
                start=starts.get(place.partition, bounds[place.partition][0]),
                end=bounds[place.partition][1],
                control_end=control_bounds.get(place.partition, (0, 0))[1],
            )
            for place in places
        ]
