"""A Postgres table that the user names. The name is only ever looked up, so any text is safe."""

from dataclasses import dataclass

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


@dataclass(frozen=True)
class Table:
    oid: int
    schema: str
    relation: str
    kind: str  # pg_class.relkind
    columns: dict[str, str]  # each one's type
    key: tuple[str, ...]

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
