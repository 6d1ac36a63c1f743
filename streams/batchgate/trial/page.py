"""A simulation's report as one self-contained page."""

from collections.abc import Callable, Iterable, Sequence
from html import escape

from batchgate.trial import plots
from batchgate.trial.figures import QUANTILES, Curves, Figures
from batchgate.trial.report import Comparison, Report
from batchgate.trial.wording import EFFECTS, MATRIX_MEASURES, MEASURES, brief, seconds, setup_lines

_STYLE = """
:root { color-scheme: light dark; --policy: light-dark(#0b62c4, #6cb2ff); --fifo: light-dark(#b85c00, #ffb057);
  --rule: light-dark(#dfe3e8, #39404a); --quiet: light-dark(#57606a, #a3adb8); }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 66rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.2rem; } h1, dd { overflow-wrap: anywhere; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .1rem 1rem; }
dt { color: var(--quiet); } dd { margin: 0; }
.scroll { overflow-x: auto; } table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: left; vertical-align: top; padding: .25rem 1.2rem .25rem 0; border-bottom: 1px solid var(--rule); }
td:not(:last-child) { white-space: nowrap; }
tbody th { font-weight: normal; } small { display: block; color: var(--quiet); }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr)); gap: 1.2rem 2rem; }
figure { margin: 0; } figcaption { font-weight: 600; } svg { width: 100%; max-width: 34rem; }
text { font-size: 12px; fill: var(--quiet); } .grid { stroke: var(--rule); }
.policy { color: var(--policy); } .fifo { color: var(--fifo); }
polyline { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round; }
polyline.fifo { stroke-dasharray: 5 4; }
circle { fill: currentColor; } circle.fifo { fill: none; stroke: currentColor; stroke-width: 1.5; }
summary { cursor: pointer; padding: .3rem 0; }
"""
_LEGEND = (
    '<p><span class="policy">&#9679; This topology (solid)</span> &emsp; '
    '<span class="fifo">&#9675; FIFO (dashed)</span></p>'
)


def render(report: Report) -> str:
    title = escape(f"Simulation of {report.setup.topology}")
    facts = "".join(f"<dt>{escape(name)}</dt><dd>{escape(text)}</dd>" for name, text in setup_lines(report.setup))
    result = report.result
    rows = [(name, escape(show(result.policy)), escape(show(result.fifo))) for name, show in MEASURES.items()]
    body = [
        f"<h1>{title}</h1><dl>{facts}</dl>",
        f"<h2>What binds</h2>{_limits(result)}",
        f"<h2>Beside first in, first out</h2>{_table(('Measure', 'This topology', 'FIFO'), rows)}",
        f"<h2>Over time</h2>{_LEGEND}{_curves(result)}",
        _matrix(report.matrix) if report.matrix else "",
    ]
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        f"<title>{title}</title><style>{_STYLE}</style><main>{''.join(body)}</main></html>\n"
    )


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are HTML."""
    head = "".join(f'<th scope="col">{escape(heading)}</th>' for heading in headings)
    body = "".join(
        f'<tr><th scope="row">{first}</th>{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'
        for first, *cells in rows
    )
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def _limits(comparison: Comparison) -> str:
    rows = [
        (
            escape(limit.setting),
            "<b>binds</b>" if limit.effect == "binds" else EFFECTS[limit.effect],
            escape(limit.evidence),
        )
        for limit in comparison.limits
    ]
    return _table(("Setting", "Effect", "Evidence"), rows)


def _curves(comparison: Comparison) -> str:
    def both(points: Callable[[Curves], plots.Points]) -> dict[str, plots.Points]:
        return {"policy": points(comparison.policy.curves), "fifo": points(comparison.fifo.curves)}

    unfinished = both(lambda curves: [((n + 1) * curves.step, count) for n, count in enumerate(curves.unfinished[:-1])])
    slowest = both(
        lambda curves: [(n * curves.step, most) for n, most in enumerate(curves.slowest) if most is not None]
    )
    spread = both(lambda curves: [(100 * part, most) for part, most in zip(QUANTILES, curves.latency, strict=True)])
    figures = (
        plots.lines("Unfinished items", unfinished, "Seconds since the first arrival", brief, brief),
        plots.lines("Longest latency", slowest, "Arrival, in seconds since the first", brief, seconds),
        plots.lines("Latency by percentile", spread, "Share of items", lambda part: f"{part:g}%", seconds),
    )
    return f'<div class="plots">{"".join(figures)}</div>'


def _matrix(matrix: list[Comparison]) -> str:
    def across(value: Callable[[Figures], float | None]) -> dict[str, dict[str, float | None]]:
        return {case.name: {"fifo": value(case.fifo), "policy": value(case.policy)} for case in matrix}

    def cell(case: Comparison, measure: str) -> str:
        ours, fifo = (escape(MEASURES[measure](figures)) for figures in (case.policy, case.fifo))
        return ours if ours == fifo else f'{ours}<small class="fifo">FIFO {fifo}</small>'

    rows = [
        (f"{case.name}<small>{escape(case.description)}</small>", *(cell(case, name) for name in MATRIX_MEASURES))
        for case in matrix
    ]
    latency = plots.dots("Latency p99, on a logarithmic scale", across(lambda each: each.latency.p99), seconds)
    cost = plots.dots("Cost per valid item, on a logarithmic scale", across(lambda each: each.cost_per_valid), brief)
    details = "".join(
        f"<details><summary>{case.name}</summary>{_limits(case)}{_curves(case)}</details>" for case in matrix
    )
    return (
        f'<h2>The matrix</h2>{_LEGEND}<div class="plots">{latency}{cost}</div>'
        f"<p>FIFO's figure is shown where it differs.</p>{_table(('Case', *MATRIX_MEASURES), rows)}"
        f"<h2>Each case</h2>{details}"
    )
