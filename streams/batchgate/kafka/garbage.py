"""Decides when a worker collects garbage and gives memory back to the system."""

import ctypes
import gc

_INTERVAL = 300.0
_AFTER_HANDOVER = 1.0
"""By then the partition's last commit and late replies have let go of it."""


class Collector:
    """Entries are freed by their reference counts, and collecting as often as usual would walk them all for nothing.

    A partition that has gone is different: it is one cycle that holds its entries and its known ids. A steady worker
    frees as many objects as it makes, so the interpreter itself would never come to collect it.
    """

    def __init__(self, now: float) -> None:
        self._due = now + _INTERVAL

    @staticmethod
    def take_over() -> None:
        gc.freeze()
        gc.set_threshold(200_000)

    def partitions_changed(self, now: float) -> None:
        self._due = min(self._due, now + _AFTER_HANDOVER)

    def collect_if_due(self, now: float) -> None:
        if now >= self._due:
            self._due = now + _INTERVAL
            gc.collect()
            # glibc keeps what each thread has freed, so the process would stay at the sum of its threads' peaks.
            if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
                trim(0)
