"""Random faults of the workers, the broker and the destination, and an operator who acts at random."""

from functools import partial
from itertools import count

from batchgate.core.replies import Continue, Failed, Lost, Refused, Retry, Unavailable, Unknown
from batchgate.records.state import BlockedId
from tests.simulation.random_world import BUSY_SECONDS

STORM_SECONDS = BUSY_SECONDS + 4
_TROUBLES = ("outage", "throttled", "operator", "lost", "slow", "items", "raises", "refuses")


class Storm:
    def __init__(self, world, random, features, tenants):
        self._world, self._random, self._features, self._tenants = world, random, features, tenants
        self._names = ["a", "b", "c"][: random.choice([1, 1, 2, 3])]
        self._reliefs = count()
        self._trouble = None
        self._chance = random.choice([0.2, 0.5, 1.0])
        self._has_poison = random.random() < 0.3
        self._on_next_call = []
        self.calm = False
        self.destination_was_faultless = not self._has_poison
        destination = world.destination
        destination.door, destination.latency, destination.script = self._door, self._latency, self._script

    def plan(self):
        random, world = self._random, self._world
        for name in self._names:
            world.start_both(name)
        faults = [self._crash, self._crash_at_a_bad_moment, self._freeze, self._stop, self._rebalance, self._abort]
        faults = random.sample([*faults, self._upset_destination, self._upset_destination], random.randint(1, 6))
        for _ in range(random.choice([1, 3, 6, 15])):
            world.after(random.uniform(0, STORM_SECONDS - 1), random.choice(faults))
        for feature, action in (("holds", self._hold), ("redrives", self.mend), ("gaps", self._lose_records)):
            for _ in range(random.randint(1, 4) if feature in self._features else 0):
                world.after(random.uniform(0, STORM_SECONDS - 1), action)
        if random.random() < 0.3:
            world.after(random.uniform(0, STORM_SECONDS - 1), self._explain)

    def end(self):
        world = self._world
        self.calm, self._trouble, world.broker.abort_chance = True, None, 0.0
        world.after(120, self.cure_poison)
        for tenant in self._tenants if "holds" in self._features else ():
            world.operator.hold(tenant, held=False)
        for lane in ("light", "heavy"):
            if not any(worker.lane == lane and not worker.stopping for worker in world.workers):
                world.start("calm", lane)

    def cure_poison(self):
        """Many bad items, with no good one left to send, look like a broken destination. They wait for an operator."""
        self._has_poison = False

    def mend(self):
        random, world = self._random, self._world
        tenant = random.choice(self._tenants)
        blocked = list(world.stored(world.partition_of(tenant)).named(BlockedId).values())
        match random.choice(["redrive", "redrive", "some", "uncertain", "resolve", "release"]):
            case "resolve" if blocked:
                row = random.choice(blocked)
                sends = (sent for call in world.destination.calls if call.tenant == row.tenant for sent in call.items)
                applied = any(sent.applied and sent.offset == row.offset for sent in sends)
                world.operator.resolve(row.tenant, row.id, applied=applied)
            case "release":
                world.operator.release_key(tenant, "k")
            case choice:
                world.operator.redrive(
                    lambda _: choice != "some" or random.random() < 0.3, uncertain=choice == "uncertain"
                )

    def _victim(self):
        workers = self._world.workers
        light = [worker for worker in workers if worker.lane == "light"]
        return self._random.choice(workers + light) if workers and not self.calm else None

    def _crash(self, worker=None):
        if worker := worker or self._victim():
            worker.crash()
            if self._random.random() < 0.8:
                delay = self._random.choice([0, 0.05, 1, 4])
                self._world.after(delay, partial(self._restart, worker))

    def _restart(self, worker):
        if not self.calm:
            self._world.start(worker.name, worker.lane)

    def _crash_at_a_bad_moment(self):
        self._on_next_call.append(self._random.choice([self._crash, self._crash, self._freeze, self._stop]))

    def _freeze(self):
        if worker := self._victim():
            session = self._world.broker.timings.session
            worker.freeze(session * self._random.choice([0.1, 0.5, 1.02, 1.5]))
            if self._random.random() < 0.5:
                self._world.start(f"relief{next(self._reliefs)}", worker.lane)

    def _stop(self):
        if worker := self._victim():
            worker.stop()
            self._world.after(self._random.choice([0.1, 4]), partial(self._restart, worker))

    def _rebalance(self):
        group = self._world.groups[self._random.choice(["light", "light", "heavy"])]
        if self._random.random() < 0.5:
            group.rotate()
        else:
            group.bounce(self._random.randrange(self._world.broker.partitions))

    def _abort(self):
        self._world.broker.abort_chance = self._random.choice([0.0, 0.3, 0.8])

    def _hold(self):
        self._world.operator.hold(self._random.choice(self._tenants), held=self._random.random() < 0.7)

    def _lose_records(self):
        random, world = self._random, self._world
        partition = random.randrange(world.broker.partitions)
        log = world.broker.items[partition]
        offset = random.randint(log.start, log.end)
        if random.random() < 0.6:
            log.delete_below(offset)
        elif offset > world.broker.offsets.get(("light", partition), (log.end,))[0]:
            for worker in [worker for worker in world.workers if worker.lane == "light"]:
                worker.crash()
                worker.fence()
                world.groups["light"].leave(worker)
            world.operator.reset_offset(partition, max(offset, world.broker.offsets["light", partition][0]))
            world.start("a")

    def _explain(self):
        for each in self._world.inputs[-8:]:
            self._world.operator.ask(each.tenant, each.item.id if each.item else "unknown")

    def _upset_destination(self):
        self._trouble = self._random.choice(_TROUBLES)
        self.destination_was_faultless &= self._trouble in {"outage", "throttled", "operator"}
        self._world.after(self._random.choice([0.3, 2, 6]), lambda: setattr(self, "_trouble", None))

    def _strikes(self, *troubles):
        return self._trouble in troubles and self._random.random() < self._chance

    def _door(self, request):
        if self._on_next_call:
            self._world.after(self._random.uniform(0, 0.1), self._on_next_call.pop())
        if self._strikes("outage", "throttled", "operator"):
            return Unavailable("not now", self._trouble, self._random.choice([None, None, 0.5, 3]))
        return Lost("no answer") if request.batch.purpose == "confirm" and self._strikes("lost", "slow") else None

    def _latency(self, request):
        return self._random.uniform(0.5, 5) if self._strikes("slow") else self._world.destination.fixed

    def _script(self, request):
        random = self._random
        if self._strikes("refuses") or (self._has_poison and {"i2", "u1.1"} & set(request.ids)):
            return Refused("bad batch")
        if self._strikes("lost"):
            request.apply({id: None for id in request.ids if random.random() < 0.3})
            return Lost("reset")
        if self._strikes("raises"):
            if not self._world.topology.destination.atomic:
                request.apply({id: None for id in request.ids if random.random() < 0.5})
            return Refused("raised", "handler_raised", maybe_applied=True)
        if self._strikes("items"):
            fates = [Failed("no"), Retry("later"), Retry("later", 1.0), Unknown()]
            verdicts = {id: random.choice(fates) for id in request.ids if random.random() < 0.5}
            unknown = [id for id, verdict in verdicts.items() if isinstance(verdict, Unknown)]
            return request.apply(verdicts, also=[id for id in unknown if random.random() < 0.5])
        unstarted = [entry for entry in request.batch.entries if entry.item.ref and entry.segment is None]
        return request.apply({entry.item.id: Continue(b"half") for entry in unstarted})
