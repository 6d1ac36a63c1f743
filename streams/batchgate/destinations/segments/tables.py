"""The rows of a CSV file, as JSON objects."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct, json

from batchgate.destinations.segments.lines import Lines

_DELIMITERS = ",;\t|"
_SAMPLE_LINES = 50
_SAMPLE_BYTES = 2**18
_DECLARED_DELIMITER = re.compile(r"sep=([^\w\s\"]|\t)\s*\Z")
_TOTAL = re.compile(r"\s*(grand )?totals?:?\s*", re.IGNORECASE)

# The module's own limit is 128 KiB. `Lines` bounds a record by the segment's size.
csv.field_size_limit(2**31 - 1)


class Layout(Struct, frozen=True, array_like=True):
    delimiter: str
    wide: bool
    """Whether rows have several cells, in which case a row with one cell above the header is a title."""
    spaced: bool = False
    """Whether a space follows every delimiter, and so is no part of the next cell."""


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
    if sample and (declared := _DECLARED_DELIMITER.match(sample[0])):
        return Layout(declared[1], wide=True)

    def agreement(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(row) for row in csv.reader(sample, delimiter=delimiter))
        wide_rows = widths.total() - widths.pop(1, 0)
        agreed = max(((count, width) for width, count in widths.items()), default=(0, 0))
        header_is_wide = bool(sample) and delimiter in sample[0]
        return agreed if header_is_wide or wide_rows * 3 > len(sample) else (0, 0)

    delimiter = max(_DELIMITERS, key=agreement)
    later_cells = [cell for row in csv.reader(sample, delimiter=delimiter) for cell in row[1:] if cell]
    spaced = all(cell.startswith(" ") for cell in later_cells)
    return Layout(delimiter, wide=agreement(delimiter) != (0, 0), spaced=spaced and bool(later_cells))


def _records(lines: Lines, layout: Layout) -> Iterator[list[str]]:
    try:
        for cells in csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=layout.spaced, strict=True):
            lines.record_start = lines.offset
            if cells and (cells[0].strip() or any(map(str.strip, cells))):
                yield cells
    except csv.Error as problem:
        raise lines.unreadable(f"is not valid CSV: {problem}. Look for a stray or unclosed quote") from None


def read_header(lines: Lines, layout: Layout) -> list[str]:
    """Leaves `lines` at the header's end. A column with no name is called `column_N`."""
    for cells in _records(lines, layout):
        names = [cell.strip() for cell in cells]
        if layout.wide and sum(map(bool, names)) < 2 and not (len(names) == 2 and names[1]):
            continue
        while not names[-1]:
            names.pop()
        names = [name or f"column_{number}" for number, name in enumerate(names, 1)]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise lines.unreadable(f"is the header, and names the column {repeated[0]!r} twice")
        return names
    if lines.number and layout.wide:
        raise lines.unreadable("is the last, and no header came before it")
    return []


def read_rows(lines: Lines, layout: Layout, header: list[str]) -> Iterator[bytes]:
    width = len(header)
    encode = json.Encoder().encode
    cells: list[str] = []
    for cells in _records(lines, layout):
        # A short row may be the end of a file that was cut off, so it is not padded.
        if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
            raise lines.unreadable(f"has {len(cells)} cells, and the header has {width}")
        yield encode(dict(zip(header, cells, strict=False)))
    if cells and _TOTAL.fullmatch(cells[0]) and not all(cells[:width]):
        raise lines.unreadable("ends a table whose last row is a total, not a record. Remove that row")
