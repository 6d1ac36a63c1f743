"""The producer, and the failures that it has yet to report."""

import threading
from collections.abc import Callable, Mapping, Sequence
from time import monotonic
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from batchgate.client.lookups import partitions_of
from batchgate.client.problems import DeliveryFailed, InvalidItem, Undelivered
from batchgate.errors import BatchgateError
from batchgate.kafka import clients
from batchgate.topology.names import Names
from batchgate.topology.schema import Topology

type Headers = Mapping[str, str | bytes | None] | Sequence[tuple[str, str | bytes | None]]
type Report = Callable[[KafkaError | None, Message], None]

_POLL_INTERVAL = 0.01
_MAX_KEPT_FAILURES = 100
_DEFAULTS = {"delivery.timeout.ms": 120_000}


class _Failures:
    def __init__(self) -> None:
        self.count = 0
        self._records: list[Undelivered] = []
        self._lock = threading.Lock()

    def note(self, problem: KafkaError | None, message: Message) -> None:
        if problem is not None:
            with self._lock:
                self.count += 1
                if len(self._records) < _MAX_KEPT_FAILURES:
                    self._records.append(undelivered(problem, message))

    def raise_any(self) -> None:
        with self._lock:
            count, records = self.count, self._records
            self.count, self._records = 0, []
        if count:
            raise DeliveryFailed(count, records)


def undelivered(problem: KafkaError, message: Message) -> Undelivered:
    return Undelivered(message.key(), message.value(), f"{message.topic()}: {problem.str()}")


class Outbox:
    def __init__(self, topology: Topology) -> None:
        self._topic = Names.of(topology).items
        self._failures = _Failures()
        self._topology = topology
        self.producer = self._connect(only_failures=True)
        self._produce: Any = self.producer.produce
        self._poll_at = 0.0

    def report_successes(self) -> None:
        """Changes to a producer that says where each record went, at a cost for every record."""
        reporting = self._connect(only_failures=False)
        # Senders wait until the first producer is empty, or their later records could overtake their earlier ones.
        self._produce = _full
        try:
            self._drain()
            self.producer = reporting
        finally:
            self._produce = self.producer.produce

    def partitions(self, topic: str) -> list[int]:
        return partitions_of(self.producer, topic)

    def offer(self, key: str | bytes | None, value: bytes | None, options: Mapping[str, Any] | None = None) -> bool:
        """False if the queue is full. An earlier record's failure is raised before this one is queued."""
        if (now := monotonic()) > self._poll_at:
            self._poll_at = now + _POLL_INTERVAL
            self.producer.poll(0)
            self._failures.raise_any()
        try:
            if options is None:
                self._produce(self._topic, value, key)
            else:
                self._produce(**{"topic": self._topic, "value": value, "key": key, **options})
        except BufferError:
            return False
        except (TypeError, ValueError) as problem:
            raise InvalidItem(f"The record's key or headers cannot be written: {problem}") from None
        except KafkaException as problem:
            raise DeliveryFailed(1, [Undelivered(None, value, problem.args[0].str())]) from None
        return True

    def put(self, key: str | bytes | None, value: bytes | None, options: Mapping[str, Any] | None = None) -> None:
        while not self.offer(key, value, options):
            self.producer.poll(_POLL_INTERVAL)

    def flush(self) -> None:
        self._drain()
        self._failures.raise_any()

    def close(self) -> None:
        self.producer.purge()
        self._produce = _closed

    def _connect(self, *, only_failures: bool) -> Producer:
        defaults = {} if "message.timeout.ms" in self._topology.kafka else _DEFAULTS
        reports = {"on_delivery": self._failures.note, "delivery.report.only.error": only_failures}
        producer = clients.producer(self._topology, reports, defaults)
        partitions_of(producer, self._topic)
        return producer

    def _drain(self) -> None:
        """Ends by the delivery timeout at the latest. Short waits let Ctrl-C through."""
        while self.producer.flush(0.2):
            pass


def _full(*_: object, **__: object) -> None:
    raise BufferError


def _closed(*_: object, **__: object) -> None:
    raise BatchgateError("The client is closed.")


def options_for(headers: Headers | None, report: Report | None = None) -> dict[str, Any] | None:
    options: dict[str, Any] = {}
    if headers:
        options["headers"] = list(headers.items() if isinstance(headers, Mapping) else headers)
    if report:
        options["on_delivery"] = report
    return options or None
