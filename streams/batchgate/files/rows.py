"""The lines of a text file and the objects of a JSON Lines file, each with its line number."""

import io
import itertools
import re
from collections.abc import Iterator
from typing import BinaryIO, Literal

from batchgate.errors import BatchgateError

type Format = Literal["csv", "jsonl"]
type Line = tuple[int, str]

MAX_LINE_CHARACTERS = 256 * 2**20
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
