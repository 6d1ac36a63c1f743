"""What a topology means for one lane, once classes and lanes have overridden the defaults."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from batchgate.records.status import Lane
from batchgate.topology.convert import convert, override
from batchgate.topology.destinations import DestinationSettings, settings_type
from batchgate.topology.schema import DEFAULT_CLASS, BatchSettings, ClassSettings, Topology
from batchgate.topology.units import Duration


@dataclass(frozen=True, slots=True)
class ClassPolicy:
    name: str
    settings: ClassSettings
    batch: BatchSettings
    route: str
    """Which of the lane's destinations takes the class. Each has its own slots, controller and breaker."""
    critical: bool
    lowest: bool


@dataclass(frozen=True, slots=True)
class LanePolicy:
    topology: Topology
    lane: Lane
    classes: dict[str, ClassPolicy]
    routes: dict[str, DestinationSettings]
    shared_routes: frozenset[str]
    """The routes that reach the lane's own endpoint. Its `concurrency` is the ceiling for all of them together."""

    @property
    def drain(self) -> float:
        drain = self.topology.worker.drain
        return max(route.timeout for route in self.routes.values()) if drain is None else drain


def lane_policy(topology: Topology, lane: Lane) -> LanePolicy:
    declared = {DEFAULT_CLASS: ClassSettings()} | topology.classes
    priorities = {settings.priority for settings in declared.values()}
    classes: dict[str, ClassPolicy] = {}
    routes: dict[str, DestinationSettings] = {}
    for name, settings in declared.items():
        where = f"[classes.{name}]"
        route = name if settings.destination or declared[DEFAULT_CLASS].destination else DEFAULT_CLASS
        destination = topology.destination
        batch = override(topology.batch, settings.batch, where)
        if lane == "heavy":
            limits = {"concurrency": topology.heavy.concurrency, "timeout": topology.heavy.timeout}
            destination = override(_with(destination, topology.heavy.destination, "[heavy]"), limits, "[heavy]")
            batch = replace(batch, max_items=1, min_items=None, max_wait=Duration(0))
        if lane == "light" or settings.lane == "heavy":
            destination = _with(destination, settings.destination, where)
        else:
            # A class's short timeout is meant for its batches, not for the items that were too large for them.
            own = {key: value for key, value in settings.destination.items() if key not in limits}
            destination = _with(destination, own, where)
        routes[route] = destination
        critical = name == "critical" if settings.critical is None else settings.critical
        lowest = len(priorities) > 1 and settings.priority == min(priorities) and not critical
        classes[name] = ClassPolicy(name, settings, batch, route, critical, lowest)
    manners = {"timeout", "idempotent", "atomic", "account"}
    shared = frozenset(policy.route for policy in classes.values() if policy.settings.destination.keys() <= manners)
    return LanePolicy(topology, lane, classes, routes, shared)


def _with(base: DestinationSettings, changes: Mapping[str, Any], where: str) -> DestinationSettings:
    if changes.get("kind", base.kind) == base.kind:
        return override(base, changes, where)
    limits = {"concurrency": base.concurrency, "timeout": base.timeout}
    return convert(limits | dict(changes), settings_type(changes["kind"]), where)
