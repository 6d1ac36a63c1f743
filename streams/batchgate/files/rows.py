"""The lines of a JSON Lines file and the rows of a CSV file, each with its line number."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator
from typing import BinaryIO, Literal

from batchgate.errors import BatchgateError

type Format = Literal["csv", "jsonl"]
type Line = tuple[int, str]

MAX_LINE_CHARACTERS = 256 * 2**20
MAX_TITLE_LINES = 20
_DELIMITERS = ",;\t|"
_SUFFIXES: dict[str, Format] = {"csv": "csv", "tsv": "csv", "jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl"}
_UNDECODED = re.compile("[\udc80-\udcff]")


class BadLine(BatchgateError):
    def __init__(self, line: int, problem: object) -> None:
        super().__init__(f"Line {line}: {str(problem).rstrip('.')}.")
        self.line = line


def read_lines(stream: BinaryIO, encoding: str = "utf-8-sig") -> Iterator[Line]:
    """Each line with its ending. The stream is left open."""
    # Undecodable bytes are kept until their line comes up, so that the message can name it.
    text = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="")
    number = 0
    try:
        while line := text.readline(MAX_LINE_CHARACTERS):
            number += 1
            if not line.isascii() and _UNDECODED.search(line):
                raise UnicodeError
            if "\0" in line:
                raise BadLine(number, "it holds a NUL character. If the file is UTF-16, pass --encoding utf-16-le")
            if len(line) == MAX_LINE_CHARACTERS:
                raise BadLine(number, f"it is longer than {MAX_LINE_CHARACTERS:,} characters")
            yield number, line
    except UnicodeError:
        raise BadLine(
            max(number, 1),
            f"this is not {encoding.removesuffix('-sig')} text. Save the file as CSV or JSON Lines in UTF-8, "
            "or pass --encoding, as in cp1252 or utf-16",
        ) from None
    finally:
        if not stream.closed:
            text.detach()


def format_of(name: str, lines: Iterator[Line]) -> tuple[Format, Iterator[Line]]:
    """By the name's suffix, or else by the first line that is not blank. Go on with the lines that this returns."""
    if known := _SUFFIXES.get(name.rpartition(".")[2].lower()):
        return known, lines
    for line in lines:
        if text := line[1].strip():
            return "jsonl" if text[0] in "{[" else "csv", itertools.chain([line], lines)
    return "jsonl", lines


def json_lines(lines: Iterator[Line]) -> Iterator[Line]:
    """The text of each object, unparsed."""
    for number, line in lines:
        # Files that were joined together have a byte-order mark at each seam.
        if text := line.strip().lstrip("\ufeff"):
            if text[0] != "{" or text[-1] != "}":
                raise BadLine(
                    number,
                    "JSON Lines needs one whole object on each line, with no comma after it. "
                    "`jq -c '.[]'` converts an array, and `jq -c .` indented objects",
                )
            yield number, text


def column_key(heading: str) -> str:
    """`Order key`, `order-key` and `orderKey` are the same column as `order_key`."""
    return re.sub(r"[\W_]+", "", heading).casefold()


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


class Table:
    """A CSV file. Its header is the first line that has one of the `expected` columns; any title above it is skipped.

    With none expected, the header is the first line that is not blank.
    """

    def __init__(self, lines: Iterator[Line], expected: Collection[str], delimiter: str | None = None) -> None:
        csv.field_size_limit(MAX_LINE_CHARACTERS)
        self._lines = lines
        self.headings: list[str] = []
        self.delimiter = delimiter or ","
        self._header_line = self._find_header({column_key(name) for name in expected}, delimiter or _DELIMITERS)
        if self._header_line and not self.headings:
            names = " or ".join(f"`{name}`" for name in expected)
            raise BadLine(self._header_line, f"this is no header with a column named {names}, and none follows it")
        named = [heading for heading in self.headings if heading]
        if repeated := [heading for heading in named if named.count(heading) > 1]:
            raise BadLine(self._header_line, f"two columns are named {repeated[0]!r}")

    def _find_header(self, keys: set[str], delimiters: str) -> int:
        """Returns its line, or else the first that is not blank."""
        first = 0
        for number, line in itertools.islice((line for line in self._lines if line[1].strip()), MAX_TITLE_LINES):
            first = first or number
            splits = {mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for mark in delimiters}
            fitting = [mark for mark, cells in splits.items() if not keys or keys & set(map(column_key, cells))]
            if fitting:
                self.delimiter = max(fitting, key=lambda mark: len(splits[mark]))
                self.headings = [cell.lstrip("\ufeff").strip() for cell in splits[self.delimiter]]
                return number
        return first

    def column(self, name: str) -> int | None:
        found = [index for index, heading in enumerate(self.headings) if column_key(heading) == column_key(name)]
        if len(found) > 1:
            raise BadLine(
                self._header_line, f"{' and '.join(repr(self.headings[i]) for i in found)} both mean `{name}`"
            )
        return found[0] if found else None

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """A cell for each heading, trimmed unless it was quoted. Blank rows and repeats of the header are left out."""
        source: list[str] = []

        def texts() -> Iterator[str]:
            for _, text in self._lines:
                source.append(text)
                yield text

        reader = csv.reader(texts(), delimiter=self.delimiter, skipinitialspace=True, strict=True)
        width = len(self.headings)
        unnamed = [index for index, heading in enumerate(self.headings) if not heading]
        least = max((index + 1 for index, heading in enumerate(self.headings) if heading), default=0)
        number = self._header_line + 1
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if cells != row and any(cells):
                    written = "".join(source)
                    cells = [cell if _quoted(cell) in written else cell.strip() for cell in row]
                source.clear()
                if any(cells) and (cells[-1:] != self.headings[-1:] or not self._is_header(cells)):
                    if len(cells) != width:
                        if len(cells) < least or any(cells[width:]):
                            raise BadLine(number, self._misfit(len(cells)))
                        cells = (cells + [""] * width)[:width]
                    if unnamed and (stray := [index for index in unnamed if cells[index]]):
                        raise BadLine(number, f"column {stray[0] + 1} has a value but no name in the header")
                    yield number, cells
                number = self._header_line + reader.line_num + 1
        except csv.Error as problem:
            raise BadLine(number, f'a quote is out of place ({problem}). Inside a quoted cell, write " twice') from None

    def _is_header(self, cells: list[str]) -> bool:
        return [cell.lstrip("\ufeff").strip() for cell in cells] == self.headings

    def _misfit(self, cells: int) -> str:
        advice = (
            f"Quote any cell that holds {self.delimiter!r}"
            if cells > len(self.headings)
            else "It may be a note, or cut short"
        )
        return f"the row has {cells} cells and the header has {len(self.headings)}. {advice}"
