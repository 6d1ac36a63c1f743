"""Plays arrivals through the real core, against a model destination."""

from collections import deque
from collections.abc import Callable
from functools import lru_cache
from math import inf
from random import Random

from msgspec import Raw, Struct, structs

from batchgate.core.replies import Reply
from batchgate.core.traits import Traits
from batchgate.simulate import ModelDestination, Request, Timings, World, with_plain_json
from batchgate.topology.schema import CostSettings, Topology
from batchgate.trial.model import Model
from batchgate.trial.traffic import Arrival
lazy from batchgate.destinations.http.requests import ContractBody

_START_UP = 1.0
_LEAST_PATIENCE = 3600.0


class Trial(Struct, frozen=True, kw_only=True):
    topology: Topology
    arrivals: list[Arrival]
    model: Model = Model()
    workers: int = 1
    commit: float = Timings().commit
    seed: int = 0
    mishap: Callable[[World], None] | None = None
    """Called just before the first arrival, to plan what goes wrong."""

    def with_policy(self, table: str, **changes: object) -> Trial:
        changed = structs.replace(getattr(self.topology, table), **changes)
        return structs.replace(self, topology=structs.replace(self.topology, **{table: changed}))

    def with_max_items(self, most: int) -> Trial:
        floor = self.topology.batch.min_items
        return self.with_policy("batch", max_items=most, min_items=floor and min(floor, most))


def has_prices(topology: Topology) -> bool:
    return topology.cost != CostSettings()


def play(trial: Trial, *, patience: float | None = None) -> World:
    """Until every item has its outcome, or for `patience` seconds after the last arrival."""
    topology = with_plain_json(trial.topology)
    if not has_prices(topology):
        topology = structs.replace(topology, cost=CostSettings(per_call=1.0))
    world = World(
        topology,
        _destination(trial),
        partitions=topology.source.partitions,
        seed=trial.seed,
        timings=Timings(commit=trial.commit),
    )
    for number in range(trial.workers):
        world.start_both(f"worker-{number}")
    world.run(_START_UP)
    start, due = world.now, deque(trial.arrivals)
    if trial.mishap:
        trial.mishap(world)

    def publish() -> None:
        while due and start + due[0].at <= world.now:
            arrival = due.popleft()
            item = structs.replace(arrival.item)
            if item.ref is None:
                item.payload = _payload(arrival.size)
            if arrival.slack is not None:
                item.deadline = 1000 * (world.now + arrival.slack)
            if arrival.life is not None:
                item.expires = 1000 * (world.now + arrival.life)
            world.publish(arrival.tenant, item)
        if due:
            world.clock.at(start + due[0].at, publish)

    publish()
    seconds = trial.arrivals[-1].at
    world.clock.run(start + seconds)
    world.drain(max(_LEAST_PATIENCE, 10 * seconds) if patience is None else patience)
    return world


@lru_cache(1024)
def _payload(size: int) -> Raw:
    return Raw(b'"' + b"x" * max(0, size - 2) + b'"')


def _destination(trial: Trial) -> ModelDestination:
    model, random = trial.model, Random(trial.seed)
    sizes = ContractBody.traits if trial.topology.destination.kind == "http" else Traits()
    tokens = {(each.tenant, each.item.id): each.output_tokens for each in trial.arrivals if each.output_tokens}

    def answer(request: Request) -> Reply:
        generated = sum(tokens.get((request.tenant, id_), 0) for id_ in request.ids) if tokens else 0
        return structs.replace(request.apply(), output_tokens=generated)

    return ModelDestination(
        slots=model.slots or inf,
        max_queue=inf if model.queue is None else model.queue,
        traits=Traits(sizes.envelope_bytes, sizes.item_bytes, can_confirm=model.confirms),
        latency=lambda request: model.seconds(len(request.items), request.weight, random),
        script=answer,
    )
