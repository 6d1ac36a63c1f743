"""Consumers that follow a topic's partitions from given offsets, each on a thread of its own."""

from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial
from itertools import groupby
from math import inf
from queue import SimpleQueue
from threading import Semaphore

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from msgspec import DecodeError, json

from batchgate.codecs.copies import read_origin
from batchgate.codecs.headers import headers_of
from batchgate.codecs.items import ItemDecoder
from batchgate.errors import BatchgateError
from batchgate.kafka import clients
from batchgate.kafka.reading import USUAL_POLL, next_messages, raise_if_hopeless
from batchgate.kafka.shell import Shell, log
from batchgate.kafka.silence import Silence
from batchgate.observe.catalogue import ADMITTED
from batchgate.records.control import Command

_LOOK_UP_TIME = 5.0
_CHUNKS_IN_TRANSIT = 2
_LONG_POLL = 2000
_LONGEST_WITHHELD = 0.2
_MOST_PREFETCHED = 4 * 2**20
"""Small records take five times their bytes while they wait, and more of them make nothing faster."""


def queue_limits(shell: Shell, share: int) -> dict[str, int]:
    """Settings that keep one consumer's prefetch to a part of the memory budget."""
    size = max(2**20, min(_MOST_PREFETCHED, shell.topology.backpressure.memory // share))
    return {"queued.max.messages.kbytes": size // 1024, "fetch.max.bytes": max(2**20, size // 2)}


def learn_of(consumer: Consumer, topic: str, partition: int, known: set[int]) -> None:
    """To a consumer whose metadata is minutes old, a partition that has just been added does not exist."""
    if partition not in known:
        with suppress(KafkaException):
            known.update(consumer.list_topics(topic, _LOOK_UP_TIME).topics[topic].partitions)


class Feed(ABC):
    """Pausing is unassigning, and resuming is assigning at the core's own position, so the two cannot drift apart."""

    _POLL = 0.02
    """An order waits so long at most. Each poll takes the interpreter from the main thread twice."""

    def __init__(self, shell: Shell, topic: str, settings: clients.Config) -> None:
        self._shell = shell
        self._topic = topic
        self._connect = partial(clients.consumer, shell.topology, {"auto.offset.reset": "error"}, settings)
        self._consumer = self._connect()
        self._silence = Silence()
        self._orders: SimpleQueue[tuple[int, int | None, int]] = SimpleQueue()
        self._epochs: dict[int, int] = {}
        self._positions: dict[int, int] = {}
        self._known: set[int] = set()
        self._poll_records = USUAL_POLL

    def follow(self, partition: int, epoch: int, offset: int) -> None:
        self._orders.put((partition, epoch, offset))

    def stop(self, partition: int) -> None:
        self._orders.put((partition, None, 0))

    def run(self) -> None:
        while not self._shell.closing.is_set():
            while not self._orders.empty():
                self._move(*self._orders.get())
            if self._poll():
                self._flush()
            elif self._silence.too_long:
                self._reconnect()
        self._consumer.close()

    @abstractmethod
    def _deliver(self, partition: int, epoch: int, records: list[Message], position: int, *, at_end: bool) -> None: ...

    @abstractmethod
    def _overtaken(self, partition: int, epoch: int, log_start: int) -> None: ...

    def _flush(self) -> None:  # noqa: B027
        """One poll's records have all been delivered."""

    def _poll(self) -> bool:
        """Keeps no message, so that whoever reads one last frees it while it is in the processor's cache."""
        messages = next_messages(self._consumer, self._POLL, self._poll_records)
        for partition, run in groupby(messages, Message.partition):
            self._take(partition, list(run))
        return bool(messages)

    def _reconnect(self) -> None:
        self._silence.discard(self._consumer, self._topic)
        self._consumer, self._known = self._connect(), set()
        epochs, self._epochs = self._epochs, {}
        for partition, epoch in epochs.items():
            self._move(partition, epoch, self._positions[partition])

    def _move(self, partition: int, epoch: int | None, offset: int) -> None:
        self._silence.forget(partition)
        if self._epochs.pop(partition, None) is not None:
            self._consumer.incremental_unassign([TopicPartition(self._topic, partition)])
        if epoch is not None:
            learn_of(self._consumer, self._topic, partition, self._known)
            self._epochs[partition], self._positions[partition] = epoch, offset
            self._consumer.incremental_assign([TopicPartition(self._topic, partition, offset)])
            self._silence.expect(partition)

    def _take(self, partition: int | None, messages: list[Message]) -> None:
        problems = list(map(Message.error, messages))
        if partition is None or partition not in self._epochs:
            for problem in filter(None, problems):
                raise_if_hopeless(self._topic, problem)
            return
        records, position, at_end, out_of_range = messages, self._positions[partition], False, False
        if any(problems):
            records = [message for message, problem in zip(messages, problems, strict=True) if problem is None]
            for message, trouble in zip(messages, problems, strict=True):
                if trouble is None:
                    at_end = False
                elif trouble.code() == KafkaError._PARTITION_EOF:
                    # This is how the position passes transaction markers and aborted records at the end of the log.
                    position, at_end = max(position, message.offset() or 0), True
                elif trouble.code() == KafkaError._AUTO_OFFSET_RESET:
                    out_of_range = True
                else:
                    raise_if_hopeless(self._topic, trouble)
                    log.warning("read_trouble", topic=self._topic, partition=partition, detail=trouble.str())
        if records:
            position = max(position, (records[-1].offset() or 0) + 1)
        if records or at_end:
            self._silence.heard(partition)
        self._positions[partition] = position
        self._deliver(partition, self._epochs[partition], records, position, at_end=at_end)
        if out_of_range:
            self._flush()
            self._find_log(partition, position)

    def _find_log(self, partition: int, position: int) -> None:
        epoch = self._epochs[partition]
        try:
            low, high = self._consumer.get_watermark_offsets(TopicPartition(self._topic, partition), timeout=5)
        except KafkaException:
            low = high = position
        if position > high:
            raise BatchgateError(
                f"Partition {partition} of {self._topic} ends at offset {high}, before the checkpoint's {position}. "
                "The topic has been recreated or has lost records, so its offsets no longer mean what they did."
            )
        if position < low:
            self._overtaken(partition, epoch, low)
        self._move(partition, epoch, max(low, position))


class InputFeed(Feed):
    """Decodes the lane's input. It stays at most two polls ahead of the core."""

    def __init__(self, shell: Shell) -> None:
        # A partition that resumes waits for the fetch under way, but each empty fetch costs the broker.
        settings = queue_limits(shell, 16) | {"fetch.wait.max.ms": 50 if shell.lane == "light" else 200}
        super().__init__(shell, shell.input_topic, settings)
        self._decoder = ItemDecoder(shell.topology)
        self._credit = Semaphore(_CHUNKS_IN_TRANSIT)
        self._credit_owed = 0
        """Polls that the core has taken in. Only the main thread touches this."""
        self._granted_at = self._had_enough_at = -inf

    def ask_for_more(self, now: float, *, has_enough: bool) -> None:
        """For the main thread, at each turn. Long polls come one at a time, since several would hold up the calls."""
        if has_enough:
            self._had_enough_at = now
        # Where the destination is the limit, a free slot or a quiet tenant would wait behind a long poll.
        is_long = now < self._had_enough_at + _LONGEST_WITHHELD
        self._poll_records = _LONG_POLL if is_long else USUAL_POLL
        if self._credit_owed > _CHUNKS_IN_TRANSIT * is_long and (
            not has_enough or now > self._granted_at + _LONGEST_WITHHELD
        ):
            self._credit_owed, self._granted_at = self._credit_owed - 1, now
            self._credit.release()

    def _deliver(self, partition: int, epoch: int, records: list[Message], position: int, *, at_end: bool) -> None:
        shell = self._shell
        shell.metrics.series(ADMITTED).inc(len(records))
        decode = partial(self._decoder.read, records, shell.via)
        # With a registry, decoding may wait for the network, which the main thread must never do.
        read = shell.decoded(decode) if shell.uses_registry and records else None
        shell.post(lambda now: shell.engine.arrived(partition, epoch, read or decode(), position, now, at_end=at_end))

    def _flush(self) -> None:
        self._shell.post(self._taken_in)
        while not self._credit.acquire(timeout=0.2):
            self._shell.rest(0)

    def _taken_in(self, _: float) -> None:
        self._credit_owed += 1

    def _overtaken(self, partition: int, epoch: int, log_start: int) -> None:
        self._shell.post(lambda now: self._shell.engine.truncated(partition, epoch, log_start, now))


class ControlFeed(Feed):
    """Receipts, redrives and commands. It is never paused."""

    _POLL = 0.1

    def __init__(self, shell: Shell) -> None:
        settings = queue_limits(shell, 128) | {"fetch.wait.max.ms": 200}
        super().__init__(shell, shell.names.control, settings)
        self._decoder: json.Decoder[Command] = json.Decoder(Command)

    def _deliver(self, partition: int, epoch: int, records: list[Message], position: int, *, at_end: bool) -> None:
        commands: list[tuple[int, Command | None]] = []
        for record in records:
            offset = record.offset() or 0
            try:
                redriven = read_origin(headers_of(record)) is not None  # type: ignore[arg-type]
                commands.append((offset, None if redriven else self._decoder.decode(record.value() or b"")))
            except DecodeError, UnicodeDecodeError, RecursionError, BatchgateError:
                log.warning("command_unreadable", partition=partition, offset=offset)
        self._shell.post(lambda now: self._shell.engine.commanded(partition, epoch, commands, position, now))

    def _overtaken(self, partition: int, epoch: int, log_start: int) -> None:
        log.warning("commands_expired", partition=partition, below=log_start)
