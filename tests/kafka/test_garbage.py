import gc
import weakref

import pytest

from batchgate.kafka.garbage import Collector
from tests.simulation.scene import Scene


@pytest.mark.parametrize(("told", "seconds"), [(True, 1), (False, 300)])
def test_a_partition_that_has_gone_is_freed_though_the_interpreter_never_collects(told, seconds):
    scene, collector = Scene('[batch]\nmax_wait = "1h"'), Collector(0)
    scene.send_many(10)
    scene.run(2)
    known_ids = weakref.ref(scene.light.engine.partitions[0].known)
    gc.disable()
    try:
        scene.light.engine.lose([0], scene.now)
        if told:
            collector.partitions_changed(0)
        collector.collect_if_due(seconds - 0.1)
        assert known_ids() is not None
        collector.collect_if_due(seconds)
        assert known_ids() is None
    finally:
        gc.enable()
