"""What one release has stored, every later one must read. Add to the fixture, and never change what it holds."""

import json
import struct
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw
from pyroaring import BitMap64

from batchgate.core.hashing import name_key, payload_digest, tenant_seed, version_key
from batchgate.core.progress import Progress
from batchgate.errors import BatchgateError
from batchgate.records import state
from batchgate.records.item import Item
from batchgate.records.state import REDRIVE_TICKETS, Checkpoint, StateRecord, bitmap_bytes, decode_state, encode_state

FIXTURE = Path(__file__).with_name("state_format_1.json")
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


def tickets(*numbers):
    return bitmap_bytes(BitMap64(numbers))


RECORDS = [
    Checkpoint(
        *("topic-id", 7, 1, 2, 100, 9, tickets(3, 4, 5, 50, REDRIVE_TICKETS + 8)),
        *(True, 90, 8, tickets(3), tickets(4), tickets(5)),
        *({2: tickets(4)}, {1: tickets(3)}, {1: tickets(50)}, {4: 0.25}, {50: b"segment"}, {5: "failed"}),
    ),
    state.KnownPage(1, 4, 2, 1.5e9, struct.pack("<2Q", 11, 12)),
    state.BlockedId("acme", "doc-17", 3, "contract", 41, 2**63),
    state.StoppedKey("acme", "contract", "doc-17", tickets(41, 42), resuming=True),
    state.HeldTenant("acme"),
    state.Wish(10, 2.5, 12),
    state.Gap("retention", 1.5e9, 1, [(3, 9)], [(4, 4)]),
    state.Replay(2, 0),
    state.FirstRun({0: 12, 1: 0}),
    state.Redriven("dead-id", tickets(0, 1)),
    state.PartitionStatus("a", 1.5e9, ["breaker"], "outage: refused", 5, 2, 1, {"acme": 5}),
    state.Explanation("request", "queued", ["A reason."], 3),
]


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.kind)
def test_each_record_of_format_1_is_still_read(record):
    stored = bytes.fromhex(json.loads(FIXTURE.read_text())[record.kind])
    assert decode_state(type(record), stored) == record


def test_every_kind_of_record_is_in_the_fixture():
    assert {kind.kind for kind in StateRecord.__subclasses__()} == json.loads(FIXTURE.read_text()).keys()


def test_the_stored_hashes_have_not_changed():
    key = name_key(tenant_seed("acme"), "dóc-17")
    digests = [payload_digest(Item("x", Raw(b'{"b": 1.0, "a": 2}'), version)) for version in (None, 1)]
    assert [key, version_key(key, 3), *digests] == [
        12647180756354630998,
        3036611501509943078,
        9905503537039285256,
        12302848654164678420,
    ]


def test_a_record_of_a_later_format_is_refused_by_name():
    with pytest.raises(BatchgateError, match="Run the release that wrote it"):
        decode_state(Checkpoint, b"\x02" + encode_state(RECORDS[0])[1:])


any_ticket = st.integers(0, 200) | st.integers(0, 2**40) | st.integers(REDRIVE_TICKETS, REDRIVE_TICKETS + 2**40)


@seeded
@given(st.dictionaries(any_ticket, st.tuples(st.booleans(), st.booleans(), st.integers(0, 4))))
def test_a_checkpoint_holds_exactly_the_facts_of_the_unfinished_tickets(facts):
    progress = Progress.starting_at("topic", 0)
    progress.position = 2**41
    for ticket, (_, intended, attempts) in facts.items():
        progress.unfinished.add(ticket)
        progress.attempts.set(ticket, 9)
        progress.attempts.set(ticket, attempts)
        progress.spent[ticket] = attempts / 3
        if intended:
            progress.intents.add(ticket)
    progress.finish(ticket for ticket, (finished, *_) in facts.items() if finished)

    read = Progress(decode_state(Checkpoint, encode_state(progress.next_checkpoint(clean=False))))

    left = {ticket: rest for ticket, (finished, *rest) in facts.items() if not finished}
    assert {ticket: [ticket in read.intents, read.attempts.get(ticket)] for ticket in read.unfinished} == left
    assert read.spent == {ticket: attempts / 3 for ticket, (_, attempts) in left.items()}
    assert read.intents <= read.unfinished
    assert read.lowest_unfinished == min([*left, 2**41])


def test_a_checkpoint_that_is_cut_short_or_has_a_wrong_byte_is_read_or_refused_with_a_message():
    whole, refused = encode_state(RECORDS[0]), 0
    damaged = [whole[:at] + tail for at in range(len(whole)) for tail in (b"", b"\xff" + whole[at + 1 :])]
    for stored in damaged:
        try:
            Progress(decode_state(Checkpoint, stored))
        except BatchgateError:
            refused += 1
    assert refused > len(whole)


def test_a_million_unfinished_offsets_in_a_run_take_almost_no_room():
    progress = Progress.starting_at("topic", 0)
    progress.unfinished.add_range(0, 1_000_000)
    assert len(encode_state(progress.next_checkpoint(clean=False))) < 1000
