"""Batches go to a function of the user's."""

from batchgate.destinations.python.destination import PythonDestination

__all__ = ["PythonDestination"]
