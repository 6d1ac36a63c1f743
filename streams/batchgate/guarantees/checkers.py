"""One checker for each guarantee. None of them shares any logic with the core that it judges."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from math import inf

from msgspec import Struct

from batchgate.guarantees.history import Call, History
from batchgate.guarantees.index import Index, Story
from batchgate.records.status import DEAD_STATUSES
from batchgate.topology.schema import DEFAULT_CLASS

_MOST_REPORTED = 20


class Violation(Struct, frozen=True):
    guarantee: str
    detail: str

    def __str__(self) -> str:
        return f"{self.guarantee}: {self.detail}"


def exactly_one_outcome(index: Index) -> Iterator[str]:
    """Every input record gets exactly one committed outcome."""
    counts = Counter(ending.place for ending in index.history.endings)
    for each in index.history.inputs:
        count = counts.pop(each.place, 0)
        if count > 1 or (count == 0 and not index.in_gap(each)):
            yield f"{index.stories[each.partition, each.offset]} has {count} outcomes (redrive {each.redrive})"
    for place in counts:
        yield f"the outcome at {place} has no input"


def success_is_final(index: Index) -> Iterator[str]:
    """An item whose success was committed is never sent again, unless an operator replays it."""
    for story in index.stories.values():
        for ending in story.endings:
            if ending.status != "succeeded":
                continue
            since = ending.committed_at
            if since is None:
                # Without the commit's time, the call that the outcome names must have been the last.
                since = next((call.at for call, _ in story.sends if call.batch_id == ending.batch_id), inf)
            until = next((each.at for each in story.inputs if each.generation > ending.generation), inf)
            if any(since < call.at < until and not call.late for call, _ in story.sends):
                yield f"{story} was sent again after its success"


def no_unsafe_repeat(index: Index) -> Iterator[str]:
    """What may have taken effect goes again only if that is safe, and its outcome never denies the effect."""
    for story in index.stories.values():
        effects = [call for call, sent in story.sends if sent.applied]
        asked_for = sum(ending.in_doubt or ending.status == "uncertain" for ending in story.endings[:-1])
        if effects and not index.is_idempotent(effects[0]):
            first_effect = next(place for place, (_, sent) in enumerate(story.sends) if sent.applied)
            if (asked_for or story.replays) and len(effects) > 1 + asked_for + len(story.replays):
                yield f"{story} took effect {len(effects)} times"
            elif not (asked_for or story.replays) and first_effect + 1 < len(story.sends):
                yield f"{story} was sent again after it had taken effect"
        for ending in story.endings:
            if ending.status == "succeeded" and not effects:
                yield f"{story} succeeded and never took effect"
        first = story.endings[0] if story.endings else None
        denies = first and first.status not in {"succeeded", "uncertain"} and not first.in_doubt
        if first and denies and effects and effects[0].at < story.came_again_at:
            yield f"{story} took effect, and its outcome is {first.status} ({first.code})"


def batches_keep_their_limits(index: Index) -> Iterator[str]:
    """A batch never mixes tenants, classes or scopes, and never exceeds a limit."""
    for call in index.history.calls:
        name = f"batch {call.batch_id} of {call.tenant}"
        stories = [index.story_of(call, sent) for sent in call.items]
        items = [story.item for story in stories if story and story.item]
        if len(items) < len(stories):
            yield f"{name} holds an item that its tenant did not publish"
        if {(item.class_ or DEFAULT_CLASS, item.scope) for item in items} - {(call.class_name, call.scope)}:
            yield f"{name} mixes classes or scopes"
        if len({sent.id for sent in call.items}) < len(call.items):
            yield f"{name} holds an id twice"
        if call.lane == "heavy":
            if len({item.unit or (item.id,) for item in items}) > 1:
                yield f"{name} is in the heavy lane, and holds more than one item or unit"
        elif policy := index.policies["light"].classes.get(call.class_name):
            limits, weight = policy.batch, sum(map(index.weight_of, items))
            if len(stories) > limits.max_items or call.bytes > limits.max_bytes:
                yield f"{name} has {len(stories)} items and {call.bytes} bytes"
            if limits.max_weight is not None and weight > limits.max_weight + 1e-6:
                yield f"{name} weighs {weight:g}"


def nothing_goes_out_of_turn(index: Index) -> Iterator[str]:
    """Nothing is sent before its prerequisites succeed, or ahead of an earlier item with its order key."""
    ordered: defaultdict[tuple[int, str, str], list[Story]] = defaultdict(list)
    for (partition, _), story in index.stories.items():
        if story.item is None:
            continue
        if story.item.order_key is not None:
            ordered[partition, story.tenant, story.item.order_key].append(story)
        for name in (story.item.depends_on or ()) if story.sends else ():
            if not _succeeded_before(index, story, name, story.sends[0][0]):
                yield f"{story} was sent before its prerequisite {name!r} succeeded"
    for (_, tenant, key), stories in ordered.items():
        yield from _overtakings(stories)
        if index.history.topology.readiness.on_order_failure == "stop" and (tenant, key) not in index.history.released:
            yield from _passed_stops(index, stories)


def _succeeded_before(index: Index, story: Story, name: str, call: Call) -> bool:
    for prerequisite in index.by_id.get((story.tenant, name), ()):
        if (story.tenant, name) in index.history.resolved:
            return True
        for earlier, sent in prerequisite.sends:
            if earlier is call or (sent.applied and max(earlier.at, earlier.ended_at or 0.0) <= call.at):
                return True
    return False


def _overtakings(stories: list[Story]) -> Iterator[str]:
    """An operator who redrives or replays an item has asked for it to go out of turn. One batch is one turn."""
    last: tuple[float, Story] | None = None
    for story in stories:
        calls = [call for call, _ in story.sends if call.at < story.came_again_at and not call.late]
        if not calls:
            continue
        if last is not None and calls[0].at < last[0] and not any(call is calls[0] for call, _ in last[1].sends):
            yield f"{story} was sent before {last[1]}, which has the same order key, had ended"
        ended_at = max(calls[-1].at, calls[-1].ended_at or 0.0)
        if last is None or ended_at > last[0]:
            last = ended_at, story


def _passed_stops(index: Index, stories: list[Story]) -> Iterator[str]:
    stop: Story | None = None
    for story in stories:
        if stop is not None and story.sends:
            call = story.sends[0][0]
            if call.at < stop.came_again_at and not any(call is other for other, _ in stop.sends):
                yield f"{story} was sent although {stop}, which has the same order key, did not succeed"
        assert story.item is not None
        first = story.endings[0] if story.endings else None
        stops = first and first.status in DEAD_STATUSES and first.code != "version_conflict"
        if stops and (story.tenant, story.item.id) not in index.history.resolved:
            stop = story if stop is None or story.came_again_at > stop.came_again_at else stop


def memory_is_bounded(index: Index) -> Iterator[str]:
    """Memory is bounded by the topology."""
    peak, budget = index.history.peak_memory, index.history.topology.backpressure.memory
    if peak > budget:
        yield f"a worker held {peak:,} bytes, and its budget is {budget:,}"


def nothing_waits_for_ever(index: Index) -> Iterator[str]:
    """Once the faults have ended, every item ends within the history's patience."""
    history = index.history
    ended = {ending.place: ending.committed_at for ending in history.endings}
    for each in history.inputs:
        story = index.stories[each.partition, each.offset]
        if each.place not in ended:
            if not index.in_gap(each):
                yield f"{story} was still waiting at the end"
        elif (at := ended[each.place]) and at - max(each.at, history.calm_at) > history.patience:
            yield f"{story} waited {at - max(each.at, history.calm_at):.1f} s with nothing wrong"


CHECKERS: dict[str, Callable[[Index], Iterator[str]]] = {
    checker.__name__: checker
    for checker in (
        exactly_one_outcome,
        success_is_final,
        no_unsafe_repeat,
        batches_keep_their_limits,
        nothing_goes_out_of_turn,
        memory_is_bounded,
        nothing_waits_for_ever,
    )
}


def check(history: History, *, without: Collection[str] = ()) -> list[Violation]:
    """Runs every checker that is not named in `without`. Gives the first few violations of each."""
    if unknown := set(without) - CHECKERS.keys():
        raise ValueError(f"no such checker: {', '.join(sorted(unknown))}")
    index = Index(history)
    return [
        Violation(name, detail)
        for name, checker in CHECKERS.items()
        if name not in without
        for detail in islice(checker(index), _MOST_REPORTED)
    ]


def require(history: History, *, without: Collection[str] = ()) -> None:
    if violations := check(history, without=without):
        raise AssertionError("\n".join(map(str, violations)))
