"""All steps of 1,000 threads in two versions, against running their turns once in memory with an instant model."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import once, report, side_by_side

from private_postgres import private_postgres
from support import Database, script_of, write_files

APP = '''
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

PROMPT = "You answer for a web shop. Look an order up before you speak of it."

class Instant(BaseChatModel):
    _llm_type = property(lambda self: "instant")

    def _generate(self, messages, *args, **options):
        last = messages[-1]
        calls = [{"name": "lookup", "args": {"order": last.text}, "id": f"c{len(messages)}"}] * (last.type == "human")
        reply = AIMessage("" if calls else f"Your order has {last.text}.", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])

@tool
def lookup(order: str) -> str:
    """Tell where an order is."""
    return f"shipped ({order})"

model = Instant().bind(tools=[{"type": "function", "function": {"name": "lookup", "parameters": lookup.args}}])

def agent(state):
    return {"messages": [model.invoke([SystemMessage(PROMPT), *state["messages"]])]}

builder = StateGraph(MessagesState).add_node(agent).add_node("tools", ToolNode([lookup]))
builder.add_edge(START, "agent").add_edge("tools", "agent").add_conditional_edges("agent", tools_condition)
'''
TURNS = """
import sys
from app import builder
from langgraph.checkpoint.memory import InMemorySaver

if sys.argv[1:]:
    import psycopg
    from langgraph.checkpoint.postgres import PostgresSaver
    saver = PostgresSaver(psycopg.connect(sys.argv[1], autocommit=True, row_factory=psycopg.rows.dict_row))
graph = builder.compile(saver if sys.argv[1:] else InMemorySaver())
for number in range(1000):
    for turn in range(3):
        graph.invoke({"messages": [("user", f"A-{number}-{turn}")]}, {"configurable": {"thread_id": f"t{number}"}})
"""
CHANGES = {
    "a refactoring": (('*state["messages"]]', '*list(state["messages"])]'), []),
    "a changed prompt": (("a web shop", "a bakery"), [6000]),
}

with private_postgres() as server, Database(server, "turns") as database, tempfile.TemporaryDirectory() as name:
    folder = write_files(Path(name), {".env": f"DATABASE_URL={database.url}", "app.py": APP})
    database.saver()
    once([sys.executable, "-B", "-c", TURNS, database.owner_url], folder)
    database.sql("VACUUM ANALYZE")
    commit = "git init -q && git add app.py && git -c user.name=n -c user.email=n@example.com commit -qm first"
    subprocess.run(commit, shell=True, cwd=folder, check=True)
    regressions = [sys.executable, script_of("regressions"), "--graph", "app:builder", "--all", "--json"]
    for change, (edit, steps) in CHANGES.items():
        (folder / "app.py").write_text(APP.replace(*edit))
        ours, theirs = side_by_side(regressions, [sys.executable, "-B", "-c", TURNS], 3, folder)
        found = json.loads(ours.out)
        assert found["steps_whole"] == 12_000
        assert [difference["steps"] for difference in found["differences"]] == steps
        is_small = ours.megabytes < 400  # the largest process
        report(
            f"regressions, {change}",
            ours,
            theirs,
            "3x and 400 MB",
            lambda ratio, is_small=is_small: ratio <= 3 and is_small,
        )
