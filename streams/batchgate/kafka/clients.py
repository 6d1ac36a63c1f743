"""Builds every Kafka client, so that the settings that the guarantees rest on are in one place."""

import logging
from collections.abc import Mapping
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from batchgate.errors import TopologyError
from batchgate.topology.names import Names
from batchgate.topology.schema import Topology

MAX_RECORD_BYTES = 16 * 2**20
"""The largest source record that a worker can copy to the heavy or dead topic."""
MAX_WRITE_BYTES = MAX_RECORD_BYTES + 2**20
"""`max.message.bytes` of the topics that workers write: a copy gains headers."""

type Config = Mapping[str, Any]

_log = logging.getLogger("librdkafka")

# librdkafka warns of each setting that belongs to the other kind of client.
_CONSUMER_PREFIXES = ("session.", "heartbeat.", "max.poll.", "fetch.", "max.partition.", "queued.", "group.", "check.")
_PRODUCER_PREFIXES = ("transaction.", "linger.", "compression.", "batch.", "queue.buffering.", "partitioner", "acks")


def _build[T](kind: type[T], topology: Topology, leave_out: tuple[str, ...], defaults: Config, fixed: Config) -> T:
    own = {key: value for key, value in topology.kafka.items() if not key.startswith(leave_out)}
    common = {"client.id": "batchgate", "logger": _log, "socket.nagle.disable": True, "reconnect.backoff.max.ms": 1000}
    try:
        return kind({**common, **defaults, **own, **fixed})  # type: ignore[call-arg]
    except KafkaException as problem:
        raise TopologyError(f"[kafka]: {problem.args[0].str()}") from None


def admin(topology: Topology, fixed: Config | None = None) -> AdminClient:
    return _build(AdminClient, topology, _CONSUMER_PREFIXES + _PRODUCER_PREFIXES, {}, fixed or {})


def producer(topology: Topology, fixed: Config | None = None, defaults: Config | None = None) -> Producer:
    """`fixed` overrides the topology's `[kafka]` table, and `defaults` give way to it."""
    usual = {
        "partitioner": "murmur2_random",
        "message.max.bytes": MAX_WRITE_BYTES,
        "queue.buffering.max.kbytes": 32 * 1024,
        "retry.backoff.ms": 10,
    }
    required = {"enable.idempotence": True}
    return _build(Producer, topology, _CONSUMER_PREFIXES, {**usual, **(defaults or {})}, {**required, **(fixed or {})})


def consumer(topology: Topology, fixed: Config | None = None, defaults: Config | None = None) -> Consumer:
    """Reads committed records, reports each partition's end, and commits nothing. It joins no group unless told to."""
    usual = {
        "fetch.wait.max.ms": 50,
        "fetch.queue.backoff.ms": 10,
        "topic.metadata.refresh.interval.ms": 30_000,
        "fetch.max.bytes": 8 * 2**20,
        "queued.max.messages.kbytes": 16 * 1024,
    }
    required = {
        "group.id": f"{Names.of(topology).name}.reader",
        "isolation.level": "read_committed",
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "earliest",
    }
    return _build(Consumer, topology, _PRODUCER_PREFIXES, {**usual, **(defaults or {})}, {**required, **(fixed or {})})
