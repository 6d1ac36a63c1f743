"""One lane's worker: the loop that owns the core, and hands its work to the threads that do I/O."""

import secrets
import time
from math import inf
from queue import Empty
from threading import Event, Thread

from prometheus_client import Metric

from batchgate.core.engine import Engine
from batchgate.core.resume import Assignment
from batchgate.core.work import Work
from batchgate.destinations.factory import build_destination
from batchgate.errors import BatchgateError
from batchgate.kafka import clients
from batchgate.kafka.budget_log import BudgetLog
from batchgate.kafka.caller import Caller
from batchgate.kafka.feeds import ControlFeed, InputFeed
from batchgate.kafka.garbage import Collector
from batchgate.kafka.membership import (
    LAST_COMMIT_TIME,
    LEAVING_TIME,
    Membership,
    session_timeout,
    uses_classic_protocol,
)
from batchgate.kafka.recovery import Recovery
from batchgate.kafka.refetch import Refetcher
from batchgate.kafka.shell import Shell, log
from batchgate.kafka.transactions import Transactions
from batchgate.kafka.watch import Watch
from batchgate.topology.policy import LanePolicy

_LONGEST_SLEEP = 0.2
_STUCK_AFTER = 60.0
_SAMPLE_INTERVAL = 0.5
_CLOSING_TIME = 3.0
_MOST_ERRANDS = 200
_LONGEST_TURN = 0.0005


class Worker:
    def __init__(self, policy: LanePolicy, instance: str | None, *, observed: bool) -> None:
        """Opens no connection. With no `instance` the worker has a random name, and no successor can take its place."""
        # Under the newer protocol a static member keeps its partitions when it stops, and shuts its successor out
        # when it dies. So there the name is only a label.
        self._instance = instance if uses_classic_protocol(policy) else None
        self._name = instance or secrets.token_hex(6)
        self._destinations = {name: build_destination(policy.topology, route) for name, route in policy.routes.items()}
        traits = {name: destination.traits for name, destination in self._destinations.items()}
        self._engine = Engine(policy, traits, self._name, secrets.randbits(64), lease=session_timeout(policy) / 3)
        self._shell = Shell(policy, self._engine, observed=observed)
        self._collector = Collector(self._shell.now())
        self._turned_at: float | None = None
        self._ready = False
        self._stop_by: float | None = None
        self._handovers: list[tuple[set[int], Event]] = []
        self._revoked: dict[int, int] = {}
        """Each partition's last epoch that has been revoked or lost."""
        self._refusal: BatchgateError | None = None
        self._awaiting_replay: dict[int, int] = {}
        self._sampled_at = 0.0

    def is_alive(self) -> bool:
        return self._turned_at is None or time.monotonic() - self._turned_at < _STUCK_AFTER

    def is_ready(self) -> bool:
        return self._ready and self._stop_by is None and self._membership.joined

    def collect(self) -> list[Metric]:
        return list(self._shell.metrics.registry.collect())

    def stop(self) -> None:
        """Drains, commits and leaves the group. Safe to call from any thread or a signal handler."""
        self._shell.post(self._begin_stopping)

    def run(self) -> None:
        threads = self._start()
        try:
            self._loop()
        finally:
            self._shell.closing.set()
            self._caller.stop()
            give_up_at = time.monotonic() + _CLOSING_TIME
            threads[0].join(LEAVING_TIME if self._ready else 0)
            for thread in threads:
                thread.join(max(0.0, give_up_at - time.monotonic()))
        if self._refusal is not None:
            raise self._refusal
        log.info("stopped")

    def _start(self) -> list[Thread]:
        """The first thread is the membership's."""
        shell = self._shell
        admin = clients.admin(shell.topology)
        self._membership = Membership(
            shell,
            self._instance,
            on_assign=lambda epochs: self._recovery.recover(epochs),
            on_revoke=lambda epochs, drain, done: shell.post(lambda now: self._hand_over(epochs, drain, done, now)),
            on_lose=lambda epochs: shell.post(lambda now: self._lose(epochs, now)),
        )
        self._recovery = Recovery(shell, admin, self._recovered)
        self._transactions = Transactions(shell, self._instance or secrets.token_hex(6), self._membership.credentials)
        self._input, self._refetcher = InputFeed(shell), Refetcher(shell)
        self._control = ControlFeed(shell) if shell.lane == "light" else None
        self._budget_log = BudgetLog(shell) if shell.topology.has_budget else None
        self._caller, self._watch = Caller(shell, self._destinations), Watch(shell, admin)
        shell.spawn("topics", self._watch.watch_topics)
        if shell.topology.backpressure.lag:
            shell.spawn("lag", self._watch.watch_lag)
        if shell.observed:
            shell.spawn("backlog", self._watch.watch_backlog)
        parts = (self._recovery, self._transactions, self._input, self._refetcher, self._control, self._budget_log)
        threads = [shell.spawn("membership", self._join), shell.spawn("calls", self._caller.run)]
        return threads + [shell.spawn(type(part).__name__, part.run) for part in parts if part is not None]

    def _join(self) -> None:
        # A predecessor's open transaction holds this group's offsets, and nothing could be recovered until it ended.
        self._transactions.begin_session()
        self._ready = True
        log.info("started", worker=self._name)
        self._membership.run()

    def _loop(self) -> None:
        shell, engine, errands = self._shell, self._engine, self._shell.errands
        wake_at = 0.0
        while self._stop_by is None or engine.partitions:
            self._turned_at = time.monotonic()
            try:
                errands.get(timeout=min(max(0.0, wake_at - shell.now()), _LONGEST_SLEEP))(shell.now())
                # Where the destination is the limit, a slot that has come free must not wait for many errands.
                step_by = inf if engine.has_enough_input else time.monotonic() + _LONGEST_TURN
                for _ in range(_MOST_ERRANDS):
                    if time.monotonic() > step_by:
                        break
                    errands.get_nowait()(shell.now())
            except Empty:
                pass
            except BatchgateError as refusal:
                # The core will not go on with some partition. The calls under way can still end and be committed.
                self._refusal = self._refusal or refusal
                log.error("cannot_go_on", detail=str(refusal))
                self._begin_stopping(shell.now())
            if shell.failure is not None:
                raise shell.failure
            now = shell.now()
            work = engine.step(now)
            self._caller.end_overdue(now)
            self._carry_out(work, now)
            wake_at = min(work.wake_at, self._caller.next_timeout)
            self._look_around(now)

    def _carry_out(self, work: Work, now: float) -> None:
        if work.calls:
            self._caller.start(work.calls, now)
        if work.commit:
            self._transactions.commits.put(work.commit)
        for fetch in work.fetches:
            self._refetcher.fetches.put(fetch)
        if work.claims and self._budget_log is not None:
            self._budget_log.append(work.claims)
        for number, reading in work.reading.items():
            partition = self._engine.partitions.get(number)
            if reading and partition is not None:
                self._input.follow(number, partition.epoch, partition.progress.position)
            else:
                self._input.stop(number)
        for notice in work.notices:
            self._shell.metrics.noticed(notice)
            routine = notice.event == "concurrency_changed" and notice.fields["reason"] == "healthy"
            getattr(log, "debug" if routine else notice.level)(notice.event, **notice.fields)
        if work.released:
            self._let_go(work.released)

    def _look_around(self, now: float) -> None:
        self._collector.collect_if_due(now)
        self._input.ask_for_more(now, has_enough=self._engine.has_enough_input)
        if self._shell.observed and now > self._sampled_at + _SAMPLE_INTERVAL:
            self._sampled_at = now
            epochs = self._shell.epochs
            waiting = any(epochs.get(number) == epoch for number, epoch in self._awaiting_replay.items())
            self._shell.metrics.sample(self._engine, awaiting_replay=waiting)
            self._watch.progress = {
                number: (each.progress.lowest_unfinished, each.progress.position, len(each.progress.open_tickets()))
                for number, each in self._engine.partitions.items()
            }
        if self._stop_by is not None and now > self._stop_by:
            raise BatchgateError("The last transaction could not be committed before stopping. Is the broker up?")

    def _recovered(self, assignment: Assignment, now: float) -> None:
        number, epoch = assignment.partition, assignment.epoch
        if self._shell.epochs.get(number) != epoch or self._revoked.get(number) == epoch or self._stop_by:
            return
        positions = self._engine.assign(assignment, now)
        if positions is None:
            if self._awaiting_replay.get(number) != epoch:
                advice = "The group's offset was moved back. `batchgate replay` confirms that effects may be repeated."
                log.error("awaiting_replay", partition=number, offset=assignment.committed, detail=advice)
            self._awaiting_replay[number] = epoch
            self._recovery.recover({number: epoch}, later=True)
            return
        self._awaiting_replay.pop(number, None)
        self._collector.partitions_changed(now)
        if self._control is not None:
            self._control.follow(number, epoch, positions.control)

    def _hand_over(self, epochs: dict[int, int], drain: float, done: Event, now: float) -> None:
        self._revoked |= epochs
        self._handovers.append((set(epochs), done))
        self._engine.revoke(epochs, now, drain)

    def _lose(self, epochs: dict[int, int], now: float) -> None:
        self._revoked |= epochs
        self._engine.lose(epochs, now)
        self._let_go(list(epochs))

    def _let_go(self, numbers: list[int]) -> None:
        self._collector.partitions_changed(self._shell.now())
        for number in numbers:
            self._input.stop(number)
            if self._control is not None:
                self._control.stop(number)
        for remaining, done in self._handovers:
            remaining.difference_update(numbers)
            if not remaining:
                done.set()
        self._handovers = [handover for handover in self._handovers if handover[0]]

    def _begin_stopping(self, now: float) -> None:
        if self._stop_by is not None:
            return
        drain = self._shell.policy.drain
        log.info("stopping", drain_seconds=drain)
        self._stop_by = now + drain + LAST_COMMIT_TIME
        self._engine.revoke(list(self._engine.partitions), now, drain)
