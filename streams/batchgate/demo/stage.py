"""Starts everything that the demo needs, plays its story, and takes it all down again."""

import importlib.util
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory

from batchgate.client import Client
from batchgate.demo.cluster import running_cluster
from batchgate.demo.destination import SampleDestination
from batchgate.demo.traffic import Traffic
from batchgate.demo.view import Frame, screen, totals
from batchgate.demo.watch import Watcher
from batchgate.dev.ports import free_port
from batchgate.dev.process import Child
from batchgate.errors import BatchgateError
from batchgate.kafka import reading
from batchgate.topology.load import load_topology
from batchgate.topology.names import Names

_SLOWDOWN = 8
_SECONDS_PER_FRAME = 0.4
_PATIENCE = 120
_ACTS = (
    (0.3, 1, "Five tenants share one destination. Heavy items take a lane of their own."),
    (0.6, _SLOWDOWN, f"The destination is {_SLOWDOWN} times slower. The worker backs off."),
    (1.0, 1, "The destination has recovered. The worker catches up."),
)
"""The share of the time at which each ends, the destination's slowdown, and what is said of it."""


class Stage:
    """Whatever it starts ends with `running`."""

    def __init__(self, running: ExitStack, say: Callable[[str], None]) -> None:
        self._running = running
        self._say = say
        self._folder = Path(running.enter_context(TemporaryDirectory(prefix="batchgate-demo-")))
        cluster = running.enter_context(running_cluster(say))
        self._destination = running.enter_context(SampleDestination())

        self.path = self._folder / "demo.toml"
        template = Template(files("batchgate.demo").joinpath("topology.toml").read_text())
        self.path.write_text(template.substitute(broker=cluster.bootstrap, destination=self._destination.url))
        self.topology = load_topology(self.path)
        cluster.create_topics(self.topology)

        self._worker, port = self._start("run")
        say(f"Topology  {self.path}")
        say(f"Metrics   http://127.0.0.1:{port}/metrics")
        # Faust's client cannot read the in-process cluster's transaction markers.
        if cluster.mock is None and importlib.util.find_spec("faust"):
            say(f"Ledger    http://127.0.0.1:{self._start('ledger')[1]}/")
        consumer = running.enter_context(reading.reader(self.topology))
        self._watcher = Watcher(consumer, Names.of(self.topology).batches, self.topology.source.partitions, port)
        self._client = running.enter_context(Client(self.topology))
        self._traffic = Traffic(self._client)

    def play(self, seconds: float) -> None:
        give_up = time.monotonic() + _PATIENCE
        while not self._watcher.worker_is_ready():
            self._pass_a_moment(give_up, "The worker did not become ready")
        figures, sent = self._watcher.figures, self._traffic.sent
        started = next_frame = time.monotonic()
        with screen() as show:

            def draw(story: str) -> None:
                nonlocal next_frame
                self._watcher.sample()
                show(Frame(time.monotonic() - started, story, sent, figures))
                next_frame = time.monotonic() + _SECONDS_PER_FRAME

            for end, slowdown, story in _ACTS:
                self._destination.slowdown = slowdown
                while (elapsed := time.monotonic() - started) < end * seconds:
                    self._traffic.send_due(elapsed)
                    self._pass_a_moment()
                    if time.monotonic() >= next_frame:
                        draw(story)
            self._traffic.send_due(seconds)
            self._client.flush()
            give_up = time.monotonic() + _PATIENCE
            while figures.finished < sent.total():
                self._pass_a_moment(give_up, "Some items got no outcome")
                if time.monotonic() >= next_frame:
                    draw("The traffic has ended. The last calls finish.")
            draw("Every item has its outcome.")
        received = self._destination.received
        for line in totals(figures):
            self._say(line)
        self._say(f"The destination received {len(received):,} items, with {received.total() - len(received)} repeats.")

    def _start(self, command: str) -> tuple[Child, int]:
        port = free_port()
        arguments = ("-m", "batchgate", command, self.path, "--http", f"127.0.0.1:{port}")
        environment = os.environ | {"TMPDIR": str(self._folder)}
        process = Child([sys.executable, *arguments], self._folder / f"{command}.log", environment, self._folder)
        # Its broker's data is about to be deleted, so a clean stop would save nothing.
        self._running.callback(process.stop, patience=0)
        return process, port

    def _pass_a_moment(self, give_up: float = float("inf"), problem: str = "") -> None:
        self._watcher.read_events(0.02)
        if self._worker.poll() is not None:
            problem = "The worker stopped"
        elif time.monotonic() < give_up:
            return
        raise BatchgateError(f"{problem}. Its log ends with:\n{self._worker.output()[-3000:]}")
