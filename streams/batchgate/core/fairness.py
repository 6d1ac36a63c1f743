"""Whose turn it is: weighted fair queuing among tenants, and by rank among one tenant's closed windows."""

from collections.abc import Callable
from heapq import heappop, heappush, heapreplace
from itertools import count

from batchgate.core.partition import Partition, Tenant
from batchgate.core.windows import Window


class FairQueue:
    """An offer counts while its number is the window's current one. Old offers and old keys are mended at the top."""

    def __init__(self, route: str, *, fifo: bool) -> None:
        self._route = route
        self._fifo = fifo
        self._turns: list[tuple[float, int, Tenant]] = []
        self._offers: dict[Tenant, list[tuple[float, int, Window]]] = {}
        self._benched: set[Tenant] = set()
        """Tenants that have offers and may not call now. `recall` gives them their turn back."""
        self._counter = count()

    def __len__(self) -> int:
        return len(self._turns)

    def offer(self, window: Window, rank: float, clock: float) -> None:
        tenant = window.tenant
        offers = self._offers.get(tenant)
        if offers is None:
            self._offers[tenant] = [(rank, window.offer, window)]
            self._join(tenant, clock)
        else:
            if len(offers) > 2 * len(tenant.windows) + 16:
                offers[:] = sorted(offer for offer in offers if offer[1] == offer[2].offer)
            heappush(offers, (rank, window.offer, window))

    def recall(self, tenant: Tenant, clock: float) -> None:
        if tenant in self._benched:
            self._benched.remove(tenant)
            self._join(tenant, clock)

    def forget(self, partition: Partition) -> None:
        self._offers = {tenant: offers for tenant, offers in self._offers.items() if tenant.partition is not partition}
        self._turns = sorted(turn for turn in self._turns if turn[2].partition is not partition)
        self._benched = {tenant for tenant in self._benched if tenant.partition is not partition}

    def peek(self, may_call: Callable[[Tenant], bool]) -> tuple[float, Window] | None:
        """The window to cut from next, with the rank that it was offered at."""
        turns = self._turns
        while turns:
            key, _, tenant = turns[0]
            offers = self._offers[tenant]
            while offers and offers[0][1] != offers[0][2].offer:
                heappop(offers)
            if not offers:
                heappop(turns)
                del self._offers[tenant]
            elif key != (current := self._key(tenant)):
                heapreplace(turns, (current, next(self._counter), tenant))
            elif may_call(tenant):
                return offers[0][0], offers[0][2]
            else:
                heappop(turns)
                self._benched.add(tenant)
        return None

    def _key(self, tenant: Tenant) -> float:
        return self._offers[tenant][0][0] if self._fifo else tenant.used[self._route]

    def _join(self, tenant: Tenant, clock: float) -> None:
        # Time spent with nothing to send earns no credit.
        tenant.used[self._route] = max(tenant.used[self._route], clock)
        heappush(self._turns, (self._key(tenant), next(self._counter), tenant))
