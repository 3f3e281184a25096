"""Several people act on one thread. Each event must have the run in which it really happened."""

import contextlib
import random
import sqlite3
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import ToolRuntime
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.config import get_config
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, interrupt

from _shared.events.records import Note
from support import call, events, thread, threads


class State(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    price: int
    note: str


class Model(BaseChatModel):
    """Calls the tools that the user names."""

    _llm_type = property(lambda self: "scripted")

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *_, **options):
        names = messages[-1].text.split() if messages[-1].type == "human" else []
        calls = [{"name": name, "args": {}, "id": f"{name}{len(messages)}"} for name in names]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else "Done.", tool_calls=calls))])


class Scene:
    def __init__(self, saver, flags):
        self.saver, self.flags = saver, flags
        self.ran = []  # each tool or node that came to its end, and for whom

    def did(self, name):
        self.ran.append((name, get_config()["metadata"]["user"]))

    def agent(self, *more, **options):
        def pay():
            """Pays."""
            return self.did("pay") or "paid"

        def ask():
            """Asks."""
            answer = interrupt("May I?")
            return self.did("ask") or answer

        return create_agent(Model(), [pay, ask, *more], **options)

    def run(self, graph, user, given, config=None, **options):
        graph = graph.copy({"checkpointer": self.saver})
        with contextlib.suppress(ConnectionError):
            graph.invoke(given, by(user, config), **options)
        return graph

    def events(self, *kinds):
        return [event for event in events(*self.flags) if event.kind in kinds]

    def who(self, *kinds):
        return [(it.name or it.kind, it.metadata["user"]) for it in self.events(*kinds)]


@pytest.fixture(params=["Postgres", "SQLite"])
def scene(request, database):
    if request.param == "Postgres":
        return Scene(database.saver(), ["--db", database.url])
    return Scene(SqliteSaver(sqlite3.connect("c.db", check_same_thread=False)), ["--db", "c.db"])


def by(user, config=None):
    return {**(config or thread()), "metadata": {"user": user}}


def saying(text):
    return {"messages": [HumanMessage(text, id="first")]}


def chain(*nodes, **options):
    return StateGraph(State).add_sequence(list(nodes)).add_edge(START, nodes[0][0]).compile(**options)


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("nested", [False, True])
def test_what_ran_before_a_pause_is_the_first_runs(nested, durability, scene):
    graph = chain(("desk", scene.agent())) if nested else scene.agent()
    scene.run(graph, "ann", saying("pay ask"), durability=durability)
    scene.run(graph, "bob", Command(resume="yes"), durability=durability)
    assert sorted(scene.who("tool")) == sorted(scene.ran) == [("ask", "bob"), ("pay", "ann")]
    assert [(it.kind, it.metadata["user"]) for it in scene.events("interrupt", "resume")] == [
        ("interrupt", "ann"),
        ("resume", "bob"),
    ]
    assert [it.metadata["user"] for it in scene.events("assistant")] == ["ann", "bob"]
    assert call("failures", *scene.flags, "--json").data["groups"] == []
    assert not any(Note.NEVER_APPLIED in it.notes for it in scene.events("step"))


def test_an_error_is_the_run_that_raised_it_and_a_retry_takes_no_new_answer(scene):
    def confirm(state):
        answer = interrupt("Sure?")
        if get_config()["metadata"]["user"] != "cy":
            raise ConnectionError("down")
        return {"note": answer}

    graph = chain(("confirm", confirm))
    for user, given in (("ann", saying("Go")), ("ann", Command(resume="yes")), ("cy", Command(resume="no"))):
        state = scene.run(graph, user, given).get_state(thread())
    assert scene.who("error") == [("ConnectionError", "ann")]
    assert [it.text for it in scene.events("resume")] == [state.values["note"]] == ["yes"]


def test_a_call_that_was_declined_and_then_approved_on_a_fork(scene):
    graph = scene.run(scene.agent(middleware=[HumanInTheLoopMiddleware({"pay": True})]), "ann", saying("pay"))
    paused = graph.get_state(thread()).config
    scene.run(graph, "bob", Command(resume={"decisions": [{"type": "reject"}]}))
    scene.run(graph, "cy", None, paused)
    scene.run(graph, "cy", Command(resume={"decisions": [{"type": "approve"}]}))
    assert [it.outcome for it in scene.events("tool")] == ["declined", "ok"]
    assert scene.who("tool")[1:] == scene.ran and Note.MAY_HAVE_RUN_AGAIN not in scene.events("tool")[0].notes


def test_every_update_is_an_event(scene):
    graph = scene.run(chain(("a", lambda _: {"price": 1}), ("b", lambda _: None)), "ann", saying("old words"))
    before_b = next(it.config for it in graph.get_state_history(thread()) if it.next == ("b",))
    graph.update_state(by("bob", before_b), {"price": 2})
    graph.update_state(by("cy", before_b), {"price": 3, **saying("new words")})
    graph.update_state(by("dee"), {"messages": [RemoveMessage("first")]})
    scene.run(graph, "ann", None)
    updates = [it for it in scene.events("step") if it.name == "update_state"]
    assert [(it.metadata["user"], bool(it.branch), it.writes) for it in updates] == [
        ("bob", True, {"price": 2}),
        ("cy", False, {"messages (edited)": ["user: new words"], "price": 3}),
        ("dee", False, {"messages (edited)": ["removed first"]}),
    ]
    assert call("failures", *scene.flags, "--json").data["groups"] == []


def test_an_update_in_a_nodes_place_is_no_run_of_it(scene):
    graph = scene.run(chain(("a", lambda _: None), ("b", lambda _: {"price": 1}), interrupt_before=["b"]), "ann", {})
    graph.update_state(by("bob"), {"price": 2}, as_node="b")
    assert [(it.name, it.writes) for it in scene.events("step") if it.writes] == [("update_state", {"price": 2})]


def test_a_finished_write_is_marked_if_an_update_dropped_it(scene):
    builder = StateGraph(State).add_node("quote", lambda _: {"price": 9}).add_node("review", lambda _: interrupt("?"))
    graph = scene.run(builder.add_edge(START, "quote").add_edge(START, "review").compile(), "ann", saying("Go"))
    state = graph.get_state(graph.update_state(by("bob"), {"note": "seen"}, as_node="review"))
    (quote,) = (it for it in scene.events("step") if it.name == "quote")
    assert (Note.NEVER_APPLIED in quote.notes) == ("price" not in state.values)
    assert [it.name for it in scene.events("step", "interrupt")][-1] == "update_state"


def test_a_handoff_is_no_failure(scene):
    def transfer(runtime: ToolRuntime):
        """Hands over."""
        messages = [*runtime.state["messages"], ToolMessage("moved", tool_call_id=runtime.tool_call_id)]
        return Command(goto="billing", graph=Command.PARENT, update={"messages": messages})

    builder = StateGraph(State).add_node("front", scene.agent(transfer)).add_node("billing", lambda _: None)
    scene.run(builder.add_edge(START, "front").compile(), "ann", saying("transfer"))
    reply, handoff = scene.events("assistant", "tool")
    assert handoff.time >= reply.time and call("failures", *scene.flags, "--json").data["groups"] == []
    assert "front/tools left no record" in call("transcript", *scene.flags, "--thread-id", "t").out


def stored_results(saver, config):
    """By the saver's own account. A call that ended after its sibling had raised may have left none."""
    found = list(saver.list(config))
    lists = [it.checkpoint["channel_values"].get("messages", []) for it in found]
    lists += [value for it in found for _, channel, value in it.pending_writes if channel == "messages"]
    return sorted({one.tool_call_id for messages in lists for one in messages if one.type == "tool"})


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("nested", [False, True])
def test_whatever_people_do_each_stored_result_is_one_event(nested, durability, scene):
    chance, expected = random.Random(23), {}

    def flaky():
        """Raises every other time."""
        if chance.random() < 0.5:
            raise ConnectionError("down")
        return "done"

    graph = chain(("desk", scene.agent(flaky))) if nested else scene.agent(flaky)
    graph = graph.copy({"checkpointer": scene.saver})
    for number in range(25):
        config = thread(f"t{number}")
        for user in map(str, range(chance.randint(1, 5))):
            state = graph.get_state(config)
            given = {"messages": [HumanMessage(" ".join(chance.sample(["pay", "ask", "flaky"], chance.randint(0, 3))))]}
            if state.next and chance.random() < 0.8:
                given = Command(resume={it.id: "yes" for it in state.interrupts}) if state.interrupts else None
            scene.run(graph, user, given, config | {"max_concurrency": 1}, durability=durability)
        expected[f"t{number}"] = stored_results(scene.saver, config), not graph.get_state(config).next
    found = threads(*scene.flags)
    for thread_id, (ran, is_finished) in expected.items():
        own = found[thread_id].events
        assert sorted(it.call_id for it in own if it.kind == "tool" and it.outcome == "ok") == ran, thread_id
        assert (found[thread_id].status == "finished") == is_finished, thread_id


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_retry_that_ends_the_run_is_seen(durability, scene):
    def reply(state):
        if get_config()["metadata"]["user"] == "ann":
            raise ConnectionError("down")
        return {"messages": [AIMessage("Back.")]}

    for user, given in (("ann", saying("Go")), ("bob", None)):
        scene.run(chain(("reply", reply)), user, given, durability=durability)
    error, said = scene.events("error", "assistant")
    assert (said.text, said.metadata["user"]) == ("Back.", "bob") and Note.RECOVERED in error.notes
