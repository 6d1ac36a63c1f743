from pathlib import Path

import click
from msgspec import json

from batchgate.cli._options import json_option, print_json, topology_argument
from batchgate.cli._output import amount, clock_time, counted, length_of_time, say
from batchgate.cli._tools import Name, deployment_of, wait_option
from batchgate.errors import BatchgateError
from batchgate.operate.explain import Published, Story, Waiting, explain
from batchgate.records.events import BatchEvent
from batchgate.records.outcome import Outcome

_MAX_RESULT = 300
_SCORE_TERMS = ("impact", "urgency", "unblocks", "cost", "late", "age")
_STATES = {
    "no_answer": "It has no outcome yet, and no worker answered. `batchgate status` shows whether any is running.",
    "unknown": "Its worker does not hold it: it is still unread, or has only just ended.",
    "parked": "It is parked: its worker keeps only its offset until the tenant has room in memory.",
    "waiting": "It is not ready to be sent.",
    "queued": "It is ready, and queued.",
    "backing_off": "It is backing off before another attempt.",
    "calling": "It is in a call.",
    "diverted": "It is in the heavy lane.",
}


@click.command()
@topology_argument
@click.argument("tenant", type=Name())
@click.argument("id_", metavar="ID", type=Name())
@wait_option
@json_option
def command(topology_file: Path, tenant: str, id_: str, wait: float, as_json: bool) -> None:
    """Tells what happened to one item, and why.

    It shows each record of the id, its outcomes, and the score of the batch that it went in.
    While the item waits, its worker says for what. Exits with 1 if nothing is known of the item.
    """
    with deployment_of(topology_file) as deployment:
        story = explain(deployment, tenant, id_, wait=wait)
    if not story.records and not story.outcomes:
        raise BatchgateError(
            f"No record and no outcome has the tenant {tenant!r} and the id {id_!r}. "
            "Check the spelling. Retention may also have deleted them."
        )
    if as_json:
        print_json(story)
    else:
        _print(story)


def _print(story: Story) -> None:
    records = {(record.partition, record.offset): record for record in story.records}
    ended = {(outcome.source.partition, outcome.source.offset) for outcome in story.outcomes}
    for place in sorted(records.keys() | ended):
        say(f"{story.tenant} {story.id}: partition {place[0]}, offset {place[1]}", colour="cyan")
        if place in records:
            _print_record(records[place])
        for outcome in story.outcomes:
            if (outcome.source.partition, outcome.source.offset) == place:
                _print_outcome(story, outcome)
    for waiting in story.waiting:
        _print_waiting(waiting)
    if story.blocked:
        say("The id is blocked until `batchgate resolve` says whether the uncertain item took effect.", colour="yellow")


def _fact(label: str, text: str) -> None:
    say(f"  {label:<11} {text}")


def _print_record(record: Published) -> None:
    _fact("published", f"{clock_time(record.at)}, {counted(record.bytes, 'byte')}")
    fields = json.decode(json.encode(record.item))
    if stated := [f"{name} {value}" for name, value in fields.items() if name != "id"]:
        _fact("", ", ".join(stated))


def _print_outcome(story: Story, outcome: Outcome) -> None:
    facts = [clock_time(outcome.ended_at), f"{outcome.lane} lane", counted(outcome.attempts, "attempt")]
    facts += [f"weight {amount(outcome.weight)}", f"cost {amount(outcome.cost)}"]
    facts += [f"{name} {number}" for name in ("generation", "redrive") if (number := getattr(outcome, name))]
    if outcome.deadline_met is not None:
        facts.append("deadline met" if outcome.deadline_met else "deadline missed")
    if outcome.in_doubt:
        facts.append("a call may have taken effect")
    _fact(outcome.status, ", ".join(facts))
    if outcome.error:
        _fact("error", f"{outcome.error.code}: {outcome.error.message}")
    if outcome.result is not None:
        result = json.encode(outcome.result).decode()
        _fact("result", result[:_MAX_RESULT] + "..." * (len(result) > _MAX_RESULT))
    for batch in story.batches:
        if batch.batch_id == outcome.batch_id:
            _print_batch(batch)
    place = (outcome.source.partition, outcome.source.offset, outcome.generation, outcome.redrive)
    for letter in story.dead_letters:
        if (letter.partition, letter.source_offset, letter.generation, letter.redrive) == place:
            fate = "redriven" if letter.redriven else "`batchgate redrive` can send it again"
            _fact("dead letter", f"offset {letter.offset}; {fate}")


def _print_batch(batch: BatchEvent) -> None:
    _fact("batch", f"{batch.batch_id}: {counted(batch.items, 'item')}, closed by {batch.close_reason}, {batch.result}")
    times = {"open": batch.first_item_wait, "queued": batch.queue_time, "call": batch.duration}
    _fact("", ", ".join(f"{name} {length_of_time(seconds)}" for name, seconds in times.items()))
    terms = ", ".join(f"{term} {getattr(batch.score, term):+z.1f}" for term in _SCORE_TERMS)
    _fact("score", f"{batch.score.total:z.1f} for the batch's best item ({terms}), in a {batch.score.turn} turn")


def _print_waiting(waiting: Waiting) -> None:
    say(_STATES.get(waiting.state, waiting.state), colour="yellow")
    for reason in waiting.reasons:
        say(f"  {reason}")
    if waiting.ahead:
        say(f"  Ahead of it: {counted(waiting.ahead, 'item')} of the same tenant.")
