"""Finds each item's verdict in the body of a reply."""

import codecs
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct, json

from batchgate.core.replies import Answered, Failed, Lost, Retry, Succeeded, Unknown
from batchgate.core.work import Batch
from batchgate.destinations.amounts import amount
from batchgate.destinations.expressions import Expression, decode_exactly, encode_exactly
from batchgate.destinations.http.client import Response
from batchgate.destinations.http.pacing import number, stated_wait

_PRESSURE_HEADER = "batchgate-pressure"
_NULL = Raw(b"null")
TWO_RESULTS = Unknown("The reply held two results for the item.")


class Result(Struct, gc=False):
    """Loosely typed, so that one odd result does not spoil its neighbours'."""

    id: Any = None
    status: Any = None
    result: Raw = _NULL
    error: Any = None
    weight: Any = None
    retry_after: Any = None

    @property
    def message(self) -> str:
        if self.error is None:
            return f"The endpoint gave the status {json.encode(self.status).decode()} and no reason."
        return self.error if isinstance(self.error, str) else json.encode(self.error).decode()


class _Body(Struct, gc=False):
    results: list[Result | list[Any] | str | float | bool | None]
    pressure: Any = None


_decode = json.Decoder(_Body).decode


def send_verdict(result: Result) -> object:
    """A status is one of the contract's words, a boolean or an HTTP status."""
    match result.status:
        case "succeeded" | True:
            pass
        case int(status) if 200 <= status < 300:
            pass
        case "retry" | 408 | 429:
            return Retry(result.message, amount(result.retry_after))
        case "failed" | False:
            return Failed(result.message)
        case int(status) if 400 <= status < 500:
            return Failed(result.message)
        case _:
            return Unknown(f"The status {json.encode(result.status).decode()} settles nothing. {result.error or ''}")
    return result.result if result.weight is None else Succeeded(result.result, amount(result.weight))


def confirm_verdict(result: Result, *, fenced: bool) -> object:
    verdict = Retry("The endpoint never saw the attempt.") if result.status == "not_seen" else send_verdict(result)
    if isinstance(verdict, Retry) and not fenced:
        return Unknown("The endpoint has not seen the attempt, but it may yet arrive: `confirm_fences` is not set.")
    return verdict


def answered(
    response: Response,
    verdicts: Mapping[str, object],
    pressure: object = None,
    weight: float | None = None,
    output_tokens: int = 0,
) -> Answered:
    level = number(response.headers.get(_PRESSURE_HEADER)) if pressure is None else amount(pressure)
    return Answered(verdicts, weight, output_tokens, level and min(level, 1.0), stated_wait(response.headers))


def json_text(response: Response) -> bytes:
    """Parts of it go into outcomes unparsed, so it must be valid UTF-8 and on one line. Raises `ValueError`."""
    if response.defect:
        raise ValueError(response.defect)
    body = response.body.removeprefix(codecs.BOM_UTF8)
    body.decode()
    return json.format(body, indent=-1) if b"\n" in body or b"\r" in body else body


def unreadable(response: Response, problem: object) -> Lost:
    return Lost(f"{response.origin} answered {response.status}, but the reply cannot be used: {problem}")


class ResultReader:
    def __init__(
        self, judge: Callable[[Result], object], expression: str | None = None, *, by_position: bool = False
    ) -> None:
        self._judge = judge
        self._expression = None if expression is None else Expression("results", expression)
        self._by_position = by_position

    def read(self, response: Response, batch: Batch) -> Answered | Lost:
        try:
            text = json_text(response)
            if self._expression:
                text = encode_exactly({"results": self._expression.search(decode_exactly(text))})
            body = _decode(text)
        except (msgspec.DecodeError, ValueError, TypeError, RecursionError) as problem:
            return unreadable(response, problem)
        ids = batch.ids
        if self._by_position and len(body.results) != len(ids):
            return unreadable(response, f"it has {len(body.results)} results for {len(ids)} items")
        verdicts: dict[str, object] = {}
        for position, result in enumerate(body.results):
            if isinstance(result, Result) and (self._by_position or type(result.id) in {str, int}):
                id_ = ids[position] if self._by_position else str(result.id)
                verdicts[id_] = TWO_RESULTS if id_ in verdicts else self._judge(result)
        return answered(response, verdicts, body.pressure)
