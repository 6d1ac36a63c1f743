"""Records of the budget topic: one partition that every worker of both lanes writes and reads."""

from typing import Literal

from msgspec import Struct


class Charge(Struct, array_like=True, gc=False):
    bucket: str
    seconds: float
    """How long the bucket's rate takes to pay for this. Negative for a refund."""
    burst: float
    paid_until: float
    """The bucket as the claimant last saw it, so that a reader needs no older record."""


class Claim(Struct, gc=False):
    """Reserves budget for one call, or corrects a reservation. Its time is the broker's."""

    tenant: str
    batch_id: str | None
    """None for a correction, which nobody waits for."""
    charges: list[Charge]
    format: Literal[1] = 1
