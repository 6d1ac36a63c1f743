"""First contact with the cluster, which fails quickly and says why."""

import time

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from batchgate.errors import BatchgateError
from batchgate.kafka import clients
from batchgate.topology.names import Names
from batchgate.topology.schema import Topology

REQUEST_TIMEOUT = 60.0
_SILENCE_LIMIT = 20.0
# A name with several addresses is refused on one and answers on the next.
_REFUSAL_LIMIT = 2.0


class Unreachable(BatchgateError):
    """No broker has answered. One may later."""


def connect(topology: Topology) -> AdminClient:
    """An admin client that has had an answer from the cluster."""
    errors: dict[int, str] = {}

    def note(error: KafkaError) -> None:
        errors[error.code()] = error.str()

    admin = clients.admin(topology, {"error_cb": note, "log_level": 0, "allow.auto.create.topics": False})
    timeout = 0.25
    give_up = time.monotonic() + _SILENCE_LIMIT
    while KafkaError._AUTHENTICATION not in errors and (left := give_up - time.monotonic()) > 0:
        try:
            # Not one of the calls that return a future: a client that is dropped with one pending hangs the process.
            admin.list_topics(Names.of(topology).items, timeout=min(timeout, left))
        except KafkaException:
            admin.poll(0)
        else:
            return admin
        timeout *= 2
        if errors.pop(KafkaError._ALL_BROKERS_DOWN, None):
            give_up = min(give_up, time.monotonic() + _REFUSAL_LIMIT)
    where = topology.kafka.get("bootstrap.servers")
    if refusal := errors.get(KafkaError._AUTHENTICATION):
        raise BatchgateError(f"Kafka at {where} refused the credentials. Check the sasl keys in [kafka]. ({refusal})")
    cause = errors.get(KafkaError._SSL) or next(iter(errors.values()), "it does not answer")
    raise Unreachable(
        f'Cannot reach Kafka at {where}. Check "bootstrap.servers" and the security settings in [kafka], '
        f"or start a local broker with `batchgate dev`. ({cause})"
    )
