"""`lanes`: light items beside files that take CPU time, against one queue with as many processes.

A worker is two processes, one for each lane. So one worker meets a queue with two, and two meet a queue with four.
"""

import os
import sys
import time
from contextlib import ExitStack
from itertools import chain

from batchgate.dev.process import Child
from batchgate.kafka.reading import answers_to
from batchgate.store import open_store
from bench.rig import Stopwatch, percentile, require_audit
from tests.support.waiting import wait_until

SECONDS = 20
FILE_BYTES = (10**4, 10**5, 10**6, 2 * 10**8, 10**7, 10**4, 10**5, 10**6, 10**8, 10**7)
LIGHT_TENANTS = [f"tenant-{number}" for number in range(4)]
TOPOLOGY = """
[destination]
kind = "python"
handler = "bench.handlers:process"
idempotent = true
[store]
url = "store"
[source]
partitions = {}
"""


def _files(rig, project):
    store = open_store(project.topology)
    for number, size in enumerate(FILE_BYTES):
        path = rig.folder / f"file-{number}.txt"
        path.write_bytes((b"x" * 99 + b"\n") * (size // 100))
        ref, size = store.put_file(f"owner-{number}", path)
        path.unlink()
        yield {"id": f"file-{number}", "ref": ref, "size": size}


def _measure(watch, files, partitions):
    """The light items' p99 in milliseconds, and the files' megabytes a second. Both take the partitions in turn."""
    light = (
        (n / 200, LIGHT_TENANTS[n % 4], {"id": f"l{n}", "payload": {"text": "x" * 2000}}, n % partitions)
        for n in range(200 * SECONDS)
    )
    heavy = ((1 + n, f"owner-{n}", item, n % partitions) for n, item in enumerate(files))
    watch.warm_up(LIGHT_TENANTS, partitions)
    watch.play(sorted(chain(light, heavy), key=lambda event: event[0]))
    watch.wait()
    p99 = 1000 * percentile([seconds for name, seconds in watch.latencies.items() if name.startswith("l")], 0.99)
    ends = [watch.published[item["id"]] + watch.latencies[item["id"]] for item in files]
    return p99, sum(FILE_BYTES) / 1e6 / (max(ends) - watch.published["file-0"]) if files else 0.0


def _has_shared_out(project, workers):
    names = [project.names.group(lane) for lane in ("light", "heavy")]
    groups = answers_to(lambda: project.admin.describe_consumer_groups(names))
    members = [member for group in groups.values() for member in group.members]
    return sum(bool(member.assignment.topic_partitions) for member in members) == 2 * workers


def _in_lanes(rig, files, workers):
    with rig.project(TOPOLOGY.format(workers)) as project, Stopwatch(project) as watch:
        for _ in range(workers):
            project.start("run")
        wait_until(lambda: _has_shared_out(project, workers), "every lane to have a partition")
        figures = _measure(watch, files, workers)
        require_audit(project)
        return figures


def _in_one_queue(rig, files, processes):
    with rig.project(TOPOLOGY.format(processes)) as project, Stopwatch(project) as watch, ExitStack() as stack:
        for number in range(processes):
            command = [sys.executable, "-m", "bench.one_queue", project.path, str(number)]
            stack.callback(Child(command, rig.folder / f"fifo-{time.time_ns()}.log", os.environ).stop, patience=0)
        return _measure(watch, files, processes)


def _compare(rig, files, workers):
    (alone, _), (ours, rate) = _in_lanes(rig, [], workers), _in_lanes(rig, files, workers)
    fifo, fifo_rate = _in_one_queue(rig, files, 2 * workers)
    figures = {"alone light_p99_ms": alone, "batchgate light_p99_ms": ours, "fifo light_p99_ms": fifo}
    figures |= {"batchgate heavy_mb_per_s": rate, "fifo heavy_mb_per_s": fifo_rate}
    figures |= {"over_alone": ours / alone, "times_better_than_fifo": fifo / ours, "heavy_over_fifo": rate / fifo_rate}
    return {f"{2 * workers} processes {name}": value for name, value in figures.items()}


def lanes(rig, repeats):
    with rig.project(TOPOLOGY.format(1)) as project:
        files = list(_files(rig, project))
    return [_compare(rig, files, 1) | _compare(rig, files, 2) for _ in range(repeats)]
