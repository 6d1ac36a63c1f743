from pathlib import Path

import click

from batchgate.cli._options import json_option, print_json, topology_argument
from batchgate.cli._output import counted, say
from batchgate.cli._tools import deployment_of
from batchgate.operate.doctor import examine

_COLOURS = {"error": "red", "warning": "yellow", "note": None}


@click.command()
@topology_argument
@click.option("--strict", is_flag=True, help="Exit with 1 for a warning too.")
@json_option
def command(topology_file: Path, strict: bool, as_json: bool) -> None:
    """Checks the topics and permissions, and says how to mend each fault.

    It looks at partition counts, compaction, retention, message size and replication, at whether the topology's
    credentials suit a worker, and for tenants whose recent records are on several partitions. It changes no topic and
    disturbs no worker. Exits with 1 if it finds an error.
    """
    with deployment_of(topology_file) as deployment:
        faults = examine(deployment)
    errors, warnings = (sum(fault.level == level for fault in faults) for level in ("error", "warning"))
    ok = not errors and not (strict and warnings)
    if as_json:
        print_json({"ok": ok, "faults": faults})
    else:
        for fault in faults:
            say(f"{fault.level}: {fault.subject}: {fault.problem}", colour=_COLOURS[fault.level])
            say(f"  {fault.remedy}")
        say(
            f"{counted(errors, 'error')}, {counted(warnings, 'warning')}." if errors or warnings else "No faults found."
        )
    raise SystemExit(0 if ok else 1)
