"""Reads arrivals from CSV or JSON Lines with named columns."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC
from random import Random

from msgspec import DecodeError, Raw, Struct, ValidationError, convert, json

from batchgate.errors import BatchgateError, TopologyError
from batchgate.files.numbers import Numbers, lost_digits
from batchgate.files.rows import BadLine, Line, format_of, json_lines
from batchgate.files.tables import NoHeader, Table, column_key
from batchgate.files.times import looks_like_number, parse_time
from batchgate.kafka.clients import MAX_RECORD_BYTES
from batchgate.operate.item_files import CsvOptions
from batchgate.records.item import MAX_NAME_LENGTH, Item
from batchgate.topology.schema import DEFAULT_CLASS, Topology
from batchgate.trial.traffic import USUAL_BYTES, Arrival, tenant_names

COLUMNS = {
    "time": ("timestamp", "at", "ts", "arrival", "arrived_at", "created_at", "datetime"),
    "tenant": (),
    "weight": ("tokens", "context_tokens", "input_tokens", "prompt_tokens"),
    "output_tokens": ("generated_tokens", "completion_tokens"),
    "bytes": ("size",),
    "payload": (),
    "class": (),
    "priority": (),
    "deadline": (),
    "slack": (),
    "scope": (),
    "order_key": (),
}
"""Each role, with the other names that it goes by."""
TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}

_EPOCHS = (1e9, 4e9)
_decode_members = json.Decoder(dict[str, Raw]).decode

type Row = tuple[int, Mapping[str, str]]


class TraceOptions(Struct, frozen=True, kw_only=True):
    columns: dict[str, str] = {}
    """For a role, the column that has it."""
    time_unit: str | None = None
    csv: CsvOptions = CsvOptions()
    tenants: int = 1
    """How many to make up, where the trace names none."""
    size: int = USUAL_BYTES
    seed: int = 0


def read_trace(
    topology: Topology, name: str, lines: Iterator[Line], options: TraceOptions, notes: list[str]
) -> Iterator[Arrival]:
    """Adds to `notes` what it took each column to be."""
    format, lines = format_of(name, lines)
    reader = _Reader(topology, options, notes)
    rows = reader.csv_rows(lines) if format == "csv" else reader.json_rows(lines)
    for number, (line, row) in enumerate(rows):
        yield reader.arrival(number, line, row)


class _Reader:
    def __init__(self, topology: Topology, options: TraceOptions, notes: list[str]) -> None:
        self._options = options
        self._notes = notes
        self._classes = {DEFAULT_CLASS, *topology.classes}
        self._number = Numbers(options.csv.decimal).number
        self._unit = TIME_UNITS.get(options.time_unit or "")
        self._made_up = tenant_names(options.tenants, Random(options.seed))
        self._roles: dict[str, str] = {}
        self._seen: set[str] = set()
        self._numeric_times: bool | None = None
        self._first_without_tenant = 0

    def _names(self, role: str) -> tuple[str, ...]:
        chosen = self._options.columns
        if role in chosen:
            return (chosen[role],)
        taken = {column_key(name) for name in chosen.values()}
        return tuple(name for name in (role, *COLUMNS[role]) if column_key(name) not in taken)

    def _learn(self, line: int, headings: Iterable[str]) -> None:
        new = [heading for heading in headings if heading and heading not in self._seen]
        if len(self._seen) > 1000:
            return
        self._seen.update(new)
        for role in COLUMNS:
            keys = {column_key(name) for name in self._names(role)}
            for heading in [heading for heading in new if column_key(heading) in keys]:
                if self._roles.setdefault(role, heading) != heading:
                    raise BadLine(
                        line,
                        f"{self._roles[role]!r} and {heading!r} could both be the {role}. Pass --column {role}=NAME",
                    )
        used = [f"{heading} as {role}" if heading != role else role for role, heading in self._roles.items()]
        unused = sorted(self._seen - set(self._roles.values()))
        note = f"Columns read: {', '.join(used)}." + (f" Not used: {', '.join(unused[:20])}." if unused else "")
        self._notes[:] = [note, *(other for other in self._notes if not other.startswith("Columns read"))]

    def _require_chosen(self) -> None:
        for role, name in self._options.columns.items():
            if role not in self._roles:
                raise TopologyError(f"The trace has no column {name!r}. It has: {', '.join(sorted(self._seen))}.")

    def csv_rows(self, lines: Iterator[Line]) -> Iterator[Row]:
        try:
            table = Table(lines, self._names("time"), self._options.csv.delimiter)
        except NoHeader as problem:
            raise BatchgateError(f"{problem} Pass --column time=NAME.") from None
        self._number = Numbers(self._options.csv.decimal, table.delimiter).number
        self._learn(1, table.headings)
        self._require_chosen()
        places = [(role, table.headings.index(heading)) for role, heading in self._roles.items()]
        for line, cells in table:
            yield line, {role: cell for role, index in places if (cell := cells[index].strip())}

    def json_rows(self, lines: Iterator[Line]) -> Iterator[Row]:
        for line, text in json_lines(lines):
            try:
                members = _decode_members(text)
                if not members.keys() <= self._seen:
                    self._learn(line, members)
                found = {role: _text(members[name]) for role, name in self._roles.items() if name in members}
            except (DecodeError, RecursionError) as problem:
                raise BadLine(line, f"this is not JSON: {problem}") from None
            yield line, {role: cell for role, cell in found.items() if cell}
        self._require_chosen()

    def arrival(self, number: int, line: int, row: Mapping[str, str]) -> Arrival:
        if "time" not in row:
            raise BadLine(line, "it has no time" + ("" if "time" in self._roles else ". Pass --column time=NAME"))
        numbers: dict[str, float] = {}
        for role in ("time", "deadline", "weight", "output_tokens", "bytes", "priority", "slack"):
            if role in row:
                try:
                    numbers[role] = self._value(role, row[role])
                except ValueError as problem:
                    raise BadLine(line, f"column {self._roles[role]!r}: {problem}") from None
        at = numbers["time"]
        slack = numbers["deadline"] - at if "deadline" in numbers else numbers.get("slack")
        if "deadline" in numbers and numbers["deadline"] < _EPOCHS[0] <= at:
            raise BadLine(line, "the deadline is no time. For seconds after the arrival, pass --column slack=NAME")
        size = int(numbers.get("bytes", len(row["payload"].encode()) if "payload" in row else self._options.size))
        if size > MAX_RECORD_BYTES // 2:
            raise BadLine(line, f"{size:,} bytes is more than a trial's limit of {MAX_RECORD_BYTES // 2:,} for an item")
        tenant = self._tenant(line, row)
        item = self._item(line, number, row, numbers)
        return Arrival(at, tenant, item, size, slack, output_tokens=int(numbers.get("output_tokens", 0)))

    def _tenant(self, line: int, row: Mapping[str, str]) -> str:
        if "tenant" not in row:
            self._first_without_tenant = self._first_without_tenant or line
        if "tenant" not in self._roles:
            return next(self._made_up)
        # In JSON Lines, the first tenant may turn up after some were made up.
        if self._first_without_tenant:
            raise BadLine(self._first_without_tenant, "the tenant is missing. Name one on every line, or on none")
        if len(row["tenant"]) > MAX_NAME_LENGTH:
            raise BadLine(line, f"the tenant must be 1 to {MAX_NAME_LENGTH} characters")
        return row["tenant"]

    def _item(self, line: int, number: int, row: Mapping[str, str], numbers: Mapping[str, float]) -> Item:
        if row.get("class", DEFAULT_CLASS) not in self._classes:
            raise BadLine(
                line, f"the topology has no class {row['class']!r}. It has: {', '.join(sorted(self._classes))}"
            )
        fields: dict[str, object] = {role: row.get(role) for role in ("class", "scope", "order_key")}
        fields |= {"id": str(number), "weight": numbers.get("weight"), "priority": numbers.get("priority")}
        try:
            return convert(fields, Item)
        except ValidationError as problem:
            raise BadLine(line, problem) from None

    def _value(self, role: str, cell: str) -> float:
        if role in ("time", "deadline"):
            return self._time(cell, is_arrival=role == "time")
        value = self._number(cell)
        if not (abs(value) if role == "priority" else value) <= 1e15 or (value < 0 and role != "priority"):
            raise ValueError(f"{cell!r} is out of range")
        return value

    def _time(self, cell: str, *, is_arrival: bool) -> float:
        csv = self._options.csv
        numeric = not csv.time_format and looks_like_number(cell)
        if is_arrival and self._numeric_times not in (None, numeric):
            raise ValueError(f"{cell!r} is not written like the times before it")
        if is_arrival:
            self._numeric_times = numeric
        if not numeric:
            # Only the gaps between times matter, so a missing zone does no harm.
            return parse_time(cell, pattern=csv.time_format, zone=csv.zone or UTC).timestamp()
        value = self._number(cell)
        if "e+" in cell.lower() and len(cell) < 13 and value >= _EPOCHS[0]:
            raise lost_digits(cell)
        if self._unit is None:
            fitting = (unit for unit in TIME_UNITS.values() if _EPOCHS[0] <= value * unit < _EPOCHS[1])
            if (unit := next(fitting, None)) is None:
                self._notes.append("Times are read as seconds. If they are not, pass --time-unit.")
            self._unit = unit or 1.0
        return value * self._unit


def _text(member: Raw) -> str:
    text = bytes(member).decode()
    return "" if text == "null" else json.decode(member, type=str).strip() if text[0] == '"' else text
