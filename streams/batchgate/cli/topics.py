"""`batchgate topics`."""

from pathlib import Path

import click

from batchgate.cli._options import json_option, print_json, topology_argument
from batchgate.cli._output import counted
from batchgate.kafka.topics import ensure_topics, topic_specs
from batchgate.topology.load import load_topology


@click.command("topics")
@topology_argument
@click.option("--plan", is_flag=True, help="Print the wanted topics and their settings, and contact no broker.")
@json_option
def command(topology_file: Path, plan: bool, as_json: bool) -> None:
    """Creates or verifies the topics. Safe to repeat.

    Every topic gets as many partitions as the source has, and is grown when the source has grown. A [source] topic is
    never created or altered, and no setting of an existing topic is changed.
    """
    topology = load_topology(topology_file, destination=False)
    if plan:
        specs = topic_specs(topology)
        if as_json:
            return print_json({"topics": specs})
        for spec in specs:
            config = " ".join(f"{key}={value}" for key, value in spec.config.items())
            click.echo(f"{spec.name}  partitions={spec.partitions} {config}")
        return None
    reports = ensure_topics(topology)
    if as_json:
        return print_json({"topics": reports})
    width = max(len(report.name) for report in reports)
    for report in reports:
        click.echo(f"{report.action:<8} {report.name:<{width}}  {counted(report.partitions, 'partition')}")
        for warning in report.warnings:
            click.secho(f"Warning: {report.name}: {warning}", fg="yellow", err=True)
    return None
