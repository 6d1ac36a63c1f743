"""promtool's unit tests for each alert as the chart renders it, and for the autoscaling query."""

import re

import pytest
import yaml

from batchgate.observe.catalogue import CATALOGUE
from tests.helm.chart import CHART, EVERYTHING, ROOT, render
from tests.helm.tools import program, run

JOB = "billing/invoices-batchgate"
COMMITTED = 'batchgate_transactions_total{result="committed"}'
ABORTED = 'batchgate_transactions_total{result="aborted"}'
SUCCEEDED = 'batchgate_outcomes_total{status="succeeded"}'
UNCERTAIN = 'batchgate_outcomes_total{status="uncertain"}'
FAILED = 'batchgate_outcomes_total{status="failed"}'
PAUSED = 'batchgate_paused{reason="breaker"}'
BREAKER = 'batchgate_breaker_open{route="reports"}'
CALLS = "batchgate_calls_total{}"
DELETED = 'batchgate_gaps_total{cause="retention"}'
PARTITIONS = "batchgate_partitions{}"
IDLE_PARTITIONS = 'batchgate_partitions{instance="b"}'
STARTED = "process_start_time_seconds{}"
LATE = "batchgate_deadlines_missed_total{}"
READY = "batchgate_oldest_ready_seconds{}"
OLDEST = "batchgate_oldest_item_age_seconds{}"
FIRES, QUIET = True, False

# Each series has a sample a minute, and the alert is judged at minute 30.
CASES = {
    "BatchgateWorkerDown": {
        "it stopped answering": (FIRES, {"up{}": "1x20 0x10"}),
        "there is none": (FIRES, {'up{job="another"}': "1x30"}),
        "it is restarting": (QUIET, {"up{}": "1x27 0x3"}),
    },
    "BatchgateStalled": {
        "commits stopped": (FIRES, {PARTITIONS: "4x30", COMMITTED: "0+12x15 180x15"}),
        "one of two workers is stuck": (FIRES, {PARTITIONS: "2x30", COMMITTED: "0+12x30", IDLE_PARTITIONS: "2x30"}),
        "no worker owns anything": (FIRES, {PARTITIONS: "0x30", COMMITTED: "0x30"}),
        "ready items get no calls": (FIRES, {READY: "0+60x30", CALLS: "9x30", BREAKER: "0x30"}),
        "ready items wait for the breaker": (QUIET, {READY: "0+60x30", CALLS: "9x30", BREAKER: "1x30"}),
        "ready items wait for other calls": (QUIET, {READY: "0+60x30", CALLS: "0+1x30"}),
        "ready items wait for a long call": (QUIET, {READY: "0+60x30", "batchgate_calls_in_flight{}": "4x30"}),
        "it is paused on purpose": (QUIET, {PARTITIONS: "4x30", COMMITTED: "0+12x30", PAUSED: "1x30"}),
        "a worker is spare": (QUIET, {PARTITIONS: "4x30", COMMITTED: "0+12x30", IDLE_PARTITIONS: "0x30"}),
    },
    "BatchgatePausedTooLong": {
        "it never lets up": (FIRES, {PAUSED: "0x5 1x25"}),
        "one class's destination is down": (FIRES, {PAUSED: "0x30", BREAKER: "0x5 1x25"}),
        "it pauses and resumes": (QUIET, {PAUSED: "1 1 0 " * 11}),
        "the pause is recent": (QUIET, {PAUSED: "0x20 1x10"}),
    },
    "BatchgateDeadlinesMissed": {
        "it goes on": (FIRES, {LATE: "0+1x30"}),
        "it was one burst": (QUIET, {LATE: "0x25 500x5"}),
    },
    "BatchgateUncertainItems": {
        "there is one": (FIRES, {UNCERTAIN: "0x20 1x10", STARTED: "-9000x30"}),
        "a new worker found it before its first scrape": (FIRES, {UNCERTAIN: "_x20 3x10", STARTED: "_x20 1190x10"}),
        "it was long ago": (QUIET, {UNCERTAIN: "3x30", STARTED: "-9000x30"}),
        "a new worker found none": (QUIET, {UNCERTAIN: "_x20 0x10", STARTED: "_x20 1190x10"}),
    },
    "BatchgateDeadLetters": {
        "one in fifty fails": (FIRES, {SUCCEEDED: "0+980x30", FAILED: "0+20x30"}),
        "one in a thousand fails": (QUIET, {SUCCEEDED: "0+999x30", FAILED: "0+1x30"}),
        "nothing flows": (QUIET, {SUCCEEDED: "5x30", FAILED: "5x30"}),
    },
    "BatchgateStarvation": {
        "others are served": (FIRES, {READY: "3000+60x30", SUCCEEDED: "0+100x30"}),
        "nobody is served": (QUIET, {READY: "3000+60x30", SUCCEEDED: "7x30"}),
        "the wait is short": (QUIET, {READY: "600x30", SUCCEEDED: "0+100x30"}),
    },
    "BatchgateBacklogNearRetention": {
        "it is four days old": (FIRES, {OLDEST: "345600+60x30"}),
        "it is three days old": (QUIET, {OLDEST: "259200+60x30"}),
    },
    "BatchgateRecordsLost": {
        "retention overtook a worker": (FIRES, {DELETED: "0x20 90x10", STARTED: "-9000x30"}),
        "a new worker found the gap": (FIRES, {DELETED: "_x20 90x10", STARTED: "_x20 1190x10"}),
        "an operator skipped some": (QUIET, {'batchgate_gaps_total{cause="reset"}': "0x20 1x10", DELETED: "0x30"}),
    },
    "BatchgateTransactionFailures": {
        "they go on": (FIRES, {ABORTED: "0+1x30", COMMITTED: "0+12x30"}),
        "a rebalance aborted one": (QUIET, {ABORTED: "0x25 1x5", COMMITTED: "0+12x30"}),
    },
}


def rules(values=None):
    alerts = {"enabled": True} | (values or {})
    return render({"monitoring": {"alerts": alerts}}).one("PrometheusRule")["spec"]


def input_series(series):
    def labelled(selector):
        name, _, own = selector.removesuffix("}").partition("{")
        labels = {"job": JOB, "instance": "a", "lane": "light", "component": "light"}
        labels |= dict(re.findall(r'(\w+)="(.*?)"', own))
        return f"{name}{{{','.join(f'{key}="{value}"' for key, value in labels.items())}}}"

    return [{"series": labelled(selector), "values": values.strip()} for selector, values in series.items()]


def promtool_test(folder, spec, cases):
    """Each case is (name, series, expression, its value at minute 30)."""
    tests = [
        {
            "name": name,
            "interval": "1m",
            "input_series": input_series(series),
            "promql_expr_test": [
                {"expr": query, "eval_time": "30m", "exp_samples": [{"labels": "{}", "value": value}]}
            ],
        }
        for name, series, query, value in cases
    ]
    (folder / "rules.yaml").write_text(yaml.safe_dump(spec))
    (folder / "test.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": tests}))
    assert "SUCCESS" in run(program("promtool"), "test", "rules", "test.yaml", cwd=folder).stdout


def firing(alert):
    return f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)'


@pytest.mark.parametrize("alert", CASES)
def test_an_alert_fires_when_it_should_and_only_then(alert, tmp_path):
    assert {fires for fires, _ in CASES[alert].values()} == {FIRES, QUIET}
    cases = [(name, series, firing(alert), int(fires)) for name, (fires, series) in CASES[alert].items()]
    promtool_test(tmp_path, rules(), cases)


def test_every_alert_has_cases_and_a_section_in_the_runbook():
    sections = re.findall(r"^### (Batchgate\w+)$", (ROOT / "docs" / "operations.md").read_text(), re.MULTILINE)
    (group,) = rules()["groups"]
    assert [rule["alert"] for rule in group["rules"]] == list(CASES) == sections
    links = [rule["annotations"]["runbook_url"] for rule in group["rules"]]
    assert links == [f"docs/operations.md#{section.lower()}" for section in sections]


def test_the_chart_and_its_manual_name_only_metrics_of_the_catalogue():
    parts = {"histogram": ("_bucket", "_sum", "_count")}
    known = {metric.name + part for metric in CATALOGUE for part in parts.get(metric.kind, ("",))}
    files = [*(CHART / "files").iterdir(), CHART / "templates" / "autoscaling.yaml", ROOT / "docs" / "operations.md"]
    named = {name for path in files for name in re.findall(r"\bbatchgate_\w+", path.read_text())}
    assert named
    assert named <= known


def test_values_set_thresholds_and_leave_alerts_out(tmp_path):
    spec = rules({"retentionHours": 24, "starvationMinutes": 5, "disabled": ["BatchgateWorkerDown"]})
    series = {OLDEST: "50000x30", READY: "600x30", SUCCEEDED: "0+100x30"}
    expected = {"BatchgateBacklogNearRetention": 1, "BatchgateStarvation": 1, "BatchgateWorkerDown": 0}
    promtool_test(tmp_path, spec, [(alert, series, firing(alert), count) for alert, count in expected.items()])


def test_the_rules_file_is_valid_without_the_chart():
    done = run(program("promtool"), "check", "rules", CHART / "files" / "alerts.yaml")
    assert f"{len(CASES)} rules found" in done.stdout


def test_keda_adds_workers_for_their_own_load_and_never_for_the_destinations(tmp_path):
    trigger = render(EVERYTHING).one("ScaledObject")["spec"]["triggers"][0]["metadata"]
    wanted = f"ceil(({trigger['query']}) / {trigger['threshold']})"
    first, second = "process_cpu_seconds_total{}", 'process_cpu_seconds_total{instance="b"}'
    busy = {first: "0+57x30", second: "0+57x30"}
    cases = [
        ("both are busy", busy | {PAUSED: "0x30"}, wanted, 3),
        ("their own memory pauses them", busy | {'batchgate_paused{reason="memory"}': "1x30"}, wanted, 3),
        ("the destination is down", busy | {PAUSED: "1x30"}, wanted, 2),
        ("one class's destination is down", busy | {BREAKER: "1x30"}, wanted, 2),
        ("the destination was just slow", busy | {'batchgate_paused{reason="latency"}': "0x26 1 0x3"}, wanted, 2),
        ("they wait for calls", {first: "0+6x30", second: "0+6x30", PAUSED: "0x30"}, wanted, 1),
    ]
    promtool_test(tmp_path, {"groups": []}, cases)
