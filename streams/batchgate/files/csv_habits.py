"""What spreadsheets and people put in a CSV file beside its records.

Stored files and the files of `send` are judged alike by these. Each finds its header in its own way, since only `send`
knows a column's name to look for.
"""

import csv
import re
from collections.abc import Sequence

DELIMITERS = ",;\t|"

_DECLARED_DELIMITER = re.compile(r"sep=([^\w\s\"]|\t)\s*\Z")
_TOTAL = re.compile(r"\s*(grand )?totals?:?\s*", re.IGNORECASE)

# The limit is the whole process's, and 128 KiB by default. Each reader bounds its own lines.
csv.field_size_limit(2**31 - 1)


def declared_delimiter(line: str) -> str | None:
    """Excel takes it from a first line such as `sep=;`."""
    declared = _DECLARED_DELIMITER.match(line)
    return declared[1] if declared else None


def repeats_header(cells: Sequence[str], headings: Sequence[str]) -> bool:
    """Files that were joined together have the header, and perhaps a byte-order mark, at each seam."""
    if len(cells) < len(headings):
        return False
    # After a mark, the quotes of the first cell are not taken for quotes.
    first = cells[0][1:].strip().strip('"') if cells[0].startswith("\ufeff") else cells[0]
    names = [first.strip(), *(cell.strip() for cell in cells[1:])]
    return names[: len(headings)] == list(headings) and not any(names[len(headings) :])


def looks_like_total(cells: Sequence[str]) -> bool:
    """It means something only of a table's last row."""
    return _TOTAL.fullmatch(cells[0]) is not None and not all(cells)
