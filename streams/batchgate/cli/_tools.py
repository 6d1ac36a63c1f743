"""What the commands that work on a running deployment share."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from batchgate.cli._options import print_json, with_options
from batchgate.cli._output import progress, say
from batchgate.files.times import parse_time
from batchgate.operate.deployment import Deployment, connect
from batchgate.operate.writing import WORKER_PATIENCE
from batchgate.records.item import MAX_NAME_LENGTH
from batchgate.topology.load import load_topology
from batchgate.topology.units import Duration


class Seconds(click.ParamType):
    name = "DURATION"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value)
        try:
            return float(Duration.parse(text if text[-1:].isalpha() else f"{text}s"))
        except ValueError:
            self.fail(f"{value!r} is not a length of time, as in 30s or 5m", param, ctx)


class Moment(click.ParamType):
    """Gives epoch seconds."""

    name = "TIME"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> float:
        with suppress(ValueError):
            return time.time() - Duration.parse(value)
        try:
            return parse_time(value).timestamp()
        except ValueError:
            self.fail(f"{value!r} is no age, as in 2h, and no time with a zone, as in 2027-01-31T09:30Z", param, ctx)


class Name(click.ParamType):
    name = "TEXT"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not 0 < len(value) <= MAX_NAME_LENGTH or value.encode(errors="replace").decode() != value:
            self.fail(f"it must be UTF-8 text of 1 to {MAX_NAME_LENGTH} characters", param, ctx)
        return value


def filter_option(
    flag: str, name: str, help: str, type: click.ParamType | None = None, **more: Any
) -> Callable[[Any], Any]:
    """May be repeated, and gives a frozenset."""
    return click.option(
        flag,
        name,
        type=type or Name(),
        multiple=True,
        callback=lambda _, __, values: frozenset(values),
        help=help,
        **more,
    )


def item_filters[F](command: F) -> F:
    tenants = filter_option("--tenant", "tenants", "Only this tenant. Each filter may be repeated.")
    return with_options(command, [tenants, filter_option("--id", "ids", "Only this id.")])


wait_option = click.option(
    "--wait",
    type=Seconds(),
    default=f"{WORKER_PATIENCE:g}s",
    show_default=True,
    help="How long to wait for a running worker to respond.",
)


@contextmanager
def deployment_of(topology_file: Path) -> Iterator[Deployment]:
    """Print the report after the block, when the progress line is gone."""
    topology = load_topology(topology_file, destination=False)
    with progress() as advance, connect(topology, advance) as deployment:
        yield deployment


def report_command(done: str, facts: dict[str, object], *, in_effect: bool, as_json: bool) -> None:
    if as_json:
        print_json(facts | {"in_effect": in_effect})
    elif in_effect:
        say(done)
    else:
        say("The command is recorded, but no worker has confirmed it yet. It takes effect when one reads it.")
