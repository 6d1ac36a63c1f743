"""Confluent Schema Registry, through confluent-kafka's client. An outage is never a record's fault."""

import time
import uuid
from collections.abc import Callable
from typing import Any

from msgspec import DecodeError, json

from batchgate.codecs.avro import AvroSchema
from batchgate.codecs.problems import BadRecord, RegistryUnavailable
from batchgate.errors import TopologyError
from batchgate.topology.source import Format, RegistrySettings

_SCHEMA_NOT_FOUND = 40403
_MAX_REMEMBERED = 1000
_MAX_REFERENCES = 100
_REST_AFTER_FAILURE = 1.0
_TRUST_IN_A_REFUSAL = 10.0
"""Seconds. Short, so that a redrive after the schema has been restored finds it."""
# Calls are made from the polling thread, which must not be away for long. The caller repeats them.
_DEFAULTS = {"timeout": 2, "max.retries": 0}


class Registry:
    def __init__(self, settings: RegistrySettings) -> None:
        try:
            from confluent_kafka import schema_registry
        except ImportError:
            raise TopologyError("A Schema Registry needs batchgate's `registry` extra. Install it.") from None
        self._api: Any = schema_registry
        try:
            self._client = self._api.SchemaRegistryClient(_DEFAULTS | settings)
        except (ValueError, TypeError, OSError) as problem:
            raise TopologyError(f"The Schema Registry's settings are wrong: {problem}") from None
        self.known: dict[bytes, AvroSchema] = {}
        self._refusals: dict[bytes, tuple[float, str]] = {}
        self._outage = (0.0, "")

    def avro_schema(self, reference: bytes) -> AvroSchema:
        """`reference` is a record's frame: 0 and a four-byte id, or 1 and a GUID."""
        if schema := self.known.get(reference):
            return schema
        until, refusal = self._refusals.get(reference, (0.0, ""))
        if time.monotonic() < until:
            raise BadRecord("unreadable", refusal)
        if len(self.known) + len(self._refusals) >= _MAX_REMEMBERED:
            self.known.clear()
            self._refusals.clear()
        try:
            schema = self.known[reference] = self._fetch(reference)
        except BadRecord as problem:
            self._refusals[reference] = (time.monotonic() + _TRUST_IN_A_REFUSAL, str(problem))
            raise
        return schema

    def register(self, topic: str, definition: object, format: Format) -> bytes:
        """Returns the frame for values of this schema. Where it is registered already, reading rights suffice."""
        subject = f"{topic}-value"
        schema = self._api.Schema(json.encode(definition).decode(), format.upper())

        def find_or_add() -> int:
            try:
                return int(self._client.lookup_schema(subject, schema).schema_id)
            except self._api.SchemaRegistryError as problem:
                if problem.http_status_code != 404:
                    raise
            return int(self._client.register_schema(subject, schema))

        return b"\0" + self._ask(f"register the schema of {subject}", find_or_add).to_bytes(4)

    def _fetch(self, reference: bytes) -> AvroSchema:
        key = uuid.UUID(bytes=reference[1:]) if reference[0] else int.from_bytes(reference[1:], signed=True)

        def get() -> Any:
            try:
                return self._client.get_schema_by_guid(str(key)) if reference[0] else self._client.get_schema(key)
            except self._api.SchemaRegistryError as problem:
                # Any other 404 means a wrong URL, which is no reason to reject a record.
                if problem.error_code != _SCHEMA_NOT_FOUND:
                    raise
                return None

        stored = self._ask(f"fetch schema {key}", get)
        if stored is None:
            raise BadRecord("unreadable", f"The Schema Registry has no schema {key}.")
        return self._parse(stored, {}, set())

    def _parse(self, stored: Any, named: dict[str, Any], seen: set[tuple[str, int]]) -> AvroSchema:
        if stored.schema_type not in (None, "AVRO"):
            raise BadRecord("unreadable", f"The value's schema is {stored.schema_type}, and the format is Avro.")
        for reference in stored.references or ():
            version = (reference.subject, reference.version)
            if len(seen) >= _MAX_REFERENCES:
                raise BadRecord("unreadable", f"The value's schema refers to over {_MAX_REFERENCES} others.")
            if version not in seen:
                seen.add(version)
                referred = self._ask(f"fetch {reference.subject}", self._client.get_version, *version)
                self._parse(referred.schema, named, seen)
        try:
            return AvroSchema(json.decode(stored.schema_str), named)
        except DecodeError:
            raise BadRecord("unreadable", "The value's schema is not Avro.") from None

    def _ask[T](self, what: str, call: Callable[..., T], *arguments: object) -> T:
        until, message = self._outage
        if time.monotonic() >= until:
            try:
                return call(*arguments)
            except Exception as problem:
                message = f"The Schema Registry could not {what}: {str(problem)[:300] or type(problem).__name__}"
                self._outage = (time.monotonic() + _REST_AFTER_FAILURE, message)
        raise RegistryUnavailable(message)
