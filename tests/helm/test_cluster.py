"""Helm against a real API server and its controllers, in a namespace that enforces the restricted profile."""

import contextlib
import itertools
import json
import threading
import uuid

import httpx
import pytest
import yaml

from tests.helm.chart import CHART, EVERYTHING, IMAGE
from tests.helm.cluster import CORE, NAMESPACE, Cluster
from tests.helm.node import Node
from tests.helm.tools import strimzi_definitions
from tests.support.endpoint import Endpoint
from tests.support.waiting import wait_until

PATIENT = {"session.timeout.ms": 60_000}
"""A worker that an overloaded machine starves out of its group would rightly leave items uncertain."""
WAIT = ("--wait", "--timeout=270s")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster.running(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@contextlib.contextmanager
def steady_load(project):
    """Sends items of both lanes until the block ends. Gives the list of their ids."""
    sent, done = [], threading.Event()

    def send():
        for number in itertools.count():
            project.produce(f"tenant-{number % 23}", {"id": str(number), "payload": 1, "weight": 1 + number % 10})
            sent.append(str(number))
            if done.wait(0.02):
                return

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield sent
    finally:
        done.set()
        thread.join()
        project.flush()


def test_the_api_server_accepts_a_release_with_strimzi_and_keeps_its_topics_after_it(cluster):
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    for path in strimzi_definitions():
        cluster.create(definitions, yaml.safe_load(path.read_text()))
    strimzi = "/apis/kafka.strimzi.io/v1"
    wait_until(lambda: {"kafkatopics", "kafkausers"} <= served(cluster, strimzi), "Strimzi's definitions")
    values = yaml.safe_load(EVERYTHING.read_text())
    values["topology"] = values["topology"].replace('"invoices"', '"Invoices_EU"')
    values["light"] |= {"autoscaling": {"mode": "off"}, "replicas": 0}
    values["heavy"] |= {"autoscaling": {"mode": "off"}, "replicas": 0}
    values["ledger"]["replicas"] = 0
    values["monitoring"] = {"dashboard": {"enabled": True}}

    cluster.helm("install", "strimzi", CHART, values=values)
    cluster.helm("uninstall", "strimzi")

    topics = cluster.get(f"{strimzi}/namespaces/{NAMESPACE}/kafkatopics")["items"]
    assert {"Invoices_EU.state", "Invoices_EU.budget"} <= {topic["spec"]["topicName"] for topic in topics}
    assert cluster.get(f"{strimzi}/namespaces/{NAMESPACE}/kafkausers")["items"] == []


def served(cluster, group):
    answer = cluster.api.get(group)
    return {resource["name"] for resource in answer.json()["resources"]} if answer.is_success else set()


@pytest.mark.timeout(900)
def test_install_scale_upgrade_and_rollback_under_load_lose_and_repeat_nothing(cluster, project, tmp_path):
    token = uuid.uuid4().hex
    with Endpoint() as endpoint, Node(cluster, tmp_path) as node:
        tables = '[source]\npartitions = 3\n[heavy]\nmin_weight = 10\n[destination]\nkind = "http"\nurl = "{}"\n'
        app = project(tables.format(endpoint.url), create=False, kafka=PATIENT)
        cluster.create(
            f"{CORE}/secrets", {"metadata": {"name": "own"}, "stringData": {"url": endpoint.url, "t": token}}
        )
        first = app.path.read_text().replace(endpoint.url, "${URL}")

        def deploy(topology, replicas):
            values = IMAGE | {
                "topology": topology,
                "secretEnv": {"URL": {"name": "own", "key": "url"}},
                "light": {"replicas": replicas, "minReadySeconds": 0},
                "heavy": {"minReadySeconds": 0},
                "ledger": {"enabled": True, "token": {"name": "own", "key": "t"}},
            }
            cluster.helm("upgrade", "--install", "app", CHART, *WAIT, values=values)

        def flowing():
            before = len(app.outcomes())
            app.outcomes(at_least=before + 30, timeout=200)

        deploy(first, 1)
        cluster.helm("test", "app", "--timeout=270s")
        assert [outcome["status"] for outcome in app.outcomes()] == ["expired"]
        assert not endpoint.calls

        with steady_load(app) as sent:
            flowing()
            deploy(first, 3)
            wait_until(lambda: [partitions(pod) for pod in node.running("light")] == [1, 1, 1], "a partition each", 200)
            deploy(first + "[batch]\nmax_items = 7\n", 3)
            flowing()
            cluster.helm("rollback", "app", "1", *WAIT)
            wait_until(lambda: [partitions(pod) for pod in node.running("light")] == [3], "a lone worker", 200)
            flowing()

        outcomes = app.outcomes(at_least=len(sent) + 1, timeout=200)
        assert sorted(outcome["id"] for outcome in outcomes if outcome["status"] == "succeeded") == sorted(sent)
        assert {outcome["lane"] for outcome in outcomes} == {"light", "heavy"}
        assert list(endpoint.applied().values()) == [1] * len(sent)
        app.cli("audit")

        (ledger,) = node.running("ledger")
        assert ledger.get("/api/tenants").status_code == 401
        authorised = {"Authorization": f"Bearer {token}"}
        wait_until(lambda: "tenant-22" in ledger.get("/api/tenants", headers=authorised).text, "the ledger's totals")

        history = json.loads(cluster.helm("history", "app", "--output=json").stdout)
        assert history[-1]["description"] == "Rollback to 1"
        cluster.helm("uninstall", "app")
        wait_until(lambda: not node.running("light") + node.running("heavy"), "the workers to stop")
        assert sorted(pod.name[-1] for pod in node.history("light")) == list("0001122")
        assert {pod.process.returncode for pod in node.history("light") + node.history("heavy")} == {0}


def partitions(pod):
    """How many partitions the worker owns, or None if it does not answer yet."""
    with contextlib.suppress(httpx.TransportError):
        return pod.metric("batchgate_partitions")
