"""One item's story, from the topics and, while it waits, from its worker."""

import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from msgspec import DecodeError, Struct, json

from batchgate.codecs import BadRecord
from batchgate.codecs.copies import read_dead_letter
from batchgate.codecs.items import ItemDecoder
from batchgate.operate.commands import Blocked, blocked_ids
from batchgate.operate.deployment import Deployment, Message
from batchgate.operate.glance import OutcomeReader
from batchgate.operate.writing import await_worker, write_commands
from batchgate.records.control import Explain
from batchgate.records.events import BatchEvent
from batchgate.records.item import NO_PAYLOAD, Item
from batchgate.records.outcome import Outcome
from batchgate.records.state import Checkpoint, Explanation, Redriven, StoredState, bitmap_from

MAX_RECORDS = 100
"""Of each kind, the latest are kept."""


class Published(Struct):
    partition: int
    offset: int
    at: int
    """Epoch milliseconds."""
    bytes: int
    item: Item
    """Without its payload."""


class Dead(Struct):
    partition: int
    offset: int
    """In the dead-letter topic."""
    source_offset: int
    generation: int
    redrive: int
    status: str
    redriven: bool


class Waiting(Struct):
    partition: int
    state: str
    """`no_answer`, or what the worker says: see `Explanation`."""
    reasons: list[str] = []
    ahead: int = 0


class Story(Struct):
    tenant: str
    id: str
    records: list[Published]
    outcomes: list[Outcome]
    batches: list[BatchEvent] = []
    dead_letters: list[Dead] = []
    blocked: list[Blocked] = []
    waiting: list[Waiting] = []


def explain(deployment: Deployment, tenant: str, id_: str, *, wait: float) -> Story:
    records = list(deque(_published(deployment, tenant, id_), MAX_RECORDS))
    # With no record left in the source, the outcome may still be there.
    partitions = sorted({record.partition for record in records}) or list(
        deployment.partitions(deployment.names.outcomes)
    )
    story = Story(tenant, id_, records, list(deque(_outcomes(deployment, partitions, tenant, id_), MAX_RECORDS)))
    partitions = sorted({record.partition for record in records} | {end.source.partition for end in story.outcomes})
    state = deployment.state(partitions)
    if batch_ids := {outcome.batch_id for outcome in story.outcomes if outcome.batch_id}:
        story.batches = list(_batches(deployment, partitions, tenant, batch_ids))
    story.dead_letters = list(deque(_dead_letters(deployment, state, tenant, id_), MAX_RECORDS))
    story.blocked = [row for row in blocked_ids(state) if (row.tenant, row.id) == (tenant, id_)]
    story.waiting = _ask_workers(deployment, story, _unanswered(story, state), wait)
    return story


def _keyed(records: list[Message], tenant: str) -> list[Message]:
    key = tenant.encode()
    return [record for record in records if record.key() == key]


def _published(deployment: Deployment, tenant: str, id_: str) -> Iterator[Published]:
    decoder = ItemDecoder(deployment.topology)
    for records in deployment.read(deployment.names.items):
        candidates = _keyed(records, tenant) if deployment.topology.source.keyed_by_tenant else records
        for record, entry in zip(candidates, decoder.decode(candidates, "source"), strict=True):
            if entry.item.id == id_ and entry.tenant == tenant:
                entry.item.payload = NO_PAYLOAD
                yield Published(record.partition(), record.offset(), entry.published_at, len(record), entry.item)


def _outcomes(deployment: Deployment, partitions: list[int], tenant: str, id_: str) -> Iterator[Outcome]:
    reader = OutcomeReader(deployment.topology)
    for records in deployment.read(deployment.names.outcomes, partitions):
        candidates = _keyed(records, tenant)
        for record, glance in zip(candidates, reader.glance(candidates), strict=True):
            if glance and glance.id == id_ and (outcome := reader.whole(record)):
                yield outcome


def _batches(deployment: Deployment, partitions: list[int], tenant: str, ids: set[str]) -> Iterator[BatchEvent]:
    needles = [json.encode(batch_id) for batch_id in ids]
    for records in deployment.read(deployment.names.batches, partitions):
        for record in _keyed(records, tenant):
            value = record.value() or b""
            if any(needle in value for needle in needles):
                with suppress(DecodeError):
                    event = json.decode(value, type=BatchEvent)
                    if event.batch_id in ids:
                        yield event


def _dead_letters(deployment: Deployment, state: dict[int, StoredState], tenant: str, id_: str) -> Iterator[Dead]:
    topic = deployment.describe(deployment.names.dead)
    marks = {partition: stored.one(Redriven) for partition, stored in state.items()}
    for records in deployment.read(topic.name, list(state)):
        for record in records:
            with suppress(BadRecord):
                letter = read_dead_letter(record)
                if (letter.tenant, letter.id) == (tenant, id_):
                    partition, offset, origin = record.partition(), record.offset(), letter.origin
                    mark = marks[partition]
                    redriven = (
                        mark is not None and mark.dead_topic_id == topic.id and offset in bitmap_from(mark.offsets)
                    )
                    yield Dead(
                        partition, offset, origin.offset, origin.generation, origin.redrive, letter.status, redriven
                    )


def _unanswered(story: Story, state: dict[int, StoredState]) -> set[int]:
    """The partitions that still owe the item an outcome."""
    ended = {(end.source.partition, end.source.offset, end.generation, end.redrive) for end in story.outcomes}
    checkpoints = {partition: stored.one(Checkpoint) for partition, stored in state.items()}
    owed = set()
    for record in story.records:
        checkpoint = checkpoints[record.partition]
        if (
            checkpoint is None
            or record.offset >= checkpoint.position
            or record.offset in bitmap_from(checkpoint.unfinished)
        ):
            owed.add((record.partition, record.offset, checkpoint.generation if checkpoint else 0, 0))
    for letter in story.dead_letters:
        checkpoint = checkpoints[letter.partition]
        if letter.redriven and checkpoint and checkpoint.generation == letter.generation:
            owed.add((letter.partition, letter.source_offset, letter.generation, letter.redrive + 1))
    return {partition for partition, *_ in owed - ended}


def _ask_workers(deployment: Deployment, story: Story, partitions: set[int], wait: float) -> list[Waiting]:
    answers = {partition: Waiting(partition, "no_answer") for partition in sorted(partitions)}
    if not partitions or not deployment.workers("light"):
        return list(answers.values())
    question = Explain(story.tenant, story.id, uuid.uuid4().hex)
    write_commands(deployment, story.tenant, [(partition, question) for partition in partitions])

    def all_answered() -> bool:
        for partition, stored in deployment.state(partitions).items():
            for found in (stored.one(Explanation), *stored.named(Explanation).values()):
                if found and found.request == question.request:
                    answers[partition] = Waiting(partition, found.state, found.reasons, found.ahead)
        return all(answer.state != "no_answer" for answer in answers.values())

    await_worker(deployment, all_answered, wait)
    return list(answers.values())
