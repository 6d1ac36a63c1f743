import sys
from contextlib import closing
from math import inf
from pathlib import Path
from typing import get_args

import click
from msgspec import json

from batchgate.cli._options import topology_argument
from batchgate.cli._output import clock_time, counted, printable
from batchgate.cli._tools import Moment, Seconds, filter_option, item_filters
from batchgate.errors import BatchgateError
from batchgate.operate.deployment import connect
from batchgate.operate.tail import Filter, tail
from batchgate.records.outcome import Outcome
from batchgate.records.status import Status
from batchgate.topology.load import load_topology

_MAX_DETAIL = 200


@click.command()
@topology_argument
@item_filters
@filter_option(
    "--status",
    "statuses",
    "Only this status, such as failed or uncertain.",
    click.Choice(get_args(Status.__value__)),
    metavar="STATUS",
)
@filter_option("--class", "classes", "Only this class.")
@click.option("--from-start", is_flag=True, help="Begin with the oldest outcome, not with the next new one.")
@click.option("--since", type=Moment(), help="Begin at this time, or this long ago, as in 10m.")
@click.option("--to-end", is_flag=True, help="Print what is there, from the start or --since, and stop.")
@click.option("-n", "--count", type=click.IntRange(min=1), help="Stop after this many outcomes.")
@click.option(
    "--timeout", type=Seconds(), help="Stop after this long. Exits with 1 if --count or the end was not reached."
)
@click.option("--json", "as_json", is_flag=True, help="Print each outcome whole, as one line of JSON.")
def command(
    topology_file: Path,
    from_start: bool,
    since: float | None,
    to_end: bool,
    count: int | None,
    timeout: float | None,
    as_json: bool,
    **filters: frozenset[str],
) -> None:
    """Follows outcomes as they are committed.

    \b
    Watch one tenant:   batchgate tail T --tenant acme
    Export failures:    batchgate tail T --to-end --status failed --json
    Await one item:     batchgate tail T --from-start --id doc-17 -n 1 --timeout 1m
    """
    if since is None and (from_start or to_end):
        since = 0.0
    wanted = Filter(**filters)
    printed = 0
    with connect(load_topology(topology_file, destination=False)) as deployment:
        found = tail(deployment, wanted, since=since, follow=not to_end, timeout=inf if timeout is None else timeout)
        try:
            with closing(found):
                for outcomes in found:
                    due = outcomes if count is None else outcomes[: count - printed]
                    _print(due, as_json=as_json)
                    printed += len(due)
                    if printed == count:
                        return
        except TimeoutError:
            if count is not None or to_end:
                raise BatchgateError(f"The time ran out after {counted(printed, 'outcome')}.") from None
        except KeyboardInterrupt:
            raise SystemExit(130) from None


def _print(outcomes: list[Outcome], *, as_json: bool) -> None:
    if as_json and not sys.stdout.isatty():
        click.echo(json.Encoder().encode_lines(outcomes), nl=False)
    else:
        lines = [json.encode(outcome).decode() if as_json else _line(outcome) for outcome in outcomes]
        click.echo("\n".join(map(printable, lines)))


def _line(outcome: Outcome) -> str:
    if outcome.error:
        detail = f"{outcome.error.code}: {outcome.error.message}"
    else:
        detail = "" if outcome.result is None else json.encode(outcome.result).decode()
    if len(detail) > _MAX_DETAIL:
        detail = detail[:_MAX_DETAIL] + "..."
    name = f"{outcome.tenant or '-'}  {outcome.id or '-'}"
    return f"{clock_time(outcome.ended_at)}  {outcome.status:<10}  {outcome.lane}  {name}  {detail}".rstrip()
