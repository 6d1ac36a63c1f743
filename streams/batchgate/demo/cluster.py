"""The demo's Kafka: a real broker where Java is present, and otherwise librdkafka's in-process cluster."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from confluent_kafka import Producer

from batchgate.dev.broker import DevBroker
from batchgate.dev.runtime import KAFKA_VERSION, OLDEST_JAVA, cached_jars, find_java, kafka_class_path
from batchgate.errors import BatchgateError
from batchgate.kafka.connection import REQUEST_TIMEOUT
from batchgate.kafka.topics import ensure_topics, topic_specs
from batchgate.topology.schema import Topology


@dataclass(frozen=True)
class Cluster:
    bootstrap: str
    mock: Producer | None = None
    """The client in which the in-process cluster lives."""

    def create_topics(self, topology: Topology) -> None:
        if self.mock is None:
            ensure_topics(topology)
            return
        # The in-process cluster takes no admin requests. A topic appears when a producer asks about it.
        for spec in topic_specs(topology):
            self.mock.list_topics(spec.name, REQUEST_TIMEOUT)


@contextmanager
def running_cluster(say: Callable[[str], None]) -> Iterator[Cluster]:
    with ExitStack() as running:
        if obstacle := _obstacle_to_kafka(say):
            say(f"{obstacle}: using librdkafka's in-process mock cluster, which does not enforce transactions.")
            mock = Producer({"test.mock.num.brokers": 1, "log_level": 0})
            running.callback(mock.close)
            [broker] = mock.list_topics(timeout=REQUEST_TIMEOUT).brokers.values()
            yield Cluster(f"{broker.host}:{broker.port}", mock)
        else:
            say(f"Starting Apache Kafka {KAFKA_VERSION}.")
            yield Cluster(running.enter_context(DevBroker()).bootstrap)


def _obstacle_to_kafka(say: Callable[[str], None]) -> str | None:
    if find_java() is None:
        return f"No Java {OLDEST_JAVA} or later found"
    if not cached_jars():
        say("Downloading Kafka with Maven. This happens once.")
    try:
        kafka_class_path()
    except BatchgateError:
        return "Kafka could not be downloaded (`batchgate dev` says why)"
    return None
