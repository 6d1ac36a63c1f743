"""Arroyo: at least once, and batches that mix tenants.

Its `Produce` step keeps a future for each message, which takes most of the time. So a batch's outcomes go straight to
the Kafka client, and offsets pass on only after a flush.
"""

import work
from arroyo import Topic
from arroyo.backends.kafka import KafkaConsumer
from arroyo.backends.kafka.configuration import build_kafka_consumer_configuration
from arroyo.processing import StreamProcessor
from arroyo.processing.strategies import CommitOffsets, ProcessingStrategyFactory, RunTask, RunTaskInThreads
from arroyo.processing.strategies.batching import BatchStep
from arroyo.processing.strategies.reduce import Reduce
from confluent_kafka import Producer

KAFKA = {"bootstrap.servers": work.BROKER}
BATCHES_IN_A_FLUSH = 500
failures = []
producer = Producer(KAFKA | {"delivery.report.only.error": True, "on_delivery": lambda why, _: failures.append(why)})


def process(message):
    records = [value.payload for value in message.payload]
    outcomes = work.handle("all", [work.decode(record.value) for record in records])
    for record, outcome in zip(records, outcomes, strict=True):
        producer.produce(work.OUTPUT, work.encode(outcome), record.key)


def flush(_):
    producer.flush()
    assert not failures, failures


class Factory(ProcessingStrategyFactory):
    def create_with_partitions(self, commit, partitions):
        rest = Reduce(BATCHES_IN_A_FLUSH, 1.0, lambda *_: None, lambda: None, RunTask(flush, CommitOffsets(commit)))
        task = RunTaskInThreads(process, work.SLOTS, 20 * work.SLOTS, rest) if work.PORT else RunTask(process, rest)
        return BatchStep(work.BATCH, 0.05, task)


settings = build_kafka_consumer_configuration(
    KAFKA, group_id=work.OUTPUT, auto_offset_reset="earliest", override_params={"fetch.queue.backoff.ms": 10}
)
StreamProcessor(KafkaConsumer(settings), Topic(work.INPUT), Factory()).run()
