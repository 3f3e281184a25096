"""Finding LangGraph's tables among a database's schemas."""

from dataclasses import dataclass

from ....databases.postgres import Postgres
from ....display.text import listed
from ....errors import NotThere, Unreadable, WrongCall, did_you_mean

_TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
_CATALOG = """
SELECT n.nspname::text, c.relname::text, array_agg(a.attname::text), pg_table_is_visible(c.oid),
       has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'), row_security_active(c.oid)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_attribute a ON a.attrelid = c.oid
WHERE c.relname = ANY(%s::name[]) AND c.relkind IN ('r', 'p', 'v', 'f') AND a.attnum > 0 AND NOT a.attisdropped
GROUP BY n.oid, n.nspname, c.oid, c.relname ORDER BY 1
"""


@dataclass(frozen=True)
class Layout:
    schema: str
    on_search_path: bool
    readable: bool
    rows_are_filtered: bool
    shallow: bool
    has_task_path: bool


def find_layouts(database: Postgres) -> list[Layout]:
    rows = {(row[0], row[1]): row[2:] for row in database.query(_CATALOG, [list(_TABLES)])}
    layouts = []
    for (schema, table), (columns, visible, readable, filtered) in rows.items():
        is_complete = all((schema, name) in rows for name in _TABLES)
        if table == "checkpoints" and is_complete and {"thread_id", "checkpoint_ns", "checkpoint"} <= set(columns):
            has_task_path = "task_path" in rows[schema, "checkpoint_writes"][0]
            layouts.append(Layout(schema, visible, readable, filtered, "checkpoint_id" not in columns, has_task_path))
    return layouts


def choose_layout(database: Postgres, layouts: list[Layout], schema: str | None) -> Layout:
    """The named schema, else the one that the backend's own SQL would reach, else the only one."""
    names = [layout.schema for layout in layouts]
    if not layouts:
        raise NotThere(
            f"{database.address.shown} has no LangGraph tables ({', '.join(_TABLES)}) in any schema",
            f"check that {database.address.origin} is the database that the agent writes to (a dev server may keep "
            "state in memory); for tables of your own, use --table or the `reader` and `decoder` settings",
        )
    if schema is not None and schema not in names:
        raise Unreadable(
            f"schema {schema!r} has no LangGraph tables{did_you_mean(schema, names)}",
            f"give --schema one that has: {listed(names)}",
        )
    chosen = [layout for layout in layouts if (layout.schema == schema if schema else layout.on_search_path)] or layouts
    if len(chosen) > 1:
        raise WrongCall(f"LangGraph's tables are in several schemas: {listed(names)}", "choose one with --schema")
    return chosen[0]
