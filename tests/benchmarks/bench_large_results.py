"""Threads whose tool results take megabytes, against a script that only unpacks them."""

import json
import sys
import tempfile

from many_threads import COLUMNS
from measure import report, side_by_side

from chats import Chats
from private_postgres import private_postgres
from support import Database, script_of

LINE = "<p>lorem ipsum dolor sit amet</p>\n"
UNPACK = """
import sys, ormsgpack, psycopg
def unpack(data):
    return ormsgpack.unpackb(data, ext_hook=lambda code, inner: unpack(inner))
sql = "SELECT blob FROM checkpoint_writes WHERE channel = 'messages' AND thread_id LIKE %s"
with psycopg.connect(sys.argv[1]) as connection, connection.cursor("rows", binary=True) as cursor:
    cursor.itersize = 40
    print(sum(1 for (blob,) in cursor.execute(sql, [sys.argv[2]]) if unpack(blob)))
"""


def add_threads(database, name, size, count):
    Chats(database.saver()).say(name, calls=[("fetch", {}, LINE * (size // len(LINE)))])
    for table, columns in COLUMNS.items():
        database.sql(
            f"INSERT INTO {table} SELECT '{name}' || n, checkpoint_ns, {columns}"
            f" FROM generate_series(2, {count}) n JOIN {table} ON thread_id = '{name}' ORDER BY n"
        )
    database.sql("ANALYZE")


with private_postgres() as server, Database(server, "large") as database, tempfile.TemporaryDirectory() as folder:

    def compare(threads, topic, *flags):
        command = [sys.executable, script_of(topic), "--db", database.url, *flags]
        return side_by_side(command, [sys.executable, "-c", UNPACK, database.url, threads], 3, folder)

    add_threads(database, "large", 2_000_000, 400)
    add_threads(database, "small", 100, 100)
    for topic, flags, field in (("failures", [], "thread_count"), ("search", ["--find", "zeppelin"], "searched")):
        ours, theirs = compare("%", topic, "--json", *flags)
        assert json.loads(ours.out)[field] == 500
        report(f"{topic}, 400 results of 2 MB", ours, theirs, "250 MB", lambda _, size=ours.megabytes: size < 250)
    add_threads(database, "huge", 50_000_000, 1)
    ours, theirs = compare("huge", "transcript", "--thread-id", "huge")
    assert "lorem ipsum" in ours.out
    report("transcript, one result of 50 MB", ours, theirs)
