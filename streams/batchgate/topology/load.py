"""Reads a topology file."""

import sys
import tomllib
import unicodedata
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

from msgspec import inspect, structs

from batchgate.errors import TopologyError
from batchgate.topology.checks import check_topology
from batchgate.topology.convert import TOP_LEVEL, UnknownKey, beside, convert, fields_of, keys_of, require_table, within
from batchgate.topology.destinations import DestinationSettings
from batchgate.topology.kafka_table import kafka_settings
from batchgate.topology.overrides import destination_type, merged, nest_overrides, shared_keys, without_endpoint
from batchgate.topology.schema import EVERY_TENANT, ClassSettings, HeavySettings, Topology
from batchgate.topology.variables import Variables

MAX_FILE_BYTES = 16 * 2**20


def load_topology(path: str | Path, *, destination: bool = True, variables: Variables | None = None) -> Topology:
    """Raises `TopologyError` for whatever is wrong.

    Producers and readers pass `destination=False`. They then need none of the destination's variables,
    and get only the destination keys that all kinds share.
    """
    try:
        folder = Path(path).absolute().parent
        return parse_topology(_read(Path(path)), folder, destination=destination, variables=variables)
    except TopologyError as problem:
        raise TopologyError(f"{path}: {problem}") from None


def parse_topology(
    document: Mapping[str, Any],
    folder: Path | None = None,
    *,
    destination: bool = True,
    variables: Variables | None = None,
) -> Topology:
    """Relative paths and Python handlers are looked for in `folder`."""
    variables = variables or Variables()
    try:
        _check_top_level(document)
        tables = variables.expand(document if destination else _without_endpoints(document))
        topology = _build(tables, folder, destination)
        check_topology(topology)
    except TopologyError as problem:
        hint = _proper_place(problem.key) if isinstance(problem, UnknownKey) else ""
        raise TopologyError(variables.hide(f"{problem}{hint}")) from None
    if destination and folder and str(folder) not in sys.path and _has_handler(topology):
        # Last, so that a file beside the topology cannot hide an installed module.
        sys.path.append(str(folder))
    return topology


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise TopologyError(f"a topology may have at most {MAX_FILE_BYTES:,} bytes")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as problem:
        raise TopologyError(f"cannot read the file: {problem.strerror}") from None
    except UnicodeDecodeError as problem:
        line = problem.object.count(b"\n", 0, problem.start) + 1
        raise TopologyError(f"line {line} is not UTF-8. Save the file as UTF-8") from None
    except tomllib.TOMLDecodeError as problem:
        # Text pasted from a page brings curly quotes and spaces that look like plain ones.
        character = problem.doc[problem.pos : problem.pos + 1]
        found = "" if character.isascii() else f". The character there is {unicodedata.name(character, 'not ASCII')}"
        raise TopologyError(f"not valid TOML: {problem}{found}") from None
    except (ValueError, RecursionError) as problem:
        raise TopologyError(f"not valid TOML: {problem}") from None


def _check_top_level(document: Mapping[str, Any]) -> None:
    for key, value in document.items():
        if key not in keys_of(Topology):
            raise UnknownKey(key, keys_of(Topology), TOP_LEVEL)
        if key != "name":
            require_table(value, f"[{key}]")
    if "name" not in document:
        raise TopologyError('`name` is missing. Write it above the first table, as in name = "invoices"')
    if "destination" not in document:
        raise TopologyError('[destination] is missing. It needs a `kind`, such as "http" with a `url`')


def _inner_tables(document: Mapping[str, Any], key: str) -> list[tuple[str, dict[str, Any], str]]:
    headers = {name: within(f"[{key}]", name) for name in document.get(key, {})}
    return [(name, require_table(document[key][name], header), header) for name, header in headers.items()]


def _without_endpoints(document: Mapping[str, Any]) -> dict[str, Any]:
    classes = _inner_tables(document, "classes")
    return dict(document) | {
        "destination": shared_keys(document["destination"]),
        "heavy": without_endpoint(document.get("heavy", {}), HeavySettings, "[heavy]"),
        "classes": {name: without_endpoint(table, ClassSettings, header) for name, table, header in classes},
    }


def _build(tables: dict[str, Any], folder: Path | None, whole_destination: bool) -> Topology:
    kind = tables["destination"].get("kind")
    settings = destination_type(kind, "[destination]") if whole_destination else DestinationSettings
    destination = convert(tables["destination"], settings, "[destination]", folder)
    tables["destination"] = {"kind": kind}
    tables["kafka"] = kafka_settings(tables.get("kafka", {}), folder)
    tables["heavy"] = nest_overrides(tables.get("heavy", {}), HeavySettings, settings, "[heavy]", folder)
    tables["classes"] = {
        name: nest_overrides(table, ClassSettings, settings, header, folder)
        for name, table, header in _inner_tables(tables, "classes")
    }
    tenants = {name: table for name, table, _ in _inner_tables(tables, "tenants")}
    # The defaults come first, so that a mistake in them is reported under their own header.
    names = sorted(tenants, key=lambda name: name != EVERY_TENANT)
    tables["tenants"] = {name: merged(tenants.get(EVERY_TENANT, {}), tenants[name]) for name in names}

    source, store = tables.get("source", {}), tables.get("store", {})
    if isinstance(source.get("start"), date):
        source["start"] = source["start"].isoformat()
    if isinstance(store.get("url"), str) and "://" not in store["url"]:
        store["url"] = beside(folder, store["url"])
    return structs.replace(convert(tables, Topology, TOP_LEVEL, folder), destination=destination)


def _has_handler(topology: Topology) -> bool:
    overrides = [topology.heavy.destination, *(settings.destination for settings in topology.classes.values())]
    return "python" in {topology.destination.kind, *(table.get("kind") for table in overrides)}


def _proper_place(key: str) -> str:
    homes = [
        f"[{table}]"
        for table, field in fields_of(Topology).items()
        if isinstance(field.type, inspect.StructType) and key in keys_of(field.type.cls)
    ]
    return f" (`{key}` is a key of {' and '.join(homes)}.)" if homes else ""
