"""For the script that --repair prints, which its user runs. The skill itself never calls this."""

import contextlib
import dataclasses
import functools
import re
import sqlite3
import sys
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from typing import Any

from _shared.backend.graphs import stored_config
from _shared.backend.interpreter import restart_under_backend
from _shared.backend_imports import enter_backend
from _shared.checkpoints.langgraph.entries import Store
from _shared.checkpoints.langgraph.private import without_routers
from _shared.checkpoints.langgraph.source import LangGraphSource
from _shared.checkpoints.langgraph.stores.postgres import PostgresStore
from _shared.checkpoints.langgraph.stores.saver import SaverStore
from _shared.checkpoints.langgraph.stores.sqlite import SqliteStore
from _shared.checkpoints.sources import open_langgraph
from _shared.databases.discovery import connect_postgres, find_database
from _shared.databases.urls import PostgresAddress, parse_address
from _shared.display.masking import MASK
from _shared.errors import SkillError, TimedOut, WrongCall
from _shared.settings import Backend, Setting, find_backend

from .fingerprints import fingerprint

_MAY_WRITE = "export a DATABASE_URL of this database whose role may write"


@contextlib.contextmanager
def repairing(config: Mapping[str, Any], made_for: str, settings: Mapping[str, Any]) -> Iterator[Any]:
    """The backend's graph, without its routers and with a saver that may write.

    On Postgres and SQLite all of it is one transaction.
    """
    try:
        with contextlib.ExitStack() as exits:
            backend = find_backend({**settings, "timeout": timedelta(seconds=settings["timeout"])})
            restart_under_backend(backend, sys.argv)
            backend = _with_password(backend)
            enter_backend(backend, may_write=True)
            source = exits.enter_context(open_langgraph(backend, "a repair"))
            store = source.store
            if store.kind is None:
                raise WrongCall(f"{store.label} cannot be written from here", "make the same update through its server")
            thread_id = config["configurable"]["thread_id"]
            check = functools.partial(_require_unchanged, store, thread_id, made_for)
            check()
            graph = _graph_of(source, thread_id)
            with _SAVERS[store.kind](backend, store, check) as saver:
                yield without_routers(graph).copy({"checkpointer": saver})
    except SkillError as error:
        remedy = "raise the timeout in this script" if isinstance(error, TimedOut) else error.remedy
        sys.exit(f"Nothing was changed: {error.cause}\n{remedy}")


def _graph_of(source: LangGraphSource, thread_id: str) -> Any:
    thread = source.thread(thread_id)
    configurable = stored_config(thread.run_metadata(thread.ids[0]), thread_id)
    if (graph := source.graph.for_run(None, configurable, executes=False)) is None:
        raise source.graph.failure or WrongCall(f"graph: {source.graph.label}", "make the script again")
    source.store.release()
    return graph


def _require_unchanged(store: Store, thread_id: str, made_for: str) -> None:
    if fingerprint(store, thread_id) != made_for:
        raise SkillError("the thread has moved on since this script was made.", "Make it again.")


@contextlib.contextmanager
def _in_postgres(backend: Backend, store: PostgresStore, check: Callable[[], None]) -> Iterator[Any]:
    from langgraph.checkpoint.postgres import PostgresSaver

    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits, may_write=True)
        database.use_schema(store.layout.schema)
        database.begin()
        with _explained(database.psycopg.Error, _MAY_WRITE):
            yield PostgresSaver(database.connection, serde=store.decoder.serializer)
            check()
        database.commit()


@contextlib.contextmanager
def _in_sqlite(backend: Backend, store: SqliteStore, check: Callable[[], None]) -> Iterator[Any]:
    from langgraph.checkpoint.sqlite import SqliteSaver

    store.database.close()  # SQLite would share its read-only index with the next connection
    remedy = "check that this user may write to the file and its folder"
    with _explained(sqlite3.Error, remedy), contextlib.ExitStack() as exits:
        connection = _OneTransaction(store.database.address.path, backend.timeout, check_same_thread=False)
        exits.callback(connection.close)
        exits.callback(store.database.close)  # first, so that the writer is the last to close and tidies up
        saver = SqliteSaver(connection, serde=store.decoder.serializer)
        saver.setup()
        connection.execute("BEGIN IMMEDIATE")
        yield saver
        check()
        connection.execute("COMMIT")


@contextlib.contextmanager
def _through_its_api(backend: Backend, store: SaverStore, check: Callable[[], None]) -> Iterator[Any]:
    """There is no transaction, so a second check would see our own change."""
    store.saver.serde = store.decoder.serializer
    yield store.saver


# By the kind of store, a saver that may write. Before a commit, the store's reader sees others' changes, and not ours.
_SAVERS: dict[str, Callable[[Backend, Any, Callable[[], None]], contextlib.AbstractContextManager[Any]]] = {
    "postgres": _in_postgres,
    "sqlite": _in_sqlite,
    "saver": _through_its_api,
}


class _OneTransaction(sqlite3.Connection):
    def commit(self) -> None:
        """The saver commits after each statement, which would leave half an update if a later one failed."""


@contextlib.contextmanager
def _explained(kind: type[Exception], remedy: str) -> Iterator[None]:
    try:
        yield
    except kind as error:
        raise SkillError(str(error).partition("\n")[0], remedy) from None


def _with_password(backend: Backend) -> Backend:
    """The script holds a URL without its password: the backend's own URL for that database has one, or libpq does."""
    setting = backend.settings.get("db")
    if setting is None or not setting.from_flag or not isinstance(wanted := parse_address(setting), PostgresAddress):
        return backend
    url = re.sub(rf"(?<=:){re.escape(MASK)}(?=@)|\w*password=\S?{re.escape(MASK)}[^\s&]?", "", setting.value)
    with contextlib.suppress(SkillError):
        flags = {"backend": str(backend.root), "env_file": backend.get("env_file")}
        own = find_database(find_backend(flags))
        if isinstance(own, PostgresAddress) and dataclasses.replace(own, schema=None).identity == wanted.identity:
            url = own.conninfo
    return dataclasses.replace(backend, settings={**backend.settings, "db": Setting(url, "--db", setting.base)})
