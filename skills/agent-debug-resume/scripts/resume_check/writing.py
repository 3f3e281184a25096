"""For the script that --repair prints, which its user runs. The skill itself never calls this."""

import contextlib
import dataclasses
import re
import sqlite3
import sys
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from _shared.backend.graphs import LazyGraph
from _shared.backend.interpreter import restart_under_backend
from _shared.backend_imports import enter_backend
from _shared.checkpoints.langgraph.entries import Store
from _shared.checkpoints.langgraph.private import without_routers
from _shared.checkpoints.langgraph.stores.postgres import PostgresStore
from _shared.checkpoints.langgraph.stores.saver import SaverStore
from _shared.checkpoints.langgraph.stores.sqlite import SqliteStore
from _shared.checkpoints.sources import open_source, require_langgraph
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
            source = require_langgraph(exits.enter_context(open_source(backend)), "a repair")
            graph = LazyGraph(backend, exits).get()
            store, thread_id = source.store, config["configurable"]["thread_id"]
            _require_unchanged(store, thread_id, made_for)
            with _saver(backend, store, source.decoder.serializer, exits) as saver:
                yield without_routers(graph).copy({"checkpointer": saver})
                if not isinstance(store, SaverStore):  # its reader sees others' changes, and not yet ours
                    _require_unchanged(store, thread_id, made_for)
    except SkillError as error:
        remedy = "raise the timeout in this script" if isinstance(error, TimedOut) else error.remedy
        sys.exit(f"Nothing was changed: {error.cause}\n{remedy}")


def _require_unchanged(store: Store, thread_id: str, made_for: str) -> None:
    if fingerprint(store, thread_id) != made_for:
        raise SkillError("the thread has moved on since this script was made.", "Make it again.")


@contextlib.contextmanager
def _saver(backend: Backend, store: Store, serializer: Any, exits: contextlib.ExitStack) -> Iterator[Any]:
    """What it wrote is committed if the block ends without an error."""
    if isinstance(store, PostgresStore):
        from langgraph.checkpoint.postgres import PostgresSaver

        database = connect_postgres(backend, exits, may_write=True)
        database.use_schema(store.layout.schema)
        database.begin()
        with _explained(database.psycopg.Error, _MAY_WRITE):
            yield PostgresSaver(database.connection, serde=serializer)
        database.commit()
    elif isinstance(store, SqliteStore):
        from langgraph.checkpoint.sqlite import SqliteSaver

        store.database.close()  # SQLite would share its read-only index with the next connection
        with _explained(sqlite3.Error, "check that this user may write to the file and its folder"):
            connection = _OneTransaction(store.database.address.path, backend.timeout, check_same_thread=False)
            exits.callback(connection.close)
            exits.callback(store.database.close)  # first, so that the writer is the last to close and tidies up
            saver = SqliteSaver(connection, serde=serializer)
            saver.setup()
            connection.execute("BEGIN IMMEDIATE")
            yield saver
            connection.execute("COMMIT")
    elif isinstance(store, SaverStore):
        store.saver.serde = serializer
        yield store.saver
    else:
        raise WrongCall(f"{store.label} cannot be written from here", "make the same update through its server")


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
