"""What every Python peer does with an item, so that they differ only in their frameworks."""

import http.client
import io
import json
import os
import threading
import time
from pathlib import Path

import fastavro
import msgspec

BROKER, INPUT, OUTPUT, FORMAT, PORT = (
    os.environ[f"PEER_{name}"] for name in ("BROKER", "INPUT", "OUTPUT", "FORMAT", "PORT")
)
BATCH = 100
SLOTS = 16
_HEADER = 10
_SCHEMAS = Path(__file__).parents[2] / "schemas"
_ITEM, _OUTCOME = (fastavro.parse_schema(json.loads((_SCHEMAS / f"{n}.avsc").read_text())) for n in ("item", "outcome"))
_connections = threading.local()


def decode(value):
    if FORMAT == "json":
        return msgspec.json.decode(value)
    return fastavro.schemaless_reader(io.BytesIO(value[_HEADER:]), _ITEM)


def encode(outcome):
    if FORMAT == "json":
        return msgspec.json.encode(outcome)
    buffer = io.BytesIO()
    fastavro.schemaless_writer(buffer, _OUTCOME, outcome)
    return buffer.getvalue()


def outcomes(tenant, items):
    shared = {
        **dict.fromkeys(("version", "result", "error", "deadline_met")),
        **{"tenant": tenant, "status": "succeeded", "attempts": 1, "lane": "light", "batch_id": items[0]["id"]},
        **{"class": "default", "weight": 1.0, "cost": 0.0, "generation": 0, "redrive": 0, "in_doubt": False},
        "source": {"topic": INPUT, "partition": 0, "offset": 0},
        "ended_at": int(time.time() * 1000),
    }
    return [{**shared, "id": item["id"]} for item in items]


def handle(tenant, items):
    """Calls the destination if the workload has one."""
    if PORT:
        if not hasattr(_connections, "own"):
            _connections.own = http.client.HTTPConnection("127.0.0.1", int(PORT))
        _connections.own.request("POST", "/batch", msgspec.json.encode({"items": items}))
        msgspec.json.decode(_connections.own.getresponse().read())
    return outcomes(tenant, items)
