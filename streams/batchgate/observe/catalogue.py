"""Every metric that a worker exports. Each also has a `lane` label. Figures by tenant are the ledger's job."""

from dataclasses import dataclass
from typing import Literal

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
_ITEMS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 5000)
_SIZES = tuple(4**power for power in range(15))
_RATIOS = (0.25, 0.5, 0.75, 0.9, 1.1, 1.5, 2, 4)


@dataclass(frozen=True, slots=True)
class Metric:
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()


CATALOGUE: list[Metric] = []


def _declare(
    name: str, kind: Literal["counter", "gauge", "histogram"], text: str, *labels: str, buckets: tuple[float, ...] = ()
) -> Metric:
    CATALOGUE.append(Metric(f"batchgate_{name}", kind, text, labels, buckets))
    return CATALOGUE[-1]


OUTCOMES = _declare("outcomes_total", "counter", "Committed outcomes.", "class", "status")
DEADLINES_MET = _declare("deadlines_met_total", "counter", "Items that succeeded by their deadline.", "class")
DEADLINES_MISSED = _declare("deadlines_missed_total", "counter", "Items that did not.", "class")
COST = _declare("cost_total", "counter", "What calls have cost, at the `[cost]` prices.", "class")
VALUE = _declare("value_total", "counter", "The sum of 1 + priority over items that succeeded on time.", "class")
COST_PER_VALID = _declare("cost_per_valid_item", "gauge", "Cost for each item that succeeded, since start-up.", "class")
VALUE_PER_COST = _declare("value_per_cost", "gauge", "Value delivered for each unit of cost, since start-up.", "class")
ADMITTED = _declare("admitted_total", "counter", "Records read. Those then turned away or evicted end as `shed`.")
DIVERTED = _declare("diverted_total", "counter", "Items sent to the heavy lane.")
GAPS = _declare("gaps_total", "counter", "Offsets lost to retention or skipped by an operator's reset.", "cause")

BATCHES = _declare("batches_total", "counter", "Batches, by the reason that closed them.", "class", "reason")
BATCH_ITEMS = _declare("batch_items", "histogram", "Items in a batch.", "class", buckets=_ITEMS)
BATCH_BYTES = _declare("batch_bytes", "histogram", "Bytes in a batch's request, at most.", "class", buckets=_SIZES)
BATCH_WEIGHT = _declare("batch_weight", "histogram", "A batch's estimated weight.", "class", buckets=_SIZES)
WEIGHT_RATIO = _declare("weight_ratio", "histogram", "Observed weight over estimated weight.", "class", buckets=_RATIOS)
FIRST_ITEM_WAIT = _declare(
    "first_item_wait_seconds", "histogram", "From a batch's first item to its closing.", "class", buckets=SECONDS
)
QUEUE_TIME = _declare("queue_seconds", "histogram", "From a batch's closing to its call.", "class", buckets=SECONDS)
CALLS = _declare("calls_total", "counter", "Calls, by how they ended.", "class", "result")
CALL_TIME = _declare("call_seconds", "histogram", "How long calls took.", "class", buckets=SECONDS)
FAILED_BATCHES = _declare("failed_batches_total", "counter", "Calls that gave no item a verdict.", "class")
REPEATS = _declare("repeats_total", "counter", "Items sent again.", "class")
BATCH_LIMIT = _declare("batch_limit_items", "gauge", "The most items that a batch may hold now.", "class")
SIZE_CHANGES = _declare("batch_limit_changes_total", "counter", "Changes of that limit.", "class", "reason")
OLDEST_READY = _declare("oldest_ready_seconds", "gauge", "The longest wait of an item that is ready.", "class")

IN_FLIGHT = _declare("calls_in_flight", "gauge", "Calls under way.", "route")
CONCURRENCY = _declare("concurrency_limit", "gauge", "Calls allowed at once now.", "route")
CONCURRENCY_CHANGES = _declare("concurrency_changes_total", "counter", "Changes of that limit.", "route", "reason")
CAPACITY = _declare("capacity_items_per_second", "gauge", "The destination's estimated capacity.", "route")
PRESSURE = _declare(
    "pressure", "gauge", "From 0 to 1: how hard a reply, a lag or the intake slows calls.", "route", "source"
)
BREAKER = _declare("breaker_open", "gauge", "1 while the destination's breaker is open.", "route")

PAUSED = _declare("paused", "gauge", "1 while reading is paused for this reason.", "reason")
PAUSES = _declare("pauses_total", "counter", "Pauses of reading.", "reason")
PARTITIONS = _declare("partitions", "gauge", "Partitions that the worker has.")
BACKLOG = _declare("backlog_items", "gauge", "The lag: unfinished and unread records of those partitions.")
OLDEST_ITEM = _declare("oldest_item_age_seconds", "gauge", "The age of the oldest of those records.")
PARKED = _declare("parked_items", "gauge", "Records that have been read past and will be read again.")
BACKLOG_FILL = _declare("backlog_cap_ratio", "gauge", "The fullest tenant's backlog over its `max_backlog`.")
MEMORY = _declare("memory_bytes", "gauge", "Memory held for items.")
MEMORY_LIMIT = _declare("memory_limit_bytes", "gauge", "The level of that at which reading pauses.")
TRANSACTIONS = _declare("transactions_total", "counter", "Kafka transactions.", "result")
TRANSACTION_TIME = _declare("transaction_seconds", "histogram", "How long they took to commit.", buckets=SECONDS)
CPU = _declare("cpu_seconds_total", "counter", "CPU time of the lane's process.")
