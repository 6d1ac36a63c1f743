"""What every part of the core shares."""

from math import inf
from random import Random
from typing import Literal

from batchgate.core.alarms import Alarms
from batchgate.core.work import Notice, Work
from batchgate.topology.policy import LanePolicy

ENTRY_OVERHEAD = 800
"""Bytes that an entry costs beyond its record: its objects, and its places in dictionaries and queues."""
WINDOW_OVERHEAD = 2400
"""The same for a window and its tenant. It counts where there are about as many tenants as items."""


class Context:
    def __init__(self, policy: LanePolicy, worker: str, seed: int) -> None:
        self.policy = policy
        self.topology = policy.topology
        self.lane = policy.lane
        self.is_light = policy.lane == "light"
        self.worker = worker
        self.random = Random(seed)
        self.now = 0.0
        """Epoch seconds, as the shell last gave them."""
        self.alarms = Alarms()
        self.work = Work()
        self.memory_limit = self.topology.backpressure.memory // 2
        """The part of the memory budget for entries. Kafka's queues and remembered ids have the rest."""
        self.memory_held = 0
        self.input_withheld_at = -inf
        """When the shell last held input back with no pause."""
        self.commit_due = inf
        """No partition needs a commit before then."""
        self.commit_time = 0.02
        """How long a transaction has lately taken."""
        self.commit_began_at = inf
        """Of the transaction under way, if there is one."""

    def notice(self, event: str, level: Literal["info", "warning", "error"] = "info", **fields: object) -> None:
        self.work.notices.append(Notice(event, level, fields))

    def wake_by(self, at: float) -> None:
        """Holds for this step only. A later step that still needs waking asks again."""
        self.work.wake_at = min(self.work.wake_at, at)

    def backoff(self, failures: int, first: float, longest: float) -> float:
        doubled: float = first * 2 ** min(failures - 1, 30)
        return min(doubled, longest) * self.random.uniform(0.5, 1)
