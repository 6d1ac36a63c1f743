"""One seeded crash schedule: a storm of faults over a random workload, then a calm in which everything must drain.

scripts/simulate-seed 17          replays seed 17 and tells its story
scripts/simulate-seed 0 100000    runs a range of seeds
"""

import sys
from dataclasses import replace
from random import Random

from batchgate.core.traits import Appraisal, Traits
from batchgate.guarantees import CHECKERS, Violation, check
from batchgate.guarantees.index import Index
from batchgate.simulate import ModelDestination, Timings, World
from batchgate.simulate.clock import START
from tests.simulation.invariants import broken_invariants
from tests.simulation.random_faults import STORM_SECONDS, Storm
from tests.simulation.random_world import Workload, choose_features, random_tables
from tests.simulation.scene import topology_of

PATIENCE = 900
"""Seconds. Probes of a destination that loses replies are a minute apart, and waits for prerequisites add up."""


class Schedule:
    def __init__(self, seed):
        random = self._random = Random(seed)
        self.features = choose_features(random)
        self.tables = random_tables(random, self.features)
        traits = Traits(can_confirm=random.random() < 0.3, has_health_check=random.random() < 0.2)
        if "padding" in self.features:
            traits = replace(traits, appraise=lambda item: Appraisal(len(item.payload) + 20), batch_like_weights=True)
        self.destination = ModelDestination(fixed=random.choice([0.002, 0.05, 0.4]), traits=traits)
        self.timings = Timings(
            commit=random.choice([0.003, 0.03, 0.2]),
            fetch=random.choice([0.002, 0.1]),
            step=random.choice([0, 0, 0.01]),
            session=3.0,
            poll_records=random.choice([1, 5, 1000]),
            jitter=0.8,
        )
        partitions = random.choice([1, 1, 2, 3])
        self.world = World(
            topology_of(self.tables), self.destination, partitions=partitions, seed=seed, timings=self.timings
        )

    def run(self):
        """Returns the violations."""
        world = self.world
        workload = Workload(world, self._random, self.features)
        storm = Storm(world, self._random, self.features, workload.tenants)
        workload.plan()
        storm.plan()
        world.run(STORM_SECONDS)
        storm.end()
        drained = self._drain()
        if drained and "redrives" in self.features:
            storm.mend()
        calm_at = world.now
        drained = drained and self._drain()
        # Receipts, late calls and the ends of sessions are still on their way.
        world.run(6)
        if drained and any(worker.engine.context.alarms for worker in world.workers):
            world.run(20)
        history = world.history()
        history.calm_at, history.patience = calm_at, PATIENCE
        # What comes after a lost record goes on without it.
        violations = check(history, without=["nothing_goes_out_of_turn"] if "gaps" in self.features else [])
        broken = broken_invariants(world, history, self.features, faultless=storm.destination_was_faultless)
        return violations + [Violation("invariant", detail) for detail in broken]

    def _drain(self):
        if "gaps" not in self.features:
            return self.world.drain(PATIENCE)
        for _ in range(PATIENCE // 30):
            self.world.run(30)
            if not any(CHECKERS["nothing_waits_for_ever"](Index(self.world.history()))):
                return True
        return False

    def tell(self):
        world, lines = self.world, []
        for each in world.inputs:
            fields = each.item and {
                n: v for n in each.item.__struct_fields__ if (v := getattr(each.item, n)) is not None
            }
            shown = fields and fields | {"payload": bytes(each.item.payload)[:4], "bytes": len(each.item.payload)}
            lines.append((each.at, f"in   {each.partition}:{each.offset} r{each.redrive} {each.tenant} {shown}"))
        for call in self.destination.calls:
            items = " ".join(f"{sent.id}@{sent.offset}{'+' * sent.applied}" for sent in call.items)
            lines.append((call.at, f"call {call.lane} {call.batch_id[-7:]} {call.tenant} {items}"))
        for each, at in zip(world.outcomes, world.broker.committed_at, strict=True):
            place = f"{each.source.partition}:{each.source.offset} r{each.redrive}"
            lines.append(
                (at, f"out  {place} {each.tenant} {each.id} {each.status} {each.error or ''} doubt={each.in_doubt}")
            )
        lines += world.journal
        for log in world.broker.control:
            lines += [(m.timestamp()[1] / 1000, f"ctl  {m.value()}") for m in log.messages if not m.headers()]
        print(self.features, self.tables, self.timings, self.destination.traits, sep="\n")
        for at, line in sorted(lines, key=lambda line: line[0]):
            print(f"{at - START:8.3f} {line}")


def failure_of(seed):
    """None if the seed passes."""
    try:
        problems = Schedule(seed).run()
    except Exception as crash:
        problems = [repr(crash)]
    return f"{problems[0]}. Replay it with: scripts/simulate-seed {seed}" if problems else None


def main(first, last=None):
    if last is not None:
        failures = 0
        for failure in filter(None, map(failure_of, range(first, last))):
            failures += 1
            print(failure, flush=True)
        print(f"{failures} of {last - first} schedules failed")
        return bool(failures)
    schedule = Schedule(first)
    try:
        violations = schedule.run()
    finally:
        schedule.tell()
    print(*violations or ["Every guarantee held."], sep="\n")
    return bool(violations)


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 3 or not all(map(str.isdecimal, sys.argv[1:])):
        sys.exit(__doc__)
    sys.exit(main(*map(int, sys.argv[1:])))
