import codecs
from pathlib import Path
from typing import BinaryIO
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import click

from batchgate.cli._options import json_option, print_json, topology_argument
from batchgate.cli._output import counted, progress, say
from batchgate.cli._tools import Name
from batchgate.files.numbers import DecimalMark
from batchgate.files.rows import Format
from batchgate.operate.item_files import CsvOptions, describe_ignored
from batchgate.operate.send import Headers, SendOptions, check_sendable, send, send_by_reference
from batchgate.topology.load import load_topology


def _encoding(context: click.Context, option: click.Parameter, name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise click.BadParameter(f"{name!r} is not a text encoding. Try utf-8, utf-16 or cp1252") from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


def _zone(context: click.Context, option: click.Parameter, name: str | None) -> ZoneInfo | None:
    try:
        return None if name is None else ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise click.BadParameter(f"{name!r} is not a time zone such as UTC or Europe/Paris") from None


def _delimiter(context: click.Context, option: click.Parameter, mark: str | None) -> str | None:
    mark = "\t" if mark in ("tab", "\\t") else mark
    if mark is not None and (len(mark) != 1 or mark in '"\r\n '):
        raise click.BadParameter("it must be one character, or `tab`")
    return mark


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
@click.option("--encoding", default="utf-8", show_default=True, callback=_encoding, help="Such as cp1252 or utf-16.")
@click.option("--header", "headers", metavar="NAME=VALUE", multiple=True, callback=_headers, help="Add a Kafka header.")
@click.option("--delimiter", metavar="CHAR", callback=_delimiter, help="CSV: by default, the header's , ; | or tab.")
@click.option("--decimal", type=click.Choice(["point", "comma"]), help="CSV: settles what 1,234 or 1.234 means.")
@click.option("--time-format", metavar="PATTERN", help="CSV: for times that are not ISO 8601, as in '%d/%m/%Y %H:%M'.")
@click.option("--timezone", "zone", metavar="ZONE", callback=_zone, help="CSV: the zone of times that name none.")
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
