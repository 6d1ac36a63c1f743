"""Where the first run begins in a topic that was there before."""

from datetime import datetime

from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient

from batchgate.errors import TopologyError
from batchgate.kafka import clients
from batchgate.kafka.reading import ReadStalled, log_bounds, read_state
from batchgate.kafka.shell import Shell
from batchgate.records.state import FirstRun, StoredState, encode_state, state_key


def first_offsets(shell: Shell, admin: AdminClient, consumer: Consumer, partition_count: int) -> dict[int, int]:
    """Decided once and stored, so that a partition that is added later is read from its start, even under `latest`."""
    source, names = shell.topology.source, shell.names
    if source.start == "earliest" or (source.start is None and source.topic is None):
        return {}
    values = read_state(consumer, names.state, [0], "light", interrupted=shell.closing.is_set)
    if first_run := StoredState("light", values[0]).one(FirstRun):
        return first_run.offsets
    bounds = log_bounds(admin, names.items, range(partition_count))
    offsets = {number: high for number, (_, high) in bounds.items()}
    if source.start is None:
        if any(low < high for low, high in bounds.values()):
            raise TopologyError(
                f"{names.items} already holds records. Say where to begin with `[source] start`: "
                '"earliest" sends them all, "latest" only new ones, and a time those from then on.'
            )
    elif source.start != "latest":
        moment = int(datetime.fromisoformat(source.start).timestamp() * 1000)
        places = consumer.offsets_for_times([TopicPartition(names.items, number, moment) for number in bounds], 30)
        offsets |= {place.partition: place.offset for place in places if place.offset >= 0}
    producer = clients.producer(shell.topology)
    failures: list[object] = []
    record = encode_state(FirstRun(offsets))
    producer.produce(names.state, record, state_key("light", FirstRun), 0, on_delivery=lambda e, _: failures.append(e))
    if producer.flush(30) or any(failures):
        raise ReadStalled(f"Could not write to {names.state}: {failures}")
    return offsets
