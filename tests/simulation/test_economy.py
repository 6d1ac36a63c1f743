"""Work that the core spares the broker and itself."""

import gc
from itertools import pairwise

import pytest

from batchgate.core.entry import Entry
from batchgate.core.pace import Pace
from batchgate.records.state import PartitionStatus
from batchgate.simulate import Timings
from tests.simulation.scene import IDEMPOTENT, Scene


def most_parked(scene):
    seen = [0]

    def done():
        seen.append(scene.light.engine.intake.parked)
        return len(scene.outcomes) == len(scene.inputs)

    scene.run_until(done)
    scene.finish()
    return max(seen)


@pytest.mark.parametrize(("fixed", "parks"), [(0.005, False), (2.0, True)])
def test_large_records_are_read_twice_only_for_a_slow_destination(fixed, parks):
    tables = f'{IDEMPOTENT}\n[backpressure]\nmemory = "128MB"'
    scene = Scene(tables, fixed=fixed, timings=Timings(poll_records=10, per_record=2e-4))
    scene.send_many(600, payload="x" * 100_000)
    assert bool(most_parked(scene)) == parks


@pytest.mark.parametrize(("seconds", "held_up", "at_least"), [(10, False, 0.5), (0.25, True, 1)])
def test_a_freeze_or_a_stalled_commit_is_not_taken_for_a_slow_destination(seconds, held_up, at_least):
    pace = Pace()
    pace.restart(0, 0)
    before = pace.ended_per_second
    assert pace.update(seconds, 0, held_up=held_up)
    assert pace.ended_per_second >= at_least * before
    for tick in range(1, 21):
        pace.update(seconds + tick / 4, 0, held_up=False)
    assert pace.ended_per_second < before / 100


def test_a_steady_stream_of_outcomes_shares_transactions_and_statuses_stay_fresh():
    scene = Scene(f"{IDEMPOTENT}\n[batch]\nmax_items = 1", partitions=4, timings=Timings(commit=0.005))
    for number in range(4000):
        scene.send(str(number))
        scene.run(0.003)
    assert all(scene.now - scene.stored(number).one(PartitionStatus).at < 6.1 for number in range(4))
    scene.finish()
    commits = sorted(set(scene.broker.committed_at))
    assert min(later - earlier for earlier, later in pairwise(commits)) > 0.014


def delays_behind_a_backlog(tables):
    """Returns the seconds from each call's end to its outcome's commit, and the number of transactions."""
    scene = Scene(f"{tables}\nconcurrency = 2\n[batch]\nmax_items = 1", partitions=4, fixed=0.1)
    for number in range(400):
        scene.send(str(number), tenant=f"t{number % 4}", partition=number % 4)
    scene.run(10)
    scene.send("urgent", tenant="t0", partition=0, priority=100)
    scene.finish()
    landings = zip(scene.outcomes, scene.broker.committed_at, strict=True)
    delays = {outcome.id: at - outcome.ended_at / 1000 for outcome, at in landings}
    return delays, len(set(scene.broker.committed_at))


def test_outcomes_that_have_queued_for_long_share_fewer_transactions_but_an_urgent_one_does_not_wait():
    delays, transactions = delays_behind_a_backlog(IDEMPOTENT)
    assert transactions < 100
    assert max(delays.values()) < 0.3
    assert delays["urgent"] < 0.06


def test_outcomes_that_a_crash_would_make_uncertain_never_wait_for_company():
    delays, _ = delays_behind_a_backlog("[destination]")
    assert max(delays.values()) < 0.06


def test_the_entries_of_a_lost_partition_are_freed():
    def alive():
        gc.collect()
        return sum(type(each) is Entry and each.tenant == "doomed" for each in gc.get_objects())

    scene = Scene('[batch]\nmax_wait = "1h"')
    scene.send_many(10, tenant="doomed", order_key="k")
    scene.run(0.5)
    assert alive() == 10
    scene.light.engine.lose([0], scene.now)
    assert alive() == 0
