"""Turns what an event holds into what an item's field takes. Each raises `ValueError` with the rest of a sentence."""

from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from typing import Any
from zoneinfo import ZoneInfo

from batchgate.records.item import MAX_INTEGER
from batchgate.topology.source import SourceSettings

_MILLISECONDS = {"s": Decimal(1000), "ms": Decimal(1), "us": Decimal("0.001"), "ns": Decimal("0.000001")}
_PLAUSIBLE = [datetime(year, 1, 1, tzinfo=UTC).timestamp() * 1000 for year in (1980, 9999)]
_MAX_DIGITS = 100


def as_name(value: Any) -> str:
    """17, 17.0 and "17" name the same thing."""
    kind = type(value)
    if kind is str or kind is int:
        return str(value)
    if kind is Decimal:
        whole = abs(value.adjusted()) < _MAX_DIGITS and value == value.to_integral_value()
        return str(int(value) if whole else value)
    if kind is bool:
        return "true" if value else "false"
    raise ValueError("is neither text nor a number")


def as_names(value: Any) -> list[str]:
    return [as_name(member) for member in value] if type(value) is list else [as_name(value)]


def as_decimal(value: Any) -> Decimal | None:
    try:
        number = Decimal(value) if type(value) in (int, str, Decimal) else None
    except InvalidOperation:
        return None
    return number if number is not None and number.is_finite() and number.adjusted() < _MAX_DIGITS else None


def as_number(value: Any) -> float:
    number = as_decimal(value)
    if number is None:
        raise ValueError("is not a number")
    return float(number)


def as_integer(value: Any) -> int:
    number = as_decimal(value)
    if number is None or abs(number) > MAX_INTEGER or number != number.to_integral_value():
        raise ValueError("is not a whole number of 64 bits")
    return int(number)


def time_reader(source: SourceSettings) -> Callable[[Any], datetime | float]:
    """Guesses nothing: a wrong unit or zone would make items expire, or never."""
    scale = _MILLISECONDS[source.time_unit]
    zone = ZoneInfo(source.time_zone) if source.time_zone else None

    def as_time(value: Any) -> datetime | float:
        if (number := as_decimal(value)) is not None:
            count = float(number * scale)
            if not _PLAUSIBLE[0] <= count <= _PLAUSIBLE[1]:
                raise ValueError(f"is no time from 1980 to 9999 in {source.time_unit}: set [source] time_unit")
            return count
        try:
            moment = datetime.fromisoformat(as_name(value).strip().upper().replace(" UTC", "Z"))
        except ValueError:
            raise ValueError("is neither an ISO 8601 time, such as 2027-01-05T09:30:00Z, nor a number") from None
        if moment.tzinfo is None and zone is None:
            raise ValueError("is a time with no zone: set [source] time_zone")
        return moment if moment.tzinfo else moment.replace(tzinfo=zone)

    return as_time
