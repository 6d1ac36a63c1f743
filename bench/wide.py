"""`features` and `destinations`: the engine's workload, with one thing changed at a time."""

import time
from contextlib import closing

from msgspec import Raw, json

from batchgate.records.item import Item
from bench.destination import Shape
from bench.engine import run_batchgate
from bench.rig import NO_OP, PAYLOAD, http, item_id, plain_item
from tests.support.postgres import Postgres

ITEMS = 300_000
TENANTS = 64
APART = 500 * TENANTS
"""An item follows the one so far before it, which is its tenant's. So each tenant has 500 chains."""
LARGE = Raw(json.encode({"text": "lorem ipsum " * 8333}))


def _priority(number):
    return {"priority": number // TENANTS % 5}


def _deadline(number):
    return {"deadline": 1000 * (time.time() + 3600 + number % 1000)}


def _order_key(number):
    return {"order_key": f"key-{number % APART}"}


def _dependency(number):
    return {"depends_on": (item_id(number - APART),)} if number >= APART else {}


def _with(*makers):
    return lambda number: Item(item_id(number), PAYLOAD, **{k: v for make in makers for k, v in make(number).items()})


FEATURES = {
    "plain": {"item": plain_item},
    "versions": {"item": _with(lambda _: {"version": 1})},
    "priorities": {"item": _with(_priority)},
    "deadlines": {"item": _with(_deadline)},
    "order_keys": {"item": _with(_order_key)},
    "dependencies": {"item": _with(_dependency)},
    "all_four": {"item": _with(_priority, _deadline, _order_key, _dependency)},
    "100_KB": {"item": lambda number: Item(item_id(number), LARGE), "count": 15_000},
    "one_item_a_tenant": {"count": 40_000, "tenants": 40_000},
}


def features(rig, repeats):
    runs = [{} for _ in range(repeats)]
    for name, changes in FEATURES.items():
        load = {"count": ITEMS, "tenants": TENANTS} | changes
        with rig.preloaded(**load) as source:
            for run in runs:
                figures = run_batchgate(rig, source, load["count"])
                run |= {f"{name} {key}": value for key, value in figures.items()}
                run[f"{name} cpu_over_plain"] = figures["cpu_us"] / run["plain cpu_us"]
    return runs


def _destinations(port, database):
    postgres = f'[destination]\nkind = "postgres"\nurl = "{database.url}"\n'
    model = f'[destination]\nurl = "http://127.0.0.1:{port}/v1"\nmodel = "instant"\n'
    table = database.table("tenant text, id text, position bigint, document jsonb, PRIMARY KEY (tenant, id)")
    columns = '{ tenant = "tenant", id = "id", position = "position", document = "payload" }'
    return {
        "python": NO_OP,
        "python_async": NO_OP.replace(":nothing", ":nothing_async"),
        "http": http(port),
        "embeddings": f'{model}kind = "embeddings"\n',
        "chat": f'{model}kind = "chat"\ninstructions = "Is it urgent?"\nschema = {{ type = "boolean" }}\n',
        "postgres": f'{postgres}table = "{table}"\ncolumns = {columns}\n',
    }


def destinations(rig, repeats):
    """Each server answers at once, except PostgreSQL, which does its real work."""
    count, runs = 100_000, [{} for _ in range(repeats)]
    with (
        rig.preloaded(count) as source,
        rig.destination(Shape(fixed=0, per_item=0)) as (port, _),
        closing(Postgres()) as database,
    ):
        for run in runs:
            for name, destination in _destinations(port, database).items():
                figures = run_batchgate(rig, source, count, destination)
                run |= {f"{name} {key}": value for key, value in figures.items()}
                run[f"{name} cpu_over_python"] = figures["cpu_us"] / run["python cpu_us"]
    return runs
