"""Items that use no feature, held as columns. Making and visiting an `Entry` for each would double their cost.

A run knows one way only: into its window, into a batch, and to success. For anything else it is spread into entries,
which are just what admission would have made. So no decision depends on whether an item was in a run.
"""

from array import array
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple, final, overload

from msgspec import Raw

from batchgate.core.entry import NO_RECORD, UNREADABLE, Entry, KeptRecord, RecordHeaders
from batchgate.records.item import Item

SHORTEST_RUN = 8
"""A shorter one takes more time and memory than its entries would, unless it is added to another."""


@final
class Run(Sequence[Entry]):
    """Source records of one tenant, class and scope, in log order. It does not change once it is in a batch.

    A destination may read it as a sequence. The entries that it gets are its own, and the core never sees them.
    It is told from a list by `type`, since `isinstance` is slow for an abstract class's heirs.
    """

    __slots__ = (
        *("partition", "tenant", "class_name", "scope", "weight", "priority", "_copies"),
        *("values", "headers", "published_at", "ids", "payloads", "offsets", "footprints"),
        *("keys", "digests", "sizes", "arrivals"),
    )

    def __init__(self, partition: int, tenant: str, class_name: str | None, scope: str | None) -> None:
        self.partition, self.tenant, self.class_name, self.scope = partition, tenant, class_name, scope
        self._copies: list[Entry] | None = None
        # Set by the decoder. Each column is the part of that name in `Record`, `Item` or `Entry`.
        self.values: list[bytes] = []
        self.headers: list[RecordHeaders] = []
        self.published_at = array("q")
        self.ids: list[str] = []
        self.payloads: list[Raw] = []
        self.offsets = array("Q")
        self.footprints: list[int] = []
        # Set by admission.
        self.weight, self.priority = 1.0, 0.0
        self.keys, self.digests = array("Q"), array("Q")
        self.sizes: list[int] = []
        self.arrivals: list[float] = []

    def __len__(self) -> int:
        return len(self.offsets)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self[:])

    @overload
    def __getitem__(self, index: int) -> Entry: ...
    @overload
    def __getitem__(self, index: slice) -> list[Entry]: ...
    def __getitem__(self, index: int | slice) -> Entry | list[Entry]:
        if self._copies is None:
            self._copies = self.entries()
        return self._copies[index]

    def entries(self) -> list[Entry]:
        """New ones each time."""
        tenant, place, offsets = repeat(self.tenant.encode()), repeat(self.partition), self.offsets.tolist()
        records = map(KeptRecord, tenant, self.values, self.headers, place, self.published_at, strict=False)
        items = list(map(Item, self.ids, self.payloads, strict=True))
        if self.class_name is not None or self.scope is not None:
            for item in items:
                item.class_, item.scope = self.class_name, self.scope
        entries = list(map(Entry, records, repeat(self.tenant), items, offsets, offsets, self.footprints, strict=False))
        admitted = zip(entries, self.keys, self.digests, self.sizes, self.arrivals, strict=True) if self.keys else ()
        for entry, key, digest, size, arrived in admitted:
            entry.key, entry.digest, entry.size = key, digest, size
            entry.weight, entry.priority, entry.arrived = self.weight, self.priority, arrived
        return entries

    def likeness(self) -> Entry:
        """Stands for the first item where only its place, weight, priority and arrival matter."""
        entry = Entry(NO_RECORD, self.tenant, UNREADABLE, self.offsets[0], self.offsets[0], 0)
        entry.weight, entry.priority, entry.arrived = self.weight, self.priority, self.arrivals[0]
        return entry

    def fill_from(self, other: Run, count: int) -> None:
        """Moves items from the front of the other to the end of this one, until it has so many."""
        wanted = count - len(self.offsets)
        for ours, theirs in zip(self._columns(), other._columns(), strict=True):
            ours += theirs[:wanted]
            del theirs[:wanted]

    def _columns(self) -> tuple[Any, ...]:
        given = (self.values, self.headers, self.published_at, self.ids, self.payloads, self.offsets, self.footprints)
        return (*given, self.keys, self.digests, self.sizes, self.arrivals)


class Read(NamedTuple):
    """A stretch of one partition. Each tenant has either one run or entries, and the entries are in log order."""

    entries: list[Entry]
    runs: Sequence[Run] = ()


def take(runs: list[Run], count: int) -> Run:
    """Removes the first so many items of the runs, or all if there are fewer."""
    first = runs[0]
    if len(first) <= count:
        taken = runs.pop(0)
    else:
        taken = Run(first.partition, first.tenant, first.class_name, first.scope)
        taken.weight, taken.priority = first.weight, first.priority
    while runs and len(taken) < count:
        taken.fill_from(runs[0], count)
        if not runs[0]:
            del runs[0]
    return taken
