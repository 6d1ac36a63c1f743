"""`batchgate ledger`"""

import logging
import os
import socket
from pathlib import Path

import click
from confluent_kafka import KafkaException

from batchgate.cli._options import Address, topology_argument
from batchgate.errors import BatchgateError, TopologyError
from batchgate.kafka.connection import connect
from batchgate.ledger import topic
from batchgate.ledger.access import TOKEN_VARIABLE, check_token
from batchgate.observe.logs import configure_logs
from batchgate.topology.load import load_topology


@click.command("ledger")
@topology_argument
@click.option("--http", "address", type=Address(), default="127.0.0.1:8066", show_default=True, help="Where to serve.")
@click.option("--instance", default=socket.gethostname, help="Names this instance to the broker. Default: the host.")
@click.option("--rebuild", is_flag=True, help="Erase the totals first, and count the batches topic again.")
@click.option("--discard-history", is_flag=True, help="Rebuild even though the oldest events are gone.")
def command(topology_file: Path, address: tuple[str, int], instance: str, rebuild: bool, discard_history: bool) -> None:
    """Keeps per-tenant totals, and serves their API and page.

    Anywhere but on loopback it needs a token, in the environment variable BATCHGATE_LEDGER_TOKEN.
    """
    if discard_history and not rebuild:
        raise click.UsageError("--discard-history goes with --rebuild")
    try:
        from batchgate.ledger.service import Service
        from batchgate.ledger.workarounds import run_and_exit
    except ModuleNotFoundError as missing:
        raise TopologyError(
            f'The ledger needs {missing.name}. Install it with: pip install "batchgate[ledger]"'
        ) from None

    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    check_token(address[0], token)
    topology = load_topology(topology_file, destination=False)
    configure_logs("warning")
    # Faust warns of each topic that it is told not to create.
    logging.getLogger("faust").setLevel(logging.ERROR)

    def announce(port: int) -> None:
        host = f"[{address[0]}]" if ":" in address[0] else address[0]
        click.echo(f"The ledger of {topology.name} is at http://{host}:{port}/")

    admin = connect(topology)
    try:
        events = topic.describe_events(admin, topology)
        if rebuild:
            topic.erase(admin, topology, events, discard_history=discard_history)
        service = Service(topology, admin, events, instance)
    except KafkaException as problem:
        raise BatchgateError(f"Kafka refused the ledger: {problem.args[0].str()}") from None
    run_and_exit(service.run(address, token, announce))
