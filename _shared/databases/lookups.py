"""Rows of the backend's own tables, by the values in a column. A large table is read by an index, or not at all."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from ..display.text import listed
from .postgres import Postgres, identifier
from .tables import Table, readable_tables

Row: TypeAlias = dict[str, Any]  # as in JSON, so a time is ISO text

SMALL_BYTES = 16_000_000  # such a table is scanned within a few hundredths of a second
LONGEST_TEXT = 500
_BATCH = 2000  # values
_LARGEST_VALUE = 4000  # bytes as stored, of JSON or an array
_TEXTS = ("text", "character varying", "character", "citext")
_WHOLE_NUMBERS = ("smallint", "integer", "bigint", "numeric")
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_UUID = re.compile(r"[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}")
_UNREAD_TYPES = re.compile(r"bytea|tsvector|(\w+\.)?(vector|halfvec|sparsevec|geometry|geography)")
_SIZE = """
SELECT coalesce(sum(pg_relation_size(relid)), 0)::bigint
FROM (SELECT relid FROM pg_partition_tree(%(oid)s::bigint::oid) UNION SELECT %(oid)s::bigint::oid
      UNION SELECT inhrelid FROM pg_inherits WHERE inhparent = %(oid)s::bigint::oid) parts"""


class Lookups:
    def __init__(self, database: Postgres, *, may_scan: bool = False) -> None:
        self.database = database
        self.may_scan = may_scan
        self._unsearched: dict[str, None] = {}
        self._sizes: dict[int, int] = {}

    @cached_property
    def tables(self) -> list[Table]:
        return readable_tables(self.database)

    def is_small(self, table: Table) -> bool:
        """By its size now: the planner's figures are missing until it is analysed."""
        if table.oid not in self._sizes:
            self._sizes[table.oid] = self.database.query(_SIZE, {"oid": table.oid})[0][0]
        return self._sizes[table.oid] <= SMALL_BYTES

    def may_read_all(self, table: Table) -> bool:
        return self.may_scan or self.is_small(table)

    def can_look_up(self, table: Table, column: str) -> bool:
        return column in table.indexed or self.may_read_all(table)

    def leave_out(self, table: Table, column: str) -> None:
        """For a column that was wanted and cannot be looked up, so that the report says so."""
        self._unsearched[f"{table.name}.{column}"] = None

    def notes(self) -> list[str]:
        if not self._unsearched:
            return []
        columns = listed(list(self._unsearched), 200)
        return [f"not searched, as the table is large and has no index there: {columns}; --scan reads it all"]

    def hides_rows(self, table: Table) -> bool:
        return bool(self.database.query("SELECT row_security_active(%s::bigint::oid)", [table.oid])[0][0])

    def rows(
        self, table: Table, column: str, values: Iterable[str], *, most: int, columns: Collection[str] | None = None
    ) -> dict[str, list[Row]]:
        """For each value that the column holds, at most so many of its rows. Ask `can_look_up` first."""
        kind = table.columns[column]
        wanted = [value for value in dict.fromkeys(values) if may_hold(kind, value)]
        shown = row_as_json(table, table.columns if columns is None else columns)
        test = f"t.{identifier(column)} = asked.wanted::{_compared_as(kind)}"
        found: dict[str, list[Row]] = {}
        for value, row in self._matches(table, column, shown, test, wanted, most):
            found.setdefault(value, []).append(row)
        return found

    def _matches(
        self, table: Table, column: str, shown: str, test: str, wanted: Sequence[str], most: int
    ) -> Iterator[tuple[Any, ...]]:
        if column in table.indexed:
            sql = f"""SELECT asked.wanted, found.* FROM unnest(%s::text[]) asked(wanted),
                LATERAL (SELECT {shown} FROM {table.sql} t WHERE {test} LIMIT %s) found"""
            for start in range(0, len(wanted), _BATCH):
                yield from self.database.query_by_index(sql, [wanted[start : start + _BATCH], most])
        elif wanted:  # one scan for all values
            sql = f"""SELECT value, found FROM (
                SELECT asked.wanted AS value, {shown} AS found,
                    row_number() OVER (PARTITION BY asked.wanted) AS place
                FROM unnest(%s::text[]) asked(wanted) JOIN {table.sql} t ON {test}) matches WHERE place <= %s"""
            yield from self.database.query(sql, [wanted, most])


def may_hold(kind: str, value: str) -> bool:
    """Whether a column of this type can hold the value, and could be a key."""
    if kind in _WHOLE_NUMBERS:
        return bool(_WHOLE_NUMBER.fullmatch(value))
    if kind == "uuid":
        return bool(_UUID.fullmatch(value))
    return kind in _TEXTS and value.replace("\n", "").isprintable()


def _compared_as(kind: str) -> str:
    return {"smallint": "bigint", "integer": "bigint", "character": "bpchar"}.get(kind, kind)


def row_as_json(table: Table, columns: Iterable[str]) -> str:
    """SQL for these columns of the row `t`. Long texts are cut, and other large values left out."""
    pieces = []
    for column in columns:
        kind = table.columns[column]
        value = f"t.{identifier(column)}"
        if kind in _TEXTS:
            value = f"left({value}::text, {LONGEST_TEXT})"
        elif kind.startswith("json") or kind.endswith("[]"):
            value = f"CASE WHEN pg_column_size({value}) <= {_LARGEST_VALUE} THEN {value} END"
        if not _UNREAD_TYPES.fullmatch(kind):
            pieces.append(f"{value} AS {identifier(column)}")
    return f"(SELECT to_jsonb(agent_debug_row) FROM (SELECT {', '.join(pieces)}) agent_debug_row)"
