"""Who is to blame for a failed statement, and what it may have done."""

from collections.abc import Container

import asyncpg

from batchgate.core.replies import Lost, Unavailable
from batchgate.destinations.postgres_sql import FOREIGN_ROW, TableMismatch

PROBLEMS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError, TableMismatch)

_ROW_STATES = ("21", "22", "23", "44", "54", "P0", "42601")
"""The last is a syntax error. The statement has run before with no rows, so it lies in a value, such as a tsvector."""
_PASSING_STATES = ("08", "53", "55P03", "57", "58", "40", "25006")
_UNKNOWN_STATES = ("08", "40003", "57P")
"""The connection ended, perhaps after the commit."""


def row_fault(problem: Exception, filled: Container[str]) -> str | None:
    """Why the server refused a row, or nothing if no row is to blame."""
    state = _state(problem)
    # A required column that the topology never fills would fail every row alike.
    unfilled = isinstance(problem, asyncpg.NotNullViolationError) and problem.column_name not in filled
    if unfilled or not state.startswith(_ROW_STATES):
        return None
    if FOREIGN_ROW in str(problem):
        return FOREIGN_ROW
    if state == "22P05" or "0x00" in _headline(problem):
        return f"PostgreSQL cannot store this text, which holds U+0000 or a character outside its encoding ({state})."
    return f"PostgreSQL refused the row: {_headline(problem)} ({state})"


def setback(problem: Exception, *, sent: bool) -> Unavailable | Lost:
    """`sent` says that a statement with rows was under way."""
    state = _state(problem)
    message = f"PostgreSQL: {_headline(problem)}"
    if isinstance(problem, TableMismatch | asyncpg.ClientConfigurationError):
        return Unavailable(message, "operator")
    if not state or state.startswith(_UNKNOWN_STATES):
        return Lost(message) if sent else Unavailable(message)
    return Unavailable(f"{message} ({state})", "outage" if state.startswith(_PASSING_STATES) else "operator")


def _state(problem: Exception) -> str:
    return getattr(problem, "sqlstate", None) or ""


def _headline(problem: Exception) -> str:
    """The lines that follow quote whole rows, perhaps another tenant's."""
    return str(problem).partition("\n")[0][:300] or type(problem).__name__
