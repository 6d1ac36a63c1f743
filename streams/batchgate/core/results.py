"""Turns the end of a call into what happens to each of its items.

A success among calls that started after an item's setback shows that the destination works. Without one, a
refusal may be the destination's fault, so the item is tried again, and many such items open the breaker.
"""

from itertools import repeat

from batchgate.core.breaker import Cause
from batchgate.core.context import Context
from batchgate.core.dispatch import Dispatcher
from batchgate.core.entry import Entry, Stage
from batchgate.core.flight import Flight
from batchgate.core.links import groups, links_of, unit_of
from batchgate.core.release import Release, unit_failure
from batchgate.core.replies import (
    Answered,
    Continue,
    Failed,
    Lost,
    Refused,
    Reply,
    Retry,
    Succeeded,
    Unavailable,
    Unknown,
)
from batchgate.records.status import Error, Status, error

_NO_VERDICT = Unknown()
_MARKERS = frozenset({Succeeded, Failed, Retry, Unknown, Continue})
_LONGEST_ITEM_WAIT = 3600.0

type _Marked = dict[Entry, Failed | Retry | Unknown | Continue]


class Results:
    """`apply` and its helpers return the entries that have ended, with their status set, and requeue the others."""

    def __init__(self, context: Context, dispatcher: Dispatcher, release: Release) -> None:
        self._context = context
        self._retry = context.topology.retry
        self._dispatcher = dispatcher
        self._release = release

    def of_run(self, flight: Flight, reply: Reply) -> list[object] | None:
        """The results, if the batch is a run and the reply says nothing else. If not, it is for `apply`."""
        if flight.cut.run is None or not isinstance(reply, Answered) or reply.weight is not None:
            return None
        results = list(map(reply.verdicts.get, flight.cut.run.ids, repeat(_NO_VERDICT)))
        if not _MARKERS.isdisjoint(map(type, results)):
            return None
        self._worked(flight, {})
        return results

    def apply(self, flight: Flight, reply: Reply) -> list[Entry]:
        if flight.batch.purpose == "confirm" and not isinstance(reply, Unavailable):
            return self._answered(flight, reply if isinstance(reply, Answered) else Answered({}))
        match reply:
            case Answered():
                return self._answered(flight, reply)
            case Unavailable():
                if flight.batch.purpose == "send":
                    self._dispatcher.clear_intents(flight)
                self._release.requeue(flight.entries, flight.cut.reason)
                return []
            case Refused():
                return self._refused(flight, reply)
            case Lost():
                return self._lost(flight, error("unconfirmed", reply.message))

    def _answered(self, flight: Flight, reply: Answered) -> list[Entry]:
        verdicts, entries = reply.verdicts, flight.entries
        marked: _Marked = {}
        for entry in entries:
            verdict = verdicts.get(entry.item.id, _NO_VERDICT)
            entry.attempts += 1
            if type(verdict) not in _MARKERS:
                entry.result = verdict
            elif isinstance(verdict, Succeeded):
                entry.result = verdict.result
            elif isinstance(verdict, Failed | Retry | Unknown | Continue):
                marked[entry] = verdict
        if flight.batch.purpose == "send":
            if len(marked) < len(entries) or any(isinstance(v, Failed | Continue) for v in marked.values()):
                self._worked(flight, marked)
            else:
                self._confirmed_none(flight, marked)
        elif verdicts:
            self._reached(flight)
        return self._sort_out(flight, marked) if marked else entries

    @staticmethod
    def _worked(flight: Flight, marked: _Marked) -> None:
        route = flight.route
        route.last_success = max(route.last_success, flight.number)
        for breaker in route.breakers(flight.window.tenant):
            breaker.worked(flight.number)
        for entry in marked:
            entry.accused = True

    @staticmethod
    def _reached(flight: Flight) -> None:
        """The destination is there and takes the credentials, which says nothing of whether it can do the work."""
        if not flight.route.breaker.blames_destination:
            for breaker in flight.route.breakers(flight.window.tenant):
                breaker.reached(flight.number)

    def _confirmed_none(self, flight: Flight, marked: _Marked) -> None:
        route, entries = flight.route, flight.entries
        detail = "The reply confirmed none of its items."
        # One such call may be a passing fault. Its items count one by one only when they are about to be given up.
        for entry in entries:
            spent = entry.attempts >= max(2, self._retry.max_attempts)
            if spent and not entry.accused and route.last_success <= entry.first_setback:
                route.breaker.strike((flight.partition.number, entry.ticket))
        if not entries[0].setbacks or route.breaker.is_open or route.breaker.has_all_strikes:
            risky = not route.settings.idempotent and any(isinstance(v, Unknown) for v in marked.values())
            self._strike(flight, "losing" if risky else "failing", detail)

    def _sort_out(self, flight: Flight, marked: _Marked) -> list[Entry]:
        ended: list[Entry] = []
        again: list[Entry] = []
        confirm: list[Entry] = []
        wait = 0.0
        for group in groups(flight.entries):
            open_ones: dict[Entry, tuple[list[Entry], Error]] = {}
            for entry in group:
                match marked.get(entry):
                    case Failed(message, code):
                        entry.in_doubt &= flight.batch.purpose == "send"
                        self._set(entry, "failed", error(code, message or "The destination refused the item."))
                    case Retry(message, after):
                        entry.in_doubt &= flight.batch.purpose == "send"
                        open_ones[entry] = (
                            again,
                            error("attempts_exhausted", message or "The destination said to retry."),
                        )
                        wait = max(wait, min(after or 0.0, _LONGEST_ITEM_WAIT))
                    case Unknown(message):
                        entry.in_doubt = True
                        reason = error("unconfirmed", message)
                        if flight.route.settings.idempotent:
                            open_ones[entry] = again, reason
                        elif self._may_ask(flight, entry):
                            open_ones[entry] = confirm, reason
                        else:
                            self._set(entry, "uncertain", reason)
                    case Continue(progress):
                        self._next_segment(flight, entry, progress)
            if len(group) > 1:
                self._end_unit_together(flight, [entry for entry in group if entry.stage is Stage.CALLING], open_ones)
            for entry, (fate, reason) in open_ones.items():
                if fate is confirm:
                    entry.attempts -= 1
                    fate.append(entry)
                elif self._spend_attempt(flight, entry, reason, counted=True):
                    fate.append(entry)
            ended += [entry for entry in group if entry.stage is Stage.CALLING and entry.status != "succeeded"]
            ended += [entry for entry in group if entry not in marked]
        self._try_again(flight, again, wait=wait)
        self._ask(confirm)
        return ended

    def _end_unit_together(
        self, flight: Flight, group: list[Entry], open_ones: dict[Entry, tuple[list[Entry], Error]]
    ) -> None:
        """A unit goes again only whole. Otherwise each status tells its member's truth, and the error the unit's."""
        if len(open_ones) == len(group) and len({id(fate) for fate, _ in open_ones.values()}) == 1:
            return
        for entry, (_, reason) in open_ones.items():
            doubtful = entry.in_doubt and not flight.route.settings.idempotent
            self._set(entry, "uncertain" if doubtful else "failed", error("unit_failed", reason.message))
        open_ones.clear()
        culprit = next((entry for entry in group if entry.status != "succeeded"), None)
        if culprit is not None:
            failure = unit_failure(culprit)
            for entry in group:
                own = f" This member: {entry.error.message}" if entry.error else ""
                entry.error = error(failure.code, failure.message + own)

    def _next_segment(self, flight: Flight, entry: Entry, segment: bytes) -> None:
        progress = flight.partition.progress
        entry.segment = progress.segments[entry.ticket] = segment
        entry.attempts = entry.setbacks = 0
        entry.accused = False
        entry.guarded, entry.in_doubt, entry.doom = True, False, None
        progress.intents.discard(entry.ticket)
        progress.in_doubt.discard(entry.ticket)
        progress.attempts.set(entry.ticket, 0)
        progress.crashes.set(entry.ticket, 0)
        self._context.alarms.cancel((entry, "expires"))
        if unit := unit_of(entry):
            # The others cannot wait for its last segment, so from here on it is a unit of its own.
            unit.members = [member for member in unit.members if member is not entry]
            links_of(entry).unit = None
            progress.unit_sizes.set(entry.ticket, 1)
            for member in unit.members:
                progress.unit_sizes.set(member.ticket, len(unit.members))
        self._release.requeue([entry], flight.cut.reason)

    def _refused(self, flight: Flight, reply: Refused) -> list[Entry]:
        route, entries = flight.route, flight.entries
        reason = error(reply.code, reply.message)
        if reply.maybe_applied and not route.settings.atomic:
            if not route.settings.idempotent:
                return self._lost(flight, reason)
            for entry in entries:
                entry.in_doubt = True
        self._reached(flight)
        if len(groups(entries)) > 1:
            self._halve(flight, wait=False)
            return []
        first = entries[0]
        since = first.first_setback if first.accused and not route.breaker.is_open else first.last_setback
        if not reply.maybe_applied and first.setbacks and route.last_success > since:
            for entry in entries:
                entry.attempts += 1
                self._set(entry, "failed", reason)
            return entries
        return self._failed_alone(flight, reason)

    def _lost(self, flight: Flight, reason: Error) -> list[Entry]:
        route, entries = flight.route, flight.entries
        for entry in entries:
            entry.in_doubt = True
        if not route.settings.idempotent:
            self._strike(flight, "losing", reason.message)
            if route.traits.can_confirm:
                self._ask(entries)
                return []
            for entry in entries:
                entry.attempts += 1
                self._set(entry, "uncertain", reason)
            self._context.notice(
                "batch_uncertain", "warning", batch_id=flight.batch.id, items=len(entries), code=reason.code
            )
            return entries
        if len(groups(entries)) == 1:
            return self._failed_alone(flight, reason)
        if any(entry.setbacks for entry in entries):
            self._halve(flight, wait=True)
            return []
        self._strike(flight, "failing", reason.message)
        return self._all_again(flight, reason)

    def _failed_alone(self, flight: Flight, reason: Error) -> list[Entry]:
        route, first = flight.route, flight.entries[0]
        others_got_through = first.setbacks and route.last_success > first.first_setback
        if route.breaker.is_open or not (first.accused or others_got_through):
            self._strike(flight, "failing", reason.message)
        first.accused = True
        return self._all_again(flight, reason)

    def _all_again(self, flight: Flight, reason: Error) -> list[Entry]:
        entries = flight.entries
        again = [entry for entry in entries if self._spend_attempt(flight, entry, reason, counted=False)]
        self._try_again(flight, again, alone=entries[0].accused and len(groups(entries)) == 1)
        return [entry for entry in entries if entry.stage is Stage.CALLING]

    def _halve(self, flight: Flight, *, wait: bool) -> None:
        parts = groups(flight.entries)
        self._dispatcher.clear_intents(flight)
        for entry in flight.entries:
            self._note_setback(flight, entry)
        delay = self._backoff(1) if wait else 0.0
        for half in (parts[len(parts) // 2 :], parts[: len(parts) // 2]):
            self._release.requeue([entry for group in half for entry in group], "split", delay)

    def _strike(self, flight: Flight, cause: Cause, detail: str) -> None:
        route = flight.route
        route.breaker.strike((flight.partition.number, flight.entries[0].ticket))
        if route.breaker.has_all_strikes or route.breaker.is_open:
            route.breaker.trip(cause, detail, flight.number, route.calls_started)

    def _spend_attempt(self, flight: Flight, entry: Entry, reason: Error, *, counted: bool) -> bool:
        """False if that was the last one. While the breaker is open, none is."""
        entry.attempts += not counted
        if flight.route.breaker.is_open and flight.batch.purpose == "send":
            # The answer may mean that `confirm` has ruled this number out, and then only the next can work.
            if not (counted and flight.route.traits.can_confirm):
                entry.attempts -= 1
        elif entry.attempts >= self._retry.max_attempts:
            message = f"{reason.message} (attempts: {entry.attempts})"
            self._set(entry, "failed", error(reason.code, message))
            return False
        return True

    def _try_again(self, flight: Flight, entries: list[Entry], *, wait: float = 0.0, alone: bool = False) -> None:
        if not entries:
            return
        progress = flight.partition.progress
        for entry in entries:
            self._note_setback(flight, entry)
            entry.questions = 0
            progress.attempts.set(entry.ticket, entry.attempts)
            progress.intents.discard(entry.ticket)
        delay = max(wait, self._backoff(max(entry.setbacks if not alone else entry.attempts for entry in entries)))
        self._release.requeue(entries, "split" if alone else "time", delay)

    def _note_setback(self, flight: Flight, entry: Entry) -> None:
        progress = flight.partition.progress
        entry.last_setback = flight.route.calls_started
        if not entry.setbacks:
            entry.first_setback = entry.last_setback
        entry.setbacks += 1
        if entry.in_doubt:
            progress.in_doubt.add(entry.ticket)
        if entry.cost:
            progress.spent[entry.ticket] = entry.cost

    def _may_ask(self, flight: Flight, entry: Entry) -> bool:
        return flight.route.traits.can_confirm and entry.questions < self._retry.max_attempts

    def _ask(self, entries: list[Entry]) -> None:
        """The intents stay committed until the destination has said what happened."""
        for entry in entries:
            entry.questions += 1
        if entries:
            self._release.requeue(entries, "confirm", self._backoff(entries[0].questions))

    def _backoff(self, failures: int) -> float:
        return self._context.backoff(max(1, failures), self._retry.backoff, self._retry.max_backoff)

    @staticmethod
    def _set(entry: Entry, status: Status, reason: Error) -> None:
        entry.status, entry.error = status, reason
