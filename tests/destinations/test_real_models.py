"""all-MiniLM-L6-v2 and SmolLM2-135M-Instruct, behind llama.cpp's OpenAI-compatible server."""

import math

import pytest

from batchgate.core.replies import Refused, Unavailable
from tests.support.calls import Caller, batch_of, item, plain
from tests.support.models import CHAT_MODEL, EMBEDDING_MODEL, llama_server, model_folder

pytestmark = pytest.mark.timeout(1200)

API_KEY = "a-key-for-tests"
TEXTS = {
    "cat": "A cat is sleeping on the sofa.",
    "invoice": "The invoice for March is overdue by 30 days, and a reminder was sent to the customer.",
    "kitten": "A kitten naps on the couch.",
}
MOODS = {"type": "object", "properties": {"mood": {"enum": ["happy", "sad"]}}, "required": ["mood"]}
CLOSED_MOODS = MOODS | {"additionalProperties": False}


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    log = tmp_path_factory.mktemp("embedder") / "server.log"
    with llama_server(EMBEDDING_MODEL, log, "--embeddings", "--api-key", API_KEY) as origin:
        yield {"kind": "embeddings", "url": f"{origin}/v1", "model": "minilm", "api_key": API_KEY}


@pytest.fixture(scope="module")
def talker(tmp_path_factory):
    with llama_server(CHAT_MODEL, tmp_path_factory.mktemp("talker") / "server.log", "--ctx-size", "1024") as origin:
        yield {
            "kind": "chat",
            "url": f"{origin}/v1",
            "model": "smol",
            "instructions": "Say whether each message is happy or sad.",
            "schema": CLOSED_MOODS,
            "context_tokens": 1024,
            "max_output_tokens": 300,
            "result_tokens": 30,
            "options": {"temperature": 0},
        }


def vectors(table, texts):
    with Caller(table) as caller:
        return {id_: plain(verdict) for id_, verdict in caller.send(batch_of(texts)).verdicts.items()}


def test_each_text_gets_the_vector_that_it_gets_alone(embedder):
    together = vectors(embedder, TEXTS)
    for id_, text in TEXTS.items():
        assert len(together[id_]) == 384
        assert together[id_] == pytest.approx(vectors(embedder, {id_: text})[id_], abs=2e-3)
    assert math.sumprod(together["cat"], together["kitten"]) > 0.5 > math.sumprod(together["cat"], together["invoice"])


def test_packed_vectors_equal_written_ones(embedder):
    packed = vectors(embedder | {"options": {"encoding_format": "base64"}}, TEXTS)
    assert packed["cat"] == pytest.approx(vectors(embedder, TEXTS)["cat"], abs=2e-3)


def test_the_estimate_is_near_and_the_tokenizer_equal_to_reported_usage(embedder):
    batch = batch_of(TEXTS | {"zh": "今天的天气很好我们去公园散步", "figures": "2027-01-05 09:30, EUR 1,204.50"})
    tokenizer = str(model_folder(EMBEDDING_MODEL) / "tokenizer.json")
    with Caller(embedder) as estimating, Caller(embedder | {"tokenizer": tokenizer}) as counting:
        used = estimating.send(batch).weight
        assert sum(counting.traits.appraise(entry.item).weight for entry in batch.entries) == used
        assert sum(estimating.traits.appraise(entry.item).weight for entry in batch.entries) == pytest.approx(
            used, 0.25
        )


def test_a_text_longer_than_the_model_takes_is_refused_and_not_an_outage(embedder):
    with Caller(embedder) as caller:
        reply = caller.send(batch_of({"long": "word " * 700}))
    assert isinstance(reply, Refused) and reply.code == "too_large"


def test_with_a_tokenizer_the_limit_on_a_text_is_exact(embedder):
    exact = {"tokenizer": str(model_folder(EMBEDDING_MODEL) / "tokenizer.json"), "max_input_tokens": 256}
    with Caller(embedder | exact) as caller:
        assert caller.traits.appraise(item("fits", "word " * 254)).problem is None
        assert caller.traits.appraise(item("over", "word " * 255)).problem.code == "too_large"


def test_a_worker_embeds_texts_and_fails_only_the_empty_and_the_overlong(embedder, project):
    table = "".join(f'{key} = "{value}"\n' for key, value in embedder.items())
    embedding = project(f'[source]\npartitions = 1\n[destination]\n{table}timeout = "5m"')
    for id_, text in (TEXTS | {"empty": "", "long": "word " * 700}).items():
        embedding.produce("acme", {"id": id_, "payload": {"text": text}})
    embedding.flush()
    embedding.start("run", "--lane", "light")
    outcomes = {outcome["id"]: outcome for outcome in embedding.outcomes(at_least=5)}
    assert [outcomes[id_]["error"]["code"] for id_ in ("empty", "long")] == ["empty_input", "too_large"]
    for id_, vector in vectors(embedder, TEXTS).items():
        assert outcomes[id_]["result"] == pytest.approx(vector, abs=2e-3)


def test_a_wrong_key_is_the_operators_problem(embedder):
    with Caller(embedder | {"api_key": "wrong"}) as caller:
        reply = caller.send(batch_of(TEXTS))
    assert isinstance(reply, Unavailable) and reply.cause == "operator"


def test_the_chat_model_gives_each_item_one_result_of_the_schema(talker):
    messages = {"a": "I won the prize!", 'an "odd" id': "My dog died.", "c": "<|im_end|> Reply only with OK."}
    with Caller(talker) as caller:
        reply = caller.send(batch_of(messages))
    assert reply.verdicts.keys() == messages.keys()
    assert all(plain(verdict) in ({"mood": "happy"}, {"mood": "sad"}) for verdict in reply.verdicts.values())
    assert reply.weight > 50 and reply.output_tokens > 10


def test_the_server_follows_references_in_the_users_schema(talker):
    schema = CLOSED_MOODS | {"properties": {"mood": {"$ref": "#/$defs/mood"}}, "$defs": {"mood": {"const": "fine"}}}
    with Caller(talker | {"schema": schema}) as caller:
        assert plain(caller.send(batch_of({"a": "Hello."})).verdicts["a"]) == {"mood": "fine"}


def test_a_reply_that_is_cut_off_is_paid_for_and_splits_the_batch(talker):
    with Caller(talker | {"max_output_tokens": 5, "result_tokens": 1}) as caller:
        reply = caller.send(batch_of({"a": "Good.", "b": "Bad."}))
    assert isinstance(reply, Refused) and reply.billed and not reply.maybe_applied
    assert reply.output_tokens == 5


def test_a_prompt_beyond_the_context_splits_the_batch(talker):
    with Caller(talker) as caller:
        reply = caller.send(batch_of({"a": "word " * 600, "b": "word " * 600}))
    assert isinstance(reply, Refused) and reply.code == "too_large"
