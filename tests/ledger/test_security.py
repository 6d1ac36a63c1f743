import subprocess
from contextlib import closing

import pytest

from batchgate.dev.broker import DevBroker
from batchgate.errors import TopologyError
from batchgate.ledger.security import credentials
from tests.support.ledger import TOPOLOGY, Books, event

PASSWORD = "only-for-tests"


@pytest.fixture
def secure_broker(tmp_path):
    """Asks for a client certificate and a password. One self-signed certificate serves both ends."""
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
    subprocess.run(f"{request} {files}".split(), cwd=tmp_path, check=True, capture_output=True)
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    (tmp_path / "keystore.pem").write_text(key.read_text() + certificate.read_text())
    login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_ledger="{PASSWORD}";'
    properties = {
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.secure.plain.sasl.jaas.config": login,
        "listener.name.secure.ssl.client.auth": "required",
        **{"ssl.keystore.type": "PEM", "ssl.keystore.location": tmp_path / "keystore.pem"},
        **{"ssl.truststore.type": "PEM", "ssl.truststore.location": certificate},
    }
    kafka = {
        **{"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN"},
        **{"sasl.username": "ledger", "sasl.password": PASSWORD},
        **{"ssl.ca.location": str(certificate), "ssl.certificate.location": str(certificate)},
        "ssl.key.pem": key.read_text(),
    }
    with DevBroker(properties=properties, listeners={"SECURE": "SASL_SSL"}) as broker:
        yield {"broker": broker.address("SECURE"), "kafka": kafka}


@pytest.mark.timeout(600)
def test_the_ledger_counts_over_mutual_tls_with_a_password(secure_broker, project):
    with closing(Books(project(TOPOLOGY, **secure_broker))) as books:
        books.write([event(succeeded=3)])
        instance = books.start()
        assert instance.wait_for(3)["outcomes"] == 3
        assert PASSWORD not in instance.process.output()


def test_the_brokers_name_is_checked_unless_the_topology_says_otherwise():
    tls = {"security.protocol": "ssl"}
    assert credentials(tls).context.check_hostname
    assert not credentials(tls | {"ssl.endpoint.identification.algorithm": "none"}).context.check_hostname
    scram = credentials({"security.protocol": "sasl_plaintext", "sasl.mechanisms": "SCRAM-SHA-512"})
    assert (scram.protocol.value, scram.mechanism.value) == ("SASL_PLAINTEXT", "SCRAM-SHA-512")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"security.protocol": "sasl_ssl", "sasl.mechanism": "OAUTHBEARER"}, "cannot log in with OAUTHBEARER"),
        ({"security.protocol": "ssl", "ssl.keystore.location": "a.p12"}, "not a keystore"),
        ({"security.protocol": "ssl", "ssl.ca.pem": "nonsense"}, "cannot be loaded"),
    ],
)
def test_settings_that_cannot_be_carried_over_are_refused(settings, words):
    with pytest.raises(TopologyError, match=words):
        credentials(settings)
