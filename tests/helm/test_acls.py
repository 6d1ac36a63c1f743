"""The chart's ACL list on a real broker whose authorizer is on."""

import contextlib
import re

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

from batchgate.dev.broker import QUICK_START, DevBroker
from tests.helm.chart import render
from tests.helm.pods import pod_from
from tests.support.endpoint import Endpoint
from tests.support.waiting import wait_until

_RESOURCES = {
    "topic": ResourceType.TOPIC,
    "group": ResourceType.GROUP,
    "transactionalId": ResourceType.TRANSACTIONAL_ID,
}
_PATTERNS = {"literal": ResourcePatternType.LITERAL, "prefix": ResourcePatternType.PREFIXED}
_DECISION = re.compile(r"Principal = User:app is (\w+) operation = (\w+) .*? on resource = (\w+):LITERAL:(\S+) ")
SECRETS = {"own": {"password": "pa$$word", "token": "0123456789abcdef"}}


@pytest.fixture(scope="module")
def guarded():
    login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_app="{SECRETS["own"]["password"]}";'
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.secure.plain.sasl.jaas.config": login,
    }
    options = (*QUICK_START, "-Dorg.slf4j.simpleLogger.log.kafka.authorizer.logger=debug")
    with DevBroker(properties=properties, listeners={"SECURE": "SASL_PLAINTEXT"}, java_options=options) as broker:
        yield broker


def grant(admin, acls):
    bindings = [
        AclBinding(
            *(_RESOURCES[acl["resource"]["type"]], acl["resource"]["name"], _PATTERNS[acl["resource"]["patternType"]]),
            *("User:app", "*", AclOperation[operation.upper()], AclPermissionType.ALLOW),
        )
        for acl in acls
        for operation in acl["operations"]
    ]
    for answer in admin.create_acls(bindings, request_timeout=90).values():
        answer.result()
    return bindings


def decisions(broker, verdict):
    """(operation, kind of resource, name) for each request that the broker has `Allowed` or `Denied` the user."""
    found = _DECISION.findall(broker.process.output())
    return {(operation.upper(), kind.lower(), name) for said, operation, kind, name in found if said == verdict}


def unused(acls, allowed):
    def covers(resource, name):
        return name.startswith(resource["name"]) if resource["patternType"] == "prefix" else name == resource["name"]

    return [
        (operation, acl["resource"])
        for acl in acls
        for operation in acl["operations"]
        if not any(
            (used, kind) == (operation.upper(), acl["resource"]["type"].lower()) and covers(acl["resource"], name)
            for used, kind, name in allowed
        )
    ]


@pytest.mark.timeout(600)
def test_the_acls_are_enough_for_every_pod_and_each_is_used(guarded, project, tmp_path):
    with Endpoint() as endpoint, contextlib.ExitStack() as pods:
        tables = (
            f'[destination]\nkind = "http"\nurl = "{endpoint.url}"\nidempotent = true\n'
            '[source]\npartitions = 2\n[heavy]\nmin_weight = 10\n[budget]\nrequests = "1000/s"\n'
        )
        app = project(tables, broker=guarded.bootstrap)
        secure = app.path.read_text().replace(guarded.bootstrap, guarded.address("SECURE")) + (
            '"security.protocol" = "SASL_PLAINTEXT"\n"sasl.mechanism" = "PLAIN"\n'
            '"sasl.username" = "app"\n"sasl.password" = "${PASSWORD}"\n'
        )
        manifests = render(
            {
                "topology": secure,
                "secretEnv": {"PASSWORD": {"name": "own", "key": "password"}},
                "ledger": {"enabled": True, "token": {"name": "own"}},
                "strimzi": {"cluster": "main", "user": {"enabled": True}, "topics": {"enabled": True}},
            }
        )
        create_topics(app.admin, manifests)
        acls = manifests.one("KafkaUser")["spec"]["authorization"]["acls"]
        granted = grant(app.admin, acls)
        wait_until(lambda: known_acls(app.admin) >= len(granted), "the broker to learn the ACLs")

        def start(component):
            return pods.enter_context(contextlib.closing(pod_from(manifests, component, tmp_path, SECRETS)))

        light, heavy, ledger = map(start, ("light", "heavy", "ledger"))
        for item in ({"id": "small", "payload": 1}, {"id": "large", "payload": 1, "weight": 10}, b"unreadable"):
            app.produce("acme", item)
        app.flush()

        assert sorted(outcome["status"] for outcome in app.outcomes(3, 200)) == ["rejected", "succeeded", "succeeded"]
        assert start("test").process.wait(200) == 0
        assert "light-0" in light.exec("batchgate", "status", "/etc/batchgate/topology.toml").stdout
        authorised = {"Authorization": f"Bearer {SECRETS['own']['token']}"}
        wait_until(lambda: ledger.passes("readinessProbe"), "the ledger")
        wait_until(lambda: "acme" in ledger.get("/api/tenants", headers=authorised).text, "the ledger's totals")
        assert heavy.process.stop() == 0

        # This broker is the test's own, so it can also show what the probes make of an outage.
        guarded.process.stop(patience=0)
        wait_until(lambda: light.metric("batchgate_partitions") == 0, "the worker to notice that its broker has gone")
        assert light.passes("livenessProbe")
        assert ledger.passes("livenessProbe")

    assert decisions(guarded, "Denied") == set()
    assert unused(acls, decisions(guarded, "Allowed")) == []


def create_topics(admin, manifests):
    """Does the work of Strimzi's topic operator for the topics that are missing."""
    existing = admin.list_topics(timeout=90).topics
    specs = [topic["spec"] for topic in manifests.of_kind("KafkaTopic") if topic["spec"]["topicName"] not in existing]
    new = [NewTopic(spec["topicName"], spec["partitions"], config=spec["config"]) for spec in specs]
    for answer in admin.create_topics(new).values():
        answer.result()


def known_acls(admin):
    anything = (ResourceType.ANY, None, ResourcePatternType.ANY, None, None, AclOperation.ANY, AclPermissionType.ANY)
    return len(admin.describe_acls(AclBindingFilter(*anything)).result())
