"""What the client raises."""

from typing import NamedTuple

from batchgate.errors import BatchgateError


class InvalidItem(BatchgateError, ValueError):
    """A worker would reject the item, so it was not published."""


class Undelivered(NamedTuple):
    key: bytes | None
    value: bytes | None
    reason: str


class DeliveryFailed(BatchgateError):
    """Kafka did not confirm `count` records. After a timeout a record may have been written all the same."""

    def __init__(self, count: int, records: list[Undelivered]) -> None:
        reasons = "; ".join(dict.fromkeys(record.reason for record in records))
        super().__init__(f"Kafka did not confirm {count:,} record{'s' * (count != 1)}: {reasons}")
        self.count = count
        self.records = records
        """The first of them."""
