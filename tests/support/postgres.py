"""A real PostgreSQL server, from the system's packages."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import asyncpg
import pytest

from batchgate.dev.process import Child
from tests.support.programs import debian_program
from tests.support.waiting import free_port, wait_until

PASSWORD = "only-for-tests"


def _find_initdb():
    return shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)


class Postgres:
    def __init__(self):
        self._bin = Path(debian_program(_find_initdb, "postgresql")).resolve().parent
        # The server refuses to run as root, and pytest's own folders are closed to other users.
        self._folder = Path(tempfile.mkdtemp(prefix="batchgate-postgres-"))
        self._as_user = []
        (self._folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            shutil.chown(self._folder, "nobody")
            self._as_user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        self.port = free_port()
        self.url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/postgres?sslmode=disable"
        options = ["-D", "data", "-U", "tester", "-A", "password", "--pwfile", "password", "-E", "UTF8", "--locale=C"]
        command = [*self._as_user, self._bin / "initdb", *options, "--no-sync"]
        subprocess.run(command, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)
        self.start()

    def start(self):
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", "log_min_messages=fatal"]
        command = [*self._as_user, self._bin / "postgres", "-D", "data", "-p", str(self.port)]
        self._process = Child([*command, *(f"--{each}" for each in settings)], self._folder / "log", cwd=self._folder)
        wait_until(self._answers, "PostgreSQL to start")

    def _answers(self):
        assert self._process.poll() is None, self._process.output()
        with contextlib.suppress(OSError, asyncpg.PostgresError):
            return self.query("SELECT 1")

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.stop()

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def query(self, sql, *arguments):
        async def run():
            connection = await asyncpg.connect(self.url)
            try:
                return [tuple(row) for row in await connection.fetch(sql, *arguments)]
            finally:
                await connection.close()

        return asyncio.run(run())

    def table(self, definition):
        """Creates a table with a name of its own, and returns the name."""
        name = f"t{uuid.uuid4().hex[:12]}"
        self.query(f"CREATE TABLE {name} ({definition})")
        return name


@pytest.fixture(scope="session")
def postgres():
    with contextlib.closing(Postgres()) as server:
        yield server
