"""The rows of a CSV file, each with its line number."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator

from batchgate.files.csv_habits import DELIMITERS, declared_delimiter, looks_like_total, repeats_header
from batchgate.files.rows import MAX_LINE_CHARACTERS, BadLine, Line
from batchgate.files.times import looks_like_number

MAX_TITLE_LINES = 20
_MAX_HEADER_LINES = 50

type Row = tuple[int, list[str]]


class NoHeader(BadLine):
    """No line at the top has an expected column."""


def column_key(heading: str) -> str:
    """`Order key`, `order-key` and `orderKey` are the same column as `order_key`."""
    return re.sub(r"[\W_]+", "", heading).casefold()


def _is_total(cells: list[str]) -> bool:
    """`total` is also a fair id, so the rest must be sums."""
    if not looks_like_total(cells):
        return False
    sums = [cell for cell in cells[1:] if cell]
    return bool(sums) and all(map(looks_like_number, sums))


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


class Table:
    """A CSV file. Its header is the first line that has one of the `expected` columns; any title above it is skipped.

    With none expected, the header is the first line that is not blank.
    """

    def __init__(self, lines: Iterator[Line], expected: Collection[str], delimiter: str | None = None) -> None:
        self._lines = lines
        self.headings: list[str] = []
        self.delimiter = delimiter or ","
        self._header_end = 0
        self._header_line = self._find_header({column_key(name) for name in expected}, delimiter)
        if expected and self._header_line and not self.headings:
            names = " or ".join(f"`{name}`" for name in expected)
            raise NoHeader(self._header_line, f"this is no header with a column named {names}, and none follows it")
        named = [heading for heading in self.headings if heading]
        if repeated := [heading for heading in named if named.count(heading) > 1]:
            raise BadLine(self._header_line, f"two columns are named {repeated[0]!r}")

    def _find_header(self, keys: set[str], chosen: str | None) -> int:
        """Returns its line, or else the first that is not blank."""
        first, declared = 0, None
        for _ in range(MAX_TITLE_LINES):
            number, line = next((line for line in self._lines if line[1].strip()), (0, ""))
            if not line:
                break
            first = first or number
            if number == first and (declared := declared_delimiter(line)):
                continue
            # Programs write `sep=,` from habit, so the header has the last word.
            splits = {mark: self._peek_record(line, mark) for mark in chosen or (declared or "") + DELIMITERS}
            fitting = [mark for mark, (cells, _) in splits.items() if not keys or keys & set(map(column_key, cells))]
            if fitting:
                self.delimiter = max(fitting, key=lambda mark: len(splits[mark][0]))
                cells, more_lines = splits[self.delimiter]
                self.headings = [cell.lstrip("\ufeff").strip() for cell in cells]
                self._lines = itertools.islice(self._lines, more_lines, None)
                self._header_end = number + more_lines
                return number
        return first

    def _peek_record(self, line: str, delimiter: str) -> tuple[list[str], int]:
        """The cells that begin on this line, and how many more lines they take. A quoted heading may hold a break."""
        taken: list[Line] = []

        def texts() -> Iterator[str]:
            yield line
            for later in itertools.islice(self._lines, _MAX_HEADER_LINES):
                taken.append(later)
                yield later[1]

        cells = next(csv.reader(texts(), delimiter=delimiter, skipinitialspace=True))
        if taken:
            self._lines = itertools.chain(taken, self._lines)
        return cells, len(taken)

    def column(self, name: str) -> int | None:
        found = [index for index, heading in enumerate(self.headings) if column_key(heading) == column_key(name)]
        if len(found) > 1:
            raise BadLine(
                self._header_line, f"{' and '.join(repr(self.headings[i]) for i in found)} both mean `{name}`"
            )
        return found[0] if found else None

    def __iter__(self) -> Iterator[Row]:
        """A cell for each heading, trimmed unless it was quoted. Blank rows and repeats of the header are left out."""
        total = None
        for row in self._rows():
            if total:
                yield total
            # Only the next row shows whether it is a record. From a pipe it must not have been sent by then.
            total = row if _is_total(row[1]) else None
            if not total:
                yield row
        if total:
            raise BadLine(total[0], "the last row is a total, not a record. Remove it")

    def _rows(self) -> Iterator[Row]:
        source: list[str] = []

        def texts() -> Iterator[str]:
            size = 0
            for _, text in self._lines:
                size = len(text) + (size if source else 0)
                if size > MAX_LINE_CHARACTERS:
                    raise csv.Error(f"the row is longer than {MAX_LINE_CHARACTERS:,} characters")
                source.append(text)
                yield text

        reader = csv.reader(texts(), delimiter=self.delimiter, skipinitialspace=True, strict=True)
        width = len(self.headings)
        unnamed = [index for index, heading in enumerate(self.headings) if not heading]
        least = max((index + 1 for index, heading in enumerate(self.headings) if heading), default=0)
        number = self._header_end + 1
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if cells != row and any(cells):
                    written = "".join(source)
                    cells = [cell if _quoted(cell) in written else cell.strip() for cell in row]
                source.clear()
                if any(cells) and not (self.headings[0] in cells[0] and repeats_header(cells, self.headings)):
                    if len(cells) != width:
                        if len(cells) < least or any(cells[width:]):
                            raise BadLine(number, self._misfit(len(cells)))
                        cells = (cells + [""] * width)[:width]
                    if unnamed and (stray := [index for index in unnamed if cells[index]]):
                        raise BadLine(number, f"column {stray[0] + 1} has a value but no name in the header")
                    yield number, cells
                number = self._header_end + reader.line_num + 1
        except csv.Error as problem:
            raise BadLine(number, f'a quote is out of place ({problem}). Inside a quoted cell, write " twice') from None

    def _misfit(self, cells: int) -> str:
        advice = (
            f"Quote any cell that holds {self.delimiter!r}"
            if cells > len(self.headings)
            else "It may be a note, or cut short"
        )
        return f"the row has {cells} cells and the header has {len(self.headings)}. {advice}"
