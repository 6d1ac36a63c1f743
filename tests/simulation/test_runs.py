"""Whether an item is held in a run or as an entry must show nowhere."""

import pytest
from msgspec import json

from batchgate.codecs.items import ItemDecoder
from batchgate.core.runs import Read
from batchgate.core.settlement import Settlement
from batchgate.core.windows import Window
from tests.simulation import schedule
from tests.simulation.random_world import choose_features, random_tables
from tests.simulation.scene import Scene


def all_that_shows(seed):
    run = schedule.Schedule(seed)
    run.run()
    world = run.world
    written = json.encode([world.outcomes, world.broker.committed_at, world.broker.events])
    letters = [[(m.key(), m.value(), m.headers()) for m in log.messages] for log in world.broker.dead]
    # A sum and a product of the same costs differ in their last digits.
    rounded = json.Decoder(float_hook=lambda text: round(float(text), 6)).decode(written)
    return rounded, letters, world.broker.state, run.destination.calls


def count_calls(monkeypatch, kind, name):
    calls, method = [], getattr(kind, name)
    monkeypatch.setattr(kind, name, lambda *arguments: calls.append(name) or method(*arguments))
    return calls


@pytest.mark.parametrize(("first", "max_ids"), [(0, None), (120, 6), (240, 20)])
def test_a_schedule_of_faults_goes_the_same_way_with_no_runs(monkeypatch, first, max_ids):
    """A small `max_ids` ends eras while runs wait."""
    seeds, horizon = range(first, first + 120), {"duplicates": {"max_ids": max_ids}} if max_ids else {}
    monkeypatch.setattr(schedule, "choose_features", lambda random: [*choose_features(random), "floods"])
    monkeypatch.setattr(schedule, "random_tables", lambda *given: random_tables(*given) | horizon)
    whole, spread = count_calls(monkeypatch, Settlement, "end_run"), count_calls(monkeypatch, Window, "_spread")
    with_runs = list(map(all_that_shows, seeds))
    assert min(len(whole), len(spread)) > 20
    monkeypatch.setattr(ItemDecoder, "read", lambda decoder, *arguments: Read(decoder.decode(*arguments)))
    assert [seed for seed, story in zip(seeds, with_runs, strict=True) if story != all_that_shows(seed)] == []


def test_a_backlog_of_plain_items_never_becomes_entries_even_beside_a_tenant_that_uses_features(monkeypatch):
    scene = Scene("[batch]\nmax_items = 30")
    whole, spread = count_calls(monkeypatch, Settlement, "end_run"), count_calls(monkeypatch, Window, "_spread")
    for number in range(300):
        scene.send(f"i{number}", tenant="plain", scope="s")
        scene.send(f"i{number}", tenant="urgent", priority=number)
    scene.finish()
    assert (len(whole), spread, scene.statuses) == (10, [], {"succeeded": 600})


def test_a_repeat_of_an_item_in_a_run_is_noticed_however_many_eras_it_has_waited():
    scene = Scene("[duplicates]\nmax_ids = 10\n[classes.slow]\nmax_wait = '1h'")
    scene.send_many(20, tenant="waits", class_="slow")
    for era in range(4):
        scene.send_many(10, prefix=f"{era}-")
        scene.run(2)
    scene.send_many(20, tenant="waits", class_="slow")
    scene.finish(within=7200)
    assert scene.statuses == {"succeeded": 60, "duplicate": 20}
