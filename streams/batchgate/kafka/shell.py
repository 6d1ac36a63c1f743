"""What the worker's threads share. Only the main thread touches the core: the others post it things to do."""

import time
from collections.abc import Callable
from queue import SimpleQueue
from threading import Event, Thread

import structlog

from batchgate.codecs import RegistryUnavailable
from batchgate.codecs.items import Via
from batchgate.codecs.outcomes import OutcomeEncoder
from batchgate.core.engine import Engine
from batchgate.kafka.reading import Interrupted
from batchgate.observe.metrics import Metrics
from batchgate.topology.names import Names
from batchgate.topology.policy import LanePolicy

type Errand = Callable[[float], object]
"""Runs on the main thread, and is given the time."""

log = structlog.get_logger()


class Shell:
    def __init__(self, policy: LanePolicy, engine: Engine, *, observed: bool) -> None:
        self.policy = policy
        self.topology = policy.topology
        self.lane = policy.lane
        self.names = Names.of(policy.topology)
        self.input_topic = self.names.input(policy.lane)
        self.via: Via = "source" if policy.lane == "light" else "heavy"
        self.engine = engine
        self.metrics = Metrics(policy)
        self.observed = observed
        """Whether anything can read the metrics."""
        self.encoder = OutcomeEncoder(policy.topology)
        source = self.topology.source
        self.uses_registry = bool(source.registry or self.topology.outcomes.registry_given(source))
        self.errands: SimpleQueue[Errand] = SimpleQueue()
        self.post = self.errands.put
        self.closing = Event()
        self.epochs: dict[int, int] = {}
        """The partitions that the group has given, each with its assignment's number. Only `Membership` changes it."""
        self.failure: BaseException | None = None
        """What has ended one of the threads."""
        self._epoch_offset = time.time() - time.monotonic()

    def now(self) -> float:
        """Epoch seconds that never step."""
        return time.monotonic() + self._epoch_offset

    def spawn(self, name: str, run: Callable[[], None]) -> Thread:
        """A thread's failure is raised on the main thread, so that no worker goes on without one of its parts."""

        def guarded() -> None:
            try:
                run()
            except Interrupted:
                pass
            except BaseException as failure:
                self.failure = self.failure or failure

        thread = Thread(target=guarded, name=name, daemon=True)
        thread.start()
        return thread

    def rest(self, seconds: float) -> None:
        if self.closing.wait(seconds):
            raise Interrupted

    def decoded[T](self, decode: Callable[[], T]) -> T:
        """Waits out an outage of the schema registry, which is no fault of the records."""
        imposed, waited = self.engine.pauses.imposed, False
        while True:
            try:
                self.encoder.prepare()
                decoded = decode()
            except RegistryUnavailable as outage:
                if not waited:
                    log.warning("registry_unavailable", detail=str(outage))
                waited = True
                self.post(lambda _: imposed.add("registry"))
                self.rest(1)
            else:
                if waited:
                    self.post(lambda _: imposed.discard("registry"))
                return decoded
