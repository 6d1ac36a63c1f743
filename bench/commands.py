"""`commands`: the seconds that each command takes as a user runs it, on a small and a large topic."""

import time
from contextlib import closing, contextmanager

from msgspec import json

from bench.rig import NO_OP, PAYLOAD, item_id, require_audit
from bench.traces import trace_files
from tests.support.ledger import Books
from tests.support.project import run_cli

SIZES = {"small": 100, "large": 200_000}
TOPOLOGY = NO_OP.replace(":nothing", ":fail_a_tenth")


def _write_files(folder, count):
    """Half of the items in each."""
    payload = json.decode(PAYLOAD)
    with (folder / "items.jsonl").open("wb") as lines, (folder / "items.csv").open("w") as table:
        print("tenant", "id", *payload, sep=",", file=table)
        for number in range(0, count, 2):
            tenant = f"tenant-{number // 2 % 64}"
            lines.write(json.encode({"tenant": tenant, "id": item_id(number), "payload": PAYLOAD}) + b"\n")
            print(tenant, item_id(number + 1), *payload.values(), sep=",", file=table)


@contextmanager
def _timed(figures, name):
    began = time.monotonic()
    yield
    figures[name] = time.monotonic() - began


def _on_a_topic(rig, count):
    figures = {}
    _write_files(rig.folder, count)
    with rig.project(TOPOLOGY) as project, closing(Books(project)) as books:
        for form in ("jsonl", "csv"):
            with _timed(figures, f"send_{form}"):
                project.cli("send", rig.folder / f"items.{form}")
        with _timed(figures, "start_to_first_outcome"):
            project.start("run")
            project.cli("tail", "--from-start", "-n", 1)
        require_audit(project)
        for name, arguments in {
            "tail": ["--to-end"],
            "audit": [],
            "status": [],
            "explain": ["tenant-0", item_id(0)],
            "redrive": [],
        }.items():
            with _timed(figures, name):
                project.cli(name, *arguments)
        with _timed(figures, "ledger"):
            books.start().wait_for(count)
    return figures


def _without_a_broker(rig):
    figures, hour = {}, trace_files()[-1]
    with rig.project(NO_OP) as project:
        for name, arguments in {
            "check": ["check"],
            "simulate_small": ["simulate", hour, "--limit", 100],
            "simulate_an_hour": ["simulate", hour],
            "simulate_an_hour_with_matrix": ["simulate", hour, "--matrix"],
            "tune_an_hour": ["tune", hour, "--p99", "5s"],
        }.items():
            with _timed(figures, name):
                project.cli(*arguments)
    with _timed(figures, "help"):
        run_cli("--help")
    return figures


def commands(rig, repeats):
    return [
        _without_a_broker(rig)
        | {f"{size} {name}": value for size, count in SIZES.items() for name, value in _on_a_topic(rig, count).items()}
        for _ in range(repeats)
    ]
