"""Looks at the cluster now and then: at its topics, at the lag of groups downstream, and at this worker's backlog."""

import time
from contextlib import closing
from functools import partial

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from batchgate.errors import BatchgateError
from batchgate.kafka import clients
from batchgate.kafka.reading import group_offsets, log_bounds, read_to_end
from batchgate.kafka.shell import Shell, log
from batchgate.kafka.topics import describe_topics
from batchgate.observe.catalogue import BACKLOG, OLDEST_ITEM

_INTERVAL = 1.0
_TOPICS_INTERVAL = 2.0
_SEARCH_INTERVAL = 15.0
_REQUEST_TIMEOUT = 10.0
_AGE_EVERY = 10


class Watch:
    def __init__(self, shell: Shell, admin: AdminClient) -> None:
        self._shell = shell
        self._admin = admin
        self.progress: dict[int, tuple[int, int, int]] = {}
        """For each partition: the lowest unfinished offset, the position, and how many are unfinished."""

    def watch_topics(self) -> None:
        """A consumer goes on from its old offset in a new topic of the same name, and says nothing."""
        shell = self._shell
        ids: dict[str, str] = {}
        while True:
            try:
                topics = describe_topics(self._admin, [shell.input_topic, shell.names.state])
            except BatchgateError as trouble:
                log.debug("topics_unknown", detail=str(trouble))
                topics = {}
            for name, topic in topics.items():
                if ids.setdefault(name, topic.id) != topic.id:
                    raise BatchgateError(
                        f"The topic {name} was recreated while this worker ran, and its records are gone."
                    )
            shell.rest(_TOPICS_INTERVAL)

    def watch_lag(self) -> None:
        """Pressure rises from nothing at half of `max_lag` to the most at `max_lag`."""
        shell = self._shell
        limits = {_GroupLag(shell, self._admin, each.group): each.max_lag for each in shell.topology.backpressure.lag}
        while True:
            try:
                worst = max(group.measure() / max_lag for group, max_lag in limits.items())
                shell.post(partial(shell.engine.press, "lag", 2 * worst - 1))
            except KafkaException as trouble:
                log.warning("lag_unknown", detail=trouble.args[0].str())
            shell.rest(_INTERVAL)

    def watch_backlog(self) -> None:
        shell, turns = self._shell, 0
        with closing(
            clients.consumer(shell.topology, {"max.partition.fetch.bytes": 4096, "queued.min.messages": 1})
        ) as consumer:
            while True:
                shell.rest(_INTERVAL)
                progress = self.progress
                try:
                    ends = {
                        number: high
                        for number, (_, high) in log_bounds(self._admin, shell.input_topic, progress).items()
                    }
                    backlog = sum(max(0, ends[n] - position) + open_ for n, (_, position, open_) in progress.items())
                    shell.metrics.series(BACKLOG).set(backlog)
                    if not backlog or turns % _AGE_EVERY == 0:
                        starts = {number: low for number, (low, _, _) in progress.items() if low < ends[number]}
                        limits = {number: low + 1 for number, low in starts.items()}
                        chunks = (
                            read_to_end(consumer, shell.input_topic, starts, ends=limits, patience=5) if starts else ()
                        )
                        times = [record.timestamp()[1] / 1000 for records in chunks for record in records]
                        shell.metrics.series(OLDEST_ITEM).set(max(0.0, shell.now() - min(times, default=shell.now())))
                    turns = turns + 1 if backlog else 0
                except (KafkaException, BatchgateError) as trouble:
                    log.debug("backlog_unknown", detail=str(trouble))


class _GroupLag:
    """Asks through a consumer that joins nothing."""

    def __init__(self, shell: Shell, admin: AdminClient, group: str) -> None:
        self._admin = admin
        self._consumer = clients.consumer(shell.topology, {"group.id": group})
        self._places: list[TopicPartition] = []
        self._search_at = 0.0

    def measure(self) -> int:
        asked = self._places
        if time.monotonic() >= self._search_at:
            # A consumer cannot ask which topics a group reads, so now and then it asks about them all.
            topics = self._consumer.list_topics(timeout=_REQUEST_TIMEOUT).topics
            asked = [TopicPartition(name, number) for name, topic in topics.items() for number in topic.partitions]
            self._search_at = time.monotonic() + _SEARCH_INTERVAL
        found = group_offsets(self._consumer, asked, _REQUEST_TIMEOUT) if asked else []
        self._places = [place for place in found if place.offset >= 0]
        lag = 0
        for topic in {place.topic for place in self._places}:
            offsets = {place.partition: place.offset for place in self._places if place.topic == topic}
            bounds = log_bounds(self._admin, topic, offsets)
            lag += sum(max(0, high - max(low, offsets[number])) for number, (low, high) in bounds.items())
        return lag
