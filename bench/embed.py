"""A real embedding model behind a server that pads each batch: `python -m bench.embed TRACE.csv...`.

Text lengths are the traces' ContextTokens, each trace scaled so that its longest fills the model's window. batchgate,
on default settings, is timed from the first publish to the last committed outcome. The baselines call the server
directly, with no broker and no guarantee, and `offline` runs inside the server's process. `with_tokenizer` is batchgate
given the model's tokenizer.json, which `offline` also sorts by.
"""

import argparse
import asyncio
import contextlib
import csv
import os
import statistics
import tempfile
import time
from functools import partial
from itertools import batched, chain
from pathlib import Path

import aiohttp
from confluent_kafka import TopicPartition
from msgspec import json

from batchgate.dev.broker import FULL_SPEED, DevBroker
from batchgate.kafka import clients
from tests.support.models import EMBEDDING_MODEL, TOOLS, model_folder, serving, tools_python
from tests.support.project import Project

WINDOW = 256
OFFLINE_BATCH_SIZES = (8, 32)
"""The faster of the two counts."""
SAME_VECTOR = 1e-4
TARGETS = {"count_only": 2.0, "offline": 0.9}
PATIENCE = 600


def trace_lengths(traces, count):
    """The first requests of each trace, taken in turns."""
    scaled = []
    for trace in traces:
        with Path(trace).open(newline="", encoding="utf-8-sig") as file:
            tokens = [int(row["ContextTokens"]) for row in csv.DictReader(file)]
        longest = max(tokens)
        scaled.append([round(each * WINDOW / longest) for each in tokens[:count]])
    return list(chain.from_iterable(zip(*scaled, strict=False)))[:count]


async def post_all(url, requests):
    """Twice as many at once as the server has cores, so that it never waits for the client."""
    connector = aiohttp.TCPConnector(limit=2 * os.process_cpu_count())
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=PATIENCE)) as session:

        async def post(request):
            async with session.post(url, data=json.encode(request), raise_for_status=True) as response:
                return json.decode(await response.read())

        return await asyncio.gather(*map(post, requests))


def post(url, **request):
    return asyncio.run(post_all(url, [request]))[0]


def offline(origin, texts, batch_size):
    reply = post(f"{origin}/offline", input=texts, batch_size=batch_size)
    return reply["seconds"], reply["vectors"]


def in_arrival_order(origin, texts, batch_size):
    started = time.perf_counter()
    requests = [{"input": batch} for batch in batched(texts, batch_size, strict=False)]
    replies = asyncio.run(post_all(f"{origin}/v1/embeddings", requests))
    return time.perf_counter() - started, [row["embedding"] for reply in replies for row in reply["data"]]


class Pipeline:
    """A topology, and a reader of its outcomes."""

    def __init__(self, project, origin):
        self._project, self._origin = project, origin
        self._published = 0
        self._reader = clients.consumer(project.topology, {"fetch.wait.max.ms": 500})
        partitions = self._reader.list_topics(project.names.outcomes, 30).topics[project.names.outcomes].partitions
        self._reader.assign([TopicPartition(project.names.outcomes, partition, 0) for partition in partitions])

    def embed(self, texts):
        """The worker runs only for its turn: even an idle one would take CPU time from the baselines."""
        self._worker = self._project.start("run")
        try:
            self._timed(texts[:50])
            post(f"{self._origin}/work")
            return self._timed(texts)
        finally:
            self._worker.stop()

    def _timed(self, texts):
        ids = [str(number) for number in range(self._published, self._published + len(texts))]
        self._published += len(texts)
        started = time.perf_counter()
        for id_, text in zip(ids, texts, strict=True):
            self._project.produce("tenant", {"id": id_, "payload": text})
        self._project.flush()
        values = []
        while len(values) < len(texts):
            if self._worker.poll() is not None or time.perf_counter() > started + PATIENCE:
                raise RuntimeError(f"The worker has stopped or stalled:\n{self._worker.output()}")
            messages = self._reader.consume(len(texts) - len(values), 0.05)
            values += [message.value() for message in messages if message.error() is None]
        seconds = time.perf_counter() - started
        vectors = {outcome["id"]: outcome["result"] for outcome in map(json.decode, values)}
        return seconds, [vectors[id_] for id_ in ids]

    def close(self):
        self._reader.close()


def largest_difference(vectors, reference):
    pairs = zip(chain.from_iterable(vectors), chain.from_iterable(reference), strict=True)
    return max(abs(ours - theirs) for ours, theirs in pairs)


def spread(values):
    return {"median": statistics.median(values), "min": min(values), "max": max(values)}


def measure(origin, pipelines, texts, repeats):
    batch_size = min(OFFLINE_BATCH_SIZES, key=lambda size: offline(origin, texts, size)[0])
    contenders = {
        "offline": lambda: offline(origin, texts, batch_size),
        **{name: partial(pipeline.embed, texts) for name, pipeline in pipelines.items()},
        "count_only": lambda: in_arrival_order(origin, texts, 32),
        "one_per_call": lambda: in_arrival_order(origin, texts, 1),
    }
    seconds = {name: [] for name in contenders}
    server_seconds = {name: [] for name in contenders}
    work, reference, difference = {}, None, 0.0
    post(f"{origin}/work")
    for _ in range(repeats):
        for name, contender in contenders.items():
            elapsed, vectors = contender()
            seconds[name].append(elapsed)
            work[name] = post(f"{origin}/work")
            server_seconds[name].append(work[name]["cpu_seconds"])
            reference = reference or vectors
            difference = max(difference, largest_difference(vectors, reference))
    ratios = {
        own: {
            baseline: spread([theirs / ours for theirs, ours in zip(times, seconds[own], strict=True)])
            for baseline, times in seconds.items()
            if baseline not in pipelines
        }
        for own in pipelines
    }
    return {
        "items": len(texts),
        "offline_batch_size": batch_size,
        "items_per_second": {name: spread([len(texts) / each for each in times]) for name, times in seconds.items()},
        "server_cpu_seconds": {name: spread(times) for name, times in server_seconds.items()},
        "calls": {name: done["calls"] for name, done in work.items()},
        "padding": {name: done["padded"] / done["tokens"] for name, done in work.items()},
        "speed_over_baseline": ratios,
        "largest_difference": difference,
        "targets_met": {
            own: difference < SAME_VECTOR and all(over[name]["median"] >= TARGETS[name] for name in TARGETS)
            for own, over in ratios.items()
        },
    }


def run(traces, *, items=1000, repeats=3, broker=None):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = broker or stack.enter_context(DevBroker(java_options=FULL_SPEED)).bootstrap
        origin = stack.enter_context(serving([tools_python(), TOOLS / "padding_server.py"], folder / "server.log"))
        texts = post(f"{origin}/texts", lengths=trace_lengths(traces, items))
        topology = f'[destination]\nkind = "embeddings"\nurl = "{origin}/v1"\nmodel = "all-MiniLM-L6-v2"'
        stack.enter_context(contextlib.redirect_stdout(None))  # Closing a project prints its workers' logs.
        tokenizer = f"\ntokenizer = '{model_folder(EMBEDDING_MODEL) / 'tokenizer.json'}'"
        projects = {
            name: stack.enter_context(contextlib.closing(Project(broker, folder, topology + more)))
            for name, more in {"batchgate": "", "with_tokenizer": tokenizer}.items()
        }
        pipelines = {name: Pipeline(each, origin) for name, each in projects.items()}
        for pipeline in pipelines.values():
            stack.callback(pipeline.close)
        figures = measure(origin, pipelines, texts, repeats)
        for project in projects.values():
            project.cli("audit")
        return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path, help="CSV files of the Azure LLM inference trace")
    parser.add_argument("--items", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--broker", help="HOST:PORT of a broker to use, in place of a throwaway one")
    print(json.format(json.encode(run(**vars(parser.parse_args())))).decode())


if __name__ == "__main__":
    main()
