"""Five made-up tenants, each of which meets a different limit."""

from collections import Counter
from dataclasses import dataclass
from random import Random

from batchgate.client import Client

_EMPTY_EVERY = 500


@dataclass(frozen=True)
class Tenant:
    name: str
    habit: str
    per_second: float
    pages: tuple[int, int] = (1, 1)
    """The range of an item's weight."""
    characters: int = 20
    item_class: str = "default"
    burst_every: float | None = None
    heavy_every: int | None = None

    def due(self, elapsed: float) -> int:
        if self.burst_every:
            elapsed -= elapsed % self.burst_every
        return int(elapsed * self.per_second)


TENANTS = (
    Tenant("acme", "steady, small", 120),
    Tenant("globex", "bulk bursts", 150, item_class="bulk", burst_every=4),
    Tenant("initech", "some heavy", 40, pages=(10, 40), heavy_every=20),
    Tenant("umbrella", "large texts", 40, characters=4000),
    Tenant("hooli", "critical", 4, item_class="critical"),
)


class Traffic:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._random = Random(1)
        self.sent: Counter[str] = Counter()

    def send_due(self, elapsed: float) -> None:
        for tenant in TENANTS:
            for number in range(self.sent[tenant.name] + 1, tenant.due(elapsed) + 1):
                is_heavy = tenant.heavy_every and number % tenant.heavy_every == 0
                pages = self._random.randint(*((300, 900) if is_heavy else tenant.pages))
                payload = {"pages": pages, "text": "x" * tenant.characters if number % _EMPTY_EVERY else ""}
                self._client.send(tenant.name, f"doc-{number}", payload, weight=pages, class_=tenant.item_class)
                self.sent[tenant.name] = number
