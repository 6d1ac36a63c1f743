"""The tools as an operator uses them, beside a real worker and a real endpoint."""

import json
from contextlib import closing, suppress

import pytest
from confluent_kafka import KafkaException, TopicPartition, murmur2

from batchgate.kafka import clients
from batchgate.operate.deployment import connect
from batchgate.operate.redrive import Choice, redrive
from batchgate.operate.status import status
from tests.support.endpoint import Answer, Endpoint
from tests.support.waiting import wait_until

PATIENT = ("--wait", "120s")
FAILED = {"status": "failed", "error": "no"}


@pytest.fixture
def endpoint():
    with Endpoint() as endpoint:
        yield endpoint


@pytest.fixture
def deploy(project, endpoint):
    def deploy(extra=""):
        return project(f'[destination]\nkind = "http"\nurl = "{endpoint.url}"\n[source]\npartitions = 2\n{extra}')

    return deploy


def start(p, lane="light"):
    return p.start("run", "--instance", "a", *(("--lane", lane) if lane else ()))


def send(p, *items, tenant="acme"):
    for item in items:
        p.produce(tenant, {"payload": 1} | ({"id": item} if isinstance(item, str) else item))
    p.flush()


def report(p, command, *arguments):
    return json.loads(p.cli(command, *arguments, "--json").stdout)


def look(p):
    with connect(p.topology) as deployment:
        return status(deployment)


def effects(endpoint):
    return [effect.id for effect in endpoint.effects]


@pytest.mark.parametrize("format", ["json", "avro"])
def test_a_sent_file_is_audited_followed_and_explained(deploy, endpoint, format):
    p = deploy(f'format = "{format}"\n[heavy]\nmin_weight = 8\n[cost]\nper_weight = 0.5\n')
    start(p, lane=None)
    p.cli("send", "-", input="tenant,id,weight,priority,text\nacme,light,1,3,é\nglobex,heavy,9,0,b\n")

    audited = report(p, "audit", *PATIENT)
    assert (audited["inputs"], audited["total"]["weight"], audited["by_tenant"]["globex"]["cost"]) == (2, 10, 4.5)
    assert report(p, "tail", "--to-end", "--id", "heavy")["lane"] == "heavy"
    story = report(p, "explain", "acme", "light")
    assert [outcome["status"] for outcome in story["outcomes"]] == ["succeeded"]
    assert story["batches"][0]["score"]["impact"] == pytest.approx(120)
    assert "closed by" in p.cli("explain", "globex", "heavy").stdout
    assert p.cli("explain", "globex", "light", check=False).returncode == 1
    wait_until(lambda: not any(lane.backlog for lane in look(p).lanes.values()), "both backlogs to be empty")


def test_a_redriven_item_brings_back_what_it_stopped_in_order(deploy, endpoint):
    p = deploy()
    endpoint.script = lambda call: call.apply(first=FAILED, other=FAILED)
    start(p)
    unit = {"unit": "u", "unit_size": 2}
    send(p, {"id": "first", "order_key": "k"}, {"id": "second", "order_key": "k"}, "other")
    send(p, {"id": "member", "depends_on": ["second"]} | unit, {"id": "mate"} | unit)
    p.outcomes(at_least=5)
    assert [(key.order_key, key.cause) for key in look(p).stopped] == [("k", "first")]

    endpoint.script = lambda call: call.apply()
    done = report(p, "redrive", "--id", "first", *PATIENT)

    assert (done["redriven"], done["brought_along"], done["taken_in"]) == (4, 3, True)
    assert report(p, "audit", *PATIENT)["redrives"] == 4
    assert effects(endpoint) == ["first", "second", "member", "mate"]
    assert (
        len({item["idempotency_key"] for call in endpoint.calls for item in call.items if item["id"] == "first"}) == 1
    )
    assert report(p, "redrive", "--id", "first")["redriven"] == 0
    assert look(p).stopped == []
    story = report(p, "explain", "acme", "first")
    assert [(outcome["status"], outcome["redrive"]) for outcome in story["outcomes"]] == [
        ("failed", 0),
        ("succeeded", 1),
    ]
    assert [letter["redriven"] for letter in story["dead_letters"]] == [True]


@pytest.mark.parametrize("format", ["json", "avro"])
def test_a_dead_letter_does_not_overwrite_a_newer_revision_unless_asked_to(deploy, endpoint, format):
    p = deploy(f'format = "{format}"\n')
    endpoint.script = lambda call: call.apply(doc=FAILED, other=FAILED)
    start(p)
    p.cli("send", "-", input="tenant,id,text\nacme,doc,old\nacme,other,only\n")
    p.cli("audit", *PATIENT)
    endpoint.script = lambda call: call.apply()
    p.cli("send", "-", input="tenant,id,text\nacme,doc,new\n")
    p.cli("audit", *PATIENT)

    done = report(p, "redrive", *PATIENT)
    p.cli("audit", *PATIENT)
    assert effects(endpoint) == ["doc", "other"]
    assert (done["redriven"], done["outdated_left"], [row["id"] for row in done["outdated_items"]]) == (1, 1, ["doc"])
    assert "without --outdated: 1" in p.cli("redrive").stdout

    assert report(p, "redrive", "--outdated", *PATIENT)["redriven"] == 1
    p.cli("audit", *PATIENT)
    assert effects(endpoint) == ["doc", "other", "doc"]


def test_a_key_that_is_fed_during_a_redrive_loses_nothing_and_keeps_its_order(deploy, endpoint):
    p = deploy('[batch]\nmax_wait = "1ms"\n')
    endpoint.script = lambda call: call.apply(i0=FAILED)
    start(p)
    send(p, {"id": "i0", "order_key": "k"})
    p.outcomes(at_least=1)
    endpoint.script = lambda call: call.apply()

    sent = ["i0"]

    def feed(activity, _count):
        if len(sent) < 40:
            sent.append(f"i{len(sent)}")
            send(p, {"id": sent[-1], "order_key": "k"})

    with connect(p.topology, feed) as deployment:
        assert redrive(deployment, Choice(ids={"i0"}), wait=120).taken_in

    p.cli("audit", *PATIENT)
    assert effects(endpoint) == sent


def test_a_released_key_goes_on_without_its_dead_letters(deploy, endpoint):
    p = deploy()
    endpoint.script = lambda call: call.apply(first=FAILED)
    start(p)
    # Not murmur2's choice: the command must follow the items.
    partition = 1 - murmur2(b"acme", 2)
    p.produce("acme", {"id": "first", "payload": 1, "order_key": "k"}, partition)
    p.flush()
    p.outcomes(at_least=1)

    assert "is not stopped" in p.cli("release", "acme", "--order-key", "typo", check=False).stderr
    assert report(p, "release", "acme", "--order-key", "k", *PATIENT)["in_effect"]
    p.produce("acme", {"id": "next", "payload": 1, "order_key": "k"}, partition)
    p.flush()
    p.outcomes(at_least=2)
    assert effects(endpoint) == ["next"]


def test_uncertain_items_are_listed_resolved_and_redriven_on_request(deploy, endpoint):
    p = deploy()
    endpoint.script = lambda call: Answer(200, {"results": []})
    start(p)
    send(p, "landed", "lost")
    assert {outcome["status"] for outcome in p.outcomes(at_least=2)} == {"uncertain"}
    endpoint.script = lambda call: call.apply()
    assert {row["id"] for row in report(p, "resolve")["blocked"]} == {"landed", "lost"}
    assert p.cli("resolve", "acme", "landed", "typo", "--applied", check=False).returncode == 1

    assert report(p, "resolve", "acme", "landed", "--applied", *PATIENT)["in_effect"]
    assert [row["id"] for row in report(p, "resolve", "acme", "--all", "--not-applied", *PATIENT)["resolved"]] == [
        "lost"
    ]
    assert look(p).blocked == []
    assert report(p, "redrive")["uncertain_left"] == 2
    p.cli("redrive", "--status", "uncertain")

    assert report(p, "audit", *PATIENT)["total"]["statuses"] == {"uncertain": 2, "duplicate": 1, "succeeded": 1}
    assert effects(endpoint) == ["lost"]


def test_a_held_tenant_waits_and_says_why_while_others_go_on(deploy, endpoint):
    p = deploy()
    assert not report(p, "hold", "acme")["in_effect"]
    start(p)
    wait_until(lambda: look(p).held == ["acme"], "the worker to read the command")
    assert report(p, "hold", "acme", *PATIENT)["in_effect"]
    send(p, "held", {"id": "dependant", "depends_on": ["held"]})
    send(p, "free", tenant="globex")
    p.outcomes(at_least=1)
    wait_until(lambda: look(p).lanes["light"].unfinished == 2, "the worker to read the items")

    light = report(p, "status")["lanes"]["light"]
    assert (light["backlog"], [worker["name"] for worker in light["workers"]]) == (2, ["a"])
    assert light["oldest_seconds"] > 0
    assert "An operator holds the tenant" in p.cli("explain", "acme", "held", *PATIENT).stdout
    (waiting,) = report(p, "explain", "acme", "dependant", *PATIENT)["waiting"]
    assert (waiting["state"], "prerequisite 'held'" in waiting["reasons"][0]) == ("waiting", True)
    assert effects(endpoint) == ["free"]

    p.cli("release", "acme")
    p.cli("audit", *PATIENT)
    assert effects(endpoint) == ["free", "held", "dependant"]


def test_status_says_why_a_lane_is_paused(deploy, endpoint):
    p = deploy()
    endpoint.refuse()
    send(p, "a", "b")
    idle = look(p).lanes["light"]
    assert (idle.workers, idle.unread, idle.exact) == ([], 2, True)
    assert "no worker answered" in p.cli("explain", "acme", "a").stdout

    start(p)
    wait_until(lambda: "breaker" in look(p).lanes["light"].paused, "the pause to be reported")
    assert "the destination is not taking calls" in p.cli("status", "--partitions").stdout


def test_a_backward_reset_waits_for_replay_and_starts_a_generation(deploy, endpoint):
    p = deploy()
    worker = start(p)
    send(p, "kept", "again")
    p.outcomes(at_least=2)
    assert report(p, "replay")["partitions"] == []
    assert worker.stop() == 0
    partition = murmur2(b"acme", 2)

    def reset():
        with closing(clients.consumer(p.topology, {"group.id": p.name})) as consumer, suppress(KafkaException):
            return not consumer.commit(offsets=[TopicPartition(p.names.items, partition, 1)], asynchronous=False)[
                0
            ].error

    wait_until(reset, "the group to be empty")
    start(p)
    assert report(p, "replay", "--dry-run")["repeats"] == 1
    assert look(p).awaiting_replay == [partition]

    assert "Up to 1 finished item will go" in p.cli("replay").stdout
    assert [outcome["generation"] for outcome in p.outcomes(at_least=3)] == [0, 0, 1]
    p.cli("audit", *PATIENT)
    assert effects(endpoint) == ["kept", "again", "again"]
    assert report(p, "replay")["partitions"] == []
