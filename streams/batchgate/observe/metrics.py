"""Keeps the catalogue's metrics current. Everything is counted for each batch, never for each item."""

import time
from collections import Counter as Tallies
from itertools import product
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics

from batchgate.core.engine import Engine
from batchgate.core.work import Notice, Writes
from batchgate.observe import catalogue as m
from batchgate.records.events import BatchEvent, CallResult, CloseReason, Event
from batchgate.records.state import PauseReason
from batchgate.records.status import Status
from batchgate.topology.policy import LanePolicy

_PRESSURES = ("reply", "lag", "intake")


def _values(alias: Any) -> tuple[str, ...]:
    return get_args(alias.__value__)


class Metrics:
    def __init__(self, policy: LanePolicy) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self._lane = policy.lane
        self._families: dict[str, Counter | Gauge | Histogram] = {}
        self._series: dict[tuple[str, ...], Any] = {}
        self._totals: Tallies[tuple[str, str]] = Tallies()
        self._cpu = 0.0
        label_values = {
            "class": tuple(policy.classes),
            "route": tuple(policy.routes),
            "status": _values(Status),
            "cause": ("retention", "reset"),
            "source": _PRESSURES,
        }
        special = {
            m.BATCHES: _values(CloseReason),
            m.CALLS: _values(CallResult),
            m.PAUSED: _values(PauseReason),
            m.PAUSES: _values(PauseReason),
            m.TRANSACTIONS: ("committed", "aborted"),
        }
        for metric in m.CATALOGUE:
            self._families[metric.name] = self._family(metric)
            # A series that first appears at 1 shows no increase, and the alert on it stays silent.
            for values in product(*(label_values.get(label, special.get(metric, ())) for label in metric.labels)):
                self.series(metric, *values)

    def series(self, metric: m.Metric, *labels: str) -> Any:
        key = (metric.name, *labels)
        series = self._series.get(key)
        if series is None:
            series = self._series[key] = self._families[metric.name].labels(self._lane, *labels)
        return series

    def committed(self, commit: list[Writes]) -> None:
        for writes in commit:
            self.series(m.DIVERTED).inc(len(writes.diverted))
            for event in writes.events:
                self._count_outcomes(event)
                if isinstance(event, BatchEvent):
                    self._count_batch(event)

    def noticed(self, notice: Notice) -> None:
        fields: dict[str, Any] = notice.fields
        match notice.event:
            case "paused":
                self.series(m.PAUSES, fields["reason"]).inc()
                self.series(m.PAUSED, fields["reason"]).set(1)
            case "resumed":
                self.series(m.PAUSED, fields["reason"]).set(0)
            case "records_lost":
                self.series(m.GAPS, fields["cause"]).inc(fields["offsets"])
            case "concurrency_changed":
                self.series(m.CONCURRENCY_CHANGES, fields["route"], fields["reason"]).inc()
            case "batch_size_changed":
                self.series(m.SIZE_CHANGES, fields["item_class"], fields["reason"]).inc()

    def sample(self, engine: Engine, *, awaiting_replay: bool) -> None:
        """Reads the core, so it must run on the core's thread."""
        series, context, partitions = self.series, engine.context, engine.partitions.values()
        paused = {*engine.pauses.reasons, *(reason for partition in partitions for reason in partition.paused)}
        for reason in _values(PauseReason):
            series(m.PAUSED, reason).set(awaiting_replay if reason == "replay" else reason in paused)
        series(m.PARTITIONS).set(len(partitions))
        series(m.PARKED).set(engine.intake.parked)
        series(m.MEMORY).set(context.memory_held)
        series(m.MEMORY_LIMIT).set(context.memory_limit)
        cpu = time.process_time()
        series(m.CPU).inc(cpu - self._cpu)
        self._cpu = cpu
        for name, route in engine.routes.items():
            controller = route.controller
            series(m.IN_FLIGHT, name).set(route.calls)
            series(m.CONCURRENCY, name).set(controller.limit)
            series(m.BREAKER, name).set(route.breaker.is_open)
            duration = controller.usual_duration
            series(m.CAPACITY, name).set(controller.limit * route.usual_items / duration if duration else 0)
            for source in _PRESSURES:
                series(m.PRESSURE, name, source).set(controller.pressures.get(source, 0))
        self._sample_waits(engine)

    def _sample_waits(self, engine: Engine) -> None:
        now, fill = engine.context.now, 0.0
        opened = dict.fromkeys(engine.classes, now)
        for partition in engine.partitions.values():
            for tenant in partition.tenants.values():
                fill = max(fill, tenant.count / tenant.cap)
                for window in () if tenant.held else tenant.windows.values():
                    opened[window.item_class.name] = min(opened[window.item_class.name], window.opened_at)
        self.series(m.BACKLOG_FILL).set(round(fill, 6))
        for name, item_class in engine.classes.items():
            self.series(m.OLDEST_READY, name).set(now - opened[name])
            self.series(m.BATCH_LIMIT, name).set(item_class.max_items)
            cost, valid, value = (self._totals[name, total] for total in ("cost", "valid", "value"))
            self.series(m.COST_PER_VALID, name).set(cost / valid if valid else 0)
            self.series(m.VALUE_PER_COST, name).set(value / cost if cost else 0)

    def _family(self, metric: m.Metric) -> Counter | Gauge | Histogram:
        labels = ("lane", *metric.labels)
        if metric.kind == "histogram":
            return Histogram(metric.name, metric.help, labels, registry=self.registry, buckets=metric.buckets)
        return (Counter if metric.kind == "counter" else Gauge)(
            metric.name, metric.help, labels, registry=self.registry
        )

    def _count_outcomes(self, event: Event) -> None:
        name, tally = event.class_, event.outcomes
        for status, count in tally.statuses.items():
            self.series(m.OUTCOMES, name, status).inc(count)
        amounts = (tally.deadlines_met, tally.deadlines_missed, tally.cost, tally.value)
        for metric, amount in zip((m.DEADLINES_MET, m.DEADLINES_MISSED, m.COST, m.VALUE), amounts, strict=True):
            if amount:
                self.series(metric, name).inc(amount)
        totals: Any = self._totals
        totals[name, "cost"] += tally.cost
        totals[name, "value"] += tally.value
        totals[name, "valid"] += tally.statuses.get("succeeded", 0)

    def _count_batch(self, event: BatchEvent) -> None:
        series, name = self.series, event.class_
        series(m.BATCHES, name, event.close_reason).inc()
        series(m.CALLS, name, event.result).inc()
        series(m.BATCH_ITEMS, name).observe(event.items)
        series(m.BATCH_BYTES, name).observe(event.bytes)
        series(m.BATCH_WEIGHT, name).observe(event.weight)
        series(m.FIRST_ITEM_WAIT, name).observe(event.first_item_wait)
        series(m.QUEUE_TIME, name).observe(event.queue_time)
        series(m.CALL_TIME, name).observe(event.duration)
        if event.observed_weight is not None and event.weight:
            series(m.WEIGHT_RATIO, name).observe(event.observed_weight / event.weight)
        if event.result != "answered":
            series(m.FAILED_BATCHES, name).inc()
        if event.repeats:
            series(m.REPEATS, name).inc(event.repeats)
