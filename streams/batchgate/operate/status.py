"""What each lane is doing, as the broker tells it. It needs no worker to answer."""

import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from msgspec import Struct
from pyroaring import BitMap64

from batchgate.codecs import BadRecord
from batchgate.codecs.copies import read_origin
from batchgate.codecs.headers import headers_of
from batchgate.operate.commands import Blocked, Stopped, blocked_ids, stopped_keys
from batchgate.operate.deployment import Deployment, Message, Worker
from batchgate.operate.offsets import span
from batchgate.operate.replay import find_resets
from batchgate.records.state import REDRIVE_TICKETS, Checkpoint, HeldTenant, PartitionStatus, StoredState, bitmap_from
from batchgate.records.status import Lane

STALE_AFTER = 30.0
"""Seconds. A worker reports on each partition about every five."""
_MAX_TENANTS = 10


class PartitionView(Struct):
    partition: int
    unread: int
    unfinished: int
    worker: str | None = None
    """None unless one has reported lately."""
    oldest_seconds: float | None = None
    paused: list[str] = []
    detail: str = ""
    parked: int = 0
    diverted: int = 0
    generation: int = 0


class LaneView(Struct):
    workers: list[Worker]
    backlog: int
    unread: int
    unfinished: int
    exact: bool
    """False if `unread` is too much to count, and includes transaction markers and aborted records."""
    oldest_seconds: float | None
    paused: dict[str, list[int]]
    """The partitions, for each reason."""
    waiting_by_tenant: dict[str, int]
    partitions: list[PartitionView]


class Status(Struct):
    name: str
    lanes: dict[Lane, LaneView]
    held: list[str]
    blocked: list[Blocked]
    stopped: list[Stopped]
    awaiting_replay: list[int]


def status(deployment: Deployment) -> Status:
    values = deployment.state_values()
    light = {partition: StoredState("light", stored) for partition, stored in values.items()}
    heavy = {partition: StoredState("heavy", stored) for partition, stored in values.items()}
    return Status(
        deployment.names.name,
        {"light": _lane(deployment, "light", light), "heavy": _lane(deployment, "heavy", heavy)},
        held=sorted({row.tenant for stored in light.values() for row in stored.named(HeldTenant).values()}),
        blocked=blocked_ids(light),
        stopped=stopped_keys(light),
        awaiting_replay=[reset.partition for reset in find_resets(deployment) if reset.waiting and not reset.confirmed],
    )


def _lane(deployment: Deployment, lane: Lane, state: Mapping[int, StoredState]) -> LaneView:
    topic, now = deployment.names.input(lane), time.time()
    workers, bounds = deployment.workers(lane), deployment.bounds(topic)
    views: dict[int, PartitionView] = {}
    positions: dict[int, int] = {}
    oldest: dict[int, int] = {}
    redriven: dict[int, int] = {}
    tenants: Counter[str] = Counter()
    for partition, (low, high) in bounds.items():
        stored = state.get(partition) or StoredState(lane, {})
        checkpoint, report = stored.one(Checkpoint), stored.one(PartitionStatus)
        unfinished = bitmap_from(checkpoint.unfinished) if checkpoint else BitMap64()
        view = views[partition] = PartitionView(partition, 0, len(unfinished))
        position = max(low, checkpoint.position if checkpoint else low)
        if position < high:
            positions[partition] = position
        if waiting := (unfinished & span(low, high)) | span(position, high):
            oldest[partition] = waiting.min()
        if (ticket := next(unfinished.iter_equal_or_larger(REDRIVE_TICKETS), None)) is not None:
            redriven[partition] = ticket - REDRIVE_TICKETS
        if checkpoint:
            view.generation, view.diverted = checkpoint.generation, len(bitmap_from(checkpoint.diverted))
        if report and workers and now - report.at < STALE_AFTER:
            view.worker, view.paused, view.detail = report.worker, list(report.paused), report.detail
            view.parked = report.parked
            tenants.update(report.waiting_by_tenant)

    exact = _count_unread(deployment, topic, positions, {number: bounds[number][1] for number in positions}, views)
    firsts = [(record, lane == "heavy") for record in _first_records(deployment, topic, oldest)]
    firsts += [(record, False) for record in _first_records(deployment, deployment.names.control, redriven)]
    for record, is_copy in firsts:
        view = views[record.partition()]
        view.oldest_seconds = max(view.oldest_seconds or 0.0, now - _published_at(record, is_copy=is_copy))

    paused: dict[str, list[int]] = {}
    for view in views.values():
        for reason in view.paused:
            paused.setdefault(reason, []).append(view.partition)
    unread, unfinished_total = (
        sum(view.unread for view in views.values()),
        sum(view.unfinished for view in views.values()),
    )
    return LaneView(
        workers,
        unread + unfinished_total,
        unread,
        unfinished_total,
        exact,
        max((view.oldest_seconds for view in views.values() if view.oldest_seconds is not None), default=None),
        paused,
        dict(tenants.most_common(_MAX_TENANTS)),
        sorted(views.values(), key=lambda view: view.partition),
    )


def _count_unread(
    deployment: Deployment, topic: str, starts: dict[int, int], ends: dict[int, int], views: dict[int, PartitionView]
) -> bool:
    """Offsets alone would count each transaction marker as an item. Returns whether it could count them all."""
    reached = dict(starts)

    def count(record: Message) -> None:
        views[record.partition()].unread += 1
        reached[record.partition()] = record.offset() + 1

    if deployment.sample(topic, starts, dict(ends), count):
        return True
    for partition, offset in reached.items():
        views[partition].unread += ends[partition] - offset
    return False


def _first_records(deployment: Deployment, topic: str, starts: Mapping[int, int]) -> list[Message]:
    found = [deployment.first_record(topic, partition, offset) for partition, offset in starts.items()]
    return [record for record in found if record is not None]


def _published_at(record: Message, *, is_copy: bool) -> float:
    with suppress(BadRecord):
        if is_copy and (origin := read_origin(headers_of(record))):
            return origin.timestamp / 1000
    return float(record.timestamp()[1] / 1000)
