"""Quantities that a topology writes with a unit."""

import re
from typing import Self

_NUMBER_AND_UNIT = re.compile(r"\s*(\d[\d_]*(?:\.\d+)?)\s*([a-z]*)\s*", re.IGNORECASE)
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_COUNTS = {"": 1, "k": 10**3, "m": 10**6}


def _scaled(text: object, units: dict[str, float] | dict[str, int], example: str) -> float:
    match = _NUMBER_AND_UNIT.fullmatch(text) if isinstance(text, str) else None
    if match is None or match[2].lower() not in units:
        raise ValueError(f"{text!r} needs a number and a unit ({', '.join(filter(None, units))}), as in {example}")
    return float(match[1]) * units[match[2].lower()]


class Duration(float):
    """Seconds."""

    @classmethod
    def parse(cls, text: object) -> Self:
        return cls(_scaled(text, _SECONDS, '"50ms"'))


class Size(int):
    """Bytes."""

    @classmethod
    def parse(cls, text: object) -> Self:
        return cls(_scaled(text, _BYTES, '"1MB"'))


class Rate:
    """An amount in each period of so many seconds."""

    def __init__(self, amount: float, period: float) -> None:
        self.amount = amount
        self.period = period

    @classmethod
    def parse(cls, text: object) -> Self:
        amount, slash, period = str(text).partition("/")
        if not slash:
            raise ValueError(f'{text!r} needs an amount and a period, as in "500/min" or "100/10s"')
        period = period.strip()
        rate = cls(_scaled(amount, _COUNTS, '"2k/s"'), Duration.parse(period if period[:1].isdigit() else f"1{period}"))
        if rate.amount <= 0 or rate.period <= 0:
            raise ValueError(f"{text!r} must be more than zero")
        return rate
