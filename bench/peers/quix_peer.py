"""Quix Streams: exactly once, a count window for each tenant, no changelog. One call at a time in a process."""

import work
from quixstreams import Application

app = Application(
    broker_address=work.BROKER,
    consumer_group=work.OUTPUT,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    # Each commit leaves deletions in RocksDB that slow the windows down.
    commit_interval=30,
    use_changelog_topics=False,
    auto_create_topics=False,
    loglevel="WARNING",
)
items = app.dataframe(app.topic(work.INPUT, key_deserializer="str", value_deserializer="bytes"))
batches = items.apply(work.decode).tumbling_count_window(work.BATCH).collect().final()
outcomes = batches.apply(lambda window, key, *_: work.handle(key, window["value"]), expand=True, metadata=True)
outcomes.apply(work.encode).to_topic(app.topic(work.OUTPUT, key_serializer="str", value_serializer="bytes"))
app.run()
