"""Model servers use one status for faults of the item, the batch and the account. The body tells them apart."""

import re
from typing import Any

import msgspec
from msgspec import json

from batchgate.destinations.http.client import Response
from batchgate.destinations.http.statuses import usual_meaning
from batchgate.topology.http import Meaning

_BY_CODE: dict[str, Meaning] = {
    "insufficient_quota": "quota",
    "billing_not_active": "quota",
    "billing_hard_limit_reached": "quota",
    "credit_balance_exhausted": "quota",
    "max_tokens_per_request": "too_large",
    "context_length_exceeded": "too_large",
    "exceed_context_size_error": "too_large",
    "model_not_found": "operator",
    "invalid_api_key": "operator",
    "invalid_json_schema": "operator",
    "unknown_parameter": "operator",
    "unsupported_parameter": "operator",
    "unsupported_value": "operator",
}
_TOO_LARGE = re.compile(r"^Request too large|maximum context length|too large to process")
_OVERLOADED = (503, 529)


def _error_of(response: Response) -> dict[str, Any]:
    try:
        body = json.decode(response.body)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        return {}
    match body:
        case {"error": dict(error)} | [{"error": dict(error)}] | dict(error):
            return error
    return {}


def read_error(response: Response) -> tuple[Meaning, str | None]:
    """What a status outside 2xx means, and the code that said so. Only known codes come back, so it may be logged."""
    error = _error_of(response)
    for code in (str(error.get("code")), str(error.get("type"))):
        if code in _BY_CODE:
            return _BY_CODE[code], code
    if _TOO_LARGE.search(str(error.get("message") or error.get("error"))):
        return "too_large", None
    return ("outage" if response.status in _OVERLOADED else usual_meaning(response)), None
