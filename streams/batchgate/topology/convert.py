"""Turns a TOML table into its settings, with errors that name the key."""

import difflib
import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from batchgate.errors import TopologyError
from batchgate.topology.units import Duration, Rate, Size


def _parse_unit(kind: type[Duration | Size | Rate], value: object) -> object:
    return value if isinstance(value, kind) else kind.parse(value)


def keys_of(kind: type[Struct]) -> tuple[str, ...]:
    return kind.__struct_encode_fields__


def convert[T: Struct](table: Mapping[str, Any], kind: type[T], where: str) -> T:
    try:
        # Not strict, because a number that comes from ${VAR} is text.
        return msgspec.convert(table, kind, strict=False, dec_hook=_parse_unit)
    except msgspec.ValidationError as problem:
        unknown = re.fullmatch(r"Object contains unknown field `(.*)`", str(problem))
        if unknown:
            nearest = difflib.get_close_matches(unknown[1], keys_of(kind), n=1, cutoff=0)
            raise TopologyError(f"{where}: unknown key `{unknown[1]}`. Did you mean `{nearest[0]}`?") from None
        raise TopologyError(f"{where}: {problem}") from None


def override[T: Struct](base: T, changes: Mapping[str, Any], where: str) -> T:
    return convert(msgspec.structs.asdict(base) | dict(changes), type(base), where) if changes else base
