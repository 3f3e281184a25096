"""Questions across 10,000 threads, against the scripts that a coding agent would write. `--large` adds 100,000."""

import json
import sys

from many_threads import backend_with
from measure import once, report, side_by_side

from support import script_of

STREAM = """
import sys, ormsgpack, psycopg
def unpack(data):
    return ormsgpack.unpackb(data, ext_hook=lambda code, inner: unpack(inner), option=ormsgpack.OPT_NON_STR_KEYS)
sql = '''SELECT w.thread_id, w.channel, w.type, w.blob, c.checkpoint ->> 'ts', c.metadata FROM checkpoint_writes w
    JOIN checkpoints c USING (thread_id, checkpoint_ns, checkpoint_id)
    ORDER BY w.thread_id, w.checkpoint_id, w.task_id, w.idx'''
with psycopg.connect(sys.argv[1]) as connection, connection.cursor("rows") as cursor:
    cursor.itersize = 2000
    print(sum(1 for row in cursor.execute(sql) if row[2] == "msgpack" and unpack(row[3])))
"""
SCAN = """
import sys, psycopg
sql = "SELECT count(DISTINCT thread_id) FROM checkpoint_blobs WHERE encode(blob, 'escape') ILIKE '%purple zeppelin%'"
print(psycopg.connect(sys.argv[1]).execute(sql).fetchone()[0])
"""
GET_TUPLE = """
import sys
from langgraph.checkpoint.postgres import PostgresSaver
with PostgresSaver.from_conn_string(sys.argv[1]) as saver:
    print(len(saver.get_tuple({"configurable": {"thread_id": "t7"}}).checkpoint["channel_values"]["messages"]))
"""
# What shows that a skill has read every thread.
THREADS_READ = {
    "tokens": lambda data: data["run_count"],
    "loops": lambda data: data["calls"] // 4,
    "failures": lambda data: data["thread_count"],
    "latency": lambda data: data["thread_count"],
    "monitor": lambda data: next(
        int(check["detail"].split()[2].replace(",", ""))
        for check in data["agents"][0]["checks"]
        if check["name"] == "failed threads"
    ),
}
TOPICS = [word for word in sys.argv[1:] if word in THREADS_READ] or list(THREADS_READ)


def skill(topic, *flags):
    return [sys.executable, script_of(topic), "--json", *flags]


def whole(topic, count):
    flags = {"tokens": ["--price", "*=1,1"], "monitor": ["--window", "6h"]}.get(topic, [])
    return skill(topic, "--since", "1d", *flags), lambda out: THREADS_READ[topic](json.loads(out)) == count


measured = {}
with backend_with(10_000) as (database, folder):
    for topic in TOPICS:
        command, is_whole = whole(topic, 10_000)
        ours, theirs = side_by_side(command, [sys.executable, "-c", STREAM, database.url], 3, folder)
        assert is_whole(ours.out) and int(theirs.out) == 160_000
        report(topic, ours, theirs, "2x, 200 MB", lambda ratio, size=ours.megabytes: ratio <= 2 and size < 200)
        measured[topic] = ours
    search = skill("search", "--find", "Purple Zeppelin")
    ours, theirs = side_by_side(search, [sys.executable, "-c", SCAN, database.url], 5, folder)
    assert json.loads(ours.out)["total"] == int(theirs.out) == 10
    report("search for a rare phrase", ours, theirs, "2x", lambda ratio: ratio <= 2)
    transcript = skill("transcript", "--thread-id", "t7")
    ours, theirs = side_by_side(transcript, [sys.executable, "-c", GET_TUPLE, database.url], 9, folder)
    assert json.loads(ours.out)["turns"] == 4 and theirs.out == "16\n"
    report("transcript", ours, theirs, "1.3x", lambda ratio: ratio <= 1.3)

if "--large" in sys.argv:
    with backend_with(100_000) as (database, folder):
        for topic in TOPICS:
            command, is_whole = whole(topic, 100_000)
            large = once(command, folder)
            assert is_whole(large.out)
            report(f"{topic}, 100,000 threads", large, measured[topic], "linear", lambda ratio: ratio < 12)
