"""Runs workloads on a real broker, and prints batchgate beside its baselines."""

import argparse
from importlib import import_module
from pathlib import Path

from msgspec import json

from bench import capacity, commands, engine, fidelity, lanes, latency, sweep, traces, wide
from bench.rig import Rig, summarise


def _whole(module, *arguments):
    """For a workload that repeats itself and gives its own summary."""
    return lambda rig, _: import_module(f"bench.{module}").run(*(each(rig) for each in arguments))


WORKLOADS = {
    "engine": engine.engine,
    "saturate": capacity.saturate,
    "lanes": lanes.lanes,
    "neighbour": latency.neighbour,
    "brownout": capacity.brownout,
    "sweep": sweep.sweep,
    "value": traces.value,
    "embed": _whole("embed", lambda _: traces.trace_files()),
    "idle": latency.idle,
    "recover": _whole("recover", lambda rig: rig.broker),
    "growth": engine.growth,
    "features": wide.features,
    "destinations": wide.destinations,
    "commands": commands.commands,
    "traces": traces.traces,
    "client": _whole("client", lambda rig: rig.broker),
    "decision": _whole("decision"),
    "fidelity": fidelity.fidelity,
}


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", choices=WORKLOADS, metavar="NAME", help=f"any of: {', '.join(WORKLOADS)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="also write each workload's figures there as JSON")
    options = parser.parse_args()
    with Rig() as rig:
        for name in options.names or WORKLOADS:
            print(f"== {name}", flush=True)
            result = WORKLOADS[name](rig, options.repeats)
            if isinstance(result, list):
                result = summarise(result)
                for figure, spread in result.items():
                    print(f"{figure:60}{spread['median']:12,.2f}  ({spread['min']:,.2f} to {spread['max']:,.2f})")
            else:
                print(json.format(json.encode(result)).decode())
            if options.save:
                (options.save / f"{name}.json").write_bytes(json.encode(result))


main()
