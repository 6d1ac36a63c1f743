"""Reads committed outcomes."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Literal

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from batchgate.client.lookups import look_up, partitions_of
from batchgate.codecs.outcomes import OutcomeDecoder
from batchgate.codecs.problems import BadRecord, RegistryUnavailable
from batchgate.errors import BatchgateError
from batchgate.kafka import clients, reading
from batchgate.kafka.connection import REQUEST_TIMEOUT
from batchgate.records.outcome import Outcome
from batchgate.topology.names import Names
from batchgate.topology.schema import Topology

type Start = Literal["earliest", "latest"]

_log = logging.getLogger("batchgate.client")
_LOOK_FOR_PARTITIONS = 30.0
_LATEST = -1
"""The timestamp with which Kafka is asked for the end of a partition."""


class OutcomeStream:
    """For one thread at a time."""

    def __init__(self, topology: Topology, start: Start, tenant: str | None = None, group: str | None = None) -> None:
        names = Names.of(topology)
        if start not in ("earliest", "latest"):
            raise BatchgateError('`start` is "earliest" or "latest".')
        if group in (names.group("light"), names.group("heavy")):
            raise BatchgateError(f"The group {group} is the workers' own. Choose another name.")
        self._topic = names.outcomes
        self._decode = OutcomeDecoder(topology).decode
        self._key = None if tenant is None else tenant.encode()
        self._group = group
        self._undecoded: deque[Message] = deque()
        self._assigned: set[int] = set()
        self._look_at = time.monotonic() + _LOOK_FOR_PARTITIONS
        membership = {"group.id": group, "enable.auto.commit": True, "auto.offset.reset": start} if group else {}
        self._consumer = clients.consumer(topology, {"enable.partition.eof": False, **membership})
        try:
            self._begin(start)
        except BaseException:
            self.close()
            raise

    def read(self, timeout: float, wanted: Callable[[], bool] = lambda: True) -> list[tuple[Outcome, Message]]:
        """Whatever comes within the timeout. While the registry is away that is nothing, and nothing is lost."""
        if not self._undecoded:
            self._look_for_partitions()
            self._undecoded.extend(reading.next_messages(self._consumer, timeout))
        if not wanted():
            self._undecoded.clear()
        outcomes = []
        while self._undecoded:
            message = self._undecoded[0]
            problem: KafkaError | None = message.error()
            try:
                if problem is not None:
                    reading.raise_if_hopeless(self._topic, problem)
                elif self._key is None or message.key() == self._key:
                    outcomes.append((self._decode(message), message))
            except BadRecord as foreign:
                _log.warning("Skipped %s/%s/%s: %s", self._topic, message.partition(), message.offset(), foreign)
            except RegistryUnavailable as outage:
                _log.warning("%s", outage)
                time.sleep(1)
                break
            self._undecoded.popleft()
        return outcomes

    def handled(self, message: Message) -> None:
        if self._group:
            # The partition may have moved to another member, which then reads the outcome again.
            with suppress(KafkaException):
                self._consumer.store_offsets(message)

    def include(self, partitions: Iterable[int]) -> None:
        """Partitions that were added since the start hold nothing older than it."""
        if added := set(partitions) - self._assigned:
            self._consumer.incremental_assign([TopicPartition(self._topic, new, reading.BEGINNING) for new in added])
            self._assigned |= added

    def close(self) -> None:
        self._consumer.close()

    def _begin(self, start: Start) -> None:
        partitions = partitions_of(self._consumer, self._topic)
        if self._group:
            self._consumer.subscribe([self._topic])
        elif start == "earliest":
            self.include(partitions)
        else:
            self._consumer.incremental_assign(look_up(self._topic, lambda: self._ends(partitions)))
            self._assigned.update(partitions)

    def _ends(self, partitions: list[int]) -> list[TopicPartition]:
        places = [TopicPartition(self._topic, partition, _LATEST) for partition in partitions]
        ends = self._consumer.offsets_for_times(places, REQUEST_TIMEOUT)
        for end in ends:
            if end.error is not None:
                raise KafkaException(end.error)
        return ends

    def _look_for_partitions(self) -> None:
        if not self._group and time.monotonic() > self._look_at:
            with suppress(KafkaException):
                self.include(self._consumer.list_topics(self._topic, 1).topics[self._topic].partitions)
            self._look_at = time.monotonic() + _LOOK_FOR_PARTITIONS
