"""A lane's destinations and classes, with what has been learned about each."""

from collections import deque
from collections.abc import Mapping
from math import ceil, inf
from typing import TYPE_CHECKING

from batchgate.core.breaker import Breaker
from batchgate.core.context import Context
from batchgate.core.controller import Controller
from batchgate.core.fairness import FairQueue
from batchgate.core.partition import Tenant
from batchgate.core.score import Scorer
from batchgate.core.sizing import Sizer
from batchgate.core.traits import Traits
from batchgate.topology.policy import ClassPolicy

if TYPE_CHECKING:
    from batchgate.core.flight import Flight


class Route:
    def __init__(self, context: Context, name: str, traits: Traits) -> None:
        self._context = context
        self.name = name
        self.settings = context.policy.routes[name]
        self.traits = traits
        self.controller = Controller(context, name, self.settings.concurrency)
        self.breaker = Breaker(context, name)
        self.pool: list[Route] = [self]
        """The routes to the same endpoint, which share one ceiling on calls."""

        fifo = context.topology.schedule.policy == "fifo"
        self.critical, self.ordinary, self.lowest = (FairQueue(name, fifo=fifo) for _ in range(3))
        self.clock = 0.0
        """The virtual time of fair queuing."""
        self.turns = 0
        self.has_critical = False

        self.flights = self.ordinary_flights = 0
        """Batches that have been cut and whose calls have not ended."""
        self.calls = self.ordinary_calls = 0
        self.staged: tuple[deque[Flight], ...] = (deque(), deque(), deque())
        """Batches that need only a slot: critical and reserved turns, quiet tenants' turns, and the rest."""
        self.exclusive: Flight | None = None
        self.calls_started = 0
        self.last_success = 0
        """The highest number of a call that the destination has really dealt with."""
        self.last_call_ended_at = -inf
        self.queue_time = 0.0
        self.usual_items = 1.0
        self.items_since_commit = 0
        self.items_in_a_commit = 0.0
        """How many have lately started from one commit's landing to the next's."""
        self.usual_fill = 0.0
        """How full batches have lately been, from 0 to 1."""
        self.ended_slow = False
        """A call has just ended while the destination is slow."""
        self.uses_intents = not self.settings.idempotent
        """Whether the latest batch needed one."""

    @property
    def top_speed(self) -> float:
        """Items a second, judged by the quickest calls, which this worker's own load has not stretched."""
        quickest = self.controller.quickest_duration
        return 0.0 if quickest is None else self.controller.ceiling * self.usual_items / max(quickest, 1e-4)

    @property
    def reserved_slots(self) -> int:
        limit = self.controller.limit
        return min(limit - 1, ceil(limit * self._context.topology.schedule.reserve)) if self.has_critical else 0

    def account(self, tenant: Tenant) -> Breaker:
        """The breaker that throttling and refused credentials trip."""
        if self.settings.account == "shared":
            return self.breaker
        if self.name not in tenant.breakers:
            tenant.breakers[self.name] = Breaker(self._context, self.name, tenant.name)
        return tenant.breakers[self.name]

    def breakers(self, tenant: Tenant) -> tuple[Breaker, ...]:
        own = tenant.breakers.get(self.name)
        return (self.breaker,) if own is None else (self.breaker, own)


class ItemClass:
    def __init__(self, context: Context, policy: ClassPolicy, route: Route) -> None:
        self.name = policy.name
        self.policy = policy
        self.route = route
        self.critical = policy.critical and context.topology.schedule.policy != "fifo"
        self.weight = 1.0 if policy.settings.weight is None else policy.settings.weight
        self.priority = policy.settings.priority
        self.deadline = policy.settings.deadline
        self.ceiling = min(policy.batch.max_items, route.traits.max_items or policy.batch.max_items)
        self.max_items = self.ceiling
        """Below the ceiling only where size is adaptive."""
        self.sizer = None if policy.batch.min_items is None else Sizer(context, self, policy.batch.min_items)
        self.max_weight = min(policy.batch.max_weight or inf, route.traits.max_weight or inf)
        self.full_weight = min(self.max_weight, policy.batch.max_weight or route.traits.best_weight or inf)
        """A batch takes no further item beyond this."""
        self.weight_ratio = 1.0
        """Observed weight over estimated weight, lately."""
        self._scorer = Scorer(context.topology.schedule)
        self.head_start = self._scorer.plain_head_start(self.priority, self.weight)
        """Of an item that states no priority, weight or deadline."""

        heavy, lane = context.topology.heavy, policy.settings.lane
        self.heavy_bytes: float = inf
        self.heavy_weight = inf
        if context.is_light and lane != "light":
            self.heavy_bytes = 0 if lane == "heavy" else heavy.min_bytes
            self.heavy_weight = heavy.min_weight or inf
        self.surely_light_weight = min(self.heavy_weight, self.max_weight)
        self.takes_runs = (
            self.deadline is None and route.traits.appraise is None and self.weight < self.surely_light_weight
        )

    def observe_weight_ratio(self, ratio: float) -> None:
        self.weight_ratio += 0.1 * (ratio - self.weight_ratio)
        self.head_start = self._scorer.plain_head_start(self.priority, self.weight * self.weight_ratio)


def build_routes(context: Context, traits: Mapping[str, Traits]) -> tuple[dict[str, Route], dict[str, ItemClass]]:
    routes = {name: Route(context, name, traits[name]) for name in context.policy.routes}
    shared = [routes[name] for name in routes if name in context.policy.shared_routes]
    for route in shared:
        route.pool = shared
    classes = {
        name: ItemClass(context, policy, routes[policy.route]) for name, policy in context.policy.classes.items()
    }
    for item_class in classes.values():
        for route in item_class.route.pool:
            route.has_critical |= item_class.critical
    return routes, classes
