"""The client for code without an event loop."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path
from typing import Self, Unpack

from msgspec import UNSET

from batchgate.client.encoding import ItemFields
from batchgate.client.outbox import Headers, options_for
from batchgate.client.session import Session
from batchgate.records.control import Cancel, Reprioritise
from batchgate.records.item import Item
from batchgate.records.outcome import Outcome
from batchgate.topology.schema import Topology
lazy from batchgate.client.stream import OutcomeStream, Start


class Client:
    """Threads may share one. It needs none of the destination's settings or secrets."""

    def __init__(self, topology: Topology | str | Path) -> None:
        self._session = Session(topology)
        self._items = self._session.items
        self._outbox = self._session.outbox

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(
        self,
        tenant: str,
        id: str,
        payload: object = UNSET,
        headers: Headers | None = None,
        **fields: Unpack[ItemFields],
    ) -> None:
        """Queues an item. If Kafka does not confirm it, a later call raises `DeliveryFailed`."""
        value = None if fields or headers else self._items.usual(tenant, id, payload)
        if value is None:
            self.publish(tenant, self._items.build(id, payload, fields), headers)
        elif not self._outbox.offer(tenant, value):
            self._outbox.put(tenant, value)

    def send_file(
        self, tenant: str, id: str, path: str | Path, headers: Headers | None = None, **fields: Unpack[ItemFields]
    ) -> None:
        """Puts a file of any size in the store, and queues one item that refers to it."""
        fields["ref"], fields["size"] = self._items.store_file(tenant, path)
        self.send(tenant, id, UNSET, headers, **fields)

    def publish(self, tenant: str, item: Item, headers: Headers | None = None) -> None:
        """As `send`, for an item whose payload is JSON text already."""
        self._outbox.put(tenant, self._items.encode(tenant, item), options_for(headers) if headers else None)

    def publish_record(self, key: bytes | None, value: bytes | None, headers: Headers | None = None) -> None:
        """Queues a record as it is, unchecked."""
        self._outbox.put(key, value, options_for(headers) if headers else None)

    def submit(
        self,
        tenant: str,
        id: str,
        payload: object = UNSET,
        headers: Headers | None = None,
        **fields: Unpack[ItemFields],
    ) -> Future[Outcome]:
        """Queues an item, and gives its outcome to come. Cancelling the future ends the wait, not the item."""
        value = self._items.encode(tenant, self._items.build(id, payload, fields))
        waiter = self._session.start_waiters().expect(tenant, id)
        try:
            self._outbox.put(tenant, value, options_for(headers, waiter.delivered))
        except BaseException:
            waiter.future.cancel()
            raise
        return waiter.future

    def call(
        self,
        tenant: str,
        id: str,
        payload: object = UNSET,
        headers: Headers | None = None,
        *,
        timeout: float | None = None,
        **fields: Unpack[ItemFields],
    ) -> Outcome:
        """Sends an item and waits for its outcome, whatever its status. After `TimeoutError` the item goes on."""
        future = self.submit(tenant, id, payload, headers, **fields)
        try:
            return future.result(timeout)
        finally:
            future.cancel()

    def cancel(self, tenant: str, id: str) -> None:
        """Asks that what has been published with this id be dropped, if it still waits. Its outcome tells."""
        self._session.commands.send(Cancel(tenant, id))

    def reprioritise(self, tenant: str, id: str, priority: float) -> None:
        self._session.commands.send(Reprioritise(tenant, id, priority))

    def outcomes(
        self, *, start: Start = "earliest", tenant: str | None = None, group: str | None = None
    ) -> Iterator[Outcome]:
        """Committed outcomes, without end. With a `group`, each counts as handled when the next is asked for."""
        return _follow(OutcomeStream(self._session.topology, start, tenant, group))

    def flush(self) -> None:
        """Waits until Kafka has confirmed all that was queued, or raises `DeliveryFailed`."""
        self._outbox.flush()

    def close(self) -> None:
        """Flushes. Whoever still waits for an outcome gets an error."""
        self._session.close()


def _follow(stream: OutcomeStream) -> Iterator[Outcome]:
    with closing(stream):
        while True:
            for outcome, message in stream.read(0.2):
                yield outcome
                stream.handled(message)
