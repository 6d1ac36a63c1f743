"""The client's publishing rate beside a bare producer's."""

import asyncio
import contextlib
import time
import uuid

from confluent_kafka import Producer
from msgspec import json

from batchgate import AsyncClient, Client
from batchgate.codecs.item_avro import ITEM_SCHEMA, encode_plain_item_avro
from batchgate.kafka import clients
from batchgate.kafka.topics import ensure_topics
from batchgate.topology.load import parse_topology
from batchgate.topology.names import Names

PAYLOAD = {"text": "x" * 210}


def bare(topology, work):
    """Idempotent, as the client is, but it checks nothing and hears of no failure."""
    producer = Producer({**topology.kafka, "partitioner": "murmur2_random", "enable.idempotence": True})
    topic, encode, header = Names.of(topology).items, json.Encoder().encode, ITEM_SCHEMA.header
    avro = topology.source.format == "avro"
    producer.list_topics(topic)
    with stopwatch() as elapsed:
        for tenant, id in work:
            value = (
                encode_plain_item_avro(header, id, encode(PAYLOAD)) if avro else encode({"id": id, "payload": PAYLOAD})
            )
            while True:
                try:
                    producer.produce(topic, value, tenant)
                    break
                except BufferError:
                    producer.poll(0.01)
        producer.flush()
    return elapsed


def blocking(topology, work):
    with Client(topology) as client, stopwatch() as elapsed:
        for tenant, id in work:
            client.send(tenant, id, PAYLOAD)
        client.flush()
    return elapsed


def with_fields(topology, work):
    with Client(topology) as client, stopwatch() as elapsed:
        for tenant, id in work:
            client.send(tenant, id, PAYLOAD, priority=1)
        client.flush()
    return elapsed


def asynchronous(topology, work):
    async def publish():
        async with AsyncClient(topology) as client:
            with stopwatch() as elapsed:
                for tenant, id in work:
                    await client.send(tenant, id, PAYLOAD)
                await client.flush()
        return elapsed

    return asyncio.run(publish())


@contextlib.contextmanager
def stopwatch():
    elapsed = []
    wall, cpu = time.perf_counter(), time.thread_time()
    yield elapsed
    elapsed += time.perf_counter() - wall, time.thread_time() - cpu


def compare(broker, format, items, rounds):
    topology = parse_topology(
        {
            "name": f"bench-{uuid.uuid4().hex[:8]}",
            "kafka": {"bootstrap.servers": broker},
            "source": {"format": format},
            "destination": {"kind": "python"},
        },
        destination=False,
    )
    topics = [report.name for report in ensure_topics(topology)]
    work = [(f"tenant-{number % 64}", f"item-{number}") for number in range(items)]
    ways = (bare, blocking, asynchronous, with_fields)
    try:
        runs = [[way(topology, work) for way in ways] for _ in range(rounds)]
    finally:
        admin = clients.admin(topology)
        for deletion in admin.delete_topics(topics).values():
            deletion.result()
    best = [[min(times) for times in zip(*column, strict=True)] for column in zip(*runs, strict=True)]
    return {
        way.__name__: {"items_per_s": items / wall, "over_bare": best[0][0] / wall, "caller_cpu_us": cpu / items * 1e6}
        for way, (wall, cpu) in zip(ways, best, strict=True)
    }


def run(broker):
    return {format: compare(broker, format, items=300_000, rounds=3) for format in ("json", "avro")}
