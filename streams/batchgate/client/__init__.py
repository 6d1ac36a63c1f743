"""Publishes items and reads what became of them."""

from batchgate.client.blocking import Client
from batchgate.client.encoding import ItemFields
from batchgate.client.problems import DeliveryFailed, InvalidItem
lazy from batchgate.client.asynchronous import AsyncClient

__all__ = ["AsyncClient", "Client", "DeliveryFailed", "InvalidItem", "ItemFields"]
