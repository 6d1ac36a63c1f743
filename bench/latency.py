"""`idle` and `neighbour`: how long an item takes from being published to its outcome."""

import time

from bench.destination import Shape
from bench.rig import NO_OP, Stopwatch, http, percentile, preload, require_audit
from tests.support.waiting import wait_until

QUIET = [f"quiet-{number}".encode() for number in range(20)]
FIFO = '[schedule]\npolicy = "fifo"\n'
FLOOD = 400_000
CATCH_UP = 4


def _trickle(watch, seconds):
    """Ten items a second. Returns their p99 in milliseconds."""
    watch.play((n / 10, QUIET[n % len(QUIET)], {"id": f"q{n}", "payload": {}}) for n in range(10 * seconds))
    watch.wait()
    return 1000 * percentile(watch.latencies.values(), 0.99)


def idle(rig, repeats):
    runs = []
    for _ in range(repeats):
        with rig.project(f'{NO_OP}[batch]\nmax_wait = "5ms"') as project, Stopwatch(project) as watch:
            project.start("run")
            watch.warm_up(QUIET)
            ours = _trickle(watch, 12)
            require_audit(project)
        with (
            rig.project(NO_OP) as source,
            rig.peer("bare_copy", source) as (_, topic),
            Stopwatch(source, topic) as watch,
        ):
            watch.warm_up(QUIET)
            bare = _trickle(watch, 12)
        runs.append({"batchgate p99_ms": ours, "bare_copy p99_ms": bare, "over_allowance": ours / (2 * bare + 5)})
    return runs


def _beside_flood(rig, flood, settings=""):
    with (
        rig.destination(Shape()) as (port, reshape),
        rig.project(f"{http(port)}{settings}[source]\npartitions = 1") as project,
        Stopwatch(project, tenants=set(QUIET)) as watch,
    ):
        preload(project, flood, tenants=1, prefix="flood")
        project.start("run")
        if flood:
            wait_until(reshape, "the first call")
            time.sleep(CATCH_UP)
        else:
            watch.warm_up(QUIET)
        p99 = _trickle(watch, 15)
        require_audit(project)
        calls = reshape()
    return p99, sum(items for _, _, items, _ in calls) / (calls[-1][1] - calls[0][0])


def neighbour(rig, repeats):
    runs = []
    for _ in range(repeats):
        alone, _ = _beside_flood(rig, 0)
        (ours, goodput), (fifo, fifo_goodput) = _beside_flood(rig, FLOOD), _beside_flood(rig, FLOOD, FIFO)
        figures = {"alone p99_ms": alone, "batchgate p99_ms": ours, "fifo p99_ms": fifo, "over_alone": ours / alone}
        runs.append(figures | {"times_better_than_fifo": fifo / ours, "goodput_over_fifo": goodput / fifo_goodput})
    return runs
