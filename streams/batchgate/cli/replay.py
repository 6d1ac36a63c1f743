import sys
from pathlib import Path

import click

from batchgate.cli._options import json_option, print_json, topology_argument
from batchgate.cli._output import counted, print_table, say
from batchgate.cli._tools import deployment_of
from batchgate.operate.replay import confirm, find_resets


@click.command()
@topology_argument
@click.option("--dry-run", is_flag=True, help="Say what would be repeated, and confirm nothing.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask. It asks only on a terminal.")
@json_option
def command(topology_file: Path, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Confirms a backward offset reset.

    After the group's offsets were moved back, a partition waits for this command, because its finished items will be
    sent to the destination again. They get new outcomes, in a new generation.
    """
    with deployment_of(topology_file) as deployment:
        resets = find_resets(deployment)
    repeats = sum(reset.repeats for reset in resets)
    if resets and not as_json:
        print_table(
            ("PARTITION", "FROM OFFSET", "HAD REACHED", "REPEATS", "NEW GENERATION"),
            [(reset.partition, reset.offset, reset.reached, reset.repeats, reset.generation) for reset in resets],
        )
        say(f"Up to {counted(repeats, 'finished item')} will go to the destination again.")
    if not dry_run and not all(reset.confirmed for reset in resets):
        if not yes and sys.stdin.isatty() and sys.stderr.isatty():
            click.confirm(f"Repeat up to {counted(repeats, 'item')}?", abort=True, err=True)
        with deployment_of(topology_file) as deployment:
            confirm(deployment, resets)
    if as_json:
        print_json({"dry_run": dry_run, "repeats": repeats, "partitions": resets})
    elif not resets:
        say("Nothing to confirm: no offset of the consumer group has been moved back.")
    elif all(reset.confirmed for reset in resets):
        say("Confirmed. Each partition starts again when a worker has it.")
