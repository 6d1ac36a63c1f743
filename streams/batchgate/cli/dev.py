"""`batchgate dev`."""

import contextlib

import click

from batchgate.dev.process import interrupt_on_termination
from batchgate.errors import BatchgateError
lazy from batchgate.dev.broker import FULL_SPEED, DevBroker
lazy from batchgate.dev.runtime import KAFKA_VERSION, cached_jars


@click.command("dev")
@click.option("--port", type=click.IntRange(1, 65535), default=9092, show_default=True, help="The port on 127.0.0.1.")
def command(port: int) -> None:
    """Runs a throwaway single-node Apache Kafka.

    It runs until Ctrl-C or SIGTERM, and its data is then deleted. It needs Java 17 or later, or the `java` extra.
    The first run downloads Kafka with Maven.
    """
    interrupt_on_termination()
    click.echo(f"{'Starting' if cached_jars() else 'Downloading and starting'} Apache Kafka {KAFKA_VERSION}", err=True)
    with contextlib.suppress(KeyboardInterrupt), DevBroker(port, java_options=FULL_SPEED) as broker:
        click.echo(f"Kafka is ready at {broker.bootstrap}. Ctrl-C stops it and deletes its data.")
        assert broker.process is not None
        broker.process.wait()
        raise BatchgateError(f"Kafka stopped by itself:\n{broker.process.output()[-2000:]}")
