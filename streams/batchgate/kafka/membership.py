"""Membership of the lane's consumer group. This consumer reads nothing: it only owns partitions.

Records come through other consumers, by assignment. So no pause can outlive a rebalance, no slow step can miss a
poll, and partitions that stay go on working while others drain.
"""

import time
from collections.abc import Callable, Iterable
from itertools import count
from threading import Event

from confluent_kafka import OFFSET_END, Consumer, KafkaError, TopicPartition

from batchgate.errors import BatchgateError
from batchgate.kafka import clients
from batchgate.kafka.shell import Shell, log
from batchgate.topology.policy import LanePolicy

_SESSION_MS = 10_000
LAST_COMMIT_TIME = 15.0
"""How long a handover or a stop waits, beyond the drain, for its last transaction."""
LEAVING_TIME = 10.0
"""A member cannot leave in the middle of a rebalance, which lasts as long as the slowest member's drain."""
NAME_TAKEN = (
    "Another process has joined the group under this worker's name. Each running worker needs its own --instance."
)


def uses_classic_protocol(policy: LanePolicy) -> bool:
    return policy.topology.kafka.get("group.protocol") != "consumer"


def session_timeout(policy: LanePolicy) -> float:
    return float(policy.topology.kafka.get("session.timeout.ms", _SESSION_MS)) / 1000


class Membership:
    def __init__(
        self,
        shell: Shell,
        instance: str | None,
        *,
        on_assign: Callable[[dict[int, int]], None],
        on_revoke: Callable[[dict[int, int], float, Event], None],
        on_lose: Callable[[dict[int, int]], None],
    ) -> None:
        """The callbacks run on this class's thread."""
        self._shell = shell
        self._on_assign, self._on_revoke, self._on_lose = on_assign, on_revoke, on_lose
        self._epochs = count(1)
        self.joined = False
        self._credentials: object | None = None
        kafka, drain = shell.topology.kafka, shell.policy.drain
        poll_interval = float(kafka.get("max.poll.interval.ms", 1000 * max(300, drain + 60))) / 1000
        # A member that takes longer than this over a rebalance is put out of the group, and could then commit nothing.
        self._drain = min(drain, 0.7 * poll_interval)
        defaults: dict[str, object] = {
            "max.poll.interval.ms": int(poll_interval * 1000),
            "topic.metadata.refresh.interval.ms": 5000,
        }
        fixed: dict[str, object] = {"group.id": shell.names.group(shell.lane), "enable.partition.eof": False}
        self._is_classic = uses_classic_protocol(shell.policy)
        if self._is_classic:
            heartbeat = min(500, int(session_timeout(shell.policy) * 250))
            defaults |= {"session.timeout.ms": _SESSION_MS, "heartbeat.interval.ms": heartbeat}
            fixed["partition.assignment.strategy"] = "cooperative-sticky"
        if instance is not None:
            fixed["group.instance.id"] = instance
        self._consumer = clients.consumer(shell.topology, fixed, defaults)

    def credentials(self) -> object | None:
        """What a transaction shows the group to prove its membership. None while there is none to show.

        Take this BEFORE looking at which partitions are owned. A worker rejoins only after it has dropped what it
        lost, so proof that is newer than a loss is always followed by a look that sees the loss.
        """
        return self._credentials

    def _renew_credentials(self) -> None:
        """Only one thread at a time may be inside a consumer, and this one nearly always is."""
        metadata = self._consumer.consumer_group_metadata()
        # The broker takes a commit with no member id as one from outside any group, and does not check it.
        self._credentials = metadata if self._consumer.memberid() else None

    def run(self) -> None:
        consumer, shell = self._consumer, self._shell
        consumer.subscribe([shell.input_topic], on_assign=self._assigned, on_revoke=self._revoked, on_lost=self._lost)
        while not shell.closing.is_set():
            message = consumer.poll(0.1)
            self._renew_credentials()
            if message is not None and (problem := message.error()) is not None:
                self._report(problem)
        self._leave()

    def _leave(self) -> None:
        """A static member does not leave on closing, and its partitions would idle until its session ended."""
        consumer, give_up_at = self._consumer, time.monotonic() + LEAVING_TIME
        consumer.unsubscribe()
        # Only the classic protocol gives the member id up.
        while consumer.assignment() or (self._is_classic and consumer.memberid()):
            if time.monotonic() > give_up_at:
                return
            consumer.poll(0.01)
        consumer.close()

    def _report(self, problem: KafkaError) -> None:
        # The client gives every fatal error one code, so only the text tells that a namesake is the cause.
        if problem.fatal() or problem.code() in {KafkaError._FATAL, KafkaError.FENCED_INSTANCE_ID}:
            namesake = "instance" in problem.str()
            raise BatchgateError(NAME_TAKEN if namesake else f"The group has put this worker out: {problem.str()}")
        if problem.code() in {KafkaError.GROUP_AUTHORIZATION_FAILED, KafkaError.TOPIC_AUTHORIZATION_FAILED}:
            raise BatchgateError(f"{problem.str()}. `batchgate doctor` lists the permissions that a worker needs.")
        log.warning("group_trouble", detail=problem.str())

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        places = [TopicPartition(place.topic, place.partition, OFFSET_END) for place in partitions]
        consumer.incremental_assign(places)
        consumer.pause(places)
        self.joined = True
        self._renew_credentials()
        if epochs := {place.partition: next(self._epochs) for place in partitions}:
            log.info("partitions_assigned", partitions=sorted(epochs))
            self._shell.epochs.update(epochs)
            self._on_assign(epochs)

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        """Nobody else gets the partitions until this returns."""
        epochs = self._epochs_of(partitions)
        if epochs and not self._shell.closing.is_set():
            log.info("partitions_revoked", partitions=sorted(epochs))
            released = Event()
            self._renew_credentials()
            self._on_revoke(epochs, self._drain, released)
            give_up_at = time.monotonic() + self._drain + LAST_COMMIT_TIME
            while not released.wait(0.1):
                self._renew_credentials()
                if self._credentials is None or time.monotonic() > give_up_at or self._shell.closing.is_set():
                    break
            else:
                log.info("partitions_released", partitions=sorted(epochs))
                self._disown(epochs)
        self._lost(consumer, partitions)

    def _lost(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        if epochs := self._epochs_of(partitions):
            if not self._shell.closing.is_set():
                detail = "The group has given up on this worker, which was frozen, starved or cut off from Kafka."
                log.warning("partitions_lost", partitions=sorted(epochs), detail=detail)
            # The core hears first. A commit that leaves disowned partitions out is reported as landed, and a core
            # that still had them would start calls whose intents were never written.
            self._on_lose(epochs)
            self._disown(epochs)

    def _epochs_of(self, partitions: list[TopicPartition]) -> dict[int, int]:
        owned = self._shell.epochs
        return {place.partition: owned[place.partition] for place in partitions if place.partition in owned}

    def _disown(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            del self._shell.epochs[number]
