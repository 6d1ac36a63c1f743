"""Reports records that will never get an outcome, so that none is passed over silently."""

from typing import Literal

from pyroaring import BitMap64

from batchgate.core.context import Context
from batchgate.core.partition import Partition
from batchgate.errors import BatchgateError
from batchgate.records.state import Gap, encode_state, state_key


def _ranges(tickets: BitMap64) -> list[tuple[int, int]]:
    firsts = [ticket for ticket in tickets if ticket == 0 or ticket - 1 not in tickets]
    lasts = [ticket for ticket in tickets if ticket + 1 not in tickets]
    return list(zip(firsts, lasts, strict=True))


def report_gap(
    context: Context, partition: Partition, cause: Literal["retention", "reset"], tickets: BitMap64, until: int = 0
) -> None:
    """Gives up on these unfinished tickets, and on everything unread below `until`."""
    progress = partition.progress
    # The heavy lane has its own copy of a diverted item, and answers for it.
    lost = _ranges(tickets - progress.diverted)
    if until > progress.position:
        first = lost.pop()[0] if lost and lost[-1][1] + 1 == progress.position else progress.position
        lost.append((first, until - 1))
    if lost:
        if cause == "retention" and context.topology.source.on_gap == "stop":
            raise BatchgateError(
                f"Retention has deleted offsets {lost[0][0]} to {lost[-1][1]} of partition {partition.number} before "
                f"the {context.lane} lane had finished them. To go on without them, "
                'set `[source] on_gap = "continue"`.'
            )
        in_doubt = _ranges(tickets & (progress.intents | progress.in_doubt))
        gap = Gap(cause, context.now, progress.generation, lost, in_doubt)
        partition.writes.state[state_key(context.lane, Gap, f"{gap.generation}.{lost[0][0]}")] = encode_state(gap)
        offsets = sum(last - first + 1 for first, last in lost)
        span = {"first": lost[0][0], "last": lost[-1][1]}
        context.notice("records_lost", "error", cause=cause, partition=partition.number, offsets=offsets, **span)
    progress.position = max(progress.position, until)
    progress.finish(tickets)
    partition.changed()
