"""The end of a call: what it teaches about the destination, what it cost, and its batch event."""

from batchgate.core.context import Context
from batchgate.core.dispatch import Dispatcher
from batchgate.core.entry import Stage
from batchgate.core.flight import Flight
from batchgate.core.replies import Answered, Lost, Refused, Reply, Succeeded, Unavailable
from batchgate.core.results import Results
from batchgate.core.routes import Route
from batchgate.core.settlement import Settlement, tally
from batchgate.core.work import Batch, Settled
from batchgate.records.events import BatchEvent, CallResult

_RESULT_NAMES: dict[type[Reply], CallResult] = {
    Answered: "answered",
    Refused: "refused",
    Unavailable: "unavailable",
    Lost: "lost",
}
_LEISURE_SHARE = 0.1
_MOST_LEISURE = 0.25


class Calls:
    def __init__(self, context: Context, dispatcher: Dispatcher, results: Results, settlement: Settlement) -> None:
        self._context = context
        self._prices = context.topology.cost
        self._dispatcher = dispatcher
        self._results = results
        self._settlement = settlement

    def ended(self, batch: Batch, reply: Reply) -> Settled | None:
        if route := self._dispatcher.health_checks.pop(batch.id, None):
            self._health_checked(route, reply)
        # A call that has been given up on has no flight any more.
        elif flight := self._dispatcher.flights.get(batch.id):
            duration = self._context.now - flight.started_at
            self._dispatcher.finish(flight, max(duration, 1e-4))
            if batch.purpose == "send" or isinstance(reply, Unavailable):
                self._learn(flight, reply, duration)
            if flight.partition.owned:
                return self._settle(flight, reply, duration)
        return None

    @staticmethod
    def _health_checked(route: Route, reply: Reply) -> None:
        breaker = route.breaker
        breaker.probing = False
        if isinstance(reply, Answered):
            breaker.looks_healthy = True
        elif breaker.cause is not None:
            breaker.trip(breaker.cause, reply.message, route.calls_started, route.calls_started)

    def _learn(self, flight: Flight, reply: Reply, duration: float) -> None:
        route, tenant = flight.route, flight.window.tenant
        controller, call = route.controller, (flight.number, route.calls_started)
        match reply:
            case Answered():
                controller.answered(flight.weight, duration, *call)
                route.ended_slow = controller.slow
                if reply.pressure is not None or controller.pressure:
                    controller.press("reply", reply.pressure or 0.0)
                if reply.wait:
                    route.account(tenant).wait(reply.wait)
            case Unavailable():
                breaker = route.breaker if reply.cause == "outage" else route.account(tenant)
                breaker.trip(reply.cause, reply.message, *call, reply.retry_after)
                if reply.cause == "throttled" and breaker is route.breaker:
                    controller.overloaded("throttled", *call)
            case Lost() if duration >= 0.95 * route.settings.timeout:
                controller.timed_out(*call)
                route.ended_slow = controller.slow
            case Lost():
                controller.overloaded("errors", *call)

    def _settle(self, flight: Flight, reply: Reply, duration: float) -> Settled | None:
        batch, window = flight.batch, flight.window
        settled: Settled | None
        output_tokens = reply.output_tokens if isinstance(reply, Answered | Refused) else 0
        if (results := self._results.of_run(flight, reply)) is not None:
            repeats, observed, cost = 0, None, self._charge(flight, reply, None, output_tokens)
            settled = self._settlement.end_run(window, flight.cut, results, cost, batch.id)
            outcomes = tally(settled.entries, times=len(results))
            flight.partition.changed(self._leisure(flight))
        else:
            entries, weights = flight.entries, self._observed_weights(flight, reply)
            repeats = sum([1 for entry in entries if entry.setbacks or entry.in_doubt])
            observed = None if weights is None else sum(weights)
            cost = self._charge(flight, reply, weights, output_tokens) if batch.purpose == "send" else 0.0
            ended = self._results.apply(flight, reply)
            if weights is not None and isinstance(reply, Answered):
                self._learn_weights(flight, weights)
            settled = self._settlement.end_batch(window, ended, batch.id) if ended else None
            outcomes = tally(ended)
            flight.partition.changed(self._leisure(flight) if len(ended) == len(entries) else 0.0)
        event = BatchEvent(
            tenant=batch.tenant,
            class_=batch.class_name,
            lane=batch.lane,
            ended_at=int(self._context.now * 1000),
            outcomes=outcomes,
            batch_id=batch.id,
            scope=batch.scope,
            close_reason=flight.cut.reason,
            score=flight.score,
            items=flight.cut.count,
            bytes=window.envelope + flight.cut.size,
            weight=flight.weight,
            observed_weight=observed,
            output_tokens=output_tokens,
            repeats=repeats,
            first_item_wait=max(0.0, flight.closed_at - flight.opened_at),
            queue_time=flight.started_at - flight.closed_at,
            duration=duration,
            result=_RESULT_NAMES[type(reply)],
            cost=cost,
        )
        flight.partition.writes.events.append(event)
        if window.item_class.sizer is not None and batch.purpose == "send":
            window.item_class.sizer.observe(event, flight.cut.entries, flight.started_at, flight.concurrency)
        return settled

    @staticmethod
    def _leisure(flight: Flight) -> float:
        """How long its outcomes may wait for others to share their transaction, which spares the broker.

        A tenth more goes unnoticed by items that have queued for long. Not where a crash would leave them uncertain.
        """
        route, entries, run = flight.route, flight.cut.entries, flight.cut.run
        if not route.settings.idempotent or not route.ordinary or flight.window.item_class.critical:
            return 0.0
        queued = flight.started_at - flight.closed_at
        if queued < _MOST_LEISURE or any(entry.tracked for entry in entries):
            return 0.0
        queued = min(queued, flight.started_at - (run.arrivals[-1] if run else max([e.arrived for e in entries])))
        return min(_LEISURE_SHARE * queued, _MOST_LEISURE)

    @staticmethod
    def _observed_weights(flight: Flight, reply: Reply) -> list[float] | None:
        """Each item's own where the reply gives it, and else its share of the call's, by estimate."""
        entries = flight.entries
        if isinstance(reply, Answered) and Succeeded in set(map(type, reply.verdicts.values())):
            verdicts = [reply.verdicts.get(entry.item.id) for entry in entries]
            own = [verdict.weight if isinstance(verdict, Succeeded) else None for verdict in verdicts]
            if own.count(None) < len(own):
                return [entry.weight if weight is None else weight for entry, weight in zip(entries, own, strict=True)]
        if isinstance(reply, Answered | Refused) and reply.weight is not None:
            return [
                reply.weight * (entry.weight / flight.weight if flight.weight else 1 / len(entries))
                for entry in entries
            ]
        return None

    @staticmethod
    def _learn_weights(flight: Flight, weights: list[float]) -> None:
        item_class = flight.window.item_class
        if flight.weight:
            item_class.observe_weight_ratio(sum(weights) / flight.weight)
        for entry, weight in zip(flight.entries, weights, strict=True):
            # One that goes again keeps the estimate by which it was found to fit a batch.
            if entry.stage is Stage.CALLING:
                entry.weight = weight

    def _charge(self, flight: Flight, reply: Reply, weights: list[float] | None, output_tokens: int) -> float:
        """Shares the call's price among its entries, and corrects what was reserved from the budgets."""
        batch, prices = flight.batch, self._prices
        worked = isinstance(reply, Answered | Lost) or (
            isinstance(reply, Refused) and (reply.billed or reply.maybe_applied)
        )
        used = (flight.weight if weights is None else sum(weights)) if worked else 0.0
        if flight.reserved_weight is not None and abs(used - flight.reserved_weight) > 0.01 * flight.reserved_weight:
            self._dispatcher.budgets.claim(batch.tenant, None, 0, 0, used - flight.reserved_weight)
        cost = prices.per_call + prices.per_weight * used + prices.per_output_token * output_tokens if worked else 0.0
        if cost:
            entries = flight.cut.entries
            for entry, weight in zip(entries, weights or [entry.weight for entry in entries], strict=True):
                entry.cost += cost * (weight / used if used else 1 / len(entries))
        return cost
