"""First contact with the cluster, which fails quickly and says why."""

import time

from confluent_kafka import KafkaError
from confluent_kafka.admin import AdminClient

from batchgate.errors import BatchgateError
from batchgate.kafka import clients
from batchgate.topology.schema import Topology

REQUEST_TIMEOUT = 60.0
_SILENCE_LIMIT = 20.0
# A name with several addresses is refused on one and answers on the next.
_REFUSAL_LIMIT = 2.0


def connect(topology: Topology) -> AdminClient:
    """An admin client that has had an answer from the cluster."""
    errors: dict[int, str] = {}

    def note(error: KafkaError) -> None:
        errors[error.code()] = error.str()

    admin = clients.admin(topology, {"error_cb": note, "log_level": 0})
    answer = admin.describe_cluster(request_timeout=_SILENCE_LIMIT)
    refused_at = None
    while not answer.done() and KafkaError._AUTHENTICATION not in errors:
        admin.poll(0.005)
        if errors.pop(KafkaError._ALL_BROKERS_DOWN, None):
            refused_at = refused_at or time.monotonic()
        if refused_at and time.monotonic() > refused_at + _REFUSAL_LIMIT:
            break
    if answer.done() and answer.exception() is None:
        return admin
    where = topology.kafka.get("bootstrap.servers")
    if refusal := errors.get(KafkaError._AUTHENTICATION):
        raise BatchgateError(f"Kafka at {where} refused the credentials. Check the sasl keys in [kafka]. ({refusal})")
    cause = errors.get(KafkaError._SSL) or next(iter(errors.values()), f"no answer in {_SILENCE_LIMIT:.0f} s")
    raise BatchgateError(
        f'Cannot reach Kafka at {where}. Check "bootstrap.servers" and the security settings in [kafka], '
        f"or start a local broker with `batchgate dev`. ({cause})"
    )
