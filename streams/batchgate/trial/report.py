"""A simulation's result: the policy beside FIFO, on the traffic as it is and in each case of the matrix."""

from contextlib import closing
from itertools import chain

from msgspec import Struct

from batchgate.operate.deployment import Progress
from batchgate.trial.cores import on_all_cores
from batchgate.trial.figures import Figures, measure
from batchgate.trial.limits import Limit, find_limits
from batchgate.trial.matrix import MAX_ITEMS, cases
from batchgate.trial.model import Model
from batchgate.trial.run import Trial, has_prices, play
from batchgate.trial.traffic import Traffic


class Comparison(Struct):
    name: str
    description: str
    policy: Figures
    fifo: Figures
    limits: list[Limit]


class Setup(Struct):
    topology: str
    source: str
    items: int
    seconds: float
    tenants: int
    model: Model
    workers: int
    seed: int
    notes: list[str]


class Report(Struct):
    setup: Setup
    result: Comparison
    matrix: list[Comparison]


def describe(trial: Trial, traffic: Traffic) -> Setup:
    notes = list(traffic.notes)
    if not has_prices(trial.topology):
        notes.append("The topology has no [cost], so each call costs 1.")
    tenants = len({arrival.tenant for arrival in trial.arrivals})
    figures = (len(trial.arrivals), traffic.seconds, tenants)
    return Setup(trial.topology.name, traffic.source, *figures, trial.model, trial.workers, trial.seed, notes)


def _judge(trial: Trial) -> tuple[Figures, list[Limit]]:
    world = play(trial)
    figures = measure(world)
    return figures, find_limits(trial, world, figures)


def simulate(trial: Trial, traffic: Traffic, progress: Progress, *, matrix: bool) -> Report:
    setup = describe(trial, traffic)
    if matrix and len(trial.arrivals) > MAX_ITEMS:
        setup.notes.append(f"The matrix uses the first {MAX_ITEMS:,} items.")
    chosen = [("as given", traffic.source, trial), *(cases(trial) if matrix else ())]
    pairs = [(each, each.with_policy("schedule", policy="fifo")) for _, _, each in chosen]
    comparisons = []
    with closing(on_all_cores(_judge, list(chain.from_iterable(pairs)))) as results:
        for name, description, _ in chosen:
            progress(f"Simulating: {name}", 0)
            (figures, limits), (fifo, _) = next(results), next(results)
            comparisons.append(Comparison(name, description, figures, fifo, limits))
    return Report(setup, comparisons[0], comparisons[1:])
