"""`fidelity`: the simulator beside a real broker, on the same trace, topology and destination."""

from batchgate.files.rows import read_lines
from batchgate.trial.figures import measure
from batchgate.trial.model import Model
from batchgate.trial.run import Trial, play
from batchgate.trial.trace import TraceOptions, read_trace
from batchgate.trial.traffic import from_zero
from bench.destination import Shape
from bench.rig import Rig, Stopwatch, http, percentile, require_audit
from bench.traces import trace_files

ITEMS = 4000
TENANTS = 8
SHAPE = Shape(slots=8, fixed=0.1, per_item=0.0005, per_weight=5e-6)
SETTINGS = 'concurrency = 8\n[batch]\nmax_items = 20\nmax_wait = "100ms"\n'
LOADS = {"steady": 20, "overloaded": 3}
"""The seconds into which the items are compressed. The destination takes about 650 a second."""


def _compare(rig, seconds, seed):
    with rig.destination(SHAPE) as (port, _), rig.project(http(port, SETTINGS)) as project:
        path = trace_files()[-1]
        with path.open("rb") as file:
            options = TraceOptions(tenants=TENANTS, size=20, seed=seed)
            arrivals = list(read_trace(project.topology, path.name, read_lines(file), options, []))[:ITEMS]
        arrivals = from_zero(arrivals, (arrivals[-1].at - arrivals[0].at) / seconds)
        schedule = [
            (
                each.at,
                each.tenant,
                {"id": each.item.id, "weight": each.item.weight, "payload": {"tokens": each.item.weight}},
            )
            for each in arrivals
        ]
        with Stopwatch(project) as watch:
            project.start("run", "--lane", "light")
            watch.warm_up(sorted({each.tenant for each in arrivals}))
            watch.play(schedule)
            watch.wait()
        require_audit(project)
    ended = max(watch.published[name] + latency for name, latency in watch.latencies.items())
    real = {
        "items_per_s": ITEMS / (ended - min(watch.published.values())),
        "p99_ms": 1000 * percentile(watch.latencies.values(), 0.99),
    }
    model = Model(fixed=SHAPE.fixed, per_item=SHAPE.per_item, per_weight=SHAPE.per_weight, slots=SHAPE.slots)
    figures = measure(play(Trial(topology=project.topology, arrivals=arrivals, model=model, seed=seed)))
    return real, {"items_per_s": figures.items_per_second, "p99_ms": 1000 * figures.latency.p99}


def _run(rig, seed):
    figures = {}
    for load, seconds in LOADS.items():
        real, simulated = _compare(rig, seconds, seed)
        for name in real:
            figures[f"{load} real {name}"], figures[f"{load} simulated {name}"] = real[name], simulated[name]
            figures[f"{load} error {name}"] = abs(simulated[name] / real[name] - 1)
    return figures


def fidelity(rig, repeats):
    return [_run(rig, seed) for seed in range(repeats)]


def run() -> dict:
    with Rig() as rig:
        return _run(rig, 0)
