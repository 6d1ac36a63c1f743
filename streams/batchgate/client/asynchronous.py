"""The client for asyncio. Whatever could block runs in a thread."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self, Unpack

from msgspec import UNSET

from batchgate.client.encoding import ItemFields
from batchgate.client.outbox import Headers, options_for
from batchgate.client.session import Session
from batchgate.client.stream import OutcomeStream, Start
from batchgate.errors import BatchgateError
from batchgate.records.control import Cancel, Reprioritise
from batchgate.records.outcome import Outcome
from batchgate.topology.schema import Topology

_WAIT_FOR_ROOM = 0.005


class AsyncClient:
    """Connects on entering `async with`. Its methods are those of `Client`."""

    def __init__(self, topology: Topology | str | Path) -> None:
        self._topology = topology
        self._opened: Session | None = None
        self._starting = asyncio.Lock()

    async def __aenter__(self) -> Self:
        self._opened = await asyncio.to_thread(Session, self._topology)
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self._session.close)

    async def send(
        self,
        tenant: str,
        id: str,
        payload: object = UNSET,
        headers: Headers | None = None,
        **fields: Unpack[ItemFields],
    ) -> None:
        session = self._opened or self._session
        value = None if fields or headers else session.items.usual(tenant, id, payload)
        if value is None:
            await self._put(tenant, await self._encode(tenant, id, payload, fields), options_for(headers))
        elif not session.outbox.offer(tenant, value):
            await self._put(tenant, value, None)

    async def send_file(
        self, tenant: str, id: str, path: str | Path, headers: Headers | None = None, **fields: Unpack[ItemFields]
    ) -> None:
        fields["ref"], fields["size"] = await asyncio.to_thread(self._session.items.store_file, tenant, path)
        await self.send(tenant, id, UNSET, headers, **fields)

    async def call(
        self,
        tenant: str,
        id: str,
        payload: object = UNSET,
        headers: Headers | None = None,
        **fields: Unpack[ItemFields],
    ) -> Outcome:
        """Sends an item and waits for its outcome. Cancelling the task ends the wait, not the item."""
        value = await self._encode(tenant, id, payload, fields)
        if self._session.waiters is None or self._starting.locked():
            # Without the lock, a thousand first calls would each hold a thread, and later ones would overtake them.
            async with self._starting:
                if self._session.waiters is None:
                    await asyncio.to_thread(self._session.start_waiters)
        waiter = self._session.start_waiters().expect(tenant, id)
        try:
            await self._put(tenant, value, options_for(headers, waiter.delivered))
            return await asyncio.wrap_future(waiter.future)
        finally:
            waiter.future.cancel()

    async def cancel(self, tenant: str, id: str) -> None:
        await asyncio.to_thread(lambda: self._session.commands.send(Cancel(tenant, id)))

    async def reprioritise(self, tenant: str, id: str, priority: float) -> None:
        await asyncio.to_thread(lambda: self._session.commands.send(Reprioritise(tenant, id, priority)))

    async def outcomes(
        self, *, start: Start = "earliest", tenant: str | None = None, group: str | None = None
    ) -> AsyncGenerator[Outcome]:
        in_thread = asyncio.get_running_loop().run_in_executor
        # One thread of its own, so that closing waits for a read that a cancelled task has left running.
        thread = ThreadPoolExecutor(1, "batchgate-stream")
        try:
            stream = await in_thread(thread, OutcomeStream, self._session.topology, start, tenant, group)
            try:
                while True:
                    for outcome, message in await in_thread(thread, stream.read, 0.2):
                        yield outcome
                        stream.handled(message)
            finally:
                await asyncio.shield(in_thread(thread, stream.close))
        finally:
            thread.shutdown(wait=False)

    async def flush(self) -> None:
        await asyncio.to_thread(self._session.outbox.flush)

    @property
    def _session(self) -> Session:
        if self._opened is None:
            raise BatchgateError("Use the client inside `async with`.")
        return self._opened

    async def _encode(self, tenant: str, id: str, payload: object, fields: Mapping[str, Any]) -> bytes:
        items = self._session.items
        item = items.build(id, payload, fields)
        return (
            await asyncio.to_thread(items.encode, tenant, item)
            if items.must_store(item)
            else items.encode(tenant, item)
        )

    async def _put(self, tenant: str, value: bytes, options: Mapping[str, Any] | None) -> None:
        while not self._session.outbox.offer(tenant, value, options):
            await asyncio.sleep(_WAIT_FOR_ROOM)
