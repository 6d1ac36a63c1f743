"""Turns a TOML table into its settings, with errors that name the table and the key."""

import difflib
import math
import re
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, inspect

from batchgate.errors import TopologyError
from batchgate.topology.units import Duration, LocalPath, Rate, Size

TOP_LEVEL = "top level"

_WAITS_THAT_CANNOT_BE_ZERO = {"timeout", "target_latency", "deadline"}
_TYPE_NAMES = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


class UnknownKey(TopologyError):
    def __init__(self, key: str, valid: Collection[str], where: str) -> None:
        self.key = key
        super().__init__(f"{where}: unknown key `{key}`. Did you mean `{nearest(key, valid)}`?")


def nearest(word: str, valid: Collection[str]) -> str:
    return difflib.get_close_matches(word.lower(), valid, n=1, cutoff=0)[0]


def keys_of(kind: type[Struct]) -> tuple[str, ...]:
    return kind.__struct_encode_fields__


@cache
def fields_of(kind: type[Struct]) -> dict[str, inspect.Field]:
    info = inspect.type_info(kind)
    assert isinstance(info, inspect.StructType)
    return {field.encode_name: field for field in info.fields}


def table_of(settings: Struct) -> dict[str, Any]:
    return dict(zip(keys_of(type(settings)), msgspec.structs.astuple(settings), strict=True))


def without_none(expected: inspect.Type) -> inspect.Type:
    if isinstance(expected, inspect.Metadata):
        return without_none(expected.type)
    if isinstance(expected, inspect.UnionType) and len(expected.types) == 2 and expected.includes_none:
        return without_none(next(each for each in expected.types if not isinstance(each, inspect.NoneType)))
    return expected


def within(where: str, key: str) -> str:
    """The header of a table inside another."""
    name = key if re.fullmatch(r"[\w-]+", key, re.ASCII) else msgspec.json.encode(key).decode()
    return f"[{name}]" if where == TOP_LEVEL else f"{where.removesuffix(']')}.{name}]"


def require_table(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise TopologyError(f"{where} must be a table, with the header {where} in single brackets above its keys")
    return dict(value)


def beside(folder: Path | None, path: str) -> str:
    return str((folder or Path()) / Path(path).expanduser()) if path else path


def convert[T: Struct](table: Mapping[str, Any], kind: type[T], where: str, folder: Path | None = None) -> T:
    values = convert_values(table, kind, where, folder)
    for key, field in fields_of(kind).items():
        if field.required and key not in values:
            raise TopologyError(f"{where}: `{key}` is missing")
    try:
        # Not strict, because a number that comes from ${VAR} is text.
        settings = msgspec.convert(values, kind, strict=False, dec_hook=_parse_unit)
    except msgspec.ValidationError as problem:
        raise TopologyError(_reworded(str(problem), where)) from None
    for key, value in table_of(settings).items():
        if isinstance(value, float) and not math.isfinite(value) and key in values:
            raise TopologyError(f"{where} {key}: must be a finite number")
        if value == 0 and key in values and (isinstance(value, Size) or key in _WAITS_THAT_CANNOT_BE_ZERO):
            raise TopologyError(f"{where} {key}: must be more than zero")
    return settings


def override[T: Struct](base: T, changes: Mapping[str, Any], where: str) -> T:
    return convert(table_of(base) | dict(changes), type(base), where) if changes else base


def convert_values(table: Mapping[str, Any], kind: type[Struct], where: str, folder: Path | None) -> dict[str, Any]:
    """Checks the keys of a table that may be incomplete, and converts the tables and paths in it."""
    fields = fields_of(kind)
    for key in table:
        if key not in fields:
            raise UnknownKey(key, fields, where)
    return {key: _inner(value, fields[key].type, where, key, folder) for key, value in table.items()}


def _inner(value: Any, expected: inspect.Type, where: str, key: str, folder: Path | None) -> Any:
    """msgspec's own paths leave out the keys of dictionaries, so inner tables are converted first."""
    if value is None or isinstance(value, Struct):
        return value
    match without_none(expected):
        case inspect.StructType(cls=kind):
            return convert(require_table(value, within(where, key)), kind, within(where, key), folder)
        case inspect.DictType(value_type=each):
            table = require_table(value, within(where, key))
            return {name: _inner(part, each, within(where, key), name, folder) for name, part in table.items()}
        case inspect.CollectionType(item_type=each) if isinstance(value, list):
            return [_inner(part, each, where, key, folder) for part in value]
        case inspect.CustomType(cls=kind) if kind is LocalPath and isinstance(value, str):
            return beside(folder, value)
        case inspect.IntType() if isinstance(value, float | str) and "." in str(value):
            raise TopologyError(f"{where} {key}: must be a whole number with no point, as in 1000")
        case inspect.LiteralType(values=choices) if value not in choices:
            raise TopologyError(f"{where} {key}: {value!r} is not one of {', '.join(map(str, choices))}")
    return value


def _parse_unit(kind: type[Duration | Size | Rate | LocalPath], value: object) -> object:
    return value if isinstance(value, kind) else kind.parse(value)


def _reworded(message: str, where: str) -> str:
    cause, _, path = message.partition(" - at `$.")
    key = path.removesuffix("`").replace("[...]", "")
    if cause.startswith("Expected `str` matching regex") and key == "name":
        cause = "must start with a letter or digit, and hold only ASCII letters, digits, dots, dashes and underscores"
    elif cause.startswith("Expected `"):
        words = re.sub(r"`(\w+)(?: \| null)?`", lambda name: _TYPE_NAMES.get(name[1], name[0]), cause)
        cause = words.replace("Expected", "expected", 1)
    return f"{where} {key}".removeprefix(TOP_LEVEL).strip() + f": {cause}"
