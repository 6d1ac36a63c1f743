"""What a Python handler is given, and how it says that nothing happened."""

from collections.abc import Sequence
from itertools import count, repeat
from typing import Any, Self

from msgspec import UNSET, Struct, json

from batchgate.core import work

_decode = json.Decoder().decode


class Unavailable(Exception):
    """Raised or returned by a handler: no item of the batch took effect, and none is to blame.

    The work waits, for `retry_after` seconds if that is given, and spends no attempt. The message is logged.
    """

    def __init__(self, message: str = "The handler is unavailable.", retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class BatchItem(Struct, gc=False, eq=False):
    id: str
    attempt: int
    """Counted from 1, and on through a redrive."""
    _index: int
    _columns: work.Columns
    _call: work.Batch
    _payload: Any = UNSET

    @property
    def payload(self) -> Any:
        """Decoded on first use."""
        if self._payload is UNSET:
            self._payload = _decode(self._columns.payloads[self._index] or b"null")
        return self._payload

    @property
    def raw_payload(self) -> bytes:
        """The payload's JSON text."""
        return bytes(self._columns.payloads[self._index]) or b"null"

    @property
    def version(self) -> int | None:
        return self._columns.versions[self._index]

    @property
    def sequence(self) -> int:
        """Grows with each of the tenant's records, so that a store can refuse a write that arrives late."""
        return self._columns.offsets[self._index]

    @property
    def idempotency_key(self) -> str:
        """The same however the item is retried or batched, and different for each revision."""
        return self._call.revision_key(self.id, self.version, self.sequence)

    def __repr__(self) -> str:
        return f"BatchItem(id={self.id!r}, version={self.version}, attempt={self.attempt})"


class Batch(Struct, frozen=True, eq=False):
    """Items of one tenant, class and scope. No id appears twice."""

    id: str
    tenant: str
    class_name: str
    scope: str | None
    items: Sequence[BatchItem]

    @classmethod
    def _of(cls, call: work.Batch) -> Self:
        columns = call.columns()
        items = list(
            map(BatchItem, columns.ids, columns.attempts, count(), repeat(columns), repeat(call), strict=False)
        )
        return cls(call.id, call.tenant, call.class_name, call.scope, items)
