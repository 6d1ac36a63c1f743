from pathlib import Path
from typing import Any

import click

from batchgate.cli._options import json_option, print_json, topology_argument
from batchgate.cli._output import print_table, progress, say
from batchgate.cli._trial import build_trial, print_setup, trial_options
from batchgate.errors import BatchgateError
from batchgate.trial.cores import collect_rarely
from batchgate.trial.page import render
from batchgate.trial.report import Report, simulate
from batchgate.trial.wording import EFFECTS, MATRIX_MEASURES, MEASURES

_USUAL_LIMIT = 200_000


@click.command()
@topology_argument
@trial_options
@click.option("--matrix", is_flag=True, help="Also run fourteen variations: batch sizes, kinds of traffic, and faults.")
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Write a report with plots to this file.")
@json_option
def command(topology_file: Path, matrix: bool, html: Path | None, as_json: bool, **given: Any) -> None:
    """Tries the topology's policy with no broker and no destination.

    The real core runs on a virtual clock against a model destination, and again in first-in, first-out order for
    comparison. The traffic is a TRACE in CSV or JSON Lines, a --sample of the live topic, or else generated.

    \b
    batchgate simulate T requests.csv --fixed 300ms --per-weight 0.05ms
    batchgate simulate T --rate 500 --deadline 2s --slots 8 --matrix --html report.html
    """
    if html is not None and not html.parent.is_dir():
        raise click.UsageError(f"There is no folder {html.parent} for the report.")
    with progress() as advance:
        trial, traffic = build_trial(topology_file, given, _USUAL_LIMIT, advance)
        collect_rarely()
        report = simulate(trial, traffic, advance, matrix=matrix)
    if as_json:
        print_json(report)
    else:
        _print(report)
    if html is not None:
        try:
            html.write_text(render(report), encoding="utf-8", errors="replace")
        except OSError as problem:
            raise BatchgateError(f"Cannot write {html}: {problem.strerror}.") from None
        say(f"The report is in {html}.", err=True)


def _print(report: Report) -> None:
    print_setup(report.setup)
    result = report.result
    print_table(
        ("", "THIS TOPOLOGY", "FIFO"),
        [(name, show(result.policy), show(result.fifo)) for name, show in MEASURES.items()],
    )
    say()
    print_table(
        ("SETTING", "EFFECT", "EVIDENCE"),
        [(each.setting, EFFECTS[each.effect], each.evidence) for each in result.limits],
    )
    if report.matrix:
        say()
        print_table(
            ("CASE", "COST/VALID", "DEADLINES", "WAIT P99", "LATENCY P99", "REPEATS", "UNCERTAIN", "CLOSED BY"),
            [
                (name, *(MEASURES[measure](figures) for measure in MATRIX_MEASURES))
                for case in report.matrix
                for name, figures in ((case.name, case.policy), ("  FIFO", case.fifo))
            ],
        )
