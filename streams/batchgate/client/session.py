"""What the blocking client and the asyncio one share."""

import atexit
import threading
from functools import cached_property
from pathlib import Path

from batchgate.client.encoding import ItemEncoder
from batchgate.client.outbox import Outbox
from batchgate.errors import BatchgateError
from batchgate.kafka.connection import connect
from batchgate.topology.load import load_topology
from batchgate.topology.schema import Topology
lazy from batchgate.client.commands import Commands
lazy from batchgate.client.waiters import Waiters


class Session:
    """Making one, and each method, can block."""

    def __init__(self, topology: Topology | str | Path) -> None:
        self.topology = topology if isinstance(topology, Topology) else load_topology(topology, destination=False)
        connect(self.topology)
        self.items = ItemEncoder(self.topology)
        self.outbox = Outbox(self.topology)
        self.waiters: Waiters | None = None
        self._lock = threading.Lock()
        self._closed = False
        atexit.register(self.close)

    @cached_property
    def commands(self) -> Commands:
        return Commands(self.topology, self.outbox)

    def start_waiters(self) -> Waiters:
        with self._lock:
            if self._closed:
                raise BatchgateError("The client is closed.")
            if self.waiters is None:
                self.outbox.report_successes()
                self.waiters = Waiters(self.topology, self.outbox.producer)
            return self.waiters

    def close(self) -> None:
        atexit.unregister(self.close)
        try:
            self.outbox.flush()
        finally:
            with self._lock:
                self._closed = True
                waiters, self.waiters = self.waiters, None
            if waiters:
                waiters.close()
            self.outbox.close()
