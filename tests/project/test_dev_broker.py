import signal
import socket
import sys

from confluent_kafka.admin import AdminClient

from batchgate.dev.broker import DevBroker
from batchgate.dev.ports import is_free
from batchgate.dev.process import Child
from tests.support.project import BATCHGATE, run_cli
from tests.support.waiting import free_port, wait_until

DESTINATION = '[destination]\nkind = "http"\nurl = "http://127.0.0.1:1/"\n[source]\npartitions = 1'


def test_dev_serves_on_its_port_until_sigterm_and_leaves_nothing(tmp_path):
    port, scratch = free_port(), tmp_path / "scratch"
    scratch.mkdir()
    dev = Child(["env", f"TMPDIR={scratch}", *BATCHGATE, "dev", "--port", str(port)], tmp_path / "dev.log")
    try:
        wait_until(lambda: "ready" in dev.output() or dev.poll() is not None, "the broker", timeout=240)
        [broker] = AdminClient({"bootstrap.servers": f"127.0.0.1:{port}"}).list_topics(timeout=90).brokers.values()
    finally:
        status = dev.stop()
    assert (broker.host, broker.port, status) == ("127.0.0.1", port, 0), dev.output()
    assert is_free(port)
    assert list(scratch.iterdir()) == []


def test_dev_names_a_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = run_cli("dev", "--port", port, check=False)
    assert done.returncode == 1
    assert f"Cannot listen on 127.0.0.1:{port}" in done.stderr


def test_a_restarted_broker_keeps_its_records_and_serves_extra_listeners(project):
    with DevBroker(listeners={"OTHER": "PLAINTEXT"}) as broker:
        p = project(DESTINATION, broker=broker.address("OTHER"))
        p.produce("acme", b"kept")
        p.flush()
        broker.stop()
        broker.start()
        assert [message.value() for message in p.read(p.names.items)] == [b"kept"]


def test_a_child_ends_when_its_parent_is_killed(tmp_path):
    port = free_port()
    server = f"import socket, signal; s = socket.create_server(('127.0.0.1', {port})); print('up'); signal.pause()"
    script = f"""
import pathlib, signal, sys
from batchgate.dev.process import Child
child = Child([sys.executable, "-uc", {server!r}], pathlib.Path("log"))
print("started", flush=True)
signal.pause()
"""
    parent = Child([sys.executable, "-c", script], tmp_path / "log", cwd=tmp_path)
    wait_until(lambda: "up" in parent.output() and "started" in parent.output(), "the child")
    assert not is_free(port)
    parent.send_signal(signal.SIGKILL)
    wait_until(lambda: is_free(port), "the child's end")
    assert parent.stop() == -signal.SIGKILL
