"""A batch from the moment it is cut until its call has ended."""

from typing import Literal

from msgspec import Struct

from batchgate.core.breaker import Breaker
from batchgate.core.entry import Entry
from batchgate.core.partition import Partition
from batchgate.core.routes import Route
from batchgate.core.windows import Cut, Window
from batchgate.core.work import Batch
from batchgate.records.events import Score

type Phase = Literal["cut", "claiming", "committing", "staged", "calling", "over"]

_NEXT_PHASES: dict[Phase, set[Phase]] = {
    "cut": {"claiming", "committing", "staged", "over"},
    "claiming": {"committing", "staged", "over"},
    "committing": {"staged", "over"},
    "staged": {"committing", "calling", "over"},
    "calling": {"over"},
    "over": set(),
}


class Flight(Struct, eq=False):
    batch: Batch
    cut: Cut
    window: Window
    route: Route
    partition: Partition
    score: Score
    weight: float
    opened_at: float
    closed_at: float
    charged: float
    """The seconds that its tenant has been charged in advance."""
    probes: list[Breaker] = []
    """The open breakers that have let it through."""
    phase: Phase = "cut"
    reserved_weight: float | None = None
    """What has been claimed from the budgets, if anything has."""
    staged_at: float = 0.0
    started_at: float = 0.0
    number: int = 0
    """Its place among the route's calls."""
    concurrency: int = 1
    """The route's limit on calls when this one started."""

    @property
    def entries(self) -> list[Entry]:
        """The core's own, which the batch's may not be."""
        return self.window.spread_cut(self.cut)

    def enter(self, phase: Phase) -> None:
        if phase not in _NEXT_PHASES[self.phase]:
            raise AssertionError(f"a batch cannot go from {self.phase} to {phase}")
        self.phase = phase
