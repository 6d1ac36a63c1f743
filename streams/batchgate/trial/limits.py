"""Which of a topology's limits shaped a trial, and which did nothing."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, structs

from batchgate.records.events import BatchEvent
from batchgate.simulate import World
from batchgate.topology.schema import BudgetSettings
from batchgate.trial.figures import Figures, measure
from batchgate.trial.run import Trial, play

type Effect = Literal["binds", "sometimes", "nothing"]

_BINDING_SHARE = 0.5
_CLOSED_BY = {"max_items": "count", "max_bytes": "bytes", "max_weight": "weight", "max_wait": "time"}


class Limit(Struct):
    setting: str
    effect: Effect
    evidence: str


def find_limits(trial: Trial, world: World, figures: Figures) -> list[Limit]:
    found = [*_batch_limits(world), *_call_limits(trial, world), *_budget(trial, figures)]
    if not figures.diverted:
        found.append(Limit("[heavy]", "nothing", "no item was diverted"))
    return sorted(found, key=lambda limit: ("binds", "sometimes", "nothing").index(limit.effect))


def _batch_limits(world: World) -> Iterator[Limit]:
    classes = world.policies["light"].classes
    light = [batch for batch in world.batches if batch.lane == "light"]
    for key, reason in _CLOSED_BY.items():
        governed: defaultdict[str, list[BatchEvent]] = defaultdict(list)
        for batch in light:
            policy = classes[batch.class_]
            if getattr(policy.batch, key) is not None:
                governed[f"[classes.{policy.name}]" if key in policy.settings.batch else "[batch]"].append(batch)
        for table, batches in governed.items():
            closed = sum(batch.close_reason == reason for batch in batches)
            if not closed:
                yield Limit(f"{table} {key}", "nothing", f"closed no batch; {_peak(key, batches)}")
                continue
            share = closed / len(batches)
            most = closed >= max(sum(b.close_reason == other for b in batches) for other in _CLOSED_BY.values())
            evidence = f"closed {closed:,} of {len(batches):,} batches ({share:.0%})"
            yield Limit(f"{table} {key}", "binds" if most else "sometimes", evidence)


def _peak(key: str, batches: list[BatchEvent]) -> str:
    match key:
        case "max_items":
            return f"the largest had {max(batch.items for batch in batches):,} items"
        case "max_bytes":
            return f"the largest had {max(batch.bytes for batch in batches):,} bytes"
        case "max_weight":
            return f"the heaviest weighed {max(batch.weight for batch in batches):,.0f}"
        case _:
            return f"the longest was open for {max(batch.first_item_wait for batch in batches):.3g} s"


def _call_limits(trial: Trial, world: World) -> Iterator[Limit]:
    calls = world.destination.calls
    spans = [(call.at, call.ended_at or world.now) for call in calls]
    for lane, table, ceiling in (
        ("light", "[destination]", trial.topology.destination.concurrency),
        ("heavy", "[heavy]", trial.topology.heavy.concurrency),
    ):
        if own := [span for span, call in zip(spans, calls, strict=True) if call.lane == lane]:
            yield _occupancy(f"{table} concurrency", own, ceiling * trial.workers, exact=trial.workers == 1)
    if trial.model.slots and spans:
        yield _occupancy("the destination's slots", spans, trial.model.slots, exact=True)
    lowered = [
        notice
        for notice in world.notices
        if notice.event == "concurrency_changed" and notice.fields["reason"] != "healthy"
    ]
    if lowered:
        reasons = ", ".join(sorted({str(notice.fields["reason"]) for notice in lowered}))
        yield Limit("[backpressure]", "sometimes", f"lowered the concurrency {len(lowered):,} times, for {reasons}")


def _occupancy(setting: str, spans: list[tuple[float, float]], ceiling: int, *, exact: bool) -> Limit:
    """With several workers, one may be at its own ceiling while the sum is not."""
    under_way = peak = filling = 0
    for _, change in sorted([(start, 1) for start, _ in spans] + [(end, -1) for _, end in spans]):
        under_way += change
        peak = max(peak, under_way)
        filling += change > 0 and under_way >= ceiling
    if not filling:
        return Limit(
            setting, "nothing" if exact else "sometimes", f"at most {peak:,} of {ceiling:,} calls were under way"
        )
    share = filling / len(spans)
    evidence = f"{share:.0%} of calls took the last of its {ceiling:,} places"
    return Limit(setting, "binds" if share >= _BINDING_SHARE else "sometimes", evidence)


def _budget(trial: Trial, figures: Figures) -> Iterator[Limit]:
    """A budget leaves no mark on a batch, so the trial is run again without it."""
    topology, unlimited = trial.topology, BudgetSettings()
    if topology.has_budget:
        tenants = {name: structs.replace(own, budget=unlimited) for name, own in topology.tenants.items()}
        free = structs.replace(trial, topology=structs.replace(topology, budget=unlimited, tenants=tenants))
        without = measure(play(free)).latency.p99
        ratio = figures.latency.p99 / without
        effect: Effect = "binds" if ratio > 1.5 else "sometimes" if ratio > 1.05 else "nothing"
        yield Limit("[budget]", effect, f"p99 latency is {figures.latency.p99:.3g} s, and {without:.3g} s without it")
