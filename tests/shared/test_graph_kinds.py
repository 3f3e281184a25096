"""Graphs as templates and servers have them: with keys that the runtime fills in, several to a project, or nested."""

import pytest

from strict_agent import backend, skill
from support import thread, write_files

MANAGED = """
import dataclasses, os
from typing import Annotated, TypedDict
from langgraph.graph import START, StateGraph, add_messages
from langgraph.managed import IsLastStep, RemainingSteps
from pydantic import BaseModel

class Typed(TypedDict):
    messages: Annotated[list, add_messages]
    remaining_steps: RemainingSteps

@dataclasses.dataclass
class Data:
    messages: Annotated[list, add_messages]
    is_last_step: IsLastStep

class Checked(BaseModel):
    messages: Annotated[list, add_messages]
    remaining_steps: RemainingSteps

def say(state):
    return {"messages": [("ai", "Hello")]}

def build(state):
    return StateGraph(state).add_node(say).add_edge(START, "say")

def today():
    return build(globals()[os.environ["STATE"]])
"""


@pytest.mark.parametrize("state", ["Typed", "Data", "Checked"])
def test_a_state_with_a_key_that_the_runtime_fills_in(state, database, tmp_path):
    app = backend(tmp_path, database.url, MANAGED)
    graph = app.build(getattr(app, state)).compile(database.saver())
    graph.invoke({"messages": ["Hi"]}, thread(), interrupt_before=["say"])

    def ask(topic, *flags):
        return skill(topic, "--thread-id", "t", "--json", *flags, env={"STATE": state}).data

    assert [it["verdict"] for it in ask("resume")["threads"]] == ["ready"]
    assert list(ask("state", "--input", '{"messages": ["More"]}')["keys"]) == ["messages"]
    assert "Hello" in str(ask("pipeline", "--node", "say"))
    assert graph.invoke(None, thread())["messages"][-1].text == "Hello"


def test_a_managed_value_that_needs_a_real_run(database, tmp_path):
    own = """
from langgraph.managed.base import ManagedValue

class Answers(ManagedValue):
    get = staticmethod(lambda scratchpad: len(scratchpad.resume))

class Own(BaseModel):
    messages: Annotated[list, add_messages]
    answers: Annotated[int, Answers]
"""
    app = backend(tmp_path, database.url, MANAGED + own)
    app.build(app.Own).compile(database.saver()).invoke({"messages": ["Hi"]}, thread(), interrupt_before=["say"])
    (found,) = skill("resume", "--thread-id", "t", "--json", env={"STATE": "Own"}).data["threads"]
    assert found["verdict"] == "unknown" and "only a run can give" in str(found["reasons"])


TWINS = """
from langgraph.graph import START, MessagesState, StateGraph

def saying(word):
    return StateGraph(MessagesState).add_node("say", lambda _: {"messages": [("ai", word)]}).add_edge(START, "say")

english, french = saying("Hello"), saying("Bonjour")
"""


def test_graphs_with_the_same_nodes_are_told_apart_only_by_the_servers_record(database, tmp_path):
    app = backend(tmp_path, database.url, TWINS)
    (tmp_path / "agent-debug.toml").unlink()
    write_files(tmp_path, {"aegra.json": {"graphs": {name: f"./app.py:{name}" for name in ("english", "french")}}})
    app.french.compile(database.saver()).invoke({"messages": ["Salut"]}, thread(), interrupt_before=["say"])
    replay = "pipeline", "--thread-id", "t", "--node", "say"

    def verdicts():
        return [it["verdict"] for it in skill("resume", "--thread-id", "t", "--json").data["threads"]]

    assert skill(*replay).is_refusal(2, "aegra.json has 'english', 'french'")
    assert verdicts() == ["unknown"]
    assert skill("doctor").line("✗ pipeline:").endswith("--graph NAME")

    database.sql("CREATE TABLE thread (thread_id text PRIMARY KEY, metadata_json jsonb)")
    database.sql("""INSERT INTO thread VALUES ('t', '{"graph_id": "french"}')""")
    assert "Bonjour" in skill(*replay).out
    assert verdicts() == ["ready"]
    assert skill("doctor").line("✓ pipeline:") == "✓ pipeline: ready"

    database.sql(f"REVOKE SELECT ON thread FROM {database.name}_reader")
    assert verdicts() == ["unknown"]


INNER = """
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.types import interrupt

class Model(BaseChatModel):
    _llm_type = "scripted"
    calls: list
    def bind_tools(self, tools, **options):
        return self
    def _generate(self, messages, *args, **options):
        calls = [{"name": name, "args": {}, "id": name} for name in self.calls[len(messages) // 2 :][:1]]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("Done.", tool_calls=calls))])

def pay():
    "Pays."
    return interrupt("May I?")

def delegate():
    "Asks another agent."
    return create_agent(Model(calls=["teleport", "pay"]), [pay]).invoke({"messages": ["Go"]})["messages"][-1].text

def today():
    return create_agent(Model(calls=["delegate"]), [delegate])
"""


def test_a_tool_of_an_agent_inside_a_tool_is_invented_only_if_the_runtime_refused_it(database, tmp_path):
    graph = backend(tmp_path, database.url, INNER).today().copy({"checkpointer": database.saver()})
    assert graph.invoke({"messages": ["Hi"]}, thread())["__interrupt__"][0].value == "May I?"
    report = skill("tool-calls", "--graph", "app:today", "--json").data
    assert ([it["tool"] for it in report["unknown"]], report["unlisted"]) == (["teleport"], ["pay"])
