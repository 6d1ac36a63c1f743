"""Runs the user's code away from the worker's own loop, so that it can block or hang without stopping the clock."""

import asyncio
import inspect
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import structlog

from batchgate.core.replies import Reply, Unavailable
from batchgate.core.work import Batch
from batchgate.destinations import handler
from batchgate.destinations.python.returns import read_exception, read_return
from batchgate.destinations.python.threads import Threads
from batchgate.topology.destinations import PythonSettings

_START_WITHIN = 0.25
"""The share of its timeout that a coroutine may wait for the loop. After that it is withdrawn, with no effect."""


class Function(NamedTuple):
    call: Callable[[handler.Batch], Any]
    is_async: bool


@cache
def _handler_loop() -> asyncio.AbstractEventLoop:
    """One for the process: a client that a handler keeps in a global works only on the loop that first used it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="handler-loop", daemon=True).start()
    return loop


class _Call:
    __slots__ = ("batch", "ended", "function", "reply", "task", "turn")

    def __init__(self, function: Function, batch: Batch, ended: Callable[[_Call, Reply], None]) -> None:
        self.function = function
        self.batch = handler.Batch._of(batch)
        self.ended = ended
        self.reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self.task: asyncio.Task[None] | None = None
        self.turn = threading.Lock()
        """Taken once: by the side that starts the call, or by the side that withdraws it."""

    def run_in_thread(self) -> None:
        try:
            returned = self.function.call(self.batch)
            if type(returned) is not dict and inspect.isawaitable(returned):
                # A plain decorator around a coroutine function.
                self._end(asyncio.run_coroutine_threadsafe(self._await(lambda: returned), _handler_loop()).result())
            else:
                self._end(read_return(returned, self.batch))
        except BaseException as problem:
            self._end(read_exception(problem))

    def start_task(self) -> None:
        if self.turn.acquire(blocking=False):
            self.task = asyncio.Task(self._run_task(), loop=_handler_loop(), eager_start=True)

    def cancel_task(self) -> None:
        if self.task:
            self.task.cancel()

    async def _run_task(self) -> None:
        self._end(await self._await(lambda: self.function.call(self.batch)))

    async def _await(self, start: Callable[[], Awaitable[object]]) -> Reply:
        try:
            return read_return(await start(), self.batch)
        except BaseException as problem:
            # SystemExit too, which would otherwise stop the loop that all calls share.
            return read_exception(problem)

    def _end(self, reply: Reply) -> None:
        self.ended(self, reply)


class Runner:
    """Used only from the worker's loop. A call counts as running until the user's code has really returned."""

    def __init__(self, settings: PythonSettings) -> None:
        spare = settings.concurrency if settings.max_overdue is None else settings.max_overdue
        self._limit = settings.concurrency + spare
        self._patience = settings.timeout * _START_WITHIN
        self._running: set[_Call] = set()
        self._threads = Threads()
        self._replies: deque[tuple[_Call, Reply]] = deque()
        self._loop_is_told = False

    async def run(self, function: Function, batch: Batch) -> Reply:
        if len(self._running) >= self._limit:
            overdue = sum(call.reply.cancelled() for call in self._running)
            message = f"{overdue} calls of the handler are still running past their timeout. A restart ends them."
            return Unavailable(message, "outage" if overdue == self._limit else "throttled")
        call = _Call(function, batch, self._hand_back)
        self._running.add(call)
        try:
            return await (self._on_loop(call) if function.is_async else self._in_thread(call))
        except asyncio.CancelledError:
            if call in self._running and not function.is_async:
                structlog.get_logger().warning("handler_overdue", batch_id=batch.id, running=len(self._running))
            raise

    def overdue_ids(self, tenant: str) -> set[str]:
        overdue = (call.batch for call in self._running if call.reply.cancelled() and call.batch.tenant == tenant)
        return {item.id for batch in overdue for item in batch.items}

    def close(self) -> None:
        self._threads.close()

    def _in_thread(self, call: _Call) -> Awaitable[Reply]:
        self._threads.start(call.run_in_thread)
        return call.reply

    def _hand_back(self, call: _Call, reply: Reply) -> None:
        """Runs on the handler's thread. Waking the loop gives the interpreter away, so replies share a waking."""
        self._replies.append((call, reply))
        if not self._loop_is_told:
            self._loop_is_told = True
            with suppress(RuntimeError):  # The worker's loop has closed.
                call.reply.get_loop().call_soon_threadsafe(self._take_replies)

    def _take_replies(self) -> None:
        # The flag falls first, so that a reply that comes meanwhile is either seen here or tells the loop again.
        self._loop_is_told = False
        while self._replies:
            self._ended(*self._replies.popleft())

    async def _on_loop(self, call: _Call) -> Reply:
        _handler_loop().call_soon_threadsafe(call.start_task)
        timer = call.reply.get_loop().call_later(self._patience, self._withdraw, call)
        try:
            return await call.reply
        except asyncio.CancelledError:
            self._withdraw(call)
            _handler_loop().call_soon_threadsafe(call.cancel_task)
            raise
        finally:
            timer.cancel()

    def _withdraw(self, call: _Call) -> None:
        if call.turn.acquire(blocking=False):
            message = "An `async def` handler is blocking its event loop. Await the slow part, or use a plain `def`."
            self._ended(call, Unavailable(message, "throttled"))

    def _ended(self, call: _Call, reply: Reply) -> None:
        self._running.discard(call)
        if not call.reply.done():
            call.reply.set_result(reply)
