"""Writes the tools' records to the control and state topics, and waits for workers to take them in."""

import time
from collections.abc import Callable, Iterable, Mapping

from confluent_kafka import KafkaError, KafkaException, Producer
from msgspec import json

from batchgate.codecs.headers import Headers
from batchgate.errors import BatchgateError
from batchgate.kafka import clients
from batchgate.kafka.connection import REQUEST_TIMEOUT
from batchgate.operate.deployment import Deployment, Message
from batchgate.records.control import Command
from batchgate.records.state import Checkpoint, StateRecord, encode_state, state_key

WORKER_PATIENCE = 15.0
_PAUSE = 0.02


class Writer:
    def __init__(self, deployment: Deployment, transactional_id: str | None = None) -> None:
        self._names = deployment.names
        fixed = {"transactional.id": transactional_id} if transactional_id else {}
        limits = {"transaction.timeout.ms": 60_000} if transactional_id else {"message.timeout.ms": 30_000}
        self.producer: Producer = clients.producer(deployment.topology, fixed | limits)
        self.control_ends: dict[int, int] = {}
        """For each partition of the control topic, the offset after the last record written there."""
        self._failure: KafkaError | None = None
        for topic in (self._names.control, self._names.state):
            # A topic that the client has not looked up yet can cost its first record a second.
            self.producer.list_topics(topic, REQUEST_TIMEOUT)

    def control(self, partition: int, key: bytes | None, value: bytes | None, headers: Headers | None = None) -> None:
        self._produce(self._names.control, partition, key, value, headers)

    def state(self, partition: int, record: StateRecord) -> None:
        self._produce(self._names.state, partition, state_key("light", type(record)).encode(), encode_state(record))

    def _produce(
        self, topic: str, partition: int, key: bytes | None, value: bytes | None, headers: Headers | None = None
    ) -> None:
        while True:
            try:
                return self.producer.produce(
                    topic,
                    value,
                    key,
                    partition=partition,
                    headers=[*(headers or ())],
                    on_delivery=self._delivered,
                )
            except BufferError:
                self.producer.poll(_PAUSE)

    def _delivered(self, failure: KafkaError | None, record: Message) -> None:
        if failure is not None:
            self._failure = self._failure or failure
        elif record.topic() == self._names.control:
            self.control_ends[record.partition()] = record.offset() + 1

    def flush(self) -> None:
        if self.producer.flush(REQUEST_TIMEOUT):
            raise BatchgateError(f"Kafka has not confirmed the write after {REQUEST_TIMEOUT:g} s. Try again.")
        if self._failure is not None:
            raise KafkaException(self._failure)


def write_commands(deployment: Deployment, tenant: str, commands: Iterable[tuple[int, Command]]) -> dict[int, int]:
    """Each to its partition. Returns the control topic's offsets after them."""
    writer = Writer(deployment)
    for partition, command in commands:
        writer.control(partition, tenant.encode(), json.encode(command))
    writer.flush()
    return writer.control_ends


def await_worker[T](deployment: Deployment, answer: Callable[[], T | None], patience: float) -> T | None:
    """The first true answer. With no worker in the group it asks only once."""
    give_up_at = time.monotonic() + patience
    while not (found := answer()):
        if time.monotonic() >= give_up_at or not deployment.workers("light"):
            return None
        deployment.progress("Waiting for a worker", 0)
        time.sleep(_PAUSE)
    return found


def await_intake(deployment: Deployment, control_ends: Mapping[int, int], patience: float) -> bool:
    """Whether workers have committed what lies before these offsets of the control topic."""

    def taken_in() -> bool:
        checkpoints = {number: stored.one(Checkpoint) for number, stored in deployment.state(control_ends).items()}
        return all(found and found.control_position >= control_ends[number] for number, found in checkpoints.items())

    return bool(await_worker(deployment, taken_in, patience))
