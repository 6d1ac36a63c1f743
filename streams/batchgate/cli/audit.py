from pathlib import Path

import click

from batchgate.cli._options import json_option, print_json, topology_argument
from batchgate.cli._output import counted, print_table, progress, say
from batchgate.cli._tools import Moment, Seconds
from batchgate.operate.audit import Audit, Finding, Total, audit
from batchgate.topology.load import load_topology

_MAX_ROWS = 20
_MEANINGS = {
    "pending": "no outcome yet",
    "missing": "finished, but no outcome",
    "lost": "no outcome, and there will be none",
    "doubled": "more than one outcome",
    "unexpected": "an outcome, but no input",
}


@click.command()
@topology_argument
@click.option("--wait", type=Seconds(), default="0s", help="How long to wait for outcomes that are still to come.")
@click.option("--since", type=Moment(), help="Answer only for records from this time on, or of this age, as in 24h.")
@json_option
def command(topology_file: Path, wait: float, since: float | None, as_json: bool) -> None:
    """Matches input records to outcomes.

    Exits with 0 only when each record that the source holds now, and each redrive, has exactly one outcome.
    It is safe beside running workers and producers.
    """
    topology = load_topology(topology_file, destination=False)
    with progress() as advance:
        report = audit(topology, wait=wait, since=since, progress=advance)
    if as_json:
        print_json(report)
    else:
        print_audit(report)
    raise SystemExit(0 if report.ok else 1)


def print_audit(report: Audit) -> None:
    for heading, totals in (("STATUS", report.by_status), ("CLASS", report.by_class), ("TENANT", report.by_tenant)):
        if totals:
            _print_totals(heading, totals)
    for finding in report.findings[:_MAX_ROWS]:
        say(_describe(finding))
    if len(report.findings) > _MAX_ROWS:
        say(f"And {len(report.findings) - _MAX_ROWS:,} more findings, which --json lists.")
    if report.foreign:
        say(f"Left out: {counted(report.foreign, 'record')} in the outcomes topic that this topology did not write.")
    if report.missing and report.outcomes_expired:
        say("Retention has deleted the oldest outcomes. Pass --since to audit only newer records.")
    if report.pending:
        say("`batchgate status` shows why items wait, and --wait gives them time.")
    inputs = counted(report.inputs, "record") + (f", {counted(report.redrives, 'redrive')}" if report.redrives else "")
    read = f"{inputs}, {counted(report.outcomes, 'outcome')}"
    if report.ok:
        say(f"Audit passed: {read}. Each has exactly one.", colour="green")
    else:
        faults = ", ".join(f"{getattr(report, kind):,} {kind}" for kind in _MEANINGS if getattr(report, kind))
        say(f"Audit failed: {read}. {faults}.", colour="red")


def _print_totals(heading: str, totals: dict[str, Total]) -> None:
    largest = sorted(totals.items(), key=lambda pair: -pair[1].count)[:_MAX_ROWS]
    print_table((heading, "OUTCOMES", "WEIGHT", "COST"), [(name, t.count, t.weight, t.cost) for name, t in largest])
    if len(totals) > len(largest):
        say(f"And {len(totals) - len(largest):,} more, which --json lists.")
    say()


def _describe(finding: Finding) -> str:
    ranges = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in finding.offsets)
    if sum(last + 1 - first for first, last in finding.offsets) < finding.count:
        ranges += ", ..."
    where = f"Partition {finding.partition}"
    where += f", generation {finding.generation}" if finding.generation else ""
    where += f", redrive {finding.redrive}" if finding.redrive else ""
    cause = f" to {'an offset reset' if finding.cause == 'reset' else finding.cause}" if finding.cause else ""
    return f"{where}: {finding.count:,} {finding.kind}{cause} ({_MEANINGS[finding.kind]}) at offsets {ranges}"
