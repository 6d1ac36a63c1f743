"""What commands print. Tenants, ids and messages are other people's text, and must not drive the terminal."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

import click


def printable(text: str) -> str:
    """The escapes are JSON's, so JSON stays valid and keeps its meaning."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else json.dumps(character)[1:-1] for character in text)


def say(line: str = "", *, colour: str | None = None, err: bool = False) -> None:
    click.secho(printable(line), fg=colour, err=err)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, indent: str = "") -> None:
    """Columns of numbers are set to the right."""
    rows = list(rows)
    numeric = [all(isinstance(row[index], int | float) for row in rows) for index in range(len(headings))]
    lines = [list(headings), *([_cell(value) for value in row] for row in rows)]
    widths = [max(len(line[index]) for line in lines) for index in range(len(headings))]
    for number, line in enumerate(lines):
        cells = zip(line, widths, numeric, strict=True)
        text = "  ".join(cell.rjust(width) if right else cell.ljust(width) for cell, width, right in cells)
        click.secho(indent + text.rstrip(), bold=number == 0 or None)


def _cell(value: object) -> str:
    if isinstance(value, int | float):
        return amount(value)
    return "-" if value is None else printable(str(value))


def amount(number: float) -> str:
    return f"{number:,}" if isinstance(number, int) else f"{number:,.6f}".rstrip("0").rstrip(".")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def clock_time(epoch_ms: float) -> str:
    try:
        return datetime.fromtimestamp(epoch_ms / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    except ValueError, OverflowError, OSError:
        return f"{epoch_ms} ms"


def length_of_time(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds * 1000:.0f} ms"


@contextmanager
def progress() -> Iterator[Callable[[str, int], None]]:
    """One line on standard error, if that is a terminal. It is gone when the block ends."""
    if not sys.stderr.isatty():
        yield lambda activity, count: None
        return
    from rich.console import Console
    from rich.text import Text

    counts: dict[str, int] = {}
    with Console(stderr=True).status("Connecting") as line:

        def advance(activity: str, count: int) -> None:
            total = counts[activity] = counts.get(activity, 0) + count
            line.update(Text(printable(f"{activity}: {total:,}" if total else activity)))

        yield advance
