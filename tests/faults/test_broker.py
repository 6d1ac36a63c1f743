"""A broker of these tests' own, which takes only TLS with a password, and which they restart."""

import subprocess

import pytest

from batchgate.dev.broker import DevBroker
from tests.faults.rig import HEAVY, SAFE

PASSWORD = "correct-horse"

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=broker "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    (folder / "keystore.pem").write_text((folder / "key.pem").read_text() + (folder / "certificate.pem").read_text())
    return folder / "certificate.pem"


@pytest.fixture(scope="module")
def own_broker(certificate):
    properties = {
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.secure.plain.sasl.jaas.config": (
            f'org.apache.kafka.common.security.plain.PlainLoginModule required user_app="{PASSWORD}";'
        ),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificate.with_name("keystore.pem"),
    }
    with DevBroker(properties=properties, listeners={"SECURE": "SASL_SSL"}) as broker:
        yield broker


@pytest.fixture
def secure_rig(make_rig, own_broker, certificate):
    kafka = {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": str(certificate),
        "sasl.mechanism": "PLAIN",
        "sasl.username": "app",
        "sasl.password": PASSWORD,
        "transaction.timeout.ms": 5000,
    }
    return make_rig(broker=own_broker.address("SECURE"), partitions=2, kafka=kafka)


def test_work_over_tls_and_sasl_goes_on_through_a_broker_restart(secure_rig, own_broker):
    rig = secure_rig
    busy, idle = rig.start("a", "light"), rig.start("a", "heavy")
    rig.publish(1, **HEAVY)
    rig.wait_for_all()
    with rig.traffic({}, SAFE):
        rig.wait_for_calls(busy, 5)
        own_broker.stop()
        # A transaction that begins during the outage is the kind from which the client may never return.
        rig.wait(lambda: any(word in idle.output() for word in ("broker_slow", "producer_replaced")), "a stall")
        own_broker.start()
        rig.wait_for_calls(busy, 5)
    rig.publish(1, **SAFE | HEAVY)

    statuses = rig.finish()
    # Only a restart that outlasts the session can cost the worker its partitions.
    assert statuses.keys() == {"succeeded"} or "partitions_lost" in busy.output()
    assert PASSWORD not in busy.output()


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [(PASSWORD, "wrong-horse", "refused the credentials"), ('"ssl.ca.location"', "# ", "certificate verify failed")],
)
def test_a_worker_says_why_it_cannot_log_in(secure_rig, right, wrong, cause):
    path = secure_rig.project.path
    path.write_text(path.read_text().replace(right, wrong))

    output = secure_rig.refusal(secure_rig.start())

    assert cause in output
    assert "horse" not in output
