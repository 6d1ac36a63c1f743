"""What an operator does to a simulated deployment."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import json, structs

from batchgate.codecs.copies import headers_with_origin, read_dead_letter
from batchgate.operate.letters import Kinship, Letter, next_origins
from batchgate.records.control import Cancel, Explain, Hold, ReleaseKey, Reprioritise, Resolve
from batchgate.records.state import Checkpoint, Explanation, Replay, StoredState, encode_state, state_key
from batchgate.simulate.log import Message

if TYPE_CHECKING:
    from batchgate.simulate.world import World


class Operator:
    def __init__(self, world: World) -> None:
        self._world = world
        self._broker = world.broker
        self._redriven: set[tuple[int, int]] = set()
        self.resolved: set[tuple[str, str]] = set()
        self.released: set[tuple[str, str]] = set()

    def cancel(self, tenant: str, id: str) -> None:
        self._command(Cancel(tenant, id, self._end_for(tenant)))

    def reprioritise(self, tenant: str, id: str, priority: float) -> None:
        self._command(Reprioritise(tenant, id, priority, self._end_for(tenant)))

    def hold(self, tenant: str, *, held: bool = True) -> None:
        self._command(Hold(tenant, held))

    def resolve(self, tenant: str, id: str, *, applied: bool) -> None:
        self.resolved.add((tenant, id))
        self._command(Resolve(tenant, id, applied))

    def release_key(self, tenant: str, order_key: str) -> None:
        self.released.add((tenant, order_key))
        self._command(ReleaseKey(tenant, order_key))

    def ask(self, tenant: str, id: str) -> str:
        request = f"{self._world.random.getrandbits(64):x}"
        self._command(Explain(tenant, id, request))
        return request

    def explain(self, tenant: str, id: str) -> Explanation:
        """Runs the world until the answer has come."""
        world = self._world
        request, stored = self.ask(tenant, id), world.stored(world.partition_of(tenant))

        def answers() -> list[Explanation]:
            return [answer for answer in stored.named(Explanation).values() if answer.request == request]

        world.run_until(lambda: bool(answers()))
        return answers()[0]

    def redrive(self, chosen: Callable[[Letter], bool] = lambda _: True, *, uncertain: bool = False) -> int:
        """Returns how many dead letters go through again."""
        return sum(self._redrive(partition, chosen, uncertain) for partition in range(self._broker.partitions))

    def reset_offset(self, partition: int, offset: int) -> None:
        self._broker.offsets["light", partition] = offset, ""

    def replay(self, partition: int) -> None:
        world = self._world
        generation, offset = self._generation(partition) + 1, self._broker.offsets["light", partition][0]
        self._broker.state[partition][state_key("light", Replay)] = encode_state(Replay(generation, offset))
        world.generations[partition] = generation
        world.inputs += [
            structs.replace(each, generation=generation, at=world.now)
            for each in world.inputs
            if each.partition == partition and each.offset >= offset and not (each.redrive or each.generation)
        ]

    def _generation(self, partition: int) -> int:
        checkpoint = StoredState("light", self._broker.state[partition]).one(Checkpoint)
        return checkpoint.generation if checkpoint else 0

    def _end_for(self, tenant: str) -> int:
        return self._broker.items[self._world.partition_of(tenant)].end

    def _command(self, command: Cancel | Reprioritise | Hold | Resolve | ReleaseKey | Explain) -> None:
        partition = self._world.partition_of(command.tenant)
        self._broker.control[partition].append((command.tenant.encode(), json.encode(command), None), self._world.now)
        self._broker.on_records(partition)

    def _redrive(self, partition: int, chosen: Callable[[Letter], bool], uncertain: bool) -> int:
        world, control = self._world, self._broker.control[partition]
        records = {message.offset(): message for message in self._broker.dead[partition].messages}
        latest = {letter.origin.offset: letter for letter in map(self._letter, records.values())}
        wanted = [each for each in latest.values() if chosen(each) and (uncertain or each.status != "uncertain")]
        letters = Kinship(latest.values()).gather(wanted, uncertain=uncertain)
        firsts = {each.offset: each for each in world.inputs if each.partition == partition} if letters else {}
        for letter, origin in zip(letters, next_origins(letters, self._generation(partition)), strict=True):
            record = records[letter.place]
            control.append((record.key(), record.value(), headers_with_origin(record, origin)), world.now)
            self._redriven.add((partition, letter.place))
            again = {"redrive": origin.redrive, "generation": origin.generation, "at": world.now}
            world.inputs.append(structs.replace(firsts[origin.offset], **again))
        if letters:
            control.skip()
            self._broker.on_records(partition)
        return len(letters)

    def _letter(self, record: Message) -> Letter:
        facts = read_dead_letter(record)
        item = self._world.decoder.decode([record], "dead")[0].item
        return Letter(
            *(record.offset(), facts.origin, facts.tenant, facts.id, facts.status, facts.error_code),
            dead_at=record.timestamp()[1] / 1000,
            order_key=facts.order_key,
            unit=item.unit,
            depends_on=item.depends_on or (),
            redriven=(record.partition(), record.offset()) in self._redriven,
        )
