"""Numbers that a destination reports. They reach budgets and timers, where a NaN or a negative would do harm."""

_LARGEST = 1e15


def amount(value: object) -> float | None:
    """The value, if it is a usable weight, count or delay."""
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= _LARGEST:
        return float(value)
    return None
