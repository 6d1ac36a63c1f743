"""Writes what a worker would, or what a faulty one might, so that the tools can be shown to notice."""

import msgspec
from pyroaring import BitMap64

from batchgate.kafka.topics import describe_topics
from batchgate.records.origin import ORIGIN_HEADER, Origin
from batchgate.records.outcome import Outcome, Source
from batchgate.records.state import Checkpoint, bitmap_bytes, encode_state, state_key

IDLE_TOPOLOGY = """
[source]
partitions = 2
[destination]
kind = "http"
url = "http://127.0.0.1:9/"
"""


def items(p, count, partition=0):
    for number in range(count):
        p.produce("acme", {"id": f"i{number}", "payload": number}, partition)
    p.flush()


def outcomes(p, offsets, partition=0, *, tenant="acme", status="succeeded", result=None, generation=0, redrive=0):
    for offset in offsets:
        source = Source(p.names.items, partition, offset)
        call = (1, "light", None, None)
        outcome = Outcome(
            tenant,
            f"i{offset}",
            None,
            status,
            result,
            None,
            *call,
            source,
            "default",
            2.0,
            0.25,
            generation,
            redrive,
            False,
            0,
        )
        p.produce(tenant, msgspec.json.encode(outcome), partition, topic=p.names.outcomes)
    p.flush()


def state(p, record, name=None, partition=0):
    p.produce(state_key("light", type(record), name), encode_state(record), partition, topic=p.names.state)
    p.flush()


def checkpoint(p, position, unfinished=(), *, generation=0, start=0):
    topic_id = describe_topics(p.admin, [p.names.items])[p.names.items].id
    state(p, Checkpoint(topic_id, 1, generation, start, position, 0, bitmap_bytes(BitMap64(unfinished))))


def copy(p, topic, offset, item, *, redrive=0, generation=0, **facts):
    """A dead letter, given its facts, or a redriven item."""
    headers = [(ORIGIN_HEADER, msgspec.json.encode(Origin(1, offset, 0, generation, redrive)))]
    headers += [(f"batchgate.{name}", text) for name, text in (facts | {"tenant": "acme", "id": item["id"]}).items()]
    p.produce("acme", item, 0, headers, topic=topic)
