"""claims against failures, on 10,000 threads and a table of a million rows. Each thread has four calls."""

import json
import sys
import tempfile
from pathlib import Path

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from many_threads import COLUMNS
from measure import report, side_by_side

from private_postgres import private_postgres
from support import Database, script_of, thread, write_files

THREADS = 10_000
MARK = "NNNNN"  # each copy of the thread has its number there
CALLS = [
    ("get_order", {"order_id": f"O-{MARK}"}, {"status": "open"}),
    ("cancel_order", {"order_id": f"O-{MARK}"}, {"ok": True}),
    ("place_order", {"address": f"{MARK} New Road"}, {"ok": True, "order_id": f"P-{MARK}"}),
    ("get_order", {"order_id": f"P-{MARK}"}, {"status": "open"}),
]
ORDERS = """
CREATE TABLE orders (id text PRIMARY KEY, status text, address text, created_at timestamptz, updated_at timestamptz);
CREATE INDEX ON orders (created_at);
CREATE TEMPORARY VIEW ran AS SELECT thread_id AS n, (checkpoint ->> 'ts')::timestamptz AS at,
    (metadata ->> 'step')::int AS step FROM checkpoints;
INSERT INTO orders SELECT 'X-' || n, 'open', n || ' Old Road', now() - interval '1 year', now() - interval '1 year'
    FROM generate_series(1, 980000) n;
INSERT INTO orders SELECT 'O-' || n, 'cancelled', n || ' Old Road', now() - interval '1 year', at
    FROM ran WHERE step = 6;
INSERT INTO orders SELECT 'P-' || n, 'open', n || ' New Road', at, at FROM ran WHERE step = 11 AND n NOT LIKE '%500'"""


def agent(state):
    turn = sum(message.type == "human" for message in state["messages"]) - 1
    usage = {"input_tokens": 900, "output_tokens": 40, "total_tokens": 940}
    if state["messages"][-1].type == "tool":
        return {"messages": [AIMessage("That is done. Is there anything else?", usage_metadata=usage)]}
    name, arguments, _ = CALLS[turn]
    asked = [{"name": name, "args": arguments, "id": f"call_{turn}"}]
    return {"messages": [AIMessage("", tool_calls=asked, usage_metadata=usage)]}


def tools(state):
    (call,) = state["messages"][-1].tool_calls
    result = json.dumps(CALLS[int(call["id"][-1])][2])
    return {"messages": [ToolMessage(result, tool_call_id=call["id"], name=call["name"])]}


def fill(database):
    """The copies began ten seconds apart."""
    builder = StateGraph(MessagesState).add_node(agent).add_node(tools).add_edge(START, "agent")
    builder.add_conditional_edges("agent", lambda state: "tools" if state["messages"][-1].tool_calls else END)
    graph = builder.add_edge("tools", "agent").compile(database.saver())
    for _ in CALLS:
        graph.invoke({"messages": [("user", "Please.")]}, thread("first", user_id="u_1", release="1.0"))
    number = "lpad(n::text, 5, '0')"
    blob = f"decode(replace(encode(blob, 'escape'), '{MARK}', {number}), 'escape')"
    moment = "to_jsonb((checkpoint ->> 'ts')::timestamptz - n * interval '10 s')"
    copied = {"blob": blob, "checkpoint": f"jsonb_set(checkpoint, '{{ts}}', {moment})"}
    for table, columns in COLUMNS.items():
        values = ", ".join(copied.get(column, column) for column in columns.split(", "))
        copies = f"generate_series(1, {THREADS}) n, {table} WHERE thread_id = 'first' ORDER BY n"
        database.sql(f"INSERT INTO {table} SELECT {number}, checkpoint_ns, {values} FROM {copies}")
        database.sql(f"DELETE FROM {table} WHERE thread_id = 'first'")
    database.sql(ORDERS)
    database.sql("VACUUM ANALYZE")


if __name__ == "__main__":
    with private_postgres() as server, Database(server, "bench") as database, tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), {".env": f"DATABASE_URL={database.url}"})
        fill(database)
        ours, theirs = side_by_side(
            *([sys.executable, script_of(topic)] for topic in ("claims", "failures")), 3, folder
        )
        assert "claims: 20000 (10 contradicted, 0 unverifiable, 19,990 confirmed)" in ours.out, ours.out
        report("claims against failures", ours, theirs, "1.3x", lambda ratio: ratio <= 1.3)
