"""What the worker asks of a destination."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from batchgate.core.replies import Answered, Reply
from batchgate.core.traits import Traits
from batchgate.core.work import Batch

type Answer = Callable[[Reply], object]
type GiveUp = Callable[[], None]


class Destination(ABC):
    """Built with no I/O, then used from one asyncio loop that is not the polling thread.

    The worker cancels a call at the route's timeout. That, and any exception, count as `Lost`.
    A reply holds only what can be written to an outcome: finite weights, and results that encode as JSON.
    """

    traits: Traits = Traits()

    @abstractmethod
    async def send(self, batch: Batch) -> Reply:
        """Sends each entry as attempt number `entry.attempt`, with `entry.offset` as its sequence number."""

    async def confirm(self, batch: Batch) -> Reply:
        """Says what became of that attempt. `Retry` promises that it had no effect and never will."""
        return Answered({})

    async def check_health(self) -> Reply:
        """`Answered` if the destination looks able to take a call."""
        return Answered({})

    async def close(self) -> None:  # noqa: B027
        """Frees connections and threads."""


class Threaded(Destination):
    """Makes calls on threads of its own. The way through the loop and back would cost more than a quick call does."""

    @abstractmethod
    def start(self, batch: Batch, answer: Answer) -> GiveUp | None:
        """Begins a `send` from any thread, and never blocks. None if this batch must go through `send` after all.

        `answer` is called once, on any thread, even if the worker has given the call up at its timeout.
        """
