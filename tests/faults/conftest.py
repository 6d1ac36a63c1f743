import contextlib

import pytest

from tests.faults.rig import Rig

_LONG_SESSION = {"session.timeout.ms": 150_000, "heartbeat.interval.ms": 200}
"""No worker may lose its partitions just because the machine is busy."""


@pytest.fixture
def make_rig(broker, tmp_path):
    with contextlib.ExitStack() as rigs:

        def make(tables="", broker=broker, kafka=None, **options):
            rig = Rig(broker, tmp_path, tables, kafka=_LONG_SESSION | (kafka or {}), **options)
            return rigs.enter_context(contextlib.closing(rig))

        yield make
