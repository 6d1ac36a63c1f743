"""Finds the source rule that applies to a record."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from batchgate.codecs.events import Event, finder
from batchgate.codecs.field_values import as_decimal, as_name
from batchgate.topology.source import Rule, Scalar


class Rules:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = [(rule, _condition(rule)) for rule in rules]

    def first_for(self, event: Event) -> Rule | None:
        for rule, applies in self._rules:
            if applies(event):
                return rule
        return None


def _condition(rule: Rule) -> Callable[[Event], bool]:
    find = None if rule.field is None else finder(rule.field)
    tests = _value_tests(rule)
    least = rule.min_bytes or 0
    too_many = rule.below_bytes or float("inf")

    def applies(event: Event) -> bool:
        if not least <= len(event.record.value() or b"") < too_many:
            return False
        value = find(event) if find else None
        return all([test(value) for test in tests])  # noqa: C419

    return applies


def _value_tests(rule: Rule) -> list[Callable[[Any], bool]]:
    tests: list[Callable[[Any], bool]] = []
    if rule.exists is not None:
        tests.append(lambda value: (value is not None) == rule.exists)
    if rule.equals is not None:
        wanted = _texts(rule.equals)
        tests.append(lambda value: _text(value) in wanted)
    if rule.differs is not None:
        unwanted = _texts(rule.differs)
        tests.append(lambda value: _text(value) not in unwanted)
    if rule.at_least is not None or rule.below is not None:
        low = Decimal("-inf" if rule.at_least is None else repr(rule.at_least))
        high = Decimal("inf" if rule.below is None else repr(rule.below))
        tests.append(lambda value: (number := as_decimal(value)) is not None and low <= number < high)
    return tests


def _texts(values: Scalar | tuple[Scalar, ...]) -> set[str | None]:
    listed = values if isinstance(values, tuple) else (values,)
    return {_text(Decimal(repr(value)) if isinstance(value, float) else value) for value in listed}


def _text(value: Any) -> str | None:
    """Values are compared as text, because a header has no other type."""
    if value is None or type(value) in (dict, list):
        return None
    text = as_name(value)
    return text.rstrip("0") if type(value) is Decimal and "." in text and "E" not in text else text
