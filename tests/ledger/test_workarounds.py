"""Each of these fails without one of the things that Faust needs."""

import asyncio
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

from confluent_kafka.admin import NewTopic
from faust.types import TP

from batchgate.kafka.topics import TopicInfo
from batchgate.ledger.app import Ledger
from batchgate.ledger.book import Book
from batchgate.topology.load import parse_topology
from tests.support.ledger import TOPOLOGY, event
from tests.support.waiting import wait_until

DROPS_RECORDS_ONCE = """
from batchgate.ledger.workarounds import Consumer

doomed, getmany = {0, 20}, Consumer.getmany

async def dropping(self, timeout):
    async for place, message in getmany(self, timeout):
        if place.topic.endswith(".batches") and message.offset == min(doomed, default=None):
            doomed.remove(message.offset)
            print("dropped", message.offset, flush=True)
            if doomed:
                doomed.add(-1)
        else:
            yield place, message
            if message.offset == 0:
                doomed.discard(-1)

Consumer.getmany = dropping
"""


def test_fausts_driver_can_be_imported_with_what_the_extra_installs():
    imports = "import batchgate.ledger.workarounds, faust.transport.drivers.aiokafka"
    assert subprocess.run([sys.executable, "-c", imports], check=False).returncode == 0
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert "packaging" in project["optional-dependencies"]["ledger"]


def test_commits_pass_markers_and_aborted_events_are_not_counted(books):
    for turn in range(120):
        books.write([event()], commit=turn % 4 != 1, partition=0)
    instance = books.start()
    wait_until(lambda: books.committed() == {0: 239}, "the commit to reach the last event")
    assert instance.wait_for(90)["outcomes"] == 90
    wait_until(lambda: instance.get("status")["behind"] == 0, "the ledger to say that it has caught up")


def test_records_that_faust_drops_are_fetched_again_before_later_ones_count(books, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(DROPS_RECORDS_ONCE)
    books.write([event(succeeded=2**n) for n in range(40)], partition=0)
    instance = books.start(env={"PYTHONPATH": str(tmp_path)})
    wait_until(lambda: books.committed() == {0: 40}, "the commit to reach the last event")
    assert "dropped 0\ndropped 20\n" in instance.process.output()
    assert instance.wait_for(2**39)["outcomes"] == 2**40 - 1


def test_no_offset_is_committed_while_its_rows_cannot_be_written(books):
    admin = books.project.admin
    admin.create_topics([NewTopic(books.name, 4, config={"max.message.bytes": "70"})])[books.name].result()
    books.write([event()])
    refused = books.project.cli("ledger", "--http", "127.0.0.1:0", check=False)
    assert (refused.returncode, books.committed()) == (1, {})
    assert f"The ledger cannot write to {books.name}" in refused.stderr
    assert "Traceback" not in refused.stderr


def test_transaction_markers_leave_nothing_behind_in_memory(tmp_path):
    document = {"name": "gaps", "kafka": {"bootstrap.servers": "127.0.0.1:9"}} | tomllib.loads(TOPOLOGY)

    async def gaps():
        with closing(Book(tmp_path)) as book:
            ledger = Ledger(parse_topology(document), TopicInfo("gaps.batches", 1, "id"), book, tmp_path, "a")
            await ledger.app.consumer._add_gap(TP("gaps.batches", 0), 1, 2)
            return ledger.app.consumer._gap[TP("gaps.batches", 0)]

    assert len(asyncio.run(gaps())) == 0


def test_fausts_liveness_check_leaves_a_partition_with_no_position_alone():
    check = "from batchgate.ledger.workarounds import Consumer; Consumer.verify_event_path(None, 0.0, None)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
