"""Finds the dead letters whose id has a newer revision that succeeded."""

from collections import defaultdict
from collections.abc import Iterable
from math import inf

from confluent_kafka import TopicPartition

from batchgate.kafka.connection import REQUEST_TIMEOUT
from batchgate.operate.deployment import Deployment
from batchgate.operate.glance import OutcomeReader
from batchgate.operate.letters import Letter


class Successes:
    """One partition's. The workers' known ids cannot stand in for its outcomes: dead letters outlive them by far.

    Make it before reading the partition's dead letters.
    """

    def __init__(self, deployment: Deployment, partition: int) -> None:
        self._deployment = deployment
        self._partition = partition
        self._topic = deployment.names.outcomes
        self._reader = OutcomeReader(deployment.topology)
        # This end stops at any open transaction, so a letter that is written later has its successors beyond it.
        self._start, self._end = deployment.consumer.get_watermark_offsets(
            TopicPartition(self._topic, partition), REQUEST_TIMEOUT
        )
        self.kept_since = -inf
        """The epoch second before which retention has deleted the outcomes."""
        if self._start:
            oldest = deployment.first_record(self._topic, partition, self._start)
            self.kept_since = oldest.timestamp()[1] / 1000 if oldest else inf

    def mark_outdated(self, letters: Iterable[Letter]) -> None:
        """Give it all the letters each time. Only the first call reads the older outcomes."""
        by_id: defaultdict[tuple[str, str | None], list[Letter]] = defaultdict(list)
        for letter in letters:
            if letter.id and not letter.redriven:
                by_id[letter.tenant, letter.id].append(letter)
        source = (self._deployment.names.items, self._partition)
        for records in self._deployment.read(self._topic, {self._partition: self._start}):
            for end in self._reader.glance(records):
                if end and end.status == "succeeded" and (end.source.topic, end.source.partition) == source:
                    for letter in by_id.get((end.tenant, end.id), ()):
                        letter.outdated |= letter.is_older_than(end.source.offset, end.version)
        self._start = self._end
