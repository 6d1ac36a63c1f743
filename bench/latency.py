"""`idle` and `neighbour`: how long an item takes from being published to its outcome."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median

from bench.destination import Shape
from bench.rig import NO_OP, Stopwatch, http, percentile, preload, require_audit
from tests.support.waiting import wait_until

QUIET = [f"quiet-{number}".encode() for number in range(20)]
FIFO = '[schedule]\npolicy = "fifo"\n'
FLOOD = 400_000
CATCH_UP = 4


def _trickle(watch, seconds, delay=0.0):
    """Ten items a second. Returns their p99 in milliseconds."""
    watch.play((delay + n / 10, QUIET[n % len(QUIET)], {"id": f"q{n}", "payload": {}}) for n in range(10 * seconds))
    watch.wait()
    return 1000 * percentile(watch.latencies.values(), 0.99)


def _idle_once(rig):
    """The contenders run at once, so that they meet the same noise. Their items take turns."""
    with ExitStack() as stack:
        watches = {}
        for name, idempotent in (("batchgate", "false"), ("batchgate_idempotent", "true")):
            project = stack.enter_context(rig.project(f'{NO_OP}idempotent = {idempotent}\n[batch]\nmax_wait = "5ms"'))
            project.start("run")
            stack.callback(require_audit, project)
            watches[name] = stack.enter_context(Stopwatch(project))
        source = stack.enter_context(rig.project(NO_OP))
        _, topic = stack.enter_context(rig.peer("bare_copy", source))
        watches["bare_copy"] = stack.enter_context(Stopwatch(source, topic))
        for watch in watches.values():
            watch.warm_up(QUIET)
        with ThreadPoolExecutor() as pool:
            runs = [pool.submit(_trickle, watch, 30, turn / 30) for turn, watch in enumerate(watches.values())]
            figures = {f"{name} p99_ms": run.result() for name, run in zip(watches, runs, strict=True)}
        figures |= {f"{name} p50_ms": 1000 * median(watch.latencies.values()) for name, watch in watches.items()}
    allowance = 2 * figures["bare_copy p99_ms"] + 5
    return figures | {f"{name} over_allowance": figures[f"{name} p99_ms"] / allowance for name in list(watches)[:2]}


def idle(rig, repeats):
    return [_idle_once(rig) for _ in range(repeats)]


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
