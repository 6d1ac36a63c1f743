"""Which of a partition's dead letters come back together, and in what steps. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from batchgate.records.origin import Origin

MAX_STEP_LETTERS = 20_000
MAX_STEP_BYTES = 32 * 2**20


class Letter(Struct, eq=False, gc=False):
    """A dead letter without its value."""

    place: int
    """Its offset in the dead-letter topic."""
    origin: Origin
    tenant: str
    id: str | None
    status: str
    code: str
    dead_at: float
    size: int = 0
    order_key: str | None = None
    unit: str | None = None
    depends_on: tuple[str, ...] = ()
    emptied: bool = False
    redriven: bool = False
    version: int | None = None
    outdated: bool = False
    """A newer revision of its id has succeeded, which sending this one could overwrite."""

    def is_older_than(self, offset: int, version: int | None) -> bool:
        """Than another record of its id. Versions decide where they can, since they may arrive out of order."""
        if self.version is not None and version is not None and self.version != version:
            return self.version < version
        return self.origin.offset < offset


class Kinship:
    """How the letters are linked. Give it the latest letter of each source record."""

    def __init__(self, letters: Iterable[Letter]) -> None:
        self._letters = sorted(letters, key=lambda letter: letter.origin.offset)
        self._followers: defaultdict[Letter, list[tuple[Letter, str]]] = defaultdict(list)
        """Each with the error code that it has if this link is why it was skipped."""
        self._units: defaultdict[tuple[str, str], list[Letter]] = defaultdict(list)
        last_of_id: dict[tuple[str, str], Letter] = {}
        last_in_order: dict[tuple[str, str], Letter] = {}
        awaited: defaultdict[tuple[str, str], list[Letter]] = defaultdict(list)
        for letter in self._letters:
            tenant = letter.tenant
            if letter.status == "skipped":
                for name in letter.depends_on:
                    if not self._link(last_of_id.get((tenant, name)), letter, "prerequisite_failed"):
                        awaited[tenant, name].append(letter)
                if letter.order_key:
                    self._link(last_in_order.get((tenant, letter.order_key)), letter, "order_stopped")
            if letter.id:
                if letter.code == "id_blocked":
                    self._link(last_of_id.get((tenant, letter.id)), letter, "id_blocked")
                for dependant in awaited.pop((tenant, letter.id), ()):
                    self._link(letter, dependant, "prerequisite_failed")
                last_of_id[tenant, letter.id] = letter
            if letter.order_key:
                last_in_order[tenant, letter.order_key] = letter
            if letter.unit and not letter.redriven:
                self._units[tenant, letter.unit].append(letter)

    def _link(self, cause: Letter | None, follower: Letter, code: str) -> bool:
        if cause is not None:
            self._followers[cause].append((follower, code))
        return cause is not None

    def gather(self, chosen: Iterable[Letter], *, uncertain: bool) -> list[Letter]:
        """What is still to send of the chosen letters and of all that was skipped because of them, in source order.

        A letter that has been redriven already still leads to its followers: a redrive may have been interrupted
        between the two, and a worker goes on skipping until it has read the redrive.
        """
        frontier = list(chosen)
        reached = set(frontier)
        units = dict(self._units)
        while frontier:
            letter = frontier.pop()
            if letter.emptied:
                continue
            found = [
                follower
                for follower, code in self._followers.get(letter, ())
                # One that came back with this letter and was skipped again has some other cause.
                if not letter.redriven or (follower.code == code and follower.origin.redrive <= letter.origin.redrive)
            ]
            if letter.unit and not letter.redriven:
                members = units.pop((letter.tenant, letter.unit), [])
                found += [member for member in members if uncertain or member.status != "uncertain"]
            for other in found:
                if other not in reached:
                    reached.add(other)
                    frontier.append(other)
        return [letter for letter in self._letters if letter in reached and not letter.redriven and not letter.emptied]

    def steps(self, letters: Sequence[Letter]) -> Iterator[Sequence[Letter]]:
        """Cuts them into transactions, but never through a unit, nor between an item and a later prerequisite."""
        index_of = {letter: index for index, letter in enumerate(letters)}
        needs = list(range(len(letters)))
        last_of_unit = {(letter.tenant, letter.unit): index for index, letter in enumerate(letters) if letter.unit}
        for index, letter in enumerate(letters):
            if letter.unit:
                needs[index] = max(needs[index], last_of_unit[letter.tenant, letter.unit])
            for follower, _ in self._followers.get(letter, ()):
                if follower in index_of:
                    needs[index_of[follower]] = max(needs[index_of[follower]], index)
        first = size = needed = 0
        for index, letter in enumerate(letters):
            size, needed = size + letter.size, max(needed, needs[index])
            full = size >= MAX_STEP_BYTES or index + 1 - first >= MAX_STEP_LETTERS
            if needed == index and (full or index + 1 == len(letters)):
                yield letters[first : index + 1]
                first, size = index + 1, 0


def next_origins(step: Sequence[Letter], generation: int) -> list[Origin]:
    members: defaultdict[tuple[str, str], set[str | None]] = defaultdict(set)
    for letter in step:
        if letter.unit:
            members[letter.tenant, letter.unit].add(letter.id)
    # A unit that never was whole must not pass for whole now.
    broken = {(letter.tenant, letter.unit) for letter in step if letter.code in ("unit_incomplete", "unit_mismatch")}
    return [
        Origin(
            letter.origin.format,
            letter.origin.offset,
            letter.origin.timestamp,
            generation,
            redrive=letter.origin.redrive + 1,
            unit_size=len(members[letter.tenant, letter.unit])
            if letter.unit and (letter.tenant, letter.unit) not in broken
            else 0,
            priority=letter.origin.priority,
            in_doubt=letter.origin.in_doubt or letter.status == "uncertain",
            attempts=letter.origin.attempts,
        )
        for letter in step
    ]
