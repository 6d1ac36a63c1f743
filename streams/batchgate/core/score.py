"""The formula that orders one tenant's ready work.

    points = impact + urgency + unblocks - cost - late + age

Age grows at the same rate for every item, so the other terms become a fixed head start on the arrival time,
and a heap ordered by `rank` never needs rescoring as time passes.
"""

from math import copysign, inf, log2

from batchgate.core.entry import Entry
from batchgate.topology.schema import ScheduleSettings

_SLACK_THAT_HALVES_URGENCY = 60.0

type Terms = tuple[float, float, float, float, float]


def effective_priority(entry: Entry) -> float:
    return max(entry.priority, entry.links.priority) if entry.links else entry.priority


def effective_deadline(entry: Entry) -> float:
    own = inf if entry.deadline is None else entry.deadline
    return min(own, entry.links.deadline) if entry.links else own


class Scorer:
    def __init__(self, settings: ScheduleSettings) -> None:
        self.settings = settings
        self.is_fifo = settings.policy == "fifo"
        self._longest_head_start = 0.0 if self.is_fifo else settings.max_overtake / 2

    def terms(self, entry: Entry, weight_ratio: float, *, late: bool) -> Terms:
        """Impact, urgency, unblocks, cost and late, each with its sign."""
        links = entry.links
        waiting = len(links.dependants) if links else 0
        slack = effective_deadline(entry) - entry.arrived
        return self._terms(effective_priority(entry), slack, waiting, entry.weight * weight_ratio, late)

    def head_start(self, entry: Entry, weight_ratio: float, *, late: bool = False) -> float:
        return self._seconds(self.terms(entry, weight_ratio, late=late))

    def plain_head_start(self, priority: float, weight: float) -> float:
        return self._seconds(self._terms(priority, inf, 0, weight, late=False))

    def _terms(self, priority: float, slack: float, waiting: int, weight: float, late: bool) -> Terms:
        weights = self.settings
        return (
            weights.impact * copysign(log2(1 + abs(priority)), priority),
            weights.urgency / (1 + max(0.0, slack) / _SLACK_THAT_HALVES_URGENCY),
            weights.unblocks * log2(1 + waiting),
            -weights.cost * log2(max(1.0, weight)),
            -weights.late if late else 0.0,
        )

    def _seconds(self, terms: Terms) -> float:
        return max(-self._longest_head_start, min(self._longest_head_start, sum(terms) / self.settings.age))
