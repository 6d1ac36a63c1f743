"""What the demo shows, learned as any operator could: from the batches topic and the worker's metrics."""

import time
from collections import Counter, defaultdict, deque
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException

from confluent_kafka import Consumer
from msgspec import json
from prometheus_client.parser import text_string_to_metric_families

from batchgate.kafka import reading
from batchgate.observe.catalogue import CONCURRENCY, PAUSED, PAUSES
from batchgate.records.events import BatchEvent, Event

_HISTORY = 60


@dataclass
class TenantFigures:
    finished: int = 0
    failed: int = 0
    heavy: int = 0
    batches: int = 0
    batched_items: int = 0
    wait: float = 0.0
    """Of the latest light batch, from its first item's arrival to its call."""


@dataclass
class Figures:
    tenants: defaultdict[str, TenantFigures] = field(default_factory=lambda: defaultdict(TenantFigures))
    close_reasons: Counter[str] = field(default_factory=Counter)
    rates: deque[float] = field(default_factory=lambda: deque(maxlen=_HISTORY))
    latencies: deque[float] = field(default_factory=lambda: deque(maxlen=_HISTORY))
    limits: deque[float] = field(default_factory=lambda: deque(maxlen=_HISTORY))
    paused: list[str] = field(default_factory=list)
    pauses: int = 0

    @property
    def finished(self) -> int:
        return sum(tenant.finished for tenant in self.tenants.values())


def _latest(history: deque[float]) -> float:
    return history[-1] if history else 0.0


class Watcher:
    def __init__(self, consumer: Consumer, topic: str, partitions: int, worker_port: int) -> None:
        reading.assign(consumer, topic, range(partitions))
        self.figures = Figures()
        self._consumer = consumer
        self._worker_port = worker_port
        self._decoder = json.Decoder(Event)
        self._durations: list[float] = []
        self._totals = deque([(time.monotonic(), 0)], 3)

    def worker_is_ready(self) -> bool:
        return self._get("/readyz") is not None

    def read_events(self, timeout: float) -> None:
        for message in reading.next_messages(self._consumer, timeout):
            if message.error() is None:
                self._count(self._decoder.decode(message.value() or b""))

    def sample(self) -> None:
        """Adds a point to each history."""
        figures = self.figures
        self._totals.append((time.monotonic(), figures.finished))
        (then, before), (now, after) = self._totals[0], self._totals[-1]
        figures.rates.append((after - before) / (now - then))
        figures.latencies.append(max(self._durations, default=_latest(figures.latencies)))
        self._durations.clear()
        metrics = text_string_to_metric_families(self._get("/metrics") or "")
        light = [sample for metric in metrics for sample in metric.samples if sample.labels.get("lane") == "light"]
        limits = (sample.value for sample in light if sample.name == CONCURRENCY.name)
        figures.limits.append(max(limits, default=_latest(figures.limits)))
        figures.paused = [each.labels["reason"] for each in light if each.name == PAUSED.name and each.value]
        pauses = sum(sample.value for sample in light if sample.name == PAUSES.name)
        figures.pauses = max(figures.pauses, int(pauses))

    def _count(self, event: Event) -> None:
        tenant, statuses = self.figures.tenants[event.tenant], event.outcomes.statuses
        finished = sum(statuses.values())
        tenant.finished += finished
        tenant.failed += finished - statuses.get("succeeded", 0)
        if event.lane == "heavy":
            tenant.heavy += finished
        elif isinstance(event, BatchEvent):
            tenant.batches += 1
            tenant.batched_items += event.items
            tenant.wait = event.first_item_wait + event.queue_time
            self.figures.close_reasons[event.close_reason] += 1
            self._durations.append(event.duration)

    def _get(self, path: str) -> str | None:
        try:
            with closing(HTTPConnection("127.0.0.1", self._worker_port, timeout=5)) as connection:
                connection.request("GET", path)
                reply = connection.getresponse()
                return reply.read().decode() if reply.status == 200 else None
        except OSError, HTTPException:
            return None
