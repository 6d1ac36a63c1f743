"""`batchgate check`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
import msgspec

from batchgate.cli._options import json_option, print_json, topology_argument
from batchgate.cli._output import printable, say
from batchgate.destinations.factory import build_destination
from batchgate.errors import TopologyError
from batchgate.kafka.settings_check import check_kafka_settings
from batchgate.kafka.topics import topic_specs
from batchgate.records.status import Lane
from batchgate.topology.advice import warnings_for
from batchgate.topology.convert import table_of
from batchgate.topology.display import as_numbers, as_toml, shown
from batchgate.topology.load import load_topology
from batchgate.topology.names import Names
from batchgate.topology.policy import lane_policy
from batchgate.topology.schema import Topology
from batchgate.topology.variables import Variables

_SHOWN_BY_CLASS = {"name", "batch", "classes", "destination"}
_WIDTH = 110


@click.command("check")
@topology_argument
@json_option
def command(topology_file: Path, as_json: bool) -> None:
    """Validates a topology and prints the effective policy.

    Needs no broker and calls no destination, but imports Python handlers. Secrets are hidden. In JSON, durations
    are in seconds and sizes in bytes.
    """
    variables = Variables()
    topology = load_topology(topology_file, variables=variables)
    try:
        check_kafka_settings(topology)
        lanes = {"light": _classes(topology, "light"), "heavy": _classes(topology, "heavy")}
    except TopologyError as problem:
        raise TopologyError(f"{topology_file}: {variables.hide(str(problem))}") from None
    settings = {key: table for key, table in table_of(topology).items() if key not in _SHOWN_BY_CLASS}
    del settings["topics"]
    settings["heavy"] = {"min_bytes": topology.heavy.min_bytes, "min_weight": topology.heavy.min_weight}
    report = {
        "name": topology.name,
        "topics": {"items": Names.of(topology).items} | {spec.role: spec.name for spec in topic_specs(topology)},
        "lanes": shown(lanes, variables),
        "settings": shown(settings, variables),
        "warnings": warnings_for(topology),
    }
    if as_json:
        print_json(msgspec.to_builtins(report, enc_hook=as_numbers))
    else:
        _print(report)


def _classes(topology: Topology, lane: Lane) -> dict[str, dict[str, Any]]:
    policy = lane_policy(topology, lane)
    traits = {route: build_destination(topology, settings).traits for route, settings in policy.routes.items()}
    classes = {}
    for name, item_class in policy.classes.items():
        own, batch = item_class.settings, table_of(item_class.batch)
        if lane == "light" and own.lane == "heavy":
            continue
        for key in ("max_items", "max_weight"):
            batch[key] = min(filter(None, (batch[key], getattr(traits[item_class.route], key))), default=None)
        if item_class.batch.max_weight is None and (best := traits[item_class.route].best_weight):
            batch["closes_at_weight"] = best
        classes[name] = {
            "priority": own.priority,
            "weight": own.weight,
            "deadline": own.deadline,
            "critical": item_class.critical,
            "batch": batch,
            "destination": policy.routes[item_class.route],
        }
    return classes


def _print(report: Mapping[str, Any]) -> None:
    _print_row("topics", list(report["topics"].values()))
    for key, table in report["settings"].items():
        _print_row(key, _pairs(table or {}))
    usual: Mapping[str, Any] = {}
    for lane, classes in report["lanes"].items():
        for name, policy in classes.items():
            click.secho(f"\n{lane} lane, class {printable(name)}", bold=True)
            _print_row("  items", _pairs({key: value for key, value in policy.items() if not isinstance(value, dict)}))
            _print_row("  batch", _pairs(policy["batch"]))
            destination = policy["destination"]
            if usual and destination["kind"] == usual["kind"]:
                changes = {key: value for key, value in destination.items() if value != usual[key]}
                _print_row("  destination", ["as the first", *_pairs(changes)])
            else:
                _print_row("  destination", _pairs(destination))
            usual = usual or destination
    click.echo()
    for warning in report["warnings"]:
        say(f"Warning: {warning}", colour="yellow")
    click.secho(f"Topology {report['name']} is valid.", fg="green")


def _pairs(table: Mapping[str, Any]) -> list[str]:
    return [f"{key}={as_toml(value)}" for key, value in table.items() if value not in (None, {}, [])]


def _print_row(label: str, parts: list[str]) -> None:
    line = f"{label:<13}"
    for index, part in enumerate(parts):
        if index and len(line) + len(part) > _WIDTH:
            say(line)
            line = " " * 13
        line += f"  {part}"
    if parts:
        say(line)
