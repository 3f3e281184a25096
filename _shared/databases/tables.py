"""Postgres tables: all that a role may read, or one that the user names. A name is only ever looked up."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from ..display.text import listed
from ..errors import WrongCall, did_you_mean
from .postgres import Postgres, identifier

_TABLES = """
SELECT c.oid::bigint, nspname::text, relname::text, c.oid::regclass::text AS name, relkind::text,
       pg_table_is_visible(c.oid)
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^pg_' AND nspname <> 'information_schema'"""
_COLUMNS = """
SELECT attname::text, format_type(atttypid, NULL),
       (SELECT array_position((indkey::int2[])[0:indnkeyatts - 1], attnum) FROM pg_index
        WHERE indrelid = attrelid AND indisprimary)
FROM pg_attribute WHERE attrelid = %s::bigint::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
# The catalogue alone, so no table is locked. A partition is read through its parent.
_READABLE_COLUMNS = f"""
SELECT t.oid, nspname, relname, relkind, has_table_privilege(attrelid, 'SELECT'),
       attname::text, format_type(atttypid, NULL),
       (SELECT array_position((indkey::int2[])[0:indnkeyatts - 1], attnum) FROM pg_index
        WHERE indrelid = attrelid AND indisprimary),
       (SELECT bool_or(indisunique AND indnkeyatts = 1) FROM pg_index
        JOIN pg_class i ON i.oid = indexrelid JOIN pg_am ON pg_am.oid = i.relam
        WHERE indrelid = attrelid AND indkey[0] = attnum AND indcollation[0] = attcollation
            AND indisvalid AND indpred IS NULL AND amname IN ('btree', 'hash')),
       (SELECT ARRAY[confrelid::bigint::text, parent.attname::text] FROM pg_constraint
        JOIN pg_attribute parent ON parent.attrelid = confrelid AND parent.attnum = confkey[1]
        WHERE conrelid = a.attrelid AND contype = 'f' AND conkey = ARRAY[a.attnum] AND conparentid = 0 LIMIT 1)
FROM ({_TABLES} AND relkind IN ('r', 'p') AND NOT relispartition AND nspname <> 'agent_debug'
    AND has_schema_privilege(n.oid, 'USAGE')
    AND (%s OR NOT EXISTS (
        SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'))) t
JOIN pg_attribute a ON attrelid = t.oid::oid AND attnum > 0 AND NOT attisdropped
WHERE has_column_privilege(attrelid, attnum, 'SELECT') ORDER BY nspname, relname, attnum"""


class Reference(NamedTuple):
    """A foreign key of one column."""

    column: str
    parent_oid: int
    parent_column: str


@dataclass(frozen=True)
class Table:
    oid: int
    schema: str
    relation: str
    kind: str  # pg_class.relkind
    columns: dict[str, str]  # each one's type
    key: tuple[str, ...]
    # These are known only to `readable_tables`.
    indexed: frozenset[str] = frozenset()  # the columns that lead an index
    unique: frozenset[str] = frozenset()  # those of them in which no value repeats
    references: tuple[Reference, ...] = ()
    has_versions: bool = False  # a grant on some columns does not show which transaction wrote a row

    @property
    def name(self) -> str:
        return f"{self.schema}.{self.relation}"

    def column(self, named: str | None, usual: str) -> str | None:
        """The one that a setting names, or else the first of the usual names that the table has."""
        if named is not None and named not in self.columns:
            cause = f"{self.name} has no column {named!r}{did_you_mean(named, self.columns)}"
            raise WrongCall(cause, f"it has: {listed(list(self.columns))}")
        return named or next((name for name in usual.split() if name in self.columns), None)

    @property
    def sql(self) -> str:
        return identifier(self.schema, self.relation)


class _Column(NamedTuple):
    name: str
    kind: str
    place_in_key: int | None
    is_unique: bool | None  # None: it leads no index
    parent: list[str] | None


def readable_tables(database: Postgres, *, with_extensions: bool = False) -> list[Table]:
    """In every schema but ours, with the columns that this role may read. No view: reading one may run anything."""
    columns: dict[tuple[int, str, str, str, bool], list[_Column]] = defaultdict(list)
    for row in database.query(_READABLE_COLUMNS, [with_extensions]):
        columns[row[:5]].append(_Column(*row[5:]))
    return [_table_with(of_table, *names) for names, of_table in columns.items()]


def _table_with(columns: list[_Column], oid: int, schema: str, relation: str, kind: str, is_whole: bool) -> Table:
    key = sorted((column.place_in_key, column.name) for column in columns if column.place_in_key is not None)
    return Table(
        oid,
        schema,
        relation,
        kind,
        {column.name: column.kind for column in columns},
        tuple(name for _, name in key),
        frozenset(column.name for column in columns if column.is_unique is not None),
        frozenset(column.name for column in columns if column.is_unique),
        tuple(Reference(column.name, int(column.parent[0]), column.parent[1]) for column in columns if column.parent),
        is_whole,
    )


def hides_rows(database: Postgres, table: Table) -> bool:
    """Whether row-level security applies to this role there."""
    return bool(database.query("SELECT row_security_active(%s::bigint::oid)", [table.oid])[0][0])


def table_names(database: Postgres, pattern: str) -> list[str]:
    """Those outside our own schema whose name a regular expression finds."""
    sql = f"SELECT name FROM ({_TABLES} AND relname ~* %s AND nspname <> 'agent_debug') t ORDER BY 1"
    return [name for (name,) in database.query(sql, [pattern])]


def find_table(database: Postgres, name: str) -> Table:
    """`table` or `schema.table`, as it is spelled or as SQL would read it."""
    tables = database.query(_TABLES)
    for spelled in (name, name.lower()):
        found = [
            row
            for row in tables
            if spelled in (f"{row[1]}.{row[2]}", row[3], f'"{row[1]}"."{row[2]}"', f'{row[1]}."{row[2]}"')
        ]
        bare = [row for row in tables if spelled in (row[2], f'"{row[2]}"')]
        if found := found or [row for row in bare if row[5]] or bare:
            break
    if len(found) > 1:
        raise WrongCall(f"{name!r} may be {' or '.join(row[3] for row in found)}", "give the schema too")
    if not found:
        raise WrongCall(
            f"{database.address.shown} has no table {name!r}{did_you_mean(name, [row[2] for row in tables])}",
            "check the name; one in another schema is written schema.table",
        )
    oid, schema, relation, _, kind, _ = found[0]
    columns = database.query(_COLUMNS, [oid])
    key = sorted((place, column) for column, _, place in columns if place is not None)
    return Table(oid, schema, relation, kind, {row[0]: row[1] for row in columns}, tuple(column for _, column in key))
