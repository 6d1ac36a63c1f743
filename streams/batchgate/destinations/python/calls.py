"""Runs the user's code away from the worker's own loop, so that it can block or hang without stopping the clock."""

import asyncio
import inspect
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import structlog

from batchgate.core.replies import Reply, Unavailable
from batchgate.core.work import Batch
from batchgate.destinations import handler
from batchgate.destinations.protocol import Answer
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


class Call:
    """It is among the `running` ones until the user's code has really returned."""

    __slots__ = ("_answer", "_function", "_running", "_task", "_turn", "batch", "overdue")

    def __init__(self, function: Function, batch: Batch, answer: Answer, running: set[Call]) -> None:
        self._function, self.batch, self._answer, self._running = function, batch, answer, running
        self.overdue = False
        self._task: asyncio.Task[None] | None = None
        self._turn = threading.Lock()
        """Of a coroutine. Taken once: by the side that starts the call, or by the side that withdraws it."""

    def run_in_thread(self) -> None:
        try:
            batch = handler.Batch._of(self.batch)
            returned = self._function.call(batch)
            if type(returned) is not dict and inspect.isawaitable(returned):
                # A plain decorator around a coroutine function.
                awaited = self._await(lambda _: returned, batch)
                reply = asyncio.run_coroutine_threadsafe(awaited, _handler_loop()).result()
            else:
                reply = read_return(returned, batch)
        except BaseException as problem:
            reply = read_exception(problem)
        self.end(reply)

    def start_task(self) -> None:
        if self._turn.acquire(blocking=False):
            self._task = asyncio.Task(self._run_task(), loop=_handler_loop(), eager_start=True)

    def withdraw(self) -> None:
        if self._turn.acquire(blocking=False):
            message = "An `async def` handler is blocking its event loop. Await the slow part, or use a plain `def`."
            self.end(Unavailable(message, "throttled"))

    def give_up(self) -> None:
        self.overdue = True
        if self._function.is_async:
            self.withdraw()
            _handler_loop().call_soon_threadsafe(self._cancel_task)
        elif self in self._running:
            structlog.get_logger().warning("handler_overdue", batch_id=self.batch.id, running=len(self._running))

    def end(self, reply: Reply) -> None:
        self._running.discard(self)
        self._answer(reply)

    def _cancel_task(self) -> None:
        if self._task:
            self._task.cancel()

    async def _run_task(self) -> None:
        self.end(await self._await(self._function.call, handler.Batch._of(self.batch)))

    @staticmethod
    async def _await(start: Callable[[handler.Batch], Awaitable[object]], batch: handler.Batch) -> Reply:
        try:
            return read_return(await start(batch), batch)
        except BaseException as problem:
            # SystemExit too, which would otherwise stop the loop that all calls share.
            return read_exception(problem)


class Runner:
    def __init__(self, settings: PythonSettings) -> None:
        spare = settings.concurrency if settings.max_overdue is None else settings.max_overdue
        self._limit = settings.concurrency + spare
        self._patience = settings.timeout * _START_WITHIN
        self._running: set[Call] = set()
        """Several threads change it, so only a copy can be walked."""
        self._threads = Threads()
        self._replies: deque[tuple[asyncio.Future[Reply], Reply]] = deque()
        self._loop_is_told = False

    def start(self, function: Function, batch: Batch, answer: Answer) -> Call:
        call = Call(function, batch, answer, self._running)
        if len(self._running) >= self._limit:
            overdue = len(self._overdue())
            message = f"{overdue} calls of the handler are still running past their timeout. A restart ends them."
            call.end(Unavailable(message, "outage" if overdue >= self._limit else "throttled"))
            return call
        self._running.add(call)
        if function.is_async:
            _handler_loop().call_soon_threadsafe(call.start_task)
        else:
            self._threads.start(call.run_in_thread)
        return call

    async def run(self, function: Function, batch: Batch) -> Reply:
        """`start`, for the worker's loop."""
        loop = asyncio.get_running_loop()
        reply: asyncio.Future[Reply] = loop.create_future()
        call = self.start(function, batch, partial(self._hand_back, reply))
        timer = loop.call_later(self._patience, call.withdraw) if function.is_async else None
        try:
            return await reply
        except asyncio.CancelledError:
            call.give_up()
            raise
        finally:
            if timer is not None:
                timer.cancel()

    def overdue_ids(self, tenant: str) -> set[str]:
        return {id_ for call in self._overdue() if call.batch.tenant == tenant for id_ in call.batch.ids}

    def close(self) -> None:
        self._threads.close()

    def _overdue(self) -> list[Call]:
        return [call for call in self._running.copy() if call.overdue]

    def _hand_back(self, future: asyncio.Future[Reply], reply: Reply) -> None:
        """Runs on the handler's thread. Waking the loop gives the interpreter away, so replies share a waking."""
        self._replies.append((future, reply))
        if not self._loop_is_told:
            self._loop_is_told = True
            with suppress(RuntimeError):  # The worker's loop has closed.
                future.get_loop().call_soon_threadsafe(self._take_replies)

    def _take_replies(self) -> None:
        # The flag falls first, so that a reply that comes meanwhile is either seen here or tells the loop again.
        self._loop_is_told = False
        while self._replies:
            future, reply = self._replies.popleft()
            if not future.done():
                future.set_result(reply)
