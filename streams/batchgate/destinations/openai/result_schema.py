"""The user's schema of one result, and the schema of a whole reply that is built from it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jsonschema_rs
import msgspec
from msgspec import json

from batchgate.errors import TopologyError

_NAME = "batchgate_result"
_DEFINITIONS = ("$defs", "definitions")
REFERENCE = {"$ref": f"#/$defs/{_NAME}"}


class ResultSchema:
    def __init__(self, table: dict[str, Any] | None, file: str | None) -> None:
        self.text = json.encode(table if file is None else _read(Path(file))).decode()
        try:
            self._validator = jsonschema_rs.validator_for(json.decode(self.text), retriever=_refuse_to_fetch)
        except (ValueError, jsonschema_rs.ReferencingError) as problem:
            reason = str(problem).splitlines()[0]
            raise TopologyError(f"[destination] `schema` is not a usable JSON Schema: {reason}") from None

        # References count from the root, and the user's root is about to become a definition.
        own = json.decode(self.text)
        nodes = list(_objects(own))
        for node in nodes:
            target = node.get("$ref")
            moves = isinstance(target, str) and (target == "#" or target.startswith("#/"))
            if moves and f"{target}/".split("/")[1] not in _DEFINITIONS:
                node["$ref"] = f"{REFERENCE['$ref']}{node['$ref'][1:]}"
        self.is_strict = all(_is_closed(node) for node in nodes if _describes_object(node))
        """OpenAI enforces only schemas whose objects are all closed, and refuses to be asked to enforce others."""
        self._definitions = {key: own.pop(key) for key in _DEFINITIONS if key in own}
        result = {key: value for key, value in own.items() if key not in {"$schema", "$id"}}
        self._definitions["$defs"] = self._definitions.get("$defs", {}) | {_NAME: result}

    def for_keys(self, keys: Sequence[str]) -> dict[str, object]:
        properties = dict.fromkeys(keys, REFERENCE)
        closed = {"type": "object", "properties": properties, "required": keys, "additionalProperties": False}
        return closed | self._definitions

    def fault(self, result: object) -> str | None:
        for problem in self._validator.iter_errors(result):
            return f"{problem.message} (at /{'/'.join(map(str, problem.instance_path))})"
        return None


def _read(path: Path) -> dict[str, Any]:
    try:
        return json.decode(path.read_text(encoding="utf-8-sig"), type=dict[str, Any])
    except (OSError, UnicodeError, msgspec.DecodeError) as problem:
        raise TopologyError(f"[destination] `schema_file`: {path} must be a JSON object in UTF-8: {problem}") from None


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError("the model's server could not follow it, so put it under `$defs`")


def _objects(value: object) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for child in value:
            yield from _objects(child)


def _describes_object(node: dict[str, Any]) -> bool:
    kind = node.get("type")
    return kind == "object" or (isinstance(kind, list) and "object" in kind)


def _is_closed(node: dict[str, Any]) -> bool:
    return node.get("additionalProperties") is False and set(node.get("required", ())) == set(
        node.get("properties", ())
    )
