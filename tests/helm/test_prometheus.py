"""A real Prometheus scrapes real workers, and is asked every query that the chart ships."""

import contextlib
import json
import re

import httpx
import pytest
import yaml

from batchgate.dev.process import Child
from tests.helm.chart import render
from tests.helm.pods import pod_from
from tests.helm.tools import program
from tests.support.waiting import free_port, wait_until

TABLES = '[source]\npartitions = 2\n[heavy]\nmin_weight = 10\n[destination]\nkind = "python"\nhandler = "work:handle"\n'
VALUES = {
    "files": {"work.py": "def handle(batch):\n    return {item.id: 1 for item in batch.items}\n"},
    "light": {"autoscaling": {"mode": "keda"}},
    "keda": {"prometheusAddress": "http://prometheus:9090"},
    "monitoring": {part: {"enabled": True} for part in ("podMonitor", "alerts", "dashboard")},
}
_SELECTOR = re.compile(r"\w+\{[^}]*\}")


@contextlib.contextmanager
def workers(app, folder):
    manifests = render(VALUES | {"topology": app.path.read_text()})
    with contextlib.ExitStack() as stack:
        lanes = ("light", "heavy")
        yield (
            manifests,
            {lane: stack.enter_context(contextlib.closing(pod_from(manifests, lane, folder))) for lane in lanes},
        )


def scrape_config(manifests, pods):
    """What the operator makes of the PodMonitor, with the pods' labels as discovery would give them."""
    monitor = manifests.one("PodMonitor")["spec"]
    (endpoint,) = monitor["podMetricsEndpoints"]
    targets = []
    for lane, pod in pods.items():
        labels = manifests.pod(lane)["metadata"]["labels"]
        assert monitor["selector"]["matchLabels"].items() <= labels.items()
        assert all(labels[rule["key"]] in rule["values"] for rule in monitor["selector"]["matchExpressions"])
        assert endpoint["port"] in [port["name"] for port in pod.container["ports"]]
        discovered = {f"__meta_kubernetes_pod_label_{re.sub(r'\W', '_', key)}": value for key, value in labels.items()}
        discovered["__meta_kubernetes_pod_name"] = pod.name
        targets.append({"targets": [f"127.0.0.1:{pod.port}"], "labels": discovered})
    relabel = [
        {re.sub(r"[A-Z]", lambda capital: f"_{capital[0].lower()}", key): value for key, value in rule.items()}
        for rule in endpoint["relabelings"]
    ]
    return {"job_name": "pods", "metrics_path": endpoint["path"], "static_configs": targets, "relabel_configs": relabel}


@contextlib.contextmanager
def prometheus(folder, scrape):
    config = {"global": {"scrape_interval": "2s"}, "scrape_configs": [scrape]}
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    options = ("--config.file=prometheus.yaml", "--storage.tsdb.path=tsdb", f"--web.listen-address={address}")
    server = Child([program("prometheus"), *options], folder / "prometheus.log", cwd=folder)

    def ask(query):
        assert server.poll() is None, server.output()
        try:
            answer = httpx.post(f"http://{address}/api/v1/query", data={"query": query}, trust_env=False, timeout=60)
        except httpx.TransportError:
            return []
        assert answer.status_code in (200, 503), f"{query}: {answer.text}"
        results = answer.json()["data"]["result"] if answer.is_success else []
        return [result for result in results if result["value"][1] != "NaN"]

    try:
        yield ask
    finally:
        server.stop(patience=0)


def test_every_dashboard_alert_and_scaling_query_finds_data(project, tmp_path):
    app = project(TABLES)
    with workers(app, tmp_path) as (manifests, pods), prometheus(tmp_path, scrape_config(manifests, pods)) as ask:
        dashboard = json.loads(manifests.one("ConfigMap", "batchgate")["data"]["batchgate.json"])
        metric, label = re.fullmatch(
            r"label_values\((.*), (.*)\)", dashboard["templating"]["list"][1]["query"]
        ).groups()
        job = wait_until(lambda: ask(metric), "the first scrape", 200)[0]["metric"][label]
        panels = [
            re.sub(r"\$__(rate_interval|range)", "5m", target["expr"].replace("$job", job))
            for panel in dashboard["panels"]
            for target in panel["targets"]
        ]
        scaling = manifests.one("ScaledObject")["spec"]["triggers"][0]["metadata"]["query"]
        alerts = [rule["expr"] for rule in manifests.one("PrometheusRule")["spec"]["groups"][0]["rules"]]
        # A quiet alert returns nothing, so it is each of its selectors that must find series.
        empty = {*panels, scaling, *_SELECTOR.findall(" ".join([scaling, *alerts]))}
        sent = iter(range(10**6))

        def all_answered():
            for weight in (1, 10):
                app.produce("acme", {"id": str(next(sent)), "payload": 1, "weight": weight})
            app.flush()
            empty.difference_update([query for query in empty if ask(query)])
            return not empty

        try:
            wait_until(all_answered, "data for every query")
        finally:
            print(*empty, sep="\n")
        for alert in alerts:
            ask(alert)


@pytest.mark.timeout(700)
def test_a_hundred_thousand_tenants_add_no_series(project, tmp_path):
    app = project(TABLES)
    with workers(app, tmp_path) as (_, pods):
        light = pods["light"]
        wait_until(lambda: light.passes("startupProbe"), "the worker")

        def series_after(tenants):
            for tenant in tenants:
                app.produce(f"tenant-{tenant}", {"id": "1", "payload": 1, "expires": 1 if tenant % 100 else None})
            app.flush()
            wait_until(lambda: light.metric("batchgate_outcomes_total") >= tenants.stop, "the outcomes", 600)
            return {line.rpartition(" ")[0] for line in light.get("/metrics").text.splitlines() if line[0] != "#"}

        few = series_after(range(100))
        many = series_after(range(100, 100_000))
        assert not any("tenant-" in series for series in many)
        assert len(many) <= len(few) + 20


def test_a_worker_whose_destination_is_down_passes_every_probe(project, tmp_path):
    app = project(f'[destination]\nkind = "http"\nurl = "http://127.0.0.1:{free_port()}/"')
    app.produce("acme", {"id": "1", "payload": 1})
    app.flush()
    with contextlib.closing(pod_from(render({"topology": app.path.read_text()}), "light", tmp_path)) as pod:
        wait_until(lambda: pod.passes("startupProbe") and pod.metric("batchgate_breaker_open"), "the breaker to open")
        assert pod.passes("livenessProbe")
        assert pod.passes("readinessProbe")
