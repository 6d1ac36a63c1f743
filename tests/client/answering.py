"""Plays a worker's last step, so that a test decides when outcomes are written, and whether they commit."""

from batchgate.codecs.items import ItemDecoder
from batchgate.codecs.outcomes import OutcomeEncoder
from batchgate.core.work import Settled
from batchgate.kafka import clients
from tests.support.waiting import wait_until

HTTP = '[destination]\nkind = "http"\nurl = "http://127.0.0.1:9/unused"\n'


def published(project, count):
    wait_until(lambda: len(project.read(project.names.items)) >= count, f"{count} items")
    return ItemDecoder(project.topology).decode(project.read(project.names.items), "source")


def answer(project, entries, status="succeeded", commit=True):
    """Each result is the item's payload."""
    encoder = OutcomeEncoder(project.topology)
    producer = clients.producer(project.topology, {"transactional.id": f"{project.name}.answers"})
    producer.init_transactions(90)
    producer.begin_transaction()
    for entry in entries:
        entry.status, entry.result = status, entry.item.payload or None
        partition = entry.record.partition()
        encoded = encoder.encode(Settled(entry.tenant, "default", "light", None, partition, 0, 0, [entry]))
        producer.produce(
            project.names.outcomes, encoded.values[0], entry.tenant, partition, headers=encoded.headers.get(0)
        )
    producer.flush(90)
    (producer.commit_transaction if commit else producer.abort_transaction)(90)
