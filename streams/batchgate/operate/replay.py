"""Finds backward offset resets, and confirms them."""

from msgspec import Struct

from batchgate.core.progress import Progress
from batchgate.core.resume import METADATA_PREFIX
from batchgate.operate.deployment import Deployment
from batchgate.operate.offsets import span
from batchgate.operate.writing import Writer
from batchgate.records.state import Checkpoint, Replay


class Reset(Struct):
    partition: int
    generation: int
    """The one that the replay starts."""
    offset: int
    reached: int
    """The offset that the worker had read up to."""
    repeats: int
    """Finished offsets between the two. Transaction markers count, so the items may be fewer."""
    waiting: bool
    """The partition stands still until the reset is confirmed."""
    confirmed: bool


def find_resets(deployment: Deployment) -> list[Reset]:
    # In the other order, a worker that starts its replay between the two reads would seem to need another.
    state = deployment.state()
    committed = deployment.committed("light")
    resets = []
    for partition, (offset, metadata) in sorted(committed.items()):
        checkpoint = state[partition].one(Checkpoint) if partition in state else None
        if checkpoint is None or metadata.startswith(METADATA_PREFIX):
            continue
        progress = Progress(checkpoint)
        if offset <= progress.lowest_unfinished:
            generation = checkpoint.generation + 1
            resets.append(
                Reset(
                    partition,
                    generation,
                    offset,
                    checkpoint.position,
                    repeats=len(span(offset, checkpoint.position) - progress.open_tickets()),
                    waiting=offset < progress.lowest_unfinished,
                    confirmed=state[partition].one(Replay) == Replay(generation, offset),
                )
            )
    return resets


def confirm(deployment: Deployment, resets: list[Reset]) -> None:
    writer = Writer(deployment)
    for reset in resets:
        writer.state(reset.partition, Replay(reset.generation, reset.offset))
    writer.flush()
    for reset in resets:
        reset.confirmed = True
