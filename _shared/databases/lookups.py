"""Rows of the backend's own tables, by the values in a column. A large table is read by an index, or not at all."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from ..display.secret_names import words_of
from ..display.text import byte_size, counted, listed
from ..settings import Backend
from .batches import pages_of
from .postgres import Postgres, identifier, literal
from .tables import Table, find_table, readable_tables

Row: TypeAlias = dict[str, Any]  # as in JSON, so a time is ISO text
Key: TypeAlias = tuple[str, ...]

VERSION = "xmin"  # among the columns that are asked for: the number of the transaction that last wrote the row
SMALL_BYTES = 16_000_000  # such a table is scanned within a few hundredths of a second
LONGEST_TEXT = 500
_MOST_SWEPT = 50_000_000  # bytes of small tables, in all, that are scanned for any column that holds a value
_SAMPLED_ROWS = 200
_BATCH = 2000  # values
_LARGEST_VALUE = 4000  # bytes as stored, of JSON or an array
_TEXTS = ("text", "character varying", "character", "citext")
_WHOLE_NUMBERS = ("smallint", "integer", "bigint", "numeric")
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_UUID = re.compile(r"[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}")
_UNREAD_TYPES = re.compile(r"bytea|tsvector|(\w+\.)?(vector|halfvec|sparsevec|geometry|geography)")
_COMPARED_AS = {"smallint": "bigint", "integer": "bigint", "character": "bpchar"}
_RUNTIMES_TABLES = re.compile(r"(checkpoint|store)_migrations|store_vectors|agent_sessions")
# A table is one if it has a column for each pattern of a row.
_SIGNS_OF_RECORDS = (
    ("checkpoint_(id|ns)",),
    ("graph_id|assistant_id",),
    ("(session|thread|conversation|chat)_id", "messages?|message_data|messages_json|runs|values|invocation_id"),
    ("role", "content"),
    ("(tool|function)(_name)?", "(tool_)?(arg(ument)?s|input|param(eter)?s|result|output)"),
    ("(input|prompt)_tokens|tokens_in",),
    ("(table|entity|item)_(name|type)|table", r"(old|new)(_\w+)?|before|after|changes|object|row_data|diff"),
)
_PARTS = """(
    SELECT relid FROM pg_partition_tree(%(oid)s::bigint::oid) UNION SELECT %(oid)s::bigint::oid
    UNION SELECT inhrelid FROM pg_inherits WHERE inhparent = %(oid)s::bigint::oid) parts"""
_SIZE = f"SELECT coalesce(sum(pg_table_size(relid)), 0)::bigint FROM {_PARTS}"
# A row keeps the lower 32 bits of its transaction's number.
_NOW = "txid_snapshot_xmax(txid_current_snapshot())"
_VERSION = f"{_NOW} - (({_NOW} - t.xmin::text::bigint) & 4294967295)"
_IN_JSON = """
SELECT {name} || key, value FROM json_each_text(
    CASE WHEN pg_column_size({column}) <= {largest} AND json_typeof({column}::json) = 'object'
    THEN {column}::json END)"""


class Lookups:
    def __init__(self, database: Postgres, *, may_scan: bool = False) -> None:
        self.database = database
        self.may_scan = may_scan
        self._unsearched: dict[str, None] = {}
        self._sizes: dict[int, int] = {}
        self._samples: dict[int, list[Row]] = {}
        self._swept = 0
        self._unswept: set[int] = set()

    @cached_property
    def tables(self) -> list[Table]:
        return readable_tables(self.database)

    def is_small(self, table: Table) -> bool:
        return self.size(table) <= SMALL_BYTES

    def size(self, table: Table) -> int:
        """As it is now: the planner's figures are missing until it is analysed."""
        if table.oid not in self._sizes:
            self._sizes[table.oid] = self.database.query(_SIZE, {"oid": table.oid})[0][0]
        return self._sizes[table.oid]

    def may_read_all(self, table: Table) -> bool:
        return self.may_scan or self.is_small(table)

    def can_look_up(self, table: Table, column: str) -> bool:
        return column in table.indexed or self.may_read_all(table)

    def leave_out(self, table: Table, column: str) -> None:
        """For a column that was wanted and cannot be looked up, so that the report says so."""
        self._unsearched[f"{table.name}.{column}"] = None

    def notes(self) -> list[str]:
        notes = []
        if self._unsearched:
            columns = listed(list(self._unsearched), 200)
            notes.append(f"not searched, as the table is large and has no index there: {columns}; --scan reads it all")
        if self._unswept:
            tables = counted(len(self._unswept), "table")
            notes.append(f"{tables} searched by index only, as {byte_size(_MOST_SWEPT)} were scanned; --scan reads all")
        return notes

    def deleted_rows(self, table: Table) -> int | None:
        """Since its statistics were last reset. A replica does not count them."""
        sql = f"SELECT sum(pg_stat_get_tuples_deleted(relid))::bigint FROM {_PARTS} HAVING NOT pg_is_in_recovery()"
        return next((count for (count,) in self.database.query(sql, {"oid": table.oid})), None)

    def rows(
        self, table: Table, column: str, values: Iterable[str], *, most: int, columns: Collection[str] | None = None
    ) -> dict[str, list[Row]]:
        """For each value that the column holds, at most so many of its rows. Ask `can_look_up` first."""
        found = self.rows_by(table, [column], ((value,) for value in values), most=most, columns=columns)
        return {key[0]: rows for key, rows in found.items()}

    def rows_by(
        self, table: Table, by: Sequence[str], keys: Iterable[Key], *, most: int, columns: Collection[str] | None = None
    ) -> dict[Key, list[Row]]:
        """The same for values in several columns. An index on the first of them is used."""
        kinds = [kind_of(table, column) for column in by]
        wanted = [key for key in dict.fromkeys(keys) if all(map(may_hold, kinds, key))]
        names = [f"value_{number}" for number in range(len(by))]
        asked = f"unnest({', '.join(['%s::text[]'] * len(by))}) asked({', '.join(names)})"
        key = ", ".join(f"asked.{name}" for name in names)
        test = " AND ".join(
            f"{value_in(table, column)} = asked.{name}::{compared_as(kind)}"
            for column, name, kind in zip(by, names, kinds, strict=True)
        )
        row = row_as_json(table, table.columns if columns is None else columns)
        if by[0] in table.indexed:
            of_one_key = f"SELECT {row} AS row FROM {table.sql} t WHERE {test} LIMIT %s"
            sql = f"SELECT ARRAY[{key}], found.row FROM {asked}, LATERAL ({of_one_key}) found"
            query = self.database.query_by_index
            batches = list(pages_of(wanted, _BATCH))
        else:
            numbered = f"SELECT ARRAY[{key}] AS key, {row} AS row, row_number() OVER (PARTITION BY {key}) AS place"
            sql = f"SELECT key, row FROM ({numbered} FROM {asked} JOIN {table.sql} t ON {test}) found WHERE place <= %s"
            query = self.database.query
            batches = [wanted] if wanted else []  # one scan for all
        found: dict[Key, list[Row]] = {}
        for batch in batches:
            for values, matching in query(sql, [*map(list, zip(*batch, strict=True)), most]):
                found.setdefault(tuple(values), []).append(matching)
        return found

    def columns_holding(self, table: Table, columns: Sequence[str], values: Sequence[str]) -> dict[str, set[str]]:
        """Which of the values each column holds. In a small table, the texts under the keys of its JSON count too."""
        if self.is_small(table) and (self.may_scan or self._swept <= _MOST_SWEPT):
            self._swept += self.size(table)
            return self._sweep(table, columns, values)
        searched = [column for column in columns if column in table.indexed or self.may_scan]
        if self.is_small(table):
            self._unswept.add(table.oid)
        for column in columns:
            if not self.can_look_up(table, column) and not is_a_whole_number(table.columns[column]):
                self.leave_out(table, column)
        held = {column: set(self.rows(table, column, values, most=1, columns=[])) for column in searched}
        return {column: found for column, found in held.items() if found}

    def _sweep(self, table: Table, columns: Sequence[str], values: Sequence[str]) -> dict[str, set[str]]:
        cells = [f"SELECT {_as_literal(column)}, {value_in(table, column)}::text" for column in columns]
        for column in (column for column, kind in table.columns.items() if kind in ("json", "jsonb")):
            name = _as_literal(f"{column}.")
            cells.append(_IN_JSON.format(name=name, column=value_in(table, column), largest=_LARGEST_VALUE))
        if not cells:
            return {}
        sql = f"""SELECT DISTINCT cell.* FROM {table.sql} t, LATERAL ({" UNION ALL ".join(cells)}) cell(name, value)
            WHERE cell.value IN (SELECT unnest(%s::text[]))"""
        held: dict[str, set[str]] = {}
        texts = [value for value in values if may_hold("text", value)]
        for column, value in self.database.query(sql, [texts]):
            held.setdefault(column, set()).add(value)
        return held

    def sample(self, table: Table) -> list[Row]:
        """Its first pages alone are read."""
        if table.oid not in self._samples:
            sql = f"SELECT {row_as_json(table, table.columns)} FROM {table.sql} t LIMIT {_SAMPLED_ROWS}"
            self._samples[table.oid] = [row for (row,) in self.database.query(sql, [])]
        return self._samples[table.oid]


def business_tables(backend: Backend, lookups: Lookups) -> list[Table]:
    """Those that say what is true now. The agent's own records hold all its values, and would confirm anything."""
    if "claims.tables" in backend.switched_off:
        return []
    named = (backend.get("claims") or {}).get("tables")
    if isinstance(named, list):
        oids = {find_table(lookups.database, str(name)).oid for name in named}
        return [table for table in lookups.tables if table.oid in oids]
    return [table for table in lookups.tables if not _is_a_record_of_the_agent(table)]


def _is_a_record_of_the_agent(table: Table) -> bool:
    names = [words_of(column) for column in table.columns]
    return bool(_RUNTIMES_TABLES.fullmatch(table.relation)) or any(
        all(any(re.fullmatch(pattern, name) for name in names) for pattern in signs) for signs in _SIGNS_OF_RECORDS
    )


def kind_of(table: Table, column: str) -> str:
    """`column.key` stands for the text under a key of a JSON column."""
    return table.columns.get(column, "text")


def value_in(table: Table, column: str) -> str:
    """SQL for a column of the row `t`."""
    if column in table.columns:
        return f"t.{identifier(column)}"
    name, _, key = column.partition(".")
    return f"(t.{identifier(name)} ->> {_as_literal(key)})"


def with_json_keys(row: Row) -> Row:
    """With `column.key` in place of each object."""
    flat: Row = {}
    for column, value in row.items():
        flat |= {f"{column}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {column: value}
    return flat


def _as_literal(text: str) -> str:
    return literal(text).replace("%", "%%")


def compared_as(kind: str) -> str:
    """The type for a value that is looked for: it neither overflows nor is cut."""
    return _COMPARED_AS.get(kind, kind)


def is_a_whole_number(kind: str) -> bool:
    return kind in _WHOLE_NUMBERS


def may_be_a_key(kind: str) -> bool:
    return kind in (*_TEXTS, *_WHOLE_NUMBERS, "uuid")


def may_hold(kind: str, value: str) -> bool:
    """Whether a column of this type can hold the value, and could be a key."""
    if kind in _WHOLE_NUMBERS:
        return bool(_WHOLE_NUMBER.fullmatch(value))
    if kind == "uuid":
        return bool(_UUID.fullmatch(value))
    return kind in _TEXTS and value.replace("\n", "").isprintable()


def row_as_json(table: Table, columns: Iterable[str]) -> str:
    """SQL for these columns of the row `t`. Long texts are cut, and other large values left out."""
    pieces = []
    for column in columns:
        if column == VERSION:
            pieces += [f"{_VERSION} AS {VERSION}"] if table.has_versions else []
            continue
        kind = table.columns[column]
        value = f"t.{identifier(column)}"
        if kind in _TEXTS:
            value = f"left({value}::text, {LONGEST_TEXT})"
        elif kind.startswith("json") or kind.endswith("[]"):
            value = f"CASE WHEN pg_column_size({value}) <= {_LARGEST_VALUE} THEN {value} END"
        if not _UNREAD_TYPES.fullmatch(kind):
            pieces.append(f"{value} AS {identifier(column)}")
    return f"(SELECT to_jsonb(agent_debug_row) FROM (SELECT {', '.join(pieces)}) agent_debug_row)"
