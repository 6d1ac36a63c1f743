"""batchgate stands between a Kafka topic and a slow or costly destination, and answers for every item."""

from batchgate.core.replies import Failed, Retry, Succeeded

__all__ = ["Failed", "Retry", "Succeeded"]
