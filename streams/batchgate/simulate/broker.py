"""A model of what batchgate uses of Kafka: logs, compacted state, group offsets and atomic transactions."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from msgspec import json

from batchgate.codecs.copies import copy_headers, dead_letter
from batchgate.codecs.outcomes import OutcomeDecoder, OutcomeEncoder
from batchgate.core.work import Writes
from batchgate.records.budget import Claim
from batchgate.records.events import Event
from batchgate.records.outcome import Outcome
from batchgate.records.status import Lane
from batchgate.simulate.clock import Clock
from batchgate.simulate.log import Content, Log, Message
from batchgate.topology.names import Names
from batchgate.topology.schema import Topology


@dataclass(slots=True)
class Timings:
    """Seconds that the broker and the shell take. Each wait varies by up to `jitter` of its length."""

    commit: float = 0.01
    """From the start of a transaction until it has landed."""
    hop: float = 0.001
    """For a record or an acknowledgement to reach a worker."""
    fetch: float = 0.02
    """To read parked or recovered records again, or a partition's state."""
    session: float = 10.0
    """Until a silent worker loses its partitions, and its open transaction is aborted."""
    step: float = 0.0
    """From an event until the core's next step. Events that come meanwhile share the step."""
    per_record: float = 5e-6
    """To read and decode one record."""
    poll_records: int = 1000
    jitter: float = 0.0


@dataclass(eq=False, slots=True)
class Transaction:
    lane: Lane
    writes: list[Writes]
    records: list[tuple[Log, list[Content]]]
    outcomes: list[bytes]


class Broker:
    def __init__(self, topology: Topology, partitions: int, clock: Clock, random: Random, timings: Timings) -> None:
        self._clock = clock
        self._random = random
        self.timings = timings
        self.partitions = 0
        self.items: list[Log] = []
        self.heavy: list[Log] = []
        self.control: list[Log] = []
        self.dead: list[Log] = []
        self.state: list[dict[str, bytes]] = []
        self.topic_ids: dict[Lane, str] = {"light": "items", "heavy": "heavy"}
        self.offsets: dict[tuple[Lane, int], tuple[int, str]] = {}
        """Each group's offset in each partition, with its metadata."""
        self.outcomes: list[Outcome] = []
        self.committed_at: list[float] = []
        """For each of the outcomes."""
        self.events: list[Event] = []
        self.claims: dict[str, tuple[Claim, float]] = {}
        """The budget log after compaction."""
        self.open: list[Transaction] = []
        self.commits = 0
        self.abort_chance = 0.0
        self.on_records: Callable[[int], None] = lambda partition: None
        self.on_claim: Callable[[Claim, float], None] = lambda claim, at: None
        self._source_topic = Names.of(topology).items
        self._encoder, self._decoder = OutcomeEncoder(topology), OutcomeDecoder(topology)
        self.grow(partitions)

    def grow(self, partitions: int) -> None:
        for number in range(self.partitions, partitions):
            for topic in (self.items, self.heavy, self.control, self.dead):
                topic.append(Log(number))
            self.state.append({})
        self.partitions = partitions

    def input(self, lane: Lane) -> list[Log]:
        return self.items if lane == "light" else self.heavy

    def vary(self, seconds: float) -> float:
        jitter = self.timings.jitter
        return seconds * (1 + jitter * (2 * self._random.random() - 1)) if jitter else seconds

    def claim(self, claim: Claim) -> None:
        self.claims.pop(claim.tenant, None)
        self.claims[claim.tenant] = claim, self._clock.now
        self.on_claim(claim, self._clock.now)

    def begin(self, lane: Lane, writes: list[Writes]) -> Transaction:
        """Encodes everything now, as a producer does."""
        transaction = Transaction(lane, writes, [], [])
        for part in writes:
            number = part.partition
            for settled in part.settled:
                transaction.outcomes += self._encoder.encode(settled).values
            if part.dead:
                letters: list[Content] = [dead_letter(copy, self._source_topic) for copy in part.dead]
                transaction.records.append((self.dead[number], letters))
            if part.diverted:
                copies: list[Content] = [
                    (copy.entry.record.key(), copy.entry.record.value(), copy_headers(copy)) for copy in part.diverted
                ]
                transaction.records.append((self.heavy[number], copies))
            if part.receipts:
                receipts: list[Content] = [(name.encode(), json.encode(each), None) for name, each in part.receipts]
                transaction.records.append((self.control[number], receipts))
        self.open.append(transaction)
        return transaction

    def commit(self, transaction: Transaction) -> bool:
        """False if the transaction has been aborted."""
        if self.abort_chance and self._random.random() < self.abort_chance:
            self.abort(transaction)
        if transaction not in self.open:
            return False
        self.open.remove(transaction)
        self.commits += 1
        now = self._clock.now
        for log, contents in transaction.records:
            for content in contents:
                log.append(content, now)
            log.skip()
        self.outcomes += [
            self._decoder.decode(Message((None, value, None), 0, 0, now)) for value in transaction.outcomes
        ]
        self.committed_at += [now] * len(transaction.outcomes)
        for part in transaction.writes:
            self.events += part.events
            self.offsets[transaction.lane, part.partition] = part.offset, part.metadata
            state = self.state[part.partition]
            for key, value in part.state.items():
                if value is None:
                    state.pop(key, None)
                else:
                    state[key] = value
            if part.diverted or part.receipts:
                self.on_records(part.partition)
        return True

    def abort(self, transaction: Transaction) -> None:
        if transaction in self.open:
            self.open.remove(transaction)
            for log, contents in transaction.records:
                log.skip(len(contents) + 1)
            for part in transaction.writes:
                self.on_records(part.partition)

    def is_settled(self, lane: Lane, partition: int) -> bool:
        """No transaction of the lane is open on the partition."""
        return not any(part.partition == partition for each in self.open if each.lane == lane for part in each.writes)
