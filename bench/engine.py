"""`engine` and `growth`: preloaded items through a handler that does nothing."""

from bench.peers import PYTHON_PEERS
from bench.rig import NO_OP, require_audit, throughput

ITEMS = 1_000_000
PEER_SECONDS = {"arroyo": 40, "kafka_streams": 40, "bare_copy": 40, "quix": 5, "faust": 5}
"""How long each is timed, unless it finishes sooner. The slow ones do not speed up after 5 s."""


def run_batchgate(rig, source, total, topology=NO_OP):
    with rig.project(topology, source) as project:
        worker = project.start("run", "--instance", "a")
        figures = throughput(source, worker, project.names.outcomes, total)
        assert require_audit(project).total.statuses == {"succeeded": total}
        return figures


def engine(rig, repeats):
    runs = [{} for _ in range(repeats)]
    for form in ("json", "avro"):
        with rig.preloaded(ITEMS, form=form) as source:
            for run in runs:
                results = {}
                # A machine's speed drifts, so the closest rival runs just before batchgate.
                for peer in (*(("kafka_streams", "bare_copy") if form == "json" else ()), *reversed(PYTHON_PEERS)):
                    with rig.peer(peer, source) as (process, topic):
                        results[peer] = throughput(source, process, topic, ITEMS, PEER_SECONDS[peer])
                baselines = {name: figures["items_per_s"] for name, figures in results.items()}
                for name, topology in (("batchgate", NO_OP), ("batchgate_idempotent", f"{NO_OP}idempotent = true")):
                    results[name] = figures = run_batchgate(rig, source, ITEMS, topology)
                    figures["over_fastest_python_peer"] = figures["items_per_s"] / max(map(baselines.get, PYTHON_PEERS))
                    for other in baselines.keys() & {"faust", "kafka_streams", "bare_copy"}:
                        figures[f"over_{other}"] = figures["items_per_s"] / baselines[other]
                run |= {f"{form} {name} {key}": v for name, figures in results.items() for key, v in figures.items()}
    return runs


def growth(rig, repeats):
    cases = {
        "backlog": ({"count": 300_000}, {"count": 3_000_000}),
        "tenants": ({"count": 200_000, "tenants": 10_000}, {"count": 200_000, "tenants": 100_000}),
        "tenants_of_five_items": ({"count": 5 * n, "tenants": n, "in_a_row": 5} for n in (10_000, 100_000)),
        "partitions": ({"count": 600_000, "tenants": 480, "partitions": n} for n in (12, 120)),
    }
    runs = [{} for _ in range(repeats)]
    for name, sizes in cases.items():
        for scale, size in zip(("1x", "10x"), sizes, strict=True):
            with rig.preloaded(**size) as source:
                for run in runs:
                    figures = run_batchgate(rig, source, size["count"])
                    run |= {f"{name} {scale} {key}": value for key, value in figures.items()}
        for run in runs:
            run[f"{name} cpu_ratio"] = run[f"{name} 10x cpu_us"] / run[f"{name} 1x cpu_us"]
    return runs
