"""Values that a topology writes as text: quantities with a unit, and paths."""

import re
from collections.abc import Mapping
from typing import Self

_NUMBER_AND_UNIT = re.compile(r"\s*(\d(?:_?\d){0,17}(?:\.\d+)?)\s*([a-z]*)\s*", re.IGNORECASE)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"B": 1, "KB": 10**3, "MB": 10**6, "GB": 10**9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_COUNTS = {"": 1, "k": 10**3, "M": 10**6}
_SPELLINGS = {
    "s": ("sec", "second", "seconds"),
    "m": ("min", "minute", "minutes"),
    "h": ("hour", "hours"),
    "d": ("day", "days"),
    "KiB": ("ki",),
    "MiB": ("mi",),
    "GiB": ("gi",),
}


def _scaled(text: object, units: Mapping[str, float], example: str) -> float:
    if str(text) == "0":
        return 0
    if match := _NUMBER_AND_UNIT.fullmatch(str(text)):
        for unit, scale in units.items():
            if match[2].lower() in (unit.lower(), *_SPELLINGS.get(unit, ())):
                return float(match[1]) * scale
    raise ValueError(f"{text!r} needs a number and a unit ({', '.join(filter(None, units))}), as in {example}")


def _in_best_unit(amount: float, units: Mapping[str, float]) -> str:
    """The largest unit in which the amount is whole."""
    by_size = sorted(units, key=units.__getitem__, reverse=True)
    whole = (unit for unit in by_size if amount >= units[unit] and round(amount / units[unit], 9).is_integer())
    unit = next(whole, by_size[-1])
    return f"{amount / units[unit]:.12g}{unit}"


class Duration(float):
    """Seconds."""

    @classmethod
    def parse(cls, text: object) -> Self:
        return cls(_scaled(text, _SECONDS, '"50ms"'))

    @property
    def text(self) -> str:
        return _in_best_unit(self, _SECONDS)


class Size(int):
    """Bytes."""

    @classmethod
    def parse(cls, text: object) -> Self:
        return cls(round(_scaled(text, _BYTES, '"1MB"')))

    @property
    def text(self) -> str:
        return _in_best_unit(self, _BYTES)


class Rate:
    """An amount in each period of so many seconds."""

    # Not a dataclass, which msgspec would expect to be written as a table.
    def __init__(self, amount: float, period: float) -> None:
        self.amount = amount
        self.period = period

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rate) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.amount, self.period))

    @classmethod
    def parse(cls, text: object) -> Self:
        amount, slash, period = (part.strip() for part in str(text).partition("/"))
        if not slash:
            raise ValueError(f'{text!r} needs an amount and a period, as in "500/min" or "100/10s"')
        rate = cls(_scaled(amount, _COUNTS, '"2k/s"'), Duration.parse(period if period[:1].isdigit() else f"1{period}"))
        if rate.amount <= 0 or rate.period <= 0:
            raise ValueError(f"{text!r} must be more than zero")
        return rate

    @property
    def text(self) -> str:
        return f"{self.amount:.12g}/{Duration(self.period).text}"


class LocalPath(str):
    """A file or folder. The loader makes a relative one start from the topology file's folder."""

    @classmethod
    def parse(cls, text: object) -> Self:
        if not isinstance(text, str) or not text:
            raise ValueError("must be a path, in quotes")
        return cls(text)
