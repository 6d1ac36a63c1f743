"""A consumer group with static members and cooperative rebalancing."""

from typing import Protocol

from batchgate.simulate.broker import Broker


class Member(Protocol):
    name: str

    def assigned(self, partition: int) -> None: ...
    def revoked(self, partition: int) -> None: ...


class Group:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self.members: dict[str, Member] = {}
        self.owners: dict[int, Member] = {}
        self._revoking: set[int] = set()
        self._rotation = 0

    def has(self, member: Member) -> bool:
        """All that the broker checks of a transaction. It does not ask who owns the partitions."""
        return self.members.get(member.name) is member

    def join(self, member: Member) -> None:
        if earlier := self.members.get(member.name):
            self._disown(earlier)
        self.members[member.name] = member
        self.balance()

    def leave(self, member: Member) -> None:
        if self.has(member):
            del self.members[member.name]
            self._disown(member)
            self.balance()

    def rotate(self) -> None:
        """Moves every partition on to the next member."""
        self._rotation += 1
        self.balance()

    def bounce(self, partition: int) -> None:
        """Revokes the partition, which then comes straight back."""
        if (owner := self.owners.get(partition)) and partition not in self._revoking:
            self._revoking.add(partition)
            owner.revoked(partition)

    def released(self, member: Member, partition: int) -> None:
        if self.owners.get(partition) is member and partition in self._revoking:
            del self.owners[partition]
            self._revoking.remove(partition)
            self.balance()

    def balance(self) -> None:
        names = sorted(self.members)
        for partition in range(self._broker.partitions) if names else ():
            target = self.members[names[(partition + self._rotation) % len(names)]]
            if partition not in self.owners:
                self.owners[partition] = target
                target.assigned(partition)
            elif self.owners[partition] is not target:
                self.bounce(partition)

    def _disown(self, member: Member) -> None:
        self.owners = {partition: owner for partition, owner in self.owners.items() if owner is not member}
        self._revoking &= self.owners.keys()
