"""A Postgres session, read-only unless asked otherwise, that is safe behind a pooler and on a replica."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .database_urls import PostgresAddress
from .errors import Unreadable, require
from .masking import MASK
from .times import span

APPLICATION = "agent-debug-skills"
_CONNECT_TIMEOUT = 5
# An idle primary sends nothing, so an old last transaction is a lag only if more is waiting, or nothing can arrive.
_LAG = """
SELECT coalesce(extract(epoch FROM now() - pg_last_xact_replay_timestamp())::float8, 'Infinity')
    WHERE pg_is_in_recovery()
AND (pg_is_wal_replay_paused() OR pg_last_wal_receive_lsn() > pg_last_wal_replay_lsn()
    OR NOT EXISTS (TABLE pg_stat_wal_receiver))"""
_LAG_SLACK = 5
_REMEDIES = (
    (r"password|authentication|pg_hba|role .* does not exist", "check the user and password in {origin}"),
    (r"database .* does not exist", "check the database name in {origin}"),
    (
        r"(permission denied for|must be owner of) (schema agent_debug|\w+ "
        r"(locks|lock_log|progress_log|audit\w*|staged))$",
        "as the owner of agent_debug, run that skill's setup or install again with a flag that names this role",
    ),
    (r"must be owner|permission denied for database", "connect as the owner, or print the SQL for them: --print-sql"),
    (
        r"permission denied",
        "as the owner: GRANT USAGE ON SCHEMA ... and SELECT ON ALL TABLES IN SCHEMA ... to this role",
    ),
    (r"lock timeout", "another session, such as a migration, has locked the table; try again when it is done"),
    (r"statement timeout", "narrow the question, or raise --timeout"),
    (
        r"prepared statement|unsupported startup",
        "a pooler such as PgBouncer is in the way; connect to Postgres directly",
    ),
    (r"conflict with recovery", "the replica cancelled the query; try again"),
    (r"resolve host|translate host", "check the host in {origin}; a container's name resolves only in its network"),
    (r"connect|server closed", "check that the server is running and reachable at the address in {origin}"),
    (r"", "check {origin}, or name another database with --db"),
)


def identifier(*parts: str) -> str:
    """A quoted name, for a query that is run with parameters."""
    return quoted(*parts).replace("%", "%%")


def quoted(*parts: str) -> str:
    """A quoted name, for SQL that is printed or has no parameters. It holds no control character."""
    return ".".join(_in_quotes(part, '"') for part in parts)


def literal(text: str) -> str:
    return _in_quotes(text, "'")


def _in_quotes(text: str, mark: str) -> str:
    text = text.replace(mark, 2 * mark)
    if text.isprintable() and "\\" not in text:
        return f"{mark}{text}{mark}"
    spelled = "".join(char if char.isprintable() and char != "\\" else f"\\+{ord(char):06X}" for char in text)
    return f"U&{mark}{spelled}{mark}"


class Postgres:
    """Nothing is set for the session, only for a transaction: behind a pooler the session is not ours."""

    def __init__(self, address: PostgresAddress, timeout: float, *, may_write: bool = False) -> None:
        self.address = address
        self.label = f"{address.shown} ({address.origin})"
        self.timeout = timeout
        self.search_path: str | None = None
        self.psycopg: Any = require("psycopg", "psycopg[binary]")
        with self.explained("cannot connect to"):
            defaults = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", _CONNECT_TIMEOUT)}
            options = {**defaults, **self.psycopg.conninfo.conninfo_to_dict(address.conninfo)}
            options |= {"fallback_application_name": APPLICATION, "client_encoding": "utf8"}
            self.connection = self.psycopg.connect(**options, prepare_threshold=None)
        levels = self.psycopg.IsolationLevel
        self.connection.read_only = not may_write
        self.connection.isolation_level = levels.READ_COMMITTED if may_write else levels.REPEATABLE_READ

    def begin(self) -> None:
        """Start a transaction, if none is open. In a read-only one every query sees the same snapshot."""
        if self.connection.info.transaction_status == self.psycopg.pq.TransactionStatus.IDLE:
            self.connection.execute(
                "SELECT set_config('statement_timeout', %s, true), set_config('lock_timeout', '5s', true),"
                " set_config('jit', 'off', true),"
                " set_config('search_path', coalesce(%s, current_setting('search_path')), true)",
                (f"{self.timeout * 1000:.0f}", self.search_path),
            )

    def use_schema(self, schema: str) -> None:
        """For code whose SQL names no schema, such as LangGraph's."""
        self.search_path = '"' + schema.replace('"', '""') + '"'
        self.query("SELECT set_config('search_path', %s, true)", [self.search_path])

    @property
    def is_replica(self) -> bool:
        return bool(self.query("SELECT pg_is_in_recovery()")[0][0])

    def require_current(self) -> None:
        """For a verdict that rests on something not having happened."""
        if self.is_replica and (lag := self.query(_LAG)) and lag[0][0] > _LAG_SLACK:
            by = "" if lag[0][0] == float("inf") else f" by up to {span(lag[0][0])}"
            raise Unreadable(f"{self.address.shown} is a replica, and is behind{by}", "read the primary, with --db")

    def release(self) -> None:
        """Let go of the snapshot and its locks, before something slow."""
        with contextlib.suppress(self.psycopg.Error):
            self.connection.rollback()

    def query(self, sql: str, parameters: Sequence[Any] | Mapping[str, Any] = ()) -> list[tuple[Any, ...]]:
        with self.explained("cannot read"):
            self.begin()
            return list(self.connection.execute(sql, parameters, binary=True).fetchall())

    def execute(self, sql: str, parameters: Sequence[Any] | None = None) -> list[tuple[Any, ...]]:
        """For the subcommands that write. Nothing lasts until `commit`."""
        with self.explained("cannot write to"):
            self.begin()
            cursor = self.connection.execute(sql, parameters)
            return list(cursor.fetchall()) if cursor.description is not None else []

    def commit(self) -> None:
        with self.explained("cannot write to"):
            self.connection.commit()

    def stream(self, sql: str, parameters: Sequence[Any] | Mapping[str, Any] = ()) -> Iterator[tuple[Any, ...]]:
        """Rows through a cursor on the server, for more than memory holds."""
        with self.explained("cannot read"):
            self.begin()
            with self.connection.cursor("agent_debug_rows") as cursor:
                cursor.itersize = 500
                yield from cursor.execute(sql, parameters)

    def close(self) -> None:
        self.release()
        self.connection.close()

    @contextlib.contextmanager
    def explained(self, failure: str) -> Iterator[None]:
        try:
            yield
        except self.psycopg.Error as error:
            reason = " ".join((error.diag.message_primary or str(error).partition("\n")[0]).split())
            remedy = next(remedy for pattern, remedy in _REMEDIES if re.search(pattern, reason))
            if isinstance(error, self.psycopg.ProgrammingError) and not error.sqlstate:
                # libpq quotes the part that it could not parse, and that may be the password.
                reason = re.sub(r'".*"', f'"{MASK}"', reason)
                remedy = "correct the connection string in {origin}"
            raise Unreadable(
                f"{failure} {self.address.shown}: {reason}", remedy.format(origin=self.address.origin)
            ) from None
