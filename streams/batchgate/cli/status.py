from pathlib import Path

import click

from batchgate.cli._options import json_option, print_json, topology_argument
from batchgate.cli._output import counted, length_of_time, print_table, say
from batchgate.cli._tools import deployment_of
from batchgate.operate.status import LaneView, Status, status

_MAX_NAMED = 10
_PAUSES = {
    "latency": "the destination is slower than its target",
    "breaker": "the destination is not taking calls",
    "memory": "the memory budget is spent",
    "read_ahead": "the worker has parked as many items as it may",
    "checkpoint": "the checkpoint is at its largest size",
    "registry": "the schema registry does not answer",
    "replay": "the offsets were moved back",
}


@click.command()
@topology_argument
@click.option("--partitions", is_flag=True, help="Show each partition too.")
@json_option
def command(topology_file: Path, partitions: bool, as_json: bool) -> None:
    """Shows each lane's workers, backlog, oldest item and pauses.

    The backlog is what is unread plus what is unfinished. Consumer lag overstates it, because it also counts what has
    finished beyond the oldest unfinished item.
    """
    with deployment_of(topology_file) as deployment:
        report = status(deployment)
    if as_json:
        print_json(report)
        return
    for name, lane in report.lanes.items():
        say(f"{name.capitalize()} lane", colour="cyan")
        _print_lane(lane, partitions=partitions)
    _print_blockages(report)


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more


def _age(seconds: float | None) -> str | None:
    return None if seconds is None else length_of_time(seconds)


def _print_lane(lane: LaneView, *, partitions: bool) -> None:
    workers = [f"{worker.name} ({counted(len(worker.partitions), 'partition')})" for worker in lane.workers]
    say(f"  workers  {_some(workers) or 'none'}", colour=None if workers else "yellow")
    bound = "" if lane.exact else "at most "
    say(f"  backlog  {bound}{lane.backlog:,} ({lane.unread:,} unread, {lane.unfinished:,} unfinished)")
    if lane.oldest_seconds is not None:
        say(f"  oldest   {_age(lane.oldest_seconds)}")
    if lane.waiting_by_tenant:
        say(f"  tenants  {_some([f'{tenant} {count:,}' for tenant, count in lane.waiting_by_tenant.items()])}")
    for reason, numbers in lane.paused.items():
        say(
            f"  paused   {reason}: {_PAUSES.get(reason, reason)} (partitions {_some(list(map(str, numbers)))})",
            colour="yellow",
        )
    for detail in sorted({view.detail for view in lane.partitions if view.detail})[:_MAX_NAMED]:
        say(f"  cause    {detail}", colour="yellow")
    if partitions:
        print_table(
            ("PARTITION", "WORKER", "UNREAD", "UNFINISHED", "PARKED", "DIVERTED", "OLDEST", "PAUSED"),
            [
                (
                    *(view.partition, view.worker, view.unread, view.unfinished, view.parked, view.diverted),
                    *(_age(view.oldest_seconds), ", ".join(view.paused)),
                )
                for view in lane.partitions
            ],
            indent="  ",
        )


def _print_blockages(report: Status) -> None:
    blocked = [f"{row.tenant} {row.id}" for row in report.blocked]
    stopped = [f"{row.tenant} {row.order_key} (by {row.cause})" for row in report.stopped]
    for heading, names, remedy in (
        ("Held tenants", report.held, "`batchgate release`"),
        ("Uncertain items that block their ids", blocked, "`batchgate resolve`"),
        ("Stopped order keys", stopped, "`batchgate redrive`, or `batchgate release --order-key`"),
        ("Partitions whose offsets were moved back", list(map(str, report.awaiting_replay)), "`batchgate replay`"),
    ):
        if names:
            say(f"{heading}: {_some(names)}", colour="yellow")
            say(f"  See {remedy}.")
