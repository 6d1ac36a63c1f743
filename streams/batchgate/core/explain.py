"""Says what an unfinished item waits for, and behind what."""

from collections.abc import Iterator

from batchgate.core.context import Context
from batchgate.core.entry import Entry, Stage
from batchgate.core.hashing import name_key
from batchgate.core.links import ORDER, REVISIONS, companions
from batchgate.core.partition import Partition, Tenant
from batchgate.core.scheduler import Scheduler
from batchgate.core.windows import window_of
from batchgate.records.control import Explain
from batchgate.records.state import Explanation


def explain(context: Context, scheduler: Scheduler, partition: Partition, question: Explain) -> Explanation:
    request, tenant = question.request, partition.tenants.get(question.tenant)
    paused = [f"Reading is paused: {', '.join(partition.paused)}."] if partition.paused else []
    if tenant is None:
        return Explanation(request, "unknown", paused)
    tenant.spread_runs()
    key = name_key(tenant.seed, question.id)
    entry = partition.latest.get(key)
    held = ["An operator holds the tenant."] if tenant.held else []
    if entry is None:
        if tenant.parked is not None and tenant.parked.holds_id(key):
            reason = (
                f"The tenant has more waiting than its share of memory: {len(tenant.parked.offsets)} items are parked."
            )
            return Explanation(request, "parked", [reason, *held], tenant.count)
        return Explanation(request, "unknown", paused)
    match entry.stage:
        case Stage.WAITING:
            return Explanation(request, "waiting", [*_awaited(entry), *held])
        case Stage.QUEUED:
            return Explanation(request, "queued", [*_obstacles(context, scheduler, entry), *held], _ahead(entry))
        case Stage.BACKING_OFF:
            return Explanation(request, "backing_off", held or [f"It goes again after {entry.attempts} attempts."])
        case Stage.DIVERTED:
            return Explanation(request, "diverted", ["The heavy lane has it."])
        case _:
            return Explanation(request, "calling", ["Its batch is being sent."])


def _awaited(entry: Entry) -> Iterator[str]:
    for member in companions(entry)[:20]:
        links = member.links
        if links is None:
            continue
        who = "It" if member is entry else f"Its unit's member {member.item.id!r}"
        if earlier := links.earlier[REVISIONS]:
            yield f"{who} waits for the earlier revision at offset {earlier.offset}."
        if (earlier := links.earlier[ORDER]) and earlier not in companions(entry):
            yield f"{who} waits behind {earlier.item.id!r}, which has the same order key."
        for prerequisite in list(links.prerequisites)[:20]:
            yield f"{who} waits for prerequisite {prerequisite.item.id!r}, which is {prerequisite.stage.name.lower()}."
        for name in list(links.missing.values())[:20]:
            yield f"{who} waits for prerequisite {name!r}, which has not come."
        if member is entry and links.unit is not None and not links.unit.complete:
            yield f"Unit {links.unit.name!r} has {len(links.unit.present)} of its {links.unit.size} members."


def _obstacles(context: Context, scheduler: Scheduler, entry: Entry) -> Iterator[str]:
    window = window_of(entry)
    route, tenant = window.item_class.route, window.tenant
    if window.reason is None and window.closes_at > context.now and entry.place >= 0:
        yield f"Its batch is open, with {window.count} items, for another {window.closes_at - context.now:.2f} s."
    for breaker in route.breakers(tenant):
        if breaker.is_open or breaker.wait_until > context.now:
            yield f"The destination is not taking calls ({breaker.cause or 'throttled'}): {breaker.detail}"
    yield f"{route.calls} of {route.controller.limit} calls are under way, {tenant.flights} of them for this tenant."
    if context.topology.has_budget:
        yield "Calls are spread out to stay within the budget."
    names = ("impact", "urgency", "unblocks", "cost")
    terms = scheduler.scorer.terms(entry, window.item_class.weight_ratio, late=False)
    points = ", ".join(f"{name} {term + 0:.0f}" for name, term in zip(names, terms, strict=False))
    yield f"Its points: {points}, age {(context.now - entry.arrived) * scheduler.scorer.settings.age:.0f}."


def _ahead(entry: Entry) -> int:
    ranks = dict(_ranks(window_of(entry).tenant))
    own = (ranks.get(companions(entry)[0]), entry.ticket)
    return 0 if own[0] is None else sum(1 for other, rank in ranks.items() if (rank, other.ticket) < own)


def _ranks(tenant: Tenant) -> Iterator[tuple[Entry, float]]:
    for window in tenant.windows.values():
        yield from ((entry, entry.arrived - window.item_class.head_start) for entry in window.plain if not entry.place)
        yield from ((entry, rank) for rank, place, _, entry in window.ranked if entry.place == place)
