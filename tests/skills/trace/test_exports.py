"""LangSmith's and Langfuse's exports, and the spans of Langfuse, ADK, any-agent and the Vercel AI SDK."""

import json
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from support import call
from tracing import line, span


def counted(name="trace.json"):
    calls = call("tool-calls", "--file", name, "--json").data["listed"]
    tokens = call("tokens", "--file", name, "--json").data
    return [(it["tool"], it["arguments"], it["outcome"]) for it in calls], tokens["model_calls"], tokens["tokens"]


def runs_of_a_real_graph():
    from langchain_core.language_models import GenericFakeChatModel

    def forecast(city: str) -> str:
        """Fails for one city."""
        return {"Oslo": "dry"}[city]

    asked = [{"id": city, "name": "forecast", "args": {"city": city}} for city in ("Oslo", "Ys")]
    usage = {"input_tokens": 100, "output_tokens": 23, "total_tokens": 123}
    model = GenericFakeChatModel(messages=iter([AIMessage("", tool_calls=asked, usage_metadata=usage)]))
    builder = StateGraph(MessagesState).add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    builder.add_node("tools", ToolNode([forecast], handle_tool_errors=True))
    graph = builder.add_edge(START, "model").add_edge("model", "tools").compile()
    collector = RunCollectorCallbackHandler()
    graph.invoke({"messages": "Rain?"}, {"callbacks": [collector], "metadata": {"thread_id": "t1"}})
    pending = list(collector.traced_runs)
    while pending:
        run = pending.pop()
        pending += run.child_runs
        fields = run.model_dump(exclude={"child_runs", "parent_run", "ls_client", "serialized"})
        yield json.loads(json.dumps(fields, default=str)) | {
            "prompt_tokens": 100,
            "completion_tokens": 23,
            "total_tokens": 123,
        }


@pytest.mark.parametrize("tool", ["sdk", "cli"])
def test_langsmith(tool):
    runs = list(runs_of_a_real_graph())
    for run in runs if tool == "cli" else ():
        run["run_id"], run["custom_metadata"] = run.pop("id"), run.pop("extra")["metadata"]
        run["token_usage"] = {key: run.pop(key) for key in ("prompt_tokens", "completion_tokens", "total_tokens")}
    Path("trace.json").write_text("\n".join(map(json.dumps, runs)))
    calls, models, tokens = counted()
    assert calls == [("forecast", {"city": "Oslo"}, "ok"), ("forecast", {"city": "Ys"}, "error")]
    assert (models, tokens["input"], tokens["output"]) == (1, 100, 23)
    nodes = call("trace", "--file", "trace.json", "--thread-id", "t1", "--json").data["nodes"]
    assert [node["node"] for node in nodes] == ["model", "tools"]


def test_langfuse_export_where_a_tool_is_a_plain_span():
    asked = {"role": "assistant", "additional_kwargs": {"tool_calls": [{"id": "c", "name": "rain", "args": {"a": 1}}]}}
    usage = {"input": 60, "input_cache_read": 40, "output": 3, "output_reasoning": 20, "total": 123}
    rows = [
        {"name": "graph"},
        {"name": "llm", "type": "GENERATION", "output": json.dumps(asked), "usageDetails": usage},
        {"name": "rain", "input": '{"a": 1}', "output": "dry"},
        {"name": "route"},
    ]
    for n, row in enumerate(rows):
        time = f"2026-05-01T10:00:0{n}Z"
        row |= {"id": f"o{n}", "traceId": "x", "parentObservationId": "o0" if n else None}
        row |= {"startTime": time, "endTime": time, "type": row.get("type", "SPAN")}
    trace = {"id": "x", "sessionId": "s1", "observations": rows}
    for document in (trace, {"trace": trace, "observations": rows}, {"data": rows}):
        Path("trace.json").write_text(json.dumps(document, indent=1))
        tokens = {"input": 100, "cache_read": 40, "cache_write": None, "output": 23}
        assert counted() == ([("rain", {"a": 1}, "ok")], 1, tokens)


EMITTERS = {
    "langfuse": {"langfuse.observation.type": "tool", "langfuse.observation.input": '{"a": 1}'},
    "vercel": {"ai.toolCall.name": "rain", "ai.toolCall.id": "c", "ai.toolCall.args": '{"a": 1}'},
    "any-agent": {"gen_ai.tool.name": "rain", "gen_ai.tool.args": '{"a": 1}', "gen_ai.output": "dry"},
}


@pytest.mark.parametrize("attributes", EMITTERS.values(), ids=EMITTERS)
def test_a_tool_span_beside_adks_merged_one(attributes):
    merged = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "(merged tools)"}
    Path("trace.json").write_text(line(span(1, name="rain", **attributes), span(2, **merged)))
    assert counted()[0] == [("rain", {"a": 1}, "ok")]
