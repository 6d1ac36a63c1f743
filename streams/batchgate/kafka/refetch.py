"""Reads chosen records again: parked ones, redriven ones, and those that an earlier owner left unfinished."""

from bisect import bisect_left
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from queue import Empty, SimpleQueue

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from batchgate.codecs.items import ItemDecoder
from batchgate.core.work import Fetch
from batchgate.kafka import clients
from batchgate.kafka.feeds import learn_of, queue_limits
from batchgate.kafka.reading import next_messages, raise_if_hopeless
from batchgate.kafka.shell import Shell
from batchgate.kafka.silence import Silence

_WORTH_A_SEEK = 10_000


class Refetcher:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._decoder = ItemDecoder(shell.topology)
        self._known: defaultdict[str, set[int]] = defaultdict(set)
        self._silence = Silence()
        self.fetches: SimpleQueue[Fetch] = SimpleQueue()

    @cached_property
    def _consumer(self) -> Consumer:
        # Whatever is prefetched beyond a fetch's last offset is thrown away.
        return clients.consumer(self._shell.topology, {"fetch.wait.max.ms": 5}, queue_limits(self._shell, 256))

    def run(self) -> None:
        while not self._shell.closing.is_set():
            with suppress(Empty):
                self._serve(self.fetches.get(timeout=0.2))

    def _serve(self, fetch: Fetch) -> None:
        shell = self._shell
        try:
            found, through = self._read(fetch, shell.names.control if fetch.topic == "control" else shell.input_topic)
        finally:
            self._silence.forget(fetch.partition)
            self._consumer.unassign()
        entries = shell.decoded(
            lambda: self._decoder.decode(found, "control" if fetch.topic == "control" else shell.via)
        )
        shell.post(lambda now: shell.engine.fetched(fetch, entries, through, now))

    def _read(self, fetch: Fetch, topic: str) -> tuple[list[Message], int]:
        offsets, wanted = fetch.offsets, set(fetch.offsets)
        found: list[Message] = []
        size, through = 0, offsets[0]
        learn_of(self._consumer, topic, fetch.partition, self._known[topic])
        self._consumer.assign([TopicPartition(topic, fetch.partition, through)])
        self._silence.expect(fetch.partition)
        while through <= offsets[-1] and self._shell.epochs.get(fetch.partition) == fetch.epoch:
            self._shell.rest(0)
            if messages := next_messages(self._consumer):
                self._silence.heard(fetch.partition)
            elif self._silence.too_long:
                # The core asks again for whatever lies beyond `through`.
                self._silence.discard(self._consumer, topic)
                del self._consumer
                self._known.clear()
                break
            for message in messages:
                problem, offset = message.error(), message.offset() or 0
                if problem is None:
                    through = max(through, offset + 1)
                    if offset in wanted:
                        wanted.remove(offset)
                        found.append(message)
                        size += len(message)
                        if size >= fetch.max_bytes:
                            return found, through
                elif problem.code() == KafkaError._PARTITION_EOF:
                    # The end vouches only for what lies before it: an open transaction may hide the rest for a while.
                    through = max(through, offset)
                else:
                    raise_if_hopeless(topic, problem)
            if (
                through <= offsets[-1]
                and (following := offsets[bisect_left(offsets, through)]) > through + _WORTH_A_SEEK
            ):
                through = following
                self._consumer.assign([TopicPartition(topic, fetch.partition, through)])
        return found, through
