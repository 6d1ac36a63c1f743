"""What the embeddings and chat destinations share."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import msgspec
from msgspec import Struct, structs
from multidict import CIMultiDict
from yarl import URL

from batchgate.core.replies import Reply, Unavailable
from batchgate.core.traits import Appraisal, Traits
from batchgate.core.work import Batch
from batchgate.destinations.amounts import amount
from batchgate.destinations.expressions import Expression, decode_exactly
from batchgate.destinations.http.client import HttpClient, Response
from batchgate.destinations.http.results import json_text, unreadable
from batchgate.destinations.http.statuses import look_up, setback
from batchgate.destinations.openai.errors import read_error
from batchgate.destinations.openai.tokens import token_counter
from batchgate.destinations.protocol import Destination
from batchgate.records.item import Item
from batchgate.records.status import error
from batchgate.topology.openai import ModelSettings


class Usage(Struct):
    prompt_tokens: Any = None
    completion_tokens: Any = None

    @property
    def weight(self) -> float | None:
        """Servers that do not count report zero."""
        return amount(self.prompt_tokens) or None

    @property
    def output_tokens(self) -> int:
        return int(amount(self.completion_tokens) or 0)


class ModelDestination[Settings: ModelSettings](Destination):
    path: ClassVar[str]

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client = HttpClient(settings)
        base = URL(settings.url)
        path = f"{base.raw_path.rstrip('/').removesuffix(self.path)}{self.path}"
        self._url = base.with_path(path, encoded=True, keep_query=True)
        self._input = None if settings.input is None else Expression("input", settings.input)
        self._count_tokens = token_counter(settings.tokenizer)

    @abstractmethod
    def _appraise(self, item: Item) -> Appraisal:
        """May raise for a payload that it cannot read."""

    @abstractmethod
    def _request(self, items: list[Item]) -> bytes: ...

    @abstractmethod
    def _read(self, body: bytes, response: Response, items: list[Item]) -> Reply:
        """Raises `ValueError` for a reply that breaks the protocol."""

    def _completed(self, traits: Traits) -> Traits:
        return replace(
            traits,
            envelope_bytes=len(self._request([])),
            appraise=self._appraise_safely,
            has_health_check=self._settings.health_url is not None,
        )

    def _input_of(self, item: Item) -> object:
        payload = decode_exactly(item.payload or b"null")
        return self._input.search(payload) if self._input else payload

    def _appraise_safely(self, item: Item) -> Appraisal:
        try:
            return self._appraise(item)
        except Exception as problem:
            return Appraisal(0, problem=error("invalid", f"The model's input cannot be read from it: {problem}"))

    async def send(self, batch: Batch) -> Reply:
        items = [entry.item for entry in batch.entries]
        headers = self._headers(self._settings.tenant_api_keys.get(batch.tenant, self._settings.api_key))
        response = await self._client.request("POST", self._url, headers, self._request(items))
        if not isinstance(response, Response):
            return response
        meaning, code = look_up(response.status, self._settings.statuses), None
        if meaning is None:
            meaning, code = ("answered", None) if response.status // 100 == 2 else read_error(response)
        if meaning != "answered":
            reply = setback(response, meaning)
            if code and isinstance(reply, Unavailable):
                return structs.replace(reply, message=f"{response.origin} answered {response.status}: {code}.")
            return reply
        try:
            return self._read(json_text(response), response, items)
        except (msgspec.DecodeError, ValueError, RecursionError) as problem:
            return unreadable(response, problem)

    async def check_health(self) -> Reply:
        return await self._client.check_health(self._headers(self._settings.api_key))

    async def close(self) -> None:
        await self._client.close()

    def _headers(self, api_key: str | None) -> CIMultiDict[str]:
        headers = CIMultiDict(self._settings.headers)
        headers.setdefault("Content-Type", "application/json")
        if api_key:
            headers["Authorization"] = f"Bearer {api_key}"
        return headers
