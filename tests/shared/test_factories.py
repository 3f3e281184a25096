"""A graph's factory gets the config of the run that is looked at, and is called no more often than that needs."""

import copy
import json
import sqlite3
import sys
from pathlib import Path

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langgraph.checkpoint.sqlite import SqliteSaver
from pydantic import BaseModel

from _shared.backend.factories import Watched
from _shared.backend.graphs import stored_config
from strict_agent import backend, skill
from support import ROOT, run, write_files

PLANS = """
from dataclasses import dataclass
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, MessagesState, StateGraph
from langgraph_sdk.runtime import ServerRuntime

class State(MessagesState):
    said: str

def build(plan):
    if plan == "broken":
        raise KeyError(plan)
    graph = StateGraph(State).add_node("greet", lambda _: {"said": plan}).add_node(f"serve_{plan}", lambda _: None)
    return graph.add_edge(START, "greet").add_edge("greet", f"serve_{plan}")

def today(config: RunnableConfig | None = None):
    return build((config or {}).get("configurable", {}).get("plan", "free"))

@dataclass
class Context:
    plan: str = "free"

def by_context(runtime: ServerRuntime[Context]):
    return build(runtime.execution_runtime.context.plan if runtime.execution_runtime else "free")

def connecting(runtime: ServerRuntime):
    if runtime.execution_runtime:
        __import__("socket").create_connection(("127.0.0.1", 9))
    return build("pro")
"""


@pytest.fixture
def ran(tmp_path):
    app = backend(tmp_path, "sqlite:///c.db", PLANS)
    saver = SqliteSaver(sqlite3.connect("c.db", check_same_thread=False))

    def turn(thread_id, plan, *, built_as=None, messages=("Hi",), **options):
        graph = app.build(built_as or plan).compile(saver)
        graph.invoke({"messages": list(messages)}, {"configurable": {"thread_id": thread_id, "plan": plan}}, **options)
        return graph

    return turn


def said(*flags):
    return skill("pipeline", "--thread-id", "t", "--node", "greet", "--json", *flags).data["steps"][0]["output"]["said"]


def test_resume_judges_each_thread_by_its_own_graph(ran):
    ran("a", "pro", interrupt_after=["greet"])
    ran("b", "broken", built_as="pro", interrupt_after=["greet"])
    ran("c", "team", interrupt_after=["greet"]).update_state({"configurable": {"thread_id": "c"}}, {"said": "x"})
    threads = skill("resume", "--json", "--graph", "app:today").data["threads"]
    assert {one["thread_id"]: one["verdict"] for one in threads} == {"a": "ready", "b": "unknown", "c": "ready"}
    assert "KeyError: 'broken'" in str(threads[0]["reasons"])


def test_a_repair_is_made_with_the_threads_graph(ran):
    graph = ran("t", "pro", messages=["Hi", ToolMessage("stray", tool_call_id="1")], interrupt_after=["greet"])
    Path("repair.py").write_text(skill("resume", "--thread-id", "t", "--repair").out)
    assert run([sys.executable, "repair.py"]).code == 0
    assert graph.get_state({"configurable": {"thread_id": "t"}}).next == ("serve_pro",)


def test_a_replay_has_the_graph_of_the_turn_that_it_replays(ran):
    ran("t", "pro")
    ran("t", "team")
    assert said("--checkpoint-id", 0) == "pro"
    assert said("--config", '{"plan": "gold"}') == "gold"


def test_a_runtime_has_the_context_and_so_has_a_written_test(ran):
    ran("t", "pro")
    assert said("--graph", "app:by_context", "--write-test", "test_it.py") == "pro"
    assert run([sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_it.py"]).code == 0
    assert said("--graph", "app:by_context", "--context", '{"plan": "gold"}') == "gold"


def test_a_factory_that_connects_for_a_run_is_built_as_for_reading(ran):
    ran("t", "pro")
    shown = skill("pipeline", "--thread-id", "t", "--graph", "app:connecting")
    assert shown.line("warning: the graph is built as for reading")
    assert shown.line("recorded:") == "recorded: the same update"


COUNTING = """
import collections, contextlib, json
from langgraph.graph import START, MessagesState, StateGraph

CALLS = collections.Counter()
OPEN = []
GRAPH = StateGraph(MessagesState).add_node("work", lambda _: None).add_edge(START, "work").compile()

def counted(name, late=None):
    CALLS[name] += 1
    graph = GRAPH.copy()
    graph.late = late
    return graph

def plain():
    return counted("plain")

def by_plan(config):
    return config["configurable"]["plan"] and counted("by_plan", lambda: config["configurable"]["thread_id"])

def dumping(config):
    return json.dumps(config) and counted("dumping")

@contextlib.contextmanager
def by_thread(config):
    OPEN.append(config["configurable"]["thread_id"])
    yield counted("by_thread")
    OPEN.pop()

@contextlib.contextmanager
def by_user(config):
    OPEN.append(config["configurable"]["user"])
    yield counted("by_user")
    OPEN.pop()
"""
ASKING = """
import contextlib, json, os, sys
sys.path.append(sys.argv[1])
from _shared.backend.graphs import LazyGraph
from _shared.settings import find_backend

out = os.fdopen(os.dup(1), "w")
most_open = {}
for name in ("plain", "by_plan", "dumping", "by_thread", "by_user"):
    with contextlib.ExitStack() as exits:
        lazy = LazyGraph(find_backend({}), exits)
        for number in range(100):
            graph = lazy.for_run(name, {"thread_id": f"t{number}", "plan": "ab"[number % 2], "user": number})
            most_open[name] = max(most_open.get(name, 0), len(sys.modules["app"].OPEN))
        if graph.late:
            late = graph.late()
app = sys.modules["app"]
print(json.dumps({"calls": app.CALLS, "most_open": most_open, "left": app.OPEN, "late": late}), file=out, flush=True)
"""


def test_graphs_are_shared_where_they_can_be_and_few_are_kept(tmp_path):
    graphs = {name: f"./app.py:{name}" for name in ("plain", "by_plan", "dumping", "by_thread", "by_user")}
    write_files(tmp_path, {"app.py": COUNTING, "langgraph.json": {"graphs": graphs}})
    found = run([sys.executable, "-c", ASKING, ROOT]).data
    assert found["calls"] == {"plain": 1, "by_plan": 2, "dumping": 100, "by_thread": 100, "by_user": 100}
    assert found["most_open"]["by_thread"] == 1
    assert found["most_open"]["by_user"] == 32
    assert found["left"] == []
    assert found["late"] == "t99"


class Plan(BaseModel):
    plan: str


@pytest.mark.parametrize(
    "read",
    [
        lambda values: values.get("plan"),
        lambda values: {**values}["plan"],
        lambda values: Plan(**values).plan,
        lambda values: Plan.model_validate(values).plan,
        lambda values: ensure_config({"configurable": values})["configurable"]["plan"],
        lambda values: copy.deepcopy(values)["plan"],
        lambda values: ({"plan": "free"} | values)["plan"],
        lambda values: json.loads(json.dumps(dict(values)))["plan"],
        lambda values: values.pop("plan"),
    ],
)
def test_no_way_to_read_a_config_goes_unnoticed(read):
    watched = Watched({"plan": "pro"})
    assert read(watched) == "pro"
    assert watched.agrees_with({"plan": "pro"})
    assert not watched.agrees_with({"plan": "team"})


def test_a_key_that_was_missed_counts_as_read():
    watched = Watched({"thread_id": "a"})
    assert "plan" not in watched
    assert watched.agrees_with({"thread_id": "b"})
    assert not watched.agrees_with({"thread_id": "a", "plan": "pro"})


def test_bookkeeping_is_no_config():
    own = {"plan": "pro", "checkpoint_dir": "/data", "langgraph_auth_user_id": "ana", "is_trial": False}
    kept = {"source": "loop", "step": 3, "parents": {}, "langgraph_version": "1", "checkpoint_ns": "a", "run_id": "r"}
    assert stored_config(own | kept, "t") == own | {"thread_id": "t"}
