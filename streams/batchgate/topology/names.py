"""The names of a topology's topics and consumer groups."""

from dataclasses import dataclass
from typing import Self

from batchgate.records.status import Lane
from batchgate.topology.schema import Topology


@dataclass(frozen=True, slots=True)
class Names:
    name: str
    items: str
    heavy: str
    outcomes: str
    batches: str
    dead: str
    state: str
    control: str
    budget: str

    @classmethod
    def of(cls, topology: Topology) -> Self:
        roles = ("items", "heavy", "outcomes", "batches", "dead", "state", "control", "budget")
        topics = {role: getattr(topology.topics, role) or f"{topology.name}.{role}" for role in roles}
        return cls(topology.name, **topics | {"items": topology.source.topic or topics["items"]})

    def input(self, lane: Lane) -> str:
        return self.items if lane == "light" else self.heavy

    def group(self, lane: Lane) -> str:
        return self.name if lane == "light" else f"{self.name}.heavy"

    def transactional_id(self, *parts: str) -> str:
        return ".".join((self.name, *parts))
