"""A history, arranged for look-up."""

from collections import defaultdict
from math import inf

from batchgate.guarantees.history import Call, Ending, History, Input, Sent
from batchgate.records.item import Item
from batchgate.topology.policy import lane_policy
from batchgate.topology.schema import DEFAULT_CLASS


class Story:
    """All that happened to one source record."""

    __slots__ = ("endings", "inputs", "item", "sends", "tenant")

    def __init__(self, first: Input) -> None:
        self.tenant = first.tenant
        self.item = first.item
        self.inputs: list[Input] = []
        self.endings: list[Ending] = []
        self.sends: list[tuple[Call, Sent]] = []

    def __str__(self) -> str:
        first = self.inputs[0]
        return f"{self.tenant}/{self.item.id if self.item else '?'} at {first.partition}:{first.offset}"

    @property
    def came_again_at(self) -> float:
        """When it was first redriven or replayed."""
        return self.inputs[1].at if len(self.inputs) > 1 else inf

    @property
    def replays(self) -> list[float]:
        return [each.at for each in self.inputs[1:] if not each.redrive]


class Index:
    def __init__(self, history: History) -> None:
        self.history = history
        self.policies = {lane: lane_policy(history.topology, lane) for lane in ("light", "heavy")}
        self.stories: dict[tuple[int, int], Story] = {}
        """By partition and offset, in log order."""
        self.by_id: defaultdict[tuple[str, str], list[Story]] = defaultdict(list)
        self._as_sent: dict[tuple[str, str, int], Story] = {}
        for each in sorted(history.inputs, key=lambda each: each.place):
            story = self.stories.get((each.partition, each.offset))
            if story is None:
                story = self.stories[each.partition, each.offset] = Story(each)
                if each.item is not None:
                    self.by_id[each.tenant, each.item.id].append(story)
                    self._as_sent[each.tenant, each.item.id, each.offset] = story
            story.inputs.append(each)
        for ending in sorted(history.endings, key=lambda ending: ending.place):
            if story := self.stories.get((ending.partition, ending.offset)):
                story.endings.append(ending)
        for call in sorted(history.calls, key=lambda call: call.at):
            for sent in call.items:
                if story := self.story_of(call, sent):
                    story.sends.append((call, sent))

    def story_of(self, call: Call, sent: Sent) -> Story | None:
        return self._as_sent.get((call.tenant, sent.id, sent.offset))

    def in_gap(self, each: Input) -> bool:
        return any(p == each.partition and first <= each.offset <= last for p, first, last in self.history.gaps)

    def is_idempotent(self, call: Call) -> bool:
        policy = self.policies[call.lane]
        known = policy.classes.get(call.class_name) or policy.classes[DEFAULT_CLASS]
        return policy.routes[known.route].idempotent

    def weight_of(self, item: Item) -> float:
        if item.weight is not None:
            return item.weight
        settings = self.history.topology.classes.get(item.class_ or DEFAULT_CLASS)
        return 1.0 if settings is None or settings.weight is None else settings.weight
