"""Builds the upsert from the topology's columns and the table's own definition. Items are only ever parameters."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from batchgate.topology.postgres import ITEM_SOURCES, PostgresSettings

type Shape = Literal["items", "jsonl", "csv"]

OFFSET_BITS = 48
"""A position is a record's offset, below a tag of its log. Offsets of different logs say nothing about age."""
FOREIGN_ROW = "The row with this key belongs to another tenant."

# An explicit cast to varchar(n), or to a domain over it, cuts a value silently. So values are cast to the bare
# base type, and the insert itself then checks lengths and domains.
DESCRIBE = """
WITH RECURSIVE column_types AS (
    SELECT attrelid, attnum, attname, attnotnull AS required, atttypid AS type_id
    FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
  UNION ALL
    SELECT attrelid, attnum, attname, required OR typnotnull, typbasetype
    FROM column_types JOIN pg_type ON oid = type_id WHERE typtype = 'd'
)
SELECT attrelid::regclass::text AS table, attname::text AS name, format_type(type_id, -1) AS type,
       typcategory::text AS category, required,
       EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype = 'p' AND attnum = ANY (conkey))
           AS in_key
FROM column_types JOIN pg_type ON oid = type_id WHERE typtype <> 'd' ORDER BY attnum
"""

_SHARED = "$1::text AS tenant, $2::text AS class, $3::text AS scope"
_FROM_ITEMS = f"""SELECT {_SHARED}, 1::bigint AS row, *
    FROM unnest($4::text[], $5::bigint[], $6::bigint[], $7::jsonb[])
    WITH ORDINALITY AS u(id, version, position, doc, n)"""
_FROM_FILE = f"""SELECT {_SHARED}, $4::text AS id, $5::bigint AS version, $6::bigint AS position,
    $8::bigint + n - 1 AS row, * FROM jsonb_array_elements($7::jsonb) WITH ORDINALITY AS u(doc, n)"""


class Column(Struct, frozen=True):
    table: str
    name: str
    type: str
    category: str
    required: bool
    in_key: bool


class TableMismatch(Exception):
    """The topology and the table disagree, which only an operator can mend."""


class Upsert:
    def __init__(self, settings: PostgresSettings, described: Mapping[str, Column]) -> None:
        self._settings = settings
        self._columns = described
        self.key = settings.key or tuple(name for name, column in described.items() if column.in_key)
        self._check()
        self._aliases = {name: f"c{number}" for number, name in enumerate(settings.columns)}
        self.statements: dict[Shape, str] = {shape: self._statement(shape) for shape in ("items", "jsonl", "csv")}

    def _check(self) -> None:
        settings, columns, table = self._settings, self._columns, self._settings.table
        if not columns:
            raise TableMismatch(f"The table {table} does not exist.")
        if unknown := [name for name in settings.columns if name not in columns]:
            raise TableMismatch(f"The table {table} has no column {unknown[0]!r}. It has: {', '.join(columns)}.")
        if not self.key or not set(self.key) <= settings.columns.keys():
            raise TableMismatch(f"`columns` must fill the primary key of {table}, or `key` must name a unique index.")
        for name, source in settings.columns.items():
            if name in self.key and not columns[name].required:
                raise TableMismatch(f"The key column {name!r} must be NOT NULL, or a repeat would add a second row.")
            if source == "position" and columns[name].type != "bigint":
                raise TableMismatch(f"The column {name!r} holds `position`, so it must be a bigint.")
            if source in ("version", "row") and name not in self.key and columns[name].category != "N":
                raise TableMismatch(f"The column {name!r} holds `{source}`, so it must be a number.")

    def _statement(self, shape: Shape) -> str:
        settings, aliases = self._settings, self._aliases
        values = ", ".join(f"{self._value(name, shape)} AS {alias}" for name, alias in aliases.items())
        key = ", ".join(aliases[name] for name in self.key)
        # One statement cannot change a row twice, so each key keeps the row that would have won one at a time.
        winner = "n" if settings.existing == "keep" else "n DESC"
        if settings.existing == "replace_older" and settings.versioned_by:
            winner = f"{aliases[settings.versioned_by]} DESC NULLS LAST, {winner}"
        returned = ", ".join(f"{_name(name)} AS {aliases[name]}" for name in self.key)
        answer = f"n FROM incoming JOIN written USING ({key})" if shape == "items" else "count(*) FROM written"
        # Every writer takes its row locks in key order, which rules out deadlocks between them.
        return f"""
            WITH incoming AS (
                SELECT DISTINCT ON ({key}) *
                FROM (SELECT n, {values} FROM ({_FROM_ITEMS if shape == "items" else _FROM_FILE}) AS s) AS typed
                ORDER BY {key}, {winner}
            ), written AS (
                INSERT INTO {self._columns[self.key[0]].table} AS old_row ({", ".join(map(_name, aliases))})
                SELECT {", ".join(aliases.values())} FROM incoming ORDER BY {key}
                ON CONFLICT ({", ".join(map(_name, self.key))}) {self._on_conflict()}
                RETURNING {returned}
            )
            SELECT {answer}"""

    def _value(self, name: str, shape: Shape) -> str:
        source, column = self._settings.columns[name], self._columns[name]
        is_json = column.type in ("json", "jsonb")
        if source in ITEM_SOURCES:
            return f"to_jsonb(s.{source})::{column.type}" if is_json else f"s.{source}::text::{column.type}"
        field = source.removeprefix("payload").removeprefix(".")
        if shape == "csv" and field:
            cell = f"s.doc ->> {_text(field)}"
            return f"({cell})::{column.type}" if column.category == "S" else f"NULLIF({cell}, '')::{column.type}"
        path = f"ARRAY[{', '.join(map(_text, field.split('.') if field else []))}]::text[]"
        if is_json:
            return f"(s.doc #> {path})::{column.type}"
        if column.category in ("A", "C"):
            return f"(SELECT v FROM jsonb_to_record(jsonb_build_object('v', s.doc #> {path})) AS r(v {column.type}))"
        return f"(s.doc #>> {path})::{column.type}"

    def _on_conflict(self) -> str:
        settings = self._settings
        changes = [f"{_name(name)} = excluded.{_name(name)}" for name in settings.columns if name not in self.key]
        if settings.existing == "keep" or not changes:
            return "DO NOTHING"
        allowed = self._is_not_older() if settings.existing == "replace_older" else "true"
        if (tenant := settings.column_of("tenant")) and tenant not in self.key:
            # Plain SQL cannot raise, so a cast that must fail does it. It names a column, or the planner would fold it.
            old, new = _both(tenant)
            refuse = f"({_text(FOREIGN_ROW)} || left({new}::text, 0))::boolean"
            allowed = f"CASE WHEN {old} <> {new} THEN {refuse} ELSE {allowed} END"
        return f"DO UPDATE SET {', '.join(changes)} WHERE {allowed}"

    def _is_not_older(self) -> str:
        """Compares the version, then the position, then the row's number in its file."""
        settings, condition = self._settings, "true"
        if position := settings.column_of("position"):
            if row := settings.column_of("row"):
                old, new = _both(row)
                condition = f"coalesce({new} >= {old}, true)"
            old, new = _both(position)
            later = f"coalesce({new} > {old} OR {new} >> {OFFSET_BITS} <> {old} >> {OFFSET_BITS}, true)"
            condition = f"CASE WHEN {new} = {old} THEN {condition} ELSE {later} END"
        if settings.versioned_by:
            old, new = _both(settings.versioned_by)
            higher = f"coalesce({new} > {old}, {old} IS NULL)"
            condition = f"CASE WHEN {new} IS DISTINCT FROM {old} THEN {higher} ELSE {condition} END"
        return condition


def _both(column: str) -> tuple[str, str]:
    return f"old_row.{_name(column)}", f"excluded.{_name(column)}"


def _name(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def _text(literal: str) -> str:
    return "E'" + literal.replace("\\", "\\\\").replace("'", "''") + "'"
