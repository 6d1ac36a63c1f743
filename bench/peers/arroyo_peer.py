"""Arroyo: at least once, and batches that mix tenants."""

import work
from arroyo import Topic
from arroyo.backends.kafka import KafkaConsumer, KafkaPayload, KafkaProducer
from arroyo.backends.kafka.configuration import build_kafka_consumer_configuration
from arroyo.processing import StreamProcessor
from arroyo.processing.strategies import CommitOffsets, ProcessingStrategyFactory, Produce, RunTask, RunTaskInThreads
from arroyo.processing.strategies.batching import BatchStep, UnbatchStep

KAFKA = {"bootstrap.servers": work.BROKER}


def process(message):
    values = message.payload
    outcomes = work.handle("all", [work.decode(value.payload.value) for value in values])
    return [
        value.replace(KafkaPayload(value.payload.key, work.encode(outcome), []))
        for value, outcome in zip(values, outcomes, strict=True)
    ]


class Factory(ProcessingStrategyFactory):
    def create_with_partitions(self, commit, partitions):
        rest = UnbatchStep(
            Produce(KafkaProducer(KAFKA), Topic(work.OUTPUT), CommitOffsets(commit), max_buffer_size=10**6)
        )
        task = RunTaskInThreads(process, work.SLOTS, 20 * work.SLOTS, rest) if work.PORT else RunTask(process, rest)
        return BatchStep(work.BATCH, 0.05, task)


settings = build_kafka_consumer_configuration(KAFKA, group_id=work.OUTPUT, auto_offset_reset="earliest")
StreamProcessor(KafkaConsumer(settings), Topic(work.INPUT), Factory()).run()
