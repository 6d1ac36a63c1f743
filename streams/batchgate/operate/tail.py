"""Follows the outcomes topic."""

import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from math import inf

from confluent_kafka import KafkaException, TopicPartition
from msgspec import Struct

from batchgate.kafka import reading
from batchgate.kafka.reading import next_records
from batchgate.operate.deployment import Deployment, Message
from batchgate.operate.glance import OutcomeReader
from batchgate.records.outcome import Outcome

_LOOK_FOR_PARTITIONS_EVERY = 10.0


class Filter(Struct, frozen=True, kw_only=True):
    """An empty set allows any value."""

    tenants: frozenset[str] = frozenset()
    ids: frozenset[str] = frozenset()
    statuses: frozenset[str] = frozenset()
    classes: frozenset[str] = frozenset()

    def allows(self, outcome: Outcome) -> bool:
        return (
            (not self.tenants or outcome.tenant in self.tenants)
            and (not self.ids or outcome.id in self.ids)
            and (not self.statuses or outcome.status in self.statuses)
            and (not self.classes or outcome.class_ in self.classes)
        )


def tail(
    deployment: Deployment, wanted: Filter, *, since: float | None, follow: bool, timeout: float = inf
) -> Generator[list[Outcome]]:
    """From the epoch second `since`, or else from now. Raises `TimeoutError` once `timeout` seconds have passed."""
    topic, reader = deployment.names.outcomes, OutcomeReader(deployment.topology)
    give_up_at = time.monotonic() + timeout
    starts = deployment.ends(topic) if since is None else deployment.offsets_at(topic, since)
    keys = {tenant.encode() for tenant in wanted.tenants}
    for records in _follow(deployment, topic, starts) if follow else deployment.read(topic, starts):
        outcomes = (reader.whole(record) for record in records if not keys or record.key() in keys)
        if allowed := [outcome for outcome in outcomes if outcome and wanted.allows(outcome)]:
            yield allowed
        if time.monotonic() > give_up_at:
            raise TimeoutError


def _follow(deployment: Deployment, topic: str, starts: dict[int, int]) -> Iterator[list[Message]]:
    """Yields often, with or without records."""
    consumer = deployment.consumer
    reading.assign(consumer, topic, starts)
    look_at = time.monotonic() + _LOOK_FOR_PARTITIONS_EVERY
    while True:
        yield next_records(consumer, topic)
        if time.monotonic() > look_at:
            look_at = time.monotonic() + _LOOK_FOR_PARTITIONS_EVERY
            # While the broker is away there is nothing to add, and the consumer reconnects by itself.
            with suppress(KafkaException):
                added = consumer.list_topics(topic, 1).topics[topic].partitions.keys() - starts.keys()
                starts |= dict.fromkeys(added, reading.BEGINNING)
                consumer.incremental_assign([TopicPartition(topic, number, reading.BEGINNING) for number in added])
