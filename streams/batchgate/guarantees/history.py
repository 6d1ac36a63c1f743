"""What went in, what came out and what the destination saw. All times are seconds on one clock."""

from math import inf
from typing import Self

from msgspec import Struct

from batchgate.records.item import Item
from batchgate.records.outcome import Outcome
from batchgate.records.status import Lane, Status
from batchgate.topology.schema import DEFAULT_CLASS, Topology

type Place = tuple[int, int, int, int]
"""Partition, source offset, generation and redrive: what has exactly one outcome."""


class Input(Struct, gc=False):
    """A committed source record. A redrive or a replay adds another, with the same offset."""

    partition: int
    offset: int
    tenant: str
    item: Item | None
    """None if the record holds no valid item. No checker reads the payload."""
    at: float = 0.0
    generation: int = 0
    redrive: int = 0

    @property
    def place(self) -> Place:
        return self.partition, self.offset, self.generation, self.redrive


class Ending(Struct, gc=False):
    """A committed outcome."""

    partition: int
    offset: int
    status: Status
    code: str | None = None
    in_doubt: bool = False
    batch_id: str | None = None
    generation: int = 0
    redrive: int = 0
    committed_at: float | None = None
    """Any time by which the commit had surely landed, such as when a reader saw it."""

    @classmethod
    def of(cls, outcome: Outcome, committed_at: float | None = None) -> Self:
        source, code = outcome.source, outcome.error.code if outcome.error else None
        facts = (outcome.status, code, outcome.in_doubt, outcome.batch_id, outcome.generation, outcome.redrive)
        return cls(source.partition, source.offset, *facts, committed_at)

    @property
    def place(self) -> Place:
        return self.partition, self.offset, self.generation, self.redrive


class Sent(Struct, gc=False):
    """One item of a call."""

    id: str
    offset: int
    """The sequence number that the destination was given."""
    applied: bool
    """The destination did the work, or had done it already and absorbed the repeat."""


class Call(Struct):
    """A request that reached the destination. Health checks and questions to `confirm` are left out."""

    at: float
    tenant: str
    items: list[Sent]
    batch_id: str = ""
    class_name: str = DEFAULT_CLASS
    scope: str | None = None
    bytes: int = 0
    lane: Lane = "light"
    ended_at: float | None = None
    """When the destination answered, if the worker was still waiting for that."""
    late: bool = False
    """Started by the partition's owner, but held up on the way, as by a freeze. It may arrive out of turn."""


class History(Struct):
    topology: Topology
    inputs: list[Input] = []
    endings: list[Ending] = []
    calls: list[Call] = []
    gaps: list[tuple[int, int, int]] = []
    """Partition, first and last source offset of each range that was reported as lost or skipped."""
    resolved: set[tuple[str, str]] = set()
    """Tenant and id of each uncertain item that an operator has resolved."""
    released: set[tuple[str, str]] = set()
    """Tenant and order key of each stop that an operator has lifted."""
    peak_memory: int = 0
    """The most bytes that one lane's worker held, beyond what it holds when idle."""
    calm_at: float = 0.0
    """When the last fault or hold ended."""
    patience: float = inf
    """How long an outcome may take from then, or from its record's arrival if that is later."""
