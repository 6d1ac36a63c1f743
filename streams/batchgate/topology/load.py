"""Reads a topology file."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from batchgate.topology.convert import convert, keys_of
from batchgate.topology.destinations import settings_type
from batchgate.topology.schema import EVERY_TENANT, BatchSettings, ClassSettings, HeavySettings, Topology


def load_topology(path: str | Path) -> Topology:
    return parse_topology(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))


def parse_topology(document: Mapping[str, Any]) -> Topology:
    tables = dict(document)
    kind = tables["destination"]["kind"]
    destination = convert(tables["destination"], settings_type(kind), "[destination]")
    tables["destination"] = {"kind": kind}
    tables["heavy"] = _nest_overrides(tables.get("heavy", {}), keys_of(HeavySettings), ())
    tables["classes"] = {
        name: _nest_overrides(table, keys_of(ClassSettings), keys_of(BatchSettings))
        for name, table in tables.get("classes", {}).items()
    }
    tenants = tables.get("tenants", {})
    tables["tenants"] = {name: tenants.get(EVERY_TENANT, {}) | table for name, table in tenants.items()}
    return replace(convert(tables, Topology, "topology"), destination=destination)


def _nest_overrides(table: Mapping[str, Any], own: tuple[str, ...], batch: tuple[str, ...]) -> dict[str, Any]:
    nested = {key: value for key, value in table.items() if key in own}
    for key in table.keys() - own:
        part = "batch" if key in batch else "destination"
        nested[part] = nested.get(part, {}) | {key: table[key]}
    return nested
