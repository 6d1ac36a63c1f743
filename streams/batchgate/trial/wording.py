"""A trial's figures as text, the same on the terminal and on the page."""

from collections.abc import Callable

from batchgate.trial.figures import Figures
from batchgate.trial.model import Model
from batchgate.trial.report import Setup

EFFECTS = {"binds": "binds", "sometimes": "sometimes", "nothing": "does nothing"}


def brief(number: float | None) -> str:
    if number is None:
        return "-"
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def seconds(length: float) -> str:
    return f"{brief(length * 1000)} ms" if length < 1 else f"{brief(length)} s"


def share(part: float | None) -> str:
    """Rounded down, so that 100% means all."""
    return "-" if part is None else f"{int(part * 1000 + 1e-9) / 10:g}%"


def closes(figures: Figures) -> str:
    total = sum(figures.close_reasons.values())
    parts = [f"{reason} {count / total:.0%}" for reason, count in figures.close_reasons.items()]
    return ", ".join(part.replace(" 0%", " <1%") for part in parts) or "-"


MEASURES: dict[str, Callable[[Figures], str]] = {
    "Valid items": lambda figures: f"{figures.valid:,} of {figures.items:,}",
    "Cost per valid item": lambda figures: brief(figures.cost_per_valid),
    "Deadlines met": lambda figures: share(figures.share_met),
    "Wait p50": lambda figures: seconds(figures.wait.p50),
    "Wait p99": lambda figures: seconds(figures.wait.p99),
    "Latency p50": lambda figures: seconds(figures.latency.p50),
    "Latency p99": lambda figures: seconds(figures.latency.p99),
    "Longest latency": lambda figures: seconds(figures.latency.max),
    "Items a second": lambda figures: brief(figures.items_per_second),
    "Calls": lambda figures: f"{figures.calls:,}",
    "Items a call": lambda figures: brief(figures.mean_batch),
    "Diverted": lambda figures: f"{figures.diverted:,}",
    "Repeats": lambda figures: f"{figures.repeats:,}",
    "Uncertain": lambda figures: f"{figures.uncertain:,}",
    "Unfinished": lambda figures: f"{figures.unfinished:,}",
    "Closed by": closes,
}
MATRIX_MEASURES = (
    "Cost per valid item",
    "Deadlines met",
    "Wait p99",
    "Latency p99",
    "Repeats",
    "Uncertain",
    "Closed by",
)


def model_text(model: Model) -> str:
    terms = [f"{seconds(model.fixed)} a call"]
    terms += [f"{seconds(model.per_item)} an item"] if model.per_item else []
    terms += [f"{seconds(model.per_weight)} a unit of weight"] if model.per_weight else []
    facts = [" + ".join(terms), f"{model.slots:,} calls at once" if model.slots else "any number of calls at once"]
    facts += [f"throttling beyond a queue of {model.queue:,}"] if model.slots and model.queue is not None else []
    facts += [f"jitter {model.jitter:.2f}"] if model.jitter else []
    return ", ".join(facts)


def setup_lines(setup: Setup) -> list[tuple[str, str]]:
    traffic = f"{setup.items:,} items in {seconds(setup.seconds)} from {setup.source}; tenants: {setup.tenants:,}"
    lines = [("Traffic", traffic), ("Destination", model_text(setup.model)), ("Workers", str(setup.workers))]
    return lines + [("Note", note) for note in setup.notes]
