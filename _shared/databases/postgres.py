"""A Postgres session, read-only unless asked otherwise, that is safe behind a pooler and on a replica."""

import contextlib
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from ..display.masking import MASK
from ..errors import Unreadable, require
from ..times import span
from .urls import PostgresAddress

APPLICATION = "agent-debug-skills"
_CONNECT_TIMEOUT = 5
# A migration waits for our transaction, and the application's queries wait for the migration.
_SNAPSHOT_SECONDS = 0.4
_PAGE = 2000
_ANSWER_GRACE = 2  # for the server to report its own statement timeout
_SETTINGS = """
SELECT set_config('statement_timeout', %s, true), set_config('lock_timeout', '5s', true),
       set_config('jit', 'off', true), set_config('DateStyle', 'ISO', true),
       set_config('IntervalStyle', 'postgres', true),
       set_config('search_path', coalesce(%s, current_setting('search_path')), true),
       set_config('TimeZone', coalesce(%s, current_setting('TimeZone')), true)"""
# An idle primary sends nothing, so an old last transaction is a lag only if more is waiting, or nothing can arrive.
_LAG = """
SELECT coalesce(extract(epoch FROM now() - pg_last_xact_replay_timestamp())::float8, 'Infinity')
    WHERE pg_is_in_recovery()
AND (pg_is_wal_replay_paused() OR pg_last_wal_receive_lsn() > pg_last_wal_replay_lsn()
    OR NOT EXISTS (TABLE pg_stat_wal_receiver))"""
_LAG_SLACK = 5
_GRANT = "as the owner: GRANT USAGE ON SCHEMA ... and SELECT ON ALL TABLES IN SCHEMA ... to this role"
_LOCKED = (
    "another session holds the table, such as a migration, a vacuum or an open transaction; try again when it is "
    "done. The locks skill shows who it is"
)
_POOLER = "a pooler such as PgBouncer is in the way; connect to Postgres directly"
_OURS = r"(schema agent_debug|\w+ (locks|lock_log|progress_log|audit\w*|staged))$"
# By SQLSTATE, and by words where that is not enough: libpq gives no SQLSTATE for a failure to connect.
_REMEDIES = (
    (
        "42501",
        _OURS,
        "as the owner of agent_debug, run that skill's setup or install again with a flag that names this role",
    ),
    ("42501", "must be owner|for database", "connect as the owner, or print the SQL for them: --print-sql"),
    ("42501", "", _GRANT),
    ("55P03|40P01", "", _LOCKED),
    ("57014", "", "narrow the question, or raise --timeout"),
    ("26000|42P05", "", _POOLER),
    ("40001", "recovery", "the replica cancelled the query; try again"),
    ("", "password|authentication|pg_hba|role .* does not exist", "check the user and password in {origin}"),
    ("", "database .* does not exist", "check the database name in {origin}"),
    ("", "unsupported startup", _POOLER),
    ("", "resolve host|translate host", "check the host in {origin}; a container's name resolves only in its network"),
    ("", "connect|server closed", "check that the server is running and reachable at the address in {origin}"),
    ("", "", "check {origin}, or name another database with --db"),
)


def identifier(*parts: str) -> str:
    """A quoted name, for a query that is run with parameters."""
    return quoted(*parts).replace("%", "%%")


def quoted(*parts: str) -> str:
    """A quoted name, for SQL that is printed or has no parameters. It holds no control character."""
    return ".".join(_in_quotes(part, '"') for part in parts)


def literal(text: str) -> str:
    return _in_quotes(text, "'")


def dollar_quoted(body: str) -> str:
    tag = next(tag for tag in (f"$body{number or ''}$" for number in range(len(body))) if tag[:-1] not in body)
    return f"{tag}{body}{tag}"


def _in_quotes(text: str, mark: str) -> str:
    text = text.replace(mark, 2 * mark)
    if text.isprintable() and "\\" not in text:
        return f"{mark}{text}{mark}"
    spelled = "".join(char if char.isprintable() and char != "\\" else f"\\+{ord(char):06X}" for char in text)
    return f"U&{mark}{spelled}{mark}"


class Postgres:
    """Nothing is set for the session, only for a transaction: behind a pooler the session is not ours.

    A read-only transaction ends by itself after a moment, as soon as no query is running in it.
    """

    def __init__(self, address: PostgresAddress, timeout: float, *, may_write: bool = False) -> None:
        self.address = address
        self.label = f"{address.shown} ({address.origin})"
        self.timeout = timeout
        self.may_write = may_write
        self.search_path: str | None = None
        self.time_zone: str | None = None
        self._in_use = threading.RLock()
        self._began = 0.0
        self._has_hung_up = False
        self.psycopg: Any = require("psycopg", "psycopg[binary]")
        with self._translated("cannot connect to"):
            patience = max(2, min(_CONNECT_TIMEOUT, round(timeout)))
            defaults = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", patience)}
            options = {**defaults, **self.psycopg.conninfo.conninfo_to_dict(address.conninfo)}
            options |= {"fallback_application_name": APPLICATION, "client_encoding": "utf8"}
            self.connection = self.psycopg.connect(**options, prepare_threshold=None)
        self.connection.is_skills_own = True  # the guard leaves it alone
        levels = self.psycopg.IsolationLevel
        self.connection.read_only = not may_write
        self.connection.isolation_level = levels.READ_COMMITTED if may_write else levels.REPEATABLE_READ

    def begin(self) -> None:
        """Start a transaction, if none is open. Call it inside `explained`."""
        if self.connection.info.transaction_status != self.psycopg.pq.TransactionStatus.IDLE:
            return
        self._began = time.monotonic()
        self.connection.execute(_SETTINGS, (f"{self.timeout * 1000:.0f}", self.search_path, self.time_zone))
        if not self.may_write:
            _after(_SNAPSHOT_SECONDS, self._release_if_old)

    def use_schema(self, schema: str) -> None:
        """For code whose SQL names no schema, such as LangGraph's."""
        self.search_path = '"' + schema.replace('"', '""') + '"'
        self.release()

    def use_time_zone(self, zone: str) -> None:
        """For timestamps that have none."""
        self.time_zone = zone
        self.release()

    @property
    def is_replica(self) -> bool:
        return bool(self.query("SELECT pg_is_in_recovery()")[0][0])

    def now(self) -> datetime:
        """By the database's clock."""
        moment: datetime = self.query("SELECT clock_timestamp()")[0][0]
        return moment

    def require_current(self) -> None:
        """For a verdict that rests on something not having happened."""
        if not self.is_replica:
            return
        with self.explained("cannot read"):
            self.begin()
            try:
                lag = self.connection.execute(_LAG).fetchall()
            except (self.psycopg.NotSupportedError, self.psycopg.ProgrammingError):  # as on Aurora
                self.release()
                raise Unreadable(
                    f"{self.address.shown} is a replica: lag unknown", "read the primary, with --db"
                ) from None
        if lag and lag[0][0] > _LAG_SLACK:
            by = "" if lag[0][0] == float("inf") else f" by up to {span(lag[0][0])}"
            raise Unreadable(f"{self.address.shown} is a replica, and is behind{by}", "read the primary, with --db")

    def release(self) -> None:
        """Let go of the snapshot and its locks, before something slow."""
        with self._in_use, contextlib.suppress(self.psycopg.Error):
            if self.connection.info.transaction_status != self.psycopg.pq.TransactionStatus.IDLE:
                with self._within_timeout():
                    self.connection.rollback()

    def query(
        self, sql: str, parameters: Sequence[Any] | Mapping[str, Any] = (), *, binary: bool = True
    ) -> list[tuple[Any, ...]]:
        """Without `binary`, a type that psycopg does not know, such as an enum, comes as text."""
        with self.explained("cannot read"):
            self.begin()
            return list(self.connection.execute(sql, parameters, binary=binary).fetchall())

    def query_by_index(self, sql: str, parameters: Sequence[Any]) -> list[tuple[Any, ...]]:
        """The planner would rather scan where it expects an early match, and for an absent value that reads it all."""
        with self.explained("cannot read"):
            self.begin()
            self.connection.execute("SET LOCAL enable_seqscan = off")
            rows = list(self.connection.execute(sql, parameters).fetchall())
            self.connection.execute("SET LOCAL enable_seqscan TO DEFAULT")
            return rows

    def execute(self, sql: str, parameters: Sequence[Any] | None = None) -> list[tuple[Any, ...]]:
        """For the subcommands that write. Nothing lasts until `commit`."""
        with self.explained("cannot write to"):
            self.begin()
            cursor = self.connection.execute(sql, parameters)
            return list(cursor.fetchall()) if cursor.description is not None else []

    def commit(self) -> None:
        with self.explained("cannot write to"):
            self.connection.commit()

    def stream(
        self, sql: str, parameters: Sequence[Any] | Mapping[str, Any] = (), most_rows: int = _PAGE
    ) -> Iterator[list[tuple[Any, ...]]]:
        """Pages of rows, for more than memory holds. They wait in a file, so the transaction does not wait for us."""
        import pickle
        import tempfile

        with tempfile.TemporaryFile() as spool:
            pages = 0
            with self._in_use, self._translated("cannot read"):
                with self._within_timeout():
                    self.begin()
                    cursor = self.connection.cursor("agent_debug_rows").execute(sql, parameters)
                while True:
                    with self._within_timeout():
                        page = cursor.fetchmany(min(most_rows, _PAGE))
                    if not page:
                        break
                    pickle.dump(page, spool)
                    pages += 1
                self.release()
                cursor.close()
            spool.seek(0)
            for _ in range(pages):
                yield pickle.load(spool)

    def close(self) -> None:
        with self._in_use:
            self.release()
            self.connection.close()

    @contextlib.contextmanager
    def explained(self, failure: str) -> Iterator[None]:
        """Around each use of the connection: its errors get a remedy, and it cannot wait for ever."""
        with self._in_use, self._translated(failure):
            with self._within_timeout():
                yield
            self._release_if_old()

    def _release_if_old(self) -> None:
        with self._in_use:
            is_old = time.monotonic() - self._began >= _SNAPSHOT_SECONDS
            if is_old and not self.may_write and not self.connection.closed:
                self.release()

    @contextlib.contextmanager
    def _within_timeout(self) -> Iterator[None]:
        """A server that has frozen, or was cut off, does not enforce its statement timeout."""
        timer = _after(self.timeout + _ANSWER_GRACE, self._hang_up)
        try:
            yield
        finally:
            timer.cancel()

    def _hang_up(self) -> None:
        self._has_hung_up = True
        with contextlib.suppress(OSError, self.psycopg.Error):
            descriptor = os.dup(self.connection.fileno())
            with socket.socket(fileno=descriptor) as line:
                line.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def _translated(self, failure: str) -> Iterator[None]:
        try:
            yield
        except self.psycopg.Error as error:
            if self._has_hung_up:
                raise Unreadable(
                    f"{failure} {self.address.shown}: the server did not answer within {self.timeout:g} s",
                    "check the server and the network to it, or raise --timeout",
                ) from None
            reason = " ".join((error.diag.message_primary or str(error).partition("\n")[0]).split())
            remedy = next(
                remedy
                for state, words, remedy in _REMEDIES
                if re.match(state, error.sqlstate or "") and re.search(words, reason)
            )
            if isinstance(error, self.psycopg.ProgrammingError) and not error.sqlstate:
                # libpq quotes the part that it could not parse, and that may be the password.
                reason = re.sub(r'".*"', f'"{MASK}"', reason)
                remedy = "correct the connection string in {origin}"
            raise Unreadable(
                f"{failure} {self.address.shown}: {reason}", remedy.format(origin=self.address.origin)
            ) from None


def _after(seconds: float, action: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
    return timer
