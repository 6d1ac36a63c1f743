"""A model destination: `fixed + per_weight * weight` seconds a call, in so many slots, with faults by script."""

from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from math import inf

from batchgate.core.replies import Answered, Reply, Retry, Unavailable
from batchgate.core.traits import Traits
from batchgate.core.work import Batch
from batchgate.guarantees.history import Call, Sent
from batchgate.simulate.clock import Clock

_WITHDRAWN = Retry("This attempt was reported as not seen, so it is refused.")


class Request:
    """One call, as the destination has received it."""

    def __init__(
        self, destination: ModelDestination, batch: Batch, now: float, answer: Callable[[Reply], bool]
    ) -> None:
        self._destination = destination
        self._answer = answer
        self.batch = batch
        self.tenant = batch.tenant
        self.items = [entry.item for entry in batch.entries]
        self.weight = sum([entry.weight for entry in batch.entries])
        self._attempts = [entry.attempt for entry in batch.entries]
        sent = [Sent(entry.item.id, entry.offset, applied=False) for entry in batch.entries]
        size = sum([len(item.id) + len(item.payload) for item in self.items])
        self.call = Call(now, batch.tenant, sent, batch.id, batch.class_name, batch.scope, size, batch.lane)

    @property
    def ids(self) -> list[str]:
        return [item.id for item in self.items]

    def apply(self, verdicts: dict[str, object] | None = None, *, also: Collection[str] = ()) -> Answered:
        """Does the work. An item in `verdicts` gets that answer, and has no effect unless `also` names it."""
        answers = dict(verdicts or ())
        destination = self._destination
        for sent, attempt in zip(self.call.items, self._attempts, strict=True):
            if sent.id in answers and sent.id not in also:
                continue
            if destination.traits.can_confirm:
                key = (self.tenant, sent.id, sent.offset)
                if (key, attempt) in destination.withdrawn:
                    answers[sent.id] = _WITHDRAWN
                    continue
                destination.applied.add(key)
            sent.applied = True
            answers.setdefault(sent.id, None)
        return Answered(answers)

    def confirm(self) -> Answered:
        """Tells the truth, and refuses from now on each attempt that it has not seen."""
        answers: dict[str, object] = {}
        for sent, attempt in zip(self.call.items, self._attempts, strict=True):
            key = (self.tenant, sent.id, sent.offset)
            if key in self._destination.applied:
                answers[sent.id] = None
            else:
                answers[sent.id] = Retry()
                self._destination.withdrawn.add((key, attempt))
        return Answered(answers)

    def answer(self, reply: Reply, now: float) -> None:
        if self._answer(reply):
            self.call.ended_at = now


@dataclass(eq=False)
class ModelDestination:
    """Every field may be changed while the world runs."""

    fixed: float = 0.05
    per_weight: float = 0.0
    slots: float = inf
    """Calls that it works on at once. Others queue."""
    max_queue: float = inf
    """Calls beyond this many in the queue are throttled."""
    traits: Traits = field(default_factory=Traits)
    door: Callable[[Request], Reply | None] | None = None
    """May turn a call away on arrival, whatever its purpose."""
    latency: Callable[[Request], float] | None = None
    """Replaces `fixed` and `per_weight`."""
    script: Callable[[Request], Reply] = Request.apply
    """Runs at the end of a call's time in its slot, even if the caller has given up."""

    calls: list[Call] = field(default_factory=list)
    busy: int = 0
    applied: set[tuple[str, str, int]] = field(default_factory=set)
    withdrawn: set[tuple[tuple[str, str, int], int]] = field(default_factory=set)
    _queue: deque[Request] = field(default_factory=deque)

    def receive(self, clock: Clock, batch: Batch, answer: Callable[[Reply], bool]) -> None:
        """`answer` returns whether anyone was still waiting."""
        request = Request(self, batch, clock.now, answer)
        if batch.purpose == "send":
            self.calls.append(request.call)
        if self.door is not None and (refusal := self.door(request)) is not None:
            request.answer(refusal, clock.now)
        elif batch.purpose != "send":
            request.answer(request.confirm(), clock.now)
        elif self.busy < self.slots:
            self._serve(clock, request)
        elif len(self._queue) < self.max_queue:
            self._queue.append(request)
        else:
            request.answer(Unavailable("The destination's queue is full.", "throttled"), clock.now)

    def _serve(self, clock: Clock, request: Request) -> None:
        self.busy += 1
        seconds = self.fixed + self.per_weight * request.weight if self.latency is None else self.latency(request)
        clock.after(seconds, partial(self._finish, clock, request))

    def _finish(self, clock: Clock, request: Request) -> None:
        self.busy -= 1
        request.answer(self.script(request), clock.now)
        while self._queue and self.busy < self.slots:
            self._serve(clock, self._queue.popleft())
