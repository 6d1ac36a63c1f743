"""Reads a topic as it grows."""

from confluent_kafka import Consumer, Message

from batchgate.kafka.reading import next_messages, raise_if_hopeless


def next_records(consumer: Consumer, topic: str, timeout: float = 0.05) -> list[Message]:
    """Perhaps none. The ends of partitions are passed over, and so are errors that the client mends by itself."""
    records = []
    for message in next_messages(consumer, timeout):
        if (problem := message.error()) is None:
            records.append(message)
        else:
            raise_if_hopeless(topic, problem)
    return records
