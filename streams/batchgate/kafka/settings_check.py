"""Asks librdkafka whether it knows each `[kafka]` setting, without contacting a broker."""

from confluent_kafka import KafkaException, Producer

from batchgate.errors import TopologyError
from batchgate.topology.convert import UnknownKey
from batchgate.topology.schema import Topology

_USUAL_KEYS = """
    bootstrap.servers client.id client.rack security.protocol sasl.mechanism sasl.username sasl.password
    sasl.kerberos.service.name sasl.kerberos.principal sasl.kerberos.keytab sasl.oauthbearer.method
    sasl.oauthbearer.client.id sasl.oauthbearer.client.secret sasl.oauthbearer.scope sasl.oauthbearer.token.endpoint.url
    ssl.ca.location ssl.ca.pem ssl.certificate.location ssl.certificate.pem ssl.key.location ssl.key.pem
    ssl.key.password ssl.keystore.location ssl.keystore.password ssl.endpoint.identification.algorithm
    compression.type linger.ms batch.size partitioner group.protocol session.timeout.ms heartbeat.interval.ms
    max.poll.interval.ms transaction.timeout.ms fetch.max.bytes fetch.wait.max.ms socket.timeout.ms debug
"""
_WOULD_CONNECT = ("bootstrap.servers", "metadata.broker.list", "test.mock.", "debug")


def check_kafka_settings(topology: Topology) -> None:
    for key, value in topology.kafka.items():
        if key.startswith(_WOULD_CONNECT):
            continue
        try:
            Producer({"log_level": 0, key: value})
        except KafkaException as problem:
            cause = problem.args[0].str()
            if cause.startswith("No such configuration property"):
                raise UnknownKey(key, _USUAL_KEYS.split(), "[kafka]") from None
            # One setting alone may lack its companions, which only shows when the client is created.
            if not cause.startswith("Failed to create"):
                raise TopologyError(f"[kafka] {key}: {cause}") from None
        except TypeError, ValueError:
            raise TopologyError(f"[kafka] {key}: cannot be set from a topology") from None
