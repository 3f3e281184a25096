"""Runs, nesting, statuses and versions of LangGraph's threads, against what the test itself invoked."""

import contextlib
import sqlite3
from typing import TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.errors import InvalidUpdateError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt

from _shared.activity.sources import Activity
from _shared.checkpoints.sources import open_source
from _shared.events.records import Status
from _shared.events.selection import Selection
from _shared.settings import find_backend
from support import call, thread

GO = {"messages": [("user", "Go.")]}


class Store:
    def __init__(self, kind, database):
        if kind == "Postgres":
            self.address = database.url
            self.saver = database.saver()
            self.sql = database.sql
        else:
            self.address = "c.db"
            connection = sqlite3.connect("c.db", check_same_thread=False, isolation_level=None)
            self.saver = SqliteSaver(connection)
            self.sql = connection.execute

    def threads(self):
        return {one.id: one for one in Activity(find_backend({"db": self.address}), Selection()).whole_threads()}

    def versions(self):
        with open_source(find_backend({"db": self.address})) as source:
            return source.versions(source.thread_ids(None))


@pytest.fixture(params=["Postgres", "SQLite"])
def store(request, database):
    return Store(request.param, database)


def chain(*nodes):
    return StateGraph(MessagesState).add_sequence(list(nodes)).add_edge(START, nodes[0][0])


def saying(text):
    return lambda state: {"messages": [AIMessage(text)]}


def confirm(state):
    return {"messages": [AIMessage(interrupt("Sure?"))]}


def run_of(found, text):
    (event,) = [event for event in found.events if event.kind == "assistant" and event.text == text]
    return [run.id for run in found.runs].index(event.run_id)


def around(found, event):
    """The names of the steps and calls that hold an event, the innermost first."""
    names = []
    while event.parent_seq:
        event = found.events[event.parent_seq - 1]
        names.append(event.name)
    return names


@pytest.mark.parametrize("nested", [False, True])
def test_a_resume_is_another_run(nested, store):
    builder = chain(("before", saying("before")), ("confirm", confirm), ("after", saying("after")))
    graph = (chain(("inner", builder.compile())) if nested else builder).compile(store.saver)
    graph.invoke(GO, thread())
    graph.invoke(Command(resume="yes"), thread())
    found = store.threads()["t"]
    assert [run.status for run in found.runs] == [Status.INTERRUPTED, Status.FINISHED]
    assert [run_of(found, text) for text in ("before", "yes", "after")] == [0, 1, 1]


def test_each_run_keeps_its_status_and_metadata(store):
    def pay(state):
        if state["messages"][-1].text == "Fail.":
            raise ConnectionError("no bank")
        return {"messages": [AIMessage("paid")]}

    graph = chain(("pay", pay)).compile(store.saver)
    for release, text in enumerate(["Go.", "Fail.", "Go."]):
        with contextlib.suppress(ConnectionError):
            graph.invoke({"messages": [("user", text)]}, thread(release=release))
    runs = store.threads()["t"].runs
    assert [run.status for run in runs] == [Status.FINISHED, Status.FAILED, Status.FINISHED]
    assert [run.metadata["release"] for run in runs] == [0, 1, 2]


def test_a_stored_run_id_is_used(store):
    chain(("a", saying("a"))).compile(store.saver).invoke(GO, thread() | {"metadata": {"run_id": "run-23"}})
    assert {event.run_id for event in store.threads()["t"].events} == {"run-23"}


def test_a_subgraph_is_inside_its_node(store):
    inner = chain(("speak", saying("deep"))).compile()
    chain(("outer", chain(("middle", inner)).compile())).compile(store.saver).invoke(GO, thread())
    found = store.threads()["t"]
    (reply,) = [event for event in found.events if event.kind == "assistant"]
    assert around(found, reply) == ["speak", "middle", "outer"]


def test_an_agent_that_a_tool_calls_is_inside_that_call(store):
    inner = chain(("speak", saying("deep"))).compile()

    def delegate():
        """Asks another agent."""
        return inner.invoke({"messages": []})["messages"][-1].text

    def model(state):
        return {"messages": [AIMessage("", tool_calls=[{"name": "delegate", "args": {}, "id": "1"}])]}

    chain(("model", model), ("tools", ToolNode([delegate]))).compile(store.saver).invoke(GO, thread())
    found = store.threads()["t"]
    (reply,) = [event for event in found.events if event.text == "deep"]
    assert around(found, reply) == ["speak", "delegate", "tools"]
    assert {event.path for event in found.events if event.lane} == {"tools/speak"}


def test_each_parallel_worker_has_a_lane(store):
    builder = StateGraph(MessagesState).add_node("work", saying("done"))
    builder.add_conditional_edges(START, lambda state: [Send("work", state)] * 3)
    builder.compile(store.saver).invoke(GO, thread())
    assert len({event.lane for event in store.threads()["t"].events if event.kind == "assistant"}) == 3


def test_a_write_conflict_fails_the_thread_in_every_skill(store):
    class State(TypedDict):
        answer: str

    builder = StateGraph(State)
    for name in ("a", "b"):
        builder.add_node(name, lambda state: {"answer": "mine"}).add_edge(START, name)
    with pytest.raises(InvalidUpdateError):
        builder.compile(store.saver).invoke({"answer": ""}, thread())

    def ask(skill, *flags):
        return call(skill, "--db", store.address, "--json", *flags).data

    assert store.threads()["t"].status == "failed"
    assert ask("resume")["threads"][0]["status"] == "failed"
    assert ask("checkpoint", "--threads")["threads"][0]["status"] == "failed"
    assert ask("checkpoint", "--thread-id", "t")["checkpoints"][0]["status"] == "failed"


def test_a_damaged_checkpoint_is_a_doubt_of_its_thread_alone(store):
    graph = chain(("a", saying("a"))).compile(store.saver)
    for name in ("sound", "damaged"):
        graph.invoke(GO, thread(name))
    newest = graph.get_state(thread("damaged")).config["configurable"]["checkpoint_id"]
    store.sql(f"UPDATE checkpoints SET checkpoint = '[]' WHERE checkpoint_id = '{newest}'")
    found = store.threads()
    assert [doubt.reason for doubt in found["damaged"].doubts] == ["checkpoints that cannot be decoded"]
    assert found["damaged"].status is Status.NO_OUTCOME
    assert found["sound"].doubts == ()


def test_a_version_changes_with_an_answer_that_makes_no_checkpoint(store):
    graph = chain(("ask", lambda state: interrupt("Sure?") and interrupt("Really?"))).compile(store.saver)
    for name in ("answered", "waiting"):
        graph.invoke(GO, thread(name))
    before = store.versions()
    graph.invoke(Command(resume="yes"), thread("answered"))
    after = store.versions()
    assert after["answered"] != before["answered"]
    assert after["waiting"] == before["waiting"]
