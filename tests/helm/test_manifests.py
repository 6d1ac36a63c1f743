import importlib
import tomllib

import jsonschema
import kubernetes_validate
import pytest
import yaml

from batchgate.kafka.topics import topic_specs
from batchgate.ledger.topic import TOPIC_CONFIG
from batchgate.topology.load import parse_topology
from batchgate.topology.policy import lane_policy
from tests.helm.chart import CHART, EVERYTHING, HTTP, ROOT, VALUE_FILES, render, template, topology
from tests.helm.tools import program, run, strimzi_definitions

_MODELS = {
    "keda.sh/v1alpha1": "cloudcoil.models.keda.v1alpha1",
    "monitoring.coreos.com/v1": "cloudcoil.models.prometheus_operator.v1",
}
pytestmark = pytest.mark.timeout(900)
each_value_file = pytest.mark.parametrize("values", VALUE_FILES, ids=lambda path: path.stem)


def validate(manifest):
    if module := _MODELS.get(manifest["apiVersion"]):
        getattr(importlib.import_module(module), manifest["kind"]).model_validate(manifest, extra="forbid")
    elif manifest["apiVersion"] == "kafka.strimzi.io/v1":
        definitions = [yaml.safe_load(path.read_text())["spec"] for path in strimzi_definitions()]
        (definition,) = [spec for spec in definitions if spec["names"]["kind"] == manifest["kind"]]
        jsonschema.validate(manifest, definition["versions"][0]["schema"]["openAPIV3Schema"])
    else:
        kubernetes_validate.validate(manifest, "1.37", strict=True)


def parsed(text):
    return parse_topology(tomllib.loads(text))


@each_value_file
def test_the_chart_passes_strict_lint(values):
    assert "0 chart(s) failed" in run(program("helm"), "lint", "--strict", CHART, "--values", values).stdout


@each_value_file
def test_manifests_fit_the_schemas_of_kubernetes_and_the_operators(values):
    manifests = render(values)
    assert len(manifests.of_kind("StatefulSet")) >= 2
    for manifest in manifests:
        validate(manifest)


@pytest.mark.parametrize("kind", ["ServiceAccount", "ScaledObject", "PodMonitor", "PrometheusRule", "KafkaUser"])
def test_the_schemas_do_refuse_a_wrong_manifest(kind):
    manifest = render(EVERYTHING).one(kind)
    manifest.setdefault("spec", {})["authorization"] = "misplaced"
    with pytest.raises(Exception, match=r"misplaced|spec"):
        validate(manifest)


def test_the_chart_has_the_version_of_the_program():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["appVersion"] == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def test_every_pod_has_a_read_only_root_and_no_token():
    manifests = render(EVERYTHING, "--set", "strimzi.topics.enabled=false,strimzi.user.enabled=false")
    for component in ("light", "heavy", "ledger", "topics", "test"):
        assert manifests.container(component)["securityContext"]["readOnlyRootFilesystem"]
        assert manifests.pod(component)["spec"]["automountServiceAccountToken"] is False
        assert manifests.pod(component)["spec"]["enableServiceLinks"] is False


@pytest.mark.parametrize(
    "tables",
    [
        HTTP,
        HTTP + 'timeout = "1.5 Min"\n[heavy]\ntimeout = "1h"',
        HTTP + 'timeout = "2s"\n[classes.slow]\ntimeout = "90s"\n[classes.report]\nlane = "heavy"\ntimeout = "10m"',
        HTTP + 'timeout = "2s"\n[classes.slow.destination]\ntimeout = "7_000ms"',
        HTTP + '[worker]\ndrain = "12s"',
        '[destination]\nkind = "python"\nhandler = "json:dumps"',
        '[destination]\nkind = "chat"\nmodel = "m"\ninstructions = "Say"\nschema = {type = "object"}\nurl = "http://model/v1"',
        '[destination]\nkind = "embeddings"\nmodel = "m"\nurl = "http://model/v1"',
    ],
)
def test_the_grace_period_covers_the_drain_and_the_last_commit(tables):
    manifests = render({"topology": topology(tables)})
    for lane in ("light", "heavy"):
        drain = lane_policy(parsed(manifests.topology(lane)), lane).drain
        assert manifests.pod(lane)["spec"]["terminationGracePeriodSeconds"] == drain + 30


def test_each_lanes_memory_budget_follows_its_limit():
    heavy = {"resources": {"limits": {"memory": "2.5G"}}, "memoryReserve": "500M"}
    manifests = render({"heavy": heavy, "topology": topology(HTTP + '[backpressure]\ntarget_latency = "2s"')})
    light, heavy = (parsed(manifests.topology(lane)).backpressure for lane in ("light", "heavy"))
    assert (light.memory, heavy.memory) == ((1024 - 128) * 2**20 * 4 // 5, 1_600_000_000)
    assert light.target_latency == heavy.target_latency == 2


def test_a_stated_memory_budget_that_fits_is_kept():
    manifests = render({"topology": topology(HTTP + '[backpressure]\nmemory = "200MB"')})
    assert parsed(manifests.topology("light")).backpressure.memory == 200_000_000


def test_a_topology_file_reaches_the_pods_with_its_meaning_intact(tmp_path):
    text = topology(
        HTTP + '[destination.headers]\nX-Note = "{{ .Values }} é \\"q\\" \\\\ ${TOKEN}"\n'
        '[tenants."*"]\nweight = 2.0\n[tenants."a.b: c"]\nmax_backlog = 10_000_000\n[classes.critical]\n'
        '[[backpressure.lag]]\ngroup = "review"\nmax_lag = 5'
    )
    path = tmp_path / "saved by notepad.toml"
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    rendered = tomllib.loads(render({}, "--set-file", f"topology={path}").topology("topics"))
    assert rendered == tomllib.loads(text)
    assert type(rendered["tenants"]["a.b: c"]["max_backlog"]) is int


def test_a_change_rolls_only_the_pods_that_it_concerns():
    def templates(values):
        manifests = render(values)
        return manifests.pod("light"), manifests.pod("heavy")

    before = templates({})

    def rolled(values):
        return [old != new for old, new in zip(before, templates(values), strict=True)]

    assert rolled({"topology": topology(HTTP + "concurrency = 3")}) == [True, True]
    assert rolled({"files": {"work.py": "x = 1"}}) == [True, True]
    assert rolled({"heavy": {"memoryReserve": "200Mi"}}) == [False, True]
    assert rolled({"topology": topology(HTTP + "# A remark"), "light": {"replicas": 5}}) == [False, False]


def test_only_the_topics_job_gets_the_account_that_creates_topics():
    manifests = render(CHART / "ci" / "existing-topic-values.yaml")
    for component, secret in {"topics": "admin-kafka", "light": "orders-kafka", "test": "orders-kafka"}.items():
        (password,) = [entry for entry in manifests.container(component)["env"] if entry["name"] == "KAFKA_PASSWORD"]
        assert password["valueFrom"]["secretKeyRef"]["name"] == secret


def test_an_autoscaled_lane_states_no_replicas_and_stops_at_the_partitions():
    manifests = render(EVERYTHING)
    assert "replicas" not in manifests.one("StatefulSet", "light")["spec"]
    assert manifests.one("ScaledObject")["spec"]["maxReplicaCount"] == 12
    assert manifests.one("HorizontalPodAutoscaler")["spec"]["scaleTargetRef"]["name"].endswith("heavy")


def test_a_network_policy_with_no_peers_lets_nobody_in():
    policy = render({"networkPolicy": {"enabled": True, "egress": [{"ports": [{"port": 9092}]}]}}).one("NetworkPolicy")
    assert "Ingress" in policy["spec"]["policyTypes"]
    assert "ingress" not in policy["spec"]


def test_long_release_names_give_distinct_names_that_a_stateful_set_can_use():
    names = {render({}, release="r" * 52 + end).one("StatefulSet", "light")["metadata"]["name"] for end in "ab"}
    assert len(names) == 2
    assert max(map(len, names)) <= 52


@pytest.mark.parametrize(
    "tables",
    [
        "",
        '[source]\npartitions = 3\n[topics]\nreplication = 3\ndead = "Dead_Letters"\n[budget]\nitems = "5/s"',
        '[source]\ntopic = "orders"\npartitions = 5\n[tenants.acme.budget]\nweight = "5/s"',
    ],
)
def test_strimzi_makes_the_topics_that_the_topics_command_would(tables):
    text = topology(HTTP + tables)
    manifests = render({"topology": text, "strimzi": {"cluster": "main", "topics": {"enabled": True}}})
    topics = manifests.of_kind("KafkaTopic")
    specs = [topic["spec"] for topic in topics]
    assert {spec["topicName"]: (spec["partitions"], spec.get("replicas"), spec["config"]) for spec in specs} == {
        spec.name: (spec.partitions, spec.replication, spec.config) for spec in topic_specs(parsed(text))
    }
    assert {topic["metadata"]["annotations"]["helm.sh/resource-policy"] for topic in topics} == {"keep"}
    assert not manifests.of_kind("Job")


def test_strimzi_makes_the_topic_that_the_ledger_would():
    spec = render(EVERYTHING).one("KafkaTopic", ".ledger")["spec"]
    assert (spec["partitions"], spec["config"]) == (12, TOPIC_CONFIG)


def test_no_acl_lets_batchgate_write_to_the_users_own_topic():
    strimzi = {"cluster": "main", "user": {"enabled": True}}
    values = {"topology": topology(HTTP + '[source]\ntopic = "orders"'), "topics": {"enabled": False}}
    acls = render(values | {"strimzi": strimzi}).one("KafkaUser")["spec"]["authorization"]["acls"]
    assert [acl["operations"] for acl in acls if acl["resource"]["name"] == "orders"] == [["Read"]]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"topology": ""}, "--set-file topology="),
        ({"topology": "name = invoices"}, "not valid TOML"),
        ({"topology": 'name = "a"'}, "has no `kafka`"),
        ({"image": {"repository": ""}}, "image.repository is required"),
        ({"light": {"replica": 3}}, "'replica' not allowed"),
        ({"light": {"resources": {"limits": {"memory": "512m"}}}}, "limits/memory"),
        ({"light": {"resources": {"limits": {"memory": "200Mi"}}}}, "raise the limit"),
        ({"light": {"terminationGracePeriodSeconds": 30}}, "the lane drains for 60 s"),
        ({"light": {"autoscaling": {"mode": "keda"}}}, "keda.prometheusAddress is required"),
        ({"light": {"autoscaling": {"mode": "hpa", "minReplicas": 9, "maxReplicas": 9}}}, "[source] partitions"),
        ({"topology": topology(HTTP + '[backpressure]\nmemory = "1GB"')}, "has room for 751MB"),
        ({"topology": topology(HTTP + "timeout = 5")}, "needs a number and a unit"),
        ({"topology": topology(HTTP + 'timeout = "${LIMIT}"')}, "set that variable under `env`"),
        ({"secretEnv": {"TOKEN": "in the clear"}}, "secretEnv/TOKEN"),
        ({"ledger": {"enabled": True}}, "ledger.token.name is required"),
        ({"networkPolicy": {"enabled": True}}, "no worker could reach"),
        ({"strimzi": {"topics": {"enabled": True}}}, "strimzi.cluster is required"),
        ({"strimzi": {"cluster": "main", "user": {"enabled": True}}}, "may not create topics"),
        ({"monitoring": {"alerts": {"enabled": True, "disabled": ["Stalled"]}}}, "no alert named Stalled"),
    ],
)
def test_wrong_values_are_refused_with_the_cause(values, message):
    done = template(values, check=False)
    assert done.returncode
    assert message in done.stderr


def test_a_timeout_may_come_from_a_plain_variable():
    manifests = render({"topology": topology(HTTP + 'timeout = "${LIMIT}"'), "env": {"LIMIT": "5s"}})
    assert manifests.pod("light")["spec"]["terminationGracePeriodSeconds"] == 35
