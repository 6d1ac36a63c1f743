"""Whether an item is held in a run or as an entry must show nowhere."""

import pytest
from msgspec import json

from batchgate.codecs.items import ItemDecoder
from batchgate.core.runs import Read
from batchgate.core.settlement import Settlement
from batchgate.core.windows import Window
from tests.simulation.schedule import Schedule


def all_that_shows(seed):
    schedule = Schedule(seed)
    schedule.run()
    world = schedule.world
    written = json.encode([world.outcomes, world.broker.committed_at, world.broker.events])
    letters = [[(m.key(), m.value(), m.headers()) for m in log.messages] for log in world.broker.dead]
    # A sum and a product of the same costs differ in their last digits.
    rounded = json.Decoder(float_hook=lambda text: round(float(text), 6)).decode(written)
    return rounded, letters, world.broker.state, schedule.destination.calls


def count_calls(monkeypatch, kind, name):
    calls, method = [], getattr(kind, name)
    monkeypatch.setattr(kind, name, lambda *arguments: calls.append(name) or method(*arguments))
    return calls


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_a_schedule_of_faults_goes_the_same_way_with_no_runs(monkeypatch, first):
    seeds = range(first, first + 100)
    whole, spread = count_calls(monkeypatch, Settlement, "end_run"), count_calls(monkeypatch, Window, "_spread")
    with_runs = list(map(all_that_shows, seeds))
    assert min(len(whole), len(spread)) > 50
    monkeypatch.setattr(ItemDecoder, "read", lambda decoder, *arguments: Read(decoder.decode(*arguments)))
    assert [seed for seed, story in zip(seeds, with_runs, strict=True) if story != all_that_shows(seed)] == []
