"""Shorthand for scenarios on the simulated shell."""

import tomllib
from collections import Counter

from msgspec import Raw, json

from batchgate.guarantees import require
from batchgate.records.item import Item
from batchgate.simulate import ModelDestination, Timings, World
from batchgate.topology.load import parse_topology

IDEMPOTENT = "[destination]\nidempotent = true"


def topology_of(tables):
    tables = tomllib.loads(tables) if isinstance(tables, str) else tables
    destination = {"kind": "python", "handler": "model:handler", **tables.get("destination", {})}
    return parse_topology(
        {"name": "sim", "kafka": {"bootstrap.servers": "model"}, **tables, "destination": destination}
    )


def item(id, payload=0, **fields):
    return Item(id, Raw(json.encode(payload)), **fields)


class Scene(World):
    """One worker in each lane, and every guarantee checked by `finish`."""

    def __init__(self, tables="", *, partitions=1, timings=None, started=True, **destination):
        super().__init__(
            topology_of(tables), ModelDestination(**destination), partitions=partitions, timings=timings or Timings()
        )
        if started:
            self.light, self.heavy = self.start_both()
            self.run(1)

    def send(self, id, payload=0, *, tenant="t", partition=None, **fields):
        return self.publish(tenant, item(id, payload, **fields), partition)

    def send_many(self, count, prefix="i", **fields):
        for number in range(count):
            self.send(f"{prefix}{number}", **fields)

    def kill_and_restart(self, lane="light"):
        setattr(self, lane, self.start("a", lane))

    def stop(self):
        self.light.stop()
        self.run_until(lambda: not self.light.alive)

    def restart(self):
        self.stop()
        self.light = self.start()

    def finish(self, within=3600, without=()):
        self.drain(within)
        self.run(1)
        require(self.history(), without=without)

    def finish_and_crash(self):
        self.finish()
        self.kill_and_restart()

    @property
    def calls(self):
        return self.destination.calls

    @property
    def sent(self):
        """The ids of each call."""
        return [[sent.id for sent in call.items] for call in self.calls]

    @property
    def order(self):
        return [id for ids in self.sent for id in ids]

    @property
    def statuses(self):
        return Counter(outcome.status for outcome in self.outcomes)

    @property
    def fates(self):
        """Each outcome's error code, or else its status, in source order."""
        outcomes = sorted(self.outcomes, key=lambda outcome: (outcome.redrive, outcome.source.offset))
        return [outcome.error.code if outcome.error else outcome.status for outcome in outcomes]

    def outcome(self, id):
        return next(outcome for outcome in reversed(self.outcomes) if outcome.id == id)

    def committed_offset(self, partition=0, lane="light"):
        return self.broker.offsets[lane, partition][0]

    def noticed(self, event):
        return [notice.fields for notice in self.notices if notice.event == event]
