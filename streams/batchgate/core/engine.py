"""The core's one door. A shell tells it what has happened, and `step` hands back what to do.

Every method takes the time, in epoch seconds. Word about a partition carries the epoch of its assignment, and is
ignored if that assignment has ended, even if the partition has come straight back.
"""

from collections.abc import Collection, Iterable, Mapping
from functools import partial

from msgspec import Struct
from pyroaring import BitMap64

from batchgate.core.admission import Admission
from batchgate.core.calls import Calls
from batchgate.core.commands import Commands
from batchgate.core.commits import Commits
from batchgate.core.context import Context
from batchgate.core.dispatch import Dispatcher
from batchgate.core.entry import Entry
from batchgate.core.gaps import report_gap
from batchgate.core.intake import Intake
from batchgate.core.pace import Pace
from batchgate.core.parking import PARKED_BYTES
from batchgate.core.partition import Partition
from batchgate.core.pauses import Pauses
from batchgate.core.readiness import Readiness
from batchgate.core.release import Release
from batchgate.core.replies import Lost, Reply
from batchgate.core.results import Results
from batchgate.core.resume import Assignment, plan_resumption
from batchgate.core.routes import build_routes
from batchgate.core.runs import Read
from batchgate.core.scheduler import Scheduler
from batchgate.core.settlement import Settlement
from batchgate.core.traits import Traits
from batchgate.core.work import Batch, Fetch, Settled, Work
from batchgate.records.budget import Claim
from batchgate.records.control import Command
from batchgate.topology.policy import LanePolicy

_BRISK = 6_000
_AS_FAST_AS_READING = 50_000
"""Both in small items a second."""
_NEARLY_FULL = 0.9


class Positions(Struct):
    """Where to read a newly assigned partition from."""

    input: int
    control: int


class Engine:
    def __init__(
        self, policy: LanePolicy, traits: Mapping[str, Traits], worker: str, seed: int, lease: float = 3.0
    ) -> None:
        """`lease` is how long after a commit calls may start without another: well under the session timeout."""
        context = self.context = Context(policy, worker, seed)
        self.routes, self.classes = build_routes(context, traits)
        self.partitions: dict[int, Partition] = {}
        self._watched: dict[Partition, None] = {}
        """Those that the next step must look at. Its cost does not grow with the others."""
        scheduler, settlement = Scheduler(context), Settlement(context)
        release = Release(context, scheduler, settlement)
        self._readiness = Readiness(context, scheduler, settlement, release)
        parts = (scheduler, settlement, release, self._readiness)
        self._settlement = settlement
        self.intake = Intake(context, self.classes, Admission(context, self.classes, parts), self.partitions.values())
        self._dispatcher = Dispatcher(context, self.routes, scheduler, release)
        self._calls = Calls(context, self._dispatcher, Results(context, self._dispatcher, release), settlement)
        self._commands = Commands(context, self._dispatcher, parts)
        self._commits = Commits(context, self.routes, self._dispatcher, lease)
        self.pauses = Pauses(context, self.routes, self.intake)
        self._pace = Pace()

    def assign(self, assignment: Assignment, now: float) -> Positions | None:
        """None while the partition waits for `batchgate replay`. The shell then reads its state anew and asks again."""
        self.context.now = now
        resumption = plan_resumption(assignment, self.context.lane)
        if resumption is None:
            return None
        partition = self.partitions[assignment.partition] = Partition(self.context, assignment, resumption.progress)
        self._watched[partition] = None
        if resumption.replaying:
            for table in (partition.blocked, partition.stopped, partition.wishes):
                table.clear()
            self.context.notice("replaying", partition=partition.number, generation=partition.progress.generation)
        if resumption.skip_to is not None:
            skipped = self._unloaded_below(partition, resumption.skip_to)
            report_gap(self.context, partition, "reset", skipped, resumption.skip_to)
        self._pace.restart(now, self._settlement.count)
        return Positions(partition.progress.position, partition.progress.control_position)

    def revoke(self, numbers: Iterable[int], now: float, drain: float) -> None:
        """Starts no more calls for these. They appear in `Work.released` once their last commit has landed."""
        self.context.now = now
        for number in numbers:
            partition = self.partitions.get(number)
            if partition is None:
                self.context.work.released.append(number)
            elif partition.active:
                partition.active = False
                self._watched[partition] = None
                self._dispatcher.withdraw_all_of(partition)
                self.context.alarms.set(partition, now + drain, partial(self._stop_waiting, partition), partition)

    def lose(self, numbers: Iterable[int], now: float) -> None:
        """Another worker may have these already. All that is held for them is dropped, unwritten outcomes too."""
        self.context.now = now
        self._readiness.follow_up()
        for number in numbers:
            if partition := self.partitions.pop(number, None):
                partition.owned = partition.active = False
                self._watched.pop(partition, None)
                self._dispatcher.withdraw_all_of(partition)
                self.context.alarms.cancel_all_of(partition)
                self.context.memory_held -= partition.memory_held
                self.context.work.reading.pop(number, None)
                self.intake.parked -= sum(len(parked.offsets) for parked in partition.parking.values())

    def arrived(self, number: int, epoch: int, read: Read, position: int, now: float, *, at_end: bool) -> None:
        """`position` is the next offset to read. It may lie beyond the last item, past markers and aborted records."""
        if (partition := self._partition(number, epoch, now)) and partition.active:
            entries, runs = read
            if self.context.topology.backpressure.max_intake:
                self._pace.bytes_in += sum([entry.footprint for entry in entries] + [sum(r.footprints) for r in runs])
            if entries or runs:
                self._pace.read(runs[-1].footprints[-1] if runs else entries[-1].footprint)
            self.intake.arrived(partition, entries, runs, position)
            if partition.parking:
                self._watched[partition] = None
            partition.at_end = at_end
            if at_end:
                partition.last_at_end = now

    def truncated(self, number: int, epoch: int, log_start: int, now: float) -> None:
        """Retention has overtaken the reader, which goes on from `log_start`."""
        if (partition := self._partition(number, epoch, now)) and partition.active:
            report_gap(self.context, partition, "retention", self._unloaded_below(partition, log_start), log_start)

    def fetched(self, fetch: Fetch, entries: list[Entry], through: int, now: float) -> None:
        """Gives the records found among the fetch's offsets below `through`. Any other below it no longer exists."""
        if (partition := self._partition(fetch.partition, fetch.epoch, now)) and partition.active:
            self.intake.fetched(partition, fetch, entries, through)

    def commanded(
        self, number: int, epoch: int, commands: list[tuple[int, Command | None]], position: int, now: float
    ) -> None:
        """Gives control records with their offsets. None stands for a redriven item."""
        if (partition := self._partition(number, epoch, now)) and partition.active:
            for offset, command in commands:
                if offset >= partition.progress.control_position:
                    self._commands.carry_out(partition, offset, command)
                    partition.changed()
            self._watched[partition] = None
            partition.progress.control_position = max(position, partition.progress.control_position)

    def call_ended(self, batch: Batch, reply: Reply, now: float) -> Settled | None:
        """Returns the entries that the call has ended. The core is done with them, and the next commit names them."""
        self.context.now = now
        settled = self._calls.ended(batch, reply)
        self._readiness.follow_up()
        return settled

    def committed(self, now: float) -> None:
        self.context.now = now
        written, last_ones = self._commits.landed()
        self._watched |= {partition: None for partition in written if partition.owned}
        released = [partition.number for partition in last_ones]
        self.lose(released, now)
        self.context.work.released += released

    def claimed(self, claim: Claim, broker_time: float, now: float) -> None:
        """Gives every worker's claims, this one's too, in the budget topic's order."""
        self.context.now = now
        self._dispatcher.claimed(claim, broker_time)

    def press(self, source: str, pressure: float, now: float) -> None:
        """Something downstream asks for fewer calls: 0 for no change, 1 for the fewest."""
        self.context.now = now
        for route in self.routes.values():
            route.controller.press(source, pressure)

    @property
    def has_enough_input(self) -> bool:
        """This worker's own speed is the limit, not the destination's. Reading ahead would only read records twice."""
        cost = self._pace.reading_cost
        if self._pace.ended_per_second * cost <= _BRISK:
            return False
        fast = [route for route in self.routes.values() if route.top_speed * cost > _AS_FAST_AS_READING]
        if not fast:
            return False
        # The fewer entries are held, the more of them stay in the processor's cache.
        stocked = self.context.memory_held > self.context.memory_limit / 12 or self.intake.parked > 0
        return stocked or all(route.ordinary and route.usual_fill > _NEARLY_FULL for route in fast)

    @property
    def memory_in_use(self) -> int:
        """Bytes held for entries and for parked records."""
        return self.context.memory_held + PARKED_BYTES * self.intake.parked

    @property
    def calls_awaited(self) -> Collection[str]:
        """The ids of the batches whose replies still matter."""
        return self._dispatcher.flights.keys()

    def step(self, now: float) -> Work:
        context = self.context
        context.now = now
        self._readiness.follow_up()
        while context.alarms.next_at <= now:
            context.alarms.ring_next()
            self._readiness.follow_up()
        self._dispatcher.dispatch()
        self._readiness.follow_up()
        partitions, watched = self.partitions.values(), self._watched
        if wanting := [partition for partition in watched if partition.has_records_to_fetch]:
            self.intake.plan_fetches(wanting)
        self.pauses.update(partitions, watched)
        if self.has_enough_input:
            context.input_withheld_at = now
        leaving = [partition for partition in watched if not partition.active]
        self._commits.plan(partitions, [partition for partition in leaving if not partition.flights])
        self._watched = dict.fromkeys(wanting + leaving)
        measured = self._pace.update(now, self._settlement.count, held_up=self._commits.is_overdue)
        if measured and (most := context.topology.backpressure.max_intake):
            self.press("intake", 1 - most / max(most, self._pace.bytes_per_second), now)
        context.wake_by(context.alarms.next_at)
        work, context.work = context.work, Work()
        return work

    def _partition(self, number: int, epoch: int, now: float) -> Partition | None:
        self.context.now = now
        partition = self.partitions.get(number)
        return partition if partition is not None and partition.epoch == epoch else None

    def _unloaded_below(self, partition: Partition, offset: int) -> BitMap64:
        """Entries in memory finish whatever becomes of their records."""
        tickets = BitMap64.union(partition.recovering, BitMap64(), *(p.offsets for p in partition.parking.values()))
        if tickets and tickets.max() >= offset:
            tickets.remove_range(offset, tickets.max() + 1)
        self.intake.forget(partition, tickets)
        return tickets

    def _stop_waiting(self, partition: Partition) -> None:
        for flight in [flight for flight in self._dispatcher.flights.values() if flight.partition is partition]:
            self._calls.ended(flight.batch, Lost("The call had not ended when its worker had to stop waiting."))
