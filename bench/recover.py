"""How soon outcomes flow after `kill -9`, and what a rolling restart costs: `python -m bench.recover`."""

import argparse
import contextlib
import io
import json
import statistics
import tempfile
import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from batchgate.dev.broker import FULL_SPEED, DevBroker
from batchgate.operate.audit import audit
from tests.faults.rig import Rig
from tests.faults.witnesses import worker_of

TARGET_SECONDS = 5.0
_PARTITIONS = 8


def load(rig):
    """About 4,000 items a second, to a destination that is not idempotent."""
    return rig.traffic(*[{}] * 4, most_unanswered=100_000)


@contextlib.contextmanager
def deployment(broker):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.closing(Rig(broker, Path(folder), partitions=_PARTITIONS, concurrency=16)) as rig,
    ):
        rig.callers = {}

        def react(call):
            rig.callers[call.json["batch_id"]] = worker_of(call)
            time.sleep(0.02)

        rig.destination.react = react
        yield rig


def costs(rig):
    statuses = rig.finish()
    if not audit(rig.project.topology).ok:
        raise RuntimeError("The audit failed, so the run does not count")
    effects = rig.destination.applied()
    return {"items": statuses.total(), "uncertain": statuses["uncertain"], "repeated": effects.total() - len(effects)}


def seconds_to_recover(rig, worker):
    """From starting the successor until every partition has an outcome of a call that the successor made."""
    rig.kill(worker)
    began, seen = time.monotonic(), len(rig.endings)
    successor = rig.start(worker.instance, lane=None)

    def flowing():
        fresh = [ending for ending in rig.endings[seen:] if rig.callers.get(ending.batch_id) == successor.label]
        firsts = {ending.partition: ending.committed_at for ending in reversed(fresh)}
        return len(firsts) == _PARTITIONS and max(firsts.values())

    return successor, rig.wait(flowing, "outcomes to flow again") - began


def kill_and_restart(broker, runs):
    with deployment(broker) as rig:
        worker, times = rig.start(lane=None), []
        with load(rig):
            for _ in range(runs):
                rig.wait_for_calls(worker, 400)
                worker, seconds = seconds_to_recover(rig, worker)
                times.append(round(seconds, 2))
        return {"seconds": statistics.median(times), "spread": [min(times), max(times)], "kills": runs, **costs(rig)}


def rolling_restart(broker):
    with deployment(broker) as rig:
        workers = [rig.start(name, lane=None) for name in "abc"]
        with load(rig):
            rig.wait_for_owners(*"abc")
            for worker in workers:
                rig.wait_for_calls(worker, 50)
            began = time.monotonic()
            for worker in workers:
                rig.stop(worker)
                rig.wait_for_calls(rig.start(worker.instance, lane=None), 50)
        figures, times = costs(rig), defaultdict(list)
        for ending in rig.endings:
            times[ending.partition].append(ending.committed_at)
        gaps = [later - earlier for each in times.values() for earlier, later in pairwise(each) if later > began]
        return {"workers": len(workers), "longest_gap_seconds": round(max(gaps), 2), **figures}


def run(broker: str | None = None, runs: int = 5) -> dict:
    with contextlib.ExitStack() as stack:
        broker = broker or stack.enter_context(DevBroker(java_options=FULL_SPEED)).bootstrap
        killed, rolled = kill_and_restart(broker, runs), rolling_restart(broker)
    met = killed["seconds"] <= TARGET_SECONDS and not rolled["uncertain"] and not rolled["repeated"]
    return {"kill": killed, "rolling_restart": rolled, "target_met": met}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--broker", metavar="HOST:PORT", help="by default, a new one")
    parser.add_argument("--runs", type=int, default=5, help="how many kills (default: %(default)s)")
    options = parser.parse_args()
    print(json.dumps(run(options.broker, options.runs), indent=2))


if __name__ == "__main__":
    main()
