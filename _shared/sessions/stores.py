"""Which runtime's sessions a database or a folder holds, and where a backend keeps them."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..databases.discovery import connect, last_resort_database, stated_database
from ..databases.postgres import Postgres
from ..databases.sqlite import Sqlite
from ..databases.urls import Address, SqliteAddress, StoreAddress, parse_address
from ..display.text import listed, shell_word
from ..errors import SkillError, WrongCall
from ..files.inputs import find_files
from ..settings import Backend, Setting
from . import adk, agno, chat_tables, files, openai_agents, pydantic_ai
from .session import SessionStore
from .tables import tables_of

_IN_TABLES = (openai_agents.find, adk.find, agno.find, chat_tables.find, pydantic_ai.find)
DEV_FOLDER = ".langgraph_api"
_SQLITE_FILES = [
    f"{folder}*.{suffix}"
    for folder in ("", "tmp/", "data/", ".adk/", "*/.adk/")
    for suffix in ("db", "sqlite", "sqlite3")
]
_FOLDERS = (".strands", "sessions", "chats", "conversations", "history")
_STORE_VARIABLE = re.compile(r"(\w+_)?(REDIS|MONGO|MONGODB|DB|DATABASE)_(URL|URI|CONNECTION_STRING)")


def find_store(backend: Backend) -> Address | None:
    """The backend's database; else what lies in its folder; else a Redis or MongoDB, which may be only its cache."""
    backend = backend.checkout
    if address := stated_database(backend):
        return address
    for search in (in_dev_folder, _in_folder, _in_variables):
        if len(found := list(search(backend))) > 1:
            places = listed([address.shown for address in found])
            raise WrongCall(f"{len(found)} stores were found: {places}", "choose with --db")
        if found:
            return found[0]
    return last_resort_database(backend)


def shared_folder_advice() -> str:
    """For the error that no store was found. Such a folder is never read unasked: it has every project's sessions."""
    of_older_releases = os.path.join(os.environ.get("TMPDIR") or "/tmp", "strands", "sessions")
    found = next(filter(os.path.isdir, (os.path.expanduser("~/.strands/sessions"), of_older_releases)), None)
    if found is None:
        return ""
    return f"; Strands' default folder has the sessions of all projects, and --db {shell_word(found)} reads it"


def in_dev_folder(backend: Backend) -> Iterator[Address]:
    if (folder := backend.checkout.root / DEV_FOLDER).is_dir():
        yield StoreAddress("folder", str(folder), "left by `langgraph dev`")


def open_sessions(
    backend: Backend, address: Address, exits: contextlib.ExitStack
) -> tuple[SessionStore, str | None] | None:
    """With why some rows may be hidden. Of several stores, `schema` chooses by a schema's or a table's name."""
    if not isinstance(address, StoreAddress):
        return sessions_in(backend, address, connect(backend, address, exits))
    is_empty = address.kind != "folder" or not any(Path(address.location).glob("[!.]*"))
    stores = [] if is_empty else files.sort_out(find_files([address.location], Path()))[0]
    return _one_of(stores, backend, address)


def sessions_in(
    backend: Backend, address: Address, database: Postgres | Sqlite
) -> tuple[SessionStore, str | None] | None:
    """As `open_sessions`, for a caller that is connected to the address already."""
    tables = tables_of(database)
    return _one_of([store for find in _IN_TABLES for store in find(tables)], backend, address)


def _one_of(
    stores: Sequence[SessionStore], backend: Backend, address: Address
) -> tuple[SessionStore, str | None] | None:
    if wanted := backend.get("schema") or getattr(address, "schema", None):
        stores = [store for store in stores if wanted in store.names]
    if len(stores) > 1:
        names = listed([f"{store.label} ({store.runtime})" for store in stores])
        raise WrongCall(f"{address.shown} has several stores: {names}", "give --schema the schema or the table of one")
    if not stores:
        return None
    return stores[0], "row-level security may hide rows from this role" if stores[0].is_filtered else None


def _in_folder(backend: Backend) -> Iterator[Address]:
    origin = "found in the backend's folder"
    paths = [path for pattern in _SQLITE_FILES for path in sorted(backend.root.glob(pattern)) if path.is_file()]
    folders = [path for name in _FOLDERS if (path := backend.root / name).is_dir()]
    addresses: list[Address] = [SqliteAddress(path, origin) for path in paths]
    for address in addresses + [StoreAddress("folder", str(path), origin) for path in folders]:
        with contextlib.ExitStack() as exits, contextlib.suppress(SkillError):
            if open_sessions(backend, address, exits):
                yield address


def _in_variables(backend: Backend) -> Iterator[Address]:
    named = {value: name for name, value in backend.environment.items() if _STORE_VARIABLE.fullmatch(name)}
    for value, name in named.items():
        if value.startswith(("redis://", "rediss://", "mongodb://", "mongodb+srv://")):
            yield parse_address(Setting(value, name, backend.root))
