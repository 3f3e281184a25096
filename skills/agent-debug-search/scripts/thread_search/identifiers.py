"""From an identifier that no thread holds to the rows that do, and from those to keys that a thread may hold."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from _shared.databases.discovery import connect, find_database
from _shared.databases.lookups import Lookups, Row, business_tables, is_a_whole_number, may_hold, row_as_json
from _shared.databases.postgres import Postgres, identifier
from _shared.databases.tables import Reference, Table, hides_rows
from _shared.databases.urls import PostgresAddress
from _shared.display.secret_names import is_secret_name, words_of
from _shared.display.text import listed
from _shared.errors import Unreadable
from _shared.events.selection import Selection
from _shared.settings import Backend

from .keys import Key, id_column, key_of, likeness_to_users, noun_of, users_tables

_MOST_ROWS = 20  # of a table, with one value; a value that more rows share identifies none
_MOST_CHILDREN = 200
_LONGEST = 320  # characters, as an email address may have
_PHONE = re.compile(r"\+?(?:[ ()./-]*\d){7,15}")
_PHONE_COLUMN = re.compile(r"phone|mobile|msisdn|whats_?app|(^|_)(tel|cell|fax)($|_)")
_NUMBER_COLUMN = re.compile(r"(^|_)(number|num|no|nr|code|ref|reference)$")
_TEXT_COLUMNS = """
SELECT attrelid::bigint, attname::text, base.typname = 'citext', nspname::text
FROM pg_attribute JOIN pg_type own ON own.oid = atttypid
JOIN pg_type base ON base.oid = coalesce(nullif(own.typbasetype, 0), own.oid)
JOIN pg_namespace ON pg_namespace.oid = base.typnamespace
WHERE attrelid = ANY(%s::bigint[]::oid[]) AND base.typname IN ('text', 'varchar', 'bpchar', 'citext')"""
_FOLDED_INDEXES = """
SELECT attname::text, fold
FROM pg_index JOIN pg_class i ON i.oid = indexrelid JOIN pg_am ON pg_am.oid = i.relam
JOIN pg_attribute ON attrelid = indrelid, unnest(ARRAY['lower', 'upper']) fold
WHERE indrelid = %s::bigint::oid AND indkey[0] = 0 AND indisvalid AND indpred IS NULL AND amname IN ('btree', 'hash')
AND indcollation[0] = attcollation
AND replace(pg_get_indexdef(indexrelid, 1, true), '::text', '') = format('%%s(%%I)', fold, attname)"""


@dataclass(frozen=True)
class FollowedKey:
    table: str
    column: str
    value: str
    fields: Sequence[str]  # if it counts only under these names
    foreign_key: str | None  # that leads to it; None for the row's own
    threads: int  # that hold it, among those searched


@dataclass(frozen=True)
class FollowedRow:
    table: str
    column: str
    value: Any
    keys: Sequence[FollowedKey]
    foreign_keys: Sequence[str]  # those that were followed


@dataclass(frozen=True)
class Followed:
    text: str
    tables_searched: int
    rows: Sequence[FollowedRow]


class Step(NamedTuple):
    """To the key of a row that a foreign key joins to the one that was found."""

    foreign_key: str  # schema.table.column
    key: Key


@dataclass
class FoundRow:
    table: Table
    column: str  # that holds the identifier
    cells: Row  # that one, and its keys
    keys: list[Key]  # its primary key first
    steps: list[Step] = field(default_factory=list)  # once they are taken

    def followed(self, threads: Mapping[Key, int]) -> "FollowedRow":
        """Of its keys, the first and those that a thread holds."""
        of_row = [(None, key) for key in self.keys if key is self.keys[0] or key in threads]
        steps = [step for step in dict.fromkeys(self.steps) if step.key in threads]
        keys = [
            FollowedKey(key.table, key.column, key.value, sorted(key.fields or ()), link, threads.get(key, 0))
            for link, key in (*of_row, *steps)
        ]
        foreign_keys = list(dict.fromkeys(step.foreign_key for step in self.steps))
        return FollowedRow(self.table.name, self.column, self.cells[self.column], keys, foreign_keys)


class _Test(NamedTuple):
    column: str
    sql: str
    parameter: Any


def is_identifier(text: str) -> bool:
    """An address, a number or a code, and not a word or a phrase."""
    words = text.split()
    if not 3 <= len(text) <= _LONGEST or not text.isprintable():
        return False
    if all(re.search(r"\d", word) for word in words):
        return True
    is_code = text.isupper() and (len(words) == 1 or re.search(r"\d", text))
    return bool(is_code or (len(words) == 1 and re.search(r"\w[@_.]\w", text)))


def open_tables(backend: Backend, selection: Selection, exits: contextlib.ExitStack) -> "Identifiers | None":
    """None where they are not to be read, or the backend has no Postgres."""
    if selection.names_one_source or "claims.tables" in backend.switched_off:
        return None
    address = find_database(backend)
    if not isinstance(address, PostgresAddress):
        return None
    database = connect(backend, address, exits)
    assert isinstance(database, Postgres)
    return Identifiers(backend, Lookups(database, may_scan=selection.scan))


class Identifiers:
    def __init__(self, backend: Backend, lookups: Lookups) -> None:
        self._lookups = lookups
        self._database = lookups.database
        self._notes: dict[str, None] = {}
        self._one_case: dict[str, None] = {}
        self.tables = {table.oid: table for table in business_tables(backend, lookups) if not _holds_secrets(table)}

    def notes(self) -> list[str]:
        notes = [*self._lookups.notes(), *self._notes]
        if self._one_case:
            columns = listed(list(self._one_case), 200)
            notes.append(f"searched only as typed, in small letters and in capitals: {columns}; --scan tries all ways")
        return notes

    def rows_holding(self, text: str) -> list[FoundRow]:
        found: list[FoundRow] = []
        for table in self.tables.values():
            with self._costing_a_line(table):
                found += self._rows_in(table, text.strip())
        return found

    def take_steps(self, row: FoundRow) -> None:
        """To the rows that it refers to, and those that refer to it."""
        for link in self._links_to_owners(row.table):
            with self._costing_a_line(row.table):
                row.steps += self._parent_steps(row, link)
        for child in self.tables.values():
            for link in child.references:
                if link.parent_oid == row.table.oid and row.cells.get(link.parent_column) is not None:
                    with self._costing_a_line(child):
                        row.steps += self._child_steps(child, link, str(row.cells[link.parent_column]))

    def note_rivals(self, key: Key) -> None:
        """For a key that was found under a name such as `user_id`."""
        table = next(table for table in self.tables.values() if table.name == key.table)
        rivals = [other.name for other in users_tables(table, self._lookups.tables)]
        if "user_id" in (key.fields or ()) and len(rivals) > 1:
            self._notes[f"a user_id may be the key of any of these, so it may be another's: {listed(rivals)}"] = None

    @contextlib.contextmanager
    def _costing_a_line(self, table: Table) -> Iterator[None]:
        try:
            yield
        except Unreadable as error:
            if self._database.connection.closed:
                raise
            self._database.release()
            self._notes[f"{table.name} was not searched: {error.cause}"] = None

    @cached_property
    def _text_columns(self) -> dict[tuple[int, str], str | None]:
        """For one of citext, that extension's schema. A domain counts as the type that it is made of."""
        found = self._database.query(_TEXT_COLUMNS, [list(self.tables)])
        return {(oid, column): schema if is_citext else None for oid, column, is_citext, schema in found}

    def _rows_in(self, table: Table, text: str) -> list[FoundRow]:
        columns = [column for column in table.columns if self._may_identify(table, column, text)]
        if not columns:
            return []
        if self._lookups.may_read_all(table):
            found = self._select(table, [self._in_any_form(table, column, text) for column in columns])
        else:
            found = [row for test in self._by_index(table, columns, text) for row in self._select(table, [test])]
        if not found and hides_rows(self._lookups.database, table):
            self._notes[f"row-level security may hide rows of {table.name} from this role"] = None
        if len(found) > _MOST_ROWS:
            self._notes[f"not followed, as over {_MOST_ROWS} rows hold it: {table.name}.{found[0][0]}"] = None
            return []
        return [FoundRow(table, column, cells, self._keys(table, cells)) for column, cells in found]

    def _may_identify(self, table: Table, column: str, text: str) -> bool:
        """A foreign key's value is found in the table that it refers to. An amount identifies nothing."""
        is_borrowed = any(link.column == column and link.parent_oid in self.tables for link in table.references)
        if is_borrowed or is_secret_name(column):
            return False
        if (table.oid, column) in self._text_columns:
            return True
        is_key = column in _key_columns(table) or bool(_NUMBER_COLUMN.search(words_of(column)))
        return (is_key or table.columns[column] == "uuid") and may_hold(table.columns[column], text.removeprefix("#"))

    def _in_any_form(self, table: Table, column: str, text: str) -> _Test:
        if (table.oid, column) not in self._text_columns:
            return _equal(table, column, text)
        value = f"t.{identifier(column)}::text"
        if _PHONE.fullmatch(text) and _PHONE_COLUMN.search(words_of(column)):
            return _Test(column, f"ltrim(regexp_replace({value}, '[^0-9]', '', 'g'), '0') ~ %s", _phone_pattern(text))
        return _Test(column, f"lower({value}) IN (SELECT lower(unnest(%s::text[])))", _spellings(text))

    def _by_index(self, table: Table, columns: Sequence[str], text: str) -> Iterator[_Test]:
        folds = dict(self._database.query(_FOLDED_INDEXES, [table.oid]))
        spellings = _spellings(text)
        for column in columns:
            value = f"t.{identifier(column)}"
            if fold := folds.get(column):
                folded = f"ARRAY(SELECT {fold}(unnest(%s::text[])))"
                yield _Test(column, f"{fold}({value}) = ANY({folded})", spellings)
            elif column not in table.indexed:
                self._lookups.leave_out(table, column)
            elif (table.oid, column) not in self._text_columns:
                yield _equal(table, column, text)
            elif schema := self._text_columns[table.oid, column]:  # it need not be on the search path
                citext = identifier(schema, "citext")
                yield _Test(column, f"{value} OPERATOR({identifier(schema)}.=) ANY(%s::text[]::{citext}[])", spellings)
            else:
                self._one_case[f"{table.name}.{column}"] = None
                kind = "bpchar" if table.columns[column] == "character" else "text"
                cases = [case(spelling) for spelling in spellings for case in (str, str.lower, str.upper)]
                yield _Test(column, f"{value} = ANY(%s::text[]::{kind}[])", cases)

    def _select(self, table: Table, tests: Sequence[_Test]) -> list[tuple[str, Row]]:
        """Each row with the first of the columns that holds the identifier."""
        links = [link.column for link in table.references if not is_secret_name(link.column)]
        shown = row_as_json(table, dict.fromkeys([*_key_columns(table), *links, *(test.column for test in tests)]))
        passed = ", ".join(test.sql for test in tests)
        sql = f"SELECT ARRAY[{passed}], {shown} FROM {table.sql} t WHERE {' OR '.join(test.sql for test in tests)}"
        parameters = [test.parameter for test in tests] * 2
        query = self._database.query if self._lookups.may_read_all(table) else self._database.query_by_index
        found = query(f"{sql} LIMIT {_MOST_ROWS + 1}", parameters)
        return [(tests[results.index(True)].column, cells) for results, cells in found]

    def _keys(self, table: Table, cells: Row) -> list[Key]:
        """A key that is borrowed from another table is that table's, and a step away."""
        borrowed = {link.column for link in table.references if link.parent_oid in self.tables}
        values = {column: cells.get(column) for column in _key_columns(table) if column not in borrowed}
        return [
            key_of(table, column, str(value), self._lookups.tables)
            for column, value in values.items()
            if isinstance(value, str | int) and value != ""
        ]

    def _links_to_owners(self, table: Table) -> list[Reference]:
        """An order's customer and a refund's order, but not an order's product: that is in anybody's threads."""
        links = [link for link in table.references if link.parent_oid in self.tables]
        return [link for link in links if self._is_personal(self.tables[link.parent_oid])] or links

    def _is_personal(self, table: Table) -> bool:
        parents = (self.tables.get(link.parent_oid) for link in table.references)
        return any(likeness_to_users(other) for other in (table, *parents) if other)

    def _parent_steps(self, row: FoundRow, link: Reference) -> list[Step]:
        if row.cells.get(link.column) is None:
            return []
        parent = self.tables[link.parent_oid]
        value = str(row.cells[link.column])
        foreign_key = f"{row.table.name}.{link.column}"
        if not likeness_to_users(parent) and self._may_be_shared(row.table, link, value):
            return []
        found = self._lookups.rows(parent, link.parent_column, [value], most=1, columns=_key_columns(parent))
        (cells,) = found.get(value, [{link.parent_column: value}])
        return [Step(foreign_key, key) for key in self._keys(parent, cells)]

    def _may_be_shared(self, table: Table, link: Reference, value: str) -> bool:
        """Whether many rows refer to the same parent, as to a country. The report then says so."""
        if self._lookups.can_look_up(table, link.column):
            rows = self._lookups.rows(table, link.column, [value], most=_MOST_ROWS + 1, columns=[link.column])
            if len(rows.get(value, ())) <= _MOST_ROWS:
                return False
            self._notes[f"not followed, as over {_MOST_ROWS} rows share it: {table.name}.{link.column}"] = None
        elif self._is_personal(self.tables[link.parent_oid]):
            return False
        else:
            self._lookups.leave_out(table, link.column)
        return True

    def _child_steps(self, child: Table, link: Reference, value: str) -> list[Step]:
        columns = _key_columns(child)
        if not columns:
            return []
        if not self._lookups.can_look_up(child, link.column):
            self._lookups.leave_out(child, link.column)
            return []
        foreign_key = f"{child.name}.{link.column}"
        rows = self._lookups.rows(child, link.column, [value], most=_MOST_CHILDREN + 1, columns=columns).get(value, [])
        if len(rows) > _MOST_CHILDREN:
            self._notes[f"not followed, as over {_MOST_CHILDREN} rows refer to it: {foreign_key}"] = None
            return []
        return [Step(foreign_key, key) for cells in rows for key in self._keys(child, cells)]


def _holds_secrets(table: Table) -> bool:
    """In `api_keys` or `reset_tokens`, the secret's column may have any name."""
    return is_secret_name(noun_of(table))


def _key_columns(table: Table) -> list[str]:
    """A thread may know a row by any column in which no value repeats, such as an order's number."""
    columns = dict.fromkeys([id_column(table), *sorted(table.unique)])
    return [
        column
        for column in columns
        if column and not is_secret_name(column) and not re.match("timestamp|date|bool", table.columns[column])
    ]


def _equal(table: Table, column: str, text: str) -> _Test:
    kind = table.columns[column]
    compared_as = "bigint" if is_a_whole_number(kind) else kind
    return _Test(column, f"t.{identifier(column)} = %s::text::{compared_as}", text.removeprefix("#"))


def _spellings(text: str) -> list[str]:
    """As people write a number: after a #, or in groups; and an address between < and >."""
    spellings = [text, text.strip("#<>"), text.replace(" ", "")]
    if _PHONE.fullmatch(text):
        digits = re.sub(r"\D", "", text)
        spellings += [digits, f"+{digits}"]
    return list(dict.fromkeys(spellings))


def _phone_pattern(text: str) -> str:
    """For digits with no leading zeros. Either number may lack its country's code, which has up to three."""
    digits = re.sub(r"\D", "", text.replace("(0)", "")).lstrip("0")
    if text.startswith(("+", "00")):
        return f"^({'|'.join(digits[start:] for start in range(4) if start == 0 or len(digits) - start >= 8)})$"
    return f"^[0-9]{{0,3}}{digits}$" if len(digits) >= 8 else f"^{digits}$"
