"""What an entry waits for, and what waits for it. Dictionaries stand in for sets, so that a seed replays exactly."""

from collections.abc import Iterator
from math import inf

from batchgate.core.entry import Entry
from batchgate.records.status import Error

REVISIONS = 0
ORDER = 1
"""The two chains that an entry can be in: its id's revisions, and its order key's items."""


class Unit:
    __slots__ = ("failure", "key", "members", "name", "present", "shape", "size")

    def __init__(self, name: str, key: int, size: int, shape: object) -> None:
        self.name = name
        self.key = key
        self.size = size
        self.shape = shape
        """What all members must agree on."""
        self.members: list[Entry] = []
        self.present: set[str] = set()
        """Ids that have come, those that need no call included."""
        self.failure: Error | None = None

    @property
    def complete(self) -> bool:
        return len(self.present) >= self.size


class Links:
    __slots__ = ("deadline", "dependants", "earlier", "later", "missing", "order", "prerequisites", "priority", "unit")

    def __init__(self) -> None:
        self.earlier: list[Entry | None] = [None, None]
        self.later: list[Entry | None] = [None, None]
        self.prerequisites: dict[Entry, None] = {}
        self.dependants: dict[Entry, None] = {}
        self.missing: dict[int, str] = {}
        self.order: int | None = None
        self.unit: Unit | None = None
        self.priority = -inf
        self.deadline = inf
        """Both are inherited from what waits."""


def links_of(entry: Entry) -> Links:
    if entry.links is None:
        entry.links = Links()
        entry.tracked = True
    return entry.links


def unit_of(entry: Entry) -> Unit | None:
    return entry.links.unit if entry.links else None


def companions(entry: Entry) -> list[Entry]:
    """The entries that travel with this one, itself included."""
    unit = unit_of(entry)
    return unit.members if unit else [entry]


def groups(entries: list[Entry]) -> list[list[Entry]]:
    """The entries in the smallest sets that may be parted."""
    return list({unit_of(entry) or entry: companions(entry) for entry in entries}.values())


def _neighbours(links: Links, chains: list[Entry | None], others: dict[Entry, None]) -> Iterator[Entry]:
    revision, ordered = chains
    if revision is not None:
        yield revision
    # Members of a unit go in one batch, in log order, so one never waits for another.
    if ordered is not None and (links.unit is None or unit_of(ordered) is not links.unit):
        yield ordered
    yield from others


def blockers(entry: Entry) -> Iterator[Entry]:
    return _neighbours(entry.links, entry.links.earlier, entry.links.prerequisites) if entry.links else iter(())


def followers(entry: Entry) -> Iterator[Entry]:
    return _neighbours(entry.links, entry.links.later, entry.links.dependants) if entry.links else iter(())


def is_blocked(entry: Entry) -> bool:
    return entry.links is not None and (bool(entry.links.missing) or next(blockers(entry), None) is not None)


def append_to_chain(entry: Entry, chain: int, tails: dict[int, Entry], key: int) -> None:
    tail = tails.get(key)
    tails[key] = entry
    if tail is not None:
        links_of(entry).earlier[chain] = tail
        links_of(tail).later[chain] = entry


def remove_from_chain(entry: Entry, chain: int, tails: dict[int, Entry], key: int) -> Entry | None:
    """Closes the gap, so that what came after the entry still waits for what came before. Returns what came after."""
    links = links_of(entry)
    earlier, later = links.earlier[chain], links.later[chain]
    links.earlier[chain] = links.later[chain] = None
    if earlier is not None:
        links_of(earlier).later[chain] = later
    if later is not None:
        links_of(later).earlier[chain] = earlier
    elif tails.get(key) is entry:
        if earlier is None:
            del tails[key]
        else:
            tails[key] = earlier
    return later


def find_cycle(entry: Entry) -> list[Entry]:
    """The entries through which this one waits for itself, if it does."""
    start = unit_of(entry) or entry
    reached_from: dict[Unit | Entry, Entry] = {}
    frontier = [entry]
    while frontier:
        current = frontier.pop()
        for member in companions(current):
            for follower in followers(member):
                node = unit_of(follower) or follower
                if node is start:
                    cycle = [current]
                    while cycle[-1] is not entry:
                        cycle.append(reached_from[unit_of(cycle[-1]) or cycle[-1]])
                    return cycle
                if node not in reached_from:
                    reached_from[node] = current
                    frontier.append(follower)
    return []
