"""How a statement of the backend's is kept read-only, whatever the driver.

Each one runs in a transaction that was made read-only just before. Nothing is set for the session: behind a pooler
that would drop the setting, or pass it on to the application.
"""

import contextlib
import re
from collections.abc import Iterator

from .state import Stopped, guard

BEGIN, ASK, END = "BEGIN READ ONLY", "SHOW transaction_read_only", "COMMIT"
_READ_ONLY_STATE = "25006"
_START = r"(?:\s|--[^\n]*\n|/\*.*?\*/)*+"
_BEGINS = re.compile(rf"{_START}(BEGIN|START)\b", re.IGNORECASE | re.DOTALL)
# Several statements in one text, of which one ends the transaction or lifts its mode before another.
_ESCAPES = re.compile(
    rf"((^|;){_START}(COMMIT|END|ROLLBACK|ABORT|PREPARE\s+TRANSACTION)|\bREAD{_START}WRITE|transaction_read_only)"
    r"\b[^;]*;\s*[^\s;]",
    re.IGNORECASE | re.DOTALL,
)


def commands_before(statement: str, *, is_in_transaction: bool) -> list[str]:
    if _ESCAPES.search(statement):
        raise guard.stop(f"SQL that leaves the read-only transaction: {' '.join(statement.split())[:80]}")
    limit = f"SET LOCAL statement_timeout = {guard.timeout * 1000:.0f}"
    return ["SET TRANSACTION READ ONLY" if is_in_transaction else BEGIN, limit]


def begins_transaction(statement: str) -> bool:
    """Then the backend means to end it itself."""
    return bool(_BEGINS.match(statement))


@contextlib.contextmanager
def noting_refusals() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if _READ_ONLY_STATE in (getattr(error, "sqlstate", None), getattr(error, "pgcode", None)):
            guard.stop(f"write to Postgres ({str(error).splitlines()[0]})")
        raise


def refuse(reason: str) -> Stopped:
    return guard.stop(
        f"a Postgres connection that cannot be made read-only ({reason})",
        "; connect with psycopg, psycopg2 or asyncpg, directly or through a pooler in session or transaction mode",
    )
