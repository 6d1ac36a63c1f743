"""Python destinations of the benchmarks."""

import time

BYTES_PER_CPU_SECOND = 25e6


def nothing(batch):
    return {item.id: None for item in batch.items}


def burn(size):
    """Holds the interpreter, as parsing in Python would."""
    until = time.thread_time() + size / BYTES_PER_CPU_SECOND
    while time.thread_time() < until:
        sum(range(200))


def process(batch):
    for item in batch.items:
        burn(len(item.payload["text"]))
    return nothing(batch)
