"""`batchgate demo`."""

import signal
from contextlib import ExitStack, suppress

import click

from batchgate.cli._output import say
from batchgate.dev.process import interrupt_on_termination
lazy from batchgate.cli.audit import print_audit
lazy from batchgate.demo.stage import Stage
lazy from batchgate.operate.audit import audit


@click.command("demo")
@click.option("--seconds", type=click.IntRange(1, 60), default=18, show_default=True, help="How long traffic flows.")
@click.option("--stay", is_flag=True, help="After the audit, keep everything running until Ctrl-C.")
def command(seconds: int, stay: bool) -> None:
    """Runs a broker, a worker, a sample destination and traffic, and ends with an audit.

    Five tenants share a destination that slows down and recovers. The broker is Apache Kafka where Java is present,
    and otherwise librdkafka's in-process cluster. Everything listens on loopback, and is deleted at the end.
    """
    interrupt_on_termination()
    with ExitStack() as running:
        stage = Stage(running, say)
        stage.play(seconds)
        say()
        report = audit(stage.topology, wait=60)
        print_audit(report)
        if stay:
            say(f"Running until Ctrl-C. Try: batchgate explain {stage.path} acme doc-1")
            with suppress(KeyboardInterrupt):
                signal.pause()
    raise SystemExit(0 if report.ok else 1)
