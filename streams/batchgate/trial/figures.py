"""What a trial came to."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from msgspec import Struct

from batchgate.simulate import World

QUANTILES = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999, 1.0)
_BINS = 120


class Spread(Struct):
    """Seconds."""

    p50: float
    p95: float
    p99: float
    max: float


class Curves(Struct):
    step: float
    """Seconds between the points of `unfinished` and `slowest`."""
    unfinished: list[int]
    slowest: list[float | None]
    """The longest latency among the items that arrived in each step."""
    latency: list[float]
    """At each of `QUANTILES`."""


class Figures(Struct):
    items: int
    valid: int
    uncertain: int
    unfinished: int
    """With no outcome when the trial gave up. Their latency counts until then."""
    statuses: dict[str, int]
    calls: int
    mean_batch: float
    repeats: int
    """Times that an item was in a further call."""
    diverted: int
    cost: float
    cost_per_valid: float | None
    deadlines: int
    deadlines_met: int
    """By items that succeeded."""
    wait: Spread
    """From an item's arrival to its first call."""
    latency: Spread
    """From its arrival to its committed outcome."""
    items_per_second: float
    close_reasons: dict[str, int]
    curves: Curves

    @property
    def share_met(self) -> float | None:
        return self.deadlines_met / self.deadlines if self.deadlines else None


def quantile(ordered: Sequence[float], share: float) -> float:
    return ordered[min(len(ordered) - 1, int(share * len(ordered)))] if ordered else 0.0


def _spread(ordered: Sequence[float]) -> Spread:
    return Spread(*(quantile(ordered, share) for share in (0.5, 0.95, 0.99, 1.0)))


def measure(world: World) -> Figures:
    inputs, outcomes, batches = world.inputs, world.outcomes, world.batches
    committed = {
        (o.source.partition, o.source.offset): at for o, at in zip(outcomes, world.broker.committed_at, strict=True)
    }
    journeys = [(each.at, committed.get((each.partition, each.offset), world.now)) for each in inputs]
    latencies = sorted(ended - arrived for arrived, ended in journeys)

    uncalled = {(each.tenant, each.offset): each.at for each in inputs}
    waits, sent = [], 0
    for call in world.destination.calls:
        sent += len(call.items)
        waits += [
            call.at - at for item in call.items if (at := uncalled.pop((call.tenant, item.offset), None)) is not None
        ]

    statuses = Counter[str](outcome.status for outcome in outcomes)
    timed = {name for name, settings in world.topology.classes.items() if settings.deadline is not None}
    cost = sum(outcome.cost for outcome in outcomes)
    calls = len(world.destination.calls)
    seconds = max(ended for _, ended in journeys) - inputs[0].at
    return Figures(
        items=len(inputs),
        valid=statuses["succeeded"],
        uncertain=statuses["uncertain"],
        unfinished=len(inputs) - len(committed),
        statuses=dict(statuses),
        calls=calls,
        mean_batch=sent / calls if calls else 0.0,
        repeats=sent - len(waits),
        diverted=sum(outcome.lane == "heavy" for outcome in outcomes),
        cost=cost,
        cost_per_valid=cost / statuses["succeeded"] if statuses["succeeded"] else None,
        deadlines=sum(
            item.deadline is not None or (item.class_ or "default") in timed for each in inputs if (item := each.item)
        ),
        deadlines_met=sum(outcome.deadline_met is True and outcome.status == "succeeded" for outcome in outcomes),
        wait=_spread(sorted(waits)),
        latency=_spread(latencies),
        items_per_second=statuses["succeeded"] / seconds,
        close_reasons=dict(
            Counter[str](batch.close_reason for batch in batches if batch.lane == "light").most_common()
        ),
        curves=_curves(journeys, seconds, latencies),
    )


def _curves(journeys: list[tuple[float, float]], seconds: float, latencies: list[float]) -> Curves:
    start, step = journeys[0][0], seconds / _BINS
    changes = [0] * (_BINS + 1)
    slowest: list[float | None] = [None] * (_BINS + 1)
    for arrived, ended in journeys:
        index = int((arrived - start) / step)
        changes[index] += 1
        changes[min(_BINS, int((ended - start) / step))] -= 1
        slowest[index] = max(slowest[index] or 0.0, ended - arrived)
    return Curves(step, list(accumulate(changes)), slowest, [quantile(latencies, share) for share in QUANTILES])
