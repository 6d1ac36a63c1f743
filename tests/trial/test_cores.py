import os

from batchgate.trial import cores
from batchgate.trial.report import simulate
from batchgate.trial.run import Trial
from batchgate.trial.traffic import Arrival, Traffic
from tests.simulation.scene import item, topology_of


def test_a_report_is_the_same_on_one_core_and_on_several(monkeypatch):
    arrivals = [Arrival(n / 100, f"t{n % 3}", item(str(n), priority=n % 4), 50) for n in range(60)]
    trial, traffic = Trial(topology=topology_of(""), arrivals=arrivals), Traffic("test", arrivals, [])
    monkeypatch.setattr(cores, "_WORTH_A_PROCESS", 0)
    reports = []
    for count in (1, 2):
        monkeypatch.setattr(os, "process_cpu_count", lambda count=count: count)
        reports.append(simulate(trial, traffic, lambda *_: None, matrix=True))
    assert len(reports[0].matrix) == 14
    assert reports[0] == reports[1]
