"""Makes the calls, on an asyncio loop in a thread of its own, so that nothing a destination does can stall the core."""

import asyncio
from collections.abc import Mapping
from functools import partial

from batchgate.core.replies import Lost, Reply
from batchgate.core.work import Batch
from batchgate.destinations.protocol import Destination
from batchgate.kafka.shell import Shell, log


class Caller:
    def __init__(self, shell: Shell, destinations: Mapping[str, Destination]) -> None:
        self._shell = shell
        self._destinations = destinations
        self._loop = asyncio.new_event_loop()
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, batches: list[Batch]) -> None:
        self._loop.call_soon_threadsafe(self._start, batches)

    def run(self) -> None:
        asyncio.set_event_loop(self._loop)
        self._loop.run_forever()
        for task in self._tasks:
            task.cancel()
        self._loop.run_until_complete(asyncio.gather(*(each.close() for each in self._destinations.values())))

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _start(self, batches: list[Batch]) -> None:
        for batch in batches:
            task = self._loop.create_task(self._call(batch))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _call(self, batch: Batch) -> None:
        shell, destination = self._shell, self._destinations[batch.route]
        timeout = shell.policy.routes[batch.route].timeout
        reply: Reply
        try:
            async with asyncio.timeout(timeout):
                if batch.purpose == "send":
                    reply = await destination.send(batch)
                else:
                    reply = await (
                        destination.confirm(batch) if batch.purpose == "confirm" else destination.check_health()
                    )
        except TimeoutError:
            reply = Lost(f"No reply within {timeout:g} s.")
        except (Exception, asyncio.CancelledError) as failure:
            # The exception's text may quote a payload, so the log gets only its type.
            if not shell.closing.is_set():
                log.error("destination_raised", route=batch.route, exception=type(failure).__name__)
            reply = Lost(f"{type(failure).__name__}: {failure}")
        shell.post(partial(self._ended, batch, reply))

    def _ended(self, batch: Batch, reply: Reply, now: float) -> None:
        if settled := self._shell.engine.call_ended(batch, reply, now):
            self._shell.encoder.seal(settled)
