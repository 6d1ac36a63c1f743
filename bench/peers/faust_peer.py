"""Faust: at least once, and batches that mix tenants."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

import faust
import work

app = faust.App(
    work.OUTPUT,
    broker=f"kafka://{work.BROKER}",
    web_enabled=False,
    topic_allow_declare=False,
    topic_disable_leader=True,
    stream_buffer_maxsize=32_768,
    stream_recovery_delay=0,
    producer_linger=0.02,
    producer_max_batch_size=1_000_000,
    key_serializer="raw",
    value_serializer="raw",
)
threads = ThreadPoolExecutor(work.SLOTS)


@app.agent(app.topic(work.INPUT), concurrency=work.SLOTS if work.PORT else 1)
async def process(stream):
    async for values in stream.take(work.BATCH, within=0.05 if not work.PORT else 1):
        items = [work.decode(value) for value in values]
        if work.PORT:
            outcomes = await asyncio.get_running_loop().run_in_executor(threads, work.handle, "all", items)
        else:
            outcomes = work.handle("all", items)
        for outcome in outcomes:
            # The producer itself is far quicker than a topic's `send`.
            await app.producer.send(work.OUTPUT, b"all", work.encode(outcome), None, None, None)


sys.argv[1:] = ["worker", "--loglevel", "warn"]
app.main()
