"""Thousands of seeded schedules of faults, and proof that the checkers that judge them can fail."""

from math import inf

import pytest

from batchgate.core import commits, engine, pauses, readiness, windows
from batchgate.core.dispatch import Dispatcher
from batchgate.core.fairness import FairQueue
from batchgate.core.progress import Progress
from batchgate.core.resume import Resumption
from batchgate.guarantees import CHECKERS
from tests.simulation.schedule import Schedule, failure_of

SEEDS_IN_A_TEST = 125


@pytest.mark.parametrize("first", range(0, 2000, SEEDS_IN_A_TEST))
def test_every_guarantee_holds_through_random_faults(first):
    failures = list(filter(None, map(failure_of, range(first, first + SEEDS_IN_A_TEST))))
    assert not failures, "\n".join(failures)


def test_a_seed_replays_exactly():
    def story(seed):
        schedule = Schedule(seed)
        schedule.run()
        return schedule.world.history()

    assert all(story(seed) == story(seed) for seed in range(20))


def commit_past_an_unfinished_item(patch):
    patch.setattr(Progress, "lowest_unfinished", property(lambda progress: progress.position))
    encode = commits.encode_state

    def without_unfinished(record):
        if isinstance(record, commits.Checkpoint):
            record.unfinished = b""
        return encode(record)

    patch.setattr(commits, "encode_state", without_unfinished)


def ignore_the_checkpoint(patch):
    patch.setattr(
        engine,
        "plan_resumption",
        lambda given, lane: Resumption(Progress.starting_at(given.topic_id, given.committed or 0)),
    )


def skip_the_intent(patch):
    patch.setattr(Dispatcher, "_prepare", Dispatcher._stage)


def overfill_batches(patch):
    cut = windows.Window.cut
    patch.setattr(windows.Window, "cut", lambda window, scorer, late, most: cut(window, scorer, late, most + 1))


def ignore_what_blocks_an_item(patch):
    patch.setattr(readiness, "is_blocked", lambda entry: False)


def never_pause_or_park(patch):
    patch.setattr(pauses.Pauses, "_over", lambda *_: False)
    patch.setattr(engine.Intake, "_park", lambda *_: False)
    patch.setattr(engine.Engine, "has_enough_input", False)


def forget_benched_tenants(patch):
    patch.setattr(FairQueue, "recall", lambda *_: None)


def trust_an_old_lease(patch):
    init = commits.Commits.__init__
    patch.setattr(commits.Commits, "__init__", lambda *given: init(*given[:-1], inf))


PLANTED = {
    commit_past_an_unfinished_item: "exactly_one_outcome",
    ignore_the_checkpoint: "success_is_final",
    trust_an_old_lease: "success_is_final",
    skip_the_intent: "no_unsafe_repeat",
    overfill_batches: "batches_keep_their_limits",
    ignore_what_blocks_an_item: "nothing_goes_out_of_turn",
    never_pause_or_park: "memory_is_bounded",
    forget_benched_tenants: "nothing_waits_for_ever",
}


def broken_guarantees(seed):
    try:
        return {violation.guarantee for violation in Schedule(seed).run()}
    except AssertionError, KeyError:
        # The planted fault has tripped the core itself, which shows nothing about the checkers.
        return set()


@pytest.mark.parametrize(("plant", "checker"), PLANTED.items())
def test_a_planted_fault_is_caught(plant, checker, monkeypatch):
    plant(monkeypatch)
    assert any(checker in broken_guarantees(seed) for seed in range(1000))


def test_every_checker_has_a_planted_fault():
    assert set(PLANTED.values()) == set(CHECKERS)


def test_a_failing_seed_names_the_command_that_replays_it(monkeypatch):
    overfill_batches(monkeypatch)
    seed, failure = next((seed, failure) for seed in range(100) if (failure := failure_of(seed)))
    assert failure.endswith(f"Replay it with: scripts/simulate-seed {seed}")
