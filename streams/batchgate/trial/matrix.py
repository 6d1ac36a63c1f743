"""Fourteen variations on a trial: of batch size, of traffic, and of what goes wrong."""

from collections.abc import Callable
from functools import partial
from statistics import median_low

from msgspec import structs

from batchgate.core.replies import Lost, Refused, Reply
from batchgate.records.item import Item
from batchgate.simulate import Request, World
from batchgate.trial.run import Trial
from batchgate.trial.traffic import Arrival

MAX_ITEMS = 3000
_SLOWDOWN = 10
_RESTART = 5.0
_MOST_HEAVY = 20
_QUIET_ITEMS = 100

type Case = tuple[str, str, Trial]
"""A name, a description, and the trial."""


def cases(base: Trial) -> list[Case]:
    base = structs.replace(base, arrivals=base.arrivals[:MAX_ITEMS])
    arrivals, ceiling = base.arrivals, base.topology.batch.max_items
    middle = arrivals[len(arrivals) // 2]
    gap = max(1.0, 2 * base.topology.batch.max_wait)

    def sized(name: str, most: int) -> Case:
        return name, f"max_items = {most}", base.with_max_items(most)

    def fed(changed: list[Arrival]) -> Trial:
        return structs.replace(base, arrivals=changed)

    def beset(mishap: Callable[[World], None]) -> Trial:
        return structs.replace(base, mishap=mishap)

    ordered = [structs.replace(each, item=structs.replace(each.item, order_key="queue")) for each in arrivals]
    quiet = [structs.replace(each, at=number * gap) for number, each in enumerate(arrivals[:_QUIET_ITEMS])]
    return [
        sized("batches of one", 1),
        sized("small batches", min(ceiling, max(2, ceiling // 10))),
        sized("usual batches", max(1, ceiling // 2)),
        sized("batches at the ceiling", ceiling),
        ("light uniform items", "Evenly spaced, all of the median size and weight", fed(_uniform(arrivals))),
        ("light and heavy mixed", f"Up to {_MOST_HEAVY} items are made heavy", fed(_with_heavy(base))),
        ("first item near its deadline", "It can wait for half of max_wait", fed(_with_urgent_firsts(base))),
        (
            "slow destination",
            f"{_SLOWDOWN} times slower for the middle third of the arrivals",
            beset(partial(_slow_down, arrivals[-1].at)),
        ),
        ("one failure mid-batch", "Any batch that holds one item is refused whole", beset(partial(_poison, middle))),
        ("lost confirmation", "One call takes effect, and its reply is lost", beset(partial(_lose_reply, middle))),
        ("killed worker", f"Killed during a call, and back after {_RESTART:g} s", beset(partial(_kill, middle))),
        ("ordered queue", "Each tenant's items share one order key", fed(ordered)),
        ("low volume", f"One item every {gap:g} s", fed(quiet)),
        ("burst", "All items arrive at once", fed([structs.replace(each, at=0.0) for each in arrivals])),
    ]


def _uniform(arrivals: list[Arrival]) -> list[Arrival]:
    weights = [each.item.weight for each in arrivals if each.item.weight is not None]
    weight, size = median_low(weights) if weights else None, median_low(each.size for each in arrivals)
    gap = arrivals[-1].at / len(arrivals)
    return [
        Arrival(number * gap, each.tenant, Item(str(number), weight=weight), size, each.slack)
        for number, each in enumerate(arrivals)
    ]


def _with_heavy(base: Trial) -> list[Arrival]:
    heavy, batch, arrivals = base.topology.heavy, base.topology.batch, list(base.arrivals)
    weight = heavy.min_weight or (batch.max_weight and 2 * batch.max_weight)
    for index in range(0, len(arrivals), max(50, len(arrivals) // _MOST_HEAVY + 1)):
        each = arrivals[index]
        if weight:
            arrivals[index] = structs.replace(each, item=structs.replace(each.item, weight=weight))
        else:
            arrivals[index] = structs.replace(each, size=min(heavy.min_bytes, batch.max_bytes))
    return arrivals


def _with_urgent_firsts(base: Trial) -> list[Arrival]:
    schedule, window = base.topology.schedule, base.topology.batch.max_wait
    closes_at: dict[str, float] = {}
    arrivals = []
    for each in base.arrivals:
        if each.at >= closes_at.get(each.tenant, 0.0):
            closes_at[each.tenant] = each.at + window
            call = base.model.usual(1, each.item.weight or 1.0) + 2 * base.commit
            each = structs.replace(each, slack=window / 2 + call + schedule.margin + schedule.later_stages)
        arrivals.append(each)
    return arrivals


def _slow_down(seconds: float, world: World) -> None:
    usual, start = world.destination.latency, world.now
    assert usual is not None

    def latency(request: Request) -> float:
        return usual(request) * (_SLOWDOWN if seconds / 3 <= world.now - start <= 2 * seconds / 3 + 1 else 1)

    world.destination.latency = latency


def _holds(request: Request, arrival: Arrival) -> bool:
    return request.batch.purpose == "send" and request.tenant == arrival.tenant and arrival.item.id in request.ids


def _poison(victim: Arrival, world: World) -> None:
    usual = world.destination.script
    world.destination.script = lambda request: Refused("A bad item.") if _holds(request, victim) else usual(request)


def _lose_reply(victim: Arrival, world: World) -> None:
    usual = world.destination.script

    def script(request: Request) -> Reply:
        reply = usual(request)
        if not _holds(request, victim):
            return reply
        world.destination.script = usual
        return Lost("The connection was reset.")

    world.destination.script = script


def _kill(victim: Arrival, world: World) -> None:
    def door(request: Request) -> None:
        if _holds(request, victim):
            world.destination.door = None
            (worker,) = [each for each in world.workers if request.batch.id in each.engine.calls_awaited]
            world.after(0.0, worker.crash)
            world.after(_RESTART, lambda: world.start(worker.name, worker.lane))

    world.destination.door = door
