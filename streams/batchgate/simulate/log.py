"""One partition of a topic, as a `read_committed` consumer sees it."""

from bisect import bisect_left
from collections.abc import Iterable

from batchgate.core.entry import RecordHeaders

type Content = tuple[bytes | None, bytes | None, RecordHeaders]
"""Key, value and headers."""


class Message:
    """Reads as confluent-kafka's does, so the real codecs take it."""

    __slots__ = ("_headers", "_key", "_offset", "_partition", "_time", "_value")

    def __init__(self, content: Content, partition: int, offset: int, time: float) -> None:
        self._key, self._value, self._headers = content
        self._partition, self._offset, self._time = partition, offset, time

    def __len__(self) -> int:
        return len(self._value or b"")

    def key(self) -> bytes | None:
        return self._key

    def value(self) -> bytes | None:
        return self._value

    def headers(self) -> RecordHeaders:
        return self._headers

    def partition(self) -> int:
        return self._partition

    def offset(self) -> int:
        return self._offset

    def timestamp(self) -> tuple[int, int]:
        return 1, int(self._time * 1000)


class Log:
    def __init__(self, partition: int) -> None:
        self._partition = partition
        self.messages: list[Message] = []
        self.start = self.end = 0
        self._offsets: list[int] = []

    def append(self, content: Content, time: float) -> int:
        self.messages.append(Message(content, self._partition, self.end, time))
        self._offsets.append(self.end)
        self.end += 1
        return self.end - 1

    def skip(self, count: int = 1) -> None:
        """Uses up offsets, as transaction markers and aborted records do."""
        self.end += count

    def delete_below(self, offset: int) -> None:
        gone = bisect_left(self._offsets, offset)
        del self.messages[:gone], self._offsets[:gone]
        self.start = max(self.start, offset)

    def read(self, position: int, max_count: int, max_bytes: float) -> tuple[list[Message], int]:
        """The next messages, at least one if there is any, and the position after them."""
        first = bisect_left(self._offsets, position)
        found = _within(self.messages[first : first + max_count], max_bytes)
        return found, self.end if first + len(found) == len(self.messages) else found[-1].offset() + 1

    def pick(self, offsets: list[int], max_bytes: float) -> tuple[list[Message], int]:
        """The messages at these offsets, and the offset below which all have been looked for."""
        places = ((bisect_left(self._offsets, offset), offset) for offset in offsets)
        there = [self.messages[at] for at, offset in places if at < len(self._offsets) and self._offsets[at] == offset]
        found = _within(there, max_bytes)
        return found, (offsets[-1] if len(found) == len(there) else found[-1].offset()) + 1


def _within(messages: Iterable[Message], max_bytes: float) -> list[Message]:
    found, size = [], 0
    for message in messages:
        found.append(message)
        size += len(message)
        if size >= max_bytes:
            break
    return found
