"""Which of a server's graphs wrote a thread, by the server's own record."""

from collections.abc import Sequence

from ...databases.postgres import identifier
from .entries import Entry, Store
from .stores.postgres import PostgresStore

_IS_AEGRAS = """
SELECT count(*) = 2 FROM pg_attribute
WHERE attrelid = to_regclass(%s) AND has_column_privilege(attrelid, attnum, 'SELECT')
AND (attname, atttypid) IN (('thread_id', 'text'::regtype), ('metadata_json', 'jsonb'::regtype))"""


def graph_names(store: Store, newest: Sequence[Entry]) -> dict[str, str]:
    """By thread. LangGraph's server stores the name with each checkpoint, and Aegra in a table of its own."""
    names = {entry.key.thread_id: entry.metadata.get("graph_id") for entry in newest}
    unnamed = [thread_id for thread_id, name in names.items() if not name]
    if unnamed and isinstance(store, PostgresStore):
        table = identifier(store.layout.schema, "thread")
        if store.database.query(_IS_AEGRAS, [table])[0][0]:
            sql = f"SELECT thread_id, metadata_json ->> 'graph_id' FROM {table} WHERE thread_id = ANY(%s::text[])"
            names.update(store.database.query(sql, [unnamed]))
    return {thread_id: str(name) for thread_id, name in names.items() if name}
