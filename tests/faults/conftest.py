import contextlib

import pytest

from tests.faults.rig import Rig

_LONG_SESSION = {"session.timeout.ms": 150_000, "heartbeat.interval.ms": 200}
"""No worker may lose its partitions just because the machine is busy."""


@pytest.fixture
def make_rig(broker, tmp_path):
    with contextlib.ExitStack() as rigs:

        def make(tables="", broker=broker, kafka=None, **options):
            # The newer group protocol leaves the session to the broker.
            session = {} if "group.protocol" in (kafka or {}) else _LONG_SESSION
            rig = Rig(broker, tmp_path, tables, kafka=session | (kafka or {}), **options)
            return rigs.enter_context(contextlib.closing(rig))

        yield make
