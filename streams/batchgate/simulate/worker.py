"""One lane's process: drives an `Engine` as the Kafka shell does, and can crash or freeze between any two events."""

from collections.abc import Callable
from functools import partial
from itertools import count
from math import inf
from typing import TYPE_CHECKING

from msgspec import json

from batchgate.core.context import ENTRY_OVERHEAD, WINDOW_OVERHEAD
from batchgate.core.engine import Engine, Positions
from batchgate.core.replies import Lost, Reply
from batchgate.core.resume import Assignment
from batchgate.core.work import Batch, Fetch, Work, Writes
from batchgate.records.budget import Claim
from batchgate.records.control import Command
from batchgate.records.state import StoredState
from batchgate.records.status import Lane
from batchgate.simulate.broker import Transaction

if TYPE_CHECKING:
    from batchgate.simulate.world import World

_TIMED_OUT = Lost("The call timed out.")
_LOOK_AGAIN = 0.05
_MOST_STEPS_AT_ONE_TIME = 100_000
_decode_command = json.Decoder(Command).decode


class Worker:
    def __init__(self, world: World, lane: Lane, name: str) -> None:
        self._world = world
        self._clock, self._broker, self._group = world.clock, world.broker, world.groups[lane]
        self._timings = world.broker.timings
        self._destination = world.destinations[lane]
        self._policy = world.policies[lane]
        self.lane, self.name = lane, name
        traits = dict.fromkeys(self._policy.routes, self._destination.traits)
        self.engine = Engine(self._policy, traits, name, world.random.getrandbits(64), self._timings.session / 3)
        self.alive = True
        self.stopping = False
        self.reading: set[int] = set()
        self._put_off: list[Callable[[], object]] | None = None
        """While it is frozen, the events that it has missed."""
        self._epochs: dict[int, int] = {}
        self._next_epoch = count(1)
        self._positions: dict[int, Positions] = {}
        self._polls: set[int] = set()
        self._read_since_step: set[int] = set()
        self._calls: set[Batch] = set()
        self._commit: list[Writes] = []
        self._transaction: Transaction | None = None
        self._step_planned = False
        self._wake_at = inf
        self._last_step = (0.0, 0)
        for claim, at in self._broker.claims.values():
            self.claimed(claim, at)
        self._group.join(self)

    @property
    def frozen(self) -> bool:
        return self._put_off is not None

    def crash(self) -> None:
        """Its open transaction may yet land. Its partitions wait for its return or for the end of its session."""
        if not self.alive:
            return
        self._note("crashes")
        self._exit()
        if self._transaction is not None and self._world.random.random() < 0.5:
            self._broker.commit(self._transaction)
        self._clock.after(self._timings.session, self.fence)
        self._clock.after(self._timings.session, partial(self._group.leave, self))

    def fence(self) -> None:
        """Aborts its open transaction, as its successor's start or a timeout does."""
        if self._transaction is not None:
            self._broker.abort(self._transaction)

    def freeze(self, seconds: float) -> None:
        if self.frozen:
            return
        self._note(f"freezes for {seconds:.2f} s")
        self._put_off = []
        if seconds > self._timings.session:
            self._clock.after(self._timings.session, self.fence)
            self._clock.after(self._timings.session, partial(self._group.leave, self))
        self._clock.after(seconds, self._thaw)

    def stop(self) -> None:
        """Drains, commits and leaves."""
        self.stopping = True
        self._post(0.0, lambda: self._give_up(list(self._epochs)))

    def assigned(self, partition: int) -> None:
        self._post(0.0, partial(self._take, partition))

    def revoked(self, partition: int) -> None:
        self._post(0.0, partial(self._give_up, [partition]))

    def claimed(self, claim: Claim, at: float) -> None:
        self._post(self._timings.hop, lambda: self.engine.claimed(claim, at, self._clock.now))

    def poll_soon(self, partition: int, delay: float = 0.0) -> None:
        if partition in self._positions and partition not in self._polls:
            self._polls.add(partition)
            self._post(self._broker.vary(self._timings.hop) + delay, partial(self._poll, partition))

    def _note(self, event: str) -> None:
        self._world.journal.append((self._clock.now, f"{self.lane} worker {self.name} {event}"))

    def _post(self, delay: float, event: Callable[[], object]) -> None:
        self._clock.after(delay, partial(self._handle, event))

    def _handle(self, event: Callable[[], object]) -> None:
        if not self.alive:
            return
        if self._put_off is not None:
            self._put_off.append(event)
        elif event() is not False and not self._step_planned:
            self._step_planned = True
            self._post(self._broker.vary(self._timings.step), self._step)

    def _thaw(self) -> None:
        missed, self._put_off = self._put_off or [], None
        for event in missed:
            self._handle(event)
        if not self._group.has(self):
            # It acts on what it had for a moment before it learns that its session has ended.
            self._post(self._broker.vary(5 * self._timings.commit), self._rejoin)

    def _rejoin(self) -> None:
        if self._group.has(self):
            return
        self.engine.lose(list(self._epochs), self._clock.now)
        for partition in list(self._epochs):
            self._forget(partition)
        if not self.stopping:
            self._group.join(self)

    def _exit(self) -> None:
        self.alive = False
        self._world.workers.remove(self)

    def _take(self, partition: int) -> None:
        if not self.stopping:
            epoch = self._epochs[partition] = next(self._next_epoch)
            self._post(self._broker.vary(self._timings.fetch), partial(self._recover, partition, epoch))

    def _recover(self, partition: int, epoch: int) -> None:
        broker = self._broker
        if self._epochs.get(partition) != epoch:
            return
        positions = None
        if broker.is_settled(self.lane, partition):
            log = broker.input(self.lane)[partition]
            committed, metadata = broker.offsets.get((self.lane, partition), (None, None))
            assignment = Assignment(
                partition=partition,
                epoch=epoch,
                partition_count=broker.partitions,
                topic_id=broker.topic_ids[self.lane],
                source_topic_id=broker.topic_ids["light"],
                stored=StoredState(self.lane, broker.state[partition]),
                committed=committed,
                metadata=metadata,
                start=0,
                end=log.end,
                control_end=broker.control[partition].end,
            )
            positions = self.engine.assign(assignment, self._clock.now)
        if positions is None:
            self._post(10 * _LOOK_AGAIN, partial(self._recover, partition, epoch))
        else:
            self._note(f"takes partition {partition}")
            self._positions[partition] = positions
            self.poll_soon(partition)

    def _give_up(self, partitions: list[int]) -> None:
        for partition in partitions:
            if partition not in self._positions:
                self._epochs.pop(partition, None)
        self._note(f"gives up partitions {partitions}")
        self.engine.revoke(partitions, self._clock.now, self._policy.drain)

    def _forget(self, partition: int) -> None:
        self._epochs.pop(partition, None)
        self._positions.pop(partition, None)
        self.reading.discard(partition)

    def _poll(self, partition: int) -> None:
        self._polls.discard(partition)
        positions = self._positions.get(partition)
        if positions is None:
            return
        epoch, now, engine = self._epochs[partition], self._clock.now, self.engine
        control = self._broker.control[partition]
        if self.lane == "light" and positions.control < control.end:
            messages, positions.control = control.read(positions.control, self._timings.poll_records, inf)
            commands = [(m.offset(), None if m.headers() else _decode_command(m.value() or b"")) for m in messages]
            engine.commanded(partition, epoch, commands, positions.control, now)
            if positions.control < control.end:
                self.poll_soon(partition)
        if partition not in self.reading:
            return
        if engine.has_enough_input or partition in self._read_since_step:
            self.poll_soon(partition, _LOOK_AGAIN if engine.has_enough_input else self._timings.step)
            return
        self._read_since_step.add(partition)
        log = self._broker.input(self.lane)[partition]
        if positions.input < log.start:
            positions.input = log.start
            engine.truncated(partition, epoch, log.start, now)
        room = engine.context.memory_limit / 4 / len(self._positions)
        most = min(self._timings.poll_records, int(room / (ENTRY_OVERHEAD + WINDOW_OVERHEAD)) + 1)
        messages, positions.input = log.read(positions.input, most, room)
        read = self._world.decoder.read(messages, "source" if self.lane == "light" else "heavy")
        engine.arrived(partition, epoch, read, positions.input, now, at_end=positions.input >= log.end)
        if positions.input < log.end:
            self.poll_soon(partition, len(messages) * self._timings.per_record)

    def _step(self) -> bool:
        self._step_planned = False
        self._read_since_step.clear()
        now = self._clock.now
        self._last_step = now, self._last_step[1] + 1 if self._last_step[0] == now else 0
        assert self._last_step[1] < _MOST_STEPS_AT_ONE_TIME, "the core keeps asking to be woken at once"
        self._carry_out(self.engine.step(now))
        self._world.peak_memory = max(self._world.peak_memory, self.engine.memory_in_use)
        if self.stopping and not self._epochs and not self._commit:
            self._exit()
            self._group.leave(self)
        return False

    def _carry_out(self, work: Work) -> None:
        broker = self._broker
        self._world.notices += work.notices
        for batch in work.calls:
            self._calls.add(batch)
            self._post(self._policy.routes[batch.route].timeout, partial(self._call_ended, batch, _TIMED_OUT))
            self._destination.receive(self._clock, batch, partial(self._answer, batch))
        if work.commit:
            assert not self._commit, "the core handed out a commit while another was under way"
            self._commit = work.commit
            self._begin()
        for fetch in work.fetches:
            self._post(broker.vary(self._timings.fetch), partial(self._fetch, fetch))
        for claim in work.claims:
            self._clock.after(self._timings.hop, partial(broker.claim, claim))
        for partition, reading in work.reading.items():
            if reading:
                self.reading.add(partition)
                self.poll_soon(partition)
            else:
                self.reading.discard(partition)
        for partition in work.released:
            self._forget(partition)
            self._group.released(self, partition)
        if work.wake_at < self._wake_at:
            self._wake_at = work.wake_at
            self._clock.at(work.wake_at, partial(self._handle, partial(self._wake, work.wake_at)))

    def _wake(self, at: float) -> bool:
        due = at == self._wake_at
        if due:
            self._wake_at = inf
        return due

    def _answer(self, batch: Batch, reply: Reply) -> bool:
        self._post(self._timings.hop, partial(self._call_ended, batch, reply))
        return self.alive and not self.frozen and batch.id in self.engine.calls_awaited

    def _call_ended(self, batch: Batch, reply: Reply) -> bool:
        if batch not in self._calls:
            return False
        self._calls.remove(batch)
        self.engine.call_ended(batch, reply, self._clock.now)
        return True

    def _fetch(self, fetch: Fetch) -> None:
        logs = self._broker.control if fetch.topic == "control" else self._broker.input(self.lane)
        messages, through = logs[fetch.partition].pick(fetch.offsets, fetch.max_bytes)
        light = self.lane == "light"
        entries = self._world.decoder.decode(
            messages, "control" if fetch.topic == "control" else "source" if light else "heavy"
        )
        self.engine.fetched(fetch, entries, through, self._clock.now)

    def _begin(self) -> None:
        writes = [part for part in self._commit if self._epochs.get(part.partition) == part.epoch]
        if not writes:
            self._post(0.0, self._committed)
        elif self._group.has(self):
            self._transaction = self._broker.begin(self.lane, writes)
            self._post(self._broker.vary(self._timings.commit), self._end)
        else:
            self._post(self._broker.vary(self._timings.commit), self._begin)

    def _end(self) -> bool:
        assert self._transaction is not None
        landed = self._broker.commit(self._transaction)
        self._transaction = None
        self._post(self._broker.vary(self._timings.hop), self._committed if landed else self._begin)
        return False

    def _committed(self) -> None:
        self._commit = []
        self.engine.committed(self._clock.now)
