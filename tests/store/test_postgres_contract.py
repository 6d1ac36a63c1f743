import contextlib
import socket
import threading

import pytest

from tests.destinations.contract import DestinationContract
from tests.support.calls import Caller, item


class Relay:
    """Passes bytes between the destination and the server, and can cut the line in place of a statement's result."""

    def __init__(self, port):
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.cutting = False
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError), self._listener:
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection(self._target)
                for pair in ((client, server), (server, client)):
                    threading.Thread(target=self._pump, args=pair, daemon=True).start()

    def _pump(self, source, sink):
        with contextlib.suppress(OSError), source:
            # The server reports "SELECT 2" for the two rows, and sends that only once it has committed.
            while (data := source.recv(65_536)) and not (self.cutting and b"SELECT 2\0" in data):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)


class Subject:
    def __init__(self, postgres, relay):
        self._postgres, self._relay = postgres, relay
        self._table = postgres.table("id text PRIMARY KEY, position bigint, amount int, code text UNIQUE")
        postgres.query(f"CREATE ROLE {self._table} LOGIN PASSWORD 'only-for-tests'")
        postgres.query(f"GRANT SELECT, INSERT, UPDATE ON {self._table} TO {self._table}")
        self.caller = Caller(
            {
                "kind": "postgres",
                "url": f"postgresql://{self._table}:only-for-tests@127.0.0.1:{relay.port}/postgres?sslmode=disable",
                "table": self._table,
                "columns": {"id": "id", "position": "position", "amount": "payload.amount", "code": "payload.code"},
            }
        )

    def good(self, id_):
        return item(id_, {"amount": 1})

    def bad(self, id_):
        return item(id_, {"amount": "many"})

    def oversized(self, id_):
        """Too large for an index entry, even compressed."""
        return item(id_, {"code": f"{7**20_000:x}"})

    def applied(self):
        return {id_ for (id_,) in self._postgres.query(f"SELECT id FROM {self._table}")}

    @contextlib.contextmanager
    def losing_confirmation(self):
        self._relay.cutting = True
        yield
        self._relay.cutting = False

    @contextlib.contextmanager
    def overloaded(self):
        self._postgres.query(f"ALTER ROLE {self._table} CONNECTION LIMIT 0")
        yield
        self._postgres.query(f"ALTER ROLE {self._table} CONNECTION LIMIT -1")


class TestPostgresContract(DestinationContract):
    @pytest.fixture
    def subject(self, postgres):
        with contextlib.closing(Relay(postgres.port)) as relay:
            subject = Subject(postgres, relay)
            with subject.caller:
                yield subject
