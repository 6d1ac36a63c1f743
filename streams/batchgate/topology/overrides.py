"""Tables that inherit from others: the heavy lane, classes and tenants."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from batchgate.errors import TopologyError
from batchgate.topology.convert import UnknownKey, convert_values, keys_of, require_table, within
from batchgate.topology.destinations import DestinationSettings, settings_type
from batchgate.topology.schema import BatchSettings, ClassSettings

_SHARED_KEYS = frozenset(keys_of(DestinationSettings))


def nest_overrides(
    table: Mapping[str, Any], own: type[Struct], destination: type[DestinationSettings], where: str, folder: Path | None
) -> dict[str, Any]:
    """Moves the `[batch]` and `[destination]` keys that stand directly in a table into its inner tables."""
    inner = require_table(table.get("destination", {}), within(where, "destination"))
    parts: dict[str, type[Struct]] = {"batch": BatchSettings} if own is ClassSettings else {}
    kind = table.get("kind", inner.get("kind"))
    parts["destination"] = destination if kind is None else destination_type(kind, where)
    homes = {key: part for part in reversed(parts) for key in keys_of(parts[part])}
    nested = {key: value for key, value in table.items() if key in keys_of(own)}
    for part in parts:
        nested[part] = require_table(table.get(part, {}), within(where, part))
    for key in (key for key in table if key not in keys_of(own)):
        if key not in homes:
            raise UnknownKey(key, [*keys_of(own), *homes], where)
        if key in nested[homes[key]]:
            raise TopologyError(f"{where}: `{key}` is set here and in {within(where, homes[key])}. Remove one")
        nested[homes[key]][key] = table[key]
    return nested | {part: convert_values(nested[part], settings, where, folder) for part, settings in parts.items()}


def destination_type(kind: object, where: str) -> type[DestinationSettings]:
    if not isinstance(kind, str):
        raise TopologyError(f'{where}: `kind` is missing, or is not text such as "http" or "python"')
    return settings_type(kind)


def merged(defaults: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    tables = (key for key in own if isinstance(own[key], Mapping) and isinstance(defaults.get(key), Mapping))
    return {**defaults, **own} | {key: merged(defaults[key], own[key]) for key in tables}


def shared_keys(destination: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in destination.items() if key in _SHARED_KEYS}


def without_endpoint(table: Mapping[str, Any], own: type[Struct], where: str) -> dict[str, Any]:
    """Leaves out the overrides that belong to one kind of destination, which is where its secrets are."""
    kept = {*keys_of(own), *keys_of(BatchSettings), *_SHARED_KEYS} - {"kind"}
    inner = shared_keys(require_table(table.get("destination", {}), within(where, "destination")))
    inner.pop("kind", None)
    return {key: value for key, value in table.items() if key in kept} | {"destination": inner}
