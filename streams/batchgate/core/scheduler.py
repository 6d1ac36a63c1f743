"""Closes windows, and chooses the one that the next batch is cut from."""

from collections.abc import Callable
from functools import partial
from itertools import count
from math import inf
from typing import Literal

from batchgate.core.context import Context
from batchgate.core.entry import Entry, Stage
from batchgate.core.fairness import FairQueue
from batchgate.core.links import companions, groups
from batchgate.core.partition import Tenant
from batchgate.core.routes import Route
from batchgate.core.runs import SHORTEST_RUN, Run
from batchgate.core.score import Scorer, effective_deadline
from batchgate.core.windows import Cut, Window, window_of
from batchgate.records.events import CloseReason, Score

type Turn = Literal["critical", "fair", "reserved"]


class Scheduler:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._settings = context.topology.schedule
        self.scorer = Scorer(self._settings)
        self._offers = count(1)
        self._turns_in_round = round(1 / self._settings.reserve) if self._settings.reserve else 0

    def enqueue_plain(self, window: Window, entries: list[Entry], size: int, weight: float) -> None:
        """`size` and `weight` are the entries' sums."""
        for entry in entries:
            entry.stage = Stage.QUEUED
        leads = not window.plain
        window.plain += entries
        self._grown(window, len(entries), size, weight, entries[0].arrived, leads=leads)

    def enqueue_run(self, window: Window, run: Run) -> None:
        runs, most = window.runs, max(window.item_class.max_items, SHORTEST_RUN)
        count, size, leads = len(run), sum(run.sizes), not (runs or window.plain)
        # Runs of just a batch's length can be cut without touching their items, which by then have left the cache.
        if runs and len(runs[-1]) < most:
            runs[-1].fill_from(run, most)
        if run:
            runs.append(run)
        self._grown(window, count, size, run.weight * count, self._context.now, leads=leads)

    def enqueue(self, group: list[Entry]) -> None:
        """Queues one entry, or the members of one unit."""
        window = window_of(group[0])
        window.add(group, self.scorer)
        if window.count == len(group):
            self._open(window, group[-1].arrived)
        self._after_ranking(window, group)

    def requeue(self, entries: list[Entry], reason: CloseReason) -> None:
        """Entries that have been in a batch do not wait for their window again."""
        window = window_of(entries[0])
        for group in groups(entries):
            window.add(group, self.scorer)
        window.opened_at = min(window.opened_at, self._context.now)
        self._close(window, window.reason or reason)

    def enqueue_cut(self, cut: Cut) -> None:
        """The latest goes first, so that halving reaches single items, and a verdict, in the fewest calls."""
        window = window_of(cut.entries[0])
        for entry in cut.entries:
            entry.stage = Stage.QUEUED
            entry.place = -1
        window.precut.append(cut)
        self._offer(window)

    def dequeue(self, group: list[Entry]) -> None:
        window = window_of(group[0])
        window.remove(group)
        if not window.count:
            self._reset(window)
        self._offer(window)

    def rescore(self, entry: Entry) -> None:
        group = companions(entry)
        if entry.stage is Stage.QUEUED and group[0].place >= 0:
            window = window_of(entry)
            window.rank(group[0], self.scorer)
            window.mark_stale()
            self._after_ranking(window, group)

    def choose(self, route: Route, may_call: Callable[[Tenant], bool], *, ordinary: bool) -> tuple[Window, Turn] | None:
        """Critical work goes first, except that each round keeps a turn for the lowest class and one for the rest."""
        queues: list[tuple[FairQueue, Turn]] = [(route.critical, "critical")]
        if ordinary:
            queues.append((route.ordinary, "fair"))
            if self._turns_in_round and (route.critical or route.lowest):
                place = (route.turns + 1) % self._turns_in_round
                if place == 0:
                    queues.insert(0, (route.lowest, "reserved"))
                elif place == self._turns_in_round // 2 and route.critical:
                    queues.insert(0, (route.ordinary, "reserved"))
        for queue, turn in queues:
            while offered := queue.peek(may_call):
                rank, window = offered
                # Its best entry may have become late since the offer, and another window may now be better.
                if self._rank(window) <= rank:
                    return window, turn
                self._offer(window)
        return None

    def cut(self, window: Window, turn: Turn, *, probe: bool, avoid_suspects: bool) -> tuple[Cut, Score]:
        too_late = self._too_late(window)
        best = window.best(self.scorer, too_late)
        if best is None or (window.precut and not avoid_suspects):
            cut = window.precut.pop().measure()
            score = self._score(window, cut.entries[0], turn, late=False)
        else:
            score = self._score(window, best[1], turn, late=best[2])
            if avoid_suspects:
                window.spread_queued()
            if avoid_suspects and window.plain and not window.plain[-1].place:
                # A run of bad items looks like a broken destination. The item furthest from them tells which it is.
                cut = window.cut_newest()
            else:
                cut = window.cut(self.scorer, too_late, 1 if probe else window.item_class.max_items)
            if probe:
                cut.reason = "probe"
            self._reopen(window)
        for entry in cut.entries:
            entry.stage = Stage.CALLING
        self._offer(window)
        return cut, score

    def recall(self, tenant: Tenant, route: Route) -> None:
        """The tenant may be able to call again."""
        for queue in (route.critical, route.ordinary, route.lowest):
            queue.recall(tenant, route.clock)

    def _grown(self, window: Window, count: int, size: int, weight: float, arrived: float, *, leads: bool) -> None:
        """Plain items have joined. They lead if no others are before them."""
        window.count += count
        window.bytes += size
        window.weight += weight
        if window.count == count:
            self._open(window, arrived)
        if window.reason is None:
            if reason := window.limit_reached():
                self._close(window, reason)
        elif leads:
            self._offer(window)

    def _open(self, window: Window, arrived: float) -> None:
        """Time spent behind another item counts as waiting, or each link of a chain would sit out a window."""
        window.opened_at = self._context.now
        if window.item_class.critical:
            self._close(window, "critical")
        else:
            since = min(arrived, window.opened_at)
            self._close_by(window, since + window.item_class.policy.batch.max_wait, "time")

    def _close_by(self, window: Window, at: float, reason: CloseReason) -> None:
        if at <= self._context.now:
            self._close(window, reason)
        elif at < window.closes_at:
            window.closes_at = at
            self._context.alarms.set(window, at, partial(self._close, window, reason), window.tenant.partition)

    def _close(self, window: Window, reason: CloseReason) -> None:
        self._context.alarms.cancel(window)
        window.reason = reason
        window.closed_at = min(window.closed_at, self._context.now)
        self._offer(window)

    def _reset(self, window: Window) -> None:
        self._context.alarms.cancel(window)
        window.reason = None
        window.opened_at = window.closes_at = window.closed_at = inf

    def _reopen(self, window: Window) -> None:
        """What a cut has left behind is the next batch, and its timer runs from its own first item."""
        reason, opened_at, closed_at = window.reason, window.opened_at, window.closed_at
        self._reset(window)
        if not window.count:
            return
        few = window.limit_reached() is None
        if few or not window.ranked:
            waiting = [entry for _, place, _, entry in window.ranked if entry.place == place]
            waiting += filter(None, [window.first_plain()])
            opened_at = max(opened_at, min(entry.arrived for entry in waiting))
        window.opened_at = opened_at
        if not few or window.item_class.critical:
            window.closed_at = max(opened_at, closed_at)
            self._close(window, "critical" if few else reason or "count")
        else:
            self._close_by(window, opened_at + window.item_class.policy.batch.max_wait, "time")
            self._mind_deadlines(window, [member for entry in waiting for member in companions(entry)])

    def _after_ranking(self, window: Window, group: list[Entry]) -> None:
        if window.reason is not None:
            if window.ranked[0][3] is group[0]:
                self._offer(window)
        elif reason := window.limit_reached():
            self._close(window, reason)
        else:
            self._mind_deadlines(window, group)

    def _mind_deadlines(self, window: Window, entries: list[Entry]) -> None:
        now, deadline = self._context.now, inf
        for entry in entries:
            if now < (due := effective_deadline(entry)) < deadline:
                deadline = due
        if deadline == inf or window.reason is not None or self.scorer.is_fifo:
            return
        route = window.item_class.route
        spare = deadline - now - self._settings.later_stages - self._settings.margin - 2 * self._context.commit_time
        call = route.controller.cautious_duration
        if call is None:
            call = self._context.topology.backpressure.target_latency or route.settings.timeout
        else:
            call = max(call, route.controller.model.predict(2 * window.weight))
        self._close_by(window, now + spare - route.queue_time - call, "deadline")

    def _too_late(self, window: Window) -> float:
        call = window.item_class.route.controller.usual_duration or 0.0
        return self._context.now + call + self._context.commit_time + self._settings.later_stages

    def _rank(self, window: Window) -> float:
        best = None if window.precut else window.best(self.scorer, self._too_late(window))
        return -inf if best is None else best[0]

    def _offer(self, window: Window) -> None:
        """Withdraws the window's last offer, and makes a new one if it has something to send."""
        window.offer = next(self._offers)
        if (window.reason is None and not window.precut) or not window.tenant.partition.active:
            return
        route, rank = window.item_class.route, self._rank(window)
        (route.critical if window.item_class.critical else route.ordinary).offer(window, rank, route.clock)
        if window.item_class.policy.lowest and not self.scorer.is_fifo:
            route.lowest.offer(window, rank, route.clock)

    def _score(self, window: Window, entry: Entry, turn: Turn, *, late: bool) -> Score:
        terms = self.scorer.terms(entry, window.item_class.weight_ratio, late=late)
        age = (self._context.now - entry.arrived) * self._settings.age
        return Score(*terms, age, sum(terms) + age, turn)
