"""Events as workers write them, and a running ledger to ask."""

import json
import time
import urllib.error
import urllib.request
from contextlib import closing, suppress

from msgspec import json as encoder

from batchgate.kafka import clients
from batchgate.ledger.topic import committed_offsets, describe_events, ledger_name, offset_reader
from batchgate.records.events import BatchEvent, Score, Summary, Tally
from tests.support.waiting import free_port, wait_until

TOPOLOGY = """
[source]
partitions = 4
[destination]
kind = "python"
handler = "builtins:repr"
"""
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def event(tenant="acme", *, at=None, class_="default", cost=0.25, errors=None, call=None, **statuses):
    """A call's event, with `call` overriding its fields. With `call=False`, a summary."""
    statuses = statuses or {"succeeded": 1}
    items = sum(statuses.values())
    shared = {
        "tenant": tenant,
        "class_": class_,
        "lane": "light",
        "ended_at": int((time.time() if at is None else at) * 1000),
        "outcomes": Tally(
            statuses, float(items), cost, deadlines_met=statuses.get("succeeded", 0), errors=errors or {}
        ),
    }
    if call is False:
        return encoder.encode(Summary(**shared))
    fields = {
        **{"batch_id": "b", "scope": None, "close_reason": "count", "score": Score(0, 0, 0, 0, 0, 0, 0, "fair")},
        **{"items": items, "bytes": 100 * items, "weight": items, "observed_weight": None, "output_tokens": 0},
        **{"repeats": 0, "first_item_wait": 0.05, "queue_time": 0.2, "duration": 0.5, "result": "answered"},
    }
    return encoder.encode(BatchEvent(**shared, cost=cost, **fields | (call or {})))


class Instance:
    def __init__(self, project, *arguments, env=None, token=None):
        self.url = f"http://127.0.0.1:{free_port()}"
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        env = {"TMPDIR": str(project.folder), "BATCHGATE_LEDGER_TOKEN": token or ""} | (env or {})
        self.process = project.start("ledger", "--http", self.url.removeprefix("http://"), *arguments, env=env)
        wait_until(self._is_ready, "the ledger to be ready", 180)

    def _is_ready(self):
        assert self.process.poll() is None, f"Exit status {self.process.returncode}: {self.process.output()}"
        with suppress(OSError):
            return self.fetch("/readyz")[0] == 200

    def fetch(self, path, headers=None):
        request = urllib.request.Request(self.url + path, headers=self._headers if headers is None else headers)
        try:
            response = _direct.open(request, timeout=90)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with closing(response):
            return response.status, response.read()

    def get(self, path):
        status, body = self.fetch(f"/api/{path}")
        assert status == 200, body
        return json.loads(body)

    def wait_for(self, outcomes):
        """The totals, once they hold at least so many outcomes."""

        def enough():
            assert self.process.poll() is None, f"Exit status {self.process.returncode}: {self.process.output()}"
            totals = self.get("totals")
            tenants = sum(each["outcomes"] for each in self.get("tenants?limit=1000")["tenants"])
            return min(totals["outcomes"], tenants) >= outcomes and totals

        return wait_until(enough, f"{outcomes} outcomes in the ledger", 180)


class Books:
    """A project with a writer of events, whose ledger topic and processes end with it."""

    def __init__(self, project):
        self.project = project
        self.name = ledger_name(project.topology)
        self._instances = []
        self._producer = None

    def start(self, *arguments, **options):
        self._instances.append(Instance(self.project, *arguments, **options))
        return self._instances[-1]

    def write(self, events, *, commit=True, partition=None):
        """One transaction. Without `partition`, the events take turns."""
        if self._producer is None:
            self._producer = clients.producer(self.project.topology, {"transactional.id": f"{self.project.name}.test"})
            self._producer.list_topics(self.project.names.batches, 90)
            self._producer.init_transactions(90)
        self._producer.begin_transaction()
        for number, value in enumerate(events):
            place = number % 4 if partition is None else partition
            self._producer.produce(self.project.names.batches, value, partition=place)
        self._producer.flush(90)
        (self._producer.commit_transaction if commit else self._producer.abort_transaction)(90)

    def committed(self):
        with offset_reader(self.project.topology) as reader:
            return committed_offsets(reader, describe_events(self.project.admin, self.project.topology))

    def close(self):
        for instance in self._instances:
            instance.process.stop(patience=0)
        self.project.admin.delete_topics([self.name], request_timeout=10)[self.name].exception()
