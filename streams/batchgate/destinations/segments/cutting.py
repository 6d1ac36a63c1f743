"""Reads the next segment of a stored file, as the payload that a destination gets."""

from base64 import b64encode
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Literal

from msgspec import DecodeError, Raw, Struct, json

from batchgate.destinations.segments.lines import Lines, record_too_large
from batchgate.destinations.segments.tables import find_layout, read_header, read_rows, refuse_second_header
from batchgate.store import BadReference, Store
from batchgate.store.objects import Pinned, json_too_large

type Format = Literal["json", "csv", "jsonl", "text", "bytes"]

_FORMATS: dict[str, Format] = {
    ".json": "json",
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".txt": "text",
    ".log": "text",
    ".md": "text",
}
_TEXT_OPENING = b'{"text":"'
_LONGEST_ESCAPE = len(r"\u0000")
_validator = json.Decoder(Raw)


class Cursor(Struct, frozen=True, array_like=True):
    """How much of a file lies before a segment."""

    segments: int = 0
    offset: int = 0
    lines: int = 0
    rows: int = 0


class Label(Struct, frozen=True):
    """The `segment` member of a payload."""

    ref: str
    format: Format
    index: int
    last: bool
    first_row: int
    """Counted from 1, over the whole file."""
    start: int
    end: int
    """The bytes of the file that it covers."""


class Segment(Struct):
    label: Label
    payload: Raw
    following: Cursor


def format_of(ref: str) -> Format:
    return _FORMATS.get(PurePosixPath(ref).suffix.lower(), "bytes")


def read_segment(store: Store, pinned: Pinned, cursor: Cursor) -> Segment:
    """Blocks. The records in the payload, as they are encoded there, fill at most one segment's size."""
    kind, limit = format_of(pinned.key), store.segment_bytes
    body = bytearray()
    if kind == "json":
        body += _whole_json(store, pinned)
        following = Cursor(1, pinned.size)
    elif kind == "bytes":
        end = min(pinned.size, cursor.offset + max(3, limit // 4 * 3))
        body += b'{"base64":"%b"' % b64encode(b"".join(store.blocks(pinned._replace(size=end), cursor.offset)))
        following = Cursor(cursor.segments + 1, end)
    else:
        lines, records = _records(store, pinned, cursor, kind)
        opening, separator, closing = (_TEXT_OPENING, b"", b'"') if kind == "text" else (b'{"rows":[', b",", b"]")
        body += opening
        offset, number, rows = lines.offset, lines.number, 0
        for record in records:
            if len(body) + len(record) > limit:
                if not rows:
                    raise record_too_large(lines.number, limit)
                break
            if rows:
                body += separator
            body += record
            offset, number, rows = lines.offset, lines.number, rows + 1
        else:
            offset = pinned.size
        body += closing
        rows = number - cursor.lines if kind == "text" else rows
        following = Cursor(cursor.segments + 1, offset, number, cursor.rows + rows)
    last = following.offset == pinned.size
    label = Label(pinned.key, kind, cursor.segments, last, cursor.rows + 1, cursor.offset, following.offset)
    if kind != "json":
        body += b',"segment":%b}' % json.encode(label)
    return Segment(label, Raw(body.take_bytes()), following)


def _whole_json(store: Store, pinned: Pinned) -> Raw:
    if pinned.size > store.segment_bytes:
        raise json_too_large(pinned.size, store.segment_bytes)
    try:
        return _validator.decode(b"".join(store.blocks(pinned)).decode("utf-8-sig"))
    except (DecodeError, UnicodeDecodeError, RecursionError) as problem:
        raise BadReference("ref_unreadable", f"The stored file is not JSON in UTF-8: {problem}.") from None


def _records(store: Store, pinned: Pinned, cursor: Cursor, kind: Format) -> tuple[Lines, Iterator[bytes | Raw]]:
    def lines_from(offset: int, number: int) -> Lines:
        return Lines(store.blocks(pinned, offset), offset, number, store.segment_bytes)

    if kind != "csv":
        lines = lines_from(cursor.offset, cursor.lines)
        return lines, _json_lines(lines) if kind == "jsonl" else _text_lines(lines, store.segment_bytes)
    # The header is read again for each segment, because a wide one would not fit in the checkpoint.
    layout = find_layout(lines_from(0, 0))
    top = lines_from(0, 0)
    header = read_header(top, layout)
    if not cursor.segments:
        refuse_second_header(lines_from(top.offset, top.number), layout, header)
    lines = lines_from(cursor.offset, cursor.lines) if cursor.segments else lines_from(top.offset, top.number)
    return lines, read_rows(lines, layout, header)


def _json_lines(lines: Lines) -> Iterator[Raw]:
    for line in lines:
        lines.record_start = lines.offset
        # Files that were joined together have a byte-order mark at each seam.
        if (text := line.removeprefix("\ufeff")).strip():
            try:
                yield _validator.decode(text)
            except (DecodeError, RecursionError) as problem:
                raise lines.unreadable(f"is not JSON: {problem}") from None


def _text_lines(lines: Lines, limit: int) -> Iterator[bytes]:
    """Many at once while they surely fit, so a segment ends where it would if they came one by one."""
    room = limit - len(_TEXT_OPENING)
    lines.join_up_to = max(0, room // _LONGEST_ESCAPE)
    for text in lines:
        lines.record_start = lines.offset
        escaped = json.encode(text)[1:-1]
        room -= len(escaped)
        lines.join_up_to = max(0, room // _LONGEST_ESCAPE)
        yield escaped
