"""Turns what a handler returned or raised into a reply."""

import traceback
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from types import NoneType

import structlog
from msgspec import Raw, json

from batchgate.core.replies import Answered, Continue, Failed, Refused, Reply, Retry, Succeeded, Unavailable, Unknown
from batchgate.destinations import handler
from batchgate.destinations.amounts import amount

_ALWAYS_JSON = frozenset({NoneType, bool})
_PLAIN = _ALWAYS_JSON | {int, float, str, list, dict, tuple}


def _as_list(value: object) -> object:
    """For the arrays and scalars of NumPy and its like."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds an object of type {type(value).__name__}")


_encode = json.Encoder(enc_hook=_as_list, decimal_format="number").encode
_split = json.Decoder(dict[str, Raw]).decode
_validate = json.Decoder(Raw).decode


def read_return(returned: object, batch: handler.Batch) -> Reply:
    """Results are encoded here and now, because the handler may change its objects before the outcome is written."""
    if isinstance(returned, handler.Unavailable):
        return read_exception(returned)
    if type(returned) is dict and (kinds := set(map(type, returned.values()))) <= _PLAIN:
        try:
            return Answered(returned.copy() if kinds <= _ALWAYS_JSON else _split(_encode(returned)))
        except Exception:
            pass  # The slow way finds which result is at fault.
    if isinstance(returned, Mapping):
        return Answered({item.id: _verdict(returned[item.id]) for item in batch.items if item.id in returned})
    wrong = Unknown(f"The handler must return a dict from item id to result, and returned {type(returned).__name__}.")
    return Answered({item.id: wrong for item in batch.items})


def _verdict(value: object) -> object:
    try:
        match value:
            case Succeeded(result, weight):
                return Succeeded(_validate(_encode(result)), amount(weight))
            case Failed(message, code):
                return Failed(str(message), ascii(code).strip("'")[:100])
            case Retry(message, after):
                return Retry(str(message), amount(after))
            case Unknown(message):
                return Unknown(str(message))
            case handler.Unavailable():
                return Retry(str(value), amount(value.retry_after))
            case BaseException():
                return Unknown(f"The handler gave an exception as the result: {describe(value)}")
            case Continue() | type():
                raise TypeError(f"it is {value!r}")
        return _validate(_encode(value))
    except Exception as problem:
        return Unknown(f"The handler ran, but its result for this item is not JSON: {problem}")


def read_exception(problem: BaseException) -> Reply:
    if isinstance(problem, handler.Unavailable):
        return Unavailable(str(problem), retry_after=amount(problem.retry_after))
    _log_once(type(problem).__name__, _place(problem))
    return Refused(describe(problem), code="handler_raised", maybe_applied=True)


def describe(problem: BaseException) -> str:
    text = "".join(traceback.format_exception_only(problem)).strip()
    place = _place(problem)
    return f"{text} ({place})" if place else text


def _place(problem: BaseException) -> str:
    frames = list(traceback.walk_tb(problem.__traceback__))
    return f"{Path(frames[-1][0].f_code.co_filename).name}:{frames[-1][1]}" if frames else ""


@lru_cache(maxsize=256)
def _log_once(exception: str, place: str) -> None:
    """Without the exception's text, which may quote a payload."""
    structlog.get_logger().warning("handler_raised", exception=exception, place=place)
