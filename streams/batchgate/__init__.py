"""batchgate stands between a Kafka topic and a slow or costly destination, and answers for every item."""

lazy from batchgate.client import AsyncClient, Client, DeliveryFailed, InvalidItem
lazy from batchgate.core.replies import Failed, Retry, Succeeded, Unknown
lazy from batchgate.destinations.handler import Batch, BatchItem, Unavailable
lazy from batchgate.errors import BatchgateError
lazy from batchgate.records.outcome import Outcome

__all__ = [
    "AsyncClient",
    "Batch",
    "BatchItem",
    "BatchgateError",
    "Client",
    "DeliveryFailed",
    "Failed",
    "InvalidItem",
    "Outcome",
    "Retry",
    "Succeeded",
    "Unavailable",
    "Unknown",
]
