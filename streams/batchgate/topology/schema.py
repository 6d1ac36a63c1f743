"""The tables of a topology file, with their defaults. Each key's docstring is its line in the reference."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from batchgate.records.status import Lane
from batchgate.topology.destinations import DestinationSettings
from batchgate.topology.source import OutcomeSettings, SourceSettings
from batchgate.topology.units import Duration, Rate, Size

type Count = Annotated[int, Meta(ge=1)]
type Positive = Annotated[float, Meta(gt=0)]
type NotNegative = Annotated[float, Meta(ge=0)]
type BatchItems = Annotated[int, Meta(ge=1, le=100_000)]

DEFAULT_CLASS = "default"
EVERY_TENANT = "*"


class Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class TopicSettings(Table, frozen=True, kw_only=True):
    items: str | None = None
    """In place of `NAME.items`."""
    heavy: str | None = None
    """In place of `NAME.heavy`."""
    outcomes: str | None = None
    """In place of `NAME.outcomes`."""
    batches: str | None = None
    """In place of `NAME.batches`."""
    dead: str | None = None
    """In place of `NAME.dead`."""
    state: str | None = None
    """In place of `NAME.state`."""
    control: str | None = None
    """In place of `NAME.control`."""
    budget: str | None = None
    """In place of `NAME.budget`, which exists only where the topology has a budget."""
    replication: Count | None = None
    """The replication factor of the topics that `batchgate topics` creates. By default, the broker's."""


class BatchSettings(Table, frozen=True, kw_only=True):
    max_items: BatchItems = 100
    """The most items in a batch."""
    min_items: BatchItems | None = None
    """Turns adaptive size on: the limit on items then moves between this floor and `max_items`."""
    max_bytes: Size = Size(1_000_000)
    """The largest request, as it is sent."""
    max_weight: Positive | None = None
    """The most weight in a batch."""
    max_wait: Duration = Duration(0.05)
    """How long a batch stays open, counted from its first item."""


class HeavySettings(Table, frozen=True, kw_only=True):
    min_bytes: Size = Size(1_000_000)
    """An item of this size goes to the heavy lane."""
    min_weight: Positive | None = None
    """An item of this weight goes to the heavy lane."""
    concurrency: Annotated[int, Meta(ge=1, le=10_000)] = 4
    """The most calls at once in the heavy lane, for each worker."""
    timeout: Duration = Duration(300)
    """How long one call in the heavy lane may take."""
    destination: dict[str, Any] = {}
    """`[destination]` keys that differ in the heavy lane."""


class ClassSettings(Table, frozen=True, kw_only=True):
    weight: NotNegative | None = None
    """The weight of an item that states none."""
    priority: float = 0.0
    """The priority of an item that states none."""
    lane: Lane | None = None
    """`heavy` diverts every item of the class. `light` diverts only those that fit no batch."""
    critical: bool | None = None
    """Goes first, has slots reserved and never waits to fill a batch. By default, true for a class named `critical`."""
    deadline: Duration | None = None
    """The deadline of an item that states none, counted from its record's timestamp."""
    batch: dict[str, Any] = {}
    """`[batch]` keys that differ for the class. They may also stand directly in the class's table."""
    destination: dict[str, Any] = {}
    """`[destination]` keys that differ for the class. They may also stand directly in the class's table."""


class LagPressure(Table, frozen=True, kw_only=True):
    group: str
    """A consumer group downstream, such as a review queue."""
    max_lag: Count
    """The lag at which calls are slowest."""


class BackpressureSettings(Table, frozen=True, kw_only=True):
    target_latency: Duration | None = None
    """Calls slower than this lower the concurrency and pause reading. By default, relative to the learned latency."""
    adaptive: bool = True
    """With `false`, concurrency stays at its ceiling."""
    memory: Size = Size(512_000_000)
    """The budget of one lane's process for items, remembered ids and Kafka's queues."""
    read_ahead: Count = 1_000_000
    """The most items that a worker parks."""
    max_intake: Size | None = None
    """Concurrency falls while a worker takes in more than this in a second."""
    lag: tuple[LagPressure, ...] = ()
    """Consumer groups whose lag slows the calls."""


class RetrySettings(Table, frozen=True, kw_only=True):
    max_attempts: Annotated[int, Meta(ge=1, le=1_000_000)] = 5
    """Attempts for each item. Calls during an outage do not count."""
    backoff: Duration = Duration(0.2)
    """The wait before the second attempt. It doubles each time, with jitter."""
    max_backoff: Duration = Duration(30)
    """The longest wait between attempts."""


class DuplicateSettings(Table, frozen=True, kw_only=True):
    max_ids: Count = 400_000
    """How many finished ids are remembered at least, divided evenly among the partitions."""
    max_age: Duration = Duration(86_400)
    """How long a finished id is remembered at least, unless `max_ids` newer ones displace it."""


class ScheduleSettings(Table, frozen=True, kw_only=True):
    policy: Literal["score", "fifo"] = "score"
    """With `fifo`, batches go in the order of their first items, whatever the tenant, priority or deadline."""
    impact: NotNegative = 60.0
    """Points for each doubling of 1 + priority."""
    urgency: NotNegative = 60.0
    """Points for a deadline that leaves no slack. A minute of slack halves them."""
    unblocks: NotNegative = 30.0
    """Points for each doubling of 1 + the number of items that wait on this one."""
    cost: NotNegative = 60.0
    """Points taken for each doubling of the estimated weight."""
    late: NotNegative = 1200.0
    """Points taken once the deadline cannot be met."""
    age: Positive = 1.0
    """Points for each second of waiting."""
    max_overtake: Duration = Duration(3600)
    """No item is overtaken by one of its tenant's that became ready more than this much later."""
    reserve: Annotated[float, Meta(ge=0, le=0.5)] = 0.1
    """The share of slots kept for critical classes, and the share of turns kept for the lowest class."""
    later_stages: Duration = Duration(0)
    """Time that an item needs after its call and before its deadline, for review say."""
    margin: Duration = Duration(0.1)
    """Time to spare before a deadline."""


class ReadinessSettings(Table, frozen=True, kw_only=True):
    max_wait: Duration = Duration(600)
    """How long an item waits for a prerequisite or a member of its unit that has not come."""
    on_order_failure: Literal["stop", "continue"] = "stop"
    """Whether an order key's later items are skipped after one did not succeed."""
    supersede: bool = False
    """A newer revision replaces one that still waits."""


class BudgetSettings(Table, frozen=True, kw_only=True):
    requests: Rate | None = None
    """Calls in a period, over all workers and both lanes."""
    items: Rate | None = None
    """Items in a period."""
    weight: Rate | None = None
    """Weight (tokens, say) in a period."""
    burst: Annotated[float, Meta(ge=0, le=1)] = 0.02
    """The share of a period's amount that may go at once. The rest is spread evenly."""


class TenantSettings(Table, frozen=True, kw_only=True):
    weight: Positive = 1.0
    """The tenant's share of the destination, relative to the others."""
    concurrency: Count | None = None
    """The most calls at once for the tenant, in each lane."""
    max_backlog: Count | None = None
    """The most unfinished items that a worker takes in for the tenant."""
    when_full: Literal["wait", "reject", "evict"] = "wait"
    """At `max_backlog`: leave newcomers in the log, shed them, or shed the weakest item."""
    budget: BudgetSettings = BudgetSettings()
    """The tenant's own budget."""


class CostSettings(Table, frozen=True, kw_only=True):
    per_call: NotNegative = 0.0
    """The price of a call, shared among its items by weight."""
    per_weight: NotNegative = 0.0
    """The price of a unit of weight."""
    per_output_token: NotNegative = 0.0
    """The price of an output token."""


class WorkerSettings(Table, frozen=True, kw_only=True):
    drain: Duration | None = None
    """How long a stop or a rebalance waits for calls under way. By default, the lane's timeout."""


class StoreSettings(Table, frozen=True, kw_only=True):
    url: str
    """Where large payloads and results are kept: a folder, or `s3://bucket/prefix`."""
    segment: Size = Size(50_000_000)
    """How much of a stored payload goes in one call."""
    options: dict[str, str | bool] = {}
    """Settings of the store's client, such as `endpoint` and `region`."""


class Topology(Table, frozen=True, kw_only=True):
    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*\Z", max_length=200)]
    """Names the topics and the consumer groups."""
    kafka: dict[str, str | int | float | bool]
    """librdkafka settings, TLS and SASL included."""
    destination: DestinationSettings
    source: SourceSettings = SourceSettings()
    outcomes: OutcomeSettings = OutcomeSettings()
    topics: TopicSettings = TopicSettings()
    batch: BatchSettings = BatchSettings()
    heavy: HeavySettings = HeavySettings()
    classes: dict[str, ClassSettings] = {}
    backpressure: BackpressureSettings = BackpressureSettings()
    retry: RetrySettings = RetrySettings()
    duplicates: DuplicateSettings = DuplicateSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    readiness: ReadinessSettings = ReadinessSettings()
    budget: BudgetSettings = BudgetSettings()
    tenants: dict[str, TenantSettings] = {}
    """Settings by tenant. `[tenants."*"]` holds the defaults for all."""
    cost: CostSettings = CostSettings()
    worker: WorkerSettings = WorkerSettings()
    store: StoreSettings | None = None

    def tenant(self, name: str) -> TenantSettings:
        return self.tenants.get(name) or self.tenants.get(EVERY_TENANT) or _PLAIN_TENANT

    @property
    def has_budget(self) -> bool:
        budgets = [self.budget, *(tenant.budget for tenant in self.tenants.values())]
        return any(budget.requests or budget.items or budget.weight for budget in budgets)


_PLAIN_TENANT = TenantSettings()
