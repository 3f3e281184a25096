"""Where an agent's activity is, and what that source is opened with."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ..databases.discovery import connect_postgres
from ..databases.urls import Address, PostgresAddress
from ..errors import WrongCall
from ..events.coverage import Coverage
from ..events.selection import Selection
from ..events.threads import Memory, Thread
from ..files.inputs import MAX_RECORD_MB
from ..logs.discovery import FoundTables, find_log_tables
from ..logs.log import Log
from ..sessions.stores import find_store, in_dev_folder, sessions_in, shared_folder_advice
from ..settings import Backend, Setting
from ..spans.sources import RECEIVED_FILE, find_trace_files


@dataclass(frozen=True)
class Choice:
    kind: Literal["files", "table", "traces", "checkpoints"]
    names: Sequence[str] = ()  # of the files, or of the tables
    base: Path = Path()  # of the files
    found: FoundTables | None = None  # the tables, where nothing names them


def choose_source(backend: Backend, selection: Selection, options: Mapping[str, Any], base: Path) -> Choice:
    """Flags, then the `activity` settings, then its store, its own tables, and its traces. No thread is read.

    `options` are those settings, and `base` is the folder of the file that has them.
    """
    if sum(map(bool, (selection.file or selection.url, selection.log_table, selection.source))) > 1:
        raise WrongCall("more than one source is named", "give one of --file, --url, --table and --source")
    if selection.file:
        return Choice("files", selection.file, Path.cwd())
    source = "traces" if selection.url else selection.source
    if selection.log_table or (not source and "table" in options and options.get("source") != "checkpoints"):
        return Choice("table", selection.log_table or Setting(options["table"], "", base).values)
    if not source and "files" in options and not selection.prefers_database:
        return Choice("files", Setting(options["files"], "", base).values, base)
    if options.get("source") not in (None, "checkpoints", "traces"):
        raise WrongCall(f"activity.source is {options['source']!r}", 'make it "checkpoints" or "traces"')
    if not source and not selection.prefers_database:
        source = options.get("source")
    if source == "checkpoints" and "table" in options:  # those tables are joined with it
        return Choice("checkpoints", Setting(options["table"], "", base).values)
    if source:
        return Choice("traces" if source == "traces" else "checkpoints")
    if backend.settings.keys() & {"reader", "saver"}:
        return Choice("checkpoints")
    if (address := find_store(backend)) is not None:
        found = _tables_without_a_store(backend, address, {**options.get("columns", {}), **selection.columns})
        return Choice("table", found.names, found=found) if found else Choice("checkpoints")
    has_received = "traces" not in backend.switched_off and (backend.root / RECEIVED_FILE).is_file()
    if "traces" in backend.settings or has_received:
        return Choice("traces")
    if "graph" in backend.settings or backend.langgraph_json:  # its checkpointer may be one that we can read
        return Choice("checkpoints")
    if find_trace_files(backend, selection.max_mb or MAX_RECORD_MB):
        return Choice("traces")
    raise WrongCall(
        f"no log is named, and no database was found for {backend.root}",
        f"give --file, --url or --db, or --backend the folder of your application{shared_folder_advice()}",
    )


def _tables_without_a_store(backend: Backend, address: Address, columns: Mapping[str, str]) -> FoundTables | None:
    from ..checkpoints.langgraph.stores.postgres_tables import find_layouts

    if not isinstance(address, PostgresAddress) or "activity.table" in backend.switched_off:
        return None
    if "table" in backend.settings or ("db" not in backend.settings and any(in_dev_folder(backend))):
        return None
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits)
        if find_layouts(database) or sessions_in(backend, address, database):
            return None
        found = find_log_tables(database, columns, backend.get("schema") or address.schema)
        return found if found.tables else None


@dataclass(frozen=True)
class Criterion:
    """One text that is looked for, or one key of the metadata with its value."""

    text: str  # that a thread holds if it meets it
    is_met: Callable[[Thread], bool]


@dataclass
class Narrowing:
    """A store leaves out the threads that cannot match, but a second record may hold what they lack there."""

    # For each second record, the threads that meet each criterion; None where that cannot be told by their ids
    second_records: list[Callable[[Sequence[Criterion]], Sequence[set[str] | None]]] = field(default_factory=list)
    listed: Collection[str] = ()  # by the store, before any is left out
    is_narrowed: bool = False
    by_index: Callable[[Sequence[str], Sequence[str]], Sequence[str]] | None = None  # the ids that may hold the texts


@dataclass(frozen=True)
class Reading:
    backend: Backend
    selection: Selection
    choice: Choice
    log: Log
    narrowing: Narrowing = field(default_factory=Narrowing)
    memory: Memory | None = None  # if the source has an index

    @property
    def coverage(self) -> Coverage:
        return self.log.coverage
