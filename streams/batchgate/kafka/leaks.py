"""Mends a leak in confluent-kafka."""

import ctypes
import sys


def take_topic_id(description: object) -> str:
    """`describe_topics` gives each id one reference too many, and a worker asks for ids every two seconds.

    Each lost object also pins the arena that it lies in, so the process would keep the memory of its peaks.
    """
    uuid, held_only_here = vars(description).pop("topic_id"), object()
    if sys.getrefcount(uuid) == sys.getrefcount(held_only_here) + 1:
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(uuid))
    return str(uuid)
