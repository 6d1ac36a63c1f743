"""Calls a destination as the worker does, with no broker."""

import asyncio
import itertools
import tomllib

from msgspec import Raw, json

from batchgate.core.entry import Entry
from batchgate.core.replies import Answered, Failed, Lost, Retry, Succeeded, Unknown
from batchgate.core.work import Batch
from batchgate.destinations.factory import build_destination
from batchgate.records.item import Item
from batchgate.topology.load import parse_topology

_numbers = itertools.count()


def item(id_, payload=None, **fields):
    return Item(id_, Raw(payload if isinstance(payload, bytes) else json.encode(payload)), **fields)


def batch_of(items, *, tenant="acme", scope=None, purpose="send", attempts=0, first_offset=0):
    """`items` are `Item`s, ids, or a dict from id to payload. The batch's id has the greatest length allowed."""
    if isinstance(items, dict):
        items = [item(id_, payload) for id_, payload in items.items()]
    items = [item(each) if isinstance(each, str) else each for each in items]
    entries = [
        Entry(None, tenant, each, offset, offset, len(each.payload), attempts=attempts)
        for offset, each in enumerate(items, first_offset)
    ]
    return Batch(
        id=f"{next(_numbers):048}",
        route="default",
        purpose=purpose,
        tenant=tenant,
        class_name="default",
        scope=scope,
        entries=entries,
        lane="light",
        partition=0,
        topic_id="topic",
    )


def plain(verdict):
    """A successful verdict's result, as the outcome will show it."""
    assert not isinstance(verdict, Failed | Retry | Unknown), verdict
    return json.decode(json.encode(verdict.result if isinstance(verdict, Succeeded) else verdict))


def fates(reply, batch):
    """By id: "succeeded", "failed", "retry" or "unknown"."""
    assert isinstance(reply, Answered), reply
    names = {Failed: "failed", Retry: "retry", Unknown: "unknown"}
    ids = [entry.item.id for entry in batch.entries]
    return {id_: names.get(type(reply.verdicts.get(id_, Unknown())), "succeeded") for id_ in ids}


class Caller:
    """One destination on one loop. `table` is its `[destination]`, as a dict or as a whole topology's TOML."""

    def __init__(self, table):
        document = tomllib.loads(table) if isinstance(table, str) else {"destination": table}
        topology = parse_topology({"name": "calls", "kafka": {"bootstrap.servers": "127.0.0.1:9092"}} | document)
        self.settings = topology.destination
        self.destination = build_destination(topology, self.settings)
        self.traits = self.destination.traits
        self._runner = asyncio.Runner()
        self.run = self._runner.run

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.run(self.destination.close())
        self._runner.close()

    def send(self, batch):
        return self.run(self.destination.send(batch))

    def confirm(self, batch):
        return self.run(self.destination.confirm(batch))

    def check_health(self):
        return self.run(self.destination.check_health())

    def send_and_give_up(self, batch, when):
        """Cancels the call once `when()` is true, as the worker does at the timeout."""

        async def call():
            task = asyncio.create_task(self.destination.send(batch))
            while not when() and not task.done():
                await asyncio.sleep(0.005)
            task.cancel()
            await asyncio.wait([task])
            return Lost("cancelled") if task.cancelled() else task.result()

        return self.run(call())

    def stated_size(self, batch):
        """The request's size as the core reckons it."""
        traits = self.traits
        size = traits.envelope_bytes and traits.envelope_bytes + len(
            json.encode((batch.tenant, batch.class_name, batch.scope))
        )
        for entry in batch.entries:
            as_it_is = traits.item_bytes + len(json.encode(entry.item.id)) + len(entry.item.payload)
            size += traits.appraise(entry.item).size if traits.appraise else as_it_is
        return size
