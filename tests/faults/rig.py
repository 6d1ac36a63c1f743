"""Real workers on a real broker, with everything recorded that the guarantees' checkers need."""

import json
import os
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import count
from subprocess import TimeoutExpired

import msgspec

from batchgate import guarantees
from batchgate.operate.deployment import connect
from batchgate.records.item import Item
from batchgate.records.state import Checkpoint, Gap, PartitionStatus, StoredState
from tests.faults.witnesses import Destination, OutcomeReader
from tests.support.project import Project
from tests.support.waiting import wait_until

PATIENCE = 120
CONCURRENCY = 4
SHORT_SESSION = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 200}
"""A starved worker can lose a session this short, so a test that uses it must allow for uncertain items."""
HEAVY = {"weight": 10}
SAFE = {"class": "safe"}
"""Items of this class go to an idempotent destination. The others do not."""

_TOPOLOGY = """
{tables}
[source]
partitions = {partitions}
{source}
[heavy]
min_weight = 10
destination.url = "{origin}/heavy"
[classes.safe]
idempotent = true
[destination]
kind = "http"
url = "{origin}/light"
concurrency = {concurrency}
timeout = "10m"
headers.X-Worker = "${{WORKER:-none}}"
"""


class Rig:
    def __init__(self, broker, folder, tables="", *, partitions=1, source="", concurrency=CONCURRENCY, kafka=None):
        self.inputs = []
        self.partitions = partitions
        self.running = []
        """Workers that must not end by themselves."""
        self._concurrency = concurrency
        self._ids, self._starts = count(), count(1)
        self._undelivered = []
        with ExitStack() as stack:
            self.destination = stack.enter_context(Destination())
            facts = {"partitions": partitions, "origin": self.destination.origin, "concurrency": concurrency}
            self.toml = partial(_TOPOLOGY.format, tables=tables, source=source, **facts)
            self.project = stack.enter_context(closing(Project(broker, folder, self.toml(), kafka=kafka)))
            self.names, topology = self.project.names, self.project.topology
            self.deployment = stack.enter_context(connect(topology))
            self.admin = self.deployment.admin
            self.reader = stack.enter_context(closing(OutcomeReader(topology, self.names.outcomes, partitions)))
            self.endings = self.reader.endings
            stack.callback(self._show_where_workers_are)
            self.close = stack.pop_all().close

    def start(self, instance="a", lane="light", *arguments):
        """With `lane=None` the worker runs both lanes."""
        label = f"{instance}-{next(self._starts)}"
        lanes = ("--lane", lane) if lane else ()
        worker = self.project.start(
            "run", "--instance", instance, *lanes, *arguments, env={"WORKER": label, "PYTHONFAULTHANDLER": "1"}
        )
        worker.label, worker.instance, worker.lane = label, instance, lane
        self.running.append(worker)
        return worker

    def let_go(self, worker):
        """From now on the worker may end."""
        self.running = [other for other in self.running if other is not worker]
        return worker

    def kill(self, worker):
        self.freeze(self.let_go(worker))
        worker.stop(patience=0)

    def stop(self, worker):
        self.wait_for_start(worker)
        self.let_go(worker).terminate()
        try:
            assert worker.wait(PATIENCE) == 0, worker.output()[-3000:]
        except TimeoutExpired:
            self.running.append(worker)
            raise
        worker.stop()

    def freeze(self, worker):
        worker.signal_group(signal.SIGSTOP)
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, worker.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self.destination.expect_late_calls(worker.label, self._concurrency)

    def thaw(self, worker):
        worker.signal_group(signal.SIGCONT)

    def refusal(self, worker):
        """Waits for the worker to give up, and returns what it said."""
        assert self.let_go(worker).wait(PATIENCE) == 1, worker.output()[-3000:]
        assert "Traceback" not in worker.output()
        return worker.output()

    def publish(self, number, tenant="acme", partition=0, **fields):
        """Returns the items' ids once they are in the log."""
        ids = self.enqueue(number, tenant, partition, **fields)
        assert self.project.producer.flush(PATIENCE) == 0
        assert not self._undelivered
        return ids

    def enqueue(self, number, tenant, partition, producer=None, payload=1, **fields):
        producer = self.project.producer if producer is None else producer
        ids = [f"i{next(self._ids)}" for _ in range(number)]
        for id in ids:
            item = msgspec.convert({"id": id, **fields}, Item)
            value = json.dumps({"id": id, "payload": payload, **fields})
            delivered = partial(self._delivered, tenant, item)
            producer.produce(self.names.items, value, tenant, partition, on_delivery=delivered)
        return ids

    @contextmanager
    def traffic(self, *kinds, most_unanswered=150):
        """Keeps all partitions busy with items of these kinds, and slows down when the workers do."""
        ending = threading.Event()

        def publish():
            while not ending.wait(0.02):
                if len(self.project.producer) + len(self.inputs) - len(self.endings) < most_unanswered:
                    for partition in range(self.partitions):
                        for kind in kinds or [{}]:
                            self.enqueue(1 if "weight" in kind else 3, f"tenant{partition}", partition, **kind)
                self.project.producer.poll(0)

        thread = threading.Thread(target=publish, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ending.set()
            thread.join()
        self.publish(0)

    def wait(self, condition, what):
        def met():
            self.reader.check()
            for worker in self.running:
                assert worker.poll() is None or worker not in self.running, f"{worker.label} ended before {what}"
            return condition()

        return wait_until(met, what, PATIENCE)

    def wait_for_start(self, worker):
        """Before this, SIGTERM may end the process outright."""
        self.wait(lambda: '"started"' in worker.output(), f"{worker.label} to start")

    def wait_for_outcomes(self, number):
        self.wait(lambda: len(self.endings) >= number, f"{number} outcomes")

    def wait_for_calls(self, worker, number=1):
        """So many more than it has made by now."""
        calls = self.destination.by_worker
        target = calls[worker.label] + number
        self.wait(lambda: calls[worker.label] >= target, f"calls from {worker.label}")

    def hold(self, *ids):
        """Calls with any of these items get no answer until the returned event is set."""
        release, earlier = threading.Event(), self.destination.react
        self.destination.react = lambda call: (
            self.destination.hold(release) if set(ids) & set(call.ids) else earlier(call)
        )
        return release

    def wait_for_sends(self, *ids):
        self.wait(lambda: self.destination.sends().keys() >= set(ids), f"calls with {ids[:3]}")

    def wait_for_all(self, lost=()):
        unanswered = [each for each in self.inputs if not any(each.offset in span for span in lost)]

        def answered():
            while unanswered and unanswered[-1].place in self.reader.places:
                unanswered.pop()
            return not unanswered

        self.wait(answered, "an outcome for every item")

    def wait_for_owners(self, *instances):
        """Until each of them, and nobody else, has committed as the owner of a partition."""
        self.wait(lambda: set(self.owners().values()) == set(instances), f"{instances} to own the partitions")

    def owners(self):
        return {number: status.worker if status else "" for number, status in self.stored(PartitionStatus).items()}

    def stored(self, kind, lane="light"):
        """Each partition's committed state record of this kind."""
        return {n: StoredState(lane, values).one(kind) for n, values in self.deployment.state_values().items()}

    def status(self, partition=0):
        return self.stored(PartitionStatus)[partition]

    def checkpoint(self, partition=0):
        return self.stored(Checkpoint)[partition]

    def committed(self, partition=0, lane="light"):
        return self.deployment.committed(lane).get(partition, (None,))[0]

    def gaps(self):
        stored = self.deployment.state().items()
        return [(number, gap) for number, state in stored for gap in state.named(Gap).values()]

    def history(self):
        """Stops the workers first, so that nothing more can happen."""
        for worker in self.running:
            self.wait_for_start(worker)
        workers, self.running = self.running, []
        for worker in workers:
            worker.terminate()
        for worker in workers:
            self.stop(worker)
        self.reader.read_the_rest()
        gaps = [(number, *span) for number, gap in self.gaps() for span in gap.ranges]
        return guarantees.History(self.project.topology, self.inputs, self.endings, self.destination.seen, gaps)

    def finish(self, lost=()):
        """Waits for the last outcome, has the checkers judge the run, and counts the statuses."""
        self.wait_for_all(lost)
        guarantees.require(self.history())
        return Counter(ending.status for ending in self.endings)

    def finish_unharmed(self):
        """Also requires that every item has succeeded, and has taken effect once."""
        assert self.finish() == {"succeeded": len(self.inputs)}
        assert set(self.destination.applied().values()) == {1}

    def _show_where_workers_are(self):
        """Only a failed run leaves any running. On this signal each writes its threads' stacks to its log."""
        for worker in self.running:
            worker.signal_group(signal.SIGABRT)
            with suppress(TimeoutExpired):
                worker.wait(5)

    def _delivered(self, tenant, item, problem, message):
        if problem is None:
            self.inputs.append(guarantees.Input(message.partition(), message.offset(), tenant, item, time.monotonic()))
        else:
            self._undelivered.append(problem)
