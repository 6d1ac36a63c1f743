"""Batches go to an HTTP endpoint. The model destinations use the client in here too."""

from batchgate.destinations.http.destination import HttpDestination

__all__ = ["HttpDestination"]
