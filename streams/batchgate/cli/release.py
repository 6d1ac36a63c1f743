from pathlib import Path

import click

from batchgate.cli._options import json_option, topology_argument
from batchgate.cli._tools import Name, deployment_of, report_command, wait_option
from batchgate.operate.commands import release_key, set_held


@click.command()
@topology_argument
@click.argument("tenant", type=Name())
@click.option("--order-key", type=Name(), help="Release this stopped order key of the tenant, and not the tenant.")
@wait_option
@json_option
def command(topology_file: Path, tenant: str, order_key: str | None, wait: float, as_json: bool) -> None:
    """Lets a held tenant, or a stopped order key, go on.

    A released key's new items are sent without the ones that failed or were skipped, which stay dead letters.
    To keep the order, use `batchgate redrive` instead.
    """
    facts: dict[str, object]
    with deployment_of(topology_file) as deployment:
        if order_key is None:
            in_effect = set_held(deployment, tenant, held=False, wait=wait)
            done, facts = f"{tenant} is not held any more.", {"tenant": tenant, "held": False}
        else:
            in_effect = release_key(deployment, tenant, order_key, wait=wait)
            done, facts = (
                f"The order key {order_key} of {tenant} is released.",
                {"tenant": tenant, "order_key": order_key},
            )
    report_command(done, facts, in_effect=in_effect, as_json=as_json)
