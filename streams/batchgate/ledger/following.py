"""Reads every partition of the ledger's topic and the workers' state, so that any instance can answer for all."""

import threading
from contextlib import closing

from confluent_kafka import Message

from batchgate.kafka import clients
from batchgate.kafka.reading import assign, next_records, read_to_end
from batchgate.kafka.topics import TopicInfo
from batchgate.ledger.book import Book
from batchgate.ledger.rows import decode_key
from batchgate.ledger.workers import Workers
from batchgate.topology.names import Names
from batchgate.topology.schema import Topology

_SMALL_QUEUE = {"queued.max.messages.kbytes": 4096, "fetch.max.bytes": 2**21, "fetch.wait.max.ms": 100}


class RowFollower:
    def __init__(self, topology: Topology, topic: TopicInfo, book: Book, stopping: threading.Event) -> None:
        self._topology = topology
        self._topic = topic
        self._book = book
        self._stopping = stopping
        self._overwritten: dict[bytes, bytes] = {}

    def catch_up(self) -> None:
        with closing(clients.consumer(self._topology, _SMALL_QUEUE)) as consumer:
            partitions = range(self._topic.partitions)
            for records in read_to_end(consumer, self._topic.name, partitions, interrupted=self._stopping.is_set):
                self._apply(records)

    def follow(self) -> None:
        starts = {number: self._book.positions.get(number, -1) + 1 for number in range(self._topic.partitions)}
        producer = clients.producer(self._topology)
        with closing(clients.consumer(self._topology, _SMALL_QUEUE)) as consumer:
            assign(consumer, self._topic.name, starts)
            while not self._stopping.is_set():
                self._apply(next_records(consumer, self._topic.name, 0.2))
                # An instance that was frozen can write an old row after its successor's newer one. Compaction would
                # then keep the old one, so whoever has seen both writes the newer one again.
                for key, value in self._overwritten.items():
                    producer.produce(self._topic.name, value, key, partition=decode_key(key).partition)
                    if len(producer) >= 1000:
                        producer.flush(30)
                self._overwritten.clear()
                producer.flush(0.2)

    def _apply(self, records: list[Message]) -> None:
        pairs = [(record.key() or b"", value) for record in records if (value := record.value())]
        for key, newer in self._book.apply(pairs).items():
            if newer is None:
                self._overwritten.pop(key, None)
            else:
                self._overwritten[key] = newer
        self._book.positions |= {record.partition() or 0: record.offset() or 0 for record in records}


def follow_workers(topology: Topology, partitions: int, workers: Workers, stopping: threading.Event) -> None:
    topic = Names.of(topology).state
    with closing(clients.consumer(topology, _SMALL_QUEUE)) as consumer:
        assign(consumer, topic, range(partitions))
        while not stopping.is_set():
            for record in next_records(consumer, topic, 0.2):
                workers.note(record.partition() or 0, record.key() or b"", record.value())
