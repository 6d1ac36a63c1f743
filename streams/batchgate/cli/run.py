"""`batchgate run`."""

import os
import re
import secrets
import signal
import sys
from pathlib import Path
from queue import SimpleQueue
from threading import Event, Thread

import click

from batchgate.cli._options import Address, topology_argument
from batchgate.errors import BatchgateError
from batchgate.kafka.connection import Unreachable
from batchgate.kafka.garbage import Collector
from batchgate.kafka.lanes import REFUSED, HeavyLane, answer_parent
from batchgate.kafka.shell import log
from batchgate.kafka.topics import verify_topics
from batchgate.kafka.worker import Worker
from batchgate.observe.logs import configure_logs
from batchgate.observe.server import serve
from batchgate.records.status import Lane
from batchgate.topology.load import load_topology
from batchgate.topology.policy import lane_policy
from batchgate.topology.schema import Topology


def _check_instance(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is not None and not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", name):
        raise click.BadParameter("use up to 200 letters, digits, dots, hyphens and underscores")
    return name


@click.command()
@topology_argument
@click.option("--lane", type=click.Choice(["light", "heavy"]), help="Run only this lane. By default, both.")
@click.option(
    "--instance",
    metavar="NAME",
    callback=_check_instance,
    help="The worker's stable identity. A successor with the same name takes over at once after a crash.",
)
@click.option("--http", type=Address(), help="Serve /metrics, /healthz and /readyz here.")
@click.option(
    "--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info", show_default=True
)
@click.option("--wait-for-broker", is_flag=True, help="At start-up, keep trying a broker that cannot be reached.")
@click.option("--observed", is_flag=True, hidden=True)
@click.option("--parent", type=int, hidden=True)
def command(
    topology_file: Path,
    lane: Lane | None,
    instance: str | None,
    http: tuple[str, int] | None,
    log_level: str,
    wait_for_broker: bool,
    observed: bool,
    parent: int | None,
) -> None:
    """Runs a worker.

    Start as many as you like: they share the partitions. SIGTERM and Ctrl-C let the calls under way finish.
    """
    configure_logs(log_level, lane=lane or "light")
    if parent is not None:
        # The light lane gets a busy core first. This holds only for threads that start later.
        os.nice(5)
    try:
        topology = load_topology(topology_file)
        worker = Worker(lane_policy(topology, lane or "light"), instance, observed=observed or http is not None)
        passed_on = [str(topology_file), "--log-level", log_level]
        # With a name that lasts as long as its parent, a heavy lane that is started again takes over at once.
        passed_on += ["--instance", instance or secrets.token_hex(6), *(["--observed"] if http else [])]
        heavy = HeavyLane(passed_on, worker) if lane is None else None
        stopping = _stop_on_signals(worker, heavy)
        if parent is not None:
            answer_parent(parent, worker)
        if http is not None:
            serve(http, [worker] if heavy is None else [worker, heavy])
        # A child's parent has looked already, and a broker that is away while the child restarts must not end both.
        if parent is None:
            _verify(topology, stopping, patient=wait_for_broker)
        if lane != "heavy":
            # A thread back from the network waits this long for the interpreter, at every step of a transaction.
            sys.setswitchinterval(0.001)
        if not stopping.is_set():
            _run(worker, heavy)
    except BatchgateError as problem:
        if parent is None:
            click.echo(f"Error: {problem}", err=True)
        else:
            log.error("heavy_lane_failed", detail=str(problem))
        _exit(problem.exit_status if parent is None else REFUSED)
    _exit(0)


def _verify(topology: Topology, stopping: Event, *, patient: bool) -> None:
    while not stopping.is_set():
        try:
            verify_topics(topology)
            return
        except Unreachable as problem:
            if not patient:
                raise
            log.warning("broker_unreachable", detail=str(problem))


def _stop_on_signals(worker: Worker, heavy: HeavyLane | None) -> Event:
    stopping = Event()
    signals: SimpleQueue[int] = SimpleQueue()

    def stop() -> None:
        signals.get()
        stopping.set()
        worker.stop()
        if heavy is not None:
            heavy.stop()

    Thread(target=stop, name="signals", daemon=True).start()
    for number in (signal.SIGTERM, signal.SIGINT):
        # A second signal can interrupt the first one's handler, which therefore must take no lock.
        signal.signal(number, lambda received, _: signals.put(received))
    return stopping


def _run(worker: Worker, heavy: HeavyLane | None) -> None:
    Collector.take_over()
    if heavy is None:
        worker.run()
        return
    heavy.start()
    try:
        worker.run()
    finally:
        heavy.stop()
        heavy.wait()
    if heavy.failed:
        raise BatchgateError("The heavy lane has stopped. Its last log line says why.")


def _exit(status: int) -> None:
    """A handler that hangs, or a client whose broker is away, would hold up an ordinary exit for ever."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
