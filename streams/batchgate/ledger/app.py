"""The Faust application. Its instances share the batches topic, and write their rows to the table's changelog."""

import asyncio
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import faust
from faust.stores.memory import Store
from faust.types import TP, EventT, StreamT

from batchgate.errors import BatchgateError
from batchgate.kafka.topics import TopicInfo
from batchgate.ledger import workarounds
from batchgate.ledger.book import Book
from batchgate.ledger.counting import Counter
from batchgate.ledger.security import credentials
from batchgate.ledger.topic import ledger_name
from batchgate.topology.schema import Topology

MAX_WORKING_ROWS = 10_000
_COMMIT_SECONDS = 1.0
_WRITE_SECONDS = 120.0


class _BookStore(Store[bytes, bytes]):
    """Faust's own stores hold every row in memory, or need RocksDB and keep whichever copy of a row came last."""

    book: Book

    def __getitem__(self, key: bytes) -> bytes:
        if (value := self.book.value(key)) is None:
            raise KeyError(key)
        return value

    def persisted_offset(self, tp: TP) -> int | None:
        return self.book.positions.get(tp.partition)

    def apply_changelog_batch(
        self, batch: Iterable[EventT[bytes]], to_key: Callable[[Any], Any], to_value: Callable[[Any], Any]
    ) -> None:
        messages = (event.message for event in batch)
        self.book.apply((message.key or b"", message.value) for message in messages if message.value)


class _Table(faust.Table[bytes, bytes]):
    def _new_store(self) -> _BookStore:
        store = _BookStore("memory://", self.app, self, table_name=self.name, loop=self.loop)
        store.book = (self.options or {})["book"]
        return store


class Ledger:
    """Build it inside the running loop, to which Faust binds itself."""

    def __init__(self, topology: Topology, events: TopicInfo, book: Book, folder: Path, instance: str) -> None:
        self._name = ledger_name(topology)
        self._book = book
        self._writing = asyncio.Lock()
        self.failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        self.app = app = workarounds.App(self._name, datadir=folder, Table=_Table, **_settings(topology, instance))
        app.before_commit = self._write_changes
        raw: dict[str, Any] = {"key_type": bytes, "value_type": bytes, "partitions": events.partitions}
        changelog = app.topic(
            self._name, key_serializer="raw", value_serializer="raw", acks=False, allow_empty=True, **raw
        )
        table = app.Table("totals", changelog_topic=changelog, options={"book": book}, **raw)
        self._counter = Counter(events.id, table.data.get)

        async def count(stream: StreamT[bytes]) -> None:
            # Faust would restart a failed agent and go on, without the event that it was counting.
            try:
                await self._count(stream)
            except Exception as problem:
                await self._fail(problem)

        source = app.topic(events.name, key_serializer="raw", value_serializer="raw", allow_empty=True, **raw)
        app.agent(source, name="count")(count)

    async def _count(self, stream: StreamT[bytes]) -> None:
        app, counter, consumer = self.app, self._counter, self.app.consumer
        assert isinstance(consumer, workarounds.Consumer)
        generation = None
        async for event in stream.events():
            message = event.message
            if not consumer.admit(message):
                await consumer.rewind(message)
                continue
            if generation != app.consumer_generation_id:
                generation = app.consumer_generation_id
                counter.doubt_rows()
            counter.count(message.partition, message.offset, message.value, message.timestamp, time.time())
            while len(counter) > MAX_WORKING_ROWS:
                await self._write_changes()
                await asyncio.sleep(0.1)

    async def _write_changes(self) -> None:
        """A row is written once for each commit, not once for each event as an assignment to the table would."""
        async with self._writing:
            if self.failure.done():
                await self._hang()
            self._counter.forget_stored(self._book.offset)
            try:
                async with asyncio.timeout(_WRITE_SECONDS):
                    deliveries = [
                        await self.app.producer.send(self._name, key, value, partition, None, None)
                        for partition, key, value in self._counter.take_changes(time.time())
                    ]
                    await asyncio.gather(*deliveries)
            except asyncio.CancelledError:
                self._counter.mark_all_changed()
                raise
            except Exception as problem:
                await self._fail(BatchgateError(f"The ledger cannot write to {self._name}: {problem!r}"))

    async def _fail(self, problem: Exception) -> None:
        if not self.failure.done():
            self.failure.set_exception(problem)
        await self._hang()

    async def _hang(self) -> None:
        """The process is about to end. Until then, nothing may be committed."""
        await asyncio.Event().wait()


def _settings(topology: Topology, instance: str) -> dict[str, Any]:
    servers = str(topology.kafka["bootstrap.servers"]).replace(",", " ").split()
    session = float(topology.kafka.get("session.timeout.ms", 20_000)) / 1000
    return {
        "broker": [f"kafka://{server.rpartition('://')[2]}" for server in servers],
        "broker_credentials": credentials(topology.kafka),
        "broker_client_id": f"batchgate-ledger-{instance}",
        "broker_commit_interval": _COMMIT_SECONDS,
        "broker_commit_every": None,
        "broker_session_timeout": session,
        "broker_heartbeat_interval": min(1.0, session / 3),
        "broker_request_timeout": max(90.0, session),
        "broker_max_poll_records": 1000,
        "consumer_auto_offset_reset": "earliest",
        "producer_max_batch_size": 2**18,
        "stream_recovery_delay": 0,
        "table_standby_replicas": 0,
        "topic_allow_declare": False,
        "topic_disable_leader": True,
        "web_enabled": False,
    }
