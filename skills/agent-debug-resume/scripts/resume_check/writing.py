"""For the script that --repair prints, which its user runs. The skill itself never calls this."""

import contextlib
import dataclasses
import sqlite3
import sys
from collections.abc import Iterator
from typing import Any

from _shared.backend.graphs import LazyGraph
from _shared.backend_imports import enter_backend
from _shared.checkpoints.langgraph.stores.postgres import PostgresStore
from _shared.checkpoints.langgraph.stores.saver import SaverStore
from _shared.checkpoints.langgraph.stores.sqlite import SqliteStore
from _shared.checkpoints.sources import open_source, require_langgraph
from _shared.databases.discovery import connect_postgres, find_database
from _shared.databases.urls import PostgresAddress, parse_address
from _shared.display.masking import MASK
from _shared.errors import SkillError, WrongCall
from _shared.settings import Backend, Setting, find_backend


@contextlib.contextmanager
def graph_on_its_database(**flags: str) -> Iterator[Any]:
    """The backend's graph with a saver that may write. On Postgres all of it is one transaction."""
    try:
        with contextlib.ExitStack() as exits:
            backend = _with_password(find_backend(flags))
            enter_backend(backend, may_write=True)
            source = require_langgraph(exits.enter_context(open_source(backend)), "a repair")
            graph = LazyGraph(backend, exits).get()
            store, serializer = source.store, source.decoder.serializer
            if isinstance(store, PostgresStore):
                from langgraph.checkpoint.postgres import PostgresSaver

                database = connect_postgres(backend, exits, may_write=True)
                database.use_schema(store.layout.schema)
                database.begin()
                with _explained(database.psycopg.Error):
                    yield graph.copy({"checkpointer": PostgresSaver(database.connection, serde=serializer)})
                database.commit()
            elif isinstance(store, SqliteStore):
                from langgraph.checkpoint.sqlite import SqliteSaver

                store.database.close()  # SQLite would share its read-only index with the next connection
                connection = sqlite3.connect(store.database.address.path, check_same_thread=False)
                exits.callback(connection.close)
                with _explained(sqlite3.Error):
                    yield graph.copy({"checkpointer": SqliteSaver(connection, serde=serializer)})
            elif isinstance(store, SaverStore):
                store.saver.serde = serializer
                yield graph.copy({"checkpointer": store.saver})
            else:
                raise WrongCall(f"{store.label} cannot be written from here", "make the same update through its server")
    except SkillError as error:
        sys.exit(f"Nothing was changed: {error.cause}\n{error.remedy}")


@contextlib.contextmanager
def _explained(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kind as error:
        raise SkillError(str(error).partition("\n")[0], "run it with a DATABASE_URL whose role may write") from None


def _with_password(backend: Backend) -> Backend:
    """The script holds a URL without its password: the backend's own URL for that database has one, or libpq does."""
    setting = backend.settings.get("db")
    if setting is None or not setting.from_flag or not isinstance(wanted := parse_address(setting), PostgresAddress):
        return backend
    others = {name: other for name, other in backend.settings.items() if name != "db"}
    with contextlib.suppress(SkillError):
        own = find_database(dataclasses.replace(backend, settings=others))
        if own is not None and own.identity == wanted.identity:
            return dataclasses.replace(backend, settings=others)
    bare = setting.value.replace(f":{MASK}@", "@").replace(f"password={MASK}", "")
    return dataclasses.replace(backend, settings={**others, "db": Setting(bare, setting.origin, setting.base)})
