"""Stops an order key when one of its items does not succeed, until that item is redriven or the key released."""

from pyroaring import BitMap64

from batchgate.core.entry import Entry
from batchgate.core.links import companions
from batchgate.core.partition import Partition, Tenant
from batchgate.records.state import StoppedKey
from batchgate.records.status import Error, error

TOO_EARLY = error("order_stopped", "An earlier item of the order key has not been sent yet. Redrive this one later.")


def stop_ahead_of(partition: Partition, order: int, entry: Entry) -> StoppedKey | None:
    """Only an earlier item's failure holds an entry back, and not if that item has come back in the entry's unit."""
    owed = partition.stopped.owed.get(order)
    if owed is None:
        return None
    together = {member.offset for member in companions(entry)}
    first = next((offset for offset in owed if offset not in together), entry.offset)
    return partition.stopped.rows[order] if first < entry.offset else None


def would_overtake(tenant: Tenant, order: int, entry: Entry) -> bool:
    """Whether a redriven entry has an earlier, unfinished item of its key that is in no chain for it to wait behind."""
    if any(other.offset < entry.offset for other in tenant.partition.awaiting_redrive.get(order, ())):
        return True
    return tenant.parked is not None and tenant.parked.holds_order_key(order, below=entry.offset)


def order_stopped(stop: StoppedKey) -> Error:
    return error(
        "order_stopped",
        f"Order key {stop.order_key!r} is stopped because {stop.cause!r} did not succeed. "
        "Redrive it or release the key.",
    )


def owe(partition: Partition, order: int, entry: Entry) -> None:
    """The entry has become a dead letter, which later items of its key must not overtake."""
    stopped = partition.stopped
    stop = stopped.rows.get(order) or StoppedKey(entry.tenant, entry.item.order_key or "", entry.item.id, b"")
    owed = stopped.owed.setdefault(order, BitMap64())
    owed.add(entry.offset)
    if owed.min() == entry.offset:
        stop.cause, stop.resuming = entry.item.id, False
    stopped.put(order, stop)


def repay(partition: Partition, order: int, offset: int) -> None:
    stopped = partition.stopped
    owed = stopped.owed.get(order)
    if owed is not None and offset in owed:
        owed.remove(offset)
        if owed:
            stopped.put(order, stopped.rows[order])
        else:
            stopped.delete(order)


def set_resuming(partition: Partition, order: int, *, resuming: bool) -> None:
    stop = partition.stopped.rows.get(order)
    if stop is not None and stop.resuming != resuming:
        stop.resuming = resuming
        partition.stopped.put(order, stop)
        partition.changed()
