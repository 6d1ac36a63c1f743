import itertools
import signal
import threading
from contextlib import contextmanager

import pytest
from confluent_kafka import TopicPartition

from batchgate.kafka.reading import answers_to
from batchgate.ledger import rows, topic
from tests.support.ledger import event
from tests.support.waiting import wait_until


def members(books):
    assert wait_until(books.committed, "the group's first commit")
    return answers_to(lambda: books.project.admin.describe_consumer_groups([books.name]))[books.name].members


@contextmanager
def traffic(books):
    """Writes transactions until the block ends, every fifth one aborted. Yields the committed outcomes by tenant."""
    written, done = {}, threading.Event()

    def write():
        for turn in itertools.count():
            sizes = {f"tenant-{(turn + n) % 30}": 1 + n for n in range(12)}
            books.write([event(tenant, succeeded=size) for tenant, size in sizes.items()], commit=turn % 5 != 4)
            if turn % 5 != 4:
                written.update({tenant: written.get(tenant, 0) + size for tenant, size in sizes.items()})
            if done.wait(0.03):
                return

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield written
    finally:
        done.set()
        writer.join()


def by_tenant(instance, expected):
    instance.wait_for(sum(expected.values()))
    wait_until(lambda: instance.get("status")["behind"] <= 4 * 4, "the ledger to commit")
    assert instance.get("totals")["outcomes"] == sum(expected.values())
    return {each["tenant"]: each["outcomes"] for each in instance.get("tenants")["tenants"]}


def grows(instance):
    instance.wait_for(instance.get("totals")["outcomes"] + 200)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("books", [{"session.timeout.ms": 6000}], indirect=True)
def test_totals_are_exact_through_a_kill_a_freeze_and_a_rebuild(books):
    with traffic(books) as written:
        first = books.start()
        grows(first)
        second = books.start()
        wait_until(lambda: len(members(books)) == 2, "both instances to join")
        grows(second)

        second.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: len(members(books)) == 1, "the frozen instance's session to end")
        grows(first)
        second.process.send_signal(signal.SIGCONT)
        wait_until(lambda: len(members(books)) == 2, "the thawed instance to join")
        grows(first)

        first.process.kill()
        third = books.start()
        grows(third)
    assert by_tenant(second, written) == by_tenant(third, written) == written

    totals = third.get("totals")
    assert [second.process.stop(), third.process.stop()] == [0, 0]
    rebuilt = books.start("--rebuild")
    assert by_tenant(rebuilt, written) == written
    assert rebuilt.get("totals") == totals


def test_a_lost_group_or_a_lost_topic_changes_no_total(books):
    books.write([event() for _ in range(40)])
    for turn, lost in enumerate([None, "group", "topic"], 1):
        if lost == "group":
            topic.forget_offsets(books.project.admin, books.project.topology)
        elif lost == "topic":
            books.project.admin.delete_topics([books.name])[books.name].result()
            wait_until(lambda: books.name not in books.project.admin.list_topics(timeout=60).topics, "the deletion")
        books.write([event() for _ in range(4)])
        instance = books.start()
        wait_until(lambda turn=turn: list(books.committed().values()) == [10 + 2 * turn] * 4, "the commits")
        assert instance.wait_for(40 + 4 * turn)["outcomes"] == 40 + 4 * turn
        assert instance.process.stop() == 0


def test_an_old_row_from_a_frozen_instance_is_written_over_again(books):
    instance = books.start()
    books.write([event()], partition=0)
    instance.wait_for(1)
    old = next(each for each in books.project.read(books.name) if rows.decode_key(each.key()).day)
    books.write([event()], partition=0)
    instance.wait_for(2)
    books.project.produce(old.key(), old.value(), partition=0, topic=books.name)
    books.project.flush()

    def last_copy():
        return [each.value() for each in books.project.read(books.name) if each.key() == old.key()][-1]

    wait_until(lambda: rows.decode_row(last_copy()).offset == 2, "the newer row to be written again")
    assert instance.get("totals")["outcomes"] == 2


def test_a_rebuild_does_not_discard_what_retention_has_deleted_unless_told(books):
    books.write([event(), event()], partition=0)
    for answer in books.project.admin.delete_records([TopicPartition(books.project.names.batches, 0, 1)]).values():
        answer.result()
    refused = books.project.cli("ledger", "--rebuild", "--http", "127.0.0.1:0", check=False)
    assert (refused.returncode, "--discard-history" in refused.stderr) == (1, True)
    assert books.start("--rebuild", "--discard-history").wait_for(1)["outcomes"] == 1
