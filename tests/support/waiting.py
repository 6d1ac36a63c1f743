"""Tests wait for conditions, never for a length of time."""

import time

from batchgate.dev.ports import free_port

__all__ = ["free_port", "wait_until"]


def wait_until(condition, what, timeout=90):
    """Returns the condition's first true value."""
    give_up = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        assert time.monotonic() < give_up, f"Waited {timeout} s for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return value
