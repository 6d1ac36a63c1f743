"""What must hold of every simulated run, beyond the seven guarantees."""

from collections import Counter, defaultdict
from math import isclose

from batchgate.guarantees.index import Index
from batchgate.records.status import DEAD_STATUSES


def leftovers(world):
    """Once everything has ended, the core holds nothing and the group's offsets stand at the end of the log."""
    for worker in world.workers:
        engine = worker.engine
        held = {"memory": engine.memory_in_use, "alarms": len(engine.context.alarms), "calls": engine.calls_awaited}
        for route in engine.routes.values():
            held |= {f"{route.name}.{name}": getattr(route, name) for name in ("flights", "ordinary_flights", "calls")}
        for number, partition in engine.partitions.items():
            names = ("tenants", "latest", "versions", "last_in_order", "awaited", "awaiting_redrive", "units")
            held |= {f"{number}.{name}": getattr(partition, name) for name in (*names, "diverted", "parking", "paused")}
            progress = partition.progress
            held[f"{number}.unfinished"] = progress.open_tickets()
            names = ("intents", "in_doubt", "diverted", "attempts", "crashes", "unit_sizes", "spent", "segments")
            held |= {f"{number}.progress.{name}": getattr(progress, name) for name in (*names, "receipts")}
            log = world.broker.input(worker.lane)[number]
            held[f"{number}.lag"] = log.end - world.broker.offsets.get((worker.lane, number), (0,))[0]
        yield from (f"{worker.lane} worker still has {name}: {value}" for name, value in held.items() if value)


def books_balance(world):
    tallied = sum((Counter(event.outcomes.statuses) for event in world.broker.events), Counter())
    if tallied != Counter(outcome.status for outcome in world.outcomes):
        yield f"the batch events' tallies {tallied} differ from the outcomes"
    if not isclose(sum(e.outcomes.cost for e in world.broker.events), sum(o.cost for o in world.outcomes)):
        yield "the batch events' costs differ from the outcomes'"
    letters = sum(len(log.messages) for log in world.broker.dead)
    if letters != sum(outcome.status in DEAD_STATUSES for outcome in world.outcomes):
        yield f"{letters} dead letters do not match the outcomes"


def repeats_are_told_from_updates(index):
    for stories in index.by_id.values():
        if any(len(story.inputs) > 1 or not story.endings for story in stories):
            continue
        last_success, versions = None, set()
        for place, story in enumerate(stories):
            item, status = story.item, story.endings[0].status
            alike = [other for other in stories if other is not story and _repeats(story.item, other.item)]
            if status == "duplicate" and not alike:
                yield f"{story} is a duplicate of nothing"
            since = stories[stories.index(last_success) : place] if last_success else []
            if status == "duplicate" and item.version is None and since and not set(since) & set(alike):
                yield f"{story} is an update, and was taken for a duplicate"
            if status == "succeeded":
                if item.version in versions:
                    yield f"{story} repeats a version that had succeeded"
                last_success = story
                versions |= {item.version} - {None}


def _repeats(item, other):
    return (item.payload, item.ref) == (other.payload, other.ref) and item.version in {None, other.version}


def units_travel_together(index):
    calls = defaultdict(set)
    for story in index.stories.values():
        if story.item and story.item.unit and len(story.inputs) == 1 and story.sends:
            calls[story.tenant, story.item.unit].add((story.item.id, story.sends[0][0].batch_id))
    for (tenant, unit), members in calls.items():
        repeated = any(len(index.by_id[tenant, id]) > 1 for id, _ in members)
        if len({batch for _, batch in members}) > 1 and not repeated:
            yield f"unit {unit} of {tenant} was split: {members}"


def nothing_fails_without_a_cause(world, features, *, faultless):
    causes = {
        "expired": "expiry" in features,
        "cancelled": "changes" in features,
        "shed": "caps" in features,
        "superseded": world.topology.readiness.supersede,
        "failed": not faultless,
        "uncertain": not world.topology.destination.idempotent,
        "skipped": {"order", "dependencies", "units", "repeats", "versions"} & set(features),
    }
    for outcome in world.outcomes:
        # Crashes, and calls that a handover cuts short, cost attempts too.
        crashed = outcome.status == "failed" and outcome.attempts >= world.topology.retry.max_attempts
        killed = outcome.error and outcome.error.code in {"worker_killed", "unit_failed"}
        if not (causes.get(outcome.status, True) or crashed or killed):
            yield f"{outcome.id} is {outcome.status} for no reason: {outcome.error}"


def skips_name_a_true_cause(index):
    max_wait = index.history.topology.readiness.max_wait
    for story in index.stories.values():
        for each, ending in zip(story.inputs, story.endings, strict=False):
            needs = [index.by_id.get((story.tenant, name), []) for name in (story.item and story.item.depends_on) or ()]
            if ending.code == "prerequisite_missing":
                true = any(all(other.inputs[0].at > each.at + max_wait - 0.5 for other in named) for named in needs)
            elif ending.code == "prerequisite_failed":
                true = any(_had_failed(other, ending) for named in needs for other in named)
            elif ending.code == "order_stopped" and not each.redrive:
                earlier = (other for other in index.stories.values() if other.inputs[0].offset < each.offset)
                keyed = (other for other in earlier if other.item and other.item.order_key == story.item.order_key)
                true = any(_had_failed(other, ending) for other in keyed if other.tenant == story.tenant)
            else:
                continue
            if not true:
                yield f"{story} was skipped for {ending.code}, which is not so"


def _had_failed(story, ending):
    """By its last outcome before that ending."""
    before = [other for other in story.endings if other.committed_at < ending.committed_at - 1]
    around = [other for other in story.endings if abs(other.committed_at - ending.committed_at) <= 1]
    return any(other.status != "succeeded" for other in before[-1:] + around) or len(story.inputs) > len(before) > 0


def broken_invariants(world, history, features, *, faultless):
    index = Index(history)
    return [
        *leftovers(world),
        *books_balance(world),
        *(() if "gaps" in features else (*repeats_are_told_from_updates(index), *skips_name_a_true_cause(index))),
        *units_travel_together(index),
        *nothing_fails_without_a_cause(world, features, faultless=faultless),
    ]
