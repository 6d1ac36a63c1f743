"""Reads how long a server wants to be left alone."""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

from batchgate.destinations.amounts import amount

_COUNTERS = (
    ("x-ratelimit-remaining-requests", "x-ratelimit-reset-requests"),
    ("x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"),
    ("x-ratelimit-remaining", "x-ratelimit-reset"),
    ("x-rate-limit-remaining", "x-rate-limit-reset"),
    ("ratelimit-remaining", "ratelimit-reset"),
)
_DURATION = re.compile(r"(?:([\d.]+)h)?(?:([\d.]+)m(?!s))?(?:([\d.]+)s)?(?:([\d.]+)ms)?")
_EPOCH_SECONDS = 1e9
_EPOCH_MILLISECONDS = 1e12
"""A reset this large is a point in time, not a delay."""


def number(text: str | None) -> float | None:
    try:
        return None if text is None else amount(float(text))
    except ValueError:
        return None


def stated_wait(headers: Mapping[str, str]) -> float | None:
    """Seconds, from Retry-After, or else from the rate limits that have nothing left. None if nothing is usable."""
    if milliseconds := number(headers.get("retry-after-ms")):
        return milliseconds / 1000
    if (text := headers.get("retry-after")) and (seconds := number(text) or _until(_date(text), headers)):
        return seconds
    resets = [headers.get(reset, "") for remaining, reset in _COUNTERS if number(headers.get(remaining)) == 0]
    for policy in headers.get("ratelimit", "").split(","):
        if re.search(r";\s*r=0+\b", policy):
            resets += re.findall(r";\s*t=(\d+)", policy)
    return max((_reset(text, headers) or 0 for text in resets), default=0) or None


def _reset(text: str, headers: Mapping[str, str]) -> float | None:
    if (value := number(text)) is not None:
        if value < _EPOCH_SECONDS:
            return value
        return _until(value if value < _EPOCH_MILLISECONDS else value / 1000, headers)
    if parts := _DURATION.fullmatch(text):
        return sum((number(part) or 0) * unit for part, unit in zip(parts.groups(), (3600, 60, 1, 0.001), strict=True))
    return _until(_date(text), headers)


def _date(text: str) -> float | None:
    try:
        return mktime_tz(parts) if (parts := parsedate_tz(text)) else None
    except ValueError, OverflowError:
        return None


def _until(moment: float | None, headers: Mapping[str, str]) -> float | None:
    """Measured on the server's clock, which may be far from ours."""
    if moment is None:
        return None
    sent_at = _date(headers.get("date", ""))
    return amount(moment - (time.time() if sent_at is None else sent_at))
