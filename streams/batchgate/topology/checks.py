"""Settings that are each valid and together wrong."""

import re
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime

from batchgate.errors import TopologyError
from batchgate.topology.convert import within
from batchgate.topology.names import Names
from batchgate.topology.policy import ClassPolicy, lane_policy
from batchgate.topology.schema import Topology
from batchgate.topology.source_checks import check_source
from batchgate.topology.units import Size

_TOPIC_NAME = re.compile(r"(?!\.\.?\Z)[A-Za-z0-9._-]{1,249}")


def check_topology(topology: Topology) -> None:
    _check_topics(topology)
    _check_start(topology.source.start)
    check_source(topology)
    lane_policy(topology, "heavy")
    for policy in lane_policy(topology, "light").classes.values():
        _check_class(topology, policy)


def class_header(policy: ClassPolicy) -> str:
    """The table in which the class's batch limits are written."""
    return within("[classes]", policy.name) if policy.settings.batch else "[batch]"


def _check_topics(topology: Topology) -> None:
    if topology.source.topic and topology.topics.items:
        raise TopologyError("[source] topic and [topics] items both name the input. Remove one")
    topics = asdict(Names.of(topology))
    del topics["name"]
    roles: dict[str, str] = {}
    for role, topic in topics.items():
        where = "[source] topic" if role == "items" and topology.source.topic else f"[topics] {role}"
        if not _TOPIC_NAME.fullmatch(topic):
            raise TopologyError(f"{where}: Kafka allows up to 249 ASCII letters, digits, dots, dashes and underscores")
        if topic in roles:
            raise TopologyError(f"{roles[topic]} and {where} are both `{topic}`. Each needs a topic of its own")
        roles[topic] = where


def _check_start(start: str | None) -> None:
    if start is None or start in {"earliest", "latest"}:
        return
    with suppress(ValueError):
        if datetime.fromisoformat(start).tzinfo:
            return
    raise TopologyError(
        f'[source] start: {start!r} is not "earliest", "latest" or a time with its zone, as in 2027-01-31T09:30:00Z'
    )


def _check_class(topology: Topology, policy: ClassPolicy) -> None:
    batch, where = policy.batch, class_header(policy)
    if not policy.name.strip():
        raise TopologyError("[classes]: a class needs a name")
    if batch.min_items and batch.min_items > batch.max_items:
        raise TopologyError(f"{where}: min_items ({batch.min_items}) is above max_items ({batch.max_items})")
    memory = topology.backpressure.memory
    if memory < 2 * batch.max_bytes:
        raise TopologyError(
            f"[backpressure] memory: items get half of {memory.text}, which cannot hold one batch of "
            f"{batch.max_bytes.text}. Raise it to at least {Size(2 * batch.max_bytes).text}, or lower {where} max_bytes"
        )
