"""batchgate stands between a Kafka topic and a slow or costly destination, and answers for every item."""

from batchgate.core.replies import Failed, Retry, Succeeded, Unknown
from batchgate.destinations.handler import Batch, BatchItem, Unavailable

__all__ = ["Batch", "BatchItem", "Failed", "Retry", "Succeeded", "Unavailable", "Unknown"]
