"""resume and --sizes over 10,000 threads, of which 1,000 wait."""

import json
import sys

from many_threads import backend_with
from measure import report, side_by_side

from support import script_of

LAST_CHECKPOINTS = """
import sys, psycopg
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
sql = '''SELECT c.thread_id, c.checkpoint, b.type, b.blob FROM (
    SELECT DISTINCT ON (thread_id) * FROM checkpoints WHERE checkpoint_ns = '' ORDER BY thread_id, checkpoint_id DESC
) c, jsonb_each_text(c.checkpoint -> 'channel_versions') v, checkpoint_blobs b
WHERE b.type <> 'empty'
AND (b.thread_id, b.checkpoint_ns, b.channel, b.version) = (c.thread_id, '', v.key, v.value)'''
serializer = JsonPlusSerializer()
print(len({row[0] for row in psycopg.connect(sys.argv[1]).execute(sql) if serializer.loads_typed(row[2:])}))
"""
SIZES = """
import sys, psycopg
sql = '''SELECT thread_id, sum(bytes) FROM (
    SELECT thread_id, octet_length(blob) AS bytes FROM checkpoint_blobs
    UNION ALL SELECT thread_id, octet_length(blob) FROM checkpoint_writes
    UNION ALL SELECT thread_id, pg_column_size(checkpoint) + pg_column_size(metadata) FROM checkpoints
) rows GROUP BY 1 ORDER BY 2 DESC LIMIT 10'''
by_key = "SELECT channel, sum(octet_length(blob)), count(*), max(octet_length(blob)) FROM checkpoint_blobs GROUP BY 1"
with psycopg.connect(sys.argv[1]) as connection:
    print(connection.execute(sql).fetchall()[0][1], len(connection.execute(by_key).fetchall()))
"""

with backend_with(10_000, waiting=1000) as (database, folder):
    resume = [sys.executable, script_of("resume"), "--graph", "app:builder", "--json"]
    ours, theirs = side_by_side(resume, [sys.executable, "-c", LAST_CHECKPOINTS, database.url], 3, folder)
    assert json.loads(ours.out)["counts"] == {"blocked": 0, "unknown": 0, "ready": 1000} and theirs.out == "10000\n"
    report("resume", ours, theirs, "3x", lambda ratio: ratio <= 3)
    sizes = [sys.executable, script_of("checkpoint"), "--sizes", "--json"]
    ours, theirs = side_by_side(sizes, [sys.executable, "-c", SIZES, database.url], 5, folder)
    assert json.loads(ours.out)["threads"][0]["bytes"] == int(theirs.out.split()[0])
    report("--sizes", ours, theirs, "2x", lambda ratio: ratio <= 2)
