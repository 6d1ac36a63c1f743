"""The keys of a `postgres` destination."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from batchgate.topology.destinations import DestinationSettings

ITEM_SOURCES = ("tenant", "id", "version", "class", "scope", "position", "row")
_PAYLOAD_SOURCE = re.compile(r"payload(\.[^\0]+)?")


class PostgresSettings(DestinationSettings, frozen=True, kw_only=True):
    url: str
    """The connection string, as in `postgresql://user:password@host/database?sslmode=verify-full`."""
    table: str
    """The table to write, as SQL would name it. It must exist."""
    columns: Annotated[dict[str, str], Meta(min_length=1)]
    """Each column's source: `payload`, `payload.A.B`, `tenant`, `id`, `version`, `position` and so on."""
    key: tuple[str, ...] = ()
    """The columns of a unique index, which identify a row. By default, the primary key."""
    existing: Literal["replace_older", "keep", "replace"] = "replace_older"
    """What becomes of a row that has the key already. With `replace`, a late call can undo a newer one."""
    version_column: str | None = None
    """The column that says which row is newer. By default, the one whose source is `version`."""
    date_order: Literal["YMD", "DMY", "MDY"] = "YMD"
    """How a date such as 01/02/2027 is read. With `YMD` it is refused."""
    max_bad_rows: Annotated[int, Meta(ge=0, le=100_000)] = 100
    """A stored file stops once more rows than this have been refused in one segment."""
    idempotent: bool = True
    """An upsert can be repeated. Turn this off if a trigger on the table cannot be."""

    def __post_init__(self) -> None:
        if not self.url.startswith(("postgresql://", "postgres://")):
            raise ValueError("`url` must start with postgresql://")
        for column, source in self.columns.items():
            if source not in ITEM_SOURCES and not _PAYLOAD_SOURCE.fullmatch(source):
                raise ValueError(
                    f"column `{column}` has the source {source!r}. Did you mean 'payload.{source}'? "
                    f"The other sources are payload, {', '.join(ITEM_SOURCES)}"
                )
        for column in (*self.key, *filter(None, [self.version_column])):
            if column not in self.columns:
                raise ValueError(f"`{column}` is in `key` or `version_column`, so it must be in `columns` too")
        if self.existing == "replace_older" and not (self.versioned_by or self.column_of("position")):
            raise ValueError(
                'to keep an old row from replacing a newer one, give a bigint column the source "position" or '
                '"version", or name a `version_column`. Or set `existing` to "keep" or "replace"'
            )

    def column_of(self, source: str) -> str | None:
        return next((column for column, each in self.columns.items() if each == source), None)

    @property
    def versioned_by(self) -> str | None:
        return self.version_column or self.column_of("version")
