"""Facts that outlive their items and change rarely, each in a state record of its own."""

from pyroaring import BitMap64

from batchgate.records.state import StateRecord, StoppedKey, StoredState, bitmap_bytes, bitmap_from, encode_state
from batchgate.records.state import state_key as key_of


class Table[T: StateRecord]:
    """Rows by hash. Only those that have changed are written."""

    def __init__(self, kind: type[T], stored: StoredState) -> None:
        self._kind = kind
        self.rows = {int(name, 16): row for name, row in stored.named(kind).items()}
        self._changed: set[int] = set()

    def put(self, key: int, row: T) -> None:
        self.rows[key] = row
        self._changed.add(key)

    def delete(self, key: int) -> None:
        if self.rows.pop(key, None) is not None:
            self._changed.add(key)

    def clear(self) -> None:
        for key in list(self.rows):
            self.delete(key)

    def write(self, state: dict[str, bytes | None]) -> None:
        for key in self._changed:
            row = self.rows.get(key)
            state[key_of("light", self._kind, f"{key:x}")] = None if row is None else encode_state(row)
        self._changed.clear()


class StoppedKeys(Table[StoppedKey]):
    """Keeps each row's `owed` as a bitmap, and serialises it once for each transaction."""

    def __init__(self, stored: StoredState) -> None:
        super().__init__(StoppedKey, stored)
        self.owed: dict[int, BitMap64] = {key: bitmap_from(row.owed) for key, row in self.rows.items()}

    def delete(self, key: int) -> None:
        super().delete(key)
        self.owed.pop(key, None)

    def write(self, state: dict[str, bytes | None]) -> None:
        for key in self._changed:
            if key in self.rows:
                self.rows[key].owed = bitmap_bytes(self.owed[key])
        super().write(state)
