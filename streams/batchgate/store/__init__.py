"""Payloads and results that are too large for the broker, in a folder or an S3-compatible store."""

from batchgate.store.objects import Store, StoredPayload, open_store
from batchgate.store.problems import BadReference, StoreUnavailable
from batchgate.store.references import MAX_INLINE_BYTES, tenant_folder

__all__ = [
    "MAX_INLINE_BYTES",
    "BadReference",
    "Store",
    "StoreUnavailable",
    "StoredPayload",
    "open_store",
    "tenant_folder",
]
