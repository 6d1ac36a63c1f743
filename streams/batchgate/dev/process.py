"""Child processes that never outlive their parent."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path


def interrupt_on_termination() -> None:
    """Makes SIGTERM and a closed terminal unwind as Ctrl-C does, so that `with` blocks clean up."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


class Watchdog:
    """Runs a shell command if this process ends, even by SIGKILL, before `dismiss` is called."""

    def __init__(self, command: str, argument: str) -> None:
        # The pipe closes when this process dies. A session of its own keeps Ctrl-C from the shell.
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", f"read -r _; {command}", "watchdog", argument],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            start_new_session=True,
        )

    def dismiss(self) -> None:
        self._shell.kill()
        self._shell.communicate()


class Child(subprocess.Popen[bytes]):
    """Leads a process group of its own, and appends its output to `log`."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None, cwd: Path | None = None
    ) -> None:
        self.log = log
        with log.open("ab") as output:
            super().__init__(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=env,
                cwd=cwd,
                start_new_session=True,
            )
        self._watchdog: Watchdog | None = Watchdog('kill -s KILL -- "-$1"', str(self.pid))

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def signal_group(self, number: signal.Signals) -> None:
        """Signals the process and everything that it has started."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def stop(self, patience: float = 90) -> int:
        """Sends SIGTERM, kills the whole group after `patience` seconds, and returns the exit status."""
        if self._watchdog is not None:
            if patience:
                self.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.wait(patience)
            self.signal_group(signal.SIGKILL)
            self._watchdog.dismiss()
            self._watchdog = None
        return self.wait()
