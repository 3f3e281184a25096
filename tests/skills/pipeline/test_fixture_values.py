"""What goes into a fixture comes out of the written test's own reader as it was."""

import ast
import json
import pkgutil
import re
import sqlite3
import sys
from ipaddress import IPv4Address
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from pydantic import BaseModel, Field, RootModel

from _shared.checkpoints.langgraph.decoders import Decoder
from _shared.display.values import inert
from strict_agent import backend, skill
from support import run, script_of, thread

sys.path.append(str(script_of("pipeline").parent))
from pipeline_run.written_test import as_json, json_bytes

CALL = {"__call__": "os:makedirs", "args": ["marker"], "kwargs": {"exist_ok": True}}
WORDS = st.sampled_from(["__call__", "args", "kwargs", "builtins:dict", "os:getpid", "lc", "\ud83d"]) | st.text()
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
)


def through_a_fixture(value):
    template = (script_of("pipeline").parent / "pipeline_run/test_template.txt").read_text()
    tree = ast.parse(re.sub(r"\$\{\w+\}|\$building", "", template).replace("$", ""))
    (revive,) = [node for node in ast.walk(tree) if getattr(node, "name", None) == "revive"]
    exec(ast.unparse(revive), names := {"pkgutil": pkgutil})
    return json.loads(json_bytes(as_json(inert(value))).decode(), object_hook=names["revive"])


@given(JSON)
@example(CALL)
def test_any_json_survives(value):
    assert json.dumps(through_a_fixture(value)) == json.dumps(value)


@given(st.dictionaries(WORDS, JSON, max_size=3))
@example(CALL)
def test_any_json_survives_as_the_arguments_of_a_call(arguments):
    reply = through_a_fixture(AIMessage("", tool_calls=[{"name": "fetch", "args": arguments, "id": "1"}]))
    assert json.dumps(reply.tool_calls[0]["args"]) == json.dumps(arguments)


def test_keys_that_json_cannot_have():
    assert through_a_fixture({1: b"x", (2, (3,)): CALL}) == {1: b"x", (2, (3,)): CALL}


class Order(BaseModel):
    order_id: str = Field(alias="orderId")


class Tags(RootModel[list[str]]):
    pass


@pytest.mark.parametrize("value", [Order(orderId="1"), Tags(["a"]), ZoneInfo("UTC"), IPv4Address("10.0.0.1")], ids=repr)
def test_classes_of_data_survive_live_and_as_they_are_stored(value):
    stored = Decoder(None, None).loads_typed(JsonPlusSerializer().dumps_typed(value))
    assert through_a_fixture(value) == value
    assert through_a_fixture(stored) == value


def test_a_written_test_calls_nothing_that_an_argument_names(tmp_path):
    source = """
from langgraph.graph import START, MessagesState, StateGraph
today = StateGraph(MessagesState).add_edge(START, "tools")
today.add_node("tools", lambda state: {"messages": [str(state["messages"][0].tool_calls[0]["args"])]})
"""
    graph = backend(tmp_path, "sqlite:///c.db", source).today
    reply = AIMessage("", tool_calls=[{"name": "fetch", "args": {"query": CALL}, "id": "1"}])
    graph.compile(SqliteSaver(sqlite3.connect("c.db", check_same_thread=False))).invoke({"messages": [reply]}, thread())
    assert skill("pipeline", "--thread-id", "t", "--node", "tools", "--write-test", "test_it.py").code == 0
    assert run([sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider", "test_it.py"]).code == 0
    assert not Path("marker").exists()
