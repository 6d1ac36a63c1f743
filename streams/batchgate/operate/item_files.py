"""Turns the lines of a file into items."""

from collections.abc import Callable, Iterator
from datetime import datetime, tzinfo
from difflib import get_close_matches
from typing import Any

from msgspec import DecodeError, Raw, Struct, ValidationError, defstruct, json

from batchgate.codecs import BadRecord
from batchgate.codecs.item_json import NoContent, read_item
from batchgate.errors import BatchgateError
from batchgate.files.numbers import DecimalMark, Numbers, whole_name
from batchgate.files.rows import BadLine, Line, json_lines
from batchgate.files.tables import NoHeader, Table, column_key
from batchgate.files.times import looks_like_number, parse_time
from batchgate.records.item import Item

type Addressed = tuple[int, str | None, Item]
"""A line's number, the tenant that it names, and its item."""

FIELDS = ("tenant", *Item.__struct_encode_fields__)
_EARLIEST_EPOCH_MS = 10**11
_OWN_FIELDS = "For a file with names of its own, set `[source.fields]` in the topology."
_MAX_IGNORED = 20
_decode_members = json.Decoder(dict[str, Raw]).decode


class CsvOptions(Struct, frozen=True, kw_only=True):
    delimiter: str | None = None
    decimal: DecimalMark | None = None
    time_format: str | None = None
    zone: tzinfo | None = None
    text_payload: bool = False


class _Named(Struct, gc=False):
    tenant: str | None = None


_Usual = defstruct(
    "_Usual", [(name, Raw, Raw()) for name in FIELDS[1:]], bases=(_Named,), forbid_unknown_fields=True, gc=False
)
_decode_usual = json.Decoder(_Usual).decode
_decode_named = json.Decoder(_Named).decode


def describe_ignored(name: str) -> str:
    nearest = get_close_matches(name.lower(), FIELDS, 1, 0.75)
    return f"{name!r} (did you mean {nearest[0]!r}?)" if nearest else repr(name)


def tenant_named(line: int, text: str) -> str | None:
    try:
        return _decode_named(text).tenant
    except ValidationError as problem:
        raise BadLine(line, f"a field is wrong: {problem}") from None
    except (DecodeError, RecursionError) as problem:
        raise BadLine(line, f"this is not JSON: {problem}") from None


def json_items(lines: Iterator[Line], ignored: set[str]) -> Iterator[Addressed]:
    """Adds to `ignored` the fields that no item has."""
    for number, text in json_lines(lines):
        item = _item_of(number, text.encode())
        try:
            tenant = _decode_usual(text).tenant  # type: ignore[attr-defined]
        except ValidationError:
            tenant = tenant_named(number, text)
            if len(ignored) < _MAX_IGNORED:
                ignored.update(_decode_members(text).keys() - FIELDS)
        yield number, tenant, item


def csv_items(lines: Iterator[Line], options: CsvOptions, ignored: set[str]) -> Iterator[Addressed]:
    """The columns that are no field make the payload, unless there is a `payload` column. Then they are `ignored`."""
    try:
        table = Table(lines, ["id"], options.delimiter)
    except NoHeader as problem:
        raise BatchgateError(f"{problem} {_OWN_FIELDS}") from None
    readers = _cell_readers(options, Numbers(options.decimal, table.delimiter))
    columns = {name: index for name in FIELDS if (index := table.column(name)) is not None}
    if "ref" not in columns:
        # It means nothing without a `ref`, and is a common name for a column of one's own.
        columns.pop("size", None)
    others = [
        (heading, index) for index, heading in enumerate(table.headings) if heading and index not in columns.values()
    ]
    if "payload" in columns:
        ignored.update(heading for heading, _ in others)
        others = []
    fields = [(name, index, readers.get(name)) for name, index in columns.items()]
    for number, cells in table:
        values: dict[str, Any] = {}
        for name, index, read in fields:
            if cell := cells[index] if name == "payload" else cells[index].strip():
                try:
                    values[name] = read(cell) if read else cell
                except ValueError as problem:
                    raise BadLine(number, f"column {table.headings[index]!r}: {problem}") from None
        if "id" not in values:
            raise BadLine(number, "the row has no id")
        if "payload" not in columns and "ref" not in values:
            values["payload"] = {heading: cells[index] for heading, index in others}
        elif "ref" in values:
            ignored.update(heading for heading, index in others if cells[index])
        tenant = values.pop("tenant", None)
        yield number, tenant, _item_of(number, json.encode(values))


def _item_of(number: int, text: bytes) -> Item:
    try:
        return read_item(text)
    except NoContent as problem:
        raise BadLine(number, f"{problem} {_OWN_FIELDS}") from None
    except BadRecord as problem:
        raise BadLine(number, problem) from None


def csv_events(lines: Iterator[Line], options: CsvOptions) -> Iterator[Line]:
    """Each row as a JSON object of text."""
    table = Table(lines, [], options.delimiter)
    names = ["tenant" if column_key(heading) == "tenant" else heading for heading in table.headings]
    for number, cells in table:
        yield number, json.encode({name: cell for name, cell in zip(names, cells, strict=True) if name}).decode()


def _cell_readers(options: CsvOptions, numbers: Numbers) -> dict[str, Callable[[str], object]]:
    number, integer = numbers.number, numbers.integer

    def moment(cell: str) -> datetime | int:
        if options.time_format or not looks_like_number(cell):
            return parse_time(cell, pattern=options.time_format, zone=options.zone)
        if (epoch_ms := integer(cell)) < _EARLIEST_EPOCH_MS:
            raise ValueError(f"{cell!r} is too small for epoch milliseconds. Write a time like 2027-01-31T09:30:00Z")
        return epoch_ms

    readers: dict[str, Callable[[str], object]] = {"depends_on": _ids}
    readers |= dict.fromkeys(("tenant", "id", "scope", "order_key", "unit"), whole_name)
    readers |= dict.fromkeys(("weight", "priority"), number) | dict.fromkeys(("deadline", "expires"), moment)
    readers |= dict.fromkeys(("version", "unit_size", "size"), integer)
    return readers if options.text_payload else readers | {"payload": _payload}


def _payload(cell: str) -> object:
    if not cell.lstrip().startswith(("{", "[")):
        return cell
    try:
        return json.decode(cell, type=Raw)
    except (DecodeError, RecursionError) as problem:
        raise ValueError(
            f"it starts like JSON, but {problem}. If the column holds plain text, pass --text-payload"
        ) from None


def _ids(cell: str) -> object:
    if cell[0] == "[":
        return json.decode(cell, type=list[str])
    return [name for part in cell.replace(";", ",").split(",") if (name := part.strip())]
