"""How long the destination takes, as stated or as fitted to real batch events."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations
from math import exp, log, sumprod
from random import Random
from statistics import median, pstdev

from msgspec import DecodeError, Struct, json, structs

from batchgate.errors import BatchgateError
from batchgate.operate.deployment import Deployment, Message
from batchgate.records.events import BatchEvent, Event

MIN_CALLS = 20
_SAMPLED_OFFSETS = 5000
_TERMS = ("fixed", "per_item", "per_weight")
_decode_event = json.Decoder(Event).decode

type Call = tuple[int, float, float]
"""Its items, its weight and its seconds."""


class Model(Struct, frozen=True, kw_only=True):
    """Seconds for a call: `fixed + per_item * items + per_weight * weight`."""

    fixed: float = 0.05
    per_item: float = 0.0005
    per_weight: float = 0.0
    jitter: float = 0.0
    """The standard deviation of the logarithm of a call's time."""
    slots: int | None = None
    """Calls that it works on at once. Others queue."""
    queue: int | None = None
    """Calls that may queue before it throttles."""
    confirms: bool = False

    def usual(self, items: int, weight: float) -> float:
        return self.fixed + self.per_item * items + self.per_weight * weight

    def seconds(self, items: int, weight: float, random: Random) -> float:
        luck = exp(random.gauss(-(self.jitter**2) / 2, self.jitter)) if self.jitter else 1.0
        return self.usual(items, weight) * luck


def recent_calls(deployment: Deployment) -> list[Call]:
    """The light lane's answered calls, from the end of each partition of the batches topic."""
    topic, calls = deployment.names.batches, []

    def take(record: Message) -> None:
        with suppress(DecodeError):
            event = _decode_event(record.value() or b"")
            if (
                isinstance(event, BatchEvent)
                and (event.lane, event.result) == ("light", "answered")
                and event.close_reason != "confirm"
            ):
                calls.append((event.items, event.weight, event.duration))

    starts = {number: max(low, high - _SAMPLED_OFFSETS) for number, (low, high) in deployment.bounds(topic).items()}
    deployment.sample(topic, starts, {}, take)
    return calls


def fit(calls: Sequence[Call], base: Model) -> Model:
    """Least squares with no negative term, fitted again without the calls that were held up by something else."""
    calls = [call for call in calls if call[2] > 0]
    if len(calls) < MIN_CALLS:
        raise BatchgateError(f"A fit needs {MIN_CALLS} answered calls, and the batches topic has {len(calls)}.")
    if len({(items, weight) for items, weight, _ in calls}) == 1:
        raise BatchgateError(
            "All calls had the same size, so the time for a call cannot be told from the time for an item. "
            "State them with --fixed and --per-item."
        )
    kept = calls
    for _ in range(4):
        model = structs.replace(base, **_least_squares(kept))
        errors = [log(seconds / max(model.usual(items, weight), 1e-9)) for items, weight, seconds in calls]
        middle = median(errors)
        reach = 4.5 * median(abs(error - middle) for error in errors) + 1e-9
        usual = [abs(error - middle) <= reach for error in errors]
        kept = [call for call, is_usual in zip(calls, usual, strict=True) if is_usual]
    return structs.replace(
        model, jitter=pstdev(error for error, is_usual in zip(errors, usual, strict=True) if is_usual)
    )


def _least_squares(calls: Sequence[Call]) -> dict[str, float]:
    """With three terms, trying each subset is simpler than a solver. A further term must earn its place."""
    columns: dict[str, list[float]] = {
        "fixed": [1.0] * len(calls),
        "per_item": [call[0] for call in calls],
        "per_weight": [call[1] for call in calls],
    }
    times = [call[2] for call in calls]
    total = sumprod(times, times)
    best, least = dict.fromkeys(_TERMS, 0.0), total
    for size in (1, 2, 3):
        for terms in combinations(_TERMS, size):
            right = [sumprod(columns[term], times) for term in terms]
            solution = _solve([[sumprod(columns[row], columns[term]) for term in terms] for row in terms], right)
            if (
                solution
                and min(solution) >= 0
                and (left := total - sumprod(solution, right)) < 0.99 * least - 1e-12 * total
            ):
                best, least = dict.fromkeys(_TERMS, 0.0) | dict(zip(terms, solution, strict=True)), left
    return best


def _solve(matrix: list[list[float]], right: list[float]) -> list[float] | None:
    """None if one column follows from the others, as weight does from items when all weigh the same."""
    rows = [[*row, value] for row, value in zip(matrix, right, strict=True)]
    for index in range(len(rows)):
        if rows[index][index] <= 1e-9 * matrix[index][index]:
            return None
        pivot = [value / rows[index][index] for value in rows[index]]
        rows = [[value - row[index] * step for value, step in zip(row, pivot, strict=True)] for row in rows]
        rows[index] = pivot
    return [row[-1] for row in rows]
