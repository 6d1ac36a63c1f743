"""Numbers in cells. What could mean two things is refused, not guessed."""

import math
import re
from decimal import Decimal
from typing import Literal

type DecimalMark = Literal["point", "comma"]

_SPACING = dict.fromkeys(map(ord, " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"), "_")
_TIDY = _SPACING | {ord("\N{MINUS SIGN}"): "-"}
_MARKS: dict[DecimalMark, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
_FORMS = {
    mark: re.compile(
        rf"[+-]?(?=[{point}]?\d)(\d*|[1-9]\d{{0,2}}([{group}_]\d{{3}})+)([{point}]\d*)?([eE][+-]?\d{{1,3}})?"
    )
    for mark, (point, group) in _MARKS.items()
}


def _exact(text: str, mark: DecimalMark | None, *, point_is_usual: bool) -> Decimal:
    tidy = text.strip().translate(_TIDY)
    readings = {
        name: Decimal(tidy.replace(group, "").replace("_", "").replace(point, "."))
        for name, (point, group) in _MARKS.items()
        if mark in (name, None) and _FORMS[name].fullmatch(tidy)
    }
    if not readings:
        raise ValueError(f"{text!r} is not a number" + (f" with a decimal {mark}" if mark else ""))
    if len(set(readings.values())) > 1 and not (point_is_usual and "," not in tidy):
        raise ValueError(f"{text!r} could have decimals or thousands. Pass --decimal point or --decimal comma")
    return next(iter(readings.values()))


def parse_number(text: str, mark: DecimalMark | None = None, *, point_is_usual: bool = True) -> float:
    """Raises `ValueError`. Where a decimal point is not usual, as between semicolons, `1.234` is ambiguous too."""
    plain = text.isascii() and text.isdecimal()
    number = float(text if plain else _exact(text, mark, point_is_usual=point_is_usual))
    if not math.isfinite(number):
        raise ValueError(f"{text!r} is too large")
    return number


def parse_integer(text: str, mark: DecimalMark | None = None, *, point_is_usual: bool = True) -> int:
    if text.isascii() and text.isdecimal():
        return int(text)
    if "e" in text.lower() and text[:1].isdecimal():
        raise ValueError(f"{text!r} has lost digits, as spreadsheets do to long numbers. Format the column as text")
    number = _exact(text, mark, point_is_usual=point_is_usual)
    if number != number.to_integral_value():
        raise ValueError(f"{text!r} is not a whole number")
    return int(number)
