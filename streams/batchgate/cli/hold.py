from pathlib import Path

import click

from batchgate.cli._options import json_option, topology_argument
from batchgate.cli._tools import Name, deployment_of, report_command, wait_option
from batchgate.operate.commands import set_held


@click.command()
@topology_argument
@click.argument("tenant", type=Name())
@wait_option
@json_option
def command(topology_file: Path, tenant: str, wait: float, as_json: bool) -> None:
    """Stops sending one tenant's items, with no restart.

    They wait, through restarts too, until `batchgate release`. Calls that are under way finish.
    """
    with deployment_of(topology_file) as deployment:
        in_effect = set_held(deployment, tenant, held=True, wait=wait)
    report_command(f"{tenant} is held.", {"tenant": tenant, "held": True}, in_effect=in_effect, as_json=as_json)
