"""The Avro forms of an item and an outcome. `schemas/` is generated from here.

Order matters for speed: what differs from item to item comes first, and what items share follows in one piece.
A new field goes last and has a default. A field whose meaning changes gets a new name.
"""

from typing import Any

type Definition = dict[str, Any]

_TIME = {"type": "long", "logicalType": "timestamp-millis"}


def _required(name: str, kind: object, doc: str | None = None) -> Definition:
    return {"name": name, "type": kind} | ({"doc": doc} if doc else {})


def _optional(name: str, kind: object, doc: str | None = None) -> Definition:
    return _required(name, ["null", kind], doc) | {"default": None}


def _record(name: str, *fields: Definition) -> Definition:
    return {"type": "record", "name": name, "namespace": "batchgate", "fields": list(fields)}


def split_at(definition: Definition, name: str) -> tuple[Definition, Definition]:
    """The fields before `name`, and the rest. A record is its fields back to back, so each part can stand alone."""
    fields = definition["fields"]
    at = [field["name"] for field in fields].index(name)
    return _record("Head", *fields[:at]), _record("Tail", *fields[at:])


_PAYLOAD = _optional("payload", "string", "JSON text.")
_CARRIABLE = (
    _optional("priority", "double"),
    _optional("deadline", _TIME),
    _optional("expires", _TIME),
    _optional("scope", "string"),
    _optional("depends_on", {"type": "array", "items": "string"}),
    _optional("order_key", "string"),
    _optional("unit", "string"),
    _optional("unit_size", "int"),
    _optional("ref", "string"),
    _optional("size", "long"),
)

ITEM = _record(
    "Item",
    _required("id", "string"),
    _PAYLOAD,
    _optional("version", "long"),
    _optional("class", "string"),
    _optional("weight", "double"),
    *_CARRIABLE,
)

SOURCE = _record("Source", _required("topic", "string"), _required("partition", "int"), _required("offset", "long"))

OUTCOME = _record(
    "Outcome",
    _required("source", SOURCE),
    _optional("id", "string"),
    _optional("version", "long"),
    _optional("result", "string", "JSON text."),
    _required("weight", "double"),
    _required("cost", "double"),
    _required("tenant", "string"),
    _required("status", "string", "Not an enum, so that a new status breaks no reader."),
    _optional("error", _record("Error", _required("code", "string"), _required("message", "string"))),
    _required("attempts", "int"),
    _required("lane", "string"),
    _optional("batch_id", "string"),
    _optional("deadline_met", "boolean"),
    _required("class", "string"),
    _required("generation", "long"),
    _required("redrive", "long"),
    _required("in_doubt", "boolean"),
    _required("ended_at", "long", "Epoch milliseconds."),
    _optional("omitted", "string"),
    _PAYLOAD,
    *_CARRIABLE,
)
