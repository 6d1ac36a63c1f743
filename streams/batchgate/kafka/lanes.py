"""Runs the heavy lane as a child of the light one, so that its CPU time, garbage and locks stay out of the way."""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from threading import Event, Lock, Thread
from typing import Any

from prometheus_client import Metric

from batchgate.kafka.shell import log
from batchgate.kafka.worker import Worker

REFUSED = 78
"""The child's exit status when it has named a fault that a restart would not mend."""


class HeavyLane:
    """The parent's side. A child that dies is started again, since the cause may be one item."""

    def __init__(self, arguments: Sequence[str], light: Worker) -> None:
        self._command = [sys.executable, "-m", "batchgate", "run", *arguments, "--lane", "heavy"]
        self._light = light
        self._stopping = Event()
        self._lock = Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._pipe: Connection[Any, Any] | None = None
        self._thread = Thread(target=self._supervise, name="heavy", daemon=True)
        self.failed = False

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._process is not None:
            self._process.terminate()

    def wait(self) -> None:
        if self._thread.is_alive():
            self._thread.join()

    def is_alive(self) -> bool:
        return self._ask("is_alive") is not False

    def is_ready(self) -> bool:
        return self._ask("is_ready") is True

    def collect(self) -> list[Metric]:
        return self._ask("collect") or []

    def _supervise(self) -> None:
        while not self._stopping.is_set():
            ours, theirs = Pipe()
            with theirs:
                command = [*self._command, "--parent", str(theirs.fileno())]
                self._process, self._pipe = subprocess.Popen(command, pass_fds=[theirs.fileno()]), ours
            if self._stopping.is_set():
                self._process.terminate()
            status = self._process.wait()
            if status == REFUSED:
                self.failed = True
                self._light.stop()
                return
            if not self._stopping.wait(1):
                log.error("heavy_lane_restarted", exit_status=status)

    def _ask(self, question: str) -> Any:
        """None if the child does not answer in time, as when it is starting or a handler holds its interpreter."""
        with self._lock, suppress(OSError, EOFError):
            if (pipe := self._pipe) is not None:
                token = os.urandom(8)
                pipe.send((token, question))
                while pipe.poll(0.7):
                    answered, answer = pipe.recv()
                    if answered == token:
                        return answer
        return None


def answer_parent(descriptor: int, worker: Worker) -> None:
    """The child's side. It dies with its parent, or a restart would find its name taken."""

    def serve() -> None:
        pipe: Connection[Any, Any] = Connection(descriptor)
        with suppress(OSError, EOFError):
            while True:
                token, question = pipe.recv()
                pipe.send((token, getattr(worker, question)()))
        os._exit(1)

    Thread(target=serve, name="parent", daemon=True).start()
