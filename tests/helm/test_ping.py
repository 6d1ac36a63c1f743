import json

import pytest

from tests.support.endpoint import Endpoint


@pytest.fixture
def endpoint():
    with Endpoint() as endpoint:
        yield endpoint


def tables(endpoint, source=""):
    return f'[destination]\nkind = "http"\nurl = "{endpoint.url}"\n[source]\npartitions = 2\n{source}\n'


def ping_a_new_worker(app, *arguments):
    """Gives ping's last line and the worker. Ping starts first, so that it usually hears the very first status."""
    ping = app.start("ping", "--lane", "light", "--timeout", "200s", *arguments)
    worker = app.start("run", "--lane", "light", "--instance", "a")
    assert ping.wait(280) == 0
    return ping.output().splitlines()[-1], worker


@pytest.mark.parametrize("source", ["", 'format = "avro"'])
def test_ping_gets_an_outcome_without_a_call(project, endpoint, source):
    report = json.loads(ping_a_new_worker(project(tables(endpoint, source)), "--json")[0])
    assert report["lanes"] == [{"lane": "light", "workers": ["a"], "silent_partitions": [], "paused": []}]
    assert report["item"]["status"] == "expired"
    assert not endpoint.calls


@pytest.mark.parametrize("own", ["topic", "fields"])
def test_ping_sends_no_item_to_a_source_of_the_users_own(project, endpoint, own):
    orders = project(tables(endpoint)).names.items
    app = project(tables(endpoint, f'topic = "{orders}"' if own == "topic" else '[source.fields]\nid = "number"'))
    assert ping_a_new_worker(app)[0].startswith("item: not sent, because")
    assert app.read(app.names.items) == []


def test_ping_fails_when_the_workers_have_gone_whatever_they_left_behind(project, endpoint):
    app = project(tables(endpoint))
    _, worker = ping_a_new_worker(app, "--no-item")
    worker.stop()
    done = app.cli("ping", "--json", "--timeout", "1s", check=False)
    assert done.returncode == 1
    assert [lane["silent_partitions"] for lane in json.loads(done.stdout)["lanes"]] == [[0, 1], [0, 1]]
    assert app.read(app.names.items) == []
