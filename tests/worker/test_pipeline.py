"""The main job, with real workers on the real broker."""

import json
import threading
import urllib.error
import urllib.request
from collections import Counter
from contextlib import suppress

from confluent_kafka import TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from batchgate.kafka import clients
from batchgate.observe.catalogue import CATALOGUE
from tests.support.endpoint import Answer, Endpoint
from tests.support.waiting import free_port, wait_until

UNUSED = '[destination]\nkind = "python"\nhandler = "json:dumps"'


def fetch(port, path):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=60) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, ""
    except OSError:
        return None, ""


def total(port, name, **labels):
    samples = (s for family in text_string_to_metric_families(fetch(port, "/metrics")[1]) for s in family.samples)
    return sum(s.value for s in samples if s.name == f"batchgate_{name}" and labels.items() <= s.labels.items())


def http(endpoint, rest=""):
    return f'[source]\npartitions = 2\n[destination]\nkind = "http"\nurl = "{endpoint.url}"\n{rest}'


def test_items_become_batches_and_outcomes_in_both_lanes_and_show_in_the_metrics(project):
    limits = '[batch]\nmax_items = 5\nmax_bytes = "20KB"\nmax_weight = 20\nmax_wait = "3s"\n[heavy]\nmin_weight = 15'
    with Endpoint() as endpoint:
        p, port = project(http(endpoint, limits)), free_port()
        for number in range(10):
            p.produce("count", {"id": f"c{number}", "payload": "secret-payload"})
            p.produce("bytes", {"id": f"b{number}", "payload": "x" * 8000})
            p.produce("weight", {"id": f"w{number}", "payload": 0, "weight": 10})
        p.produce("time", {"id": "alone", "payload": 0})
        p.produce("time", b"\xff secret-payload")
        p.produce("time", {"id": "large", "payload": 0, "weight": 15})
        p.flush()
        worker = p.start("run", "--http", f"127.0.0.1:{port}")
        outcomes = {outcome["id"]: outcome for outcome in p.outcomes(at_least=33)}

        assert Counter(outcome["status"] for outcome in outcomes.values()) == {"succeeded": 32, "rejected": 1}
        assert outcomes[None]["error"]["code"] == "unreadable"
        assert [letter.value() for letter in p.read(p.names.dead)] == [b"\xff secret-payload"]
        assert (outcomes["large"]["lane"], outcomes["large"]["source"]["topic"]) == ("heavy", p.names.items)
        assert set(endpoint.applied().values()) == {1}
        assert max(len(call.body) for call in endpoint.calls) <= 20_000
        events = [json.loads(message.value()) for message in p.read(p.names.batches)]
        closed = {(event["tenant"], event["close_reason"]) for event in events if event["kind"] == "batch"}
        assert closed >= {(reason, reason) for reason in ("count", "bytes", "weight", "time")}

        wait_until(lambda: total(port, "outcomes_total", status="succeeded") == 32, "both lanes' metrics")
        assert total(port, "outcomes_total", lane="heavy") == total(port, "diverted_total") == 1
        assert total(port, "batch_items_sum") == 32
        exposed = fetch(port, "/metrics")[1]
        assert [metric.name for metric in CATALOGUE if f"# TYPE {metric.name} " not in exposed] == []
        assert fetch(port, "/healthz")[0] == 200
        wait_until(lambda: fetch(port, "/readyz")[0] == 200, "readiness")

        assert worker.stop() == 0
        assert "secret-payload" not in worker.output()
        assert {json.loads(line)["lane"] for line in worker.output().splitlines()} == {"light", "heavy"}
        p.cli("audit")


def test_metrics_count_items_and_not_calls(project):
    def script(call):
        first = call.number == 0 or "bad" in call.ids
        return call.apply(bad={"status": "failed"}, later={"status": "retry"}) if first else call.apply()

    with Endpoint(script) as endpoint:
        p, port = project(http(endpoint, '[batch]\nmax_items = 4\nmax_wait = "2s"')), free_port()
        for name in ("a", "b", "bad", "later"):
            p.produce("acme", {"id": name, "payload": 0})
        p.flush()
        p.start("run", "--lane", "light", "--http", f"127.0.0.1:{port}")
        wait_until(lambda: total(port, "outcomes_total") == 4, "four outcomes in the metrics")
        assert total(port, "outcomes_total", status="failed") == total(port, "repeats_total") == 1
        assert total(port, "calls_total") == 2


def test_slow_calls_pause_reading_which_resumes_by_itself(project):
    healthy = threading.Event()

    def script(call):
        healthy.wait(0.3)
        return call.apply()

    with Endpoint(script) as endpoint:
        settings = 'concurrency = 4\n[batch]\nmax_items = 1\n[backpressure]\ntarget_latency = "200ms"'
        p, port = project(http(endpoint, settings)), free_port()
        for number in range(200):
            p.produce("acme", {"id": f"i{number}", "payload": 0})
        p.flush()
        p.start("run", "--lane", "light", "--http", f"127.0.0.1:{port}")
        wait_until(lambda: total(port, "pauses_total", reason="latency"), "a pause")
        p.produce("acme", {"id": "during", "payload": 0})
        p.flush()
        healthy.set()
        assert len(p.outcomes(at_least=201)) == 201
        wait_until(lambda: total(port, "paused") == total(port, "backlog_items") == 0, "the pause to end")


def test_a_lagging_group_downstream_lowers_the_concurrency_until_it_catches_up(project):
    with Endpoint(lambda _: Answer(500)) as endpoint:
        lag = '[[backpressure.lag]]\ngroup = "@NAME@.review"\nmax_lag = 10'
        p, port = project(http(endpoint, lag)), free_port()
        reviewer = clients.consumer(p.topology, {"group.id": f"{p.name}.review"})

        def reviewed_up_to(offset):
            with suppress(Exception):
                return reviewer.commit(offsets=[TopicPartition(p.names.dead, 0, offset)], asynchronous=False)

        for _ in range(20):
            p.produce("acme", b"to review", partition=0, topic=p.names.dead)
        p.flush()
        wait_until(lambda: reviewed_up_to(0), "the reviewer's commit")
        p.start("run", "--lane", "light", "--http", f"127.0.0.1:{port}")
        wait_until(lambda: total(port, "concurrency_limit") == total(port, "pressure", source="lag") == 1, "pressure")
        wait_until(lambda: reviewed_up_to(20), "the reviewer's commit")
        wait_until(lambda: total(port, "concurrency_limit") == 16, "the pressure to go")
        reviewer.close()


def test_an_unreachable_broker_or_missing_topics_are_named_without_a_traceback(project):
    nowhere = project(UNUSED, create=False, broker=f"127.0.0.1:{free_port()}")
    for p, advice in ((nowhere, "bootstrap.servers"), (project(UNUSED, create=False), "batchgate topics")):
        done = p.cli("run", check=False)
        assert done.returncode == 1
        assert advice in done.stderr
        assert "Traceback" not in done.stderr


def test_a_worker_told_to_wait_for_its_broker_stays_alive_and_is_not_ready(project):
    p = project(UNUSED, create=False, broker=f"127.0.0.1:{free_port()}")
    port = free_port()
    worker = p.start("run", "--wait-for-broker", "--http", f"127.0.0.1:{port}")
    wait_until(lambda: "broker_unreachable" in worker.output(), "the warning")
    assert (fetch(port, "/healthz")[0], fetch(port, "/readyz")[0]) == (200, 503)
    assert worker.stop() == 0
