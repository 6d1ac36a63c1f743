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
_SHORTENED = re.compile(r"\d([.,]\d+)?E\+\d\d")
_ADVICE = "Pass --decimal point or --decimal comma"


def lost_digits(text: str) -> ValueError:
    return ValueError(f"{text!r} has lost digits, as spreadsheets do to long numbers. Format the column as text")


def whole_name(text: str) -> str:
    """Long numbers that a spreadsheet has shortened to `1.23457E+11` would pass for one and the same name."""
    if "+" in text and _SHORTENED.fullmatch(text):
        raise lost_digits(text)
    return text


class Numbers:
    """Reads one file's numbers, and raises `ValueError`.

    `1.234` has decimals, unless the file has semicolons between its cells or a decimal comma in another number.
    """

    def __init__(self, mark: DecimalMark | None = None, delimiter: str = ",") -> None:
        self._mark = mark
        self._point_is_usual = delimiter != ";"
        self._assumed_point = ""
        self._shown_comma = ""

    def number(self, text: str) -> float:
        number = float(text if text.isascii() and text.isdecimal() else self._exact(text))
        if not math.isfinite(number):
            raise ValueError(f"{text!r} is too large")
        return number

    def integer(self, text: str) -> int:
        if text.isascii() and text.isdecimal():
            return int(text)
        if "e" in text.lower() and text[:1].isdecimal():
            raise lost_digits(text)
        number = self._exact(text)
        if number != number.to_integral_value():
            raise ValueError(f"{text!r} is not a whole number")
        return int(number)

    def _exact(self, text: str) -> Decimal:
        tidy = text.strip().translate(_TIDY)
        readings = {
            name: Decimal(tidy.replace(group, "").replace("_", "").replace(point, "."))
            for name, (point, group) in _MARKS.items()
            if self._mark in (name, None) and _FORMS[name].fullmatch(tidy)
        }
        if not readings:
            raise ValueError(f"{text!r} is not a number" + (f" with a decimal {self._mark}" if self._mark else ""))
        if len(set(readings.values())) > 1:
            if "," in tidy or not self._point_is_usual:
                raise ValueError(f"{text!r} could have decimals or thousands. {_ADVICE}")
            self._assumed_point = text
        elif "point" not in readings:
            self._shown_comma = text
        if self._assumed_point and self._shown_comma:
            raise ValueError(
                f"{self._assumed_point!r} could have decimals or thousands, "
                f"since the file also has {self._shown_comma!r}. {_ADVICE}"
            )
        return next(iter(readings.values()))
