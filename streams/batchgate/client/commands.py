"""Sends a producer's change of mind to the worker that has the item."""

from confluent_kafka import murmur2
from msgspec import json, structs

from batchgate.client.lookups import look_up
from batchgate.client.outbox import Outbox
from batchgate.client.problems import InvalidItem
from batchgate.codecs.problems import JSON_PROBLEMS
from batchgate.kafka import clients
from batchgate.kafka.reading import log_bounds
from batchgate.records.control import Cancel, Reprioritise
from batchgate.topology.names import Names
from batchgate.topology.schema import Topology

type Wish = Cancel | Reprioritise


class Commands:
    def __init__(self, topology: Topology, outbox: Outbox) -> None:
        self._names = Names.of(topology)
        self._outbox = outbox
        self._admin = clients.admin(topology)
        self._by_murmur2 = topology.source.keyed_by_tenant and "partitioner" not in topology.kafka

    def send(self, wish: Wish) -> None:
        try:
            wish = json.decode(json.encode(wish), type=type(wish))
        except (*JSON_PROBLEMS, TypeError) as problem:
            raise InvalidItem(f"A field is wrong: {problem}") from None
        # The command can overtake the item, so it says how far the source reached once the item was in it.
        self._outbox.flush()
        partitions = self._outbox.partitions(self._names.items)
        if self._by_murmur2:
            partitions = [murmur2(wish.tenant.encode(), len(partitions))]
        bounds = look_up(self._names.items, lambda: log_bounds(self._admin, self._names.items, partitions))
        for partition, (_, end) in bounds.items():
            command = json.encode(structs.replace(wish, before=end))
            self._outbox.put(wish.tenant, command, {"topic": self._names.control, "partition": partition})
        self._outbox.flush()
