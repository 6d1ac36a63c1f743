"""A transactional copy that decodes nothing: the most that Python and confluent-kafka can do."""

import os

from confluent_kafka import Consumer, Producer

BROKER, INPUT, OUTPUT = (os.environ[f"PEER_{name}"] for name in ("BROKER", "INPUT", "OUTPUT"))
kafka = {"bootstrap.servers": BROKER, "socket.nagle.disable": True}
reading = {"auto.offset.reset": "earliest", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
consumer = Consumer(kafka | reading | {"group.id": OUTPUT, "fetch.wait.max.ms": 20})
producer = Producer(kafka | {"transactional.id": OUTPUT, "retry.backoff.ms": 10})
producer.init_transactions(30)
producer.list_topics(OUTPUT, 30)
consumer.subscribe([INPUT])
while True:
    if (first := consumer.poll(1)) is None:
        continue
    producer.begin_transaction()
    for message in (first, *consumer.consume(50_000, 0)):
        producer.produce(OUTPUT, message.value(), message.key(), message.partition())
    producer.send_offsets_to_transaction(consumer.position(consumer.assignment()), consumer.consumer_group_metadata())
    producer.commit_transaction()
