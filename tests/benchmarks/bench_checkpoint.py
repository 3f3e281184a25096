"""The checkpoint skill against the shortest script that does the same reading."""

import json
import sys
import tempfile
from pathlib import Path

from measure import report, side_by_side

from private_postgres import private_postgres
from support import Database, make_environment, script_of, thread, write_files

GRAPH = """
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

class State(MessagesState):
    customer: str
    turns: int

def route(state):
    return {"turns": state.get("turns", 0) + 1}

def answer(state):
    count = 3 if state["turns"] % 5 == 0 else 2
    return {"messages": [AIMessage("word " * 60, response_metadata={"model_name": "m"}) for _ in range(count)]}

builder = StateGraph(State).add_sequence([route, answer]).add_edge(START, "route")
"""
SAVER = """
import sys
from langgraph.checkpoint.postgres import PostgresSaver
config = {"configurable": {"thread_id": "long"}}
with PostgresSaver.from_conn_string(sys.argv[1]) as saver:
"""
GET_TUPLE = SAVER + "    print(len(saver.get_tuple(config).checkpoint['channel_values']['messages']))"
HISTORY = GRAPH + SAVER + "    print(len(list(builder.compile(saver).get_state_history(config))))"
ONE_QUERY = """
import sys, psycopg
sql = "SELECT thread_id, max(checkpoint_id) FROM checkpoints WHERE checkpoint_ns = ''"
sql += " GROUP BY 1 ORDER BY 2 DESC LIMIT 20"
print(*(row[0] for row in psycopg.connect(sys.argv[1]).execute(sql)))
"""
SKILL = [sys.executable, script_of("checkpoint")]


def write_thread(database, name, turns):
    names = {}
    exec(GRAPH, names)
    graph = names["builder"].compile(database.saver())
    for turn in range(turns):
        graph.invoke({"messages": [("user", "word " * 40)], **({} if turn else {"customer": "ana"})}, thread(name))


def long_thread(database, backend):
    write_thread(database, "long", 250)
    database.sql("ANALYZE")
    latest, bare = [*SKILL, "--thread-id", "long"], [sys.executable, "-c", GET_TUPLE, database.url]
    for name, flags in (("latest checkpoint of 800 messages", ["--limit", 1]), ("the default three", [])):
        ours, theirs = side_by_side([*latest, *flags], bare, 15, backend)
        assert "messages: 800 " in ours.out and theirs.out == "800\n"
        report(name, ours, theirs, "1.3x", lambda ratio: ratio <= 1.3)
    report(
        "latest, importing the graph",
        *side_by_side([*latest, "--limit", 1, "--graph", "app:builder"], bare, 7, backend),
    )

    ours, theirs = side_by_side(
        [*latest, "--history", "--json"], [sys.executable, "-c", HISTORY, database.url], 3, backend
    )
    assert len(json.loads(ours.out)["history"]) == int(theirs.out) == 1000
    report(
        "history of 1,000", ours, theirs, "15x faster in 100 MB", lambda ratio: ratio <= 1 / 15 and ours.megabytes < 100
    )


def many_threads(database, backend):
    """One real thread of 20 checkpoints, copied under 10,000 ids with checkpoint ids of their own."""
    write_thread(database, "0", 5)
    own_id, parent_id = (f"to_hex(4096 + n) || substr({it}, 5)" for it in ("checkpoint_id", "parent_checkpoint_id"))
    copies = {
        "checkpoints": f"{own_id}, {parent_id}, type, checkpoint, metadata",
        "checkpoint_blobs": "channel, version, type, blob",
        "checkpoint_writes": f"{own_id}, task_id, idx, channel, type, blob, task_path",
    }
    for table, columns in copies.items():
        database.sql(f"INSERT INTO {table} SELECT n, checkpoint_ns, {columns} FROM generate_series(1, 9999) n, {table}")
    database.sql("VACUUM ANALYZE")
    assert database.sql("SELECT count(*) FROM checkpoints") == [(200_000,)]
    bare = [sys.executable, "-c", ONE_QUERY, database.url]
    ours, theirs = side_by_side([*SKILL, "--threads", "--json"], bare, 15, backend)
    assert [row["thread_id"] for row in json.loads(ours.out)["threads"]] == theirs.out.split()
    report("threads over 200,000 checkpoints", ours, theirs, "2x", lambda ratio: ratio <= 2)
    report("the same, --status failed", *side_by_side([*SKILL, "--threads", "--status", "failed"], bare, 5, backend))

    long_ago = '{"ts": "2020-01-01T00:00:00.000000+00:00"}'
    database.sql("UPDATE checkpoints SET checkpoint = checkpoint || %s::jsonb WHERE thread_id::int >= 23", [long_ago])
    database.sql("VACUUM ANALYZE")
    recent = [sys.executable, script_of("tokens"), "--since", "1h", "--price", "*=1,1", "--json"]
    ours, theirs = side_by_side(recent, bare, 5, backend)
    assert json.loads(ours.out)["run_count"] == 23
    report("tokens --since 1h, with 23 of those threads active", ours, theirs)


with private_postgres() as server:
    for workload in (long_thread, many_threads):
        with Database(server, workload.__name__) as database, tempfile.TemporaryDirectory() as folder:
            write_files(Path(folder), {".env": f"DATABASE_URL={database.url}", "app.py": GRAPH})
            make_environment(Path(folder, ".venv"), "*")  # so that the skill's time includes its restart
            workload(database, folder)
