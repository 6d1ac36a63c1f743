from pathlib import Path
from typing import BinaryIO
from zoneinfo import ZoneInfo

import click

from batchgate.cli._files import reading_options
from batchgate.cli._options import json_option, print_json, topology_argument
from batchgate.cli._output import counted, progress, say
from batchgate.cli._tools import Name
from batchgate.files.numbers import DecimalMark
from batchgate.files.rows import Format
from batchgate.operate.item_files import CsvOptions, describe_ignored
from batchgate.operate.send import Headers, SendOptions, check_sendable, send, send_by_reference
from batchgate.topology.load import load_topology


def _headers(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> Headers:
    if not all(pair.find("=") > 0 and pair.isprintable() for pair in pairs):
        raise click.BadParameter("it must be NAME=VALUE")
    return [(name, value) for name, _, value in (pair.partition("=") for pair in pairs)]


@click.command()
@topology_argument
@click.argument("file", type=click.File("rb"))
@click.option("--tenant", type=Name(), help="The tenant of lines that name none.")
@click.option(
    "--format", type=click.Choice(["csv", "jsonl"]), help="By default, as the name or the first line suggests."
)
@reading_options
@click.option("--header", "headers", metavar="NAME=VALUE", multiple=True, callback=_headers, help="Add a Kafka header.")
@click.option("--text-payload", is_flag=True, help="CSV: the payload column is text, even where it starts with { or [.")
@click.option("--by-ref", is_flag=True, help="Put the whole file in the store, and send one item that refers to it.")
@click.option("--id", "id_", type=Name(), help="With --by-ref: the item's id. By default, the file's name.")
@click.option("--dry-run", is_flag=True, help="Check every line, and send nothing.")
@json_option
def command(
    topology_file: Path,
    file: BinaryIO,
    tenant: str | None,
    format: Format | None,
    encoding: str,
    headers: Headers,
    delimiter: str | None,
    decimal: DecimalMark | None,
    time_format: str | None,
    zone: ZoneInfo | None,
    text_payload: bool,
    by_ref: bool,
    id_: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Publishes items from JSON Lines or CSV. FILE may be - for standard input.

    \b
    JSON Lines:  {"tenant": "acme", "id": "doc-17", "payload": {"text": "Hello"}}
    CSV:         tenant,id,priority,text
                 acme,doc-17,5,Hello

    In CSV, columns named after an item's fields are those fields. The payload is the `payload` column, or else an
    object of the other columns.

    A file with a bad line sends nothing. A pipe is sent as it comes, and stops at a bad line, saying how far it got.
    """
    topology = load_topology(topology_file, destination=False)
    check_sendable(topology)
    csv = CsvOptions(
        delimiter=delimiter, decimal=decimal, time_format=time_format, zone=zone, text_payload=text_payload
    )
    options = SendOptions(tenant=tenant, format=format, encoding=encoding, csv=csv, headers=headers, dry_run=dry_run)
    path = Path(str(file.name))
    if by_ref:
        if tenant is None or not path.is_file():
            raise click.UsageError("--by-ref needs --tenant, and a file that is not a pipe.")
        report = send_by_reference(topology, path, id_ or path.name, tenant, options)
    elif id_ is not None:
        raise click.UsageError("--id goes with --by-ref. Otherwise each line has its own id.")
    else:
        with progress() as advance:
            report = send(topology, file, path.name, options, advance)
    if report.ignored:
        names = ", ".join(map(describe_ignored, sorted(report.ignored)))
        say(
            f"Warning: left out, because neither a field of an item nor in its payload: {names}",
            colour="yellow",
            err=True,
        )
    if as_json:
        print_json(report)
    else:
        say(f"{'Would send' if dry_run else 'Sent'} {counted(report.items, 'item')} to {report.topic}.")
