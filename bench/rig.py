"""What the workloads share: a broker, topologies on it, a destination, and ways to watch a run."""

import os
import statistics
import sys
import tempfile
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path

import psutil
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import NewTopic
from msgspec import Raw, json

from batchgate.codecs.items import encode_item
from batchgate.dev.broker import FULL_SPEED, DevBroker
from batchgate.dev.ports import free_port
from batchgate.dev.process import Child
from batchgate.kafka import clients, reading
from batchgate.operate.audit import audit
from batchgate.records.item import Item
from bench import peers
from tests.support.project import Project
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[1]
PAYLOAD = Raw(json.encode({"customer": "c-123456", "amount": 1234.5, "text": "lorem ipsum " * 14 + "lorem"}))
"""With its id, an item of 250 B."""
_MOST_QUEUED_BYTES = 12_000_000
NO_OP = '[destination]\nkind = "python"\nhandler = "bench.handlers:nothing"\n'


def item_id(number):
    return f"item-{number:08}"


def plain_item(number):
    return Item(item_id(number), PAYLOAD)


def percentile(values, share):
    ordered = sorted(values)
    return ordered[min(len(ordered) - 1, int(share * len(ordered)))]


def summarise(runs):
    """The median, least and greatest of each figure."""
    columns = {name: [run[name] for run in runs] for name in runs[0]}
    return {name: {"median": statistics.median(v), "min": min(v), "max": max(v)} for name, v in columns.items()}


class Rig(ExitStack):
    def __enter__(self):
        super().__enter__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="batchgate-bench-")))
        self.broker = os.environ.get("BATCHGATE_TEST_BROKER")
        self.broker = self.broker or self.enter_context(DevBroker(java_options=FULL_SPEED)).bootstrap
        os.environ["PYTHONPATH"] = str(ROOT)
        return self

    @contextmanager
    def project(self, toml, source=None):
        """With a `source`, it reads that project's items, so that all contenders get the very same records."""
        if source is not None:
            form = source.topology.source.format
            toml += f'\n[source]\ntopic = "{source.names.items}"\nstart = "earliest"\nformat = "{form}"\n'
        project = Project(self.broker, self.folder, toml)
        try:
            yield project
        except BaseException:
            project.close()
            raise
        with redirect_stdout(None):
            project.close()

    @contextmanager
    def preloaded(self, count, *, tenants=64, partitions=8, form="json", **load):
        with self.project(f'{NO_OP}[source]\nformat = "{form}"\npartitions = {partitions}') as project:
            preload(project, count, tenants, **load)
            yield project

    @contextmanager
    def destination(self, shape):
        """Yields its port, and a function that gives it a new shape and returns its calls so far."""
        port = free_port()
        process = Child([sys.executable, "-m", "bench.destination", str(port)], self.folder / "destination.log")

        def reshape(new=shape):
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/shape", json.encode(new)) as reply:
                return json.decode(reply.read())

        def answers():
            with suppress(OSError):
                return reshape() == []

        try:
            wait_until(answers, "the destination")
            yield port, reshape
        finally:
            process.stop(patience=0)

    @contextmanager
    def peer(self, name, source, port=""):
        """Yields its process and the topic that it writes."""
        topic = f"{name}-{time.time_ns()}"
        partitions = source.topology.source.partitions
        source.admin.create_topics([NewTopic(topic, partitions)])[topic].result()
        settings = {"BROKER": self.broker, "INPUT": source.names.items, "OUTPUT": topic, "PORT": str(port)}
        settings["FORMAT"] = source.topology.source.format
        environment = os.environ | {f"PEER_{key}": value for key, value in settings.items()}
        process = Child(peers.command(name), self.folder / f"{topic}.log", environment, cwd=self.folder)
        try:
            yield process, topic
            assert process.poll() is None, process.output()[-3000:]
        finally:
            process.stop(patience=0)
            source.admin.delete_topics([topic])[topic].result()


def http(port, extra=""):
    return f'[destination]\nkind = "http"\nurl = "http://127.0.0.1:{port}/batch"\n{extra}\n'


def preload(project, count, tenants, prefix="tenant", item=plain_item, in_a_row=1):
    """The tenants take turns, each with so many items in a row."""
    keys, form = [f"{prefix}-{number}".encode() for number in range(tenants)], project.topology.source.format
    producer, topic = clients.producer(project.topology, {"linger.ms": 50}), project.names.items
    queued = 0
    for number in range(count):
        value = encode_item(item(number), form)
        producer.produce(topic, value, keys[number // in_a_row % tenants])
        queued += len(value)
        if queued > _MOST_QUEUED_BYTES:
            producer.flush()
            queued = 0
    assert producer.flush(60) == 0


def require_audit(project):
    report = audit(project.topology, wait=120)
    assert report.ok, report.findings
    return report


def throughput(source, process, topic, total, time_limit=600.0):
    """Items a second, CPU for each item and peak memory, from a fiftieth of the way in until the end or the limit."""
    places = [TopicPartition(topic, n) for n in range(source.topology.source.partitions)]
    watcher = clients.consumer(source.topology, {"isolation.level": "read_uncommitted"})
    parent, first, memory, give_up_at = psutil.Process(process.pid), None, 0, time.monotonic() + 120
    while True:
        assert process.poll() is None and (first or time.monotonic() < give_up_at), process.output()[-3000:]
        with suppress(KafkaException):
            done = sum(watcher.get_watermark_offsets(place, 2)[1] for place in places)
            cpu = sum(sum(each.cpu_times()[:2]) for each in (parent, *parent.children()))
            sample = (time.monotonic(), done, cpu)
            memory = max(memory, parent.memory_info().rss)
            if first is None and done >= min(total / 50, 5000):
                first = sample
            elif first is not None and (done >= 0.98 * total or sample[0] > first[0] + time_limit):
                seconds, items, cpu = (now - then for now, then in zip(sample, first, strict=True))
                return {"items_per_s": items / seconds, "cpu_us": 1e6 * cpu / max(items, 1), "rss_mb": memory / 1e6}
        time.sleep(0.01 * len(places))


class Stopwatch:
    """Times items from just before they are published until a `read_committed` consumer has their outcomes."""

    def __init__(self, project, topic=None, tenants=None):
        self._project, self._topic, self._tenants = project, topic or project.names.outcomes, tenants
        self._producer = clients.producer(project.topology, {"linger.ms": 0})
        self._producer.list_topics(project.names.items, 30)
        self.published, self.latencies, self.outcomes = {}, {}, {}
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._listen, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def publish(self, tenant, item, partition=-1):
        self.published[item["id"]] = time.monotonic()
        self._producer.produce(self._project.names.items, json.encode(item), tenant, partition)
        self._producer.poll(0)

    def play(self, schedule):
        """Takes seconds from now, each with the arguments of `publish`. An item may be a function that makes one."""
        start = time.monotonic()
        for at, tenant, item, *partition in schedule:
            time.sleep(max(0.0, start + at - time.monotonic()))
            self.publish(tenant, item() if callable(item) else item, *partition)

    def wait(self):
        wait_until(lambda: len(self.latencies) == len(self.published), "every outcome", 300)

    def warm_up(self, tenants, partitions=None):
        """With `partitions`, the tenants take them in turn."""
        for number, tenant in enumerate(tenants):
            item = {"id": f"warm-{number}", "payload": {"text": "", "tokens": 1}}
            self.publish(tenant, item, number % partitions if partitions else -1)
        self.wait()
        for record in (self.published, self.latencies, self.outcomes):
            record.clear()

    def _listen(self):
        consumer = clients.consumer(self._project.topology, {"enable.partition.eof": False})
        reading.assign(consumer, self._topic, range(self._project.topology.source.partitions))
        while not self._done.is_set():
            messages, now = reading.next_messages(consumer), time.monotonic()
            for message in messages:
                if not message.error() and (self._tenants is None or message.key() in self._tenants):
                    outcome = json.decode(message.value())
                    self.outcomes[outcome["id"]] = outcome
                    self.latencies[outcome["id"]] = now - self.published[outcome["id"]]
        consumer.close()
