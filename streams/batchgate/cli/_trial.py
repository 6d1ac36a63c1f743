"""The options from which `simulate` and `tune` build a trial."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from msgspec import structs

from batchgate.cli._files import reading_options
from batchgate.cli._options import with_options
from batchgate.cli._output import say
from batchgate.cli._tools import Seconds
from batchgate.files.rows import read_lines
from batchgate.operate.deployment import Progress, connect
from batchgate.operate.item_files import CsvOptions
from batchgate.topology.load import load_topology
from batchgate.topology.schema import Topology
from batchgate.trial import traffic
from batchgate.trial.model import Model, fit, recent_calls
from batchgate.trial.report import Setup
from batchgate.trial.run import Trial
from batchgate.trial.trace import COLUMNS, TIME_UNITS, TraceOptions, read_trace
from batchgate.trial.wording import setup_lines


class Amount(click.FloatRange):
    """click lets NaN through a range."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return number if number == number else self.fail("it must be a number", param, ctx)


def _columns(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    chosen = {role: name for role, _, name in (pair.partition("=") for pair in pairs)}
    if not chosen.keys() <= COLUMNS.keys() or not all(chosen.values()):
        raise click.BadParameter(f"it must be ROLE=NAME, with one of the roles {', '.join(COLUMNS)}")
    return chosen


_ITEMS = click.IntRange(1, traffic.MAX_ITEMS)
_POSITIVE = Amount(1e-6, 1e9)
_TRAFFIC = [
    click.argument("trace", type=click.File("rb"), required=False),
    click.option("--sample", type=_ITEMS, metavar="N", help="Use the latest N records of the live source topic."),
    click.option("--rate", type=_POSITIVE, metavar="N", help="Generated traffic: items a second.  [default: 200]"),
    click.option("--duration", type=Seconds(), help="Generated traffic: how long it lasts.  [default: 60s]"),
    click.option("--weight", type=_POSITIVE, metavar="N", help="Generated traffic: the mean weight."),
    click.option(
        "--tenants",
        type=click.IntRange(1, 100_000),
        metavar="N",
        help="Tenants to make up.  [default: 8, or 1 for a trace]",
    ),
    click.option(
        "--bytes",
        "size",
        type=click.IntRange(2, 2**23),
        metavar="N",
        default=traffic.USUAL_BYTES,
        help="The size of a payload whose size is not given.  [default: 200]",
    ),
    click.option(
        "--deadline", "slack", type=Seconds(), help="The deadline of items that have none, from their arrival."
    ),
    click.option("--speed", type=_POSITIVE, metavar="X", default=1.0, help="Make the items arrive X times as fast."),
    click.option("--limit", type=_ITEMS, metavar="N", help="Use only the first N items."),
    click.option(
        "--column",
        "columns",
        metavar="ROLE=NAME",
        multiple=True,
        callback=_columns,
        help="Which column of the trace has a role, as in weight=Tokens.",
    ),
    click.option("--time-unit", type=click.Choice(list(TIME_UNITS)), help="Of times that are numbers."),
    reading_options,
]
_DESTINATION = [
    click.option("--fixed", type=Seconds(), help="The destination's time for each call.  [default: 50ms]"),
    click.option(
        "--per-item", type=Seconds(), help="Its further time for each item.  [default: 0.5ms, unless --per-weight]"
    ),
    click.option("--per-weight", type=Seconds(), help="Its further time for each unit of weight."),
    click.option("--jitter", type=Amount(0, 2), metavar="X", help="How much its times vary: 0.2 is about a fifth."),
    click.option(
        "--slots", type=click.IntRange(min=1), metavar="N", help="Calls that it works on at once. Others queue."
    ),
    click.option("--queue", type=click.IntRange(min=0), metavar="N", help="Calls that may queue before it throttles."),
    click.option("--confirms", is_flag=True, help="It can say what became of a call whose reply was lost."),
    click.option("--fit", "fitted", is_flag=True, help="Fit its times to the live topic of batch events."),
    click.option(
        "--workers", type=click.IntRange(1, 100), metavar="N", default=1, help="Workers in each lane.  [default: 1]"
    ),
    click.option(
        "--commit", type=Seconds(), default="10ms", show_default=True, help="The time of a Kafka transaction."
    ),
    click.option("--seed", type=int, default=0, help="The same seed gives the same result."),
]


def trial_options[F: Callable[..., object]](command: F) -> F:
    return with_options(command, [*_TRAFFIC, *_DESTINATION])


def build_trial(
    topology_file: Path, given: dict[str, Any], limit: int, progress: Progress
) -> tuple[Trial, traffic.Traffic]:
    topology = load_topology(topology_file, destination=False)
    load = _traffic(topology, given, given["limit"] or limit, progress)
    model = _model(topology, given, load.notes, progress)
    if given["slack"] is not None:
        for arrival in load.arrivals:
            arrival.slack = given["slack"] if arrival.slack is None else arrival.slack
    shell = {name: given[name] for name in ("workers", "commit", "seed")}
    return Trial(topology=topology, arrivals=load.arrivals, model=model, **shell), load


def _traffic(topology: Topology, given: dict[str, Any], limit: int, progress: Progress) -> traffic.Traffic:
    generated = any(given[name] is not None for name in ("rate", "duration", "weight"))
    if generated + bool(given["trace"]) + bool(given["sample"]) > 1:
        raise click.UsageError("Choose one source of traffic: a trace, --sample, or --rate, --duration and --weight.")
    notes: list[str] = []
    if given["trace"]:
        source = Path(str(given["trace"].name)).name
        csv = CsvOptions(**{name: given[name] for name in ("delimiter", "decimal", "time_format", "zone")})
        shared = {name: given[name] for name in ("columns", "time_unit", "size", "seed")}
        options = TraceOptions(csv=csv, tenants=given["tenants"] or 1, **shared)
        arrivals = read_trace(topology, source, read_lines(given["trace"], given["encoding"]), options, notes)
    elif given["sample"]:
        with connect(topology, progress) as deployment:
            source, arrivals = deployment.names.items, iter(list(traffic.sample(deployment, given["sample"])))
    else:
        source, seconds = "generated traffic", 60.0 if given["duration"] is None else given["duration"]
        shared = {name: given[name] for name in ("weight", "size", "seed")}
        arrivals = traffic.generate(rate=given["rate"] or 200, seconds=seconds, tenants=given["tenants"] or 8, **shared)
    return traffic.gather(source, arrivals, notes, limit=limit, speed=given["speed"])


def _model(topology: Topology, given: dict[str, Any], notes: list[str], progress: Progress) -> Model:
    if given["queue"] is not None and given["slots"] is None:
        raise click.UsageError("--queue needs --slots.")
    model = Model(slots=given["slots"], queue=given["queue"], confirms=given["confirms"])
    stated = {name: given[name] for name in ("fixed", "per_item", "per_weight", "jitter") if given[name] is not None}
    if given["fitted"]:
        with connect(topology, progress) as deployment:
            calls = recent_calls(deployment)
        model = fit(calls, model)
        largest = max(items for items, _, _ in calls)
        notes.append(f"The destination is fitted to {len(calls):,} real calls of up to {largest:,} items.")
    elif "per_weight" in stated:
        model = structs.replace(model, per_item=0.0)
    elif not stated:
        notes.append("The destination's times are made up. State yours with --fixed and --per-item, or use --fit.")
    return structs.replace(model, **stated)


def print_setup(setup: Setup) -> None:
    for name, text in setup_lines(setup):
        say(f"{name:<12} {text}")
    say()
