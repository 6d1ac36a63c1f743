"""What an HTTP status says about a call."""

from collections.abc import Mapping

from batchgate.core.replies import Lost, Refused, Unavailable
from batchgate.destinations.http.client import Response
from batchgate.destinations.http.pacing import stated_wait
from batchgate.topology.http import Meaning

_OPERATOR = (401, 403, 404, 405, 406, 407, 410, 411, 414, 415, 421, 426, 431, 501, 505, 511)
_DEFAULTS: dict[str, Meaning] = {
    "2xx": "answered",
    "3xx": "operator",
    "303": "unknown",  # See Other is how some servers say that a POST is done.
    "400": "refused",
    "402": "quota",
    "408": "outage",
    "413": "too_large",
    "422": "refused",
    "425": "throttled",
    "429": "throttled",
    **dict.fromkeys(map(str, _OPERATOR), "operator"),
}
_WITH_RETRY_AFTER: dict[int, Meaning] = {413: "throttled", 503: "outage"}
_ADVICE = {
    3: "Redirects are not followed: put the final address in `url`.",
    401: "Check the credentials.",
    403: "Check the credentials and their permissions.",
    404: "Check `url`.",
    405: "Check `url` and `method`.",
}
_EXCERPT_BYTES = 500


def look_up(status: int, meanings: Mapping[str, Meaning]) -> Meaning | None:
    return meanings.get(str(status)) or meanings.get(f"{status // 100}xx")


def usual_meaning(response: Response) -> Meaning:
    if "retry-after" in response.headers and response.status in _WITH_RETRY_AFTER:
        return _WITH_RETRY_AFTER[response.status]
    return look_up(response.status, _DEFAULTS) or "unknown"


def setback(response: Response, meaning: Meaning, *, maybe_applied: bool = False) -> Refused | Unavailable | Lost:
    """The reply for any meaning but `answered`."""
    summary = f"{response.origin} answered {response.status}"
    match meaning:
        case "outage" | "throttled" | "quota" | "operator":
            # This message is logged, so it leaves out the body, which may quote a payload or a key.
            advice = _ADVICE.get(response.status) or _ADVICE.get(response.status // 100, "")
            return Unavailable(f"{summary}. {advice}".rstrip(), meaning, stated_wait(response.headers))
    excerpt = response.body[:_EXCERPT_BYTES].decode(errors="replace").strip()
    message = f"{summary}: {excerpt}" if excerpt else f"{summary}."
    if meaning in {"refused", "too_large"}:
        return Refused(message, code=meaning, maybe_applied=maybe_applied)
    return Lost(message)
