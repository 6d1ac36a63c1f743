"""Decides when a worker collects garbage and gives memory back to the system."""

import ctypes
import gc
import platform

_INTERVAL = 300.0
_AFTER_HANDOVER = 1.0
"""By then the partition's last commit and late replies have let go of it."""
_TRIM_INTERVAL = 10.0
_LARGEST_KEPT = 3 * 2**20
"""Above a fetch's buffer, which would be slow to map anew each time."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


class Collector:
    """Entries are freed by their reference counts, and collecting as often as usual would walk them all for nothing.

    A partition that has gone is different: it is one cycle that holds its entries and its known ids. A steady worker
    frees as many objects as it makes, so the interpreter itself would never come to collect it.
    """

    def __init__(self, now: float) -> None:
        self._due, self._trim_due = now + _INTERVAL, now + _TRIM_INTERVAL

    @staticmethod
    def take_over() -> None:
        gc.freeze()
        gc.set_threshold(200_000)
        if _glibc:
            # Left alone, these rise with the largest block ever freed, and each thread then keeps twice that for good.
            _glibc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT)
            _glibc.mallopt(_M_TRIM_THRESHOLD, _LARGEST_KEPT)

    def partitions_changed(self, now: float) -> None:
        self._due = min(self._due, now + _AFTER_HANDOVER)

    def collect_if_due(self, now: float) -> None:
        if now >= self._due:
            self._due, self._trim_due = now + _INTERVAL, now
            gc.collect()
        if _glibc and now >= self._trim_due:
            self._trim_due = now + _TRIM_INTERVAL
            # glibc keeps what each thread has freed, so the process would stay at the sum of its threads' peaks.
            _glibc.malloc_trim(0)
