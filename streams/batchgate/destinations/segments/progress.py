"""What is committed after each segment, and the batch that carries a segment."""

from msgspec import DecodeError, Struct, json, msgpack
from xxhash import xxh3_128_hexdigest

from batchgate.core.entry import Entry
from batchgate.core.work import Batch
from batchgate.destinations.segments.cutting import Cursor, Label
from batchgate.store import BadReference

_FORMAT = b"\x01"


class Progress(Struct, frozen=True, array_like=True):
    etag: str
    size: int
    cursor: Cursor = Cursor()
    results: tuple[bytes, ...] | None = ()
    """Each segment's, as JSON, for as long as they are small. After that they are in the store."""
    results_lost: int = 0
    refusals: int = 0
    """How many segments had rows refused."""
    first_refusal: str = ""

    def encode(self) -> bytes:
        return _FORMAT + msgpack.encode(self)

    @staticmethod
    def decode(stored: bytes) -> Progress:
        try:
            if stored[:1] == _FORMAT:
                return msgpack.decode(stored[1:], type=Progress)
        except DecodeError:
            pass
        raise BadReference("ref_unreadable", "Another release recorded this file's progress. Some of it was applied.")

    def applied(self) -> str:
        """Goes before any bad news about the file, where a long message is not cut off."""
        done = self.cursor
        if not done.segments:
            return ""
        rows = f"{done.rows:,} rows, " if done.rows else ""
        return f"{done.segments} segment(s) were applied and stay so ({rows}{done.offset:,} of {self.size:,} bytes). "


class SegmentBatch(Batch, eq=False, kw_only=True):
    """A batch in which some entries' payloads are segments of stored files."""

    labels: dict[str, Label]
    """By item id."""
    etags: dict[str, str]

    def idempotency_key(self, entry: Entry) -> str:
        """Names the very bytes: a redrive of a mended file must not be taken for a repeat."""
        key = Batch.idempotency_key(self, entry)
        label = self.labels.get(entry.item.id)
        if label is None:
            return key
        return xxh3_128_hexdigest(json.encode((key, self.etags[entry.item.id], label.start, label.end)))
