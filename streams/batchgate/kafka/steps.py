"""The blocking steps of a transaction: repeated while they may yet succeed, and abandoned if they hang.

After a broker has restarted, librdkafka's `send_offsets_to_transaction` can wait for ever for the group's coordinator,
whatever timeout it was given. Nothing interrupts it, so its thread is left behind.
"""

from collections.abc import Callable
from threading import Lock

from confluent_kafka import KafkaException

from batchgate.kafka.reading import Interrupted
from batchgate.kafka.shell import Shell, log

STEP_TIMEOUT = 5.0
_TICK = 0.25


class Steps:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._under_way: object | None = None
        self._lock = Lock()

    def insist(self, step: Callable[[], object], *, watched: bool = True) -> None:
        """A step that timed out may yet succeed, so it is repeated. An abandoned one ends its thread."""
        while True:
            try:
                self._watch(step) if watched else step()
                return
            except KafkaException as failure:
                if not failure.args[0].retriable():
                    raise
                log.warning("broker_slow", detail=failure.args[0].str())
                self._shell.rest(0.05)

    def abandon_when_hung(self, limit: Callable[[], float]) -> None:
        """Returns once one step has taken `limit` seconds. It counts ticks, so a frozen process is not a hung step."""
        seen, waited = None, 0.0
        while True:
            self._shell.rest(_TICK)
            with self._lock:
                waited = waited + _TICK if seen is not None and seen is self._under_way else 0.0
                seen = self._under_way
                if waited > limit():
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
