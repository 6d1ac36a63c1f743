from random import Random

import pytest

from batchgate.errors import BatchgateError
from batchgate.trial.model import Model, fit


def calls_of(model, weigh):
    random = Random(1)
    sizes = [(items, weigh(items, random)) for items in random.choices(range(1, 100), k=600)]
    return [(items, weight, model.seconds(items, weight, random)) for items, weight in sizes]


def test_a_fit_finds_each_term_despite_calls_that_stalled():
    true = Model(fixed=0.2, per_item=0.002, per_weight=0.0001, jitter=0.05)
    calls = calls_of(true, lambda items, random: random.uniform(100, 4000))
    calls[::30] = [(items, weight, 20 * seconds) for items, weight, seconds in calls[::30]]

    found = fit(calls, Model(slots=3))

    assert (found.fixed, found.per_item, found.per_weight, found.jitter) == pytest.approx(
        (0.2, 0.002, 1e-4, 0.05), rel=0.15
    )
    assert found.slots == 3


def test_weight_that_only_counts_items_gets_no_term():
    found = fit(calls_of(Model(fixed=0.1, per_item=0.001), lambda items, random: items), Model())
    assert (found.fixed, found.per_item, found.per_weight) == pytest.approx((0.1, 0.001, 0))


def test_calls_that_cannot_give_a_fit_are_refused():
    with pytest.raises(BatchgateError, match="needs 20"):
        fit([(1, 1, 0.1)], Model())
    with pytest.raises(BatchgateError, match="same size"):
        fit([(10, 10, 0.1)] * 50, Model())
