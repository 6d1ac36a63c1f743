"""Arguments and output that commands share."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
from msgspec import json

from batchgate.cli._output import printable

topology_argument = click.argument(
    "topology_file", metavar="TOPOLOGY", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")


def with_options[F](command: F, options: Sequence[Callable[[Any], Any]]) -> F:
    for option in reversed(options):
        command = option(command)
    return command


def print_json(report: object) -> None:
    text = json.encode(report)
    click.echo(printable(text.decode()) if sys.stdout.isatty() else text)


class Address(click.ParamType):
    name = "HOST:PORT"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, int]:
        host, _, port = value.rpartition(":")
        if not port.isdecimal() or int(port) > 65535:
            self.fail(f"{value!r} is not HOST:PORT, as in 127.0.0.1:9100", param, ctx)
        return host.strip("[]") or "127.0.0.1", int(port)
