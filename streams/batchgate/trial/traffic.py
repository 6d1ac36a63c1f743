"""The arrivals that a trial runs on: generated, or sampled from a live topic. `trace` reads them from a file."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, count, islice, takewhile
from math import log
from random import Random

from msgspec import Struct, structs

from batchgate.codecs.items import ItemDecoder
from batchgate.errors import BatchgateError
from batchgate.operate.deployment import Deployment
from batchgate.records.item import NO_PAYLOAD, Item, epoch_seconds

MAX_ITEMS = 1_000_000
MAX_BYTES = 2 * 10**9
"""A simulation holds every record in memory."""
MAX_SECONDS = 31 * 86_400
USUAL_BYTES = 200


class Arrival(Struct, gc=False):
    at: float
    """Seconds. In a `Traffic`, since its first arrival."""
    tenant: str
    item: Item
    """With no payload, deadline or expiry."""
    size: int = USUAL_BYTES
    slack: float | None = None
    """Seconds from its arrival to its deadline."""
    life: float | None = None
    """Seconds until it expires."""
    output_tokens: int = 0


class Traffic(Struct):
    source: str
    arrivals: list[Arrival]
    notes: list[str] = []

    @property
    def seconds(self) -> float:
        return self.arrivals[-1].at


def from_zero(arrivals: list[Arrival], speed: float = 1.0) -> list[Arrival]:
    start = arrivals[0].at
    return [structs.replace(arrival, at=(arrival.at - start) / speed) for arrival in arrivals]


def gather(source: str, arrivals: Iterable[Arrival], notes: list[str], *, limit: int, speed: float = 1.0) -> Traffic:
    """The first `limit` of them, in order of time. Speed shortens the gaps, and leaves each item its slack."""
    found = list(islice(arrivals, limit + 1))
    if not found:
        raise BatchgateError(f"There are no items in {source}.")
    if len(found) > limit:
        found.pop()
        notes.append(f"Only the first {limit:,} items are used. --limit changes that, up to {MAX_ITEMS:,}.")
    found.sort(key=lambda arrival: arrival.at)
    traffic = Traffic(source, from_zero(found, speed), notes)
    if sum(arrival.size for arrival in found) > MAX_BYTES:
        raise BatchgateError(f"The items come to over {MAX_BYTES:,} bytes, too many to simulate. Pass a lower --limit.")
    if traffic.seconds > MAX_SECONDS:
        raise BatchgateError(
            f"The arrivals span {traffic.seconds / 86_400:,.0f} days, and a trial at most 31. "
            "Check the times and their unit, or pass --speed or --limit."
        )
    return traffic


def tenant_names(tenants: int, random: Random) -> Iterator[str]:
    """The nth tenant sends 1/n as much as the first."""
    names = [f"tenant-{rank}" for rank in range(1, tenants + 1)]
    shares = list(accumulate(1 / rank for rank in range(1, tenants + 1)))
    while True:
        yield from random.choices(names, cum_weights=shares, k=1000)


def generate(
    *, rate: float, seconds: float, tenants: int, weight: float | None, size: int, seed: int
) -> Iterator[Arrival]:
    """Poisson arrivals. Weights are log-normal with this mean, so that a few are several times the usual."""
    random, spread = Random(seed), 0.5
    times = takewhile(lambda at: at < seconds, accumulate((random.expovariate(rate) for _ in count()), initial=0.0))
    for number, (at, tenant) in enumerate(zip(times, tenant_names(tenants, random), strict=False)):
        own = None if weight is None else random.lognormvariate(log(weight) - spread**2 / 2, spread)
        yield Arrival(at, tenant, Item(str(number), weight=own), size)


def sample(deployment: Deployment, records: int) -> Iterator[Arrival]:
    """The source's latest records, from the time at which about so many remain. No payload is kept."""
    topic, decoder = deployment.names.items, ItemDecoder(deployment.topology)
    bounds = deployment.bounds(topic)
    ends = {partition: high for partition, (_, high) in bounds.items()}
    starts = _latest(deployment, topic, bounds, records)
    found = []
    for messages in deployment.read(topic, starts, ends):
        for entry in decoder.decode(messages, "source"):
            if entry.error is None and not entry.filtered:
                item, at = entry.item, entry.published_at / 1000
                slack, life = (
                    None if when is None else epoch_seconds(when) - at for when in (item.deadline, item.expires)
                )
                bare = structs.replace(item, payload=NO_PAYLOAD, deadline=None, expires=None)
                found.append(Arrival(at, entry.tenant, bare, len(item.payload), slack, life))
        if len(found) > 2 * records + 10_000:
            break
    found.sort(key=lambda arrival: arrival.at)
    yield from found[-records:]


def _latest(deployment: Deployment, topic: str, bounds: dict[int, tuple[int, int]], records: int) -> dict[int, int]:
    """Taking as many from each partition would make the quiet ones seem to have been alone at first."""
    starts = {partition: low for partition, (low, _) in bounds.items()}
    earliest, latest = 0.0, 2.0**32
    while (
        latest - earliest > 0.001 and sum(bounds[number][1] - first for number, first in starts.items()) > 1.1 * records
    ):
        middle = (earliest + latest) / 2
        tried = deployment.offsets_at(topic, middle)
        if sum(high - tried[number] for number, (_, high) in bounds.items()) >= records:
            earliest, starts = middle, {number: tried[number] for number in bounds}
        else:
            latest = middle
    return starts
