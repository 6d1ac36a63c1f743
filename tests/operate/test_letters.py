import pytest

from batchgate.operate import letters as module
from batchgate.operate.letters import Kinship, Letter, next_origins
from batchgate.records.origin import Origin

SKIPPED_FOR = ("prerequisite_failed", "order_stopped", "id_blocked", "unit_failed", "unit_incomplete")


def pile(*specs):
    """Each is an id, an error code and further fields. They get source offsets in turn."""
    found = []
    for offset, (id_, code, fields) in enumerate(specs):
        status = "skipped" if code in SKIPPED_FOR else "uncertain" if code == "unconfirmed" else "failed"
        origin = Origin(1, offset, 0, redrive=fields.pop("redrive", 0))
        found.append(Letter(offset, origin, fields.pop("tenant", "t"), id_, status, code, 0.0, **fields))
    return found


def gathered(letters, *chosen, uncertain=False):
    return [
        letter.origin.offset for letter in Kinship(letters).gather([letters[i] for i in chosen], uncertain=uncertain)
    ]


def test_every_kind_of_link_is_followed_transitively_within_the_tenant():
    letters = pile(
        ("early", "prerequisite_failed", {"depends_on": ("a",)}),
        ("a", "refused", {"order_key": "k"}),
        ("b", "order_stopped", {"order_key": "k"}),
        ("c", "prerequisite_failed", {"depends_on": ("b",), "unit": "u"}),
        ("d", "unit_failed", {"unit": "u"}),
        ("d", "id_blocked", {}),
        ("stranger", "order_stopped", {"order_key": "k", "tenant": "other"}),
        ("own fault", "refused", {"depends_on": ("a",)}),
    )
    assert gathered(letters, 1) == [0, 1, 2, 3, 4, 5]


def test_a_later_failure_of_the_same_key_keeps_its_own_followers():
    letters = pile(
        ("a", "refused", {"order_key": "k"}),
        ("b", "order_stopped", {"order_key": "k"}),
        ("c", "refused", {"order_key": "k"}),
        ("d", "order_stopped", {"order_key": "k"}),
    )
    assert gathered(letters, 0) == [0, 1]


def test_an_interrupted_redrive_is_completed_and_a_finished_one_repeats_nothing():
    letters = pile(
        ("a", "refused", {"order_key": "k", "redriven": True}),
        ("b", "order_stopped", {"order_key": "k", "redriven": True}),
        ("c", "order_stopped", {"order_key": "k"}),
        ("skipped again", "prerequisite_failed", {"depends_on": ("a", "x"), "redrive": 1}),
    )
    assert gathered(letters, 0) == [2]
    letters[2].redriven = True
    assert gathered(letters, 0) == []


def test_an_uncertain_member_of_a_unit_goes_only_when_asked_for():
    letters = pile(("a", "refused", {"unit": "u"}), ("b", "unconfirmed", {"unit": "u"}))
    assert gathered(letters, 0) == [0]
    assert gathered(letters, 0, uncertain=True) == [0, 1]


def test_nothing_comes_back_for_a_letter_that_lacks_its_item():
    letters = pile(("a", "invalid", {"order_key": "k", "emptied": True}), ("b", "order_stopped", {"order_key": "k"}))
    assert gathered(letters, 0) == []


@pytest.mark.parametrize(
    ("own_version", "offset", "version", "older"),
    [
        (None, 6, None, True),
        (None, 4, None, False),
        (None, 5, None, False),
        (None, 6, 1, True),
        (2, 6, None, True),
        (2, 4, 3, True),
        (2, 6, 1, False),
        (2, 6, 2, True),
        (2, 4, 2, False),
    ],
)
def test_versions_say_which_revision_is_older_and_otherwise_the_log_does(own_version, offset, version, older):
    letter = Letter(0, Origin(1, 5, 0), "t", "a", "failed", "refused", 0.0, version=own_version)
    assert letter.is_older_than(offset, version) is older


def test_steps_part_neither_a_unit_nor_an_item_from_its_later_prerequisite(monkeypatch):
    monkeypatch.setattr(module, "MAX_STEP_LETTERS", 1)
    letters = pile(
        ("u1", "refused", {"unit": "u"}),
        ("between", "refused", {}),
        ("u2", "unit_failed", {"unit": "u"}),
        ("alone", "refused", {}),
        ("early", "prerequisite_failed", {"depends_on": ("late",)}),
        ("late", "refused", {}),
    )
    steps = [[letter.id for letter in step] for step in Kinship(letters).steps(letters)]
    assert steps == [["u1", "between", "u2"], ["alone"], ["early", "late"]]


def test_origins_count_the_unit_unless_it_never_was_whole():
    letters = pile(
        ("a", "unconfirmed", {"unit": "u", "redrive": 2}),
        ("b", "unit_failed", {"unit": "u"}),
        ("c", "unit_incomplete", {"unit": "short"}),
    )
    found = [(o.offset, o.generation, o.redrive, o.unit_size, o.in_doubt) for o in next_origins(letters, 4)]
    assert found == [(0, 4, 3, 2, True), (1, 4, 1, 2, False), (2, 4, 1, 0, False)]
