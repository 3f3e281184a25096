"""Resumes, errors, branches and loops of nodes, as the runtime really stores them."""

import contextlib
import operator
import sqlite3
import threading
import time
from datetime import datetime
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.errors import GraphRecursionError, InvalidUpdateError
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt

from _shared.events.records import Note
from support import call, events, thread

USAGE = {"input_tokens": 10, "output_tokens": 1, "total_tokens": 11}
GO = {"messages": [("user", "Go.")]}


class Store:
    def __init__(self, kind, database):
        self.saver = (
            database.saver() if kind == "Postgres" else SqliteSaver(sqlite3.connect("c.db", check_same_thread=False))
        )
        self.flags = ["--db", database.url if kind == "Postgres" else "c.db"]

    def events(self, *kinds):
        return [event for event in events(*self.flags) if event.kind in kinds]

    def ask(self, skill, *flags):
        return call(skill, *self.flags, *flags, "--json").data


@pytest.fixture(params=["Postgres", "SQLite"])
def store(request, database):
    return Store(request.param, database)


def chain(*nodes, state=MessagesState):
    return StateGraph(state).add_sequence(list(nodes)).add_edge(START, nodes[0][0])


def asking(*names):
    def model(state):
        calls = [{"name": name, "args": {}, "id": f"{name}{len(state['messages'])}"} for name in names]
        return {"messages": [AIMessage("", tool_calls=calls, usage_metadata=USAGE)]}

    return "model", model


def pay():
    """Fails."""
    raise ConnectionError("no bank")


def look():
    """Works."""
    return "found"


def failing(graph, given, config=None):
    with pytest.raises((ConnectionError, InvalidUpdateError, GraphRecursionError)):
        graph.invoke(given, config or thread())


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("answers", [["yes"], ["yes", "no"], ["yes", "yes"], ["a", "b", "c"]])
def test_every_answer_in_order(answers, nested, store):
    got = []

    def confirm(state):
        got[:] = [interrupt(f"question {number}") for number in range(len(answers))]

    graph = chain(("confirm", confirm))
    graph = (chain(("outer", graph.compile())) if nested else graph).compile(store.saver)
    graph.invoke(GO, thread())
    for answer in answers:
        assert [event.outcome for event in store.events("interrupt")][-1] == "unanswered"
        assert not any(event.notes[-1:] == (Note.NEVER_APPLIED,) for event in store.events("resume"))
        graph.invoke(Command(resume=answer), thread())
    assert [event.text for event in store.events("resume")] == got == answers
    assert [event.text for event in store.events("interrupt")] == [*[None] * (len(got) - 1), f"question {len(got) - 1}"]
    inside = ["--subgraph", "outer"] if nested else []
    (block,) = store.ask("checkpoint", "--thread-id", "t", "--checkpoint-id", "0", *inside)["checkpoints"]
    assert block["answered_interrupts"][0]["answers"] == answers


def test_a_call_in_a_resumed_task_may_have_run_again_and_waiting_is_not_its_duration(store):
    def approve():
        """Asks a person."""
        return interrupt("ok?")

    graph = chain(asking("look", "approve"), ("tools", ToolNode([look, approve]))).compile(store.saver)
    graph.invoke(GO, thread())
    time.sleep(0.05)
    resumed = time.time()
    graph.invoke(Command(resume="yes"), thread())
    calls = store.events("tool")
    assert [(it.seconds, it.time >= resumed, Note.MAY_HAVE_RUN_AGAIN in it.notes) for it in calls] == [
        (None, True, True)
    ] * 2
    assert [it["tool"] for it in store.ask("tool-calls")["may_have_run_again"]] == ["look", "approve"]


@pytest.mark.parametrize("nested", [False, True])
def test_an_error_belongs_to_the_call_that_raised_it_in_its_own_turn(nested, store):
    tools = ToolNode([pay, look])
    graph = StateGraph(MessagesState).add_node(*asking("pay", "look")).add_node("run", tools).add_edge(START, "model")
    graph.add_conditional_edges("model", lambda state: [Send("run", [it]) for it in state["messages"][-1].tool_calls])
    graph = (chain(("outer", graph.compile())) if nested else graph).compile(store.saver)
    for _ in range(3):
        failing(graph, GO)
    errors = [(it.turn, it.path, it.name, it.text, it.call_id[:3]) for it in store.events("error")]
    path = "outer/run" if nested else "run"
    assert errors == [(turn, path, "ConnectionError", "ConnectionError: no bank", "pay") for turn in (1, 2, 3)]
    assert [(it.turn, it.name) for it in store.events("tool") if it.outcome == "error"] == [
        (n, "pay") for n in (1, 2, 3)
    ]


def test_an_error_among_several_calls_of_one_task_is_pinned_on_none(store):
    failing(chain(asking("look", "pay"), ("tools", ToolNode([pay, look]))).compile(store.saver), GO)
    calls = store.events("tool")
    notes = Note.STEP_RAISED, Note.SHARED_STEP
    assert [(call.outcome, call.notes[-2:]) for call in calls] == [("unanswered", notes)] * 2
    failed = store.events("step")[-1]
    assert [(call.path, call.parent_seq) for call in calls] == [("tools", failed.seq)] * 2


def test_a_caught_error_fails_no_thread_and_is_found(store):
    inner = chain(("divide", lambda _: pay())).compile()

    def careful(state):
        with contextlib.suppress(ConnectionError):
            inner.invoke(state)

    @entrypoint(checkpointer=store.saver)
    def flow(_):
        with contextlib.suppress(ConnectionError):
            task(pay)().result()
        return interrupt("ok?")

    chain(("careful", careful)).compile(store.saver).invoke(GO, thread("graph"))
    flow.invoke("Go.", thread("functional"))
    assert [(it.thread_id, it.notes[-1]) for it in store.events("error")] == [
        ("functional", "caught"),
        ("graph", "caught"),
    ]
    listed = store.ask("checkpoint", "--threads", "--with-errors")["threads"]
    assert [(it["thread_id"], it["status"]) for it in listed] == [("functional", "interrupted"), ("graph", "finished")]


def test_parallel_writes_to_a_plain_key(store):
    class Trip(TypedDict):
        city: str
        notes: Annotated[list, operator.add]

    graph = StateGraph(Trip)
    for name in ("flight", "hotel"):
        graph.add_node(name, lambda _: {"city": "Oslo"}).add_edge(START, name)
    failing(graph.compile(store.saver), {"notes": []})
    (listed,) = store.ask("checkpoint", "--threads", "--status", "failed")["threads"]
    (error,) = store.events("error")
    assert error.name == "InvalidUpdateError" and "'city'" in error.text and "flight and hotel" in listed["detail"]


def test_both_of_two_racing_runs_count(store):
    together, ran = threading.Barrier(2), []

    def charge():
        """Waits for the other run."""
        together.wait(10)
        ran.append(None)
        return "charged"

    def race(given):
        runs = [threading.Thread(target=graph.invoke, args=(given, thread())) for _ in range(2)]
        for run in runs:
            run.start()
        for run in runs:
            run.join()

    graph = chain(asking("charge"), ("tools", ToolNode([charge]))).compile(store.saver, interrupt_before=["tools"])
    graph.invoke(GO, thread())
    race(None)
    calls = store.events("tool")
    assert [it.outcome for it in calls] == ["ok"] * len(ran) == ["ok"] * 2
    head = graph.get_state(thread()).config["configurable"]["checkpoint_id"]
    assert sorted(it.branch is None for it in calls) == [False, True] and head not in {it.branch for it in calls}


@pytest.mark.parametrize(("progress", "expected"), [(False, ("loop", "same steps")), (True, ("warn", "same nodes"))])
def test_a_cycle_of_nodes_is_one_finding(progress, expected, store):
    def worker(state):
        return {"messages": [AIMessage(f"Found {len(state['messages']) if progress else 1}.", usage_metadata=USAGE)]}

    graph = chain(("boss", lambda _: None), ("worker", worker)).add_edge("worker", "boss").compile(store.saver)
    failing(graph, GO, {**thread(), "recursion_limit": 22})
    (loop,) = store.ask("loops")["loops"]
    assert (loop["level"], loop["kind"], loop["count"], loop["cycle"]) == (*expected, 11, ["boss", "worker"])


def test_a_hand_made_message_is_no_model_call_and_metadata_is_the_runs(store):
    graph = chain(("greet", lambda _: {"messages": [AIMessage("Hello.")]}), asking()).compile(store.saver)
    graph.invoke(GO, {**thread(user_id="ana"), "metadata": {"release": 2}})
    assert store.ask("tokens", "--price", "*=1,1")["model_calls"] == 1
    assert [it.metadata for it in store.events("user", "assistant")] == [{"user_id": "ana", "release": 2}] * 3


@pytest.mark.parametrize("asks_again", [False, True])
def test_an_update_during_a_pause_has_its_own_author_and_time(asks_again, database):
    @tool
    def pay() -> str:
        "Pays."
        return f"paid, {interrupt('May I?')}"

    asked = AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": "1"}])
    builder = StateGraph(TypedDict("State", {"messages": Annotated[list, add_messages], "account": str}))
    builder.add_sequence([("model", lambda _: {"messages": [asked]}), ("tools", ToolNode([pay]))])
    graph = builder.add_edge(START, "model").compile(database.saver())
    graph.invoke({"messages": ["Pay."]}, thread(user="clerk"))
    updated = graph.update_state(thread(user="sync"), {"account": "other"})
    if asks_again:
        graph.invoke(None, thread(user="boss"))
    graph.invoke(Command(resume="yes"), thread(user="boss"))
    found = [it for it in events("--db", database.url) if it.kind == "tool" or it.name == "update_state"]
    assert [(it.kind, it.metadata["user"]) for it in found] == [("step", "sync"), ("tool", "boss")]
    assert found[0].time == datetime.fromisoformat(graph.get_state(updated).created_at).timestamp()


def test_a_call_is_listed_as_it_ran_when_one_node_edits_and_runs_it(store):
    ran = []

    def review(state):
        reply = state["messages"][-1]
        edited = {**reply.tool_calls[0], "args": interrupt("ok?")}
        ran.append(edited["args"])
        result = {"role": "tool", "content": "sent", "tool_call_id": edited["id"]}
        return {"messages": [reply.model_copy(update={"tool_calls": [edited]}), result]}

    graph = chain(asking("send"), ("review", review)).compile(store.saver)
    graph.invoke(GO, thread())
    graph.invoke(Command(resume={"day": "Wednesday"}), thread())
    assert [call.arguments for call in store.events("tool")] == ran == [{"day": "Wednesday"}]


@pytest.mark.parametrize(("key", "unknown"), [("forward", ["forward"]), ("account", [])])
def test_a_node_of_any_name_that_looks_up_a_tool_that_is_not_there(key, unknown, store):
    graph = chain(asking("forward"), ("handler", lambda _: {}[key])).compile(store.saver)
    with pytest.raises(KeyError):
        graph.invoke(GO, thread())
    calls = store.ask("tool-calls")
    assert [it["tool"] for it in calls["unknown"]] == unknown
    assert calls["unproven"] == ([] if unknown else ["forward"])
    (agent,) = store.ask("monitor")["agents"]
    assert {it["name"]: it["status"] for it in agent["checks"]}["invented tool"] == ("alert" if unknown else "unknown")


def test_a_node_called_environment_runs_tools(store):
    failing(chain(asking("pay"), ("environment", lambda _: pay())).compile(store.saver), GO)
    assert [(call.name, call.outcome) for call in store.events("tool")] == [("pay", "error")]
