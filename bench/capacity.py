"""`saturate` and `brownout`: a destination that is the bottleneck."""

import time

import psutil
from msgspec.structs import replace

from bench.destination import Shape
from bench.peers import PYTHON_PEERS
from bench.rig import http, require_audit
from tests.support.waiting import wait_until

WARM_UP, MEASURED = 2, 8


def first_call(reshape):
    wait_until(reshape, "the first call")
    return reshape()[0][0]


def items_between(calls, start, end):
    return sum(items for _, ended_at, items, status in calls if status == 200 and start <= ended_at < end)


def _share_of_capacity(reshape, shape):
    """Slot time spent on items, at the price of full batches. A slow call is the destination's time, and counts."""
    start = first_call(reshape) + WARM_UP
    end = start + MEASURED
    time.sleep(end + 2.2 - time.time())
    useful = sum(
        max(0.0, min(ended, end) - max(began, start))
        * (items / 100 * (shape.fixed + 100 * shape.per_item) / (shape.fixed + items * shape.per_item))
        for began, ended, items, _ in reshape()
    )
    return useful / (MEASURED * shape.slots)


def saturate(rig, repeats):
    shape, runs = Shape(slow_share=0.01), [{} for _ in range(repeats)]
    with rig.preloaded(192_000) as source:
        for run in runs:
            with rig.destination(shape) as (port, reshape), rig.project(http(port), source) as project:
                project.start("run")
                run["batchgate share_of_capacity"] = _share_of_capacity(reshape, shape)
                require_audit(project)
            for peer in PYTHON_PEERS:
                with rig.destination(shape) as (port, reshape), rig.peer(peer, source, port):
                    run[f"{peer} share_of_capacity"] = _share_of_capacity(reshape, shape)
    return runs


def _brown_out(rig, source, *, adaptive):
    healthy = Shape(slots=60, queue=60, fixed=0.095)
    settings = f"concurrency = 60\n[batch]\nmax_items = 10\n[backpressure]\nadaptive = {str(adaptive).lower()}"
    with rig.destination(healthy) as (port, reshape), rig.project(http(port, settings), source) as project:
        worker = psutil.Process(project.start("run").pid)
        began = first_call(reshape)
        time.sleep(began + 5 - time.time())
        reshape(replace(healthy, slots=6, queue=12))
        memory = worker.memory_info().rss
        time.sleep(20)
        growth = worker.memory_info().rss / memory
        reshape(healthy)
        restored = time.time()
        assert require_audit(project).total.statuses.keys() == {"succeeded"}
        calls = reshape()
    usual = items_between(calls, began + 2, began + 5) / 3
    back = (t / 10 for t in range(300) if items_between(calls, restored + t / 10, restored + t / 10 + 1) >= 0.9 * usual)
    return {
        "refused": sum(status != 200 for *_, status in calls),
        "items_in_brownout": items_between(calls, restored - 20, restored),
        "seconds_to_90_percent": next(back, 30.0),
        "memory_growth": growth,
    }


def brownout(rig, repeats):
    runs = []
    with rig.preloaded(85_000) as source:
        for _ in range(repeats):
            ours, fixed = (_brown_out(rig, source, adaptive=adaptive) for adaptive in (True, False))
            run = {f"batchgate {key}": v for key, v in ours.items()} | {f"fixed {key}": v for key, v in fixed.items()}
            runs.append(run | {"times_fewer_refused": fixed["refused"] / max(1, ours["refused"])})
    return runs
