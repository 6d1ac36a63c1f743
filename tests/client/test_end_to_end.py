"""The shipped examples and the manual's code, through real workers."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from batchgate import Client
from tests.support.endpoint import Endpoint
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]


def example(name, url, **source):
    """The file without its name and broker, and with this URL and these `[source]` keys."""
    text = (ROOT / "topologies" / name).read_text()
    text = re.sub(r'^(name = |topic = |\[kafka]|"bootstrap.servers").*', "", text, flags=re.MULTILINE)
    text = re.sub(r"^url = .*", f'url = "{url}"', text, flags=re.MULTILINE)
    table = "[source]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in source.items())
    return text.replace("[source]\n", table) if "[source]\n" in text else text + table


def plain(endpoint, more=""):
    return f'[destination]\nkind = "http"\nurl = "{endpoint.url}"\n[source]\npartitions = 2\n{more}'


@pytest.fixture
def endpoint():
    with Endpoint() as running:
        yield running


def test_another_applications_topic_runs_with_a_topology_and_no_code(project, endpoint):
    shop = project(plain(endpoint))
    small = {"type": "order.paid", "order": {"number": 1, "ship_by": "2999-01-05 17:00", "total": 20}}
    large = {"type": "order.paid", "order": {"number": 2, "ship_by": "2001-01-05 17:00", "total": 1250.5}}
    for event in (small, {"type": "page.viewed"}, large, {"type": "order.paid"}, small):
        shop.produce("acme", event, headers=[("x-region", b"eu")])
    shop.produce(None, {"type": "heartbeat"})
    shop.flush()
    p = project(example("existing-topic.toml", endpoint.url, topic=shop.names.items))
    p.start("run", "--lane", "light")
    outcomes = sorted(p.outcomes(at_least=6), key=lambda outcome: (not outcome["tenant"], outcome["source"]["offset"]))
    assert [(outcome["id"], outcome["status"]) for outcome in outcomes] == [
        ("1", "succeeded"),
        (None, "filtered"),
        ("2", "succeeded"),
        (None, "rejected"),
        ("1", "duplicate"),
        (None, "filtered"),
    ]
    late = outcomes[2]
    assert (late["class"], late["deadline_met"], late["payload"]) == ("valuable", False, {"order": {"total": 1250.5}})
    assert {effect.id: effect.payload for effect in endpoint.effects} == {"1": small, "2": large}
    assert {call.json["scope"] for call in endpoint.calls} == {"eu"}
    assert [json.loads(letter.value()) for letter in p.read(p.names.dead)] == [{"type": "order.paid"}]
    p.cli("audit")


def test_the_successes_of_one_topology_feed_the_next(project, endpoint):
    with Endpoint() as analysis:
        analysis.script = lambda call: call.apply(**{"7": {"status": "failed", "error": "No."}})
        first = project(example("chain-analyse.toml", analysis.url, partitions=2, format="avro"))
        second = project(example("chain-apply.toml", endpoint.url, topic=first.names.outcomes, format="avro"))
        with Client(first.path) as client:
            for number in range(30):
                client.send("acme", str(number), {"account": number, "text": "not carried"})
        for p in (first, second):
            p.start("run", "--lane", "light")
        wait_until(lambda: len(second.read(second.names.outcomes)) == 30, "the second topology's outcomes", 180)
    assert {effect.id: effect.payload for effect in endpoint.effects} == {
        str(number): {"status": "succeeded", "result": {"echo": str(number)}, "payload": {"account": number}}
        for number in range(30)
        if number != 7
    }
    assert len(endpoint.effects) == 29
    second.cli("audit")


def test_the_manuals_examples_run(project, endpoint):
    p = project(plain(endpoint))
    (p.folder / "invoices.toml").write_text(p.path.read_text())
    p.start("run", "--lane", "light")
    printed = [
        subprocess.check_output(
            [sys.executable, "-c", code.replace("timeout=60", "timeout=240")], cwd=p.folder, text=True
        )
        for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "client.md").read_text(), re.DOTALL)
    ]
    assert printed == ["succeeded {'echo': 'doc-17'}\n", "{'succeeded'}\n"]


def test_a_waiting_item_can_be_cancelled(project, endpoint):
    p = project(plain(endpoint))
    p.start("run", "--lane", "light")
    with Client(p.path) as client:
        waiting = client.submit("acme", "a", 1, depends_on=["never sent"])
        client.cancel("acme", "a")
        assert waiting.result(180).status == "cancelled"
    assert endpoint.effects == []
