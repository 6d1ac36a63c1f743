from math import inf
from pathlib import Path
from typing import Any

import click

from batchgate.cli._options import json_option, print_json, topology_argument
from batchgate.cli._output import counted, print_table, say
from batchgate.cli._tools import Moment, deployment_of, filter_option, item_filters, wait_option
from batchgate.operate.redrive import SAFE_STATUSES, Choice, Listed, Redrive, redrive
from batchgate.records.status import DEAD_STATUSES

_MAX_ROWS = 20


@click.command()
@topology_argument
@item_filters
@filter_option(
    "--status",
    "statuses",
    "Only this status. By default, all but uncertain, which may repeat an effect.",
    click.Choice(sorted(DEAD_STATUSES)),
)
@filter_option("--code", "codes", "Only this error code, such as attempts_exhausted.")
@click.option("--since", type=Moment(), help="Only items that ended from this time on, or within this age, as in 2h.")
@click.option("--until", type=Moment(), help="Only items that ended before this time.")
@click.option("--outdated", is_flag=True, help="Also send an item whose id has a newer revision that succeeded.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and send nothing.")
@wait_option
@json_option
def command(
    topology_file: Path,
    statuses: frozenset[str],
    since: float | None,
    until: float | None,
    dry_run: bool,
    wait: float,
    as_json: bool,
    **chosen: Any,
) -> None:
    """Sends chosen dead letters through again.

    Each keeps its id and idempotency key, and what was skipped because of it comes back with it, in order.
    A dead letter goes at most once, so it is safe to interrupt the command and to repeat it.
    One whose id has a newer revision that succeeded is left out, because it could overwrite newer data.
    """
    choice = Choice(
        statuses=statuses or SAFE_STATUSES,
        since=-inf if since is None else since,
        until=inf if until is None else until,
        **chosen,
    )
    with deployment_of(topology_file) as deployment:
        report = redrive(deployment, choice, dry_run=dry_run, wait=wait)
    if as_json:
        print_json(report)
    else:
        _print(report)


def _print_letters(rows: list[Listed], total: int) -> None:
    print_table(
        ("TENANT", "ID", "STATUS", "CODE", "PARTITION", "OFFSET"),
        [(row.tenant, row.id, row.status, row.code, row.partition, row.offset) for row in rows[:_MAX_ROWS]],
    )
    if total > _MAX_ROWS:
        say(f"And {total - _MAX_ROWS:,} more.")


def _print(report: Redrive) -> None:
    if report.items:
        _print_letters(report.items, report.redriven)
        say()
        codes = ", ".join(f"{number:,} {code}" for code, number in report.by_code.items())
        say(f"{'Would redrive' if report.dry_run else 'Redrove'} {counted(report.redriven, 'item')}: {codes}.")
    elif report.already_redriven or report.outdated_left:
        say("No dead letter is left to redrive.")
    else:
        say("No dead letter was chosen.")
    for number, note in (
        (report.brought_along, "Brought along by the chosen ones"),
        (report.already_redriven, "Redriven before"),
        (report.uncertain_left, "Uncertain, and left alone without --status uncertain"),
        (report.unchecked, "Older than the outcomes that are kept, so a newer revision cannot be ruled out"),
        (report.too_large, "Too large to have been kept, and to be published again by reference"),
        (report.foreign, "Not written by batchgate"),
    ):
        if number:
            say(f"{note}: {number:,}")
    if report.redriven and not report.dry_run and not report.taken_in:
        say("No worker has confirmed them yet. Repeat this once one has, for items that it skips in the meantime.")
    if report.outdated_left:
        say()
        say(f"Outdated by a newer revision that succeeded, and left alone without --outdated: {report.outdated_left:,}")
        _print_letters(report.outdated_items, report.outdated_left)
