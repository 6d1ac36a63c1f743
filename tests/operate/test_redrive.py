"""Redrive against dead letters that are written by hand. With real workers: see test_with_workers."""

import json

import pytest
from confluent_kafka import TopicPartition

from batchgate.codecs.copies import read_origin
from batchgate.errors import BatchgateError
from batchgate.operate import letters
from batchgate.operate.deployment import connect, no_progress
from batchgate.operate.redrive import Choice, redrive
from tests.support import forged


@pytest.fixture
def p(project):
    return project(forged.IDLE_TOPOLOGY)


def bury(p, offset, id_, status="failed", code="refused", **facts):
    forged.copy(p, p.names.dead, offset, {"id": id_, "payload": offset}, status=status, **{"error.code": code}, **facts)
    p.flush()


def run(p, progress=no_progress, **choice):
    with connect(p.topology, progress) as deployment:
        return redrive(deployment, Choice(**choice))


def redriven(p):
    return [(json.loads(r.value())["id"], read_origin(r.headers()).redrive) for r in p.read(p.names.control)]


def test_filters_choose_and_uncertain_items_need_asking_for(p):
    bury(p, 2, "spent", code="attempts_exhausted")
    bury(p, 1, "refused")
    bury(p, 0, "doubtful", "uncertain", "unconfirmed")
    p.produce("acme", b"foreign", 0, topic=p.names.dead)
    p.flush()

    def would(*arguments):
        return [row["id"] for row in json.loads(p.cli("redrive", "--dry-run", "--json", *arguments).stdout)["items"]]

    assert would("--since", "1h") == ["refused", "spent"]
    assert would("--code", "attempts_exhausted", "--code", "unconfirmed", "--tenant", "acme") == ["spent"]
    assert would("--status", "uncertain") == ["doubtful"]
    assert would("--until", "2020-01-01T00:00Z") == []
    assert redriven(p) == []
    assert "without --status uncertain: 1" in p.cli("redrive").stdout
    assert redriven(p) == [("refused", 1), ("spent", 1)]


def test_an_interrupted_redrive_is_finished_by_repeating_it(p, monkeypatch):
    monkeypatch.setattr(letters, "MAX_STEP_LETTERS", 1)
    bury(p, 0, "a", order_key="k")
    bury(p, 1, "b", "skipped", "order_stopped", order_key="k")

    def interrupt(activity, _count):
        if activity == "Redriving":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(p, interrupt, ids={"a"})
    assert redriven(p) == [("a", 1)]
    assert [run(p, ids={"a"}).redriven for _ in range(2)] == [1, 0]
    assert redriven(p) == [("a", 1), ("b", 1)]


def test_a_second_redrive_fences_the_first_and_nothing_goes_twice(p, monkeypatch):
    monkeypatch.setattr(letters, "MAX_STEP_LETTERS", 1)
    bury(p, 0, "a")
    bury(p, 1, "b")

    def overtake(activity, _count):
        if activity == "Redriving":
            run(p)

    with pytest.raises(BatchgateError, match="Another redrive took over"):
        run(p, overtake)
    assert redriven(p) == [("a", 1), ("b", 1)]


def test_only_a_success_of_the_same_tenant_and_id_outdates_a_letter_and_its_followers_still_go(p):
    bury(p, 0, "i10", order_key="k")
    bury(p, 1, "follower", "skipped", "order_stopped", order_key="k")
    bury(p, 2, "i11")
    bury(p, 3, "i12")
    bury(p, 14, "i13")
    forged.outcomes(p, [10, 13])
    forged.outcomes(p, [11], status="failed")
    forged.outcomes(p, [12], tenant="globex")

    first = run(p, ids={"i10"})
    assert ([row.id for row in first.items], first.outdated_left) == (["follower"], 1)
    second = run(p)
    assert [row.id for row in second.items] == ["i11", "i12", "i13"]
    assert ([row.id for row in second.outdated_items], second.unchecked) == (["i10"], 0)


def test_a_letter_that_turns_up_during_a_redrive_is_checked_too(p):
    bury(p, 0, "a", order_key="k")

    def skip_one_more(activity, _count):
        if activity == "Redriving":
            bury(p, 1, "i2", "skipped", "order_stopped", order_key="k")
            forged.outcomes(p, [2])

    assert run(p, skip_one_more).outdated_left == 1
    assert redriven(p) == [("a", 1)]


def test_a_letter_that_is_older_than_every_outcome_goes_with_a_warning(p):
    bury(p, 0, "i5")
    forged.outcomes(p, [5])
    for deletion in p.admin.delete_records([TopicPartition(p.names.outcomes, 0, 1)]).values():
        deletion.result()

    assert "a newer revision cannot be ruled out: 1" in p.cli("redrive").stdout
    assert redriven(p) == [("i5", 1)]


def test_letters_that_a_replay_covers_are_left_to_it(p):
    bury(p, 0, "before the replay")
    bury(p, 5, "replayed")
    bury(p, 6, "failed in the replay", generation=1)
    forged.checkpoint(p, position=7, generation=1, start=3)

    assert [row.id for row in run(p).items] == ["before the replay", "failed in the replay"]
    assert {read_origin(record.headers()).generation for record in p.read(p.names.control)} == {1}
