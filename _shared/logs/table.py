"""The user's own Postgres tables or views of calls and usage. The server filters and orders them."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from .. import times
from ..databases.batches import BATCH_BYTES, ROW_BYTES, by_bytes, size_in_postgres
from ..databases.log_tables import WHOLE_NUMBERS
from ..databases.lookups import Lookups
from ..databases.postgres import Postgres, identifier
from ..databases.tables import Table
from ..display.secret_names import words_of
from ..display.text import listed
from ..errors import NoThread, Unreadable, WrongCall
from ..events.drafts import Draft
from ..events.selection import Selection
from .columns import columns_of_table, is_activity, thread_columns
from .row_events import CleanRow
from .rows import Rows
from .table_ranges import Condition, Ranges

# For a view, the tables under it count too.
_ROWS_ARE_FILTERED = """
WITH RECURSIVE under(id) AS (
    SELECT %s::bigint::oid UNION
    SELECT refobjid FROM under JOIN pg_rewrite r ON ev_class = id
    JOIN pg_depend ON objid = r.oid AND classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass
) SELECT bool_or(row_security_active(id)) FROM under"""
_FEWEST_ROWS = 10
_ANY_LENGTH = {"character": "bpchar", "bit": "varbit"}  # a cast to the bare name would keep one character
_LATEST = timedelta(hours=24)  # of a large table, where no flag says which rows
_SAMPLE = 200  # rows
_FEWEST_SAMPLED = 20
_LATEST_ROWS = 2000
_MOST_ASKED = 20  # ids
_MANY_USERS = re.compile(r"(user|customer|tenant|account|org|organi[sz]ation|team|request)_id|user|api_key\w*")


@dataclass(frozen=True)
class _Source:
    table: Table
    fields: Mapping[str, str]
    thread: str | None  # SQL for a row's thread, where that is no column of its own
    ranges: Ranges

    @property
    def thread_column(self) -> str | None:
        column = self.fields.get("run")
        return column if column in self.table.columns else None


class LogTables:
    """`are_named` says that the user named them. Then one is scanned if need be, and must be readable.

    `threads` has each table's column for the thread, by the table's name, where that is known already.
    """

    def __init__(
        self,
        database: Postgres,
        tables: Sequence[Table],
        rows: Rows,
        selection: Selection,
        *,
        are_named: bool,
        threads: Mapping[str, str] | None = None,
    ) -> None:
        self._database = database
        self._lookups = Lookups(database, may_scan=selection.scan)
        self._rows = rows
        self._log = rows.log
        self._selection = selection
        self._are_named = are_named
        self._threads = threads
        self._cut: list[str] = []  # the large tables whose older rows were left out unasked
        self._cut_at: datetime | None = None
        self._has_rows = False
        self._tables = tables

    def read(self) -> Iterator[Draft | CleanRow]:
        self._log.coverage.forms.add("Postgres table" if len(self._tables) == 1 else "Postgres tables")
        failures = []
        sources = self._sources()
        for source in sources:
            try:
                yield from self._read(source, self._wanted(source, sources))
            except Unreadable as error:
                failures.append(error)
                if self._are_named or len(failures) == len(sources):
                    raise
                self._database.release()
                self._doubt(f"{source.table.name} was not read: {error.cause}; {error.remedy}")
        self._rows.finish()
        if self._cut:
            self._say_what_was_cut()

    def _say_what_was_cut(self) -> None:
        part = f"large, and so read only from {times.timestamp(self._cut_at)}: {listed(self._cut, 200)}"
        further = "--since or --scan goes further"
        if self._selection.thread_id is not None and not self._has_rows:
            raise NoThread(f"no thread {self._selection.thread_id!r} was found; {part}", further)
        self._log.coverage.remark(f"{part}; {further}")

    def _sources(self) -> list[_Source]:
        own_threads = self._thread_columns()
        sources = []
        for table, column in zip(self._tables, own_threads, strict=True):
            fields = columns_of_table(table, {**self._log.mapping, **({"run": column} if column else {})})
            if not is_activity(fields):
                raise WrongCall(
                    f"no column of {table.name} has a usual name for a tool or for tokens: "
                    f"{listed(list(table.columns))}",
                    "name those that it has: --column tool=NAME arguments=NAME "
                    "result=NAME run=NAME time=NAME input_tokens=NAME",
                )
            thread = None
            if "run" not in fields and "run" not in self._log.mapping and (other := self._thread_of(table, fields)):
                fields["run"], thread = other
            ranges = Ranges(self._database, table, fields.get("time"))
            sources.append(_Source(table, fields, thread, ranges))
            self._use_zone(table, fields.get("time", ""))
        return sources

    def _thread_columns(self) -> list[str | None]:
        """One for each table, and the same in all if they share one."""
        if self._threads:
            return [self._threads[table.name] for table in self._tables]
        if "run" in self._log.mapping:
            return [None] * len(self._tables)
        each = [self._repeating(table, thread_columns(table)) for table in self._tables]
        names = [[words_of(column) for column in columns] for columns in each if columns]
        shared = [name for name in itertools.chain(*names) if all(name in of_table for of_table in names)]
        return [min(columns, key=lambda column: words_of(column) not in shared[:1], default=None) for columns in each]

    def _repeating(self, table: Table, columns: list[str]) -> list[str]:
        """LangChain gives each call a `run_id` of its own. Beside a column whose values repeat, that is no thread."""
        if len(columns) < 2:
            return columns
        counts = ", ".join(f"count(DISTINCT {identifier(column)}::text)" for column in columns)
        sample = f"SELECT {', '.join(map(identifier, columns))} FROM {table.sql} LIMIT {_SAMPLE}"
        try:
            ((rows, *distinct),) = self._database.query(f"SELECT count(*), {counts} FROM ({sample}) sample")
        except Unreadable:  # reading it will say so
            self._database.release()
            return columns
        repeating = [
            column
            for column, count in zip(columns, distinct, strict=True)
            if column not in table.unique and (0 < count < rows or (count and rows < _FEWEST_SAMPLED))
        ]
        return repeating or columns

    def _thread_of(self, table: Table, fields: Mapping[str, str]) -> tuple[str, str] | None:
        """For a table with no column for it: what stands for a row's thread, in words and in SQL."""
        for reference in table.references:
            parent = next((other for other in self._lookups.tables if other.oid == reference.parent_oid), None)
            if parent and parent.oid != table.oid and (columns := thread_columns(parent)):
                link = f"p.{identifier(reference.parent_column)} = t.{identifier(reference.column)}"
                sql = f"(SELECT p.{identifier(columns[0])} FROM {parent.sql} p WHERE {link})"
                return f"{columns[0]} of {parent.name}", sql
        user = next((column for column in table.columns if _MANY_USERS.fullmatch(words_of(column))), None)
        if user and "tool" in fields:
            return f"each {user}", identifier(user)
        if user and table.key:  # as one thread, two users' contexts would pass for a jump
            self._doubt(f"no column of {table.name} names the thread, so each row is one; --column run=NAME names it")
            return "each row", f"concat_ws(',', 'row', {', '.join(map(identifier, table.key))})"
        if fields.get("agent") in table.columns:
            return "each agent", identifier(fields["agent"])
        return ("all rows", "'all'") if len(self._tables) > 1 else None

    def _use_zone(self, table: Table, time: str) -> None:
        if table.columns.get(time) == "timestamp without time zone":
            zone = str(self._log.dates.zone or self._database.query("SHOW TimeZone")[0][0])
            self._log.coverage.remark(f"{time} has no zone, and is read as {zone}; --timezone names another")
            self._database.use_time_zone(zone)

    def _wanted(self, source: _Source, sources: Sequence[_Source]) -> Condition:
        selection = self._selection
        table = source.table
        wanted = source.ranges.after(selection.since) if selection.since else Condition()
        wanted = wanted.also(self._starting_with_the_id(source) or Condition())
        if self._lookups.may_read_all(table):
            return wanted
        by_index = self._of_the_thread(source) or self._in_the_window(source, sources)
        if by_index is not None:
            return wanted.also(by_index)
        if not self._are_named:
            raise Unreadable(
                f"{table.name} is large, and has neither an index on its time nor a key that grows with it",
                "--scan reads it all",
            )
        remedy = "an index on its time would spare that" if selection.since else "--since may spare that"
        self._log.coverage.remark(f"{table.name} is large, and was scanned because it is named; {remedy}")
        return wanted

    def _starting_with_the_id(self, source: _Source) -> Condition | None:
        thread = identifier(source.thread_column) if source.thread_column else source.thread
        start = self._selection.thread_id
        return Condition(f"starts_with({thread}::text, %s)", (start,)) if thread and start is not None else None

    def _times_of_the_thread(self, sources: Sequence[_Source]) -> list[datetime]:
        """By the tables in which it can be looked up."""
        moments = []
        for source in sources:
            is_small = self._lookups.is_small(source.table)
            if rows := self._starting_with_the_id(source) if is_small else self._of_the_thread(source):
                moments += source.ranges.period_of(rows)
        return moments

    def _of_the_thread(self, source: _Source) -> Condition | None:
        start = self._selection.thread_id
        if start is None or source.thread_column is None:
            return None
        starting = source.ranges.threads_starting(source.thread_column, start)
        return source.ranges.of_threads(source.thread_column, [start, *starting])

    def _in_the_window(self, source: _Source, sources: Sequence[_Source]) -> Condition | None:
        selection = self._selection
        if selection.since:
            return source.ranges.between(selection.since, selection.until)
        if self._are_named:
            return None
        if moments := self._times_of_the_thread(sources):
            where = "within a day of its rows in the other tables"
            self._log.coverage.remark(f"{source.table.name} has no index on the thread, so it was looked for {where}")
            return source.ranges.between(min(moments) - _LATEST, max(moments) + _LATEST)
        if (end := selection.until or self._newest_of_large(sources)) is None:
            return None
        window = source.ranges.between(end - _LATEST, selection.until)
        if window:
            self._cut.append(source.table.name)
            self._cut_at = end - _LATEST
        return window

    def _newest_of_large(self, sources: Sequence[_Source]) -> datetime | None:
        large = [source for source in sources if not self._lookups.is_small(source.table)]
        return max(filter(None, (source.ranges.newest() for source in large)), default=None)

    def _read(self, source: _Source, wanted: Condition) -> Iterator[Draft | CleanRow]:
        table = source.table
        if self._database.query(_ROWS_ARE_FILTERED, [table.oid])[0][0]:
            self._doubt(f"row-level security may hide rows of {table.name} from this role")
        used = [column if column in table.columns else column.partition(".")[0] for column in source.fields.values()]
        is_serial = table.key == ("id",)  # it says where a row is, and nothing of its run
        metadata = [name for name in table.columns if self._log.with_metadata and not (is_serial and name == "id")]
        names = [name for name in table.columns if name in metadata or name in used]
        size = " + ".join(size_in_postgres(identifier(name), table.columns[name]) for name in names)
        values = {name: identifier(name) for name in names}
        order = list(table.key)  # now() is the same for a whole transaction
        if source.ranges.has_timestamps:
            values[source.fields["time"]] += "::timestamptz"
            order.insert(0, source.fields["time"])
        if source.thread:
            values[source.fields["run"]] = source.thread
        shape = self._rows.shape_with(source.fields, list(values), table.name if len(self._tables) > 1 else "")
        key = f"concat_ws(',', {', '.join(map(identifier, table.key))})" if table.key else "NULL"
        ordering = f" ORDER BY {', '.join(f't.{identifier(name)}' for name in order)}" if order else ""
        selection = f"FROM {table.sql} t WHERE {wanted.sql}{ordering}"
        columns = f"{', '.join(values.values())}, {key}, NULL"
        pages = _pages(self._database, table, columns, size, selection, list(wanted.parameters))
        place = f"{table.name}, row {','.join(table.key)}{'=' if table.key else ''}"
        number = 0
        for number, row in enumerate(itertools.chain.from_iterable(pages), 1):
            self._rows.add(shape, row, place, row[-2] or number)
            yield from self._log.drain()
        self._has_rows |= bool(number)
        if not number and self._selection.since:
            coverage = self._log.coverage
            coverage.last_activity = max(filter(None, (source.ranges.newest(), coverage.last_activity)), default=None)

    def _doubt(self, text: str) -> None:
        coverage = self._log.coverage
        coverage.hidden = f"{coverage.hidden}; {text}" if coverage.hidden else text


def column_of_known_threads(
    database: Postgres, table: Table, mapping: Mapping[str, str], is_known: Callable[[str], bool]
) -> str | None:
    """The one that holds the ids by which another record knows its threads, by a few of the latest rows."""
    is_serial = table.key and re.fullmatch(WHOLE_NUMBERS, table.columns[table.key[0]])
    order = f"ORDER BY {identifier(table.key[0])} DESC" if is_serial else ""
    for column in [mapping["run"]] if mapping.get("run") in table.columns else thread_columns(table):
        rows = database.query(f"SELECT {identifier(column)}::text FROM {table.sql} {order} LIMIT {_LATEST_ROWS}")
        values = list(dict.fromkeys(value for (value,) in rows if value))
        if any(map(is_known, values[:: 1 + len(values) // _MOST_ASKED])):
            return column
    return None


def _pages(
    database: Postgres, table: Table, columns: str, size: str, selection: str, parameters: list[Any]
) -> Iterator[list[tuple[Any, ...]]]:
    """With a primary key, one quick query puts the keys in order, and each page of rows is a query of its own."""
    if not table.key:
        ((largest,),) = database.query(f"SELECT max(size) FROM (SELECT {size} AS size {selection}) sizes", parameters)
        rows = max(_FEWEST_ROWS, BATCH_BYTES // (ROW_BYTES + (largest or 0)))
        yield from database.stream(f"SELECT {columns} {selection}", parameters, most_rows=rows)
        return
    aliases = [f"agent_debug_key_{number}" for number in range(len(table.key))]
    arrays = ["%s::text[]"] * len(aliases)
    keys = []
    matches = []
    for name, alias in zip(table.key, aliases, strict=True):
        kind = table.columns[name]
        keys.append(f"{identifier(name)}::text AS {alias}")
        matches.append(f"{identifier(name)} = {alias}::{_ANY_LENGTH.get(kind, kind)}")
    sql = f"""
        SELECT found.* FROM unnest({", ".join(arrays)}) WITH ORDINALITY wanted({", ".join(aliases)}, place),
        LATERAL (SELECT {columns} FROM {table.sql} t WHERE {" AND ".join(matches)} OFFSET 0) found
        ORDER BY wanted.place"""
    for page in database.stream(f"SELECT {', '.join(keys)}, {size} {selection}", parameters):
        for batch in by_bytes((row[:-1], row[-1]) for row in page):
            yield database.query(sql, [list(column) for column in zip(*batch, strict=True)], binary=False)
