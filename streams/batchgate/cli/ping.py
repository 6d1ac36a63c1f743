from pathlib import Path

import click

from batchgate.cli._options import json_option, print_json, topology_argument
from batchgate.cli._output import say
from batchgate.cli._tools import Seconds
from batchgate.operate.deployment import connect
from batchgate.operate.ping import ItemAnswer, LaneAnswer, Ping, why_no_item
from batchgate.records.status import Lane
from batchgate.topology.load import load_topology


@click.command()
@topology_argument
@click.option("--lane", type=click.Choice(["light", "heavy"]), help="Expect workers in this lane only.")
@click.option("--no-item", is_flag=True, help="Only listen for the workers, and write nothing.")
@click.option("--timeout", type=Seconds(), default="60s", show_default=True, help="How long to wait.")
@json_option
def command(topology_file: Path, lane: Lane | None, no_item: bool, timeout: float, as_json: bool) -> None:
    """Checks that workers answer, without calling the destination.

    Waits to hear from a worker for every partition. Then sends an item that has expired already, for the tenant
    batchgate-ping, and waits for its outcome. It sends none where [source] has `topic` or `fields`.
    """
    topology = load_topology(topology_file, destination=False)
    with connect(topology) as deployment:
        ping = Ping(deployment, timeout)
        lanes = ping.hear_lanes([lane] if lane else ["light", "heavy"])
        served = not any(answer.silent_partitions for answer in lanes)
        if not served:
            not_sent: str | None = "some partitions have no worker"
        elif no_item or lane == "heavy":
            not_sent = "none was asked for"
        else:
            not_sent = why_no_item(topology)
        item = None if not_sent else ping.send_item()
    # Any outcome shows that the path works. A source rule may filter the item before it expires.
    ok = served and (item is None or item.status is not None)
    if as_json:
        print_json({"ok": ok, "lanes": lanes, "item": item, "not_sent": not_sent})
    else:
        for answer in lanes:
            say(_describe_lane(answer))
        say(_describe_item(item) if item else f"item: not sent, because {not_sent}")
    if not ok:
        raise SystemExit(1)


def _describe_lane(answer: LaneAnswer) -> str:
    parts = [f"served by {', '.join(answer.workers)}"] if answer.workers else []
    if answer.silent_partitions:
        parts.append(f"no worker was heard for partitions {', '.join(map(str, answer.silent_partitions))}")
    if answer.paused:
        parts.append(f"paused for {', '.join(answer.paused)}")
    return f"{answer.lane}: {'; '.join(parts)}"


def _describe_item(item: ItemAnswer) -> str:
    if item.status is None:
        return "item: no outcome came in time. `batchgate status` shows whether it is behind a backlog or a pause"
    return f"item: ended {item.status} after {item.seconds:.2f} s"
