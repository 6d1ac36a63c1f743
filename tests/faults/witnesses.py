"""What stands outside the workers and records a run: the destination, and a reader of committed outcomes."""

import threading
import time
from collections import Counter, deque

from batchgate import guarantees
from batchgate.codecs.outcomes import OutcomeDecoder
from batchgate.kafka import clients, reading
from tests.support.endpoint import Answer, Endpoint


class Destination(Endpoint):
    """Applies every item, unless `react` says otherwise.

    `react(call)` may block. It returns None to apply all items, the ids to answer with `retry`, or an `Answer` with
    which to refuse the call.
    """

    def __init__(self):
        super().__init__(self._serve)
        # A long run cannot keep every request.
        self.calls = deque(maxlen=0)
        self.seen = []
        self.by_worker = Counter()
        self.react = lambda call: None
        self._held_up = Counter()

    def expect_late_calls(self, worker, count):
        """A worker that is frozen or killed may have started calls that have not arrived yet."""
        self._held_up[worker] = count

    def sends(self):
        """How often each id was in a call."""
        return Counter(sent.id for call in list(self.seen) for sent in call.items)

    def applied(self):
        return Counter(sent.id for call in list(self.seen) for sent in call.items if sent.applied)

    def _serve(self, call):
        worker, request = worker_of(call), call.json
        items = [guarantees.Sent(item["id"], item["sequence"], applied=False) for item in call.items]
        lane = "heavy" if call.path == "/heavy" else "light"
        facts = (request["batch_id"], request["class"], request["scope"], len(call.body), lane)
        with self._lock:
            self._held_up[worker] -= 1
            seen = guarantees.Call(call.at, call.tenant, items, *facts, late=self._held_up[worker] >= 0)
            self.seen.append(seen)
            self.by_worker[worker] += 1
        reaction = self.react(call) or ()
        if isinstance(reaction, Answer):
            return reaction
        for sent in items:
            sent.applied = sent.id not in reaction
        results = [{"id": sent.id, "status": "succeeded" if sent.applied else "retry"} for sent in items]
        return Answer(200, {"results": results})


def worker_of(call):
    return call.headers["X-Worker"]


class OutcomeReader:
    """Follows the outcomes in a thread. Each ending has the time at which this reader saw it."""

    def __init__(self, topology, topic, partitions):
        self.endings = []
        self.places = set()
        self.partitions = partitions
        self._topology = topology
        self._topic = topic
        self._decode = OutcomeDecoder(topology).decode
        self._reached = {}
        self._failure = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def check(self):
        if self._failure:
            raise self._failure

    def close(self):
        self._closing.set()
        self._thread.join()

    def read_the_rest(self):
        """Once the workers have ended, this finds any outcome that came after the last expected one."""
        self.close()
        self.check()
        with reading.reader(self._topology) as consumer:
            for records in reading.read_to_end(consumer, self._topic, self._starts()):
                self._take(records)

    def _starts(self):
        return {number: self._reached.get(number, 0) for number in range(self.partitions)}

    def _follow(self):
        consumer = clients.consumer(self._topology, {"enable.partition.eof": False, "log_level": 0})
        try:
            followed = []
            while not self._closing.is_set():
                if len(followed) < self.partitions:
                    followed = reading.assign(consumer, self._topic, self._starts())
                self._take([message for message in reading.next_messages(consumer) if message.error() is None])
        except Exception as failure:
            self._failure = failure
        finally:
            consumer.close()

    def _take(self, records):
        now = time.monotonic()
        for record in records:
            ending = guarantees.Ending.of(self._decode(record), now)
            self.endings.append(ending)
            self.places.add(ending.place)
            self._reached[record.partition()] = record.offset() + 1
