"""This instance's copy of all the ledger's rows. It is a temporary SQLite file, so memory does not follow tenants."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import json

from batchgate.ledger.rows import COUNTERS, Row, decode_key, decode_row

_SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
PRAGMA cache_size = -32000;
PRAGMA journal_size_limit = 64000000;
CREATE TABLE rows (id INTEGER PRIMARY KEY, key BLOB UNIQUE, last_offset INTEGER, value BLOB);
CREATE TABLE windows (
    everyone, width, start, tenant, row_id, class, errors, {", ".join(COUNTERS)},
    PRIMARY KEY (everyone, width, start, tenant, row_id)
) WITHOUT ROWID;
CREATE INDEX by_tenant ON windows (everyone, width, tenant);
"""
_PUT_WINDOW = f"REPLACE INTO windows VALUES ({', '.join('?' * (7 + len(COUNTERS)))})"
_DROP_WINDOW = "DELETE FROM windows WHERE everyone = ? AND width = ? AND start = ? AND tenant = ? AND row_id = ?"


class Book:
    """Holds only what has been read from the ledger's topic. `value` and `offset` belong to the creating thread."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "ledger.sqlite"
        self._writer = sqlite3.connect(self._path, check_same_thread=False)
        self._writer.executescript(_SCHEMA)
        self._writing = threading.Lock()
        self._lookups = sqlite3.connect(self._path)
        self.positions: dict[int, int] = {}
        """For each partition of the ledger's topic, the last offset up to which it has been applied."""

    def close(self) -> None:
        self._lookups.close()
        self._writer.close()

    def value(self, key: bytes) -> bytes | None:
        found = self._lookups.execute("SELECT value FROM rows WHERE key = ?", (key,)).fetchone()
        return found[0] if found else None

    def offset(self, key: bytes) -> int:
        found = self._lookups.execute("SELECT last_offset FROM rows WHERE key = ?", (key,)).fetchone()
        return found[0] if found else -1

    @contextmanager
    def snapshot(self) -> Iterator[sqlite3.Connection]:
        """All queries on it see one state."""
        with closing(sqlite3.connect(self._path, check_same_thread=False)) as connection:
            connection.execute("BEGIN")
            yield connection

    def apply(self, records: Iterable[tuple[bytes, bytes]]) -> dict[bytes, bytes | None]:
        """Keeps the newest copy of each row. Returns each key with that copy if its last record was an older one."""
        newer: dict[bytes, bytes | None] = {}
        with self._writing, self._writer as writer:
            for key, value in records:
                row = decode_row(value)
                found = writer.execute("SELECT id, last_offset, value FROM rows WHERE key = ?", (key,)).fetchone()
                newer[key] = found[2] if found and found[1] > row.offset else None
                if found is None:
                    added = writer.execute("INSERT INTO rows VALUES (NULL, ?, ?, ?)", (key, row.offset, value))
                    self._spread(added.lastrowid, key, Row(), row)
                elif found[1] < row.offset:
                    change = (row.offset, value, found[0])
                    writer.execute("UPDATE rows SET last_offset = ?, value = ? WHERE id = ?", change)
                    self._spread(found[0], key, decode_row(found[2]), row)
        return newer

    def _spread(self, row_id: int | None, stored_key: bytes, old: Row, new: Row) -> None:
        key = decode_key(stored_key)
        everyone, tenant = int(key.tenant is None), key.tenant or ""
        for place in old.windows.keys() - new.windows.keys():
            self._writer.execute(_DROP_WINDOW, (everyone, *place, tenant, row_id))
        for place, window in new.windows.items():
            if window != old.windows.get(place):
                errors = json.encode(window.errors).decode() if window.errors else None
                head = (everyone, *place, tenant, row_id, key.class_name, errors)
                self._writer.execute(_PUT_WINDOW, (*head, *window.counts))
