"""Notices a consumer that has been given a partition and says nothing of it.

A working one soon reports a record or the partition's end. After a broker restart, one that had partitions taken and
given back meanwhile has been seen to poll on with no error and no record. The caller then replaces it.
"""

import time
from collections.abc import Callable
from threading import Thread

from confluent_kafka import Consumer

from batchgate.kafka.shell import log

_FIRST_PATIENCE = 8.0
_MOST_PATIENCE = 64.0


def abandon(consumer: Consumer) -> None:
    """Closing a consumer that is stuck could hang too."""
    Thread(target=consumer.close, name="abandon", daemon=True).start()


class Silence:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._since: dict[int, float] = {}
        self._patience = _FIRST_PATIENCE

    def expect(self, partition: int) -> None:
        self._since[partition] = self._clock()

    def forget(self, partition: int) -> None:
        self._since.pop(partition, None)

    def heard(self, partition: int) -> None:
        if self._since.pop(partition, None) is not None and not self._since:
            self._patience = _FIRST_PATIENCE

    @property
    def too_long(self) -> bool:
        return bool(self._since) and self._clock() - min(self._since.values()) > self._patience

    def discard(self, consumer: Consumer, topic: str) -> None:
        log.warning("consumer_replaced", topic=topic, partitions=sorted(self._since))
        self._since.clear()
        # The cause may be a large record on a slow link, which the next consumer must have time to fetch.
        self._patience = min(_MOST_PATIENCE, 2 * self._patience)
        abandon(consumer)
