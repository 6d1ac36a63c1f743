"""The rows of a CSV file, as JSON objects."""

import csv
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct, json

from batchgate.destinations.segments.lines import Lines
from batchgate.files.csv_habits import DELIMITERS, declared_delimiter, looks_like_total, repeats_header
from batchgate.files.times import looks_like_number

_SAMPLE_LINES = 50
_SAMPLE_BYTES = 2**18
_MOST_ROWS_COMPARED = 10
_NO_VALUE = {"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", r"\n", "unknown"}


class Layout(Struct, frozen=True, array_like=True):
    delimiter: str
    wide: bool
    """Whether rows have several cells, in which case a row with one cell above the header is a title."""
    spaced: bool = False
    """Whether a space follows a delimiter in the header. Such spaces are then no part of any cell."""


class Header(Struct, frozen=True):
    headings: list[str]
    """As they are written, so some may be empty."""
    line: int

    def names(self) -> list[str]:
        return [heading or f"column_{number}" for number, heading in enumerate(self.headings, 1)]


def find_layout(lines: Lines) -> Layout:
    """The delimiter is the one that gives most of the first rows the same width."""
    sample = []
    for line in islice(lines, _SAMPLE_LINES):
        lines.record_start = lines.offset
        if "\0" in line and lines.number == 1:
            raise lines.unreadable("holds NUL bytes, as UTF-16 does. Save the file as UTF-8")
        if line.strip():
            sample.append(line)
        if lines.offset > _SAMPLE_BYTES:
            break
    if sample and (declared := declared_delimiter(sample[0])):
        return Layout(declared, wide=True)

    def agreement(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(row) for row in csv.reader(sample, delimiter=delimiter))
        wide_rows = widths.total() - widths.pop(1, 0)
        agreed = max(((count, width) for width, count in widths.items()), default=(0, 0))
        header_is_wide = bool(sample) and delimiter in sample[0]
        return agreed if header_is_wide or wide_rows * 3 > len(sample) else (0, 0)

    delimiter = max(DELIMITERS, key=agreement)
    headings = next((row[1:] for row in csv.reader(sample, delimiter=delimiter) if any(row[1:])), [])
    spaced = any(heading.startswith(" ") for heading in headings)
    return Layout(delimiter, wide=agreement(delimiter) != (0, 0), spaced=spaced)


def _records(lines: Lines, layout: Layout) -> Iterator[list[str]]:
    try:
        for cells in csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=layout.spaced, strict=True):
            lines.record_start = lines.offset
            if cells and (cells[0].strip() or any(map(str.strip, cells))):
                yield cells
    except csv.Error as problem:
        raise lines.unreadable(f"is not valid CSV: {problem}. Look for a stray or unclosed quote") from None


def read_header(lines: Lines, layout: Layout) -> Header:
    """Leaves `lines` at the header's end."""
    for cells in _records(lines, layout):
        headings = [cell.strip() for cell in cells]
        if layout.wide and sum(map(bool, headings)) < 2 and not (len(headings) == 2 and headings[1]):
            continue
        while not headings[-1]:
            headings.pop()
        header = Header(headings, lines.number)
        if repeated := [name for name, count in Counter(header.names()).items() if count > 1]:
            raise lines.unreadable(f"is the header, and names the column {repeated[0]!r} twice")
        return header
    if lines.number and layout.wide:
        raise lines.unreadable("is the last, and no header came before it")
    return Header([], 0)


def refuse_second_header(lines: Lines, layout: Layout, header: Header) -> None:
    """A title or merged cells taken for the header would misname every column, and units would pass for a record."""
    first, *later = list(islice(_records(lines, layout), 1 + _MOST_ROWS_COMPARED)) or [[]]
    if not first or any(map(_is_number, first)) or repeats_header(first, header.headings):
        return
    words = {index: cell.strip() for index, cell in enumerate(first) if cell.strip().casefold() not in _NO_VALUE}
    above_numbers = len(later) >= 2 and any(
        all(index < len(row) and _is_number(row[index]) for row in later) and not any(map(str.isdecimal, word))
        for index, word in words.items()
    )
    fills_gaps = (
        not all(header.headings[1:])
        and len({word for word in words.values() if not any(map(str.isdecimal, word))}) == len(header.headings)
        and any(cell.strip()[-1:].isdecimal() for row in later[:1] for cell in row)
    )
    if above_numbers or fills_gaps:
        lines.number = header.line
        raise lines.unreadable(
            "is taken for the header, but the next row looks like a header too, or like units. "
            "Keep only the row that names the columns. If that next row is a record, move it further down"
        )


def _is_number(cell: str) -> bool:
    return looks_like_number(cell) and any(map(str.isdecimal, cell))


def read_rows(lines: Lines, layout: Layout, header: Header) -> Iterator[bytes]:
    names = header.names()
    width = len(names)
    encode = json.Encoder().encode
    cells: list[str] = []
    for cells in _records(lines, layout):
        # A short row may be the end of a file that was cut off, so it is not padded.
        if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
            raise lines.unreadable(
                f"has {len(cells)} cells, and the header at line {header.line} has {width}. "
                "Remove any title or note, and quote any cell that holds the delimiter"
            )
        # In a single column, a value may well be the same word as its heading.
        if not (width > 1 and names[-1] in cells[width - 1] and repeats_header(cells, header.headings)):
            yield encode(dict(zip(names, cells, strict=False)))
    if cells and looks_like_total(cells[:width]):
        raise lines.unreadable("ends a table whose last row is a total, not a record. Remove that row")
