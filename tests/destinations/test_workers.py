"""Destinations that misbehave, with a real worker on a real broker."""

import threading
from collections import Counter
from email.utils import formatdate

import pytest

from tests.support.endpoint import RESET, Answer, Endpoint
from tests.support.openai_mock import api_error, completion, embeddings, prompted, vector_of
from tests.support.waiting import wait_until

NO_TIMER = 'max_wait = "1h"'
"""Batches then close only on a limit, so what they hold does not depend on the machine's speed."""


@pytest.fixture
def start(project, endpoint):
    """Publishes a payload for each id, and starts a worker. Returns the project, with the `worker` on it."""

    def start(payloads, destination='kind = "http"', batch="", more=""):
        url = "" if "handler" in destination else f'url = "{endpoint.url}"'
        tables = f'[source]\npartitions = 1\n[batch]\n{batch}\n[destination]\n{url}\ntimeout = "5m"\n{destination}'
        made = project(f'{tables}\n[retry]\nbackoff = "10ms"\n{more}')
        for id_, payload in payloads.items():
            made.produce("acme", {"id": id_, "payload": payload})
        made.flush()
        made.worker = made.start("run", "--lane", "light")
        return made

    return start


def numbered(count, payload=None):
    return {str(number): payload for number in range(count)}


def ended(project, count):
    outcomes = project.outcomes(at_least=count)
    assert len(outcomes) == count
    return {outcome["id"]: outcome for outcome in outcomes}


def unsuccessful(outcomes):
    return {id_: (each["status"], each["error"]["code"]) for id_, each in outcomes.items() if each["error"]}


def test_of_failures_inside_a_200_only_the_throttled_item_goes_again(start, endpoint):
    troubles = {"2": {"status": 429}, "4": {"status": 400, "error": "No such customer."}}
    endpoint.script = lambda call: call.apply() if call.number else call.apply(**troubles)
    outcomes = ended(start(numbered(6), batch=f"max_items = 6\n{NO_TIMER}"), 6)
    assert unsuccessful(outcomes) == {"4": ("failed", "refused")}
    assert outcomes["4"]["error"]["message"] == "No such customer."
    first, second = endpoint.calls
    assert (second.ids, second.items[0]["attempt"], outcomes["2"]["attempts"]) == (["2"], 2, 2)
    assert second.items[0]["idempotency_key"] == first.items[2]["idempotency_key"]


def test_the_byte_limit_holds_for_the_request_as_sent_and_a_413_splits(start, endpoint):
    endpoint.script = lambda call: Answer(413) if len(call.body) > 30_000 else call.apply()
    nasty = '"\\\x01🙂'
    payloads = {f"{number}{nasty * 20}": nasty * 100 for number in range(200)} | {"large": nasty * 2000}
    outcomes = ended(start(payloads, batch='max_bytes = "100KB"'), 201)
    assert unsuccessful(outcomes) == {"large": ("failed", "too_large")}
    assert 30_000 < max(len(call.body) for call in endpoint.calls) <= 100_000
    assert Counter(endpoint.applied().values()) == {1: 200}


def test_halving_finds_the_one_item_that_spoils_a_batch(start, endpoint):
    endpoint.script = lambda call: Answer(400) if "37" in call.ids else call.apply()
    outcomes = ended(start(numbered(64), batch=f"max_items = 64\n{NO_TIMER}"), 64)
    assert unsuccessful(outcomes) == {"37": ("failed", "refused")}
    assert Counter(endpoint.applied().values()) == {1: 63}
    assert len([call for call in endpoint.calls if call.ids != ["37"]]) == 12


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "2"}, 2),
        ({"Date": formatdate(0, usegmt=True), "Retry-After": formatdate(2, usegmt=True)}, 2),
        ({"Retry-After": formatdate(0, usegmt=True)}, 0),
        ({"Retry-After": "1e999 fortnights"}, 0),
    ],
    ids=["seconds", "date", "past date", "nonsense"],
)
def test_no_call_starts_before_the_time_that_a_429_states(start, endpoint, headers, seconds):
    all_slots_taken = threading.Event()

    def script(call):
        if call.number == 7:
            all_slots_taken.set()
        endpoint.hold(all_slots_taken)
        return Answer(429, headers=headers) if call.number < 8 else call.apply()

    endpoint.script = script
    project = start(numbered(20), 'kind = "http"\nconcurrency = 8', "max_items = 1", "[backpressure]\nadaptive = false")
    outcomes = ended(project, 20)
    assert {(each["status"], each["attempts"]) for each in outcomes.values()} == {("succeeded", 1)}
    assert endpoint.calls[8].at >= endpoint.calls[7].at + seconds


def test_a_lost_reply_is_settled_by_asking_and_nothing_takes_effect_twice(start, endpoint):
    def script(call):
        if call.path.endswith("/confirm"):
            return call.confirm()
        if call.number:
            return call.apply()
        call.apply(**{"1": {}})
        return RESET

    endpoint.script = script
    asking = f'kind = "http"\nconfirm_url = "{endpoint.origin}/confirm"\nconfirm_fences = true'
    assert unsuccessful(ended(start(numbered(2), asking, batch=f"max_items = 2\n{NO_TIMER}"), 2)) == {}
    assert [(effect.id, effect.attempt) for effect in endpoint.effects] == [("0", 1), ("1", 2)]


EMBEDDINGS = 'kind = "embeddings"\nmodel = "m"'


def test_an_empty_text_fails_alone_and_no_vector_lands_on_the_wrong_item(start, endpoint):
    def script(call):
        if "" in call.json["input"]:
            return api_error(400, "Input cannot be an empty string.")
        count = len(call.json["input"])
        return embeddings(call, [0, 1, 0] if call.number == 0 else list(reversed(range(count))))

    endpoint.script = script
    texts = {"a": "one", "b": "two", "c": "", "d": "six"}
    outcomes = ended(start(texts, EMBEDDINGS, batch=f"max_items = 3\n{NO_TIMER}"), 4)
    assert unsuccessful(outcomes) == {"c": ("rejected", "empty_input")}
    assert all(outcomes[id_]["result"] == vector_of(texts[id_]) for id_ in "abd")
    assert outcomes["a"]["attempts"] == 2


def test_batches_close_on_tokens_and_split_where_the_estimate_was_low(start, endpoint):
    def tokens(text):
        """Chinese costs this server twice what is estimated."""
        return len(text.split()) if text.isascii() else 2 * len(text)

    def script(call):
        used = sum(map(tokens, call.json["input"]))
        if used > 30_000:
            return api_error(400, f"Requested {used} tokens.", code="max_tokens_per_request")
        return embeddings(call, tokens=used)

    endpoint.script = script
    texts = {str(n): f"{'word ' * 100}" if n % 2 else "中" * 100 for n in range(1000)} | {"long": "word " * 20_000}
    limits = f"{EMBEDDINGS}\nmax_request_tokens = 25_000"
    project = start(texts, limits, batch='max_items = 2000\nmax_wait = "1s"')
    outcomes = ended(project, 1001)
    assert unsuccessful(outcomes) == {"long": ("rejected", "too_large")}
    assert max(len(call.json["input"]) for call in endpoint.calls) <= 250
    del texts["long"]
    assert sum(outcomes[id_]["weight"] for id_ in texts) == pytest.approx(sum(map(tokens, texts.values())))


def test_a_spent_quota_pauses_with_its_reason_and_a_rate_limit_only_waits(start, endpoint):
    words = "You exceeded your current quota."
    answers = [api_error(429, words, code="insufficient_quota"), api_error(429, words, {"Retry-After": "1"})]
    endpoint.script = lambda call: answers[call.number] if call.number < 2 else embeddings(call)
    project = start({"a": "one"}, EMBEDDINGS)
    outcome = ended(project, 1)["a"]
    assert (outcome["status"], outcome["attempts"]) == ("succeeded", 1)
    spent, limited, last = endpoint.calls
    assert limited.at - spent.at >= 4 and last.at - limited.at >= 1
    assert "insufficient_quota" in project.worker.output()


def test_a_cut_off_chat_reply_splits_the_batch_and_every_call_is_paid_for(start, endpoint):
    def script(call):
        items = prompted(call)
        return completion('{"0": tr', "length") if len(items) > 2 else completion(dict.fromkeys(items, True))

    endpoint.script = script
    chat = 'kind = "chat"\nmodel = "m"\ninstructions = "Judge."\nschema = { type = "boolean" }'
    outcomes = ended(start(numbered(4, "text"), chat, f"max_items = 4\n{NO_TIMER}", "[cost]\nper_output_token = 1"), 4)
    assert [each["result"] for each in outcomes.values()] == [True] * 4
    assert sum(each["cost"] for each in outcomes.values()) == pytest.approx(3 * 30)


HANDLER = """
def handle(batch):
    return {item.id: 100 // int(item.payload) for item in batch.items}
"""


def test_a_raising_handler_beside_the_topology_costs_only_the_guilty_item(start, tmp_path):
    (tmp_path / "dividing.py").write_text(HANDLER)
    payloads = {str(by): by or "card-4111" for by in range(8)}
    project = start(payloads, 'kind = "python"\nhandler = "dividing:handle"\natomic = true')
    outcomes = ended(project, 8)
    assert unsuccessful(outcomes) == {"0": ("failed", "handler_raised")}
    assert outcomes["5"]["result"] == 20 and "card-4111" in outcomes["0"]["error"]["message"]
    assert "dividing.py:3" in project.worker.output() and "card-4111" not in project.worker.output()


SLOW_HANDLER = """
import pathlib, time

def handle(batch):
    while batch.items[0].id == "0" and not pathlib.Path(batch.items[0].payload).exists():
        time.sleep(0.01)
    return {item.id: [item.payload, item.attempt, item.sequence, item.version] for item in batch.items}
"""


def test_a_blocking_handler_past_its_timeout_is_uncertain_and_its_late_reply_changes_nothing(project, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_HANDLER)
    gate = tmp_path / "gate"
    handler = 'kind = "python"\nhandler = "slow:handle"\ntimeout = "3s"\nconcurrency = 1\nmax_overdue = 0'
    p = project(f"[source]\npartitions = 1\n[batch]\nmax_items = 10\n[destination]\n{handler}")
    for number in range(20):
        p.produce("acme", {"id": str(number), "payload": str(gate)})
    p.flush()
    worker = p.start("run", "--lane", "light")
    assert unsuccessful(ended(p, 10)) == {str(number): ("uncertain", "unconfirmed") for number in range(10)}
    assert worker.output().count("handler_overdue") == 1

    # No call can start until the overdue one has returned.
    gate.touch()
    outcomes = ended(p, 20)
    assert len(unsuccessful(outcomes)) == 10
    assert [outcomes[str(n)]["result"] for n in range(10, 20)] == [[str(gate), 1, n, None] for n in range(10, 20)]


def test_a_class_and_the_heavy_lane_have_their_own_endpoints_whose_outage_stops_nothing_else(project, endpoint):
    with Endpoint(listening=False) as scans, Endpoint(listening=False) as large:
        own = f'[classes.scans]\nurl = "{scans.url}"\n[heavy]\nmin_weight = 5\nurl = "{large.url}"'
        p = project(f'[source]\npartitions = 1\n[destination]\nkind = "http"\nurl = "{endpoint.url}"\n{own}')
        p.produce("acme", {"id": "scan", "payload": 0, "class": "scans"})
        p.produce("acme", {"id": "large", "payload": 0, "weight": 5})
        p.flush()
        worker = p.start("run")
        wait_until(lambda: worker.output().count("breaker_opened") >= 2, "both breakers to open")
        p.produce("acme", {"id": "usual", "payload": 0})
        p.flush()
        assert list(ended(p, 1)) == ["usual"]

        scans.listen()
        large.listen()
        assert unsuccessful(ended(p, 3)) == {}
        reached = [[id_ for call in each.calls for id_ in call.ids] for each in (endpoint, scans, large)]
        assert reached == [["usual"], ["scan"], ["large"]]
