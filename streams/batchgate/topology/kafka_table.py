"""The `[kafka]` table, which goes to librdkafka."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from batchgate.errors import TopologyError
from batchgate.topology.convert import beside

_NAMED_AFTER_TOPOLOGY = "it is made from the topology's name and the worker's --instance"
_ALL_REPLICAS = (("all", "-1"), "a record that only one replica holds can be lost")
_MANUAL_COMMITS = (("false",), "offsets must commit in the transaction that holds the outcomes")
RESERVED: dict[str, tuple[tuple[str, ...], str]] = {
    "group.id": ((), _NAMED_AFTER_TOPOLOGY),
    "group.instance.id": ((), _NAMED_AFTER_TOPOLOGY),
    "transactional.id": ((), _NAMED_AFTER_TOPOLOGY),
    "acks": _ALL_REPLICAS,
    "request.required.acks": _ALL_REPLICAS,
    "enable.auto.commit": _MANUAL_COMMITS,
    "enable.auto.offset.store": _MANUAL_COMMITS,
    "enable.idempotence": (("true",), "a retried write could be stored twice"),
    "isolation.level": (("read_committed",), "aborted records would be processed"),
    "auto.offset.reset": (("earliest",), "use [source] start to say where a first run begins"),
    "enable.partition.eof": (("true",), "readers must notice the end of a partition"),
    "allow.auto.create.topics": (("false",), "the broker's default settings do not suit the topics"),
    "delivery.report.only.error": (("false",), "producers count confirmed deliveries"),
    "message.max.bytes": ((), "a worker must be able to copy any item to the heavy or dead topic"),
}
"""Keys that the guarantees rest on: the values that agree with batchgate's own, and why no other will do."""

_PATH_KEYS = ("ssl.ca.location", "ssl.certificate.location", "ssl.key.location", "ssl.keystore.location")


def kafka_settings(table: Mapping[str, Any], folder: Path | None) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in _flattened(table, ""):
        if key in settings:
            raise TopologyError(f"[kafka]: `{key}` is set twice")
        if key in RESERVED:
            allowed, reason = RESERVED[key]
            if str(value).lower() not in allowed:
                raise TopologyError(f"[kafka]: remove `{key}`. batchgate sets it, because {reason}")
        elif key in _PATH_KEYS and value != "probe":
            settings[key] = beside(folder, str(value))
        else:
            settings[key] = ",".join(map(str, value)) if isinstance(value, list) else value
    if not str(settings.get("bootstrap.servers", "")).strip():
        near_misses = [key for key in settings if "boot" in key.lower() and key != "bootstrap.servers"]
        unknown = f"unknown key `{near_misses[0]}`, and " if near_misses else ""
        raise TopologyError(
            f'[kafka]: {unknown}`bootstrap.servers` is missing. Write it as "bootstrap.servers" = "127.0.0.1:9092"'
        )
    return settings


def _flattened(table: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted `bootstrap.servers` as a table within a table."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
