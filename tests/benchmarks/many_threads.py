"""A store of many threads: three real ones of 20 checkpoints, copied in SQL."""

import contextlib
import tempfile
from pathlib import Path

from private_postgres import private_postgres
from support import Database, thread, write_files

GRAPH = """
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import interrupt

def agent(state):
    last, number = state["messages"][-1], len(state["messages"])
    usage = {"input_tokens": 900 + 30 * number, "output_tokens": 40, "total_tokens": 940 + 30 * number}
    calls = [{"name": "lookup", "args": {"order": last.text}, "id": f"call_{number}"}] if last.type == "human" else []
    text = "" if calls else "Your order has shipped, and should be with you within two days."
    reply = AIMessage(text, tool_calls=calls, usage_metadata=usage, response_metadata={"model_name": "m"})
    return {"messages": [reply]}

def tools(state):
    (call,) = state["messages"][-1].tool_calls
    if "approve" in call["args"]["order"]:
        interrupt("May I?")
    result = "Error: no such order" if "zeppelin" in call["args"]["order"] else f"shipped {len(state['messages'])}"
    return {"messages": [ToolMessage(result, tool_call_id=call["id"], name=call["name"])]}

builder = StateGraph(MessagesState).add_node(agent).add_node(tools).add_edge(START, "agent").add_edge("tools", "agent")
builder.add_conditional_edges("agent", lambda state: "tools" if state["messages"][-1].tool_calls else END)
"""
LAST_TURNS = {"usual": "Where is order A-4?", "rare": "Where is my purple zeppelin?", "waiting": "Please approve A-4."}
COLUMNS = {
    "checkpoints": "checkpoint_id, parent_checkpoint_id, type, checkpoint, metadata",
    "checkpoint_blobs": "channel, version, type, blob",
    "checkpoint_writes": "checkpoint_id, task_id, idx, channel, type, blob, task_path",
}


def graph_on(database):
    names = {}
    exec(GRAPH, names)
    return names["builder"].compile(database.saver())


def fill(database, count, waiting=0):
    """One thread in 1,000 is the rare one, and `waiting` of them wait."""
    graph = graph_on(database)
    for name, last in LAST_TURNS.items():
        for text in ("Where is order A-1?", "And A-2?", "And A-3?", last):
            graph.invoke({"messages": [("user", text)]}, thread(name, user_id="u_1", release="1.0"))
    original = f"CASE WHEN n <= {waiting} THEN 'waiting' WHEN n % 1000 = 0 THEN 'rare' ELSE 'usual' END"
    for table, columns in COLUMNS.items():
        database.sql(
            f"INSERT INTO {table} SELECT 't' || n, checkpoint_ns, {columns} FROM generate_series(1, {count}) n"
            f" JOIN {table} ON thread_id = {original} ORDER BY n"
        )
        database.sql(f"DELETE FROM {table} WHERE thread_id = ANY(%s)", [list(LAST_TURNS)])
    database.sql("VACUUM ANALYZE")


@contextlib.contextmanager
def backend_with(count, waiting=0):
    with private_postgres() as server, Database(server, "many") as database, tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), {".env": f"DATABASE_URL={database.url}", "app.py": GRAPH})
        fill(database, count, waiting)
        yield database, folder
