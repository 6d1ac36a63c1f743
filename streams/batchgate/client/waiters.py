"""One consumer that hands outcomes to any number of waiting callers."""

import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from confluent_kafka import KafkaError, Message, Producer

from batchgate.client.outbox import undelivered
from batchgate.client.problems import DeliveryFailed
from batchgate.client.stream import OutcomeStream
from batchgate.errors import BatchgateError
from batchgate.records.outcome import Outcome
from batchgate.topology.schema import Topology

type Place = tuple[int, int]

_POLL = 0.02


class Waiter:
    """Waits for the outcome of one record, known by its place, since an id may be sent many times."""

    def __init__(self, waiters: Waiters, name: tuple[str, str]) -> None:
        self.future: Future[Outcome] = Future()
        self.name = name
        self.place: Place | None = None
        self.early: dict[Place, Outcome] = {}
        """Outcomes of this id that came before the broker said where the record is."""
        self._waiters = waiters

    def delivered(self, problem: KafkaError | None, message: Message) -> None:
        if problem is None:
            self._waiters.placed(self, (message.partition() or 0, message.offset() or 0))
        else:
            self.end(DeliveryFailed(1, [undelivered(problem, message)]))

    def end(self, answer: Outcome | BaseException) -> None:
        with suppress(InvalidStateError):
            if isinstance(answer, BaseException):
                self.future.set_exception(answer)
            else:
                self.future.set_result(answer)


class Waiters:
    def __init__(self, topology: Topology, producer: Producer) -> None:
        """Returns once its place in the outcomes topic is fixed, so that it misses nothing that is sent afterwards."""
        self._stream = OutcomeStream(topology, start="latest")
        self._producer = producer
        self._lock = threading.Lock()
        self._unplaced: dict[tuple[str, str], set[Waiter]] = {}
        self._placed: dict[Place, Waiter] = {}
        self._partitions: set[int] = set()
        self._ended: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name="batchgate-outcomes", daemon=True)
        self._thread.start()

    def expect(self, tenant: str, id: str) -> Waiter:
        waiter = Waiter(self, (tenant, id))
        with self._lock:
            if self._ended:
                raise self._ended
            self._unplaced.setdefault(waiter.name, set()).add(waiter)
        waiter.future.add_done_callback(lambda _: self._forget(waiter))
        return waiter

    def placed(self, waiter: Waiter, place: Place) -> None:
        with self._lock:
            if not self._drop_unplaced(waiter):
                return
            waiter.place = place
            self._placed[place] = waiter
            self._partitions.add(place[0])
        if outcome := waiter.early.get(place):
            waiter.end(outcome)

    def close(self) -> None:
        self._ended = self._ended or BatchgateError("The client was closed before the outcome came.")
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _forget(self, waiter: Waiter) -> None:
        with self._lock:
            self._drop_unplaced(waiter)
            if waiter.place:
                self._placed.pop(waiter.place, None)

    def _drop_unplaced(self, waiter: Waiter) -> bool:
        namesakes = self._unplaced.get(waiter.name, set())
        found = waiter in namesakes
        namesakes.discard(waiter)
        if not namesakes:
            self._unplaced.pop(waiter.name, None)
        return found

    def _run(self) -> None:
        try:
            while self._ended is None:
                self._step()
        except Exception as problem:
            self._ended = problem
        finally:
            with self._lock:
                waiting = [*self._placed.values(), *(one for some in self._unplaced.values() for one in some)]
            for waiter in waiting:
                waiter.end(self._ended or BatchgateError("The client stopped reading outcomes."))
            self._stream.close()

    def _anyone_waits(self) -> bool:
        with self._lock:
            return bool(self._placed or self._unplaced)

    def _step(self) -> None:
        read = self._stream.read(_POLL, wanted=self._anyone_waits)
        if self._unplaced:
            self._producer.poll(0)
        answered = []
        with self._lock:
            partitions = set(self._partitions)
            for outcome, _ in read:
                place = (outcome.source.partition, outcome.source.offset)
                if waiter := self._placed.get(place):
                    answered.append((waiter, outcome))
                    continue
                for namesake in self._unplaced.get((outcome.tenant, outcome.id or ""), ()):
                    namesake.early.setdefault(place, outcome)
        for waiter, outcome in answered:
            waiter.end(outcome)
        self._stream.include(partitions)
