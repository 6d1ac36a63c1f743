"""Reads a record's headers."""

from collections.abc import Sequence
from itertools import islice
from operator import methodcaller
from typing import Any

from batchgate.core.entry import Record, RecordHeaders

type Header = tuple[str, bytes | None]
type Headers = list[Header]

_TRACE_HEADERS = ("traceparent", "tracestate")
_MAX_TRACE_BYTES = 8192
_HEADER_OVERHEAD = 8
_read_headers = methodcaller("headers")


def headers_of_each(records: Sequence[Any]) -> list[RecordHeaders]:
    """For a name that is not UTF-8, confluent-kafka sets an exception and yet returns a list, which has a hole in it.

    Reading that list crashes the process. A call from C, as in `map`, turns this into a `SystemError`. A call from
    Python code does so only until the interpreter has specialised it.
    """
    found: list[RecordHeaders] = []
    while len(found) < len(records):
        try:
            found += map(_read_headers, islice(records, len(found), None))
        except SystemError:
            # The message keeps the list, and would return it with no error the next time.
            records[len(found)].set_headers([])
    return found


def headers_of(record: Record) -> Sequence[Header]:
    return headers_of_each((record,))[0] or ()


def last_header(headers: Sequence[Header] | None, name: str) -> bytes | None:
    for key, value in reversed(headers or ()):
        if key == name:
            return value
    return None


def header_bytes(headers: Sequence[Header]) -> int:
    return sum([len(name.encode()) + len(value or b"") + _HEADER_OVERHEAD for name, value in headers])


def record_bytes(key: bytes | None, value: bytes | None, headers: Sequence[Header]) -> int:
    return len(key or b"") + len(value or b"") + header_bytes(headers)


def trace_headers(headers: Sequence[Header]) -> Headers | None:
    """The W3C trace context, which passes from an item to its outcome."""
    found = {
        name: value for name, value in headers if name in _TRACE_HEADERS and value and len(value) <= _MAX_TRACE_BYTES
    }
    return list(found.items()) or None
