import gc

import pytest
from confluent_kafka import Uuid
from confluent_kafka.admin import ConfigResource, NewPartitions, NewTopic, ResourceType

from batchgate.errors import BatchgateError
from batchgate.kafka.topics import describe_topics, ensure_topics, verify_topics
from tests.support.waiting import wait_until

DESTINATION = '[destination]\nkind = "http"\nurl = "http://127.0.0.1:1/"\n'
OWN_SOURCE = DESTINATION + "[source]\npartitions = 2\n"
EXISTING_SOURCE = DESTINATION + '[source]\ntopic = "@NAME@.items"\n'


def settings(p, topic):
    [answer] = p.admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic)]).values()
    return {key: entry.value for key, entry in answer.result().items()}


def create(p, topic, partitions, **options):
    p.admin.create_topics([NewTopic(topic, partitions, **options)])[topic].result()
    wait_until(lambda: describe_topics(p.admin, [topic]), "the topic")


def test_topics_are_created_once_with_settings_that_suit_their_job(project):
    p = project(OWN_SOURCE + '[budget]\nrequests = "10/s"', create=False)
    assert {report.action for report in ensure_topics(p.topology)} == {"created"}
    again = ensure_topics(p.topology)
    assert [(report.action, report.warnings) for report in again] == [("exists", [])] * 8
    found = verify_topics(p.topology)
    assert len({topic.id for topic in found.values()}) == 8
    assert found.pop(p.names.budget).partitions == 1
    assert {topic.partitions for topic in found.values()} == {2}
    assert settings(p, p.names.state)["cleanup.policy"] == "compact"
    assert settings(p, p.names.budget)["message.timestamp.type"] == "LogAppendTime"


def test_a_large_item_fits_the_source_topic(project):
    p = project(OWN_SOURCE)
    p.produce("acme", b"x" * 10_000_000)
    p.flush()
    assert [len(message.value()) for message in p.read(p.names.items)] == [10_000_000]
    assert p.outcomes() == []


def test_an_existing_source_is_left_alone_and_the_others_follow_its_growth(project):
    p = project(EXISTING_SOURCE, create=False)
    with pytest.raises(BatchgateError, match=r"\[source\] topic .* does not exist"):
        ensure_topics(p.topology)
    create(p, p.names.items, 1)
    before = settings(p, p.names.items)
    assert {report.partitions for report in ensure_topics(p.topology)} == {1}

    p.admin.create_partitions([NewPartitions(p.names.items, 3)])[p.names.items].result()
    wait_until(lambda: describe_topics(p.admin, [p.names.items])[p.names.items].partitions == 3, "more partitions")
    with pytest.raises(BatchgateError, match="fewer partitions"):
        verify_topics(p.topology)
    assert [report.action for report in ensure_topics(p.topology)] == ["exists"] + ["grown"] * 6
    assert {topic.partitions for topic in verify_topics(p.topology).values()} == {3}
    assert settings(p, p.names.items) == before
    p.admin.delete_topics([p.names.items])[p.names.items].result()


def test_missing_topics_are_named(project):
    p = project(OWN_SOURCE, create=False)
    with pytest.raises(BatchgateError, match=rf"do not exist: {p.names.items}, .*`batchgate topics`"):
        verify_topics(p.topology)


def test_a_state_topic_that_retention_would_empty_is_refused(project):
    p = project(OWN_SOURCE, create=False)
    create(p, p.names.state, 2, config={"cleanup.policy": "compact,delete"})
    with pytest.raises(BatchgateError, match=r"cleanup\.policy is compact,delete and must be compact"):
        ensure_topics(p.topology)


def test_asking_for_a_topics_id_leaves_nothing_behind(project):
    p = project(OWN_SOURCE)

    def ids_in_memory():
        gc.collect()
        return sum(type(each) is Uuid for each in gc.get_objects())

    before = ids_in_memory()
    found = {describe_topics(p.admin, [p.names.items])[p.names.items].id for _ in range(20)}
    assert len(found) == 1
    assert ids_in_memory() <= before
