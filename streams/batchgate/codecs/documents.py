"""Generates `schemas/` from the records' own types: `python -m batchgate.codecs.documents schemas`."""

import ast
import inspect
import sys
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Any

from msgspec import UNSET, Struct, defstruct, json

from batchgate.codecs import avro_schemas
from batchgate.records.control import Cancel, Reprioritise
from batchgate.records.events import BatchEvent, Summary
from batchgate.records.item import Item
from batchgate.records.outcome import Outcome
from batchgate.topology.source import Format

type Document = dict[str, Any]

_DIALECT = "http://json-schema.org/draft-07/schema#"


def item_schema(format: Format) -> Document:
    if format == "avro":
        return avro_schemas.ITEM
    schema = _json_schema(Item)
    schema["properties"]["payload"] = {"description": "Any JSON. Left out when `ref` stands in for it."}
    given: Document = {
        name: {"required": [name], "properties": {name: {"not": {"type": "null"}}}} for name in schema["properties"]
    }
    by_reference = given["ref"] | {"properties": given["ref"]["properties"] | {"payload": {"type": "null"}}}
    inline = {"required": ["payload"], "not": given["ref"]}
    whole_unit = {"if": given["unit"], "then": given["unit_size"], "else": {"not": given["unit_size"]}}
    return schema | {"oneOf": [inline, by_reference]} | whole_unit


def outcome_schema(format: Format) -> Document:
    return avro_schemas.OUTCOME if format == "avro" else _json_schema(Outcome)


def documents() -> dict[str, Document]:
    return {
        "item.avsc": item_schema("avro"),
        "outcome.avsc": outcome_schema("avro"),
        "item.schema.json": item_schema("json"),
        "outcome.schema.json": outcome_schema("json"),
        "event.schema.json": _json_schema(BatchEvent, Summary),
        "command.schema.json": _json_schema(Cancel, Reprioritise),
        "asyncapi.json": _asyncapi(),
    }


def rendered(document: Document) -> bytes:
    return json.format(json.encode(document)) + b"\n"


def _json_schema(*kinds: type[Struct]) -> Document:
    _, definitions = json.schema_components([_describable(kind) for kind in kinds], ref_template="#/definitions/{name}")
    for kind in kinds:
        properties = definitions[kind.__name__]["properties"]
        for name, description in _field_descriptions(kind).items():
            properties[name.rstrip("_")]["description"] = description
    roots = [definitions.pop(kind.__name__) for kind in kinds]
    root = roots[0] if len(roots) == 1 else {"oneOf": roots}
    return {"$schema": _DIALECT} | root | ({"definitions": definitions} if definitions else {})


def _describable(kind: type[Struct]) -> type[Struct]:
    """A raw payload's default is no bytes at all, which JSON cannot spell."""
    if kind is not Item:
        return kind
    return defstruct("Item", [("payload", Any, UNSET)], bases=(Item,), namespace={"__doc__": Item.__doc__})


def _field_descriptions(kind: type) -> dict[str, str]:
    descriptions = {}
    (definition,) = ast.parse(inspect.getsource(kind)).body
    for statement, following in pairwise(ast.iter_child_nodes(definition)):
        match statement, following:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                descriptions[name] = text
    return descriptions


def _asyncapi() -> Document:
    tenant = {"kafka": {"key": {"type": "string", "description": "The tenant, in UTF-8. Partition by murmur2."}}}
    trace = {"type": "object", "properties": {name: {"type": "string"} for name in ("traceparent", "tracestate")}}

    def in_json(name: str) -> Document:
        payload = {
            "schemaFormat": "application/schema+json;version=draft-07",
            "schema": {"$ref": f"./{name}.schema.json"},
        }
        return {name: {"contentType": "application/json", "payload": payload, "bindings": tenant}}

    def in_both(name: str) -> Document:
        payload = {
            "schemaFormat": "application/vnd.apache.avro+json;version=1.9.0",
            "schema": {"$ref": f"./{name}.avsc"},
        }
        avro = {"contentType": "avro/binary", "payload": payload, "bindings": tenant}
        return {key: message | {"headers": trace} for key, message in (in_json(name) | {f"{name}Avro": avro}).items()}

    original = {"original": {"summary": "The source record's key, value and headers, with batchgate.* headers added."}}
    channels = {
        "items": ("receive", "What producers publish.", in_both("item")),
        "control": ("receive", "Commands, in the partition of the tenant's items.", in_json("command")),
        "outcomes": ("send", "Exactly one for each item, if read with read_committed.", in_both("outcome")),
        "batches": ("send", "One event for each call, and summaries of items that had none.", in_json("event")),
        "dead": ("send", "Items that ended failed, rejected, uncertain or skipped.", original),
    }
    return {
        "asyncapi": "3.1.0",
        "info": {"title": "batchgate", "version": version("batchgate")},
        "channels": {
            name: {
                "address": f"{{name}}.{name}",
                "description": description,
                "parameters": {"name": {"description": "The topology's name."}},
                "messages": messages,
            }
            for name, (_, description, messages) in channels.items()
        },
        "operations": {
            f"{action}{name.title()}": {"action": action, "channel": {"$ref": f"#/channels/{name}"}}
            for name, (action, _, _) in channels.items()
        },
    }


if __name__ == "__main__":
    for file_name, content in documents().items():
        (Path(sys.argv[1]) / file_name).write_bytes(rendered(content))
