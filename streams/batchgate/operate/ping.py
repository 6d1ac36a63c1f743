"""Finds out whether workers are serving a topology, without joining their group or reaching the destination."""

import time
import uuid
from collections.abc import Callable, Collection, Iterator

from confluent_kafka import Message
from msgspec import Raw, Struct

from batchgate.client import Client
from batchgate.codecs import BadRecord
from batchgate.codecs.outcomes import OutcomeDecoder
from batchgate.kafka import reading
from batchgate.kafka.reading import next_records
from batchgate.operate.deployment import Deployment
from batchgate.records.item import Item
from batchgate.records.state import PartitionStatus, decode_state, state_key
from batchgate.records.status import Lane, Status
from batchgate.topology.schema import Topology

TENANT = "batchgate-ping"
_LONG_AGO = 1000.0


class LaneAnswer(Struct, frozen=True):
    lane: Lane
    workers: list[str]
    silent_partitions: list[int]
    paused: list[str]


class ItemAnswer(Struct, frozen=True):
    id: str
    status: Status | None
    """None if no outcome came in time."""
    seconds: float


def why_no_item(topology: Topology) -> str | None:
    if topology.source.topic:
        return f"{topology.source.topic} is not batchgate's to write to"
    if not topology.source.holds_items:
        return "the source's records are not read as items, so one could reach the destination whatever its `expires`"
    return None


class Ping:
    """All of its waits together take `timeout` seconds at most."""

    def __init__(self, deployment: Deployment, timeout: float) -> None:
        self._deployment = deployment
        self._topology = deployment.topology
        self._names = deployment.names
        self._partitions = deployment.partitions(self._names.items)
        self._give_up_at = time.monotonic() + timeout

    def hear_lanes(self, lanes: Collection[Lane]) -> list[LaneAnswer]:
        """Waits for a new status from each partition. Only a worker that owns it and can commit writes one."""
        heard: dict[Lane, dict[int, PartitionStatus]] = {lane: {} for lane in lanes}
        by_key = {state_key(lane, PartitionStatus).encode(): heard[lane] for lane in lanes}
        for message in self._follow(self._names.state):
            statuses, value = by_key.get(message.key() or b""), message.value()
            # A worker that gives a partition up leaves a last status, with no name in it.
            if statuses is not None and value and (status := decode_state(PartitionStatus, value)).worker:
                statuses[message.partition() or 0] = status
                if all(statuses.keys() >= set(self._partitions) for statuses in heard.values()):
                    break
        return [
            LaneAnswer(
                lane,
                workers=sorted({status.worker for status in statuses.values()}),
                silent_partitions=[partition for partition in self._partitions if partition not in statuses],
                paused=sorted({reason for status in statuses.values() for reason in status.paused}),
            )
            for lane, statuses in heard.items()
        ]

    def send_item(self) -> ItemAnswer:
        """Sends an item that has expired already, and waits for its outcome."""
        item = Item(uuid.uuid4().hex, Raw(b'"ping"'), expires=_LONG_AGO)
        decoder = OutcomeDecoder(self._topology)
        started = time.monotonic()

        def publish() -> None:
            with Client(self._topology) as client:
                client.publish(TENANT, item)

        for message in self._follow(self._names.outcomes, once_placed=publish):
            try:
                outcome = decoder.decode(message) if message.key() == TENANT.encode() else None
            except BadRecord:
                continue
            if outcome is not None and outcome.id == item.id:
                return ItemAnswer(item.id, outcome.status, time.monotonic() - started)
        return ItemAnswer(item.id, None, time.monotonic() - started)

    def _follow(self, topic: str, once_placed: Callable[[], None] = lambda: None) -> Iterator[Message]:
        """The records that are written from now until time is up."""
        consumer = self._deployment.consumer
        reading.assign(consumer, topic, self._deployment.ends(topic))
        once_placed()
        while time.monotonic() < self._give_up_at:
            yield from next_records(consumer, topic)
