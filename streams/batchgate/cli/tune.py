from pathlib import Path
from typing import Any

import click

from batchgate.cli._options import json_option, print_json, topology_argument
from batchgate.cli._output import print_table, progress, say
from batchgate.cli._tools import Seconds
from batchgate.cli._trial import Amount, build_trial, print_setup, trial_options
from batchgate.trial.cores import collect_rarely
from batchgate.trial.tune import SEARCHED_SHARE, Goal, Tuning, tune
from batchgate.trial.wording import MEASURES

_USUAL_LIMIT = 20_000
_SHOWN = ("Cost per valid item", "Latency p99", "Deadlines met", "Items a call", "Unfinished")


@click.command()
@topology_argument
@click.option("--p99", type=Seconds(), help="Goal: 99% of items have their outcome this soon after they arrive.")
@click.option(
    "--deadlines",
    type=Amount(0, 100, min_open=True),
    metavar="PERCENT",
    help="Goal: this many in 100 deadlines are met.",
)
@click.option(
    "--max-items",
    type=click.IntRange(1, 100_000),
    metavar="N",
    default=1000,
    show_default=True,
    help="The most items that the destination takes in a call.",
)
@click.option(
    "--margin",
    type=Amount(0, 90),
    metavar="PERCENT",
    default=10,
    show_default=True,
    help="How far inside the goal the search aims.",
)
@trial_options
@json_option
def command(
    topology_file: Path,
    p99: float | None,
    deadlines: float | None,
    max_items: int,
    margin: float,
    as_json: bool,
    **given: Any,
) -> None:
    """Finds the cheapest limits that meet a goal for latency or deadlines.

    It searches on the earlier part of the traffic, checks its answer on the rest, and prints the lines to put in the
    topology. Exits with 1 unless the goal is met on both. Traffic and destination are given as for `simulate`.

    \b
    batchgate tune T requests.csv --p99 5s --fixed 300ms --per-item 2ms
    batchgate tune T --sample 20000 --fit --deadlines 99
    """
    if p99 == 0 or (p99 is None and deadlines is None):
        raise click.UsageError("State a goal, as in --p99 2s or --deadlines 99.")
    if deadlines is not None and deadlines <= 1:
        raise click.UsageError("--deadlines is a percentage, as in --deadlines 99.")
    goal = Goal(p99=p99, deadlines=deadlines and deadlines / 100, margin=margin / 100)
    with progress() as advance:
        trial, traffic = build_trial(topology_file, given, _USUAL_LIMIT, advance)
        collect_rarely()
        tuning = tune(trial, traffic, goal, max_items, advance)
    if as_json:
        print_json(tuning)
    else:
        _print(tuning)
    raise SystemExit(0 if tuning.met else 1)


def _print(tuning: Tuning) -> None:
    print_setup(tuning.setup)
    say(f"Tried {tuning.runs} settings on the first {SEARCHED_SHARE:.0%} of the items, and checked on the rest.")
    columns = (tuning.current.searched, tuning.tuned.searched, tuning.current.held_out, tuning.tuned.held_out)
    print_table(
        ("", "NOW", "TUNED", "NOW, HELD OUT", "TUNED, HELD OUT"),
        [(name, *map(MEASURES[name], columns)) for name in _SHOWN],
    )
    say()
    if tuning.met:
        say("The goal is met on both parts. Put these keys in the topology:", colour="green")
    elif tuning.met_in_search:
        say(
            "These limits met the goal in the search, but not on the held-out part. Try a larger --margin.",
            colour="red",
        )
    else:
        say("No limits that were tried meet the goal. It needs more concurrency or a faster destination.", colour="red")
        say("These came closest:")
    click.echo(f"\n{tuning.toml}", nl=False)
