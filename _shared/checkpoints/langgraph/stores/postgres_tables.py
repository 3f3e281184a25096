"""Finding LangGraph's tables among a database's schemas, and naming them in SQL."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ....databases.batches import ROW_BYTES, by_bytes, pages_of, size_in_postgres
from ....databases.postgres import Postgres, identifier
from ....display.text import listed
from ....errors import NotThere, Unreadable, WrongCall, did_you_mean

TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
_CATALOG = """
SELECT n.nspname::text, c.relname::text, array_agg(a.attname::text), pg_table_is_visible(c.oid),
       has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'), row_security_active(c.oid)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_attribute a ON a.attrelid = c.oid
WHERE c.relname = ANY(%s::name[]) AND c.relkind IN ('r', 'p', 'v', 'f') AND a.attnum > 0 AND NOT a.attisdropped
GROUP BY n.oid, n.nspname, c.oid, c.relname ORDER BY 1
"""
CHECKPOINT_BYTES = size_in_postgres("checkpoint", "jsonb")
_THREAD_SIZES = f"""
SELECT thread_id, sum(size)::bigint FROM (
    SELECT thread_id, {CHECKPOINT_BYTES} AS size FROM {{checkpoints}} WHERE thread_id = ANY(%(threads)s::text[])
    UNION ALL SELECT thread_id, {ROW_BYTES} + coalesce(octet_length(blob), 0)
    FROM {{checkpoint_writes}} WHERE thread_id = ANY(%(threads)s::text[])
    UNION ALL SELECT thread_id, coalesce(octet_length(blob), 0)
    FROM {{checkpoint_blobs}} WHERE %(with_states)s AND thread_id = ANY(%(threads)s::text[])
) sizes GROUP BY 1"""
_THREADS_MEASURED = 1000  # in one query


@dataclass(frozen=True)
class Layout:
    schema: str
    on_search_path: bool
    readable: bool
    rows_are_filtered: bool
    shallow: bool
    has_task_path: bool


class Tables:
    def __init__(self, database: Postgres, layout: Layout) -> None:
        self.database = database
        self._names = {
            **{table: identifier(layout.schema, table) for table in TABLES},
            "id": "(checkpoint ->> 'id')" if layout.shallow else "checkpoint_id",
            "parent": "NULL::text" if layout.shallow else "parent_checkpoint_id",
            "version": "true" if layout.shallow else "version = v.value",
            "path": "task_path" if layout.has_task_path else "''::text",
        }

    def query(self, sql: str, parameters: Sequence[Any] | Mapping[str, Any]) -> list[tuple[Any, ...]]:
        """The tables, and the columns that differ between savers, stand in braces."""
        return self.database.query(sql.format(**self._names), parameters)

    def thread_batches(self, thread_ids: Sequence[str], *, with_states: bool = False) -> Iterator[list[str]]:
        """By the bytes of their checkpoints and write rows."""
        for page in pages_of(thread_ids, _THREADS_MEASURED):
            parameters = {"threads": page, "with_states": with_states}
            sizes = dict(self.query(_THREAD_SIZES, parameters)) if len(page) > 1 else {}
            yield from by_bytes((thread_id, sizes.get(thread_id)) for thread_id in page)


def find_layouts(database: Postgres) -> list[Layout]:
    rows = {(row[0], row[1]): row[2:] for row in database.query(_CATALOG, [list(TABLES)])}
    layouts = []
    for (schema, table), (columns, visible, readable, filtered) in rows.items():
        is_complete = all((schema, name) in rows for name in TABLES)
        if table == "checkpoints" and is_complete and {"thread_id", "checkpoint_ns", "checkpoint"} <= set(columns):
            has_task_path = "task_path" in rows[schema, "checkpoint_writes"][0]
            layouts.append(Layout(schema, visible, readable, filtered, "checkpoint_id" not in columns, has_task_path))
    return layouts


def choose_layout(database: Postgres, layouts: list[Layout], schema: str | None) -> Layout:
    """The named schema, else the one that the backend's own SQL would reach, else the only one."""
    names = [layout.schema for layout in layouts]
    if not layouts:
        raise NotThere(
            f"{database.address.shown} has no LangGraph tables ({', '.join(TABLES)}) in any schema",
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
