import time
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from batchgate.errors import BatchgateError
from batchgate.kafka import clients, reading

TOPOLOGY = """
[source]
partitions = 2
[destination]
kind = "http"
url = "http://127.0.0.1:9/"
"""


@pytest.fixture
def p(project):
    return project(TOPOLOGY)


@pytest.fixture
def consumer(p):
    with reading.reader(p.topology) as consumer:
        yield consumer


@pytest.fixture
def writer(p):
    producer = clients.producer(p.topology, {"transactional.id": f"{p.name}.test", "transaction.timeout.ms": 300_000})
    producer.init_transactions(90)
    return producer


def begin(writer, topic, **values):
    writer.begin_transaction()
    for key, value in values.items():
        writer.produce(topic, value, f"light/{key}", partition=0)
    assert writer.flush(90) == 0


def values_of(lists):
    return [record.value() for records in lists for record in records]


def test_state_is_the_latest_committed_value_of_each_key_of_the_lane(p, consumer, writer):
    begin(writer, p.names.state, kept=b"old", removed=b"old")
    writer.commit_transaction(90)
    begin(writer, p.names.state, kept=b"new", removed=None)
    writer.commit_transaction(90)
    begin(writer, p.names.state, kept=b"aborted", never=b"aborted")
    writer.abort_transaction(90)
    p.produce("heavy/kept", b"theirs", partition=0, topic=p.names.state)
    p.flush()

    assert reading.read_state(consumer, p.names.state, [0, 1], "light") == {0: {"light/kept": b"new"}, 1: {}}
    assert reading.read_state(consumer, p.names.state, [0], "heavy") == {0: {"heavy/kept": b"theirs"}}


def test_a_read_waits_for_what_an_open_transaction_hides(p, consumer, writer):
    begin(writer, p.names.state, open=b"1")
    p.produce("light/behind", b"2", partition=0, topic=p.names.state)
    p.flush()
    assert reading.log_bounds(p.admin, p.names.state, [0]) == {0: (0, 2)}
    with pytest.raises(reading.ReadStalled):
        reading.read_state(consumer, p.names.state, [0], "light", patience=0.3)

    abort_at = [time.monotonic() + 0.2]

    def abort_midway():
        if abort_at and time.monotonic() > abort_at[0]:
            abort_at.clear()
            writer.abort_transaction(90)
        return False

    state = reading.read_state(consumer, p.names.state, [0], "light", interrupted=abort_midway)
    assert state == {0: {"light/behind": b"2"}}


def test_a_read_starts_at_the_log_start_and_can_go_on_from_its_ends(p, consumer):
    topic = p.names.items
    for number in range(5):
        p.produce("a", b"%d" % number, partition=0)
    p.produce("a", b"gone", partition=1)
    p.flush()
    for deletion in p.admin.delete_records([TopicPartition(topic, 0, 2), TopicPartition(topic, 1, 1)]).values():
        deletion.result()

    ends = {}
    assert values_of(reading.read_to_end(consumer, topic, [0, 1], ends=ends)) == [b"2", b"3", b"4"]
    assert ends == {0: 5, 1: 1}
    assert values_of(reading.read_to_end(consumer, topic, {0: 3}, ends={0: 4})) == [b"3"]
    p.produce("a", b"5", partition=0)
    p.flush()
    assert values_of(reading.read_to_end(consumer, topic, ends)) == [b"5"]


def test_a_read_can_be_interrupted_and_names_a_missing_topic(p, consumer):
    with pytest.raises(reading.Interrupted):
        reading.read_state(consumer, p.names.state, [0], "light", interrupted=lambda: True)
    with pytest.raises(BatchgateError, match=f"{p.name}.absent"):
        reading.read_state(consumer, f"{p.name}.absent", [0], "light")


class Unsettled:
    """A real consumer, whose first answers about its group are these errors."""

    def __init__(self, consumer, codes, *, for_one_partition):
        self._consumer, self._codes, self._for_one_partition = consumer, list(codes), for_one_partition

    def committed(self, places, timeout):
        if not self._codes:
            return self._consumer.committed(places, timeout)
        error = KafkaError(self._codes.pop())
        if self._for_one_partition:
            return [SimpleNamespace(error=error)]
        raise KafkaException(error)


@pytest.mark.parametrize("for_one_partition", [False, True])
def test_a_groups_offsets_are_read_once_its_coordinator_has_settled(p, consumer, for_one_partition):
    place = TopicPartition(p.names.items, 1, 7)
    with reading.reader(p.topology) as member:
        reading.group_offsets(member, [place], 60)
        member.commit(offsets=[place], asynchronous=False)
    passing = [KafkaError.NOT_COORDINATOR, KafkaError.COORDINATOR_LOAD_IN_PROGRESS]
    asked = [TopicPartition(p.names.items, 1)]
    found = reading.group_offsets(Unsettled(consumer, passing, for_one_partition=for_one_partition), asked, 60)
    assert [each.offset for each in found] == [7]
    refused = Unsettled(consumer, [KafkaError.GROUP_AUTHORIZATION_FAILED], for_one_partition=for_one_partition)
    with pytest.raises(KafkaException, match="GROUP_AUTHORIZATION_FAILED"):
        reading.group_offsets(refused, asked, 60)
