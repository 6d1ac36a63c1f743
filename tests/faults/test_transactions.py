"""Transactions that abort, time out, are fenced, or belong to someone else."""

from confluent_kafka import IsolationLevel, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, OffsetSpec, ResourceType

from batchgate.kafka import clients
from tests.faults.rig import HEAVY, PATIENCE, SAFE


def stranger(rig, transactional_id):
    settings = {"transactional.id": transactional_id, "transaction.timeout.ms": 600_000}
    producer = clients.producer(rig.project.topology, settings)
    producer.init_transactions(PATIENCE)
    return producer


def limit_record_size(rig, topic, size):
    entry = ConfigEntry("max.message.bytes", str(size), incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
    rig.admin.incremental_alter_configs([resource])[resource].result()
    rig.wait(lambda: rig.deployment.settings(topic)["max.message.bytes"] == str(size), "the new setting")


def has_open_transaction(rig, topic):
    place = TopicPartition(topic, 0)
    stable, high = (
        rig.admin.list_offsets({place: OffsetSpec.latest()}, isolation_level=level)[place].result().offset
        for level in (IsolationLevel.READ_COMMITTED, IsolationLevel.READ_UNCOMMITTED)
    )
    return stable < high


def test_outcomes_of_an_aborted_transaction_are_written_again_without_a_second_call(make_rig):
    rig = make_rig()
    # No batch's event fits. A transaction's marker must, or the broker could never finish the abort.
    limit_record_size(rig, rig.names.batches, 150)
    rig.publish(10)
    worker = rig.start()
    rig.wait(lambda: "record_too_large" in worker.output(), "an abort")
    rig.publish(10)
    assert (rig.endings, rig.committed()) == ([], 0)

    limit_record_size(rig, rig.names.batches, 1_000_000)
    rig.finish_unharmed()


def test_a_worker_goes_on_after_the_broker_has_timed_its_transaction_out(make_rig):
    rig = make_rig(kafka={"transaction.timeout.ms": 2000})
    worker = rig.start()

    def freeze_until_no_transaction_is_open():
        rig.freeze(worker)
        rig.wait(lambda: not has_open_transaction(rig, rig.names.state), "the broker to end the transaction")
        rig.thaw(worker)
        rig.wait_for_calls(worker, 2)
        return "transaction_aborted" in worker.output()

    with rig.traffic({}, SAFE):
        rig.wait_for_calls(worker)
        rig.wait(freeze_until_no_transaction_is_open, "a freeze in the middle of a transaction")
        rig.wait_for_calls(worker, 10)

    rig.finish_unharmed()


def test_a_fenced_producer_loses_and_doubles_nothing(make_rig):
    rig = make_rig()
    worker = rig.start()
    with rig.traffic({}, SAFE):
        rig.wait_for_calls(worker, 5)
        stranger(rig, rig.names.transactional_id("light", "a"))
        rig.wait(lambda: "transaction_aborted" in worker.output(), "the worker to meet the fence")
        rig.wait_for_calls(worker, 10)

    rig.finish_unharmed()


def test_recovery_waits_for_the_checkpoint_behind_another_writers_open_transaction(make_rig):
    rig = make_rig()
    other = stranger(rig, f"{rig.names.name}-stranger")
    worker = rig.start()
    rig.publish(10)
    rig.wait_for_all()
    other.begin_transaction()
    other.produce(rig.names.state, b"x", "stranger", 0)
    other.flush(PATIENCE)
    rig.publish(10)
    rig.wait_for_all()
    rig.stop(worker)

    worker = rig.start()
    rig.publish(10)
    rig.wait(lambda: "still open" in worker.output(), "the worker to say what it waits for")
    assert len(rig.destination.applied()) == 20
    other.abort_transaction(PATIENCE)
    rig.finish_unharmed()


def test_lag_reaches_zero_past_markers_and_aborted_records_in_both_lanes(make_rig):
    rig = make_rig()
    producer = stranger(rig, f"{rig.names.name}-stranger")
    for end in (producer.commit_transaction, producer.abort_transaction) * 2 + (producer.commit_transaction,):
        committed = len(rig.inputs)
        producer.begin_transaction()
        for kind in ({}, HEAVY):
            rig.enqueue(3, "acme", 0, producer, **kind)
        producer.flush(PATIENCE)
        end(PATIENCE)
        if end == producer.abort_transaction:
            del rig.inputs[committed:]
    rig.start(lane=None)
    rig.wait_for_all()

    for lane in ("light", "heavy"):
        topic = rig.names.input(lane)
        rig.wait(lambda lane=lane, topic=topic: rig.committed(0, lane) == rig.deployment.bounds(topic)[0][1], "no lag")
    rig.finish_unharmed()
    assert len(rig.destination.sends()) == 18
