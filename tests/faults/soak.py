"""Kills, freezes, stops and restarts real workers under load, and has the guarantees' checkers judge the run.

SIGTERM ends the run early, and what has happened by then is judged.
"""

import argparse
import contextlib
import io
import logging
import random
import secrets
import shutil
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path

import psutil

from batchgate import guarantees
from batchgate.dev.broker import DevBroker
from batchgate.operate.audit import audit
from tests.faults.rig import HEAVY, SAFE, Rig

SESSION = 4.0
_WORKERS = 2
_PARTITIONS = 8
_TENANTS = 32
_MOST_UNANSWERED = 30_000
_TABLES = '[readiness]\non_order_failure = "continue"\n[retry]\nbackoff = "50ms"\nmax_attempts = 20'
_KINDS = [({}, 100), ({}, 100), (SAFE, 100), ({"scope": "other"}, 30), ({"order_key": "k"}, 2), (HEAVY, 1)]
_KINDS += [(SAFE | HEAVY, 1)]
"""Fields, and how many items in a row get them."""
_FAULTS = {"kill": 35, "kill_one_lane": 10, "kill_and_rename": 7, "stop": 23, "pause": 10, "freeze": 13, "broker": 2}
"""Each with its likelihood. A pause is shorter than the session, and a freeze is longer."""
_FATAL = {"kill", "kill_one_lane", "kill_and_rename", "stop"}


class Soak:
    def __init__(self, rig, broker, items, faults, seed, seconds=0):
        """With `seconds` the load is steady, and no fault ends the first worker, so that a leak would show in it."""
        self.rig = rig
        self._seconds = seconds
        self.faults = Counter()
        self.memory = []
        """Seconds into the run, lane and resident bytes."""
        self._broker = broker
        self._items, self._fault_count = items, faults
        self._chance, self._load_chance, self._reply_chance = (random.Random(f"{seed}/{n}") for n in range(3))
        self._published = 0
        self._began = time.monotonic()
        self.interrupted = threading.Event()
        self._over = threading.Event()
        self._workers = []

    def run(self):
        rig = self.rig
        rig.destination.react = self._react
        self._workers = [rig.start(f"w{number}", None, "--wait-for-broker") for number in range(_WORKERS)]
        rig.wait_for_owners(*(worker.instance for worker in self._workers))
        self._sample_memory()
        threads = [threading.Thread(target=target, daemon=True) for target in (self._publish, self._watch_memory)]
        for thread in threads:
            thread.start()
        try:
            for number in range(self._fault_count):
                if self.interrupted.is_set():
                    self._items = self._published
                    break
                self._inflict(number)
            self.calm_at = time.monotonic()
            self._wait_for_outcomes(self._items - _MOST_UNANSWERED)
            threads[0].join()
            rig.publish(0)
            # The checkers name whatever is missing.
            with contextlib.suppress(AssertionError):
                rig.wait_for_all()
        finally:
            self._over.set()

    def _inflict(self, number):
        """Each fault comes at a random point of its own share of the items, so that it meets calls under way."""
        rig, chance = self.rig, self._chance
        (fault,) = chance.choices(list(_FAULTS), list(_FAULTS.values()))
        place, point, length = chance.randrange(_WORKERS), chance.uniform(0.1, 0.7), chance.random()
        if self._seconds and fault in _FATAL:
            place = max(place, 1)
        due = self._items * (number + point) / (self._fault_count + 1)
        self._wait_for_outcomes(int(due))
        worker = self._workers[place]
        print(f"{self._elapsed():6.0f} s {len(rig.endings):>11,} outcomes  {fault} {worker.instance}", file=sys.stderr)
        if fault in _FATAL - {"kill_one_lane"}:
            (rig.stop if fault == "stop" else rig.kill)(worker)
            name = f"w{_WORKERS + number}" if fault == "kill_and_rename" else worker.instance
            self._workers[place] = rig.start(name, None, "--wait-for-broker")
        elif fault == "kill_one_lane":
            rig.wait(psutil.Process(worker.pid).children, "the heavy lane")[0].kill()
        elif fault == "broker":
            self._broker.stop()
            self._broker.start()
        else:
            rig.freeze(worker)
            time.sleep(SESSION * (length / 2 if fault == "pause" else 1.1 + length / 2))
            rig.thaw(worker)
        self.faults[fault] += 1

    def _wait_for_outcomes(self, number):
        """In steps, so that only a run that stands still runs out of patience."""
        while (seen := len(self.rig.endings)) < number:
            self.rig.wait_for_outcomes(min(number, seen + 1000))

    def _publish(self):
        rig, chance, producer = self.rig, self._load_chance, self.rig.project.producer
        while self._published < self._items and not self._over.is_set():
            allowed = min(self._items, self._items * (self.faults.total() + 2) / (self._fault_count + 1))
            if self._seconds:
                allowed = self._items * self._elapsed() / self._seconds
            if self._published >= min(allowed, len(rig.endings) + _MOST_UNANSWERED):
                time.sleep(0.005)
            else:
                tenant, (fields, run) = chance.randrange(_TENANTS), chance.choice(_KINDS)
                number = max(0, min(run, self._items - self._published))
                rig.enqueue(number, f"tenant{tenant}", tenant % _PARTITIONS, payload="x" * 200, **fields)
                self._published += number
            producer.poll(0)

    def _react(self, call):
        """Most calls are quick, a few are slow, and some items are told to try again."""
        chance = self._reply_chance
        time.sleep(0.5 if chance.random() < 0.01 else 0.02)
        return {chance.choice(call.ids)} if chance.random() < 0.05 else None

    def _watch_memory(self):
        while not self._over.wait(0.5):
            self._sample_memory()

    def _sample_memory(self):
        for worker in self.rig.running:
            with contextlib.suppress(psutil.Error):
                light = psutil.Process(worker.pid)
                for lane, process in [("light", light), *(("heavy", child) for child in light.children())]:
                    spared = "spared " if self._seconds and worker is self._workers[0] else ""
                    self.memory.append((self._elapsed(), spared + lane, process.memory_info().rss))

    def _elapsed(self):
        return time.monotonic() - self._began


def judge(soak):
    """Prints the figures, and returns whether every guarantee held."""
    rig = soak.rig
    history = rig.history()
    idle = soak.memory[0][2]
    history.peak_memory = max(size for _, _, size in soak.memory) - idle
    history.calm_at, history.patience = soak.calm_at, 120
    violations = guarantees.check(history)
    audited = audit(history.topology)

    outcomes = Counter(ending.place for ending in history.endings)
    repeats = Counter()
    safe = {each.item.id for each in history.inputs if each.item.class_ == SAFE["class"]}
    for id, effects in rig.destination.applied().items():
        repeats[id in safe] += effects - 1
    statuses = Counter(ending.status for ending in history.endings)
    figures = {
        "items": f"{len(history.inputs):,}",
        "faults": f"{soak.faults.total()} ({listed(soak.faults)})",
        "outcomes": listed(statuses),
        "lost": f"{sum(each.place not in outcomes for each in history.inputs):,}",
        "doubled outcomes": f"{outcomes.total() - len(outcomes):,}",
        "repeated effects": f"{repeats[False]:,} (and {repeats[True]:,} repeats that the idempotent class absorbs)",
        "uncertain": f"{statuses['uncertain']:,}",
        "audit": "passed" if audited.ok else "FAILED",
    }
    for measure, name in ((statistics.median, "median"), (max, "peak")):
        figures |= {f"{lane}, {name} MB": sizes for lane, sizes in memory_by_tenth(soak.memory, measure).items()}
    broken = {violation.guarantee for violation in violations}
    figures |= {name: "BROKEN" if name in broken else "held" for name in guarantees.CHECKERS}
    for name, value in figures.items():
        print(f"{name:<27}{value}")
    print(*violations, sep="\n", end="\n" if violations else "")
    return audited.ok and not violations


def listed(counts):
    return ", ".join(f"{name} {number:,}" for name, number in counts.most_common())


def memory_by_tenth(samples, measure):
    """The resident size of one process in each tenth of the run."""
    lanes, length = defaultdict(lambda: [[] for _ in range(10)]), samples[-1][0] + 1e-9
    for at, lane, size in samples:
        lanes[lane][int(10 * at / length)].append(size / 1e6)
    return {lane: " ".join(f"{measure(mb):.0f}" if mb else "-" for mb in tenths) for lane, tenths in lanes.items()}


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000, help="how many to publish (default: %(default)s)")
    parser.add_argument("--faults", type=int, default=100, help="how many to inflict (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="fixes the load and the faults")
    parser.add_argument("--minutes", type=float, default=0, help="spread the items evenly, and never kill one worker")
    options = parser.parse_args(arguments)
    if options.items < 1 or options.faults < 0:
        parser.error("--items must be at least 1, and --faults at least 0")
    # This process's own clients would report every refused connection while the broker restarts.
    logging.getLogger("librdkafka").disabled = True
    folder = Path(tempfile.mkdtemp(prefix="batchgate-soak-"))
    print(f"Seed {options.seed}. The workers' logs are in {folder}, and stay there if the run fails.", file=sys.stderr)
    kafka = {"session.timeout.ms": int(SESSION * 1000), "transaction.timeout.ms": int(SESSION * 1500)}
    with DevBroker() as broker:
        rig = Rig(broker.bootstrap, folder, _TABLES, partitions=_PARTITIONS, concurrency=8, kafka=kafka)
        try:
            soak = Soak(rig, broker, options.items, options.faults, options.seed, 60 * options.minutes)
            signal.signal(signal.SIGTERM, lambda *_: soak.interrupted.set())
            soak.run()
            held = judge(soak)
        finally:
            with contextlib.redirect_stdout(io.StringIO()):
                rig.close()
    if held:
        shutil.rmtree(folder)
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
