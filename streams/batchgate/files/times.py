"""Times in cells. Neither the zone nor the order of day and month is guessed."""

import re
from datetime import datetime, tzinfo

_NUMBER = re.compile(r"[+-]?[\d.,'\s]+([eE][+-]?\d+)?")


def looks_like_number(text: str) -> bool:
    """As against a date, which has dashes, slashes, colons, words or two points."""
    return _NUMBER.fullmatch(text) is not None and text.count(".") != 2


def parse_time(text: str, *, pattern: str | None = None, zone: tzinfo | None = None) -> datetime:
    """ISO 8601, or the `strptime` pattern. A time that names no zone is in `zone`. Raises `ValueError`."""
    text = text.strip()
    try:
        moment = datetime.strptime(text, pattern) if pattern else datetime.fromisoformat(text.upper())
    except ValueError:
        if pattern:
            raise ValueError(f"{text!r} does not match --time-format {pattern!r}") from None
        raise ValueError(
            f"{text!r} is not a time like 2027-01-31T09:30:00Z. For another form pass --time-format, "
            "as in '%d/%m/%Y %H:%M'"
        ) from None
    if moment.tzinfo is not None:
        return moment
    if zone is None:
        raise ValueError(f"{text!r} names no time zone. Add one, or pass --timezone, as in UTC or Europe/Paris")
    return moment.replace(tzinfo=zone)
