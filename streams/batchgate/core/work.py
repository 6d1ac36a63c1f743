"""The work that the core hands back to its shell."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Raw, Struct, json
from xxhash import xxh3_128_hexdigest

from batchgate.core.entry import Entry
from batchgate.core.runs import Run
from batchgate.records.budget import Claim
from batchgate.records.control import Receipt
from batchgate.records.events import Event
from batchgate.records.origin import Origin
from batchgate.records.status import Lane


class Columns(NamedTuple):
    ids: Sequence[str]
    versions: Sequence[int | None]
    offsets: Sequence[int]
    attempts: Sequence[int]
    payloads: Sequence[Raw]


class Batch(Struct, eq=False):
    """One call to make. The shell answers with `Engine.call_ended`, exactly once. It changes no entry."""

    id: str
    route: str
    purpose: Literal["send", "confirm", "health"]
    """`confirm` asks what became of each entry's next attempt. `health` has no entries."""
    tenant: str
    class_name: str
    scope: str | None
    entries: Sequence[Entry]
    lane: Lane
    partition: int
    topic_id: str
    """Of the source topic, in both lanes."""

    def columns(self) -> Columns:
        """Quicker to read than the entries, which a run must first make."""
        entries = self.entries
        if type(entries) is Run:
            return Columns(entries.ids, [None] * len(entries), entries.offsets, [1] * len(entries), entries.payloads)
        items = [entry.item for entry in entries]
        return Columns(
            [item.id for item in items],
            [item.version for item in items],
            [entry.offset for entry in entries],
            [entry.attempt for entry in entries],
            [item.payload for item in items],
        )

    @property
    def ids(self) -> Sequence[str]:
        entries = self.entries
        return entries.ids if type(entries) is Run else [entry.item.id for entry in entries]

    def idempotency_key(self, entry: Entry) -> str:
        return self.revision_key(entry.item.id, entry.item.version, entry.offset)

    def revision_key(self, id: str, version: int | None, offset: int) -> str:
        """A revision is named by its version if it has one, and else by its place in the source topic."""
        if version is None:
            return xxh3_128_hexdigest(f"{self.topic_id}/{self.partition}/{offset}".encode())
        return xxh3_128_hexdigest(json.encode((self.topic_id, self.tenant, id, version)))


class Encoded(Struct):
    values: list[bytes]
    headers: dict[int, list[tuple[str, bytes | None]]]
    """By the value's index, for those that have any."""


class Settled(Struct):
    """Entries of one tenant and class that ended together. Each gets an outcome."""

    tenant: str
    class_name: str
    lane: Lane
    batch_id: str | None
    partition: int
    generation: int
    """In the heavy lane, the one in the entries' origin."""
    ended_at: int
    """Epoch milliseconds."""
    entries: list[Entry]
    run: Run | None = None
    """If a whole run has succeeded. The one entry then stands for each of its items, but for id, payload and place."""
    results: Sequence[object] = ()
    """The run's."""
    encoded: Encoded | None = None
    """The outcomes, once the shell has put these in the entries' place."""


class Copy(Struct):
    """A record to write again, with its own key, value and headers, and an origin."""

    entry: Entry
    origin: Origin


class Writes(Struct, eq=False):
    """One partition's part of a transaction. Every record goes to the same partition number of its topic."""

    partition: int
    epoch: int
    offset: int = 0
    """The group's offset: the lowest that is unfinished."""
    metadata: str = ""
    settled: list[Settled] = []
    dead: list[Copy] = []
    diverted: list[Copy] = []
    receipts: list[tuple[str, Receipt]] = []
    """Each with its tenant."""
    events: list[Event] = []
    state: dict[str, bytes | None] = {}


class Fetch(Struct, eq=False):
    """Records to read again. The shell answers with `Engine.fetched`, exactly once."""

    partition: int
    epoch: int
    topic: Literal["input", "control"]
    offsets: list[int]
    """Ascending."""
    max_bytes: int
    """The shell may stop early once it has this much."""


class Notice(Struct):
    """Something to log and count. It never holds a payload."""

    event: str
    level: Literal["info", "warning", "error"]
    fields: dict[str, object]


class Work(Struct):
    """The lists may be carried out in any order."""

    calls: list[Batch] = []
    commit: list[Writes] = []
    """One transaction, repeated as it is until it lands, less any partition lost meanwhile.

    The shell then calls `Engine.committed`. No other commit is handed out before that.
    """
    fetches: list[Fetch] = []
    claims: list[Claim] = []
    """To append to the budget topic. All workers' claims come back through `Engine.claimed`."""
    reading: dict[int, bool] = {}
    """Partitions to read (true) or to pause (false). A new partition is paused until it appears here."""
    released: list[int] = []
    """Revoked partitions whose last commit has landed."""
    notices: list[Notice] = []
    wake_at: float = float("inf")
    """When to call `Engine.step` again if nothing else happens."""
