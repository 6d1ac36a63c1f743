"""The shared contract, for the kinds that need no server of their own."""

import json
from contextlib import contextmanager

import pytest

import batchgate
from tests.destinations.contract import ListedResultsContract, WireContract
from tests.support import openai_mock
from tests.support.calls import Caller, item
from tests.support.endpoint import RESET, Answer, Endpoint


class Service:
    """Each item's text is its id, unless it is meant to be refused."""

    def __init__(self):
        self.effects = set()
        self.fault = self.victim = None

    def good(self, id_):
        return item(id_, {"text": id_})

    def bad(self, id_):
        return item(id_, {"text": "bad"})

    def oversized(self, id_):
        return item(id_, {"text": "huge"})

    def applied(self):
        return self.effects

    @contextmanager
    def _with(self, fault, victim=None):
        self.fault, self.victim = fault, victim
        yield
        self.fault = self.victim = None

    def losing_confirmation(self):
        return self._with("lose")

    def overloaded(self):
        return self._with("overload")

    def leaving_out(self, id_):
        return self._with("leave_out", id_)

    def repeating(self, id_):
        return self._with("repeat", id_)

    def listed(self, texts):
        """The positions of the items as the reply lists them."""
        copies = {"leave_out": 0, "repeat": 2}.get(self.fault, 1)
        return [n for n, text in enumerate(texts) for _ in range(copies if text == self.victim else 1)]


class WireService(Service):
    too_large = Answer(413)
    refuses_whole_batch = False

    def script(self, call):
        texts = self.texts(call)
        if self.fault == "overload":
            return Answer(429)
        if "huge" in texts:
            return self.too_large
        if "bad" in texts and self.refuses_whole_batch:
            return openai_mock.api_error(400, "Invalid input.")
        self.effects.update(set(texts) - {"bad"})
        return RESET if self.fault == "lose" else self.answer(call, texts)


class ContractEndpoint(WireService):
    def table(self, origin):
        return {"kind": "http", "url": origin}

    def texts(self, call):
        return [each["payload"]["text"] for each in call.items]

    def answer(self, call, texts):
        listed = reversed(self.listed(texts))
        results = [{"id": call.ids[n], "status": "failed" if texts[n] == "bad" else "succeeded"} for n in listed]
        return Answer(200, {"results": results})


class ExistingEndpoint(WireService):
    def table(self, origin):
        shape = {"item": "{key: id, name: payload.text, again: [id, sequence]}", "body": "{org: tenant, rows: items}"}
        reading = {"results": "rows[].{status: ok}", "match": "position"}
        return {"kind": "http", "url": origin, "atomic": True, **shape, **reading}

    def texts(self, call):
        return [row["name"] for row in call.json["rows"]]

    def answer(self, call, texts):
        return Answer(200, {"rows": [{"ok": texts[n] != "bad"} for n in self.listed(texts)]})


class EmbeddingsServer(WireService):
    too_large = openai_mock.api_error(400, "Too many tokens.", code="max_tokens_per_request")
    refuses_whole_batch = True

    def table(self, origin):
        return {"kind": "embeddings", "url": origin, "model": "m"}

    def texts(self, call):
        return call.json["input"]

    def answer(self, call, texts):
        return openai_mock.embeddings(call, self.listed(texts))


class ChatServer(WireService):
    too_large = openai_mock.api_error(400, "Too long.", code="context_length_exceeded")
    refuses_whole_batch = True

    def table(self, origin):
        return {"kind": "chat", "url": origin, "model": "m", "instructions": "Judge.", "schema": {"type": "boolean"}}

    def texts(self, call):
        return [payload["text"] for payload in openai_mock.prompted(call).values()]

    def answer(self, call, texts):
        keys = list(openai_mock.prompted(call))
        return openai_mock.completion("{" + ",".join(f"{json.dumps(keys[n])}: true" for n in self.listed(texts)) + "}")


class TestOverHttp(WireContract):
    @pytest.fixture(params=[ContractEndpoint, ExistingEndpoint, EmbeddingsServer, ChatServer])
    def subject(self, request):
        service = request.param()
        with Endpoint(service.script) as service.endpoint, Caller(service.table(service.endpoint.origin)) as caller:
            service.caller = caller
            yield service


class Handlers(Service):
    def plain(self, batch):
        texts = [each.payload["text"] for each in batch.items]
        if self.fault == "overload":
            raise batchgate.Unavailable("Busy.")
        if "huge" in texts:
            raise MemoryError
        self.effects.update(set(texts) - {"bad"})
        if self.fault == "lose":
            raise ConnectionResetError
        return {batch.items[n].id: batchgate.Failed() if texts[n] == "bad" else n for n in self.listed(texts)}

    async def coroutine(self, batch):
        return self.plain(batch)


class TestPython(ListedResultsContract):
    @pytest.fixture(params=["plain", "coroutine"])
    def subject(self, request, python_caller):
        service = Handlers()
        service.caller = python_caller(getattr(service, request.param), idempotent=True)
        return service
