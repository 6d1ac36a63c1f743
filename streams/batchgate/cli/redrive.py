from math import inf
from pathlib import Path

import click

from batchgate.cli._options import json_option, print_json, topology_argument
from batchgate.cli._output import counted, print_table, say
from batchgate.cli._tools import Moment, Name, deployment_of, ids_option, tenants_option, wait_option
from batchgate.operate.redrive import SAFE_STATUSES, Choice, Redrive, redrive
from batchgate.records.status import DEAD_STATUSES

_MAX_ROWS = 20


@click.command()
@topology_argument
@tenants_option
@ids_option
@click.option(
    "--status",
    "statuses",
    type=click.Choice(sorted(DEAD_STATUSES)),
    multiple=True,
    help="Only this status. By default, all but uncertain, which may repeat an effect.",
)
@click.option("--code", "codes", type=Name(), multiple=True, help="Only this error code, such as attempts_exhausted.")
@click.option("--since", type=Moment(), help="Only items that ended from this time on, or within this age, as in 2h.")
@click.option("--until", type=Moment(), help="Only items that ended before this time.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and send nothing.")
@wait_option
@json_option
def command(
    topology_file: Path,
    tenants: tuple[str, ...],
    ids: tuple[str, ...],
    statuses: tuple[str, ...],
    codes: tuple[str, ...],
    since: float | None,
    until: float | None,
    dry_run: bool,
    wait: float,
    as_json: bool,
) -> None:
    """Sends chosen dead letters through again.

    Each keeps its id and idempotency key, and what was skipped because of it comes back with it, in order.
    A dead letter goes at most once, so it is safe to interrupt the command and to repeat it.
    """
    choice = Choice(
        statuses=frozenset(statuses) or SAFE_STATUSES,
        tenants=frozenset(tenants),
        ids=frozenset(ids),
        codes=frozenset(codes),
        since=-inf if since is None else since,
        until=inf if until is None else until,
    )
    with deployment_of(topology_file) as deployment:
        report = redrive(deployment, choice, dry_run=dry_run, wait=wait)
    if as_json:
        print_json(report)
    else:
        _print(report)


def _print(report: Redrive) -> None:
    if report.items:
        print_table(
            ("TENANT", "ID", "STATUS", "CODE", "PARTITION", "OFFSET"),
            [(row.tenant, row.id, row.status, row.code, row.partition, row.offset) for row in report.items[:_MAX_ROWS]],
        )
        if report.redriven > _MAX_ROWS:
            say(f"And {report.redriven - _MAX_ROWS:,} more.")
        say()
        codes = ", ".join(f"{number:,} {code}" for code, number in report.by_code.items())
        say(f"{'Would redrive' if report.dry_run else 'Redrove'} {counted(report.redriven, 'item')}: {codes}.")
    else:
        say("No dead letter is left to redrive." if report.already_redriven else "No dead letter was chosen.")
    for number, note in (
        (report.brought_along, "Brought along by the chosen ones"),
        (report.already_redriven, "Redriven before"),
        (report.uncertain_left, "Uncertain, and left alone without --status uncertain"),
        (report.too_large, "Too large to have been kept, and to be published again by reference"),
        (report.foreign, "Not written by batchgate"),
    ):
        if number:
            say(f"{note}: {number:,}")
    if report.redriven and not report.dry_run and not report.taken_in:
        say("No worker has confirmed them yet. Repeat this once one has, for items that it skips in the meantime.")
