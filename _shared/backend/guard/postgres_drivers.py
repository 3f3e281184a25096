"""The Postgres drivers that may connect under the guard. Any other finds the network closed.

Their private names that we replace are all here. If one has moved, the driver cannot connect, and a test fails.

Each statement runs in a transaction that was made read-only just before. Nothing is set for the session: behind a
pooler that would drop the setting, or pass it on to the application.
"""

import contextlib
import functools
import os
import re
import threading
from collections.abc import Callable, Generator, Iterator
from typing import Any

from ...databases.postgres import APPLICATION
from .network import connecting_to_postgres
from .state import Stopped, guard

_IDLE, _FAILED = 0, 3  # libpq's transaction states
_SESSION_DEFAULT = "-c default_transaction_read_only=on"
_NO_TRANSACTION = "the server or pooler refused a read-only transaction"
_NOT_READ_ONLY = "the server says that its transaction may write"
Steps = Generator[Any, Any, Any]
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


def set_libpq_defaults() -> None:
    """A second line of defence, for a client of libpq that is not guarded here, such as a reader's psql."""
    os.environ["PGOPTIONS"] = f"{os.environ.get('PGOPTIONS', '')} {_SESSION_DEFAULT}"
    os.environ.setdefault("PGCONNECT_TIMEOUT", "5")


def _connect_by_libpq(connect: Callable[..., Any], given: dict[str, Any]) -> Any:
    """`connect` takes libpq's parameters on top of those that were `given`."""
    own = given.get("options") or os.environ.get("PGOPTIONS", "").replace(_SESSION_DEFAULT, "").strip()
    with connecting_to_postgres():
        if "options" not in given and (given.get("service") or os.environ.get("PGSERVICE")):  # it may have options
            return guard.unconfined(connect)
        if given.get("fallback_application_name") != APPLICATION:
            try:
                return guard.unconfined(connect, options=f"{own} {_SESSION_DEFAULT}")
            except Exception as error:
                if "unsupported startup parameter" not in str(error):  # a pooler's words, which have no code
                    raise
        return guard.unconfined(connect, options=own)


def guard_psycopg(psycopg: Any) -> None:
    connect, connect_async = psycopg.Connection.connect.__func__, psycopg.AsyncConnection.connect.__func__
    cursors = psycopg.Cursor.__mro__[1]
    try:
        for name in ("_execute_gen", "_executemany_gen_pipeline", "_executemany_gen_no_pipeline"):
            setattr(cursors, name, _psycopg_statement(getattr(cursors, name), ends_at_once=True))
        for name in ("_stream_send_gen", "_start_copy_gen"):
            setattr(cursors, name, _psycopg_statement(getattr(cursors, name), ends_at_once=False))
        cursors._stream_fetchone_gen = _noting(cursors._stream_fetchone_gen)
        declaring = next(kind for kind in psycopg.ServerCursor.__mro__ if "_declare_gen" in vars(kind))
        declaring._declare_gen = _psycopg_statement(declaring._declare_gen, ends_at_once=True)
        is_known = True
    except (AttributeError, StopIteration):
        is_known = False

    def guarded(real: Callable[..., Any], kind: type, conninfo: str = "", **options: Any) -> Any:
        given = psycopg.conninfo.conninfo_to_dict(conninfo) | options
        is_own = given.get("fallback_application_name") == APPLICATION
        if not is_known and not is_own:
            raise refuse(f"psycopg {psycopg.__version__} is not known to this release")
        options["prepare_threshold"] = None  # behind a pooler, a prepared statement would outlive us
        connection = _connect_by_libpq(lambda **more: real(kind, conninfo, **options | more), given)
        if not is_own:
            try:
                answer = [connection.pgconn.exec_(command.encode()) for command in (BEGIN, ASK, END)][1]
            except psycopg.Error:
                raise refuse(_NO_TRANSACTION) from None
            if not answer.ntuples or answer.get_value(0, 0) != b"on":
                connection.pgconn.finish()
                raise refuse(_NOT_READ_ONLY)
        return connection

    async def guarded_async(kind: type, /, conninfo: str = "", **options: Any) -> Any:
        import asyncio

        def real(*args: Any, **options: Any) -> Any:
            return asyncio.run(connect_async(*args, **options))  # a connection belongs to no loop until it is used

        return await asyncio.to_thread(guarded, real, kind, conninfo, **options)

    psycopg.Connection.connect = classmethod(lambda *args, **options: guarded(connect, *args, **options))
    psycopg.AsyncConnection.connect = classmethod(guarded_async)
    psycopg.connect = psycopg.Connection.connect


def _psycopg_statement(send: Callable[..., Steps], *, ends_at_once: bool) -> Callable[..., Steps]:
    """Sync and async cursors share these generators, and hold the connection's lock while one runs."""

    def guarded(cursor: Any, query: Any, *args: Any, **options: Any) -> Steps:
        connection = cursor.connection
        if getattr(connection, "is_skills_own", False):
            return (yield from send(cursor, query, *args, **options))

        def run(*commands: str) -> Steps:
            for command in commands:
                yield from connection._exec_command(command)
            if connection._pipeline:  # until then, the state of the transaction is not known
                yield from connection._pipeline._sync_gen()

        statement = _text_of(query, connection)
        yield from run()
        yield from connection._start_query()
        state = connection.pgconn.transaction_status
        before = _commands_before(statement, is_in_transaction=state != _IDLE)
        yield from run(*before if state != _FAILED else ())
        ending = [END] if state == _IDLE and not _begins_transaction(statement) else []
        try:
            with _noting_refusals():
                yield from send(cursor, query, *args, **options)
                yield from run()
        except Exception:
            yield from run(*ending if not connection.closed else ())
            raise
        yield from run(*ending if ends_at_once else ())
        return None

    return guarded


def _noting(fetch: Callable[..., Steps]) -> Callable[..., Steps]:
    def noting(*args: Any, **options: Any) -> Steps:
        with _noting_refusals():
            return (yield from fetch(*args, **options))

    return noting


def guard_psycopg2(psycopg2: Any) -> None:
    plain_cursor, connect = psycopg2.extensions.cursor, psycopg2._connect

    def run(connection: Any, *commands: str) -> Any:
        with plain_cursor(connection) as cursor:
            cursor.execute("; ".join(commands))
            return cursor.fetchone() if cursor.description else None

    def statement_method(name: str) -> Callable[..., Any]:
        def method(cursor: Any, *args: Any, **options: Any) -> Any:
            connection = cursor.connection
            statement = _text_of(args[0] if args else options.get("query") or options.get("sql"), connection)
            with connection.one_statement_at_a_time:
                if connection.get_transaction_status() == _IDLE:
                    run(connection, ASK)  # lets the driver begin its own transaction, if it is going to
                state = connection.get_transaction_status()
                before = _commands_before(statement, is_in_transaction=state != _IDLE)
                if state != _FAILED:
                    run(connection, *before)
                try:
                    with _noting_refusals():
                        return getattr(plain_cursor, name)(cursor, *args, **options)
                finally:
                    if state == _IDLE and not _begins_transaction(statement) and not connection.closed:
                        run(connection, END)

        return method

    def make_cursor(connection: Any, name: Any = None, cursor_factory: Any = None, *args: Any, **options: Any) -> Any:
        kind = _with_base(cursor_factory or connection.cursor_factory or plain_cursor, cursors)
        return psycopg2.extensions.connection.cursor(connection, name, kind, *args, **options)

    methods = ("execute", "executemany", "callproc", "copy_expert", "copy_from", "copy_to")
    cursors = type("cursor", (plain_cursor,), {name: statement_method(name) for name in methods})
    connections = type("connection", (psycopg2.extensions.connection,), {"cursor": make_cursor})

    def guarded(dsn: str, connection_factory: Any = None, **asynchronous: Any) -> Any:
        if any(asynchronous.values()):
            raise refuse("psycopg2 in its asynchronous mode")
        kind = _with_base(connection_factory or connections, connections)
        connection = _connect_by_libpq(
            lambda **more: connect(psycopg2.extensions.make_dsn(dsn, **more), connection_factory=kind),
            psycopg2.extensions.parse_dsn(dsn),
        )
        connection.one_statement_at_a_time = threading.RLock()
        try:
            is_read_only = run(connection, "SET TRANSACTION READ ONLY", ASK) == ("on",)
            connection.rollback()
        except psycopg2.Error:
            raise refuse(_NO_TRANSACTION) from None
        if not is_read_only:
            raise refuse(_NOT_READ_ONLY)
        return connection

    psycopg2._connect = guarded


@functools.cache
def _with_base(kind: Any, base: type) -> type:
    """The user's own class of connection or cursor, whose methods reach ours before the driver's."""
    if not isinstance(kind, type):
        raise refuse("its psycopg2 factory is not a class")
    return base if issubclass(base, kind) else type(kind.__name__, (kind, base), {})


def guard_asyncpg(asyncpg: Any) -> None:
    connect = asyncpg.connect_utils._connect

    async def guarded(**options: Any) -> Any:
        with connecting_to_postgres():
            connection = await connect(**options)
        connection._protocol = _ReadOnlyProtocol(connection._protocol)
        try:
            is_read_only = await connection.fetchval(ASK) == "on"
        except (asyncpg.PostgresError, asyncpg.InterfaceError):
            raise refuse(_NO_TRANSACTION) from None
        if not is_read_only:
            raise refuse(_NOT_READ_ONLY)
        return connection

    asyncpg.connect_utils._connect = guarded


class _ReadOnlyProtocol:
    """All that an asyncpg connection sends goes through its protocol."""

    def __init__(self, protocol: Any) -> None:
        self.protocol = protocol

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.protocol, name)
        is_statement = name in ("query", "bind", "bind_execute", "bind_execute_many", "copy_in", "copy_out")
        return functools.partial(self._send, found) if is_statement else found

    async def _send(self, send: Callable[..., Any], *args: Any, **options: Any) -> Any:
        from asyncpg import InFailedSQLTransactionError  # type: ignore[import-untyped]

        subject = args[0] if args else options["state"]
        statement = subject if isinstance(subject, str) else subject.query
        was_idle = not self.protocol.is_in_transaction()
        commands = _commands_before(statement, is_in_transaction=not was_idle)
        with contextlib.suppress(InFailedSQLTransactionError):  # then only a rollback can follow
            await self.protocol.query("; ".join(commands), None)
        try:
            with _noting_refusals():
                return await send(*args, **options)
        finally:
            if was_idle and not _begins_transaction(statement) and self.protocol.is_in_transaction():
                await self.protocol.query(END, None)


def refuse_pg8000(core: Any) -> None:
    """It speaks through Python's sockets, which are open to a reader."""

    def refusing(*_: object, **__: object) -> None:
        raise refuse("pg8000")

    core.CoreConnection.__init__ = refusing


def _text_of(query: Any, connection: Any) -> str:
    if isinstance(query, bytes):
        return query.decode(errors="replace")
    if hasattr(query, "as_string"):
        return str(query.as_string(connection))
    return "".join(query.strings) if hasattr(query, "strings") else str(query)  # a template string, or text


def _commands_before(statement: str, *, is_in_transaction: bool) -> list[str]:
    if _ESCAPES.search(statement):
        raise guard.stop(f"SQL that leaves the read-only transaction: {' '.join(statement.split())[:80]}")
    limit = f"SET LOCAL statement_timeout = {guard.timeout * 1000:.0f}"
    return ["SET TRANSACTION READ ONLY" if is_in_transaction else BEGIN, limit]


def _begins_transaction(statement: str) -> bool:
    """Then the backend means to end it itself."""
    return bool(_BEGINS.match(statement))


@contextlib.contextmanager
def _noting_refusals() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_refused_write(error):
            guard.stop(f"write to Postgres ({str(error).splitlines()[0]})")
        raise


def is_refused_write(error: BaseException) -> bool:
    return _READ_ONLY_STATE in (getattr(error, "sqlstate", None), getattr(error, "pgcode", None))


def refuse(reason: str) -> Stopped:
    return guard.stop(
        f"a Postgres connection that cannot be made read-only ({reason})",
        "; connect with psycopg, psycopg2 or asyncpg, directly or through a pooler in session or transaction mode",
    )
