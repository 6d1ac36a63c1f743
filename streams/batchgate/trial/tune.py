"""Searches a topology's limits for the lowest cost that meets a goal, and checks the answer on later traffic."""

from collections.abc import Iterator
from math import inf

from msgspec import Struct, structs

from batchgate.errors import BatchgateError
from batchgate.operate.deployment import Progress
from batchgate.topology.units import Duration
from batchgate.trial.figures import Figures, measure
from batchgate.trial.report import Setup, describe
from batchgate.trial.run import Trial, play
from batchgate.trial.traffic import Traffic, from_zero

MIN_ITEMS = 100
SEARCHED_SHARE = 0.6
MAX_RUNS = 70
_HALVINGS = 3
_SAME_COST = 0.005
_WAITS_MS = [1, 2, 5, *(step * 10**power for power in range(1, 6) for step in (1, 2, 3, 5, 7))]
_SIZES = [step * 10**power for power in range(6) for step in (1, 2, 3, 5)]


class Goal(Struct, frozen=True, kw_only=True):
    p99: float | None = None
    """Seconds from arrival to outcome."""
    deadlines: float | None = None
    """The share to be met."""
    margin: float = 0.1
    """The search aims this much inside the goal, because other traffic will differ."""

    def shortfall(self, figures: Figures, margin: float = 0.0) -> float:
        """Zero if it is met."""
        missed = (figures.unfinished + figures.uncertain) / figures.items
        if self.p99 is not None:
            missed += max(0.0, figures.latency.p99 / (self.p99 * (1 - margin)) - 1)
        if self.deadlines is not None and figures.share_met is not None:
            missed += max(0.0, 1 - figures.share_met - (1 - self.deadlines) * (1 - margin) - 1e-12)
        return missed


class Limits(Struct, frozen=True):
    max_items: int
    max_wait_ms: float
    max_weight: float | None
    concurrency: int

    def applied_to(self, trial: Trial) -> Trial:
        trial = trial.with_max_items(self.max_items).with_policy("destination", concurrency=self.concurrency)
        return trial.with_policy("batch", max_wait=Duration(self.max_wait_ms / 1000), max_weight=self.max_weight)


class Scores(Struct):
    searched: Figures
    held_out: Figures


class Tuning(Struct):
    setup: Setup
    goal: Goal
    met: bool
    """On the part that was searched, and on the part that was not."""
    met_in_search: bool
    runs: int
    limits: Limits
    toml: str
    tuned: Scores
    current: Scores


def tune(trial: Trial, traffic: Traffic, goal: Goal, most_items: int, progress: Progress) -> Tuning:
    """It lowers `max_weight` and `concurrency` but never raises them, since they often protect the destination."""
    if len(trial.arrivals) < MIN_ITEMS:
        raise BatchgateError(
            f"Tuning needs at least {MIN_ITEMS} items, and {traffic.source} has {len(trial.arrivals)}."
        )
    cut = int(len(trial.arrivals) * SEARCHED_SHARE)
    earlier = structs.replace(trial, arrivals=trial.arrivals[:cut])
    later = structs.replace(trial, arrivals=from_zero(trial.arrivals[cut:]), seed=trial.seed + 1)
    search = _Search(earlier, goal, most_items, progress)
    if goal.deadlines is not None and not search.figures(search.current).deadlines:
        raise BatchgateError("No item has a deadline. Add a column for it, give a class one, or pass --deadline.")
    best = search.run()

    def scores(limits: Limits) -> Scores:
        return Scores(search.figures(limits), measure(play(limits.applied_to(later))))

    tuned, current = scores(best), scores(search.current)
    in_search = not goal.shortfall(tuned.searched)
    met = in_search and not goal.shortfall(tuned.held_out)
    return Tuning(
        describe(trial, traffic), goal, met, in_search, len(search.tried), best, _toml(best, trial), tuned, current
    )


def _toml(limits: Limits, trial: Trial) -> str:
    lines = ["[batch]", f"max_items = {limits.max_items}", f'max_wait = "{limits.max_wait_ms:g}ms"']
    if floor := limits.applied_to(trial).topology.batch.min_items:
        lines.append(f"min_items = {floor}")
    if limits.max_weight is not None:
        lines.append(f"max_weight = {limits.max_weight:.15g}")
    return "\n".join([*lines, "", "[destination]", f"concurrency = {limits.concurrency}", ""])


class _Search:
    """Tries one limit at a time along a ladder of round values, in long strides and then short ones."""

    def __init__(self, trial: Trial, goal: Goal, most_items: int, progress: Progress) -> None:
        self._trial, self._goal, self._progress = trial, goal, progress
        batch, concurrency = trial.topology.batch, trial.topology.destination.concurrency
        self.current = Limits(batch.max_items, round(batch.max_wait * 1000, 3), batch.max_weight, concurrency)
        self.tried: dict[Limits, Figures] = {}
        slacks = [arrival.slack for arrival in trial.arrivals if arrival.slack is not None]
        slacks += [settings.deadline for settings in trial.topology.classes.values() if settings.deadline]
        self._horizon = max(0.001, goal.p99 or max(slacks, default=batch.max_wait))
        self._ladders: dict[str, list[float]] = {
            "max_wait_ms": [wait for wait in _WAITS_MS if wait <= 1000 * self._horizon],
            "max_items": [*(size for size in _SIZES if size < most_items), most_items],
            "concurrency": sorted({max(1, concurrency * eighths // 8) for eighths in (1, 2, 3, 4, 6, 8)}),
        }
        if batch.max_weight is not None:
            self._ladders["max_weight"] = [batch.max_weight * part for part in (0.125, 0.25, 0.5, 0.75, 1)]

    def figures(self, limits: Limits) -> Figures:
        if limits not in self.tried:
            self._progress("Trying limits", 1)
            # A backlog that is far beyond the goal need not be seen to its end.
            self.tried[limits] = measure(play(limits.applied_to(self._trial), patience=20 * self._horizon + 60))
        return self.tried[limits]

    def _beats(self, challenger: Limits, holder: Limits) -> bool:
        new, old = self.figures(challenger), self.figures(holder)
        new_short, old_short = (self._goal.shortfall(figures, self._goal.margin) for figures in (new, old))
        if new_short or old_short:
            return new_short < old_short
        if new.valid != old.valid:
            return new.valid > old.valid
        new_cost, old_cost = (
            inf if figures.cost_per_valid is None else figures.cost_per_valid for figures in (new, old)
        )
        if new_cost < old_cost * (1 - _SAME_COST):
            return True
        return new_cost <= old_cost * (1 + 1e-9) and new.latency.p99 < old.latency.p99 * 0.95

    def _neighbours(self, limits: Limits, name: str, stride: int) -> Iterator[Limits]:
        value, ladder = getattr(limits, name), self._ladders[name]
        for side in ([step for step in ladder if step > value], [step for step in reversed(ladder) if step < value]):
            if side:
                yield structs.replace(limits, **{name: side[min(stride, len(side)) - 1]})

    def run(self) -> Limits:
        # From full batches and a long window, cost has no plateau to stall on: each step down gives up something.
        sizes, waits = self._ladders["max_items"], self._ladders["max_wait_ms"]
        best = structs.replace(self.current, max_items=min(self.current.max_items, int(sizes[-1])))
        for wait in waits[::-2][:4]:
            generous = structs.replace(self.current, max_items=int(sizes[-1]), max_wait_ms=wait)
            best = generous if self._beats(generous, best) else best
        for stride in (4, 2, 1):
            moved = True
            while moved and len(self.tried) < MAX_RUNS:
                moved = False
                for name in self._ladders:
                    for neighbour in self._neighbours(best, name, stride):
                        if len(self.tried) < MAX_RUNS and self._beats(neighbour, best):
                            best, moved = neighbour, True
                            break
        return self._plainest(self._stretched(best))

    def _stretched(self, best: Limits) -> Limits:
        """The window decides most of the cost, so it is worth finding between two rungs."""
        too_long = next((wait for wait in _WAITS_MS if wait > best.max_wait_ms), best.max_wait_ms)
        for _ in range(_HALVINGS):
            longer = structs.replace(best, max_wait_ms=float(f"{(best.max_wait_ms + too_long) / 2:.2g}"))
            if self._beats(longer, best):
                best = longer
            else:
                too_long = longer.max_wait_ms
        return best

    def _plainest(self, best: Limits) -> Limits:
        """A limit whose change gains nothing stays as the topology has it."""
        for name, ladder in self._ladders.items():
            value = getattr(self.current, name)
            unchanged = structs.replace(best, **{name: value})
            if value <= max(ladder) and not self._beats(best, unchanged):
                best = unchanged
        return best
