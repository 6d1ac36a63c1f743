"""The two ways in which decoding fails: the record's fault, and the registry's."""

from typing import Literal

from msgspec import DecodeError, ValidationError

from batchgate.errors import BatchgateError


class BadRecord(BatchgateError):
    """The message names the cause and quotes no payload."""

    def __init__(self, code: Literal["unreadable", "invalid"], message: str) -> None:
        super().__init__(message)
        self.code = code


class RegistryUnavailable(BatchgateError):
    """No record is to blame. The same call may be repeated."""


JSON_PROBLEMS = (DecodeError, UnicodeError, RecursionError, ArithmeticError)
"""All that msgspec raises for bad data."""


def bad_json(problem: Exception) -> BadRecord:
    match problem:
        case ValidationError():
            return BadRecord("invalid", f"A field is missing or wrong: {problem}")
        case DecodeError():
            return BadRecord("unreadable", f"The value is not JSON: {problem}")
        case UnicodeError():
            return BadRecord("unreadable", "The value holds text that is not UTF-8.")
        case RecursionError():
            return BadRecord("unreadable", "The value is nested too deeply.")
        case _:
            return BadRecord("unreadable", "The value holds a number that is out of range.")
