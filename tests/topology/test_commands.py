import json

import pytest
from click.testing import CliRunner

from batchgate.cli import main
from tests.support.project import run_cli
from tests.support.waiting import free_port

TOPOLOGY = """
name = "invoices"

[destination]
kind = "http"
url = "https://example.com/batch?key=secret-in-query"
health_url = "https://example.com/${HOOK}"
headers = { X-Anything = "secret-header" }
timeout = "2s"

[heavy]
oauth2 = { token_url = "https://example.com/token", client_id = "me", client_secret = "secret-of-client" }

[classes.bulk]
max_wait = "5s"
deadline = "1s"
signing_secret = "whsec_c2VjcmV0LWtleS1mb3ItdGhlLXRlc3Qtb25seQ=="
timeout = "30s"

[kafka]
"bootstrap.servers" = "127.0.0.1:1"
"sasl.password" = "secret-password"
"""


@pytest.fixture
def check(tmp_path):
    def check(text, *options):
        (tmp_path / "t.toml").write_text(text)
        return CliRunner().invoke(main, ["check", str(tmp_path / "t.toml"), *options], env={"HOOK": "secret-path"})

    return check


def test_check_reports_each_class_in_each_lane(check):
    report = json.loads(check(TOPOLOGY, "--json").stdout)
    light, heavy = report["lanes"]["light"], report["lanes"]["heavy"]
    assert [light[name]["batch"]["max_wait"] for name in ("default", "bulk")] == [0.05, 5]
    assert [light[name]["destination"]["timeout"] for name in ("default", "bulk")] == [2, 30]
    assert (heavy["bulk"]["batch"]["max_items"], heavy["bulk"]["destination"]["timeout"]) == (1, 300)
    assert len(report["warnings"]) == 1


@pytest.mark.parametrize("options", [(), ("--json",)])
def test_check_shows_no_secret(check, options):
    result = check(TOPOLOGY, *options)
    assert result.exit_code == 0
    assert "https://example.com/${HOOK}" in result.output
    assert "secret-" not in result.output
    assert "whsec_" not in result.output


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('"sasl.usernme" = "me"', "unknown key `sasl.usernme`. Did you mean `sasl.username`?"),
        ('"security.protocol" = "tls"', '[kafka] security.protocol: Invalid value "tls"'),
        ('[classes.a]\nkind = "python"\nhandler = "no_such_module:handle"', "no_such_module"),
    ],
)
def test_check_finds_what_only_the_clients_know(check, setting, message):
    result = check(TOPOLOGY + setting)
    assert result.exit_code == 2
    assert message in result.stderr


def test_topics_creates_what_it_planned_without_the_destinations_secret(project, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    p = project('[destination]\nkind = "http"\nurl = "http://127.0.0.1:1/"\ntoken = "${TOKEN}"', create=False)
    monkeypatch.delenv("TOKEN")
    planned = json.loads(p.cli("topics", "--plan", "--json").stdout)["topics"]
    assert [line.split()[:2] for line in p.cli("topics").stdout.splitlines()] == [
        ["created", topic["name"]] for topic in planned
    ]


def test_an_unreachable_broker_is_named_without_a_traceback(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    (tmp_path / "t.toml").write_text(TOPOLOGY.replace("127.0.0.1:1", address))
    done = run_cli("topics", tmp_path / "t.toml", check=False)
    assert done.returncode == 1
    assert done.stderr.startswith(f"Error: Cannot reach Kafka at {address}.")
    assert done.stderr.count("\n") == 1
