"""The blocking steps of a transaction: repeated while they may yet succeed, and abandoned if they hang.

A broker's restart can wedge librdkafka's producer. Then `abort_transaction` times out however often it is repeated, or
`send_offsets_to_transaction` never returns, whatever timeout it was given. Only a new producer helps.
"""

import time
from collections.abc import Callable
from threading import Lock

from confluent_kafka import KafkaException

from batchgate.kafka.reading import Interrupted
from batchgate.kafka.shell import Shell, log

STEP_TIMEOUT = 5.0
_TICK = 0.25


class Steps:
    def __init__(self, shell: Shell, limit: Callable[[], float]) -> None:
        """`limit` gives the seconds that one step may take, with all its repeats."""
        self._limit = limit
        self._shell = shell
        self._under_way: object | None = None
        self._lock = Lock()

    def insist(self, step: Callable[[], object], *, watched: bool = True) -> None:
        """A step that timed out may yet succeed, so it is repeated up to the limit. A hung one ends its thread."""
        give_up_at = time.monotonic() + self._limit()
        while True:
            try:
                self._watch(step) if watched else step()
                return
            except KafkaException as failure:
                if not failure.args[0].retriable() or time.monotonic() > give_up_at:
                    raise
                log.warning("broker_slow", detail=failure.args[0].str())
                self._shell.rest(0.2)

    def abandon_when_hung(self) -> None:
        """Returns once one step has taken the limit. It counts ticks, so a frozen process is not a hung step."""
        seen, waited = None, 0.0
        while True:
            self._shell.rest(_TICK)
            with self._lock:
                waited = waited + _TICK if seen is not None and seen is self._under_way else 0.0
                seen = self._under_way
                if waited > self._limit():
                    self._under_way = None
                    return

    def _watch(self, step: Callable[[], object]) -> None:
        token = self._under_way = object()
        try:
            step()
        finally:
            with self._lock:
                if self._under_way is not token:
                    raise Interrupted
                self._under_way = None
