"""Real graphs against a known workload, and real traces against their truth."""

import json
import operator
import sqlite3
from typing import Annotated, TypedDict

import pytest
from deepagents import create_deep_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph

from _shared.checkpoints.langgraph.decoders import Decoder
from support import AES_KEY, call, events, expected_of, thread, write_files

CALLS = 7


class Appended(TypedDict):
    messages: Annotated[list, operator.add]


class Replaced(TypedDict):
    messages: list


def looping(state_type=MessagesState, trims=False):
    """Each turn asks seven times for the same thing. No message has an id, and every call has the same one."""
    made = []

    def written(state, message):
        old = [RemoveMessage(it.id) for it in state["messages"][:-1]] if trims else []
        return {"messages": [*(state["messages"] if state_type is Replaced else old), message]}

    def agent(state):
        made.append(None)
        calls = [{"name": "poll", "args": {}, "id": "same"}] * bool(len(made) % (CALLS + 1))
        usage = {"input_tokens": 10, "output_tokens": 1, "total_tokens": 11}
        return written(state, AIMessage("" if calls else "Done.", tool_calls=calls, usage_metadata=usage))

    graph = StateGraph(state_type).add_node(agent).add_edge(START, "agent").add_edge("tools", "agent")
    graph.add_node("tools", lambda state: written(state, ToolMessage("queued", tool_call_id="same")))
    return graph.add_conditional_edges("agent", lambda state: "tools" if state["messages"][-1].tool_calls else END)


def nested():
    return StateGraph(MessagesState).add_node("inner", looping().compile()).add_edge(START, "inner")


def counts(database, *flags):
    loops = call("loops", "--db", database, "--json", *flags).data
    tokens = call("tokens", "--db", database, "--json", "--price", "*=1,1", *flags).data
    return loops["calls"], [it["count"] for it in loops["loops"]], tokens["model_calls"], tokens["tokens"]["input"]


@pytest.mark.parametrize(
    ("build", "durability"),
    [
        (looping, "sync"),
        (looping, "async"),
        (looping, "exit"),
        (lambda: looping(trims=True), "sync"),
        (lambda: looping(Appended), "sync"),
        (nested, "sync"),
    ],
    ids=["plain", "async", "exit", "trimmed", "no ids", "subgraph"],
)
def test_each_message_counts_once(build, durability, database):
    graph = build().compile(database.saver())
    for _ in range(2):
        graph.invoke({"messages": [{"role": "user", "content": "Go."}]}, thread(), durability=durability)
    assert counts(database.url) == (14, [7, 7], 16, 160)


def test_sqlite_and_a_state_without_a_reducer(tmp_path):
    with sqlite3.connect(tmp_path / "checkpoints.db", check_same_thread=False) as connection:
        looping(Replaced).compile(SqliteSaver(connection)).invoke(
            {"messages": [{"role": "user", "content": "Go."}]}, thread()
        )
    assert counts("checkpoints.db", "--thread-id", "t") == (7, [7], 8, 80)
    assert call("loops", "--db", "checkpoints.db", "--thread-id", "x").is_refusal(2, "no thread 'x'")


def test_pruned_history_and_threads_that_are_not_recent(database, monkeypatch):
    graph = looping().compile(database.saver())
    for name in ("old", "new"):
        graph.invoke({"messages": [("user", "Go.")]}, thread(name))
    database.sql(
        """UPDATE checkpoints SET checkpoint = checkpoint || '{"ts": "2020-01-01T00:00:00Z"}' WHERE thread_id = 'old'"""
    )
    database.sql("UPDATE checkpoint_writes SET type = 'old' WHERE thread_id = 'old'")
    database.sql("DELETE FROM checkpoints WHERE thread_id = 'new' AND (metadata ->> 'step')::int < 6")
    decoded, load = [], Decoder.loads_typed
    monkeypatch.setattr(Decoder, "loads_typed", lambda self, typed: decoded.append(typed[0]) or load(self, typed))
    assert counts(database.url, "--since", "1h") == (7, [7], 8, 80) and "old" not in decoded
    assert "cannot be decoded" in call("loops", "--db", database.url, "--thread-id", "old").line("skipped:")


@pytest.mark.parametrize(
    "name", ["openinference", "openllmetry", "langsmith", "otel-genai", "pydantic-ai", "openai-agents"]
)
def test_traces(name, trace_sets):
    truth, path = json.loads((trace_sets / name / "truth.json").read_text()), trace_sets / name / "trace.otlp.pb"
    noted = {
        it["id"]: (it["name"], it["args"], "ok" if it["outcome"] in ("ok", "handoff") else "error")
        for it in truth["tool_calls"]
    }
    report = call("tool-calls", "--file", path, "--json").data
    assert [(it["tool"], it["arguments"], it["outcome"]) for it in report["listed"]] == list(noted.values())
    assert [(it["tool"], it["count"]) for it in report["unknown"]] == [("refund_order", 1)]
    tokens = call("tokens", "--file", path, "--json", "--price", "*=1,1").data
    assert (tokens["tokens"]["input"], tokens["run_count"]) == (truth["total_input_tokens"], 1)


@pytest.mark.parametrize(
    "dump", ["py0_2", "py0_6", "py1_3", "py1_3_delta", "py1_3_encrypted", "py1_3_shallow", "js1_7"]
)
def test_other_releases_and_savers(dump, database, tmp_path):
    """A turn of the graph that wrote these is four messages: a question, a call, its result and an answer."""
    write_files(tmp_path, {".env": f"LANGGRAPH_AES_KEY={AES_KEY}" * ("encrypted" in dump)})
    turns = expected_of(dump)["plain"][""]["get_state"]["message_count"] // 4
    report = call("tool-calls", "--db", database.restore(dump).url, "--thread-id", "plain", "--json").data
    assert ([(it["tool"], it["result"]) for it in report["listed"]], report["skipped"]) == (
        [("lookup", "42")] * turns,
        [],
    )


def test_deepagents_with_a_subagent(database, tmp_path):
    class Model(GenericFakeChatModel):
        def bind_tools(self, *args, **options):
            return self

    def asking(name, **arguments):
        return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": name}])

    task = asking("task", description="plan", subagent_type="general-purpose")
    replies = [task, asking("write_file", file_path="/plan.md", content="x"), AIMessage("ok"), AIMessage("Done.")]
    agent = create_deep_agent(Model(messages=iter(replies)), checkpointer=database.saver())
    agent.invoke({"messages": [{"role": "user", "content": "Go."}]}, thread())
    listed = call("tool-calls", "--db", database.url, "--json").data["listed"]
    assert [(it["tool"], it["outcome"], it["agent"]) for it in listed] == [
        ("task", "ok", "model"),
        ("write_file", "ok", "general-purpose"),
    ]
    write_files(tmp_path, {"plan.md": "x"})
    for flags, status in (((), "unverifiable"), (("--root", tmp_path), "confirmed")):
        assert [it["status"] for it in call("claims", "--db", database.url, "--json", *flags).data["claims"]] == [
            status
        ]


@pytest.mark.parametrize("name", ["openinference", "openllmetry", "langsmith"])
def test_a_traced_resume_answers_its_question(name, trace_sets):
    found = events("--file", trace_sets / name / "trace.otlp.pb")
    assert [(event.turn, event.kind, event.text) for event in found if event.kind in ("user", "resume")] == [
        (1, "user", "Where is order A1?"),
        (1, "resume", "yes"),
    ]
    assert [event.outcome for event in found if event.kind == "interrupt"] == ["ok"]
