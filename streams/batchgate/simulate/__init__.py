"""The simulated shell: the real core on a virtual clock, with a model broker and a model destination."""

from batchgate.simulate.broker import Timings
from batchgate.simulate.destination import ModelDestination, Request
from batchgate.simulate.worker import Worker
from batchgate.simulate.world import World, with_plain_json

__all__ = ["ModelDestination", "Request", "Timings", "Worker", "World", "with_plain_json"]
