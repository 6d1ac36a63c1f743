"""Plots as inline SVG, so that a report is one file that needs no script and no library."""

from collections.abc import Callable, Mapping, Sequence
from html import escape
from math import ceil, floor, log10

type Points = Sequence[tuple[float, float]]
type Label = Callable[[float], str]

_WIDTH, _HEIGHT = 480, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 24, 12, 42
_ROW = 24
_NAMES = 178


def _ticks(most: float) -> list[float]:
    """From zero to a round number that is at least `most`."""
    most = most or 1.0
    power = 10 ** floor(log10(most / 4))
    step = next(power * factor for factor in (1, 2, 5, 10) if most / (power * factor) <= 5)
    return [step * number for number in range(ceil(most / step - 1e-9) + 1)]


def _text(x: float, y: float, words: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(words)}</text>'


def _rule(x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<line class="grid" x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}"/>'


def _figure(title: str, height: float, parts: list[str]) -> str:
    svg = f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'
    return f"<figure><figcaption>{escape(title)}</figcaption>{svg}</figure>"


def lines(title: str, series: Mapping[str, Points], x_title: str, x_label: Label, y_label: Label) -> str:
    """Each series is named by its CSS class."""
    points = [point for each in series.values() for point in each]
    across, up = (_ticks(max((point[axis] for point in points), default=0)) for axis in (0, 1))
    base = _HEIGHT - _BOTTOM

    def x(value: float) -> float:
        return _LEFT + (_WIDTH - _LEFT - _RIGHT) * value / across[-1]

    def y(value: float) -> float:
        return base - (base - _TOP) * value / up[-1]

    parts = [
        _rule(_LEFT, y(tick), _WIDTH - _RIGHT, y(tick)) + _text(_LEFT - 6, y(tick) + 4, y_label(tick), "end")
        for tick in up
    ]
    parts += [_text(x(tick), base + 16, x_label(tick), "middle") for tick in across]
    parts.append(_text((_LEFT + _WIDTH - _RIGHT) / 2, _HEIGHT - 6, x_title, "middle"))
    for name, each in series.items():
        path = " ".join(f"{x(along):.1f},{y(value):.1f}" for along, value in each)
        parts.append(f'<polyline class="{name}" points="{path}"/>')
    return _figure(title, _HEIGHT, parts)


def dots(title: str, rows: Mapping[str, Mapping[str, float | None]], label: Label) -> str:
    """A row for each name, on a logarithmic scale, since cases differ a thousandfold."""
    values = [value for row in rows.values() for value in row.values() if value] or [1.0]
    low = floor(log10(min(values)))
    high = max(low + 1, ceil(log10(max(values))))
    base = _TOP + _ROW * len(rows)

    def x(value: float) -> float:
        return _NAMES + (_WIDTH - _NAMES - _RIGHT) * (log10(value) - low) / (high - low)

    parts = []
    for power in range(low, high + 1, ceil((high - low) / 5)):
        at = x(10**power)
        parts += [_rule(at, _TOP - 6, at, base), _text(at, base + 14, label(10**power), "middle")]
    for number, (name, row) in enumerate(rows.items()):
        middle = _TOP + _ROW * (number + 0.4)
        parts += [_text(_NAMES - 10, middle + 4, name, "end"), _rule(_NAMES, middle, _WIDTH - _RIGHT, middle)]
        parts += [
            f'<circle class="{series}" cx="{x(value):.1f}" cy="{middle:.1f}" r="{6.5 if series == "fifo" else 4}"/>'
            for series, value in row.items()
            if value
        ]
    return _figure(title, base + 22, parts)
