"""Sums of the ledger's windows, as the API gives them."""

import csv
import io
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from sqlite3 import Connection
from typing import Any, Literal, NamedTuple

from batchgate.ledger.rows import CALL_RESULTS, CLOSE_REASONS, COUNTERS, STATUSES, WAIT_BOUNDS

type Order = Literal["outcomes", "cost", "weight", "problems", "call_seconds"]
type Figures = dict[str, Any]

PROBLEM_STATUSES = ("failed", "uncertain", "rejected", "skipped")
MAX_LISTED = 1000
_EXPORT_CHUNK = 2000
_DIGITS = 9

_SUMS = ", ".join(f"total({name})" for name in COUNTERS)
_ORDERS = {"outcomes": " + ".join(STATUSES), "problems": " + ".join(PROBLEM_STATUSES)}
_GROUPS = {
    "statuses": ("", STATUSES),
    "close_reasons": ("closed_", CLOSE_REASONS),
    "call_results": ("calls_", CALL_RESULTS),
    "waits": ("waited_", tuple(WAIT_BOUNDS)),
}
_EXPORTED = ("weight", "cost", "cost_per_valid_item", "deadlines_met", "deadlines_missed", "calls", "output_tokens")


class Selection(NamedTuple):
    width: int
    start: int
    end: int
    """Windows of this width that start in the range, its end left out."""
    tenant: str | None = None
    class_name: str | None = None

    def source(self, *, by_tenant: bool = False, joined: str = "") -> tuple[str, dict[str, object]]:
        everyone = int(self.tenant is None and not by_tenant)
        index = "" if self.tenant is None else "INDEXED BY by_tenant"
        text = f"FROM windows {index} {joined} WHERE everyone = {everyone} AND width = :width"
        text += " AND start >= :start AND start < :end"
        text += "" if self.tenant is None else " AND tenant = :tenant"
        return text + ("" if self.class_name is None else " AND class = :class_name"), self._asdict()


def _figures(sums: Sequence[float]) -> Figures:
    figures: Figures = {
        name: int(value) if value.is_integer() else round(value, _DIGITS)
        for name, value in zip(COUNTERS, sums, strict=True)
    }
    for group, (prefix, names) in _GROUPS.items():
        figures[group] = {name: figures.pop(prefix + name) for name in names}
    succeeded = figures["statuses"]["succeeded"]
    figures["outcomes"] = sum(figures["statuses"].values())
    figures["cost_per_valid_item"] = round(figures["cost"] / succeeded, _DIGITS + 3) if succeeded else None
    return figures


def _grouped(database: Connection, selection: Selection, column: str) -> list[tuple[Any, Figures]]:
    source, values = selection.source()
    query = f"SELECT {column}, {_SUMS} {source} GROUP BY 1 ORDER BY 1 DESC LIMIT {MAX_LISTED}"
    return [(name, _figures(sums)) for name, *sums in reversed(database.execute(query, values).fetchall())]


def _total(database: Connection, selection: Selection) -> Figures:
    source, values = selection.source()
    return _figures(database.execute(f"SELECT {_SUMS} {source}", values).fetchone())


def totals(database: Connection, selection: Selection) -> Figures:
    source, values = selection.source(joined=", json_each(errors) AS error")
    errors = f"SELECT error.key, total(error.value) {source} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {MAX_LISTED}"
    return {
        **_total(database, selection),
        "errors": {code: int(count) for code, count in database.execute(errors, values)},
        "classes": [{"class": name, **figures} for name, figures in _grouped(database, selection, "class")],
    }


def series(database: Connection, selection: Selection) -> Figures:
    windows = [{"start": start, **figures} for start, figures in _grouped(database, selection, "start")]
    return {"width": selection.width, "start": selection.start, "windows": windows}


def tenants(database: Connection, selection: Selection, order: Order, search: str, limit: int, skip: int) -> Figures:
    source, values = selection.source(by_tenant=True)
    query = f"""SELECT tenant, count(*) OVER () {source} AND instr(tenant, :search) GROUP BY tenant
        ORDER BY total({_ORDERS.get(order, order)}) DESC, tenant LIMIT :limit OFFSET :skip"""
    ranked = database.execute(query, values | {"search": search, "limit": limit, "skip": skip}).fetchall()
    listed = [{"tenant": name, **_total(database, selection._replace(tenant=name))} for name, _ in ranked]
    return {"count": ranked[0][1] if ranked else 0, "tenants": listed}


def export(database: Connection, selection: Selection, *, by_window: bool) -> Iterator[bytes]:
    """CSV in pieces. The byte-order mark makes spreadsheets read it as UTF-8."""
    source, values = selection.source(by_tenant=True)
    keys = ["start", "tenant", "class"] if by_window else ["tenant", "class"]
    found = database.execute(f"SELECT {', '.join(keys)}, {_SUMS} {source} GROUP BY {', '.join(keys)}", values)
    yield f"\ufeff{','.join([*keys, 'outcomes', *STATUSES, *_EXPORTED])}\r\n".encode()
    while chunk := found.fetchmany(_EXPORT_CHUNK):
        text = io.StringIO()
        # With every text quoted, a spreadsheet that splits at semicolons finds no new cell inside a name.
        writer = csv.writer(text, quoting=csv.QUOTE_STRINGS)
        for row in chunk:
            figures = _figures(row[len(keys) :])
            names = [_as_text(name) if isinstance(name, str) else _moment(name) for name in row[: len(keys)]]
            amounts = [figures[name] for name in _EXPORTED]
            writer.writerow([*names, figures["outcomes"], *figures["statuses"].values(), *amounts])
        yield text.getvalue().encode()


def _moment(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%MZ").removesuffix("T00:00Z")


def _as_text(name: str) -> str:
    """Keeps a spreadsheet from running a name as a formula. A leading apostrophe is doubled, so no two names merge."""
    risky = name.lstrip()[:1] in tuple("=+-@'\uff1d\uff0b\uff0d\uff20") or name[:1] in tuple("\t\r\n")
    return f"'{name}" if risky else name
