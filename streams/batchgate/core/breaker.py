"""Holds calls back from a destination, or from one tenant's account there, that is not taking them."""

from collections.abc import Hashable
from typing import Literal

from batchgate.core.context import Context

type Cause = Literal["outage", "throttled", "operator", "quota", "failing", "losing"]
"""`failing`: many different items fail alike. `losing`: the same, and each probe leaves an item uncertain."""

STRIKES = 5
"""So many different items that fail, with no success between, put the blame on the destination."""

_WAITS: dict[Cause, tuple[float, float]] = {
    "outage": (0.1, 2),
    "throttled": (0.1, 10),
    "operator": (1, 5),
    "quota": (10, 60),
    "failing": (0.1, 5),
    "losing": (1, 60),
}
_LONGEST_RETRY_AFTER = 3600.0


class Breaker:
    """Closed; or waiting out a throttle, after which all calls go; or open, with one probe at a time."""

    def __init__(self, context: Context, route: str, tenant: str | None = None) -> None:
        self._context = context
        self._names = {"route": route} if tenant is None else {"route": route, "tenant": tenant}
        self.cause: Cause | None = None
        self.detail = ""
        self.is_open = False
        self.probing = False
        self.looks_healthy = False
        """The health check has passed since the last failure."""
        self.wait_until = 0.0
        self._failures = 0
        self._failed_after = 0
        """How many calls had started at the last failure. What those calls say later is old news."""
        self._strikes: set[Hashable] = set()

    @property
    def blames_destination(self) -> bool:
        """The items that it holds may yet be the guilty ones, so only other items can clear the destination."""
        return self.is_open and self.cause in {"failing", "losing"}

    def wait(self, seconds: float) -> None:
        self.wait_until = max(self.wait_until, self._context.now + min(seconds, _LONGEST_RETRY_AFTER))

    def trip(self, cause: Cause, detail: str, call: int, calls_started: int, retry_after: float | None = None) -> None:
        if retry_after is not None:
            self.wait(retry_after)
        if call <= self._failed_after and self.cause is not None:
            return
        self._failures += 1
        self._failed_after = calls_started
        self.looks_healthy = False
        if not retry_after:
            self.wait(self._context.backoff(self._failures, *_WAITS[cause]))
        if cause != self.cause:
            # What a destination says of a refused item may quote its payload.
            shown = {} if cause in {"failing", "losing"} else {"detail": detail}
            self._context.notice("breaker_opened", "warning", cause=cause, **self._names, **shown)
        self.cause, self.detail = cause, detail
        self.is_open = self.is_open or cause != "throttled"

    def strike(self, suspect: Hashable) -> None:
        """Counts an item that has failed."""
        if not self.has_all_strikes:
            self._strikes.add(suspect)

    @property
    def has_all_strikes(self) -> bool:
        return len(self._strikes) >= STRIKES

    def worked(self, call: int) -> None:
        self._strikes.clear()
        self.reached(call)

    def reached(self, call: int) -> None:
        if self.cause is not None and call > self._failed_after:
            self._context.notice("breaker_closed", "info", cause=self.cause, **self._names)
            self.cause, self.detail, self.is_open, self._failures = None, "", False, 0
