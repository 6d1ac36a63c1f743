"""A single-node Apache Kafka on loopback, whose data is deleted when it closes."""

import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from confluent_kafka import KafkaException, Producer

from batchgate.dev.ports import free_port, is_free
from batchgate.dev.process import Child, Watchdog
from batchgate.dev.runtime import OLDEST_JAVA, find_java, kafka_class_path
from batchgate.errors import BatchgateError

QUICK_START = ("-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
"""Java options that start soonest and use least. The broker's top speed needs the full compiler."""
FULL_SPEED = ("-Xms256m", "-Xmx2g")

_START_LIMIT = 240
_CLUSTER_ID = "YmF0Y2hnYXRlLWRldi0wMQ"
_PROBE = {"transactional.id": "dev", "log_level": 0, "reconnect.backoff.ms": 20, "reconnect.backoff.max.ms": 100}
_PROPERTIES: dict[str, object] = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 3,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "group.consumer.min.session.timeout.ms": 1000,
    "group.consumer.heartbeat.interval.ms": 500,
    "group.consumer.min.heartbeat.interval.ms": 500,
    "log.index.size.max.bytes": 262_144,
    "log.cleaner.dedupe.buffer.size": 16 * 2**20,
    # On a starved machine the only broker must not be fenced for a late heartbeat.
    "broker.session.timeout.ms": 120_000,
    "broker.heartbeat.interval.ms": 500,
    "initial.broker.registration.timeout.ms": _START_LIMIT * 1000,
}


class DevBroker:
    """Use it in a `with` block. Inside, `stop` and `start` restart it on the same ports with the same data.

    `listeners` maps each extra listener's name to its security protocol, as in `{"SECURE": "SASL_SSL"}`.
    `properties` add to the server's properties or replace them.
    """

    def __init__(
        self,
        port: int | None = None,
        *,
        properties: Mapping[str, object] | None = None,
        listeners: Mapping[str, str] | None = None,
        java_options: Sequence[str] = QUICK_START,
    ) -> None:
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self._ports = {name: port if port and name == "PLAINTEXT" else free_port() for name in self._protocols}
        self._properties = dict(properties or {})
        self._java_options = java_options
        self.process: Child | None = None

    @property
    def bootstrap(self) -> str:
        return self.address("PLAINTEXT")

    @property
    def class_path(self) -> str:
        return kafka_class_path()

    @property
    def java(self) -> str:
        java = find_java()
        if java is None:
            raise BatchgateError(f"Kafka needs Java {OLDEST_JAVA} or later. Install it, or batchgate's `java` extra")
        return java

    def address(self, listener: str) -> str:
        return f"127.0.0.1:{self._ports[listener]}"

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="batchgate-kafka-"))
        self._sweeper = Watchdog('sleep 1; rm -rf -- "$1"', str(self.folder))
        try:
            self._require_ports()
            self._format()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self.process is not None:
            self.process.stop(patience=0)
        shutil.rmtree(self.folder, ignore_errors=True)
        self._sweeper.dismiss()

    def start(self) -> None:
        """Returns once the broker serves clients."""
        process = self._launch("kafka.Kafka", "server.properties")
        # The first transaction makes the broker create its own topics. Without it, the first clients log retries.
        probe = Producer({"bootstrap.servers": self.bootstrap, **_PROBE})
        give_up = time.monotonic() + _START_LIMIT
        while process.poll() is None and time.monotonic() < give_up:
            try:
                return probe.init_transactions(0.5)
            except KafkaException as problem:
                if not problem.args[0].retriable():
                    return None  # An authorizer has refused the probe, so the broker is serving.
        raise BatchgateError(f"Kafka did not start:\n{process.output()[-2000:]}")

    def stop(self) -> None:
        """Shuts the broker down cleanly and keeps its data."""
        if self.process is not None:
            self.process.stop()

    def _require_ports(self) -> None:
        for port in self._ports.values():
            if not is_free(port):
                raise BatchgateError(
                    f"Cannot listen on 127.0.0.1:{port}: the port is in use or reserved. Choose another"
                )

    def _format(self) -> None:
        listeners = {name: f"{name}://{self.address(name)}" for name in self._protocols}
        properties = _PROPERTIES | {
            "log.dirs": "data",
            "controller.quorum.voters": f"1@{self.address('CONTROLLER')}",
            "listeners": ",".join(listeners.values()),
            "advertised.listeners": ",".join(url for name, url in listeners.items() if name != "CONTROLLER"),
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in self._protocols.items()),
        }
        lines = (f"{key}={value}\n" for key, value in (properties | self._properties).items())
        (self.folder / "server.properties").write_text("".join(lines))
        tool = self._launch("kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID, "-c", "server.properties")
        tool.wait()
        if tool.stop():
            raise BatchgateError(f"Kafka refused its settings:\n{tool.output()[-2000:]}")

    def _launch(self, *arguments: str) -> Child:
        options = (
            *self._java_options,
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            f"-Djava.io.tmpdir={self.folder}",
        )
        command = [self.java, *options, "-cp", self.class_path, *arguments]
        self.process = Child(command, self.folder / "kafka.log", cwd=self.folder)
        return self.process
