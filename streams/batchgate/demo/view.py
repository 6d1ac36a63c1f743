"""Draws the demo: one live screen in a terminal, and plain lines anywhere else."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from batchgate.demo.traffic import TENANTS
from batchgate.demo.watch import Figures

_BARS = "▁▂▃▄▅▆▇█"
_SECONDS_BETWEEN_LINES = 2


@dataclass(frozen=True)
class Frame:
    elapsed: float
    story: str
    sent: Mapping[str, int]
    figures: Figures


@contextmanager
def screen() -> Iterator[Callable[[Frame], None]]:
    console = Console(highlight=False, markup=False)
    if not console.is_interactive:
        yield _PlainLines().show
        return
    bars = _BARS if console.encoding.startswith("utf") else "_.-=+*#"
    with Live(console=console, auto_refresh=False) as live:
        yield lambda frame: live.update(_picture(frame, bars, console.width), refresh=True)


class _PlainLines:
    def __init__(self) -> None:
        self._story = ""
        self._next_at = 0.0

    def show(self, frame: Frame) -> None:
        figures = frame.figures
        if frame.story != self._story:
            self._story = frame.story
            print(frame.story, flush=True)
        if frame.elapsed >= self._next_at:
            self._next_at = frame.elapsed + _SECONDS_BETWEEN_LINES
            print(
                f"{frame.elapsed:4.0f} s  sent {sum(frame.sent.values()):>6,}  finished {figures.finished:>6,}  "
                f"latency {figures.latencies[-1] * 1000:>5,.0f} ms  concurrency {figures.limits[-1]:>2.0f}  "
                f"{_reading(figures)}",
                flush=True,
            )


def totals(figures: Figures) -> list[str]:
    heavy = sum(tenant.heavy for tenant in figures.tenants.values())
    return [
        f"Batches closed by: {_close_reasons(figures)}.",
        f"Heavy items diverted: {heavy:,}. Pauses in reading: {figures.pauses:,}.",
    ]


def _picture(frame: Frame, bars: str, width: int) -> RenderableType:
    figures = frame.figures
    charts = Table.grid(padding=(0, 2))
    charts.add_column(style="bold", width=13)
    charts.add_column(justify="right", width=8)
    for label, history, latest, colour in (
        ("Outcomes", figures.rates, f"{figures.rates[-1]:,.0f}/s", "green"),
        ("Call latency", figures.latencies, f"{figures.latencies[-1] * 1000:,.0f} ms", "yellow"),
        ("Concurrency", figures.limits, f"{figures.limits[-1]:.0f}", "cyan"),
    ):
        charts.add_row(label, latest, Text(_sparkline(history, bars, width - 26), colour))
    return Group(
        Text(),
        Text.assemble((f"{frame.elapsed:2.0f} s  ", "dim"), (frame.story, "bold")),
        _tenant_table(frame),
        charts,
        Text.assemble(("Worker         ", "bold"), (_reading(figures), "bold red" if figures.paused else "green")),
        Text.assemble(("Closed by      ", "bold"), _close_reasons(figures)),
        Text(),
    )


def _tenant_table(frame: Frame) -> Table:
    table = Table("Tenant", "Traffic", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in ("Finished", "Open", "Heavy", "Failed", "Batch", "Waited"):
        table.add_column(heading, justify="right", min_width=8 if heading == "Waited" else 6)
    for tenant in TENANTS:
        own = frame.figures.tenants[tenant.name]
        counts = (own.finished, frame.sent.get(tenant.name, 0) - own.finished, own.heavy, own.failed)
        batch = own.batched_items / max(own.batches, 1)
        cells = (*(f"{count:,}" for count in counts), f"{batch:.1f}", f"{own.wait * 1000:,.0f} ms")
        table.add_row(tenant.name, Text(tenant.habit, "dim"), *cells)
    return table


def _sparkline(history: Sequence[float], bars: str, width: int) -> str:
    top = max(history) or 1
    return "".join(bars[round(value / top * (len(bars) - 1))] for value in history)[-max(width, 1) :]


def _reading(figures: Figures) -> str:
    return f"paused ({', '.join(figures.paused)})" if figures.paused else "reading"


def _close_reasons(figures: Figures) -> str:
    return ", ".join(f"{reason} {count:,}" for reason, count in sorted(figures.close_reasons.items()))
