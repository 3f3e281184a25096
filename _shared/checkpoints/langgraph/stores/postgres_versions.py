"""For each thread in Postgres, a token that changes when any of its rows is added, changed or deleted.

A row's `xmin` is the transaction that wrote it as it now is, so no value need be read. Vacuum leaves it as it is.
Transactions are numbered anew in another server, and again after a server's files are put back from a copy. So a token
also names the server, and holds the newest checkpoint's id, which no other run has.
"""

from collections.abc import Sequence

from ....databases.batches import pages_of
from ....databases.postgres import quoted
from ....events.threads import digest_of_stored
from .postgres_tables import TABLES, Tables

# A view, a foreign table or partition, and storage other than the heap (2) have no xmin that tells anything.
# A grant on columns does not reach it.
_TABLES = """
WITH RECURSIVE parts(id) AS (
    SELECT unnest(%s::text[])::regclass::oid UNION SELECT inhrelid FROM pg_inherits JOIN parts ON inhparent = id
)
SELECT array_agg(id ORDER BY id) FILTER (WHERE NOT relispartition),
       bool_and(relkind IN ('r', 'p') AND relam IN (0, 2) AND (relispartition OR has_table_privilege(id, 'SELECT'))),
       has_function_privilege(to_regprocedure('pg_control_system()'), 'EXECUTE')
FROM parts JOIN pg_class ON oid = id"""
_SERVER = "SELECT system_identifier FROM pg_control_system()"
_SERVER_START = "SELECT extract(epoch FROM pg_postmaster_start_time())"
# A sum, as the order of rows depends on the plan. Each thread is a look-up in each index, whatever the tables' size.
_VERSIONS = """
SELECT k.thread, concat_ws(' ', %(origin)s::text, c.newest, c.hash,
    coalesce((SELECT HASH FROM {checkpoint_writes} r WHERE thread_id = k.thread), 0),
    coalesce((SELECT HASH FROM {checkpoint_blobs} r WHERE thread_id = k.thread), 0))
FROM unnest(%(threads)s::text[]) k(thread), LATERAL (
    SELECT max({id} COLLATE "C") AS newest, HASH AS hash FROM {checkpoints} r WHERE thread_id = k.thread
) c WHERE c.hash IS NOT NULL"""
_BY_XMIN = _VERSIONS.replace("HASH", "sum(hash_array_extended(ARRAY[r.xmin], 0))")
_BY_CONTENT = _VERSIONS.replace("HASH", "sum(hashtextextended(ROW(r.*)::text, 0))")
_PAGE = 500


def versions(tables: Tables, schema: str, thread_ids: Sequence[str]) -> dict[str, str]:
    ((table_ids, has_xmin, may_identify),) = tables.query(_TABLES, [[quoted(schema, table) for table in TABLES]])
    if has_xmin:
        ((server,),) = tables.query(_SERVER if may_identify else _SERVER_START, ())
        sql = _BY_XMIN
        origin = digest_of_stored((server, table_ids))[:16]
        pages = pages_of(thread_ids, _PAGE)
    else:
        sql = _BY_CONTENT
        origin = "content"
        pages = tables.thread_batches(thread_ids, with_states=True)
    return dict(row for page in pages for row in tables.query(sql, {"origin": origin, "threads": page}))
