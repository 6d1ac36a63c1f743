"""Settings that are allowed, but do nothing or work against another."""

from collections.abc import Iterator

from batchgate.topology.convert import within
from batchgate.topology.policy import ClassPolicy, lane_policy
from batchgate.topology.schema import ScheduleSettings, Topology
from batchgate.topology.source_checks import source_warnings
from batchgate.topology.units import Duration


def warnings_for(topology: Topology) -> list[str]:
    light = lane_policy(topology, "light")
    warnings = [warning for policy in light.classes.values() for warning in _about_class(topology, policy)]
    warnings += [*_about_tables(topology), *source_warnings(topology)]
    target = topology.backpressure.target_latency
    if target and all(target >= route.timeout for route in light.routes.values()):
        warnings.append("[backpressure] target_latency does nothing: calls time out before they reach it")
    return warnings


def _about_class(topology: Topology, policy: ClassPolicy) -> Iterator[str]:
    where, own, batch, schedule = within("[classes]", policy.name), policy.settings, policy.batch, topology.schedule
    if own.lane == "heavy":
        for key in own.batch.keys() - {"max_bytes", "max_weight"}:
            yield f"{where} {key} does nothing: the heavy lane sends items one by one"
        return
    waits = batch.max_items > 1 and not policy.critical
    if "max_wait" in own.batch and batch.max_wait and not waits:
        reason = "a critical class never waits" if policy.critical else "a batch of one is full at once"
        yield f"{where} max_wait does nothing: {reason}"
    if own.deadline:
        reserved = Duration(schedule.later_stages + schedule.margin)
        if own.deadline <= reserved:
            yield (
                f"{where} deadline ({own.deadline.text}) leaves no time for the call: "
                f"[schedule] later_stages and margin take {reserved.text}"
            )
        elif waits and batch.max_wait + reserved >= own.deadline:
            yield (
                f"{where}: a window of {batch.max_wait.text} (max_wait) cannot meet the deadline of "
                f"{own.deadline.text}, so batches will close early. Shorten max_wait"
            )
    if own.weight and own.lane is None and topology.heavy.min_weight and own.weight >= topology.heavy.min_weight:
        yield f"{where} weight reaches [heavy] min_weight, so every item that states no weight is diverted"
    elif own.weight and batch.max_weight and own.weight > batch.max_weight:
        yield f"{where} weight is above max_weight, so every item that states no weight is diverted"


def _about_tables(topology: Topology) -> Iterator[str]:
    if topology.batch.min_items == topology.batch.max_items:
        yield "[batch] min_items does nothing: it equals max_items, so the size cannot adapt"
    if topology.retry.backoff > topology.retry.max_backoff:
        yield f"[retry] backoff is cut to max_backoff ({topology.retry.max_backoff.text})"
    if topology.topics.budget and not topology.has_budget:
        yield "[topics] budget does nothing: no budget is set"
    for key in sorted(topology.heavy.destination.keys() & {"concurrency", "timeout"}):
        yield f"[heavy.destination] {key} does nothing: set it in [heavy]"
    if topology.schedule.policy == "fifo":
        for key in ("impact", "urgency", "unblocks", "cost", "late", "age"):
            if getattr(topology.schedule, key) != getattr(ScheduleSettings(), key):
                yield f'[schedule] {key} does nothing with policy = "fifo"'
    for name, tenant in topology.tenants.items():
        if tenant.when_full != "wait" and tenant.max_backlog is None:
            yield f"{within('[tenants]', name)} when_full does nothing without max_backlog"
