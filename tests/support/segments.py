"""Takes a stored file through a destination as the heavy lane does, with no broker."""

from msgspec.structs import replace

from batchgate.core.replies import Answered, Continue
from batchgate.records.item import Item
from tests.support.calls import batch_of


def file_batch(store, name, content, **options):
    return batch_of([Item("file", ref=store.put("acme", name, content))], **options)


def step(send, batch):
    """One call. Returns the verdict or the failed reply, and the batch for the next call."""
    reply = send(batch)
    verdict = reply.verdicts["file"] if isinstance(reply, Answered) else reply
    if isinstance(verdict, Continue):
        batch = replace(batch, entries=[replace(batch.entries[0], segment=verdict.progress)])
    return verdict, batch


def finish(send, batch):
    while True:
        verdict, batch = step(send, batch)
        if not isinstance(verdict, Continue):
            return verdict
