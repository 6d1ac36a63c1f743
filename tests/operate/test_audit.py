"""The audit against outcomes that are written by hand, so that each way of failing is seen to fail."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from confluent_kafka import TopicPartition
from pyroaring import BitMap64

from batchgate.kafka import clients
from batchgate.operate.audit import audit
from batchgate.operate.offsets import first_ranges, span
from batchgate.records.state import Gap
from tests.support import forged


@pytest.fixture
def p(project):
    return project(forged.IDLE_TOPOLOGY)


def findings(p, **options):
    report = audit(p.topology, **options)
    assert report.ok == (not report.findings)
    return {(finding.kind, finding.partition, finding.redrive, *finding.offsets) for finding in report.findings}


def delete_below(p, offset):
    for deletion in p.admin.delete_records([TopicPartition(p.names.items, 0, offset)]).values():
        deletion.result()


def test_one_outcome_each_passes_and_is_totalled(p):
    forged.items(p, 3)
    forged.items(p, 1, partition=1)
    forged.outcomes(p, [2, 0])
    forged.outcomes(p, [1], status="failed")
    forged.outcomes(p, [0], partition=1, tenant="", status="filtered")
    p.produce("acme", b"not an outcome", topic=p.names.outcomes)
    p.flush()

    report = json.loads(p.cli("audit", "--json").stdout)

    assert (report["ok"], report["inputs"], report["outcomes"], report["foreign"]) == (True, 4, 4, 1)
    assert report["by_tenant"]["acme"] == {
        "count": 3,
        "weight": 6.0,
        "cost": 0.75,
        "statuses": {"failed": 1, "succeeded": 2},
    }
    assert report["by_status"]["filtered"]["count"] == 1
    assert report["by_class"]["default"]["cost"] == report["total"]["cost"] == 1.0


def test_each_fault_is_reported_with_its_offsets(p):
    forged.items(p, 8)
    forged.outcomes(p, [0, 1, 1, 4, 50])
    forged.checkpoint(p, position=6, unfinished=[5])

    assert findings(p) == {
        ("doubled", 0, 0, (1, 1)),
        ("missing", 0, 0, (2, 3)),
        ("pending", 0, 0, (5, 7)),
        ("unexpected", 0, 0, (50, 50)),
    }
    done = p.cli("audit", check=False)
    assert done.returncode == 1
    assert "Partition 0: 2 missing (finished, but no outcome) at offsets 2-3" in done.stdout


def test_markers_and_aborted_records_need_no_outcome(p):
    writer = clients.producer(p.topology, {"transactional.id": f"{p.name}.test"})
    writer.init_transactions(90)
    for end in (writer.commit_transaction, writer.abort_transaction):
        writer.begin_transaction()
        writer.produce(p.names.items, b"{}", b"acme", partition=0)
        writer.flush(90)
        end(90)
    forged.outcomes(p, [0])
    assert findings(p) == set()

    forged.outcomes(p, [2])
    assert findings(p) == {("unexpected", 0, 0, (2, 2))}


def test_each_redrive_needs_one_outcome_of_its_own(p):
    forged.items(p, 2)
    forged.outcomes(p, [0, 1], status="failed")
    forged.copy(p, p.names.control, 0, {"id": "i0"}, redrive=1)
    forged.outcomes(p, [1], redrive=1)
    assert findings(p) == {("pending", 0, 1, (0, 0)), ("unexpected", 0, 1, (1, 1))}


def test_a_generation_answers_from_its_start_and_the_earlier_ones_before_that(p):
    forged.items(p, 6)
    forged.outcomes(p, [1, 3, 4, 5])
    forged.outcomes(p, [3, 4], generation=1)
    forged.checkpoint(p, position=5, generation=1, start=3)
    assert findings(p) == {("missing", 0, 0, (2, 2)), ("pending", 0, 0, (5, 5))}


def test_losses_are_reported_whether_or_not_a_worker_has_noticed(p):
    forged.items(p, 9)
    forged.outcomes(p, [0, 2, 8])
    forged.checkpoint(p, position=3, unfinished=[1])
    delete_below(p, 5)
    assert findings(p) == {("lost", 0, 0, (1, 1), (3, 4)), ("pending", 0, 0, (5, 7))}

    forged.state(p, Gap("retention", 0.0, 0, [(1, 1), (3, 4)]), "0.1")
    forged.state(p, Gap("reset", 0.0, 0, [(5, 7)]), "0.5")
    forged.checkpoint(p, position=9)
    assert {(finding.cause, finding.count) for finding in audit(p.topology).findings} == {
        ("retention", 3),
        ("reset", 3),
    }


def test_since_leaves_older_records_and_their_losses_out(p):
    now = int(time.time())
    for timestamp in (1_000, 2_000, 3_000):
        p.producer.produce(p.names.items, b"{}", b"acme", partition=0, timestamp=now * 1000 + timestamp)
    p.flush()
    forged.state(p, Gap("reset", 0.0, 0, [(0, 0)]), "0.0")
    forged.outcomes(p, [2])
    assert findings(p, since=now + 2.5) == set()


def test_waiting_ends_when_the_records_of_the_start_are_answered(p):
    forged.items(p, 2)
    has_read = Event()

    def note(activity, _count):
        if p.names.items in activity:
            has_read.set()

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(audit, p.topology, wait=200, progress=note)
        assert has_read.wait(90)
        forged.items(p, 2)
        forged.outcomes(p, [0, 2, 1])
        report = waiting.result()
    assert (report.ok, report.inputs) == (True, 2)


def test_ranges_are_found_without_walking_them():
    assert first_ranges(span(5, 3_000_000_000) | BitMap64([0, 2, 3])) == [(0, 0), (2, 3), (5, 2_999_999_999)]
