"""One instance of the ledger, from start to stop."""

import asyncio
import contextlib
import logging
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aiohttp import web
from aiokafka.errors import KafkaError  # type: ignore[import-untyped]
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from batchgate.errors import BatchgateError
from batchgate.kafka.reading import Interrupted
from batchgate.kafka.topics import TopicInfo, describe_topics
from batchgate.ledger import topic
from batchgate.ledger.app import Ledger
from batchgate.ledger.book import Book
from batchgate.ledger.following import RowFollower, follow_workers
from batchgate.ledger.reports import Figures
from batchgate.ledger.web import Site
from batchgate.ledger.workers import Workers
from batchgate.topology.schema import Topology

_WATCH_SECONDS = 2.0
_STOP_SECONDS = 20.0
_log = logging.getLogger("batchgate.ledger")


class Service:
    def __init__(self, topology: Topology, admin: AdminClient, events: TopicInfo, instance: str) -> None:
        self._topology = topology
        self._admin = admin
        self._events = events
        self._instance = instance
        self._rows = topic.ensure_topic(admin, topology, events)
        self._workers = Workers(events.partitions)
        self._stopping = threading.Event()
        self._behind: int | None = None
        self._lost = 0

    async def run(self, address: tuple[str, int], token: str | None, announce: Callable[[int], None]) -> None:
        """Returns after SIGTERM or SIGINT. `announce` gets the port once requests are answered."""
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        with (
            tempfile.TemporaryDirectory(prefix="batchgate-ledger-") as folder,
            contextlib.closing(Book(Path(folder))) as book,
        ):
            ledger = Ledger(self._topology, self._events, book, Path(folder), self._instance)
            site = Site(book, token, self._status)
            runner = web.AppRunner(site.application(), access_log=None, shutdown_timeout=2)
            await runner.setup()
            try:
                await web.TCPSite(runner, *address).start()
            except OSError as problem:
                raise BatchgateError(f"Cannot listen on {address[0]}:{address[1]}: {problem.strerror}") from None

            def become_ready() -> None:
                site.ready = True
                announce(runner.addresses[0][1])

            threads: list[asyncio.Future[Any]] = []
            work = asyncio.create_task(self._work(ledger, book, threads, become_ready))
            try:
                await asyncio.wait([work, asyncio.create_task(stop.wait())], return_when=asyncio.FIRST_COMPLETED)
                if work.done():
                    work.result()
                work.cancel()
                # A clean stop commits, and leaves the group at once. The totals are right without it.
                await asyncio.wait([asyncio.create_task(ledger.app.stop())], timeout=_STOP_SECONDS)
            finally:
                self._stopping.set()
                await runner.cleanup()
                if threads:
                    await asyncio.wait(threads, timeout=_STOP_SECONDS)

    async def _work(
        self, ledger: Ledger, book: Book, threads: list[asyncio.Future[Any]], become_ready: Callable[[], None]
    ) -> None:
        def in_thread[**P](function: Callable[P, None], *args: P.args, **kwargs: P.kwargs) -> asyncio.Future[None]:
            threads.append(asyncio.ensure_future(asyncio.to_thread(function, *args, **kwargs)))
            return asyncio.shield(threads[-1])

        follower = RowFollower(self._topology, self._rows, book, self._stopping)
        await in_thread(self._load, follower, book)
        become_ready()
        await asyncio.gather(
            in_thread(follower.follow),
            in_thread(follow_workers, self._topology, self._events.partitions, self._workers, self._stopping),
            in_thread(self._watch),
            ledger.failure,
            self._run_faust(ledger),
        )

    def _load(self, follower: RowFollower, book: Book) -> None:
        try:
            with topic.offset_reader(self._topology) as reader:
                committed = topic.committed_offsets(reader, self._events)
        except KafkaException as problem:
            raise BatchgateError(f"Cannot read the offsets of {self._rows.name}: {problem.args[0].str()}") from None
        # Before Faust starts, which moves the offsets past whatever retention has deleted.
        with contextlib.suppress(KafkaException):
            self._measure_backlog(committed)
        with contextlib.suppress(Interrupted):
            follower.catch_up()
            if committed.keys() - book.positions.keys():
                _log.warning("The ledger's topic has lost its rows, so the events are counted again")
                topic.forget_offsets(self._admin, self._topology)

    async def _run_faust(self, ledger: Ledger) -> None:
        app = ledger.app
        app.finalize()
        try:
            await app.start()
        except KafkaError as problem:
            raise BatchgateError(f"The ledger cannot join its group {self._rows.name}: {problem!r}") from None
        while not app.crashed and not app.should_stop:
            await asyncio.sleep(0.2)
        raise BatchgateError(f"The ledger stopped counting: {app.crash_reason!r}. Start it again; nothing is lost")

    def _watch(self) -> None:
        with topic.offset_reader(self._topology) as reader:
            while not self._stopping.wait(_WATCH_SECONDS):
                try:
                    self._measure_backlog(topic.committed_offsets(reader, self._events))
                except KafkaException:
                    self._behind = None
                self._check_topics()

    def _check_topics(self) -> None:
        known = {each.name: each for each in (self._events, self._rows)}
        try:
            found = describe_topics(self._admin, known)
        except BatchgateError:
            return
        if changed := [name for name in known if found.get(name) != known[name]]:
            raise BatchgateError(f"The topic {changed[0]} was deleted, recreated or grown. Start the ledger again")

    def _measure_backlog(self, committed: dict[int, int]) -> None:
        self._behind, lost = topic.backlog(self._admin, self._events, committed)
        if lost > self._lost:
            self._lost = lost
            _log.error("Retention deleted about %d records of %s before they were counted", lost, self._events.name)

    def _status(self) -> Figures:
        now = time.time()
        own = {"name": self._topology.name, "now": now, "behind": self._behind, "lost": self._lost}
        return own | self._workers.report(now)
