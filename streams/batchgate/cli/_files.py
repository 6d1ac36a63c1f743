"""The options that say how a file is to be read."""

import codecs
from collections.abc import Callable
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import click

from batchgate.cli._options import with_options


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


def reading_options[F: Callable[..., object]](command: F) -> F:
    return with_options(command, _OPTIONS)


_OPTIONS = [
    click.option(
        "--encoding", default="utf-8", show_default=True, callback=_encoding, help="Such as cp1252 or utf-16."
    ),
    click.option(
        "--delimiter", metavar="CHAR", callback=_delimiter, help="CSV: by default, the header's , ; | or tab."
    ),
    click.option("--decimal", type=click.Choice(["point", "comma"]), help="CSV: settles what 1,234 or 1.234 means."),
    click.option("--time-format", metavar="PATTERN", help="For times that are not ISO 8601, as in '%d/%m/%Y %H:%M'."),
    click.option("--timezone", "zone", metavar="ZONE", callback=_zone, help="The zone of times that name none."),
]
