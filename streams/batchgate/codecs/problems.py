"""The two ways in which decoding fails: the record's fault, and the registry's."""

from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def blaming_the_record() -> Iterator[None]:
    try:
        yield
    except ValidationError as problem:
        raise BadRecord("invalid", f"A field is missing or wrong: {problem}") from None
    except DecodeError as problem:
        raise BadRecord("unreadable", f"The value is not JSON: {problem}") from None
    except UnicodeError:
        raise BadRecord("unreadable", "The value holds text that is not UTF-8.") from None
    except RecursionError:
        raise BadRecord("unreadable", "The value is nested too deeply.") from None
    except ArithmeticError:
        raise BadRecord("unreadable", "The value holds a number that is out of range.") from None
