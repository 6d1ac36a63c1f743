import asyncio
import json
import subprocess
import sys
from contextlib import aclosing, closing
from datetime import UTC, datetime
from itertools import islice

import pytest
from confluent_kafka.admin import NewTopic
from msgspec import Raw

from batchgate import AsyncClient, BatchgateError, Client, DeliveryFailed, InvalidItem
from batchgate.client.waiters import Waiters
from batchgate.kafka import clients
from batchgate.records.item import Item
from batchgate.store import MAX_INLINE_BYTES, open_store
from tests.client.answering import HTTP, answer, published
from tests.support.waiting import wait_until

TWO = f"{HTTP}[source]\npartitions = 2\n"


@pytest.mark.parametrize("format", ["json", "avro"])
def test_items_arrive_as_they_were_sent(project, format):
    p = project(f'{TWO}format = "{format}"\n[classes.bulk]')
    due = datetime(2027, 1, 5, tzinfo=UTC)
    with Client(p.path) as client:
        client.send("acme", "a", {"text": "é"})
        client.send("acme", "b", None, class_="bulk", deadline=due, depends_on=["a"], headers={"x": "1"})
        client.publish("acme", Item("c", Raw(b" [1] ")))
    entries = published(p, 3)
    assert [entry.item for entry in entries] == [
        Item("a", Raw('{"text":"é"}'.encode())),
        Item("b", Raw(b"null"), class_="bulk", deadline=due, depends_on=("a",)),
        Item("c", Raw(b"[1]")),
    ]
    assert (entries[1].tenant, entries[1].record.headers()) == ("acme", [("x", b"1")])


def test_what_a_worker_would_reject_is_never_published(project):
    p = project(TWO)
    with Client(p.path) as client:
        for cause, arguments, fields in [
            ("tenant", ("", "a", 1), {}),
            ("tenant", (None, "a", 1), {}),
            ("key", ("\ud800", "a", 1), {}),
            ("id", ("acme", 17, 1), {}),
            ("id", ("acme", "x" * 1025, 1), {}),
            ("neither", ("acme", "a"), {}),
            ("cannot be written", ("acme", "a", object()), {}),
            ("not JSON", ("acme", "a", Raw(b"{")), {}),
            ("cannot be written", ("acme", "a", Raw(b'1,"priority":9')), {}),
            ("cannot be written", ("acme", "a", [Raw(b'1],"order_key":"k","x":[')]), {"scope": "s"}),
            ("deadline", ("acme", "a", 1), {"deadline": datetime(2027, 1, 5)}),
            ("depends_on", ("acme", "a", 1), {"depends_on": "b"}),
            ("weight", ("acme", "a", 1), {"weight": float("nan")}),
            ("prority", ("acme", "a", 1), {"prority": 1}),
            ("no class 'vip'", ("acme", "a", 1), {"class_": "vip"}),
            (r"needs a \[store\]", ("acme", "a", "x" * 2**24), {}),
        ]:
            with pytest.raises(InvalidItem, match=cause):
                client.send(*arguments, **fields)
    assert p.read(p.names.items) == []
    with pytest.raises(BatchgateError, match="closed"):
        client.send("acme", "a", 1)


def test_a_missing_topic_is_named_at_once(project):
    with pytest.raises(BatchgateError, match="batchgate topics"):
        Client(project(TWO, create=False).path)


def test_a_record_that_kafka_refuses_is_reported(project):
    p = project(TWO, create=False)
    small = {"max.message.bytes": "1000"}
    topics = [NewTopic(p.names.items, 1, config=small), NewTopic(p.names.outcomes, 1)]
    for creation in p.admin.create_topics(topics).values():
        creation.result()
    wait_for_topics(p, topics)
    with Client(p.path) as client:
        client.send("acme", "a", "x" * 2000)
        with pytest.raises(DeliveryFailed, match=r"1 record: .*too large") as failure:
            client.flush()
        assert json.loads(failure.value.records[0].value)["id"] == "a"
        with pytest.raises(DeliveryFailed):
            client.call("acme", "b", "x" * 2000, timeout=90)
        client.send("acme", "c", "small")
    assert [entry.item.id for entry in published(p, 1)] == ["c"]


def wait_for_topics(p, topics):
    wait_until(lambda: {topic.topic for topic in topics} <= p.admin.list_topics(timeout=90).topics.keys(), "the topics")


def test_a_full_queue_makes_the_sender_wait_and_keeps_the_order(project):
    p = project(TWO, kafka={"queue.buffering.max.messages": 20, "linger.ms": 0})

    async def send_the_rest():
        async with AsyncClient(p.path) as client:
            for number in range(200, 400):
                await client.send("acme", str(number), number)

    with Client(p.path) as client:
        for number in range(200):
            client.send("acme", str(number), number)
    asyncio.run(send_the_rest())
    assert [entry.item.id for entry in published(p, 400)] == [str(number) for number in range(400)]


def test_an_awaited_item_does_not_overtake_those_sent_before_it(project):
    p = project(TWO, kafka={"linger.ms": 2000})
    with Client(p.path) as client:
        client.send("acme", "a", 1)
        client.submit("acme", "b", 1)
        client.send("acme", "c", 1)
    assert [entry.item.id for entry in published(p, 3)] == ["a", "b", "c"]


def test_large_payloads_and_files_go_by_reference(project, tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "rows.csv").write_text("n\n1\n")
    p = project(f'{TWO}[store]\nurl = "store"')
    text = "x" * MAX_INLINE_BYTES
    with Client(p.path) as client:
        client.send("acme", "a", text)
        client.send_file("acme", "b", tmp_path / "rows.csv", priority=2)
    large, file = (entry.item for entry in published(p, 2))
    store = open_store(p.topology)
    assert (json.loads(store.get("acme", large.ref)), large.size) == (text, len(text) + 2)
    assert (store.get("acme", file.ref), file.priority) == (b"n\n1\n", 2)


def test_each_waiter_gets_the_committed_outcome_of_its_own_record(project):
    p = project(TWO)
    with Client(p.path) as client:
        futures = [client.submit(f"tenant-{number % 5}", "same-id", number) for number in range(100)]
        entries = published(p, 100)
        answer(p, entries, "failed", commit=False)
        answer(p, entries[::-1])
        outcomes = [future.result(90) for future in futures]
    assert [(outcome.status, outcome.result) for outcome in outcomes] == [
        ("succeeded", number) for number in range(100)
    ]


def test_an_outcome_that_overtakes_the_brokers_confirmation_is_not_missed(project):
    p = project(f"{HTTP}[source]\npartitions = 1")
    with closing(Waiters(p.topology, clients.producer(p.topology))) as waiters:
        waiter = waiters.expect("acme", "a")
        for payload in ("another revision", "mine"):
            p.produce("acme", {"id": "a", "payload": payload})
        p.flush()
        answer(p, published(p, 2))
        wait_until(lambda: len(waiter.early) == 2, "both outcomes")
        waiters.placed(waiter, (0, 1))
        assert waiter.future.result(90).result == "mine"


def test_a_program_that_forgets_to_close_loses_nothing(project):
    p = project(TWO)
    code = "import sys, batchgate; batchgate.Client(sys.argv[1]).send('acme', 'a', 1)"
    subprocess.run([sys.executable, "-c", code, p.path], check=True)
    assert len(p.read(p.names.items)) == 1


def test_a_wait_ends_at_its_timeout_or_when_the_client_closes(project):
    with Client(project(TWO).path) as client:
        with pytest.raises(TimeoutError):
            client.call("acme", "a", 1, timeout=0.01)
        abandoned = client.submit("acme", "b", 1)
    with pytest.raises(BatchgateError, match="closed before the outcome"):
        abandoned.result(90)


def test_many_tasks_await_outcomes_and_then_iterate_over_them(project):
    p = project(TWO)

    async def scenario():
        async with asyncio.timeout(120), AsyncClient(p.path) as client:
            calls = [asyncio.create_task(client.call("acme", str(number), number)) for number in range(50)]
            entries = await asyncio.to_thread(published, p, 50)
            calls.pop().cancel()
            await asyncio.to_thread(answer, p, entries)
            awaited = [outcome.result for outcome in await asyncio.gather(*calls)]
            async with aclosing(client.outcomes()) as outcomes:
                return awaited, [(await anext(outcomes)).result for _ in range(50)]

    assert asyncio.run(scenario()) == (list(range(49)), list(range(50)))


def test_iteration_can_start_at_the_end_pick_a_tenant_and_resume_in_a_group(project):
    p = project(f"{HTTP}[source]\npartitions = 1")
    with Client(p.path) as client:
        for id, tenant in zip("abcd", ["acme", "acme", "other", "acme"], strict=True):
            client.send(tenant, id, 1)
        client.flush()
        entries = published(p, 4)
        answer(p, entries[:2])
        p.produce("acme", b"no outcome", topic=p.names.outcomes)
        p.flush()
        wait_until(lambda: len(p.read(p.names.outcomes)) == 3, "the commit to show")
        with closing(client.outcomes(start="latest", tenant="acme")) as latest:
            answer(p, entries[2:])
            assert next(latest).id == "d"
        seen = []
        for count in (3, 2):
            with closing(client.outcomes(group=f"{p.name}.billing")) as outcomes:
                seen.append([outcome.id for outcome in islice(outcomes, count)])
    assert seen == [["a", "b", "c"], ["c", "d"]]


def test_a_change_of_mind_goes_to_the_partition_of_the_item_and_covers_it(project):
    p = project(f"{HTTP}[source]\npartitions = 5")
    with Client(p.path) as client:
        client.send("acme", "a", 1)
        client.cancel("acme", "a")
        client.send("acme", "b", 1)
        client.reprioritise("acme", "b", 9)
        with pytest.raises(InvalidItem):
            client.cancel("acme", "")
    commands = p.read(p.names.control)
    assert {command.partition() for command in commands} == {published(p, 2)[0].record.partition()}
    assert [json.loads(command.value()) for command in commands] == [
        {"command": "cancel", "format": 1, "tenant": "acme", "id": "a", "before": 1},
        {"command": "reprioritise", "format": 1, "tenant": "acme", "id": "b", "priority": 9, "before": 2},
    ]


def test_where_a_tenant_may_be_anywhere_a_cancellation_goes_everywhere(project):
    p = project(f'{TWO}[source.fields]\ntenant = "org"')
    with Client(p.path) as client:
        client.cancel("acme", "a")
        with pytest.raises(BatchgateError, match="publish_record"):
            client.send("acme", "a", 1)
    assert sorted(command.partition() for command in p.read(p.names.control)) == [0, 1]


def test_a_handler_that_imports_the_package_does_not_load_kafka():
    code = "import sys; from batchgate import Failed; print(Failed('x').message, 'confluent_kafka' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "x False\n"
