"""A worker of the `lanes` baseline. It takes one partition's items in turn, with no transaction."""

import sys
from pathlib import Path

from msgspec import json

from batchgate.kafka import clients, reading
from batchgate.topology.load import load_topology
from batchgate.topology.names import Names
from bench.handlers import burn

topology = load_topology(sys.argv[1])
names = Names.of(topology)
consumer = clients.consumer(topology, {"enable.partition.eof": False})
producer = clients.producer(topology, {"linger.ms": 0})
reading.assign(consumer, names.items, [int(sys.argv[2])])
while True:
    for message in reading.next_messages(consumer):
        item = json.decode(message.value())
        burn(len(Path(topology.store.url, item["ref"]).read_text() if "ref" in item else item["payload"]["text"]))
        producer.produce(names.outcomes, json.encode({"id": item["id"]}), message.key())
        producer.poll(0)
