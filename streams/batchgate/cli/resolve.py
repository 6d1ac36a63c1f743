from pathlib import Path

import click

from batchgate.cli._options import json_option, print_json, topology_argument
from batchgate.cli._output import counted, print_table, say
from batchgate.cli._tools import Name, deployment_of, report_command, wait_option
from batchgate.operate.commands import blocked_ids, resolve


@click.command()
@topology_argument
@click.argument("tenant", type=Name(), required=False)
@click.argument("ids", metavar="[ID]...", type=Name(), nargs=-1)
@click.option("--applied/--not-applied", default=None, help="Whether the item took effect at the destination.")
@click.option("--all", "every", is_flag=True, help="Resolve all of the tenant's uncertain items.")
@wait_option
@json_option
def command(
    topology_file: Path,
    tenant: str | None,
    ids: tuple[str, ...],
    applied: bool | None,
    every: bool,
    wait: float,
    as_json: bool,
) -> None:
    """Lists uncertain items, or records what became of them.

    An uncertain item blocks its id. Look in the destination, and then say whether the item took effect.
    Resolving sends nothing and changes no outcome: `batchgate redrive` does the sending.

    \b
    List:          batchgate resolve T [TENANT]
    Resolve one:   batchgate resolve T acme doc-17 --applied
    Resolve all:   batchgate resolve T acme --all --not-applied
    """
    if applied is None:
        if ids or every:
            raise click.UsageError("Say what became of it, with --applied or --not-applied.")
        _list(topology_file, tenant, as_json=as_json)
        return
    if tenant is None or bool(ids) == every:
        raise click.UsageError("Name a tenant, and then either ids or --all.")
    with deployment_of(topology_file) as deployment:
        found, in_effect = resolve(deployment, tenant, set(ids) or None, applied=applied, wait=wait)
    done = f"Resolved {counted(len(found), 'item')} of {tenant} as {'applied' if applied else 'not applied'}."
    report_command(done, {"resolved": found, "applied": applied}, in_effect=in_effect, as_json=as_json)


def _list(topology_file: Path, tenant: str | None, *, as_json: bool) -> None:
    with deployment_of(topology_file) as deployment:
        blocked = [row for row in blocked_ids(deployment.state()) if tenant in (None, row.tenant)]
    if as_json:
        print_json({"blocked": blocked})
    elif blocked:
        print_table(
            ("TENANT", "ID", "VERSION", "ORDER KEY", "PARTITION", "OFFSET"),
            [(row.tenant, row.id, row.version, row.order_key, row.partition, row.offset) for row in blocked],
        )
    else:
        say("No uncertain item is waiting to be resolved.")
