"""Turns each item's text into a vector."""

import struct
from math import isfinite

from msgspec import Raw, Struct, json

from batchgate.core.replies import Reply
from batchgate.core.traits import Appraisal, Traits
from batchgate.destinations.http.client import Response
from batchgate.destinations.http.results import answered
from batchgate.destinations.openai.model import ModelDestination, Usage
from batchgate.records.item import Item
from batchgate.records.status import error
from batchgate.topology.openai import EmbeddingsSettings

_ESTIMATE_SLACK = 1.5
"""Only this far over the limit is an estimate proof enough. Nearer to it, the server decides."""
_PAYLOAD_WANTED = "The payload must be a string or have `text`, unless `[destination] input` names the field"
_OWN_SERVER_TOKENS = 400
"""Smaller batches have less padding, and stay in the processor's cache. Hosted services count requests instead."""


class _Row(Struct, gc=False):
    embedding: list[float] | bytes
    """A string is base64 of little-endian float32."""
    index: int | None = None


class _Body(Struct, gc=False):
    data: list[_Row]
    usage: Usage | None = None


_decode = json.Decoder(_Body).decode


class EmbeddingsDestination(ModelDestination[EmbeddingsSettings]):
    path = "/embeddings"

    def __init__(self, settings: EmbeddingsSettings) -> None:
        super().__init__(settings)
        self._longest = settings.max_input_tokens * (1 if settings.tokenizer else _ESTIMATE_SLACK)
        is_own_server = settings.url.lower().startswith("http://")
        self.traits = self._completed(
            Traits(
                max_items=settings.max_inputs,
                max_weight=settings.max_request_tokens,
                best_weight=_OWN_SERVER_TOKENS if settings.group_by_length and is_own_server else None,
                batch_like_weights=settings.group_by_length,
            )
        )

    def _text(self, item: Item) -> object:
        value = self._input_of(item)
        return value.get("text") if self._input is None and isinstance(value, dict) else value

    def _appraise(self, item: Item) -> Appraisal:
        text = self._text(item)
        if not isinstance(text, str):
            wanted = "`input` must give a string" if self._input else _PAYLOAD_WANTED
            return Appraisal(0, problem=error("empty_input", f"The item has no text to embed. {wanted}."))
        if not text.strip():
            return Appraisal(0, problem=error("empty_input", "The text to embed is empty."))
        tokens = self._count_tokens(text)
        appraisal = Appraisal(len(json.encode(text)) + len(","), float(tokens))
        if tokens > self._longest:
            # Some servers would cut it silently, and return a vector of its beginning.
            limit = f"`max_input_tokens` is {self._settings.max_input_tokens:,}"
            about = "" if self._settings.tokenizer else "about "
            appraisal.problem = error("too_large", f"The text has {about}{tokens:,} tokens, and {limit}.")
        return appraisal

    def _request(self, items: list[Item]) -> bytes:
        texts = [self._text(item) for item in items]
        fields = {"model": self._settings.model, "input": texts, "encoding_format": "float"}
        return json.encode(fields | self._settings.options)

    def _read(self, body: bytes, response: Response, items: list[Item]) -> Reply:
        reply = _decode(body)
        vectors = [_vector(row) for row in _in_order(reply.data, len(items))]
        lengths = set(map(len, vectors))
        if len(lengths) != 1 or 0 in lengths:
            raise ValueError("its vectors are empty or differ in length")
        if (asked := self._settings.options.get("dimensions")) and lengths != {asked}:
            raise ValueError(f"its vectors have {lengths.pop()} dimensions, and `dimensions` is {asked}")
        verdicts = {item.id: Raw(json.encode(vector)) for item, vector in zip(items, vectors, strict=True)}
        return answered(response, verdicts, weight=(reply.usage or Usage()).weight)


def _in_order(rows: list[_Row], count: int) -> list[_Row]:
    if len(rows) != count:
        raise ValueError(f"it has {len(rows)} vectors for {count} texts")
    if all(row.index in (None, position) for position, row in enumerate(rows)):
        return rows
    # Some servers leave out an index that is zero.
    by_index = {row.index or 0: row for row in rows}
    if by_index.keys() != set(range(count)):
        raise ValueError(f"its indexes are not 0 to {count - 1}, once each")
    return [by_index[index] for index in range(count)]


def _vector(row: _Row) -> list[float]:
    if isinstance(row.embedding, list):
        return row.embedding
    if len(row.embedding) % 4:
        raise ValueError("a vector is not packed float32")
    vector = list(struct.unpack(f"<{len(row.embedding) // 4}f", row.embedding))
    if not isfinite(sum(vector)):
        raise ValueError("a vector is not finite")
    return vector
