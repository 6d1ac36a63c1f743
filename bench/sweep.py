"""`sweep`: adaptive size and concurrency, beside the best fixed settings, on three differently shaped destinations.

The simulator tries every pair of settings. Its best two then run on the real broker, and the faster one counts.
"""

import time
from itertools import product

from bench.capacity import first_call, items_between
from bench.destination import Shape
from bench.rig import http, require_audit
from tests.simulation.scene import Scene

SHAPES = {
    "overhead": Shape(slots=8, fixed=0.1, per_item=0.0005),
    "knee": Shape(slots=4, queue=4, fixed=0.03, per_item=0.0005, per_item_squared=0.0001),
    "cliff": Shape(slots=12, fixed=0.04, per_item=0.002, cliff=30),
}
SIZES = (1, 2, 5, 10, 12, 15, 17, 20, 25, 30, 35, 40, 50, 70, 100)
CONCURRENCIES = (2, 4, 6, 8, 12, 16, 32)
ADAPTIVE = "[batch]\nmin_items = 1\nmax_items = 100"
SETTLING = {"adaptive": 12, "fixed": 1}
MEASURED = 5


def _fixed(size, concurrency):
    return f"concurrency = {concurrency}\n[batch]\nmax_items = {size}\n[backpressure]\nadaptive = false"


def _simulated_rate(shape, size, concurrency):
    scene = Scene(
        f"[destination]\n{_fixed(size, concurrency)}",
        latency=lambda request: shape.seconds(len(request.items)),
        slots=shape.slots,
        max_queue=shape.queue,
    )
    scene.send_many(size * 12 * shape.slots)
    began = scene.now
    scene.drain()
    return len(scene.outcomes) / (scene.now - began)


def _real_rate(rig, source, shape, settings, settling):
    with rig.destination(shape) as (port, reshape), rig.project(http(port, settings), source) as project:
        project.start("run")
        start = first_call(reshape) + settling
        time.sleep(start + MEASURED - time.time())
        # What is left of the backlog is only in the way of the audit.
        calls = reshape(Shape(fixed=0, per_item=0, slots=100))
        require_audit(project)
    return items_between(calls, start, start + MEASURED) / MEASURED


def sweep(rig, repeats):
    runs = [{} for _ in range(repeats)]
    with rig.preloaded(100_000) as source:
        for name, shape in SHAPES.items():
            best = sorted(product(SIZES, CONCURRENCIES), key=lambda pair: -_simulated_rate(shape, *pair))[:2]
            for run in runs:
                rates = {pair: _real_rate(rig, source, shape, _fixed(*pair), SETTLING["fixed"]) for pair in best}
                adaptive = _real_rate(rig, source, shape, ADAPTIVE, SETTLING["adaptive"])
                size, concurrency = winner = max(rates, key=rates.get)
                figures = {"best_size": size, "best_concurrency": concurrency, "best_items_per_s": rates[winner]}
                figures["adaptive_over_best"] = adaptive / rates[winner]
                run |= {f"{name} {key}": value for key, value in figures.items()}
    return runs
