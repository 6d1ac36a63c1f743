"""Writes each commit as one Kafka transaction, and repeats it until it lands or its partitions are gone."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Timer

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition
from msgspec import json

from batchgate.codecs.copies import copy_headers, dead_letter
from batchgate.codecs.headers import Headers
from batchgate.core.work import Encoded, Writes
from batchgate.errors import BatchgateError
from batchgate.kafka import clients
from batchgate.kafka.membership import NAME_TAKEN
from batchgate.kafka.reading import group_offsets
from batchgate.kafka.shell import Shell, log
from batchgate.kafka.steps import STEP_TIMEOUT, Steps
from batchgate.observe.catalogue import TRANSACTION_TIME, TRANSACTIONS

_TIMEOUT_MS = 15_000
"""A dead worker's open transaction hides what follows it for this long, unless a successor has its name."""
_LONGEST_TIMEOUT_MS = 120_000
_FORBIDDEN = {
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
}


class _NotAMember(Exception):
    pass


class Transactions:
    def __init__(self, shell: Shell, worker: str, credentials: Callable[[], object | None]) -> None:
        self._shell = shell
        self._id = shell.names.transactional_id(shell.lane, worker)
        self._credentials = credentials
        self._fenced_in_a_row = 0
        self._timeout_ms = int(shell.topology.kafka.get("transaction.timeout.ms", _TIMEOUT_MS))
        self._encode_json = json.Encoder().encode
        self.commits: SimpleQueue[list[Writes]] = SimpleQueue()
        self._producer: Producer
        self._held: deque[Producer] = deque()
        # By then the broker has given the transaction up anyway.
        self._steps = Steps(shell, lambda: max(STEP_TIMEOUT, self._timeout_ms / 1000) + 1)
        self._commit: list[Writes] = []

    def begin_session(self) -> None:
        """Ends, one way or the other, whatever an earlier holder of this worker's name left open."""
        while True:
            self._replace_producer()
            try:
                self._steps.insist(lambda: self._producer.init_transactions(STEP_TIMEOUT), watched=False)
                break
            except KafkaException as failure:
                if not failure.args[0].retriable():
                    raise BatchgateError(f"Cannot begin transactions as {self._id}: {failure.args[0].str()}") from None
        self._look_up_topics()

    def run(self) -> None:
        """Watches the thread that writes, and replaces it and its producer if the client never lets it go."""
        self._shell.spawn("commits", self._serve)
        while True:
            self._steps.abandon_when_hung()
            log.warning("producer_replaced", detail="The Kafka client did not return from a step of a transaction.")
            self._shell.spawn("commits", self._take_over)

    def _replace_producer(self) -> None:
        shell = self._shell
        if self._held:
            # Destroying a wedged producer may block, so another thread is the last to hold it.
            disposal = Timer(STEP_TIMEOUT, self._held.popleft)
            disposal.daemon = True
            disposal.start()
        queue_size = max(2 * clients.MAX_WRITE_BYTES, min(64 * 2**20, shell.topology.backpressure.memory // 8))
        defaults = {
            "queue.buffering.max.kbytes": queue_size // 1024,
            # The broker is often still finishing one transaction when the next begins, and says to try again.
            "retry.backoff.ms": 1,
            "retry.backoff.max.ms": 250,
            # Readers of outcomes wait from a transaction's first record to its end. A handler that holds the heavy
            # lane's interpreter stretches every step, so there the records leave only with the last one.
            "linger.ms": 20 if shell.lane == "light" else 1000,
            # Each failure is logged here. The client would add several errors of its own to every rebalance.
            "log_level": 0,
        }
        fixed = {"transactional.id": self._id, "transaction.timeout.ms": self._timeout_ms}
        self._producer = clients.producer(shell.topology, fixed, defaults)
        self._held.append(self._producer)

    def _serve(self) -> None:
        while True:
            self._commit = self.commits.get()
            self._land(self._commit)
            self._shell.post(self._shell.engine.committed)

    def _take_over(self) -> None:
        self.begin_session()
        self._land(self._rest_of(self._commit))
        self._shell.post(self._shell.engine.committed)
        self._serve()

    def _land(self, commit: list[Writes]) -> None:
        shell, failures, overruns = self._shell, 0, 0
        while True:
            began_at, committing = time.monotonic(), False
            try:
                credentials = self._credentials()
                commit = self._still_owned(commit)
                if not commit:
                    return
                if credentials is None:
                    raise _NotAMember
                self._write(commit, credentials)
                committing = True
                self._steps.insist(lambda: self._producer.commit_transaction(STEP_TIMEOUT))
                break
            except _NotAMember:
                pass
            except KafkaException as failure:
                overruns += (time.monotonic() - began_at) * 1000 > 0.9 * self._timeout_ms
                self._abort(failure.args[0], needs_longer=overruns > 1)
                if committing:
                    commit = self._rest_of(commit)
            failures += 1
            shell.rest(min(0.01 * 2 ** min(failures, 7), 1))
        landed = {writes.partition for writes in commit}
        self._fenced_in_a_row = 0
        shell.metrics.series(TRANSACTIONS, "committed").inc()
        shell.metrics.series(TRANSACTION_TIME).observe(time.monotonic() - began_at)
        if shell.observed:
            shell.metrics.committed([writes for writes in self._commit if writes.partition in landed])

    def _still_owned(self, commit: list[Writes]) -> list[Writes]:
        return [writes for writes in commit if self._shell.epochs.get(writes.partition) == writes.epoch]

    def _write(self, commit: list[Writes], credentials: object) -> None:
        shell, producer, names = self._shell, self._producer, self._shell.names
        offsets = [TopicPartition(shell.input_topic, w.partition, w.offset, w.metadata) for w in commit]
        producer.begin_transaction()
        for writes in commit:
            number = writes.partition
            for settled in writes.settled:
                self._produce_outcomes(number, settled.tenant.encode(), shell.encoder.encode(settled))
            for copy in writes.dead:
                self._produce(names.dead, number, *dead_letter(copy, names.items))
            for copy in writes.diverted:
                record = copy.entry.record
                self._produce(names.heavy, number, record.key(), record.value(), copy_headers(copy))
            for tenant, receipt in writes.receipts:
                self._produce(names.control, number, tenant.encode(), self._encode_json(receipt))
            for event in writes.events:
                self._produce(names.batches, number, event.tenant.encode(), self._encode_json(event))
            for name, state in writes.state.items():
                self._produce(names.state, number, name.encode(), state)
        # The offsets are the group's chance to refuse a stale owner, and once they are in, the next owner waits for
        # this transaction to end before it reads the checkpoint. They go last so that the records travel meanwhile.
        self._steps.insist(lambda: producer.send_offsets_to_transaction(offsets, credentials, STEP_TIMEOUT))

    def _produce_outcomes(self, partition: int, key: bytes, outcomes: Encoded) -> None:
        produce, topic = self._producer.produce, self._shell.names.outcomes
        if outcomes.headers:
            for index, value in enumerate(outcomes.values):
                self._produce(topic, partition, key, value, outcomes.headers.get(index))
            return
        for value in outcomes.values:
            try:
                produce(topic, value, key, partition)
            except BufferError:
                self._produce(topic, partition, key, value)

    def _produce(
        self, topic: str, partition: int, key: bytes | None, value: bytes | None, headers: Headers | None = None
    ) -> None:
        """A `produce` that raises does not spoil the transaction by itself, so no error here may be swallowed."""
        while True:
            try:
                return self._producer.produce(topic, value, key, partition, headers=headers)  # type: ignore[arg-type]
            except BufferError:
                self._producer.poll(0.005)
                self._shell.rest(0)

    def _abort(self, problem: KafkaError, *, needs_longer: bool) -> None:
        self._shell.metrics.series(TRANSACTIONS, "aborted").inc()
        log.warning("transaction_aborted", detail=problem.str())
        if problem.code() in _FORBIDDEN:
            raise BatchgateError(f"{problem.str()}. `batchgate doctor` lists the permissions that a worker needs.")
        # A worker that has just rejoined is its own namesake to a transaction that began before. That happens once.
        self._fenced_in_a_row = self._fenced_in_a_row + 1 if problem.code() == KafkaError.FENCED_INSTANCE_ID else 0
        if self._fenced_in_a_row > 2:
            raise BatchgateError(NAME_TAKEN)
        if problem.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            log.error("record_too_large", detail="A topic's max.message.bytes is too low. Run `batchgate doctor`.")
        if needs_longer and 2 * self._timeout_ms <= _LONGEST_TIMEOUT_MS:
            # The same records are written again, so on a broker that stays this slow no attempt would ever land.
            self._timeout_ms *= 2
            log.warning("transaction_timeout_raised", seconds=self._timeout_ms / 1000)
        elif not problem.fatal() and not problem.retriable():
            with suppress(KafkaException):
                self._steps.insist(lambda: self._producer.abort_transaction(STEP_TIMEOUT))
                self._look_up_topics()
                return
        # If another process has this worker's name, the group is about to say so. Fencing it back would help neither.
        self._shell.rest(1)
        self.begin_session()

    def _rest_of(self, commit: list[Writes]) -> list[Writes]:
        """A commit that ended in an error may have landed all the same, and its records must not be written twice.

        The sign of that is its sequence number, which a successor's first commit has too. So the offsets go again:
        the group takes them only from the owner.
        """
        if not self._has_landed(commit):
            return commit
        return [Writes(writes.partition, writes.epoch, writes.offset, writes.metadata) for writes in commit]

    def _has_landed(self, commit: list[Writes]) -> bool:
        shell = self._shell
        asked = [TopicPartition(shell.input_topic, writes.partition) for writes in commit]
        consumer = clients.consumer(shell.topology, {"group.id": shell.names.group(shell.lane)})
        try:
            while True:
                with suppress(KafkaException):
                    places = group_offsets(consumer, asked, STEP_TIMEOUT)
                    found = {place.partition: (place.metadata or "").rstrip("\0") for place in places}
                    # A partition that has gone to another worker holds that worker's numbers.
                    return any(found[writes.partition] == writes.metadata for writes in self._still_owned(commit))
                shell.rest(0.2)
        finally:
            consumer.close()

    def _look_up_topics(self) -> None:
        """The client finds a topic, or its new partitions, up to a second late unless it is asked to."""
        names = self._shell.names
        with suppress(KafkaException):
            for topic in (names.outcomes, names.batches, names.state, names.dead, names.heavy, names.control):
                self._producer.list_topics(topic, STEP_TIMEOUT)
