"""Questions across 10,000 threads, without an index and with one, against the scripts that a coding agent would write.

`--large` adds 100,000 threads. Other words choose among the questions.
"""

import itertools
import json
import sys
import tempfile
from pathlib import Path

from many_threads import backend_with, graph_on
from measure import median, once, report, side_by_side

from cluster import dask_cluster
from support import ENVIRONMENT, script_of, thread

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
BY_TOOL = "SELECT name, outcome, count(*), avg(seconds) FROM events WHERE kind = 'tool' GROUP BY 1, 2"
# The skill and its flags, and what shows that it has read every thread.
QUESTIONS = {
    "failures": (["failures"], lambda data: data["thread_count"]),
    "tokens": (["tokens", "--price", "*=1,1"], lambda data: data["run_count"]),
    "loops": (["loops"], lambda data: data["run_count"]),
    "latency": (["latency"], lambda data: data["thread_count"]),
    "count": (["search", "--sql", "SELECT count(*) FROM events"], lambda data: data["total"]),
    "by-tool": (["search", "--sql", BY_TOOL], lambda data: data["total"]),
    "review": (["monitor", "--review"], lambda data: data["threads"]),
    "monitor": (["monitor", "--window", "6h"], lambda data: _threads_checked(data["agents"][0]["checks"])),
}
CHOSEN = [word for word in sys.argv[1:] if word in QUESTIONS] or list(QUESTIONS)
RUNS = 3


def _threads_checked(checks):
    (detail,) = (check["detail"] for check in checks if check["name"] == "failed threads")
    return int(detail.split()[2].replace(",", ""))


def skill(topic, *flags):
    return [sys.executable, script_of(topic), "--json", *flags]


def asking(name):
    return skill(*QUESTIONS[name][0], "--since", "1d")


def checked(name, measured, count):
    assert QUESTIONS[name][1](json.loads(measured.out)) == count, name
    return measured


def without_an_index(database, folder):
    measured = {}
    for name in CHOSEN:
        ours, theirs = side_by_side(asking(name), stream(database), RUNS, folder)
        assert int(theirs.out) == 160_000
        report(f"{name}, no index", checked(name, ours, 10_000), theirs)
        measured[name] = ours
    ours, theirs = side_by_side(FIND, [sys.executable, "-c", SCAN, database.url], 5, folder)
    assert json.loads(ours.out)["total"] == int(theirs.out) == 10
    report("search for a rare phrase", ours, theirs)
    transcript = skill("transcript", "--thread-id", "t7")
    ours, theirs = side_by_side(transcript, [sys.executable, "-c", GET_TUPLE, database.url], 9, folder)
    assert (json.loads(ours.out)["turns"], theirs.out) == (4, "16\n")
    report("transcript", ours, theirs)
    return measured


def making_the_index(name, database, folder, *flags):
    pairs = []
    for _ in range(RUNS):
        once(skill("search", "--drop-index"), folder)
        pairs.append((once([*MAKE, *flags], folder), once(stream(database))))
    ours, theirs = map(median, zip(*pairs, strict=True))
    index = json.loads(ours.out)["index"]
    assert index["refreshed"] == 10_000
    report(f"{name} ({Path(index['path']).stat().st_size / 1e6:.0f} MB)", ours, theirs)
    return ours


def with_the_index(database, folder):
    """Before each run, another hundred threads get one more turn."""
    graph = graph_on(database)
    ids = itertools.cycle(f"t{number}" for start in range(1, 100) for number in range(start, 10_000, 100))

    def after_changes(command):
        for thread_id in itertools.islice(ids, 100):
            graph.invoke({"messages": [("user", "And A-5?")]}, thread(thread_id, user_id="u_1", release="1.0"))
        ours = once(command, folder)
        assert json.loads(ours.out).get("index", {"refreshed": 100})["refreshed"] == 100
        return ours, once(stream(database))

    for name in CHOSEN:
        first, *later = (after_changes(asking(name)) for _ in range(1 + RUNS))
        ours, theirs = map(median, zip(*later, strict=True))
        report(f"{name}, first with the index", checked(name, first[0], 10_000), theirs)
        report(f"{name}, with the index", checked(name, ours, 10_000), theirs)
    ours, theirs = map(median, zip(*(after_changes(FIND) for _ in range(RUNS)), strict=True))
    assert json.loads(ours.out)["total"] == 10
    report("search for a rare phrase, with the index", ours, theirs)


def only_the_changed_threads(database):
    """No index can make a question take less than this."""
    with backend_with(100) as (_, folder):
        ours, theirs = side_by_side(asking("failures"), stream(database), RUNS, folder)
    report("failures on a store of only 100 threads", checked("failures", ours, 100), theirs)


def ten_times_as_many(measured, made):
    with backend_with(100_000) as (_, folder):
        for name in CHOSEN:
            report(f"{name}, 100,000 threads", checked(name, once(asking(name), folder), 100_000), measured[name])
        with tempfile.TemporaryDirectory() as logs, dask_cluster(Path(logs)) as cluster:
            on_workers = once([*MAKE, "--cluster", cluster.address], folder)
        print(f"making the index on two workers, 100,000 threads: {on_workers}")
        once(skill("search", "--drop-index"), folder)
        report("making the index, 100,000 threads", once(MAKE, folder), made)
        for name in CHOSEN:
            once(asking(name), folder)
            print(f"{name}, 100,000 threads with the index: {checked(name, once(asking(name), folder), 100_000)}")


def stream(database):
    return [sys.executable, "-c", STREAM, database.url]


FIND = skill("search", "--find", "Purple Zeppelin")
MAKE = skill("search", "--index", "--since", "1d")

with tempfile.TemporaryDirectory() as scratch:
    ENVIRONMENT["XDG_CACHE_HOME"] = scratch
    with backend_with(10_000) as (database, folder):
        measured = without_an_index(database, folder)
        with dask_cluster(Path(scratch, "cluster")) as cluster:
            making_the_index("making the index on two workers", database, folder, "--cluster", cluster.address)
        made = making_the_index("making the index", database, folder)
        with_the_index(database, folder)
        only_the_changed_threads(database)
    if "--large" in sys.argv:
        ten_times_as_many(measured, made)
