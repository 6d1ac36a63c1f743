"""Python destinations of the benchmarks."""

import time

from batchgate import Failed

BYTES_PER_CPU_SECOND = 25e6


def nothing(batch):
    return {item.id: None for item in batch.items}


async def nothing_async(batch):
    return nothing(batch)


def fail_a_tenth(batch):
    return {item.id: Failed("It ends in 0.") if item.id.endswith("0") else None for item in batch.items}


def burn(size):
    """Holds the interpreter, as parsing in Python would."""
    until = time.thread_time() + size / BYTES_PER_CPU_SECOND
    while time.thread_time() < until:
        sum(range(200))


def process(batch):
    for item in batch.items:
        burn(len(item.payload["text"]))
    return nothing(batch)
