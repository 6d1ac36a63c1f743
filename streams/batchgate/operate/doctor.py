"""Finds what is wrong with a topology's topics and permissions, and says how to mend it."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AclOperation  # type: ignore[attr-defined]
from msgspec import Struct

from batchgate.codecs.items import ItemDecoder
from batchgate.kafka import clients
from batchgate.kafka.connection import REQUEST_TIMEOUT
from batchgate.kafka.topics import TopicSpec, config_faults, topic_specs
from batchgate.operate.deployment import Deployment, Message
from batchgate.records.state import Checkpoint
from batchgate.records.status import Lane

type Check = Literal["topics", "partitions", "settings", "retention", "size", "replication", "permissions", "tenants"]

_LANES: tuple[Lane, ...] = ("light", "heavy")
_DAY_MS = 86_400_000
_SAMPLED_OFFSETS = 5000
_MAX_TENANTS_NAMED = 5
_CHECK_OF_SETTING: dict[str, Check] = {"retention.ms": "retention", "max.message.bytes": "size"}
_DENIED = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}


class Fault(Struct):
    level: Literal["error", "warning", "note"]
    """An error stops a worker or loses records. A note names something that could not be checked."""
    check: Check
    subject: str
    problem: str
    remedy: str


def examine(deployment: Deployment) -> list[Fault]:
    faults = list(_Doctor(deployment).faults())
    return sorted(faults, key=lambda fault: ("error", "warning", "note").index(fault.level))


def _alter(topic: str, key: str, value: object) -> str:
    return (
        "kafka-configs.sh --bootstrap-server BROKER --alter "
        f"--entity-type topics --entity-name {topic} --add-config {key}={value}"
    )


def _denied(resource: str, name: str, *operations: str) -> Fault:
    grants = " ".join(f"--operation {operation}" for operation in operations)
    return Fault(
        "error",
        "permissions",
        name,
        f"These credentials lack {' and '.join(operations)} on the {resource.replace('-', ' ')}.",
        f"kafka-acls.sh --bootstrap-server BROKER --add --allow-principal User:USER {grants} --{resource} {name}"
        + " --resource-pattern-type prefixed" * (resource == "transactional-id"),
    )


def _lacking(description: Any, *operations: str) -> list[str]:
    allowed = description.authorized_operations
    return [] if allowed is None else [name for name in operations if AclOperation[name.upper()] not in allowed]


class _Doctor:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._topology = deployment.topology
        self._names = deployment.names
        self._found: dict[str, Any] = {}
        self._settings: dict[str, dict[str, str]] = {}
        self._readable: set[str] = set()

    def faults(self) -> Iterator[Fault]:
        items = self._names.items
        yield from self._look_up(items, owned=self._topology.source.topic is None)
        count = len(self._found[items].partitions) if items in self._found else None
        specs = topic_specs(self._topology, count)
        for spec in specs:
            if spec.name != items:
                yield from self._look_up(spec.name, owned=True)
            if spec.name in self._found:
                yield from self._partitions(spec)
                yield from self._config(spec)
        yield from self._retention()
        yield from self._replication()
        yield from self._groups_and_transactions()
        if items in self._readable:
            yield from self._split_tenants()
            if self._names.state in self._readable:
                yield from self._checkpoints()

    def _look_up(self, topic: str, *, owned: bool) -> Iterator[Fault]:
        names = self._names
        only = {names.items: "Read", names.outcomes: "Write", names.batches: "Write", names.dead: "Write"}
        needs = [only[topic]] if topic in only else ["Read", "Write"]
        asked = self._deployment.admin.describe_topics(
            TopicCollection([topic]), include_authorized_operations=True, request_timeout=REQUEST_TIMEOUT
        )
        try:
            description = self._found[topic] = asked[topic].result()
            if lacking := _lacking(description, *needs):
                yield _denied("topic", topic, *lacking)
            if "Read" not in lacking:
                self._readable.add(topic)
            self._settings[topic] = self._deployment.settings(topic)
        except KafkaException as problem:
            code = problem.args[0].code()
            if code == KafkaError.UNKNOWN_TOPIC_OR_PART:
                remedy = "Run `batchgate topics`." if owned else "Correct `[source] topic`."
                yield Fault("error", "topics", topic, "The topic does not exist.", remedy)
            elif code not in _DENIED:
                raise
            elif topic in self._found:
                remedy = "Run doctor with credentials that have DescribeConfigs on it. Workers do not need that."
                yield Fault("note", "permissions", topic, "Its settings were not checked.", remedy)
            else:
                yield _denied("topic", topic, *needs)

    def _partitions(self, spec: TopicSpec) -> Iterator[Fault]:
        count = len(self._found[spec.name].partitions)
        if count < spec.partitions:
            problem = f"It has {count} partitions, and the source has {spec.partitions}."
            yield Fault("error", "partitions", spec.name, problem, "Run `batchgate topics`, which grows it.")
        elif count > spec.partitions:
            problem = f"It has {count} partitions, and only the first {spec.partitions} are used."
            yield Fault("warning", "partitions", spec.name, problem, "Nothing is lost. Kafka cannot shrink a topic.")
        elif spec.role == "items" and count != self._topology.source.partitions:
            problem = f"It has {count} partitions, and `[source] partitions` says {self._topology.source.partitions}."
            yield Fault("warning", "partitions", spec.name, problem, f"Set `[source] partitions = {count}`.")

    def _config(self, spec: TopicSpec) -> Iterator[Fault]:
        for key, value in self._settings.get(spec.name, {}).items():
            errors, warnings = config_faults(spec, {key: value})
            for text in errors + warnings:
                check = _CHECK_OF_SETTING.get(key, "settings")
                remedy = _alter(spec.name, key, spec.config[key])
                yield Fault("error" if errors else "warning", check, spec.name, f"{text}.", remedy)

    def _retention(self) -> Iterator[Fault]:
        names = self._names
        source = self._settings.get(names.items, {})
        if self._topology.source.topic and "compact" in source.get("cleanup.policy", ""):
            problem = "It is compacted, so a record can be removed before it has an outcome."
            remedy = f"Unless only each key's latest record matters: {_alter(names.items, 'cleanup.policy', 'delete')}"
            yield Fault("warning", "settings", names.items, problem, remedy)
        kept = _kept_ms(source)
        if source and kept < _DAY_MS:
            problem = f"retention.ms is {kept}: an item that waits longer than that, in an outage say, is lost."
            yield Fault("warning", "retention", names.items, problem, _alter(names.items, "retention.ms", 7 * _DAY_MS))
        if source and (outcomes := self._settings.get(names.outcomes)) and _kept_ms(outcomes) < kept:
            problem = "Outcomes are deleted sooner than their inputs, so `batchgate audit` will miss the oldest."
            remedy = _alter(names.outcomes, "retention.ms", source["retention.ms"])
            yield Fault("warning", "retention", names.outcomes, problem, remedy)
        for topic in (names.items, names.heavy, names.control, names.dead):
            if (limit := int(self._settings.get(topic, {}).get("retention.bytes", -1))) >= 0:
                problem = f"retention.bytes is {limit}: a backlog beyond that in one partition is deleted."
                yield Fault("warning", "retention", topic, problem, _alter(topic, "retention.bytes", -1))
        if (largest := int(source.get("max.message.bytes", 0))) > clients.MAX_RECORD_BYTES:
            problem = f"max.message.bytes is {largest}, and a record over {clients.MAX_RECORD_BYTES} is rejected."
            remedy = _alter(names.items, "max.message.bytes", clients.MAX_RECORD_BYTES)
            yield Fault("warning", "size", names.items, problem, remedy)

    def _replication(self) -> Iterator[Fault]:
        brokers = len(self._deployment.admin.describe_cluster(request_timeout=REQUEST_TIMEOUT).result().nodes)
        wanted = self._topology.topics.replication or min(brokers, 3)
        for topic, description in self._found.items():
            yield from replication_faults(topic, description.partitions, self._settings.get(topic, {}), wanted)

    def _groups_and_transactions(self) -> Iterator[Fault]:
        for lane in _LANES:
            group = self._names.group(lane)
            try:
                if _lacking(self._deployment.group(lane), "Read"):
                    yield _denied("group", group, "Read")
            except KafkaException as problem:
                if problem.args[0].code() not in _DENIED:
                    raise
                yield _denied("group", group, "Read")
        # An id of its own under the workers' prefix, so that no worker is fenced.
        own = {"transactional.id": self._names.transactional_id("doctor"), "log_level": 0}
        try:
            clients.producer(self._topology, own).init_transactions(REQUEST_TIMEOUT)
        except KafkaException as problem:
            if problem.args[0].code() in _DENIED:
                yield _denied("transactional-id", self._names.transactional_id(""), "Write")
            else:
                remedy = "Check that transaction.state.log.replication.factor and min.isr suit the number of brokers."
                yield Fault("error", "replication", "transactions", f"None can start: {problem.args[0].str()}.", remedy)

    def _checkpoints(self) -> Iterator[Fault]:
        topic_id = self._deployment.describe(self._names.items).id
        checkpoints = [stored.one(Checkpoint) for stored in self._deployment.state().values()]
        if any(checkpoint and checkpoint.topic_id != topic_id for checkpoint in checkpoints):
            problem = "The topic was recreated, and the checkpoints describe the old one."
            remedy = "Give the topology a new name, or delete its other topics and its consumer groups too."
            yield Fault("error", "topics", self._names.items, problem, remedy)

    def _split_tenants(self) -> Iterator[Fault]:
        topic = self._names.items
        bounds = self._deployment.bounds(topic)
        decoder = ItemDecoder(self._topology)
        seen: defaultdict[str, set[int]] = defaultdict(set)

        def note(record: Message) -> None:
            seen[decoder.decode([record], "source")[0].tenant].add(record.partition())

        recent = {number: max(low, high - _SAMPLED_OFFSETS) for number, (low, high) in bounds.items() if low < high}
        self._deployment.sample(topic, recent, {}, note)
        split = {tenant: sorted(partitions) for tenant, partitions in seen.items() if tenant and len(partitions) > 1}
        if not split:
            return
        named = "; ".join(f"{tenant!r} on {split[tenant]}" for tenant in sorted(split)[:_MAX_TENANTS_NAMED])
        if not self._topology.source.keyed_by_tenant:
            remedy = "The tenant is not the records' key. If its items rely on none of these, nothing needs to change."
        elif all(zlib.crc32(tenant.encode()) % len(bounds) in partitions for tenant, partitions in split.items()):
            remedy = "A producer seems to use librdkafka's default partitioner, CRC32. Set partitioner=murmur2_random."
        else:
            remedy = (
                "Key every record by its tenant and use one partitioner, murmur2, in all producers. "
                "If partitions were added lately, this passes once the older records have finished."
            )
        problem = (
            f"{len(split):,} of the tenants in recent records are on several partitions ({named}). "
            "Order, prerequisites, units and duplicates hold only within one."
        )
        yield Fault("warning", "tenants", topic, problem, remedy)


def _kept_ms(settings: Mapping[str, str]) -> float:
    kept = int(settings.get("retention.ms", -1))
    return float("inf") if kept < 0 else kept


def replication_faults(topic: str, partitions: list[Any], settings: Mapping[str, str], wanted: int) -> Iterator[Fault]:
    copies = min(len(partition.replicas) for partition in partitions)
    needed = min(int(settings.get("min.insync.replicas", 1)), copies)
    if copies < wanted:
        problem = f"It has a replication factor of {copies}, not {wanted}."
        yield Fault("warning", "replication", topic, problem, "Add replicas with kafka-reassign-partitions.sh.")
    if short := [partition.id for partition in partitions if partition.leader is None or len(partition.isr) < needed]:
        problem = f"Partitions {short} have no leader or too few replicas in sync, so writes to them fail."
        yield Fault("error", "replication", topic, problem, "Bring their brokers back.")
    if settings and copies >= 3 and needed < 2:
        problem = "min.insync.replicas is 1, so losing one broker can lose committed records."
        yield Fault("warning", "replication", topic, problem, _alter(topic, "min.insync.replicas", 2))
    if copies > 1 and settings.get("unclean.leader.election.enable") == "true":
        problem = "Unclean leader election is on, which can lose committed records."
        yield Fault("error", "replication", topic, problem, _alter(topic, "unclean.leader.election.enable", "false"))
