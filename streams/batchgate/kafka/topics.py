"""The topics that a topology needs: what they should be, creating them, and checking them."""

import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, wait
from typing import Any, Literal

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
    ResourceType,
)
from msgspec import Struct

from batchgate.errors import BatchgateError
from batchgate.kafka.clients import MAX_RECORD_BYTES, MAX_WRITE_BYTES
from batchgate.kafka.connection import REQUEST_TIMEOUT, connect
from batchgate.kafka.leaks import take_topic_id
from batchgate.kafka.reading import list_offsets
from batchgate.topology.names import Names
from batchgate.topology.schema import Topology

_DAY_MS = 86_400_000
# Records are keyed by tenant, so a broker whose default is compaction would keep one record for each tenant.
_LOG = {"cleanup.policy": "delete", "max.message.bytes": str(MAX_WRITE_BYTES)}
_LONG_LOG = _LOG | {"retention.ms": str(90 * _DAY_MS)}
# Each assignment reads these whole, and compaction never touches the newest segment.
_TABLE = {"cleanup.policy": "compact", "segment.ms": "600000", "min.cleanable.dirty.ratio": "0.1"}
_CONFIGS = {
    "items": _LOG | {"max.message.bytes": str(MAX_RECORD_BYTES)},
    "heavy": _LONG_LOG,
    "outcomes": _LOG,
    "batches": _LOG,
    "dead": _LONG_LOG,
    # The broker refuses a write that is larger than a segment.
    "state": _TABLE | {"segment.bytes": str(MAX_WRITE_BYTES), "max.message.bytes": str(MAX_WRITE_BYTES)},
    "control": _LONG_LOG,
    "budget": _TABLE | {"segment.bytes": str(2**20), "message.timestamp.type": "LogAppendTime"},
}


class TopicSpec(Struct, frozen=True):
    role: str
    """The topic's field in `Names`."""
    name: str
    partitions: int
    replication: int | None
    config: dict[str, str]


class TopicInfo(Struct, frozen=True):
    name: str
    partitions: int
    id: str


class TopicReport(Struct, frozen=True):
    role: str
    name: str
    partitions: int
    action: Literal["created", "grown", "exists"]
    warnings: list[str] = []


def topic_specs(topology: Topology, partitions: int | None = None) -> list[TopicSpec]:
    """The topics that batchgate owns, given the source's partition count. `[source] topic` is not among them."""
    names = Names.of(topology)
    unwanted = {"items": topology.source.topic is not None, "budget": not topology.has_budget}
    count = partitions or topology.source.partitions
    return [
        TopicSpec(role, getattr(names, role), 1 if role == "budget" else count, topology.topics.replication, {**config})
        for role, config in _CONFIGS.items()
        if not unwanted.get(role)
    ]


def describe_topics(admin: AdminClient, names: Iterable[str]) -> dict[str, TopicInfo]:
    """Those of the topics that exist."""
    if _is_in_process(admin):
        topics = admin.list_topics(timeout=REQUEST_TIMEOUT).topics
        return {name: TopicInfo(name, len(topics[name].partitions), name) for name in names if name in topics}
    answers = admin.describe_topics(TopicCollection(list(dict.fromkeys(names))), request_timeout=REQUEST_TIMEOUT)
    found = _results(answers, "describe", harmless=KafkaError.UNKNOWN_TOPIC_OR_PART)
    return {name: TopicInfo(name, len(topic.partitions), take_topic_id(topic)) for name, topic in found.items()}


def verify_topics(topology: Topology) -> dict[str, TopicInfo]:
    """Each topic by name. Raises unless all exist with enough partitions."""
    found, specs = _survey(connect(topology), topology)
    if missing := [spec.name for spec in specs if spec.name not in found]:
        raise BatchgateError(f"These topics do not exist: {', '.join(missing)}. Create them with `batchgate topics`")
    if short := [spec.name for spec in specs if found[spec.name].partitions < spec.partitions]:
        raise BatchgateError(
            f"These topics have fewer partitions than {Names.of(topology).items}: {', '.join(short)}. "
            "Grow them with `batchgate topics`"
        )
    return found


def ensure_topics(topology: Topology) -> list[TopicReport]:
    """Creates the topics that are missing and grows those that the source has outgrown. Changes no setting."""
    admin = connect(topology)
    found, specs = _survey(admin, topology)
    warnings = _review(admin, [spec for spec in specs if spec.name in found])
    missing = [spec for spec in specs if spec.name not in found]
    short = [spec for spec in specs if spec.name in found and found[spec.name].partitions < spec.partitions]
    if missing:
        new = [NewTopic(spec.name, spec.partitions, spec.replication or -1, config=spec.config) for spec in missing]
        _results(admin.create_topics(new, request_timeout=REQUEST_TIMEOUT), "create", KafkaError.TOPIC_ALREADY_EXISTS)
    if short:
        more = [NewPartitions(spec.name, spec.partitions) for spec in short]
        _results(admin.create_partitions(more, request_timeout=REQUEST_TIMEOUT), "grow", KafkaError.INVALID_PARTITIONS)
    found |= _await_topics(admin, missing + short)

    source = found[Names.of(topology).items]
    reports = [TopicReport("items", source.name, source.partitions, "exists")] if topology.source.topic else []
    if not topology.source.topic and source.partitions != topology.source.partitions:
        warnings.setdefault(source.name, []).append(
            f"[source] partitions is {topology.source.partitions}, but the topic keeps its {source.partitions}: "
            "a change would move tenants to other partitions"
        )
    for spec in specs:
        action: Literal["created", "grown", "exists"]
        action = "created" if spec in missing else "grown" if spec in short else "exists"
        partitions = found[spec.name].partitions
        reports.append(TopicReport(spec.role, spec.name, partitions, action, warnings.get(spec.name, [])))
    return reports


def config_faults(spec: TopicSpec, actual: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """The settings of an existing topic that would lose records, and those that are only unwise."""
    errors = [
        f"{key} is {actual[key]} and must be {spec.config[key]}"
        for key in ("cleanup.policy", "message.timestamp.type")
        if key in spec.config and key in actual and actual[key] != spec.config[key]
    ]
    warnings = [
        f"{key} is {actual[key]}, below the recommended {spec.config[key]}"
        for key in ("max.message.bytes", "retention.ms")
        if key in spec.config and key in actual and 0 <= int(actual[key]) < int(spec.config[key])
    ]
    return errors, warnings


def _is_in_process(admin: AdminClient) -> bool:
    """librdkafka's own cluster, on which the demo runs without Java, has no controller to describe topics."""
    try:
        return (admin.cluster_id(REQUEST_TIMEOUT) or "").startswith("mockCluster")
    except KafkaException as problem:
        raise BatchgateError(f"Cannot describe topics: {problem.args[0].str()}") from None


def _survey(admin: AdminClient, topology: Topology) -> tuple[dict[str, TopicInfo], list[TopicSpec]]:
    items = Names.of(topology).items
    found = describe_topics(admin, [items, *(spec.name for spec in topic_specs(topology))])
    if topology.source.topic and items not in found:
        raise BatchgateError(
            f"[source] topic {items} does not exist. Correct the name, or remove the key to get a new topic"
        )
    return found, topic_specs(topology, found[items].partitions if items in found else None)


def _review(admin: AdminClient, specs: list[TopicSpec]) -> dict[str, list[str]]:
    if not specs:
        return {}
    resources = [ConfigResource(ResourceType.TOPIC, spec.name) for spec in specs]
    answers = admin.describe_configs(resources, request_timeout=REQUEST_TIMEOUT)
    configs = _results({resource.name: answer for resource, answer in answers.items()}, "read the settings of")
    warnings = {}
    for spec in specs:
        errors, warnings[spec.name] = config_faults(
            spec, {key: entry.value for key, entry in configs[spec.name].items()}
        )
        if errors:
            raise BatchgateError(f"Topic {spec.name}: {', and '.join(errors)}. Change it with kafka-configs")
    return warnings


def _await_topics(admin: AdminClient, specs: list[TopicSpec]) -> dict[str, TopicInfo]:
    """Brokers learn of a change a little after the controller has confirmed it."""
    give_up = time.monotonic() + REQUEST_TIMEOUT
    while specs:
        found = describe_topics(admin, (spec.name for spec in specs))
        late = [spec.name for spec in specs if not _is_served(admin, spec, found.get(spec.name))]
        if not late:
            return found
        if time.monotonic() > give_up:
            raise BatchgateError(f"Kafka has not made these topics ready: {', '.join(late)}. Try again")
        time.sleep(0.02)
    return {}


def _is_served(admin: AdminClient, spec: TopicSpec, topic: TopicInfo | None) -> bool:
    """A partition shows in the metadata before its leader takes requests."""
    if topic is None or topic.partitions < spec.partitions:
        return False
    try:
        list_offsets(admin, spec.name, range(spec.partitions), OffsetSpec.latest())  # type: ignore[no-untyped-call]
    except KafkaException:
        return False
    return True


def _results(answers: Mapping[str, Future[Any]], verb: str, harmless: int | None = None) -> dict[str, Any]:
    # A client that is dropped while an answer is pending hangs the process at exit.
    wait(answers.values())
    results = {}
    for name, answer in answers.items():
        try:
            results[name] = answer.result()
        except KafkaException as problem:
            if problem.args[0].code() != harmless:
                raise BatchgateError(f"Cannot {verb} topic {name}: {problem.args[0].str()}") from None
    return results
