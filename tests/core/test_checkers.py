"""Each way to break a guarantee, as the smallest history that shows it."""

import pytest

from batchgate.guarantees import Call, Ending, History, Input, Sent, check
from tests.simulation.scene import item, topology_of

TOPOLOGY = topology_of('[batch]\nmax_items = 2\nmax_bytes = "1KB"\nmax_weight = 5')


def call(at, *offsets, applied=True, **fields):
    return Call(at, "t", [Sent(f"i{offset}", offset, applied) for offset in offsets], f"b{at}", **fields)


def history(calls, statuses=("succeeded", "succeeded"), first=None, second=None, committed_at=10, **rest):
    inputs = [
        Input(0, number, "t", item(f"i{number}", **fields or {})) for number, fields in enumerate([first, second])
    ]
    endings = [
        Ending(0, number % 2, status, None, False, "b1", 0, 0, committed_at) for number, status in enumerate(statuses)
    ]
    return History(TOPOLOGY, inputs, endings, calls, **rest)


KEYED = {"order_key": "k"}
CASES = {
    "a clean run": (history([call(1, 0, 1)]), set()),
    "a reported gap": (history([call(1, 0)], ["succeeded"], gaps=[(0, 1, 1)]), set()),
    "a retry after no effect": (history([call(0, 0, applied=False), call(1, 0, 1)]), set()),
    "a lost outcome": (history([call(1, 0, 1)], ["succeeded"]), {"exactly_one_outcome", "nothing_waits_for_ever"}),
    "a doubled outcome": (history([call(1, 0, 1)], ["succeeded"] * 3), {"exactly_one_outcome"}),
    "a call after the commit": (history([call(1, 0, 1), call(11, 0)]), {"success_is_final", "no_unsafe_repeat"}),
    "a call after the named one": (
        history([call(1, 0, 1), call(2, 0)], committed_at=None),
        {"success_is_final", "no_unsafe_repeat"},
    ),
    "a repeat before the commit": (history([call(1, 0, 1), call(2, 0)]), {"no_unsafe_repeat"}),
    "a denied effect": (history([call(1, 0, 1)], ["succeeded", "failed"]), {"no_unsafe_repeat"}),
    "an invented success": (history([call(1, 0)]), {"no_unsafe_repeat"}),
    "mixed scopes": (history([call(1, 0, 1)], second={"scope": "eu"}), {"batches_keep_their_limits"}),
    "another tenant's item": (history([call(1, 0, 1), call(2, 7)]), {"batches_keep_their_limits"}),
    "too many bytes": (history([call(1, 0, 1, bytes=1001)]), {"batches_keep_their_limits"}),
    "too much weight": (history([call(1, 0, 1)], first={"weight": 4.5}), {"batches_keep_their_limits"}),
    "an early dependant": (
        history([call(1, 0), call(2, 1)], first={"depends_on": ("i1",)}),
        {"nothing_goes_out_of_turn"},
    ),
    "an overtaking": (history([call(1, 1), call(2, 0)], first=KEYED, second=KEYED), {"nothing_goes_out_of_turn"}),
    "an overlap": (
        history([call(1, 0, ended_at=3), call(2, 1)], first=KEYED, second=KEYED),
        {"nothing_goes_out_of_turn"},
    ),
    "a passed stop": (
        history([call(0, 0, applied=False), call(1, 1)], ["failed", "succeeded"], KEYED, KEYED),
        {"nothing_goes_out_of_turn"},
    ),
    "too much memory": (history([call(1, 0, 1)], peak_memory=10**9), {"memory_is_bounded"}),
    "a long wait": (history([call(1, 0, 1)], calm_at=4, patience=5), {"nothing_waits_for_ever"}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_checkers_name_what_is_broken_and_nothing_else(name):
    given, broken = CASES[name]
    assert {violation.guarantee for violation in check(given)} == broken
    assert not check(given, without=broken)
