"""A topology on the test broker, driven the way a user drives it."""

import json
import os
import subprocess
import sys
import time
import uuid
from functools import cached_property

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from batchgate.dev.process import Child
from batchgate.kafka import clients
from batchgate.kafka.topics import ensure_topics, topic_specs
from batchgate.topology.load import load_topology
from batchgate.topology.names import Names
from tests.support.waiting import wait_until

BATCHGATE = [sys.executable, "-m", "batchgate"]


def run_cli(*arguments, input=None, check=True, env=None, cwd=None, timeout=180):
    """Runs `batchgate ARGUMENTS` to its end. `env` adds to the environment."""
    done = subprocess.run(
        [*BATCHGATE, *map(str, arguments)],
        input=input or "",
        capture_output=True,
        text=not isinstance(input, bytes),
        env=os.environ | (env or {}),
        cwd=cwd,
        timeout=timeout,
    )
    assert not check or done.returncode == 0, f"Exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


class Project:
    """`toml` lacks the name and `[kafka]`. In it, `@NAME@` stands for the topology's unique name."""

    def __init__(self, broker, folder, toml, *, create=True, kafka=None, tidy_topics=True):
        self.name = f"t{uuid.uuid4().hex[:12]}"
        self.folder = folder
        self.path = folder / f"{self.name}.toml"
        self._kafka = {"bootstrap.servers": broker, **(kafka or {})}
        self._processes = []
        self._tidy_topics = tidy_topics
        self.rewrite(toml)
        if create:
            ensure_topics(self.topology)

    def rewrite(self, toml):
        """Replaces the topology, and keeps its name and broker."""
        kafka = "".join(f"{json.dumps(key)} = {json.dumps(value)}\n" for key, value in self._kafka.items())
        self.path.write_text(f'name = "{self.name}"\n{toml.replace("@NAME@", self.name)}\n[kafka]\n{kafka}')
        self.topology = load_topology(self.path)
        self.names = Names.of(self.topology)

    def cli(self, command, *arguments, **options):
        return run_cli(command, self.path, *arguments, **options)

    def start(self, command, *arguments, env=None):
        """Starts a command in the background. Its output is shown if the test fails."""
        log = self.folder / f"{self.name}-{command}-{len(self._processes)}.log"
        process = Child([*BATCHGATE, command, self.path, *map(str, arguments)], log, os.environ | (env or {}))
        self._processes.append(process)
        return process

    @cached_property
    def producer(self):
        return clients.producer(self.topology)

    @cached_property
    def admin(self):
        return clients.admin(self.topology)

    def produce(self, tenant, item, partition=None, headers=None, topic=None):
        """`item` is a dictionary, bytes to send as they are, or None."""
        value = item if item is None or isinstance(item, bytes) else json.dumps(item).encode()
        place = {} if partition is None else {"partition": partition}
        while True:
            try:
                return self.producer.produce(
                    topic or self.names.items, value, tenant, headers=headers, on_delivery=_assert_delivered, **place
                )
            except BufferError:
                self.producer.poll(0.05)

    def flush(self):
        assert self.producer.flush(90) == 0

    def read(self, topic, timeout=90):
        """The committed messages that can be read now. An open transaction hides those behind it."""
        consumer = clients.consumer(self.topology)
        try:
            unread = set(consumer.list_topics(topic, timeout).topics[topic].partitions)
            consumer.assign([TopicPartition(topic, partition, 0) for partition in unread])
            messages = []
            give_up = time.monotonic() + timeout
            while unread:
                assert time.monotonic() < give_up, f"Waited {timeout} s for the end of {topic}"
                for message in consumer.consume(10_000, 0.02):
                    if message.error() is None:
                        messages.append(message)
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        unread.discard(message.partition())
                    else:
                        raise KafkaException(message.error())
            return messages
        finally:
            consumer.close()

    def outcomes(self, at_least=0, timeout=90):
        """All committed outcomes as dictionaries, once there are `at_least` so many."""
        messages = []

        def enough():
            messages[:] = self.read(self.names.outcomes)
            return len(messages) >= at_least

        try:
            wait_until(enough, f"{at_least} outcomes", timeout)
        except AssertionError as problem:
            problem.add_note(f"There are {len(messages)}")
            raise
        return [json.loads(message.value()) for message in messages]

    def close(self):
        for process in self._processes:
            process.stop(patience=0)
            print(f"--- {process.log.name}\n{process.output()[-20_000:]}")
        if not self._tidy_topics:
            return
        names = [spec.name for spec in topic_specs(self.topology)]
        for deletion in self.admin.delete_topics(names, request_timeout=10).values():
            deletion.exception()


def _assert_delivered(error, _message):
    assert error is None, error
