"""Gives a decoded record its class, hashes, size and window, and takes it in or turns it away."""

from array import array
from heapq import heapify, heappop, heappush
from itertools import count, repeat
from math import log
from operator import add

from msgspec import json
from xxhash import xxh3_64_intdigest

from batchgate.core.context import Context
from batchgate.core.entry import Entry, Stage
from batchgate.core.hashing import DIGEST_MASK, payload_digest
from batchgate.core.links import REVISIONS, companions
from batchgate.core.partition import Partition, Tenant
from batchgate.core.readiness import Readiness
from batchgate.core.release import Release
from batchgate.core.routes import ItemClass
from batchgate.core.runs import SHORTEST_RUN, Run
from batchgate.core.scheduler import Scheduler
from batchgate.core.settlement import Settlement
from batchgate.core.windows import Window, window_of
from batchgate.records.item import epoch_seconds
from batchgate.records.state import REDRIVE_TICKETS
from batchgate.records.status import Error, Status, error
from batchgate.topology.schema import DEFAULT_CLASS

CANCELLED = error("cancelled", "A producer cancelled the item.")
_LIKE_WEIGHTS = log(1.1)
"""Where a destination pads its batches, weights within a tenth of each other share a window."""

_encode = json.Encoder().encode


class Admission:
    def __init__(
        self,
        context: Context,
        classes: dict[str, ItemClass],
        parts: tuple[Scheduler, Settlement, Release, Readiness],
    ) -> None:
        self._context = context
        self._classes = classes
        self._default = classes[DEFAULT_CLASS]
        self._scheduler, self._settlement, self._release, self._readiness = parts
        self._is_light = context.is_light
        self._is_fifo = self._scheduler.scorer.is_fifo
        self._last_arrival = 0.0
        self._counter = count()

    def admit(self, tenant: Tenant, entries: list[Entry]) -> None:
        """Entries that use no feature follow the one before them, many at once."""
        tenant.spread_runs()
        partition, seed = tenant.partition, tenant.seed
        latest, known_now, known_before = partition.latest, partition.known.current, partition.known.previous
        all_need_care, inherited_below = tenant.sheds or not self._is_light, partition.inherited_below
        leader, light_bytes = entries[0], 0.0
        followers: list[Entry] = []
        for entry in entries:
            item = entry.item
            # The same hashes as in `hashing`, without the cost of the calls.
            id_text, payload = _encode(item.id), item.payload
            entry.key = key = xxh3_64_intdigest(id_text, seed)
            plain = item.version is None and item.ref is None
            entry.digest = xxh3_64_intdigest(payload) & DIGEST_MASK if plain else payload_digest(item)
            entry.size = size = len(id_text) + len(payload)
            needs_care = (
                not plain
                or all_need_care
                or entry.error is not None
                or entry.filtered
                or entry.ticket < inherited_below
                or entry.origin is not None
                or item.order_key is not None
                or item.depends_on is not None
                or item.unit is not None
                or item.expires is not None
                or key in latest
                or key in known_now
                or key in known_before
            )
            if (
                size < light_bytes
                and not needs_care
                and item.weight is None
                and item.priority is None
                and item.deadline is None
                and item.class_ == leader.item.class_
                and item.scope == leader.item.scope
            ):
                latest[key] = entry
                followers.append(entry)
                continue
            if followers:
                self._admit_followers(leader, followers)
                followers = []
            leader, light_bytes = entry, self._admit_alone(partition, entry, needs_care)
        if followers:
            self._admit_followers(leader, followers)

    def admit_run(self, tenant: Tenant, run: Run) -> None:
        if not self._keep_as_run(tenant, run):
            self.admit(tenant, run.entries())

    def _keep_as_run(self, tenant: Tenant, run: Run) -> bool:
        """Only if each of its items would have joined the plain queue."""
        partition, item_class = tenant.partition, self._classes.get(run.class_name or DEFAULT_CLASS)
        if (
            item_class is None
            or not item_class.takes_runs
            or tenant.sheds
            or run.offsets[0] < partition.inherited_below
        ):
            return False
        window = self._window(tenant, item_class, run.scope, 0)
        if len(run) < SHORTEST_RUN and not window.runs:
            return False
        id_texts = list(map(_encode, run.ids))
        keys = list(map(xxh3_64_intdigest, id_texts, repeat(tenant.seed)))
        sizes = list(map(add, map(len, id_texts), map(len, run.payloads), strict=True))
        if item_bytes := item_class.route.traits.item_bytes:
            sizes = [size + item_bytes for size in sizes]
        if len(set(keys)) < len(keys) or max(sizes) >= window.surely_light_bytes or tenant.has_met_any(keys):
            return False
        digests = [digest & DIGEST_MASK for digest in map(xxh3_64_intdigest, run.payloads)]
        partition.known.presume(keys, digests)
        run.keys, run.digests, run.sizes = array("Q", keys), array("Q", digests), sizes
        run.weight, run.priority, run.arrivals = item_class.weight, item_class.priority, [self._context.now] * len(keys)
        tenant.in_runs += len(keys)
        window.join(len(keys), sum(run.footprints))
        self._scheduler.enqueue_run(window, run)
        return True

    @staticmethod
    def _window(tenant: Tenant, item_class: ItemClass, scope: str | None, band: int) -> Window:
        """An item must join it, or it would never be removed."""
        key = (item_class.name, scope, band)
        return tenant.windows.get(key) or Window(tenant, item_class, key)

    def _admit_alone(self, partition: Partition, entry: Entry, needs_care: bool) -> float:
        """Returns the size of id and payload below which entries like this one may follow it. Zero if none may."""
        # An entry that ends at once may have taken its tenant with it.
        item, key, tenant = entry.item, entry.key, partition.tenants.get(entry.tenant) or partition.tenant(entry.tenant)
        item_class = self._default if item.class_ is None else self._class_of(entry, item.class_)
        traits = item_class.route.traits
        entry.size += traits.item_bytes
        entry.weight = item_class.weight if item.weight is None else item.weight
        entry.priority = item_class.priority if item.priority is None else item.priority
        entry.arrived = self._next_arrival() if self._is_fifo else self._context.now
        band = self._appraise(entry, item_class) if traits.appraise is not None else 0

        entry.window = window = self._window(tenant, item_class, item.scope, band)
        window.join(1, entry.footprint)

        if item.deadline is not None or item_class.deadline is not None:
            self._set_deadline(entry, item_class)
        watched = (partition.awaited, partition.wishes.rows, partition.blocked.rows)
        if needs_care or entry.error is not None or key in watched[0] or key in watched[1] or key in watched[2]:
            self._admit_with_care(partition, entry)
            return 0
        partition.latest[key] = entry
        if (
            entry.size >= window.surely_light_bytes
            or entry.weight >= item_class.surely_light_weight
            or (traits.appraise is not None and len(item.payload) >= item_class.heavy_bytes)
        ):
            self._release.release([entry])
        elif entry.weight == item_class.weight and entry.priority == item_class.priority and entry.deadline is None:
            self._scheduler.enqueue_plain(window, [entry], entry.size, entry.weight)
            if traits.appraise is None and not self._is_fifo and not any(watched):
                return window.surely_light_bytes - traits.item_bytes
        else:
            self._scheduler.enqueue([entry])
        return 0

    def _admit_followers(self, leader: Entry, followers: list[Entry]) -> None:
        window, weight, priority, arrived = window_of(leader), leader.weight, leader.priority, leader.arrived
        item_bytes = window.item_class.route.traits.item_bytes
        for entry in followers:
            entry.window, entry.weight, entry.priority = window, weight, priority
            entry.arrived = arrived
            entry.size += item_bytes
        window.join(len(followers), sum([entry.footprint for entry in followers]))
        size = sum([entry.size for entry in followers])
        self._scheduler.enqueue_plain(window, followers, size, weight * len(followers))

    def _class_of(self, entry: Entry, name: str) -> ItemClass:
        item_class = self._classes.get(name)
        if item_class is None:
            known = ", ".join(self._classes)
            entry.error = entry.error or error("unknown_class", f"The topology has no class {name!r}. It has: {known}.")
        return item_class or self._default

    def _next_arrival(self) -> float:
        """Records that are read together share a time. First in, first out needs to tell them apart."""
        self._last_arrival = max(self._context.now, self._last_arrival + 1e-6)
        return self._last_arrival

    def _appraise(self, entry: Entry, item_class: ItemClass) -> int:
        traits = item_class.route.traits
        if entry.error is not None or entry.filtered or entry.item.ref is not None or traits.appraise is None:
            return 0
        appraisal = traits.appraise(entry.item)
        entry.size, entry.error = appraisal.size, appraisal.problem
        if appraisal.weight is not None and entry.item.weight is None and item_class.policy.settings.weight is None:
            entry.weight = appraisal.weight
        if entry.error is not None and entry.error.code == "too_large":
            size = min(entry.size, len(entry.item.payload))
            if entry.weight >= item_class.heavy_weight or size >= item_class.heavy_bytes:
                # The heavy lane may have a larger model, and makes its own appraisal.
                entry.error = None
        return int(log(max(entry.weight, 8.0)) / _LIKE_WEIGHTS) if traits.batch_like_weights else 0

    @staticmethod
    def _set_deadline(entry: Entry, item_class: ItemClass) -> None:
        entry.tracked = True
        if entry.item.deadline is not None:
            entry.deadline = epoch_seconds(entry.item.deadline)
        elif item_class.deadline is not None:
            entry.deadline = entry.published_at / 1000 + item_class.deadline

    def _admit_with_care(self, partition: Partition, entry: Entry) -> None:
        tenant = window_of(entry).tenant
        started = self._recall_past(partition, entry)
        if not self._is_light or not entry.item.id:
            entry.key = 0
        if entry.ticket in partition.progress.diverted:
            # The heavy lane answers for it, whatever the topology has come to say of it since.
            entry.error, entry.filtered = None, False
        if entry.filtered:
            self._settlement.end(entry, "filtered", None)
        elif entry.error is not None:
            self._readiness.refuse(entry, entry.error)
        else:
            self._apply_wish(partition, entry)
            sheds = tenant.sheds and self._is_light and not started and not entry.redrive
            if sheds and tenant.settings.when_full == "reject" and entry.key not in partition.awaited:
                entry.doom = entry.doom or self._refusal_if_full(tenant)
            self._readiness.admit(entry, started=started)
            if sheds and tenant.settings.when_full == "evict":
                self._evict_if_full(tenant, entry)
        if entry.stage is Stage.DIVERTED and (status := partition.progress.receipts.get(entry.ticket)):
            self._settlement.end_diverted(partition.diverted.pop(entry.ticket), status)
        self._readiness.follow_up()

    def _recall_past(self, partition: Partition, entry: Entry) -> bool:
        """Applies what the checkpoint and the origin say of the entry. True if it has been ready before."""
        progress, ticket = partition.progress, entry.ticket
        if entry.origin is not None:
            entry.in_doubt = entry.origin.in_doubt
            entry.priority = entry.priority if entry.origin.priority is None else entry.origin.priority
        if partition.inherited_below <= ticket < REDRIVE_TICKETS:
            return False
        if ticket in progress.diverted:
            return True
        idempotent = window_of(entry).item_class.route.settings.idempotent
        entry.attempts = progress.attempts.get(ticket)
        entry.cost = progress.spent.get(ticket, 0.0)
        entry.segment = progress.segments.get(ticket)
        intended = ticket in progress.intents
        entry.guarded = idempotent and progress.is_suspect(ticket)
        entry.in_doubt |= intended or entry.guarded or ticket in progress.in_doubt
        if intended:
            progress.crashes.set(ticket, progress.crashes.get(ticket) + 1)
        if intended and idempotent:
            progress.intents.remove(ticket)
            progress.in_doubt.add(ticket)
        return intended or entry.attempts > 0 or entry.segment is not None

    @staticmethod
    def _apply_wish(partition: Partition, entry: Entry) -> None:
        wish = partition.wishes.rows.get(entry.key)
        if wish is None:
            return
        if wish.priority is not None and entry.ticket < wish.priority_before:
            entry.priority = wish.priority
        if entry.ticket < wish.cancel_before and entry.segment is None:
            entry.doom = "cancelled", CANCELLED

    @staticmethod
    def _refusal_if_full(tenant: Tenant) -> tuple[Status, Error] | None:
        cap = tenant.settings.max_backlog
        if cap is None or tenant.count <= cap:
            return None
        return "shed", error("backlog_full", f"The tenant's backlog was at its cap of {cap} items.")

    def _evict_if_full(self, tenant: Tenant, newcomer: Entry) -> None:
        """An older revision of an id that has a newer one goes first, then the lowest score, then the newest."""
        weakest = tenant.weakest
        earlier = newcomer.links.earlier[REVISIONS] if newcomer.links else None
        for entry in (newcomer, earlier):
            if entry is not None and entry.stage <= Stage.BACKING_OFF:
                score = self._scheduler.scorer.head_start(entry, window_of(entry).item_class.weight_ratio)
                heappush(weakest, (entry is newcomer, score, -next(self._counter), entry))
        while weakest and (refusal := self._refusal_if_full(tenant)):
            entry = heappop(weakest)[3]
            if not entry.in_doubt and not any(member.links and member.links.dependants for member in companions(entry)):
                self._release.drop(entry, *refusal)
        if len(weakest) > 3 * tenant.count + 100:
            weakest[:] = [element for element in weakest if element[3].stage is not Stage.ENDED]
            heapify(weakest)
