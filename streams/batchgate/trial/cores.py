"""Spreads independent simulations over the machine's cores."""

import gc
import os
import signal
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import parent_process
from threading import Thread

from batchgate.errors import BatchgateError
from batchgate.trial.run import Trial

_WORTH_A_PROCESS = 10_000
_MOST_ITEMS_AT_ONCE = 1_000_000
"""A simulation holds all its items and outcomes in memory."""


def on_all_cores[T](judge: Callable[[Trial], T], trials: Sequence[Trial]) -> Generator[T]:
    """The results come in order."""
    sizes = [len(trial.arrivals) for trial in trials]
    processes = min(os.process_cpu_count() or 1, len(trials), _MOST_ITEMS_AT_ONCE // max(sizes))
    if processes < 2 or sum(sizes) < _WORTH_A_PROCESS:
        yield from map(judge, trials)
        return
    pool = ProcessPoolExecutor(processes, initializer=_prepare)
    try:
        yield from pool.map(judge, trials)
    except BrokenProcessPool:
        raise BatchgateError("A simulation was killed, perhaps for its memory. Try a lower --limit.") from None
    finally:
        pool.kill_workers()


def collect_rarely() -> None:
    """A simulation keeps nearly all that it makes, so the usual collections would walk it again and again."""
    gc.freeze()
    gc.set_threshold(100_000, 2, 2)


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    collect_rarely()
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := parent_process():
        parent.join()
        os._exit(1)
