"""Gathers the members of logical units."""

from batchgate.core.context import Context
from batchgate.core.entry import Entry
from batchgate.core.hashing import name_key
from batchgate.core.links import Unit, links_of
from batchgate.core.patience import Patience
from batchgate.core.release import Release
from batchgate.core.windows import window_of
from batchgate.records.status import error


class Units:
    def __init__(self, context: Context, release: Release, patience: Patience) -> None:
        self._context = context
        self._release = release
        self._patience = patience

    def join(self, entry: Entry) -> None:
        unit, agrees = self._find(entry)
        if unit.members and agrees:
            # Members may differ in the length by which like items are grouped, but they need one window.
            self._move_to_window_of(entry, unit.members[0])
        if unit.failure is not None:
            self._release.drop(entry, "rejected" if entry.error else "skipped", entry.error or unit.failure)
            return
        links_of(entry).unit = unit
        unit.members.append(entry)
        if not agrees:
            reason = error("unit_mismatch", f"Members of unit {unit.name!r} differ in unit_size, class or scope.")
            self._release.drop(entry, "rejected", entry.error or reason)

    def count_as_present(self, entry: Entry) -> list[Entry]:
        """A member that has succeeded before needs no call, so the others need not wait. Returns one of them."""
        return [] if entry.item.unit is None else self._find(entry)[0].members[:1]

    def dispatch(self, unit: Unit) -> None:
        """After a restart only the members that are sent now will be read again, and they must be enough."""
        sizes = window_of(unit.members[0]).tenant.partition.progress.unit_sizes
        if len(unit.members) != unit.members[0].item.unit_size:
            for member in unit.members:
                sizes.set(member.ticket, len(unit.members))

    def _find(self, entry: Entry) -> tuple[Unit, bool]:
        window, item = window_of(entry), entry.item
        tenant = window.tenant
        partition = tenant.partition
        assert item.unit is not None
        size = partition.progress.unit_sizes.get(entry.ticket) or (entry.origin and entry.origin.unit_size)
        key = name_key(tenant.seed, item.unit)
        shape = (item.unit_size, window.item_class, window.scope)
        unit = partition.units.get(key)
        if unit is None:
            unit = partition.units[key] = Unit(item.unit, key, size or item.unit_size or 1, shape)
            self._patience.wait_for_members(tenant, unit)
            if tenant.parked is not None:
                tenant.parked.pull_unit(key)
        unit.present.add(item.id)
        if unit.complete:
            del partition.units[key]
            self._patience.forget(unit)
        return unit, unit.shape == shape

    @staticmethod
    def _move_to_window_of(entry: Entry, member: Entry) -> None:
        old, new = window_of(entry), window_of(member)
        entry.window = new
        new.members += 1
        old.leave(1)
