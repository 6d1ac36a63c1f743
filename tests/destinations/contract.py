"""What every kind of destination must do. A kind subclasses `DestinationContract` and gives it a `subject` fixture.

A subject has:
    caller                     a `tests.support.calls.Caller`
    good(id), bad(id)          an `Item` that the service takes, and one that it refuses for good
    oversized(id)              an `Item` that the service refuses for its size
    applied()                  the set of ids that have taken effect
    losing_confirmation()      a context in which a call takes effect and its reply is lost
    overloaded()               a context in which the service turns calls away

A service whose reply lists results also passes `ListedResultsContract`, for which the subject has
`leaving_out(id)`, a context in which the reply lacks that item's result.
"""

import asyncio
from collections import Counter

from msgspec import json

from batchgate.core.replies import Answered, Lost, Refused, Unavailable
from tests.support.calls import batch_of, fates


def settle(caller, items):
    """Each item's fate, once items that cannot be sent are set aside and refused batches are halved."""
    appraise = caller.traits.appraise
    unsendable = {each.id: "failed" for each in items if appraise and appraise(each).problem}
    items = [each for each in items if each.id not in unsendable]
    batch = batch_of(items)
    reply = caller.send(batch) if items else Answered({})
    if not isinstance(reply, Refused):
        return unsendable | fates(reply, batch)
    assert reply.message
    assert not reply.maybe_applied or caller.settings.idempotent or caller.settings.atomic
    if len(items) == 1:
        return unsendable | {items[0].id: "failed"}
    half = len(items) // 2
    return unsendable | settle(caller, items[:half]) | settle(caller, items[half:])


def is_in_doubt(reply, batch, id_):
    if isinstance(reply, Answered):
        return fates(reply, batch)[id_] == "unknown"
    return isinstance(reply, Lost) or (isinstance(reply, Refused) and reply.maybe_applied)


class DestinationContract:
    def test_every_item_of_a_good_batch_succeeds_with_a_result_that_encodes(self, subject):
        ids = ["a", "b", 'quote " and \\ and \n', "ünï 中 🙂", "1"]
        batch = batch_of([subject.good(id_) for id_ in ids])
        reply = subject.caller.send(batch)
        assert fates(reply, batch) == dict.fromkeys(ids, "succeeded")
        assert json.decode(json.encode(reply.verdicts)).keys() == set(ids) == subject.applied()

    def test_a_bad_item_fails_alone(self, subject):
        items = [subject.good("a"), subject.good("b"), subject.bad("c"), subject.good("d")]
        assert settle(subject.caller, items) == {"a": "succeeded", "b": "succeeded", "c": "failed", "d": "succeeded"}
        assert subject.applied() == {"a", "b", "d"}

    def test_an_oversized_item_fails_alone(self, subject):
        items = [subject.good("a"), subject.oversized("b"), subject.good("c")]
        assert settle(subject.caller, items) == {"a": "succeeded", "b": "failed", "c": "succeeded"}
        assert subject.applied() == {"a", "c"}

    def test_a_lost_confirmation_neither_claims_nor_denies_the_effect(self, subject):
        batch = batch_of([subject.good("a"), subject.good("b")])
        with subject.losing_confirmation():
            reply = subject.caller.send(batch)
        assert is_in_doubt(reply, batch, "a") and is_in_doubt(reply, batch, "b")
        assert subject.applied() == {"a", "b"}
        assert settle(subject.caller, [subject.good("c")]) == {"c": "succeeded"}

    def test_overload_applies_nothing_and_blames_no_item(self, subject):
        batch = batch_of([subject.good("a")])
        with subject.overloaded():
            reply = subject.caller.send(batch)
        assert isinstance(reply, Unavailable) and reply.cause in {"outage", "throttled"}
        assert subject.applied() == set()
        assert fates(subject.caller.send(batch), batch) == {"a": "succeeded"}

    def test_calls_at_the_same_time_each_get_their_own_verdicts(self, subject):
        batches = [batch_of([subject.good(f"{call}-{n}") for n in range(3)]) for call in range(8)]

        async def send_all():
            return await asyncio.gather(*map(subject.caller.destination.send, batches))

        for batch, reply in zip(batches, subject.caller.run(send_all()), strict=True):
            assert Counter(fates(reply, batch).values()) == {"succeeded": 3}
        assert len(subject.applied()) == 24


class ListedResultsContract(DestinationContract):
    def test_an_item_with_no_result_is_in_doubt(self, subject):
        batch = batch_of([subject.good("a"), subject.good("b"), subject.good("c")])
        with subject.leaving_out("b"):
            assert is_in_doubt(subject.caller.send(batch), batch, "b")


class WireContract(ListedResultsContract):
    """The subject also has `repeating(id)`, in which the reply has that result twice, and its `endpoint`."""

    def test_an_item_with_two_results_is_in_doubt(self, subject):
        batch = batch_of([subject.good("a"), subject.good("b"), subject.good("c")])
        with subject.repeating("b"):
            assert is_in_doubt(subject.caller.send(batch), batch, "b")

    def test_a_request_is_never_larger_than_the_core_reckons(self, subject):
        nasty = '"\\\x01\n<|🙂' * 40
        for count in (1, 30):
            items = [subject.good(f"{n}{nasty}" if n % 2 else f"id-{n}") for n in range(count)]
            batch = batch_of(items, tenant=nasty, scope=nasty, attempts=999_999, first_offset=2**62)
            subject.caller.send(batch)
            assert len(subject.endpoint.calls[-1].body) <= subject.caller.stated_size(batch)
