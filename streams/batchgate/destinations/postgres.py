"""Upserts items, and the rows of stored files, into one PostgreSQL table."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import asyncpg
from msgspec import Raw, Struct, json
from xxhash import xxh3_64_intdigest

from batchgate.core.entry import Entry
from batchgate.core.replies import Answered, Failed, Lost, Reply, Retry, Unavailable, Unknown
from batchgate.core.traits import Traits
from batchgate.core.work import Batch
from batchgate.destinations.postgres_errors import PROBLEMS, row_fault, setback
from batchgate.destinations.postgres_sql import DESCRIBE, OFFSET_BITS, Column, TableMismatch, Upsert
from batchgate.destinations.protocol import Destination
from batchgate.destinations.segments.cutting import Label
from batchgate.destinations.segments.progress import SegmentBatch
from batchgate.destinations.stored import ROWS_REFUSED
from batchgate.topology.postgres import PostgresSettings

if TYPE_CHECKING:
    from asyncpg.pool import PoolConnectionProxy

type Connection = PoolConnectionProxy[asyncpg.Record]

_STATEMENT_BYTES = 2**20
"""Of a file's rows. A statement of this size sorts within the server's default memory, and holds its locks briefly."""
_QUOTED_REFUSALS = 3
_WRITTEN, _NOT_WRITTEN = Raw(b'{"written":true}'), Raw(b'{"written":false}')


class _Rows(Struct):
    rows: list[Raw]


class PostgresDestination(Destination):
    traits = Traits(item_bytes=40, has_health_check=True)

    def __init__(self, settings: PostgresSettings) -> None:
        self._settings = settings
        self._pool: asyncpg.Pool[asyncpg.Record] | None = None
        self._upsert: Upsert | None = None

    async def send(self, batch: Batch) -> Reply:
        call = None
        try:
            async with self._connection() as connection:
                call = _Call(self._settings, self._upsert or await self._describe(connection), connection, batch)
                await call.run()
        except PROBLEMS as problem:
            self._upsert = None
            reply = setback(problem, sent=bool(call and call.under_way))
            return call.interrupted(reply) if call else reply
        return Answered(call.verdicts)

    async def check_health(self) -> Reply:
        try:
            async with self._connection() as connection:
                await self._describe(connection)
        except PROBLEMS as problem:
            return setback(problem, sent=False)
        return Answered({})

    async def close(self) -> None:
        if self._pool is not None:
            self._pool.terminate()
            self._pool = None

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[Connection]:
        settings = self._settings
        if self._pool is None:
            self._pool = asyncpg.create_pool(
                settings.url,
                min_size=0,
                max_size=settings.concurrency,
                # A connection that never opens must end as an outage, before the call's own timeout makes it a doubt.
                timeout=min(10.0, settings.timeout / 2),
                server_settings={"application_name": "batchgate", "DateStyle": f"ISO, {settings.date_order}"},
                reset=_keep_session,
            )
        pool = self._pool
        await pool
        try:
            connection = await pool.acquire()
        except ValueError:
            # The parser's own message can quote a part of the password.
            raise TableMismatch("`url` is not a valid connection string. Percent-encode its password.") from None
        try:
            yield connection
        finally:
            await pool.release(connection, timeout=5)

    async def _describe(self, connection: Connection) -> Upsert:
        described = [Column(**row) for row in await connection.fetch(DESCRIBE, self._settings.table)]
        upsert = Upsert(self._settings, {column.name: column for column in described})
        # With no rows, any error is the operator's: a missing privilege, or a key with no unique index.
        await connection.fetch(upsert.statements["items"], None, None, None, [], [], [], [])
        self._upsert = upsert
        return upsert


async def _keep_session(_: object) -> None:
    """Calls leave nothing behind in a session, so the pool's round trip to reset it is spared."""


class _Call:
    """Each statement commits by itself. One that a row spoils is halved until that row stands alone."""

    def __init__(self, settings: PostgresSettings, upsert: Upsert, connection: Connection, batch: Batch) -> None:
        self._settings = settings
        self._upsert = upsert
        self._connection = connection
        self._batch = batch
        self._sources = set(settings.columns.values())
        self._shared = [
            value if source in self._sources else None
            for source, value in (("tenant", batch.tenant), ("class", batch.class_name), ("scope", batch.scope))
        ]
        self._log = (xxh3_64_intdigest(batch.topic_id.encode()) + batch.partition) % 2**15 << OFFSET_BITS
        self._applied = False
        self.under_way = False
        self.verdicts: dict[str, object] = {}

    async def run(self) -> None:
        labels = self._batch.labels if isinstance(self._batch, SegmentBatch) else {}
        groups: dict[str | int, list[Entry]] = {}
        for entry in sorted(self._batch.entries, key=lambda entry: entry.offset):
            item, label = entry.item, labels.get(entry.item.id)
            if reason := self._unguarded(entry):
                self.verdicts[item.id] = Failed(reason)
            elif label and label.format in ("csv", "jsonl"):
                self.verdicts[item.id] = await self._write_file(entry, label)
            else:
                groups.setdefault(item.unit or len(groups), []).append(entry)
        units = list(groups.values())

        async def write(span: range) -> None:
            await self._write_items([entry for unit in units[span.start : span.stop] for entry in unit])

        async for index, fault in self._halving(range(len(units)), write):
            self.verdicts |= {entry.item.id: Failed(fault) for entry in units[index]}

    def interrupted(self, reply: Unavailable | Lost) -> Reply:
        if not self._applied:
            return reply
        in_doubt = isinstance(reply, Lost) or isinstance(self._batch, SegmentBatch)
        rest = Unknown(reply.message) if in_doubt else Retry(reply.message)
        return Answered({entry.item.id: self.verdicts.get(entry.item.id, rest) for entry in self._batch.entries})

    def _unguarded(self, entry: Entry) -> str | None:
        settings = self._settings
        if settings.existing != "replace_older" or settings.version_column:
            return None
        needed = "position" if entry.item.version is None else "version"
        if needed in self._sources:
            return None
        has = "no" if entry.item.version is None else "a"
        return f'The item has {has} version, so a column needs the source "{needed}" to tell which row is newer.'

    async def _halving(self, span: range, write: Callable[[range], Awaitable[None]]) -> AsyncIterator[tuple[int, str]]:
        """Writes in order, and yields each place that fails alone."""
        spans = [span] if span else []
        while spans:
            span = spans.pop()
            self.under_way = True
            try:
                await write(span)
                self._applied = True
            except asyncpg.PostgresError as problem:
                if (fault := row_fault(problem, self._settings.columns)) is None:
                    raise
                if len(span) == 1:
                    yield span.start, fault
                else:
                    spans += [span[len(span) // 2 :], span[: len(span) // 2]]
            self.under_way = False

    async def _write_items(self, entries: list[Entry]) -> None:
        items = [entry.item for entry in entries]
        written = await self._connection.fetch(
            self._upsert.statements["items"],
            *self._shared,
            [item.id for item in items] if "id" in self._sources else [],
            [item.version for item in items],
            [self._log + entry.offset for entry in entries],
            [str(item.payload, "utf-8") or "null" for item in items],
        )
        self.verdicts |= {item.id: _NOT_WRITTEN for item in items}
        self.verdicts |= {items[number - 1].id: _WRITTEN for (number,) in written}

    async def _write_file(self, entry: Entry, label: Label) -> object:
        item = entry.item
        rows = (await asyncio.to_thread(json.decode, item.payload, type=_Rows)).rows
        if rows and (reason := self._misfit(label, rows[0])):
            return Failed(reason)
        statement = self._upsert.statements["csv" if label.format == "csv" else "jsonl"]
        own = (item.id if "id" in self._sources else None, item.version, self._log + entry.offset)
        written = 0

        async def write(span: range) -> None:
            nonlocal written
            array = (b"[%b]" % b",".join(rows[span.start : span.stop])).decode()
            first = label.first_row + span.start
            written += await self._connection.fetchval(statement, *self._shared, *own, array, first)

        refusals: list[str] = []
        for span in _spans(rows):
            async for index, fault in self._halving(span, write):
                row = label.first_row + index
                refusals.append(f"Row {row}: {fault}")
                if len(refusals) > self._settings.max_bad_rows:
                    stopped = f"The file stopped at row {row}, with more rows refused than `max_bad_rows`."
                    return Failed(f"{stopped} The other rows before it were applied. {refusals[0]}")
        if refusals:
            quoted = " ".join(refusals[:_QUOTED_REFUSALS])
            return Failed(f"{len(refusals)} row(s) refused in segment {label.index}. {quoted}", ROWS_REFUSED)
        return {"written": written}

    def _misfit(self, label: Label, first_row: Raw) -> str | None:
        columns = self._settings.columns
        if not any(columns[name] == "row" or columns[name].startswith("payload") for name in self._upsert.key):
            return "The file's rows would all have one key. Take a key column from the payload, or from `row`."
        if label.format == "csv":
            header = json.decode(first_row)
            fields = [source.removeprefix("payload.") for source in columns.values() if source.startswith("payload.")]
            if missing := [field for field in fields if field not in header]:
                return f"The file has no column {missing[0]!r}. Its header is: {', '.join(header)}."
        return None


def _spans(rows: Sequence[Raw]) -> Iterator[range]:
    start = size = 0
    for end, row in enumerate(rows, 1):
        size += len(row)
        if size >= _STATEMENT_BYTES or end == len(rows):
            yield range(start, end)
            start, size = end, 0
