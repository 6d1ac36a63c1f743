"""All that Faust needs in order to count exactly. It reaches into private names, so both libraries are pinned."""

import asyncio
import importlib
import os
import sys
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

import aiokafka.util  # type: ignore[import-untyped]
import faust
from aiokafka.errors import IllegalStateError  # type: ignore[import-untyped]
from faust.types import TP, Message

from batchgate.errors import BatchgateError

if TYPE_CHECKING:
    from faust.transport.drivers import aiokafka as driver
else:
    # Faust's driver imports a function that aiokafka has dropped. It also imports `packaging` without declaring it.
    vars(aiokafka.util).setdefault("parse_kafka_version", lambda text: tuple(map(int, text.split("."))))
    driver = importlib.import_module("faust.transport.drivers.aiokafka")

_FROM_THE_COMMIT = -1


class ConsumerThread(driver.AIOKafkaConsumerThread):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._last_fetched: dict[TP, int] = {}

    def _create_worker_consumer(self, transport: driver.Transport) -> Any:
        """No setting makes Faust read committed records only, so it would count aborted transactions."""
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        return consumer

    async def _fetch_records(self, *arguments: Any, **options: Any) -> Any:
        """Marks each record with the offset of the one before it, in a field that is otherwise unused."""
        fetched: Any = await super()._fetch_records(*arguments, **options)
        for place, records in fetched.items():
            for record in records:
                before = self._last_fetched.get(place, _FROM_THE_COMMIT)
                record.checksum = before if before < record.offset else _FROM_THE_COMMIT
                self._last_fetched[place] = record.offset
        return fetched

    async def seek_to_committed(self) -> Mapping[TP, int]:
        """Faust stays where it is in a partition with no commit yet, beyond any records that it has dropped."""
        committed = await super().seek_to_committed()
        changelogs = self.app.tables.changelog_topics
        if fresh := [place for place, offset in committed.items() if not offset and place.topic not in changelogs]:
            await self.call_thread(self._ensure_consumer().seek_to_beginning, *fresh)
        return committed


class Consumer(driver.Consumer):
    """For one agent that takes its events in order."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._counted: dict[TP, int] = {}
        self._turned_away: dict[TP, int] = {}

    def _new_consumer_thread(self) -> ConsumerThread:
        return ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    def admit(self, message: Message) -> bool:
        """Around a rebalance Faust drops records, and may hand over later ones before it has gone back for them.

        A row that counted a later one would take the earlier ones for repeats.
        """
        counted = self._counted.get(message.tp, _FROM_THE_COMMIT)
        before: Any = message.checksum
        if before > counted:
            return False
        self._turned_away.pop(message.tp, None)
        self._counted[message.tp] = max(counted, message.offset)
        return True

    async def rewind(self, message: Message) -> None:
        """Seeks once for each run of records that were not admitted."""
        before: Any = message.checksum
        same_run = self._turned_away.get(message.tp) == before
        self._turned_away[message.tp] = message.offset
        if not same_run:
            # The partition may have been revoked meanwhile. Faust seeks again at the end of that rebalance.
            with suppress(IllegalStateError):
                await self.perform_seek()

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust's check only logs, but it crashes the consumer if it runs while a seek has left no position."""

    async def _add_gap(self, tp: TP, offset_from: int, offset_to: int) -> None:
        """`_new_offset` needs no record of gaps, which would only grow."""

    def _new_offset(self, tp: TP) -> int | None:
        """Faust passes only one transaction marker with each commit, and it acks the records that it drops."""
        self._acked[tp].clear()
        self._acked_index[tp].clear()
        return self._counted[tp] + 1 if tp in self._counted else None

    async def _commit_offsets(self, offsets: Mapping[TP, int], start_new_transaction: bool = True) -> bool:
        """Faust only logs a failed changelog write, and commits without waiting for a slow one."""
        assert isinstance(self.app, App)
        await self.app.before_commit()
        return await super()._commit_offsets(offsets, start_new_transaction)


class Transport(driver.Transport):
    Consumer = Consumer


class App(faust.App):
    before_commit: Callable[[], Awaitable[None]]
    """Returns once the broker has every row that has changed."""

    def _new_transport(self) -> Transport:
        return Transport(self.conf.broker_consumer, self, loop=self.loop)


def run_and_exit(main: Coroutine[object, None, None]) -> NoReturn:
    """Faust's tasks outlive their cancellation and try a last commit, so after a failure `asyncio.run` hangs."""
    status = 1
    try:
        asyncio.new_event_loop().run_until_complete(main)
        status = 0
    except BatchgateError as problem:
        print(f"Error: {problem}", file=sys.stderr)
        status = problem.exit_status
    except Exception:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
