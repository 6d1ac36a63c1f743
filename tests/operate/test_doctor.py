import json
import zlib
from contextlib import closing
from types import SimpleNamespace

from confluent_kafka import murmur2
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    ResourcePatternType,
    ResourceType,
)

from batchgate.dev.broker import DevBroker
from batchgate.operate.deployment import connect
from batchgate.operate.doctor import examine, replication_faults
from tests.support.forged import IDLE_TOPOLOGY
from tests.support.project import Project
from tests.support.waiting import wait_until


def faults(p):
    with connect(p.topology) as deployment:
        return {(fault.level, fault.check, fault.subject.removeprefix(p.name)): fault for fault in examine(deployment)}


def alter(p, topic, key, value):
    entry = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
    for change in p.admin.incremental_alter_configs(
        [ConfigResource("topic", topic, incremental_configs=[entry])]
    ).values():
        change.result()


def await_faults(p, expected):
    """Brokers learn of a change a little after it is confirmed."""
    seen = {}

    def all_seen():
        seen.clear()
        seen.update(faults(p))
        return seen.keys() >= expected

    wait_until(all_seen, f"the faults {expected}")
    assert seen.keys() == expected
    return seen


def test_topics_as_created_are_healthy_and_missing_ones_are_errors(project):
    assert json.loads(project(IDLE_TOPOLOGY).cli("doctor", "--json", "--strict").stdout) == {"ok": True, "faults": []}
    done = project(IDLE_TOPOLOGY, create=False).cli("doctor", check=False)
    assert done.returncode == 1
    assert done.stdout.count("Run `batchgate topics`.") == 7


def test_each_wrong_setting_is_found_with_its_remedy(project):
    p = project(IDLE_TOPOLOGY)
    alter(p, p.names.state, "cleanup.policy", "delete")
    alter(p, p.names.dead, "max.message.bytes", "1000")
    alter(p, p.names.items, "retention.ms", "3600000")
    alter(p, p.names.outcomes, "retention.ms", "60000")

    found = await_faults(
        p,
        {
            ("error", "settings", ".state"),
            ("warning", "size", ".dead"),
            ("warning", "retention", ".items"),
            ("warning", "retention", ".outcomes"),
        },
    )
    assert f"{p.names.state} --add-config cleanup.policy=compact" in found["error", "settings", ".state"].remedy


def test_topics_that_the_source_has_outgrown_are_errors(project):
    p = project(IDLE_TOPOLOGY)
    p.admin.create_partitions([NewPartitions(p.names.items, 3)])[p.names.items].result()
    short = {
        ("error", "partitions", f".{role}") for role in ("heavy", "outcomes", "batches", "dead", "state", "control")
    }
    await_faults(p, short | {("warning", "partitions", ".items")})


def test_a_tenant_on_two_partitions_is_traced_to_the_partitioner(project):
    p = project(IDLE_TOPOLOGY)
    tenant = next(key for key in (b"t%d" % n for n in range(99)) if murmur2(key, 2) != zlib.crc32(key) % 2)
    for partition in (0, 1):
        p.produce(tenant, {"id": "1", "payload": 1}, partition)
    p.produce("whole", {"id": "1", "payload": 1})
    p.flush()

    (fault,) = faults(p).values()
    assert f"({tenant.decode()!r} on [0, 1])" in fault.problem
    assert "partitioner=murmur2_random" in fault.remedy


def test_replication_faults():
    def levels(replicas, in_sync, settings):
        partition = SimpleNamespace(id=0, leader=1, replicas=range(replicas), isr=range(in_sync))
        return [fault.level for fault in replication_faults("topic", [partition], settings, wanted=3)]

    safe = {"min.insync.replicas": "2"}
    assert levels(3, 2, safe) == []
    assert levels(1, 1, safe) == ["warning"]
    assert levels(3, 1, safe) == ["error"]
    assert levels(3, 3, {"min.insync.replicas": "1"}) == ["warning"]
    assert levels(3, 3, safe | {"unclean.leader.election.enable": "true"}) == ["error"]


def test_missing_permissions_are_named(tmp_path):
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    with DevBroker(properties=properties) as broker, closing(Project(broker.bootstrap, tmp_path, IDLE_TOPOLOGY)) as p:
        only_allowed = [
            (ResourceType.TOPIC, p.names.state, AclOperation.READ),
            (ResourceType.TOPIC, p.names.items, AclOperation.ALTER_CONFIGS),
            (ResourceType.GROUP, p.name, AclOperation.DESCRIBE),
            (ResourceType.TRANSACTIONAL_ID, f"{p.name}.doctor", AclOperation.DESCRIBE),
        ]
        bindings = [
            AclBinding(kind, name, ResourcePatternType.LITERAL, "User:*", "*", operation, AclPermissionType.ALLOW)
            for kind, name, operation in only_allowed
        ]
        for creation in p.admin.create_acls(bindings).values():
            creation.result()

        denied = {("error", "permissions", subject) for subject in (".state", ".items", "", ".")}
        found = await_faults(p, denied | {("note", "permissions", ".state")})
    assert f"--operation Write --topic {p.names.state}" in found["error", "permissions", ".state"].remedy
