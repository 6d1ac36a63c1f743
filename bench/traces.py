"""`traces` and `value`: real arrival times and token counts. Tenants, priorities and deadlines are seeded."""

import csv
import os
import random
import time
from collections import Counter
from datetime import datetime
from functools import partial
from pathlib import Path
from threading import Timer

from msgspec import json
from msgspec.structs import replace

from bench.destination import Shape
from bench.latency import FIFO
from bench.rig import ROOT, Stopwatch, http, require_audit

SECONDS = 15
POLICIES = {
    "batchgate": "",
    "fifo": FIFO,
    # With slack of a few seconds, the urgency term falls by a point for each second: it orders by deadline.
    "earliest_deadline": "[schedule]\nimpact = 0\ncost = 0\nlate = 0\n",
    "strict_priority": "[schedule]\nimpact = 200\nurgency = 0\ncost = 0\nlate = 0\n",
}


def trace_files():
    folder = Path(os.environ.get("BATCHGATE_TRACES") or ROOT.parent / "shared" / "traces")
    files = sorted(folder.glob("*.csv"))
    if not files:
        raise SystemExit("Set BATCHGATE_TRACES to a folder with the Azure LLM inference trace 2023 (see docs).")
    return files


def _requests(files, seconds):
    """Arrival times, compressed to so many seconds, and tokens."""
    requests = []
    for path in files:
        with path.open(newline="", encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file))
        times = [datetime.fromisoformat(row["TIMESTAMP"]).timestamp() for row in rows]
        scale = seconds / (times[-1] - times[0])
        requests += [((at - times[0]) * scale, int(row["ContextTokens"])) for at, row in zip(times, rows, strict=True)]
    return sorted(requests)


def traces(rig, repeats):
    """Both traces through two workers and a destination that slows down for a while."""
    settings = """concurrency = 8
        [batch]
        max_items = 12
        max_bytes = "40KB"
        max_weight = 24000
        [heavy]
        min_weight = 7000
        [backpressure]
        target_latency = "200ms"
    """
    shape, runs = Shape(slots=32, fixed=0.01), []
    for seed in range(repeats):
        chance = random.Random(seed)
        schedule = [
            (
                at,
                f"tenant-{int(chance.paretovariate(1)) % 40}",
                {"id": f"r{n}", "weight": tokens, "payload": "x" * min(2 * tokens, 4000)},
            )
            for n, (at, tokens) in enumerate(_requests(trace_files(), SECONDS))
        ]
        with rig.destination(shape) as (port, reshape), rig.project(http(port, settings)) as project:
            workers = [project.start("run", "--instance", name) for name in "ab"]
            Timer(6, reshape, [replace(shape, fixed=0.4)]).start()
            Timer(9, reshape).start()
            with Stopwatch(project) as watch:
                watch.play(schedule)
                watch.wait()
            report = require_audit(project)
            events = [json.decode(message.value()) for message in project.read(project.names.batches)]
            reasons = Counter(event.get("close_reason") for event in events if event["lane"] == "light")
            logs = [worker.output() for worker in workers]
        run = {
            "records": report.inputs,
            "outcomes": report.outcomes,
            "workers_used": sum("assigned" in log for log in logs),
        }
        run["diverted"] = sum(outcome["lane"] == "heavy" for outcome in watch.outcomes.values())
        run |= {f"closed_by_{reason}": reasons[reason] for reason in ("count", "bytes", "weight", "time")}
        runs.append(run | {event: "".join(logs).count(f'"event": "{event}"') for event in ("paused", "resumed")})
    return runs


def _item(number, tokens, priority, slack):
    deadline = int(1000 * (time.time() + slack))
    return {
        "id": f"r{number}",
        "weight": tokens,
        "priority": priority,
        "deadline": deadline,
        "payload": {"tokens": tokens},
    }


def value(rig, repeats):
    requests = _requests(trace_files()[-1:], SECONDS)
    slots, batch_weight = 8, 16_000
    call_seconds = slots * batch_weight / (sum(tokens for _, tokens in requests) / SECONDS / 1.5)
    shape = Shape(slots=slots, fixed=0.1 * call_seconds, per_item=0, per_weight=0.9 * call_seconds / batch_weight)
    settings = (
        f"concurrency = {slots}\n[batch]\nmax_weight = {batch_weight}\n[cost]\nper_call = 1\nper_weight = 0.001\n"
    )
    runs = []
    for seed in range(repeats):
        chance = random.Random(seed)
        priorities = chance.choices((0, 1, 3, 9), (50, 25, 15, 10), k=len(requests))
        schedule = [
            (at, f"tenant-{chance.randrange(4)}", partial(_item, n, tokens, priorities[n], chance.uniform(0.5, 3)))
            for n, (at, tokens) in enumerate(requests)
        ]
        run = {}
        for name, policy in POLICIES.items():
            with (
                rig.destination(shape) as (port, _),
                rig.project(http(port, settings) + policy) as project,
                Stopwatch(project) as watch,
            ):
                project.start("run")
                watch.warm_up([f"tenant-{number}" for number in range(4)])
                watch.play(schedule)
                watch.wait()
                cost = require_audit(project).total.cost
            on_time = sum(
                1 + priority for n, priority in enumerate(priorities) if watch.outcomes[f"r{n}"]["deadline_met"]
            )
            run[f"{name} value_per_cost"] = on_time / cost
            run[f"{name} longest_lowest_wait_s"] = max(
                watch.latencies[f"r{n}"] for n, p in enumerate(priorities) if not p
            )
        ours = run["batchgate value_per_cost"]
        runs.append(run | {f"over_{name}": ours / run[f"{name} value_per_cost"] for name in list(POLICIES)[1:]})
    return runs
