"""Takes a batch from its window to the start of its call: slot, breaker, budget, intent."""

from functools import partial
from itertools import count
from operator import attrgetter
from typing import Literal

from batchgate.core.budgets import Budgets
from batchgate.core.context import Context
from batchgate.core.flight import Flight
from batchgate.core.partition import Partition, Tenant
from batchgate.core.release import Release
from batchgate.core.routes import Route
from batchgate.core.scheduler import Scheduler, Turn
from batchgate.core.windows import Cut, Window
from batchgate.core.work import Batch
from batchgate.records.budget import Claim
from batchgate.records.events import Score

_STAGED_ITEMS = (2_000, 8_000)
"""The least and the most that the limit on them can be."""
_SPARE_PLACES = 2
"""Beyond the staged batches, for tenants that have none. Their intents are then ready when the next slot is."""
_CLAIM_TIMEOUT = 30.0
_is_guarded = attrgetter("guarded")


class Dispatcher:
    def __init__(self, context: Context, routes: dict[str, Route], scheduler: Scheduler, release: Release) -> None:
        self._context = context
        self._routes = list(routes.values())
        self._scheduler = scheduler
        self._release = release
        self.budgets = Budgets(context)
        self.flights: dict[str, Flight] = {}
        self.awaiting_commit: list[Flight] = []
        """Batches whose intents go in the next transaction."""
        self.health_checks: dict[str, Route] = {}
        self._id_prefix = f"{context.random.getrandbits(64):016x}"
        self._numbers = count(1)

    def dispatch(self) -> None:
        """Routes take turns, one batch each, since those in a pool draw on the same slots."""
        routes = self._routes
        for route in routes:
            self._start_staged(route)
        while routes := [route for route in routes if self._cut_next(route)]:
            for route in routes:
                self._start_staged(route)

    def intents_committed(self, flights: list[Flight]) -> None:
        for route in self._routes:
            route.items_in_a_commit += 0.25 * (route.items_since_commit - route.items_in_a_commit)
            route.items_since_commit = 0
        for flight in flights:
            if flight.phase == "committing":
                self._stage(flight)

    def claimed(self, claim: Claim, at: float) -> None:
        wait = self.budgets.apply(claim, at)
        flight = self.flights.get(claim.batch_id or "")
        if wait is not None and flight is not None:
            self._context.alarms.set(flight, self._context.now + wait, partial(self._prepare, flight))

    def withdraw(self, flight: Flight) -> None:
        """Puts back a batch whose call has not started."""
        partition, batch = flight.partition, flight.batch
        self.finish(flight, seconds=0.0)
        if flight.reserved_weight is not None:
            self.budgets.give_up(batch.id)
            self.budgets.claim(batch.tenant, None, -1, -flight.cut.count, -flight.reserved_weight)
        if partition.owned:
            if batch.purpose == "send":
                self.clear_intents(flight)
            self._release.requeue(flight.entries, flight.cut.reason)

    def withdraw_all_of(self, partition: Partition) -> None:
        for flight in [f for f in self.flights.values() if f.partition is partition and f.phase != "calling"]:
            self.withdraw(flight)
        for route in self._routes:
            for queue in (route.critical, route.ordinary, route.lowest):
                queue.forget(partition)

    def clear_intents(self, flight: Flight) -> None:
        intents = flight.partition.progress.intents
        if intents:
            for entry in flight.entries:
                intents.discard(entry.ticket)
            flight.partition.changed()

    def finish(self, flight: Flight, seconds: float) -> None:
        """Frees all that the batch held, and charges its tenant for the time that it really took."""
        route, tenant = flight.route, flight.window.tenant
        ordinary = not flight.window.item_class.critical
        if flight.phase == "calling":
            route.calls -= 1
            route.ordinary_calls -= ordinary
            route.last_call_ended_at = self._context.now
        flight.enter("over")
        del self.flights[flight.batch.id]
        self._context.alarms.cancel(flight)
        route.flights -= 1
        route.ordinary_flights -= ordinary
        tenant.flights -= 1
        flight.partition.flights -= 1
        tenant.used[route.name] += (seconds - flight.charged) / tenant.settings.weight
        if route.exclusive is flight:
            route.exclusive = None
        for breaker in flight.probes:
            breaker.probing = False
        if tenant.settings.concurrency is not None or tenant.breakers:
            self.recall(tenant)

    def recall(self, tenant: Tenant) -> None:
        for route in self._routes:
            self._scheduler.recall(tenant, route)

    def _cut_next(self, route: Route) -> bool:
        if not (route.critical or route.ordinary) or route.exclusive is not None:
            return False
        ahead = self._lookahead(route)
        limit, ceiling = route.controller.limit + ahead, route.controller.ceiling + ahead
        excess = max(route.flights - limit, sum(peer.flights for peer in route.pool) - ceiling)
        if excess >= (_SPARE_PLACES if ahead else 0) or not self._may_call(route):
            return False
        reserved = route.reserved_slots
        ordinary = not reserved or (
            route.ordinary_flights < limit - reserved
            and sum(peer.ordinary_flights for peer in route.pool) < ceiling - reserved
        )
        chosen = self._scheduler.choose(route, partial(self._tenant_may_call, route), ordinary=ordinary)
        if chosen is None or (excess >= 0 and chosen[0].tenant.flights):
            return False
        route.turns += ordinary
        self._launch(route, *chosen)
        return True

    def _lookahead(self, route: Route) -> int:
        """How many batches may wait for a slot with their intents committed.

        A crash leaves each of them in doubt. So there are only as many as will start within three transactions.
        """
        duration, context = route.controller.usual_duration, self._context
        if duration is None or not route.uses_intents or context.now - route.last_call_ended_at > self._staging_limit:
            return 0
        wanted = route.controller.limit * 3 * context.commit_time / max(duration, 1e-4)
        # With a quick destination the worker is the limit, and fewer start than the slots would allow.
        most = min(max(3 * route.items_in_a_commit, _STAGED_ITEMS[0]), _STAGED_ITEMS[1])
        return int(min(wanted, most / route.usual_items))

    @property
    def _staging_limit(self) -> float:
        return max(0.25, 4 * self._context.commit_time)

    @property
    def _commit_is_late(self) -> bool:
        return self._context.now - self._context.commit_began_at > max(0.1, 2 * self._context.commit_time)

    def _may_call(self, route: Route) -> bool:
        breaker, context = route.breaker, self._context
        if self.budgets.in_use and route.uses_intents and self._commit_is_late:
            # Batches that were granted one by one would wait for their intents, and then all go at once.
            return False
        free_at = max(breaker.wait_until, self.budgets.free_at(None) if self.budgets.in_use else 0.0)
        if free_at > context.now:
            context.wake_by(free_at)
            return False
        if breaker.is_open and not breaker.probing and route.traits.has_health_check and not breaker.looks_healthy:
            breaker.probing = True
            route.calls_started += 1
            batch = Batch(self._next_id(), route.name, "health", "", "", None, [], context.lane, -1, "")
            self.health_checks[batch.id] = route
            context.work.calls.append(batch)
        return not breaker.probing

    def _tenant_may_call(self, route: Route, tenant: Tenant) -> bool:
        cap, own = tenant.settings.concurrency, tenant.breakers.get(route.name)
        if tenant.held or (cap is not None and tenant.flights >= cap) or (own is not None and own.probing):
            return False
        free_at = max(own.wait_until if own else 0.0, self.budgets.free_at(tenant.name) if self.budgets.in_use else 0.0)
        if free_at > self._context.now:
            self._context.alarms.set((tenant, route), free_at, partial(self.recall, tenant), tenant.partition)
        return free_at <= self._context.now

    def _launch(self, route: Route, window: Window, turn: Turn) -> None:
        now, tenant = self._context.now, window.tenant
        probes = [breaker for breaker in route.breakers(tenant) if breaker.is_open]
        opened_at, closed_at = min(window.opened_at, now), min(window.closed_at, now)
        suspicious = route.breaker.blames_destination
        cut, score = self._scheduler.cut(window, turn, probe=bool(probes), avoid_suspects=suspicious)
        for breaker in probes:
            breaker.probing = True
        flight = self._flight(route, window, cut, score, (opened_at, closed_at))
        flight.probes = probes

        # The clock also moves when only newcomers are served, or they would starve a tenant that has a backlog.
        route.clock = max(route.clock + flight.charged / (len(route.ordinary) + 1), tenant.used[route.name])
        tenant.used[route.name] += flight.charged / tenant.settings.weight
        route.flights += 1
        route.ordinary_flights += not window.item_class.critical
        tenant.flights += 1
        tenant.partition.flights += 1
        self.flights[flight.batch.id] = flight
        if cut.exclusive:
            route.exclusive = flight
        else:
            self._reserve(flight)

    def _flight(self, route: Route, window: Window, cut: Cut, score: Score, times: tuple[float, float]) -> Flight:
        context, partition = self._context, window.tenant.partition
        purpose: Literal["send", "confirm"] = "confirm" if cut.reason == "confirm" else "send"
        names = (self._next_id(), route.name, purpose, window.tenant.name, window.item_class.name, window.scope)
        batch = Batch(*names, cut.run or cut.entries, context.lane, partition.number, partition.source_topic_id)
        charged = max(1e-4, route.controller.model.predict(cut.weight))
        return Flight(batch, cut, window, route, partition, score, cut.weight, *times, charged)

    def _next_id(self) -> str:
        return f"{self._id_prefix}-{next(self._numbers)}"

    def _reserve(self, flight: Flight) -> None:
        batch, weight = flight.batch, flight.weight * flight.window.item_class.weight_ratio
        claims = self.budgets.in_use and batch.purpose == "send"
        if claims and self.budgets.claim(batch.tenant, batch.id, 1, flight.cut.count, weight):
            flight.reserved_weight = weight
            flight.enter("claiming")
            self._context.alarms.set(flight, self._context.now + _CLAIM_TIMEOUT, partial(self.withdraw, flight))
        else:
            self._prepare(flight)

    def _prepare(self, flight: Flight) -> None:
        partition, route, cut = flight.partition, flight.route, flight.cut
        needs_intent = not route.settings.idempotent or any(map(_is_guarded, cut.entries))
        route.uses_intents = needs_intent
        if needs_intent and flight.batch.purpose == "send":
            partition.progress.intents.update(cut.run.offsets if cut.run else [entry.ticket for entry in cut.entries])
            self._await_commit(flight)
        else:
            self._stage(flight)

    def _await_commit(self, flight: Flight) -> None:
        flight.enter("committing")
        self._context.alarms.cancel(flight)
        self.awaiting_commit.append(flight)
        flight.partition.changed()

    def _stage(self, flight: Flight) -> None:
        flight.enter("staged")
        flight.staged_at = self._context.now
        # A tenant with nothing else under way must not queue behind the batches that a busy one has staged.
        flight.route.staged[0 if flight.score.turn != "fair" else 1 + (flight.window.tenant.flights > 1)].append(flight)

    def _start_staged(self, route: Route) -> None:
        exclusive = route.exclusive
        # Its intent waits too: were it committed beside another call, that call's crash would count against it.
        if exclusive is not None and exclusive.phase == "cut" and route.flights == 1:
            self._reserve(exclusive)
        now = self._context.now
        for staged in route.staged:
            while staged:
                flight = staged[0]
                if flight.phase != "staged":
                    pass
                elif not self._still_wanted(flight):
                    self.withdraw(flight)
                elif not self._has_slot(flight):
                    if now < flight.staged_at + self._staging_limit:
                        self._context.wake_by(flight.staged_at + self._staging_limit)
                        break
                    self.withdraw(flight)
                elif now > flight.partition.lease_until:
                    # This worker may have been frozen, and the partition given to another. Only a commit can tell.
                    self._await_commit(flight)
                else:
                    self._start(flight)
                staged.popleft()

    def _still_wanted(self, flight: Flight) -> bool:
        window = flight.window
        if window.tenant.held:
            return False
        if window.has_doomed and flight.batch.purpose == "send" and any(entry.doom for entry in flight.cut.entries):
            return False
        return all(
            breaker.wait_until <= self._context.now and (not breaker.is_open or breaker in flight.probes)
            for breaker in flight.route.breakers(window.tenant)
        )

    @staticmethod
    def _has_slot(flight: Flight) -> bool:
        route = flight.route
        limit, ceiling = route.controller.limit, route.controller.ceiling
        if route.calls >= limit or sum(peer.calls for peer in route.pool) >= ceiling:
            return False
        reserved = 0 if flight.window.item_class.critical else route.reserved_slots
        return not reserved or (
            route.ordinary_calls < limit - reserved
            and sum(peer.ordinary_calls for peer in route.pool) < ceiling - reserved
        )

    def _start(self, flight: Flight) -> None:
        route, now = flight.route, self._context.now
        flight.enter("calling")
        route.calls += 1
        route.ordinary_calls += not flight.window.item_class.critical
        route.calls_started += 1
        route.items_since_commit += flight.cut.count
        flight.number, flight.started_at, flight.concurrency = route.calls_started, now, route.controller.limit
        route.queue_time += 0.1 * (now - flight.closed_at - route.queue_time)
        route.usual_items += max(0.1, 1 / route.calls_started) * (flight.cut.count - route.usual_items)
        by_count = flight.cut.count / flight.window.item_class.max_items
        route.usual_fill += 0.1 * ((1 if flight.cut.reason in {"bytes", "weight"} else by_count) - route.usual_fill)
        self._context.work.calls.append(flight.batch)
