"""`lanes`: light items beside files that take CPU time, against one queue with as many worker processes."""

import os
import sys
import time
from itertools import chain

from batchgate.dev.process import Child
from batchgate.store import open_store
from bench.rig import Stopwatch, percentile, require_audit

SECONDS = 20
FILE_BYTES = (10**4, 10**5, 10**6, 2 * 10**8, 10**7, 10**4, 10**5, 10**6, 10**8, 10**7)
LIGHT_TENANTS = [f"tenant-{number}" for number in range(4)]
TOPOLOGY = """
[destination]
kind = "python"
handler = "bench.handlers:process"
idempotent = true
[source]
partitions = 2
[store]
url = "store"
"""


def _files(rig, project):
    store = open_store(project.topology)
    for number, size in enumerate(FILE_BYTES):
        path = rig.folder / f"file-{number}.txt"
        path.write_bytes((b"x" * 99 + b"\n") * (size // 100))
        ref, size = store.put_file("files", path)
        path.unlink()
        yield {"id": f"file-{number}", "ref": ref, "size": size}


def _measure(watch, files, *, one_queue):
    """The light items' p99 in milliseconds, and the files' megabytes a second."""
    light = (
        (n / 200, LIGHT_TENANTS[n % 4], {"id": f"l{n}", "payload": {"text": "x" * 2000}}) for n in range(200 * SECONDS)
    )
    heavy = ((1 + n, "files", item) for n, item in enumerate(files))
    schedule = sorted(chain(light, heavy), key=lambda event: event[0])
    watch.warm_up(LIGHT_TENANTS)
    watch.play([(*event, n % 2) for n, event in enumerate(schedule)] if one_queue else schedule)
    watch.wait()
    p99 = 1000 * percentile([seconds for name, seconds in watch.latencies.items() if name.startswith("l")], 0.99)
    ends = [watch.published[item["id"]] + watch.latencies[item["id"]] for item in files]
    return p99, sum(FILE_BYTES) / 1e6 / (max(ends) - watch.published["file-0"]) if files else 0.0


def lanes(rig, repeats):
    runs = []
    with rig.project(TOPOLOGY) as project:
        files = list(_files(rig, project))
    for _ in range(repeats):
        figures = {}
        for name, beside in (("alone", []), ("batchgate", files)):
            with rig.project(TOPOLOGY) as project, Stopwatch(project) as watch:
                project.start("run")
                figures[name] = _measure(watch, beside, one_queue=False)
                require_audit(project)
        with rig.project(TOPOLOGY) as project, Stopwatch(project) as watch:
            command = [sys.executable, "-m", "bench.one_queue", project.path]
            workers = [Child([*command, str(n)], rig.folder / f"fifo-{time.time_ns()}.log", os.environ) for n in (0, 1)]
            try:
                figures["fifo"] = _measure(watch, files, one_queue=True)
            finally:
                for worker in workers:
                    worker.stop(patience=0)
        (alone, _), (ours, rate), (fifo, fifo_rate) = figures.values()
        run = {f"{name} light_p99_ms": p99 for name, (p99, _) in figures.items()}
        runs.append(
            run
            | {"over_alone": ours / alone, "times_better_than_fifo": fifo / ours, "heavy_over_fifo": rate / fifo_rate}
        )
    return runs
