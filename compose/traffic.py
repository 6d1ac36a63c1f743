"""Sends sample items for so many seconds: traffic.py TOPOLOGY SECONDS."""

import random
import sys
import time
import uuid

from msgspec import Raw, json

from batchgate.client import Client
from batchgate.records.item import Item
from batchgate.topology.load import load_topology

TENANT_SHARES = {"acme": 70, "globex": 20, "initech": 10}
ITEMS_A_SECOND = 200

end = time.monotonic() + float(sys.argv[2])
with Client(load_topology(sys.argv[1], destination=False)) as client:
    while time.monotonic() < end:
        for tenant in random.choices(list(TENANT_SHARES), list(TENANT_SHARES.values()), k=ITEMS_A_SECOND // 10):
            words = 5000 if random.random() < 0.01 else random.randint(5, 200)
            payload = Raw(json.encode({"text": "word " * words}))
            client.publish(tenant, Item(uuid.uuid4().hex, payload, weight=words / 100))
        time.sleep(0.1)
