"""Questions to the cluster about a topic."""

import time
from collections.abc import Callable

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

from batchgate.errors import BatchgateError
from batchgate.kafka.connection import REQUEST_TIMEOUT

_LEADER_CHANGES = {
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError._TRANSPORT,
}
_PAUSE = 0.05


def look_up[T](topic: str, ask: Callable[[], T]) -> T:
    """Waits out a change of leader, which follows a topic's creation and every broker restart."""
    give_up_at = time.monotonic() + REQUEST_TIMEOUT
    while True:
        try:
            return ask()
        except KafkaException as failure:
            problem = failure.args[0]
            if problem.code() not in _LEADER_CHANGES or time.monotonic() > give_up_at:
                hint = " Has `batchgate topics` run?" * (problem.code() == KafkaError.UNKNOWN_TOPIC_OR_PART)
                raise BatchgateError(f"Cannot use {topic}: {problem.str()}.{hint}") from None
        time.sleep(_PAUSE)


def partitions_of(client: Producer | Consumer, topic: str) -> list[int]:
    def ask() -> list[int]:
        found = client.list_topics(topic, REQUEST_TIMEOUT).topics[topic]
        if found.error is not None:
            raise KafkaException(found.error)
        return sorted(found.partitions)

    return look_up(topic, ask)
