"""Holds and releases tenants, releases order keys, and resolves uncertain items."""

from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct

from batchgate.errors import BatchgateError
from batchgate.operate.deployment import Deployment
from batchgate.operate.writing import await_intake, write_commands
from batchgate.records.control import Command, Hold, ReleaseKey, Resolve
from batchgate.records.state import BlockedId, StoppedKey, StoredState, bitmap_from


class Blocked(Struct):
    tenant: str
    id: str
    version: int | None
    order_key: str | None
    partition: int
    offset: int


class Stopped(Struct):
    tenant: str
    order_key: str
    cause: str
    dead_letters: int
    resuming: bool
    partition: int


def blocked_ids(state: Mapping[int, StoredState]) -> list[Blocked]:
    found = [
        Blocked(row.tenant, row.id, row.version, row.order_key, partition, row.offset)
        for partition, stored in state.items()
        for row in stored.named(BlockedId).values()
    ]
    return sorted(found, key=lambda blocked: (blocked.tenant, blocked.partition, blocked.offset))


def stopped_keys(state: Mapping[int, StoredState]) -> list[Stopped]:
    found = [
        Stopped(row.tenant, row.order_key, row.cause, len(bitmap_from(row.owed)), row.resuming, partition)
        for partition, stored in state.items()
        for row in stored.named(StoppedKey).values()
    ]
    return sorted(found, key=lambda stopped: (stopped.tenant, stopped.order_key))


def _deliver(deployment: Deployment, tenant: str, commands: Iterable[tuple[int, Command]], wait: float) -> bool:
    return await_intake(deployment, write_commands(deployment, tenant, commands), wait)


def set_held(deployment: Deployment, tenant: str, *, held: bool, wait: float) -> bool:
    """Returns whether it is in effect yet. It goes to every partition, since producers decide where a tenant lands."""
    partitions = deployment.partitions(deployment.names.items)
    return _deliver(deployment, tenant, [(partition, Hold(tenant, held)) for partition in partitions], wait)


def release_key(deployment: Deployment, tenant: str, order_key: str, *, wait: float) -> bool:
    found = [key for key in stopped_keys(deployment.state()) if (key.tenant, key.order_key) == (tenant, order_key)]
    if not found:
        # Written all the same, the command could release the key when it stops later, for a cause nobody has seen.
        raise BatchgateError(
            f"The order key {order_key!r} of {tenant!r} is not stopped. `batchgate status` lists those that are."
        )
    return _deliver(deployment, tenant, [(key.partition, ReleaseKey(tenant, order_key)) for key in found], wait)


def resolve(
    deployment: Deployment, tenant: str, ids: Collection[str] | None, *, applied: bool, wait: float
) -> tuple[list[Blocked], bool]:
    """Resolves these ids, or with None all of the tenant's. Returns them, and whether that is in effect yet."""
    found = [row for row in blocked_ids(deployment.state()) if row.tenant == tenant and (ids is None or row.id in ids)]
    if unknown := sorted(set(ids or ()) - {row.id for row in found}):
        raise BatchgateError(
            f"Nothing was resolved, because {tenant!r} has no uncertain item {unknown[0]!r}. "
            "`batchgate resolve` with no id lists them."
        )
    return found, _deliver(
        deployment, tenant, [(row.partition, Resolve(tenant, row.id, applied)) for row in found], wait
    )
