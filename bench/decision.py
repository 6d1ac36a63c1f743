"""The CPU time of one scheduling decision, with 100,000 items of 10,000 tenants waiting. Needs no broker."""

import gc
import json
from random import Random
from statistics import median
from time import process_time

from msgspec import Raw

from batchgate.core.engine import Engine
from batchgate.core.entry import Entry
from batchgate.core.resume import Assignment
from batchgate.core.runs import Read
from batchgate.core.traits import Traits
from batchgate.records.item import Item
from batchgate.records.state import StoredState
from batchgate.simulate.clock import START
from batchgate.simulate.log import Message
from batchgate.topology.load import parse_topology
from batchgate.topology.policy import lane_policy

ITEMS, TENANTS = 100_000, 10_000
DECISIONS = 20_000
TARGET_MICROSECONDS = 20


def loaded_engine() -> Engine:
    """Every item has a priority of its own and half have a deadline, so that none takes the plain queue's short cut."""
    tables = {
        "name": "decision",
        "kafka": {"bootstrap.servers": "none"},
        "destination": {"kind": "python", "handler": "none:none"},
        "batch": {"max_items": 1},
        "backpressure": {"memory": "8GB"},
    }
    policy = lane_policy(parse_topology(tables), "light")
    engine = Engine(policy, dict.fromkeys(policy.routes, Traits()), "bench", seed=0)
    empty = {"stored": StoredState("light", {}), "committed": None, "metadata": None, "start": 0, "end": 0}
    place = {"partition": 0, "epoch": 1, "partition_count": 1, "topic_id": "items", "source_topic_id": "items"}
    engine.assign(Assignment(**place, **empty, control_end=0), START)
    random, record = Random(0), Message((None, None, None), 0, 0, START)
    entries = []
    for offset in range(ITEMS):
        deadline = (START + random.uniform(10, 600)) * 1000 if random.random() < 0.5 else None
        item = Item(f"i{offset}", Raw(b"0"), priority=random.uniform(1, 100), deadline=deadline)
        entries.append(Entry(record, f"t{offset % TENANTS}", item, offset, offset, 100))
    engine.arrived(0, 1, Read(entries), ITEMS, START, at_end=True)
    return engine


def measure() -> tuple[float, float]:
    """Microseconds to choose the tenant, the window and the item; and for all from there to the start of the call."""
    engine = loaded_engine()
    route, dispatcher = engine.routes["default"], engine._dispatcher
    scheduler = dispatcher._scheduler
    gc.collect()
    gc.freeze()
    began = process_time()
    for _ in range(DECISIONS):
        window, turn = scheduler.choose(route, bool, ordinary=True)
        scheduler.cut(window, turn, probe=False, avoid_suspects=False)
        window.tenant.used[route.name] += 0.05
    decided = process_time()
    for _ in range(DECISIONS):
        dispatcher._cut_next(route)
        dispatcher.finish(dispatcher.awaiting_commit.pop(), 0.05)
    dispatched = process_time()
    gc.unfreeze()
    return (decided - began) / DECISIONS * 1e6, (dispatched - decided) / DECISIONS * 1e6


def run() -> dict:
    decisions, dispatches = zip(*(measure() for _ in range(3)), strict=True)
    return {
        "items": ITEMS,
        "tenants": TENANTS,
        "decision_microseconds": round(median(decisions), 1),
        "spread": [round(min(decisions), 1), round(max(decisions), 1)],
        "with_dispatch_microseconds": round(median(dispatches), 1),
        "target_microseconds": TARGET_MICROSECONDS,
        "met": median(decisions) < TARGET_MICROSECONDS,
    }


if __name__ == "__main__":
    print(json.dumps(run(), indent=2))
