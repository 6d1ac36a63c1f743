"""Makes the calls on other threads, so that nothing a destination does can stall the core. Most share a loop."""

import asyncio
from collections.abc import Mapping
from functools import partial
from math import inf

from batchgate.core.replies import Lost, Reply
from batchgate.core.work import Batch
from batchgate.destinations.protocol import GiveUp, Threaded
from batchgate.kafka.shell import Shell, log


class Caller:
    def __init__(self, shell: Shell, destinations: Mapping[str, Threaded]) -> None:
        self._shell = shell
        self._destinations = destinations
        self._loop = asyncio.new_event_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._off_the_loop: dict[Batch, tuple[float, GiveUp]] = {}
        """Calls on a destination's own threads, with the times of their timeouts. Only for the main thread."""
        self.next_timeout = inf
        """None of those comes before then."""

    def start(self, batches: list[Batch], now: float) -> None:
        for_the_loop = []
        for batch in batches:
            destination, answer = self._destinations[batch.route], partial(self._answered, batch)
            if give_up := destination.start(batch, answer) if batch.purpose == "send" else None:
                due = now + self._shell.policy.routes[batch.route].timeout
                self._off_the_loop[batch], self.next_timeout = (due, give_up), min(due, self.next_timeout)
            else:
                for_the_loop.append(batch)
        if for_the_loop:
            self._loop.call_soon_threadsafe(self._start, for_the_loop)

    def end_overdue(self, now: float) -> None:
        if now < self.next_timeout:
            return
        # The timeout queues behind any reply that came in time and has not been taken yet.
        for batch, (due, give_up) in self._off_the_loop.items():
            if due <= now:
                give_up()
                self._answered(batch, self._timed_out(batch))
        self.next_timeout = min([due for due, _ in self._off_the_loop.values() if due > now], default=inf)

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
        reply: Reply
        try:
            async with asyncio.timeout(shell.policy.routes[batch.route].timeout):
                if batch.purpose == "send":
                    reply = await destination.send(batch)
                else:
                    reply = await (
                        destination.confirm(batch) if batch.purpose == "confirm" else destination.check_health()
                    )
        except TimeoutError:
            reply = self._timed_out(batch)
        except (Exception, asyncio.CancelledError) as failure:
            # The exception's text may quote a payload, so the log gets only its type.
            if not shell.closing.is_set():
                log.error("destination_raised", route=batch.route, exception=type(failure).__name__)
            reply = Lost(f"{type(failure).__name__}: {failure}")
        shell.post(partial(self._ended, batch, reply))

    def _timed_out(self, batch: Batch) -> Lost:
        return Lost(f"No reply within {self._shell.policy.routes[batch.route].timeout:g} s.")

    def _answered(self, batch: Batch, reply: Reply) -> None:
        self._shell.post(partial(self._ended_off_the_loop, batch, reply))

    def _ended_off_the_loop(self, batch: Batch, reply: Reply, now: float) -> None:
        if self._off_the_loop.pop(batch, None):
            self._ended(batch, reply, now)

    def _ended(self, batch: Batch, reply: Reply, now: float) -> None:
        if settled := self._shell.engine.call_ended(batch, reply, now):
            self._shell.encoder.seal(settled)
