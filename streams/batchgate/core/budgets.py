"""Rate budgets that hold for the whole deployment.

Every worker appends its claims to one log and applies all claims in the log's order, with the broker's times.
So all compute the same grants with no leader, whoever has work gets the budget, and a restart refills nothing.
A bucket is the time until which its rate has been spoken for.
"""

from collections import defaultdict
from collections.abc import Iterator

from batchgate.core.context import Context
from batchgate.records.budget import Charge, Claim
from batchgate.topology.units import Rate

_CLAIM_AHEAD = 0.05
"""A claim is made this long before the bucket is free, to cover its trip through the log."""


class Budgets:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.in_use = context.topology.has_budget
        self._paid_until: dict[str, float] = {}
        self._own_claims: dict[str, Claim] = {}
        self._on_the_way: defaultdict[str, float] = defaultdict(float)
        self._clock_lead = 0.0
        """This worker's clock less the broker's."""
        self._caught_up = False
        self._prune_at = 1000

    def free_at(self, tenant: str | None) -> float:
        """When it is worth claiming from the tenant's own buckets, or with None from the overall ones."""
        now = self._context.now
        free_at = 0.0
        for bucket, _, _, burst in self._buckets(tenant):
            paid_until = max(self._paid_until.get(bucket, 0.0) + self._clock_lead, now)
            free_at = max(free_at, paid_until + self._on_the_way.get(bucket, 0.0) - burst - _CLAIM_AHEAD)
        return free_at

    def claim(self, tenant: str, batch_id: str | None, requests: int, items: int, weight: float) -> bool:
        """With no batch id, corrects an earlier claim. False if no budget is concerned."""
        amounts = {"requests": requests, "items": items, "weight": weight}
        charges = [
            Charge(bucket, amounts[measure] * rate.period / rate.amount, burst, self._paid_until.get(bucket, 0.0))
            for bucket, measure, rate, burst in (*self._buckets(None), *self._buckets(tenant))
            if amounts[measure]
        ]
        if charges:
            claim = Claim(tenant, batch_id, charges)
            self._context.work.claims.append(claim)
            if batch_id is not None:
                self._own_claims[batch_id] = claim
                for charge in charges:
                    self._on_the_way[charge.bucket] += charge.seconds
        return bool(charges)

    def give_up(self, batch_id: str) -> bool:
        """Stops waiting for a claim to come back. True if it was still on its way."""
        claim = self._own_claims.pop(batch_id, None)
        for charge in claim.charges if claim else ():
            self._on_the_way[charge.bucket] -= charge.seconds
            if self._on_the_way[charge.bucket] < 1e-9:
                del self._on_the_way[charge.bucket]
        return claim is not None

    def apply(self, claim: Claim, at: float) -> float | None:
        """For this worker's own claim, returns how long its call must still wait."""
        paid_until = self._paid_until
        if not self._caught_up:
            # Compaction has removed some of the older claims, but each that is left vouches for those before it.
            for charge in claim.charges:
                paid_until[charge.bucket] = max(paid_until.get(charge.bucket, 0.0), charge.paid_until)
        granted = at
        if claim.batch_id is not None:
            granted = max([at, *(paid_until.get(charge.bucket, 0.0) - charge.burst for charge in claim.charges)])
        for charge in claim.charges:
            paid_until[charge.bucket] = max(paid_until.get(charge.bucket, 0.0), granted) + charge.seconds
        if len(paid_until) > self._prune_at:
            self._paid_until = {bucket: until for bucket, until in paid_until.items() if until > at}
            self._prune_at = 2 * len(self._paid_until) + 1000
        if claim.batch_id is None or not self.give_up(claim.batch_id):
            return None
        self._caught_up = True
        self._clock_lead = self._context.now - at
        return granted - at

    def _buckets(self, tenant: str | None) -> Iterator[tuple[str, str, Rate, float]]:
        topology = self._context.topology
        budget = topology.budget if tenant is None else topology.tenant(tenant).budget
        for measure, rate in (("requests", budget.requests), ("items", budget.items), ("weight", budget.weight)):
            if rate is not None:
                yield measure if tenant is None else f"{measure}/{tenant}", measure, rate, budget.burst * rate.period
