"""The two ways in which reading a reference fails: through the item's fault, or through the store's."""

from typing import Literal

from batchgate.errors import BatchgateError

type ReferenceCode = Literal["no_store", "ref_forbidden", "ref_missing", "ref_changed", "ref_unreadable", "too_large"]


class BadReference(BatchgateError):
    """Trying again will not help."""

    def __init__(self, code: ReferenceCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class StoreUnavailable(BatchgateError):
    """No item is to blame."""

    def __init__(self, message: str, cause: Literal["outage", "operator"] = "outage") -> None:
        super().__init__(message)
        self.cause = cause
