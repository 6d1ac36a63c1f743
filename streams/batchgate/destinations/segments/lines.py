"""The lines of a stored file, with the place that reading has reached."""

from collections.abc import Iterable, Iterator

from batchgate.store import BadReference

_LONGEST_RUN = 2**16
"""Its copies stay in the processor's cache."""


class Lines:
    """Yields UTF-8 text with its line ending, which is LF, CRLF or CR."""

    def __init__(self, blocks: Iterable[bytes], offset: int, number: int, limit: int) -> None:
        self._blocks = blocks
        self._limit = limit
        self.offset = offset
        """The end of the last line yielded, in bytes."""
        self.number = number
        """Of the last line yielded."""
        self.record_start = offset
        """The reader moves this on after each record. An unclosed quote would otherwise swallow the whole file."""
        self.join_up_to = 0
        """Lines may come several at once, in so many bytes. The reader can change this as it goes."""

    def __iter__(self) -> Iterator[str]:
        encoding = "utf-8" if self.offset else "utf-8-sig"
        for line in self._split():
            self.offset += len(line)
            self.number += 1
            if self.offset - self.record_start > self._limit:
                raise record_too_large(self.number, self._limit)
            try:
                text = line.decode(encoding)
            except UnicodeDecodeError as problem:
                self.number -= len(problem.object[problem.start :].splitlines()) - 1
                raise self.unreadable("is not UTF-8. Save the file as UTF-8") from None
            encoding = "utf-8"
            yield text

    def unreadable(self, fault: str) -> BadReference:
        return BadReference("ref_unreadable", f"Line {self.number} of the stored file {fault}.")

    def _split(self) -> Iterator[bytes]:
        rest = b""
        for block in self._blocks:
            rest, start = rest + block, 0
            while end := rest.rfind(b"\n", start, start + min(self.join_up_to, _LONGEST_RUN)) + 1:
                run, start = rest[start:end], end
                self.number += run.count(b"\n") - 1 + (b"\r" in run and run.count(b"\r") - run.count(b"\r\n"))
                yield run
            # The last piece is held back even if it ends in CR, since the next block may begin with LF.
            *whole, rest = rest[start:].splitlines(keepends=True) or [b""]
            yield from whole
            if len(rest) > self._limit:
                raise record_too_large(self.number + 1, self._limit)
        if rest:
            yield rest


def record_too_large(line: int, limit: int) -> BadReference:
    return BadReference(
        "too_large",
        f"The record at line {line} of the stored file does not fit a segment of {limit:,} bytes. "
        "Look for a quote that is never closed, or raise `[store] segment`.",
    )
