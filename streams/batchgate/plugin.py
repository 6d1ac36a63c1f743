"""All that a third party needs to add a kind of destination."""

from batchgate.core.replies import Answered, Failed, Lost, Refused, Reply, Retry, Succeeded, Unavailable, Unknown
from batchgate.core.traits import Appraisal, Traits
from batchgate.core.work import Batch
from batchgate.destinations.protocol import Destination
from batchgate.topology.destinations import DestinationSettings

__all__ = [
    "Answered",
    "Appraisal",
    "Batch",
    "Destination",
    "DestinationSettings",
    "Failed",
    "Lost",
    "Refused",
    "Reply",
    "Retry",
    "Succeeded",
    "Traits",
    "Unavailable",
    "Unknown",
]
