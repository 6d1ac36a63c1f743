"""Where a newly assigned partition goes on from, given its checkpoint and its group's offset."""

from msgspec import Struct

from batchgate.core.progress import Progress
from batchgate.errors import BatchgateError
from batchgate.records.state import Checkpoint, Replay, StoredState
from batchgate.records.status import Lane

METADATA_PREFIX = "batchgate:"


class Assignment(Struct, kw_only=True):
    """What the shell has read about a partition. No transaction of an earlier owner may still be open."""

    partition: int
    epoch: int
    """Different for each assignment, even of the same partition to the same worker."""
    partition_count: int
    topic_id: str
    """Of the lane's input topic."""
    source_topic_id: str
    stored: StoredState
    committed: int | None
    """The group's offset, and its metadata."""
    metadata: str | None
    start: int
    """Where to begin if there is neither a checkpoint nor a group offset."""
    end: int
    """The high watermarks of the input and control partitions."""
    control_end: int


class Resumption(Struct):
    progress: Progress
    replaying: bool = False
    skip_to: int | None = None
    """An operator has moved the group's offset forward to here."""


def plan_resumption(assignment: Assignment, lane: Lane) -> Resumption | None:
    """None while a backward reset waits for the operator's confirmation."""
    checkpoint = assignment.stored.one(Checkpoint)
    metadata = (assignment.metadata or "").rstrip("\0")
    sequence = int(metadata.removeprefix(METADATA_PREFIX)) if metadata.startswith(METADATA_PREFIX) else 0
    committed = assignment.committed
    where = f"Partition {assignment.partition} of the {lane} lane"
    if sequence > (checkpoint.sequence if checkpoint else 0):
        raise BatchgateError(
            f"{where} has committed offsets, but its checkpoint is missing from the state topic. Without it, finished "
            "items would be sent again. Restore the topic, or accept that and reset the group's offsets."
        )
    if checkpoint is None:
        return Resumption(
            Progress.starting_at(assignment.topic_id, assignment.start if committed is None else committed)
        )
    if checkpoint.topic_id != assignment.topic_id:
        raise BatchgateError(
            f"{where} has a checkpoint for another topic of the same name: the topic was recreated, and its offsets "
            "now mean other records. Give the topology a new name, or delete its other topics and consumer groups too."
        )
    progress = Progress(checkpoint)
    lowest = progress.lowest_unfinished
    if committed is not None and not sequence and committed <= lowest:
        replay = assignment.stored.one(Replay)
        if replay == Replay(progress.generation + 1, committed):
            fresh = Progress.starting_at(
                assignment.topic_id, committed, progress.generation + 1, progress.sequence, progress.control_position
            )
            return Resumption(fresh, replaying=True)
        # The heavy lane cannot replay: its items would get a second outcome in the same generation.
        if committed < lowest and lane == "light":
            return None
    if not checkpoint.clean:
        # The last owner may have read and sent anything that the log held, beyond its last checkpoint too.
        progress.suspect_below = assignment.end
        progress.suspect_control_below = assignment.control_end
    return Resumption(progress, skip_to=committed if committed is not None and committed > lowest else None)
