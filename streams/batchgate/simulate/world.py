"""A whole deployment in one object: producers, broker, workers, destination and operator."""

from collections.abc import Callable
from random import Random

from confluent_kafka import murmur2
from msgspec import structs

from batchgate.codecs.items import ItemDecoder, encode_item
from batchgate.core.work import Notice
from batchgate.guarantees.history import Ending, History, Input
from batchgate.records.budget import Claim
from batchgate.records.events import BatchEvent
from batchgate.records.item import Item
from batchgate.records.outcome import Outcome
from batchgate.records.state import Gap, StoredState
from batchgate.records.status import Lane
from batchgate.simulate.broker import Broker, Timings
from batchgate.simulate.clock import Clock
from batchgate.simulate.destination import ModelDestination
from batchgate.simulate.group import Group
from batchgate.simulate.operator import Operator
from batchgate.simulate.worker import Worker
from batchgate.topology.policy import lane_policy
from batchgate.topology.schema import Topology
from batchgate.topology.source import OutcomeSettings, SourceSettings

LANES: tuple[Lane, Lane] = ("light", "heavy")


def with_plain_json(topology: Topology) -> Topology:
    """A world publishes JSON items and has no schema registry. Formats have no bearing on any decision."""
    source = SourceSettings(partitions=topology.source.partitions, on_gap=topology.source.on_gap)
    return structs.replace(topology, source=source, outcomes=OutcomeSettings())


class World:
    """The same seed and the same actions give the same run. Nothing happens outside the `run` methods."""

    def __init__(
        self,
        topology: Topology,
        destination: ModelDestination | None = None,
        *,
        heavy_destination: ModelDestination | None = None,
        partitions: int = 1,
        seed: int = 0,
        timings: Timings | None = None,
    ) -> None:
        self.topology = topology
        self.random = Random(seed)
        self.clock = Clock()
        self.broker = Broker(topology, partitions, self.clock, self.random, timings or Timings())
        self.broker.on_records, self.broker.on_claim = self._wake_readers, self._spread_claim
        self.destination = destination or ModelDestination()
        self.destinations = {"light": self.destination, "heavy": heavy_destination or self.destination}
        self.policies = {lane: lane_policy(topology, lane) for lane in LANES}
        self.groups = {lane: Group(self.broker) for lane in LANES}
        self.decoder = ItemDecoder(topology)
        self.operator = Operator(self)
        self.workers: list[Worker] = []
        """Those that are alive."""
        self.inputs: list[Input] = []
        self.generations: dict[int, int] = {}
        self.notices: list[Notice] = []
        self.journal: list[tuple[float, str]] = []
        """What befell the workers, and when."""
        self.peak_memory = 0

    @property
    def now(self) -> float:
        return self.clock.now

    @property
    def outcomes(self) -> list[Outcome]:
        """In the order of their commits. `broker.committed_at` has the times."""
        return self.broker.outcomes

    @property
    def batches(self) -> list[BatchEvent]:
        return [event for event in self.broker.events if isinstance(event, BatchEvent)]

    def stored(self, partition: int = 0, lane: Lane = "light") -> StoredState:
        return StoredState(lane, self.broker.state[partition])

    def start(self, name: str = "a", lane: Lane = "light") -> Worker:
        """A worker of the same name is fenced, and its partitions come to this one at once."""
        if isinstance(earlier := self.groups[lane].members.get(name), Worker):
            earlier.crash()
            earlier.fence()
        worker = Worker(self, lane, name)
        self.workers.append(worker)
        return worker

    def start_both(self, name: str = "a") -> tuple[Worker, Worker]:
        return self.start(name, "light"), self.start(name, "heavy")

    def add_partitions(self, total: int) -> None:
        self.broker.grow(total)
        for group in self.groups.values():
            group.balance()

    def partition_of(self, tenant: str) -> int:
        partition: int = murmur2(tenant.encode(), self.broker.partitions)
        return partition

    def publish(self, tenant: str, item: Item | bytes, partition: int | None = None) -> int:
        """Bytes stand for a record that holds no valid item. Returns the offset."""
        partition = self.partition_of(tenant) if partition is None else partition
        value, valid = (item, None) if isinstance(item, bytes) else (encode_item(item), item)
        offset = self.broker.items[partition].append((tenant.encode(), value, None), self.now)
        self.inputs.append(Input(partition, offset, tenant, valid, self.now, self.generations.get(partition, 0)))
        self._wake_readers(partition)
        return offset

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        self.clock.after(seconds, action)

    def run(self, seconds: float) -> None:
        self.clock.run(self.now + seconds)

    def run_until(self, done: Callable[[], bool], within: float = 3600.0) -> None:
        if not self.clock.run(self.now + within, done):
            raise TimeoutError(f"The simulation did not get there in {within:g} s of its time.")

    def drain(self, within: float = 3600.0) -> bool:
        """Runs until there are as many outcomes as inputs so far. False if that takes longer."""
        outcomes, inputs = self.broker.outcomes, self.inputs
        return self.clock.run(self.now + within, lambda: len(outcomes) >= len(inputs))

    def history(self) -> History:
        destinations = dict.fromkeys(self.destinations.values())
        return History(
            self.topology,
            list(self.inputs),
            [Ending.of(*pair) for pair in zip(self.outcomes, self.broker.committed_at, strict=True)],
            [call for destination in destinations for call in destination.calls],
            [
                (partition, *lost)
                for partition in range(self.broker.partitions)
                for gap in self.stored(partition).named(Gap).values()
                for lost in gap.ranges
            ],
            self.operator.resolved,
            self.operator.released,
            self.peak_memory,
        )

    def _wake_readers(self, partition: int) -> None:
        for worker in self.workers:
            worker.poll_soon(partition)

    def _spread_claim(self, claim: Claim, at: float) -> None:
        for worker in self.workers:
            worker.claimed(claim, at)
