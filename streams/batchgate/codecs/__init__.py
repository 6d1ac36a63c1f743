"""Turns Kafka records into items and outcomes, and back."""

from batchgate.codecs.problems import BadRecord, RegistryUnavailable

__all__ = ["BadRecord", "RegistryUnavailable"]
