"""How an item can end, and the causes that batchgate names."""

from typing import Literal

from msgspec import Struct

type Lane = Literal["light", "heavy"]

type Status = Literal[
    "succeeded",
    "failed",
    "uncertain",
    "rejected",
    "duplicate",
    "skipped",
    "expired",
    "superseded",
    "cancelled",
    "shed",
    "filtered",
]

DEAD_STATUSES: frozenset[Status] = frozenset({"failed", "uncertain", "rejected", "skipped"})
"""The statuses that also leave a dead letter."""

MAX_MESSAGE_LENGTH = 1000

ERROR_CODES: dict[str, str] = {
    "unreadable": "The record could not be decoded.",
    "invalid": "The record was decoded, but a field is missing or wrong.",
    "unknown_class": "The item names a class that the topology does not have.",
    "version_conflict": "The id and version are known, with a different payload.",
    "duplicate": "The same revision succeeded, is under way or is uncertain.",
    "refused": "The destination refused the item for good.",
    "too_large": "The destination refused the item for its size, even alone.",
    "handler_raised": "The Python handler raised an exception.",
    "attempts_exhausted": "Every allowed attempt failed.",
    "unconfirmed": "The call ended without a result for the item: a timeout, a reset or an incomplete reply.",
    "interrupted": "A worker stopped after it recorded the intent to send the item, and before it recorded the result.",
    "worker_killed": "Workers died again and again while they sent this item alone.",
    "id_blocked": "An earlier revision of the id is uncertain, and no operator has resolved it.",
    "prerequisite_failed": "An item named in `depends_on` did not succeed.",
    "prerequisite_missing": "An item named in `depends_on` had not come by the end of the log and the time limit.",
    "beyond_read_ahead": "What the item waits for lies further on in the log than the worker may read ahead.",
    "cycle": "The item waits, through prerequisites, order keys or units, on itself.",
    "order_stopped": "An earlier item with the same `order_key` did not succeed.",
    "unit_incomplete": "The unit's other members had not come by the end of the log and the time limit.",
    "unit_mismatch": "The unit's members disagree on `unit_size`, class or scope.",
    "unit_failed": "Another member of the unit did not succeed. The status tells what became of this one.",
    "expired": "The item's `expires` time passed before it was sent.",
    "superseded": "A newer revision came while the item waited.",
    "cancelled": "A producer cancelled the item while it waited.",
    "backlog_full": "The tenant's backlog was at its cap.",
    "no_store": "The item has a `ref`, and the topology has no `[store]`.",
    "ref_forbidden": "The `ref` is not a plain path to a file in its tenant's folder of the store.",
    "ref_missing": "The store has no such object.",
    "ref_changed": "The object changed while it was being read, or has another size than the item states.",
    "ref_unreadable": "The stored file is not valid in its format.",
    "rows_refused": "The destination refused some of the stored file's rows, and took the others.",
    "empty_input": "The item has no text for the model.",
    "bad_reply": "The model's reply for the item was cut off, withheld or not of the schema.",
}


class Error(Struct, frozen=True, gc=False):
    code: str
    message: str


def error(code: str, message: str) -> Error:
    """Messages may quote a destination or a record, so they are cut to a size and a form that always encodes."""
    return Error(code, message[:MAX_MESSAGE_LENGTH].encode(errors="replace").decode())
