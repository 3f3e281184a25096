"""Whose words a span holds, and what it holds that we do not know."""

import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware, ToolCallLimitMiddleware
from langchain_core.messages import AIMessage, HumanMessage

from chats import Listed
from support import call, events, thread
from tracing import agent, answered, asked, chat, said, span, tokens, tool, with_events, write

HISTORY = "For context, here is the conversation so far:\n1. user: Hi."  # the OpenAI Agents SDK's, at a handoff


def words():
    return [(event.kind, event.text) for event in events("--file", "trace.json") if event.kind not in ("step", "tool")]


def test_messages_in_events_as_strands_writes_them():
    use = [{"toolUse": {"toolUseId": "c1", "name": "refund", "input": {"order": "7"}}}]
    prompt = [("gen_ai.system.message", {"content": '[{"text": "Rules."}]'})]
    prompt += [("gen_ai.user.message", {"content": '[{"text": "Refund me."}]'})]
    runs = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund", "gen_ai.tool.call.id": "c1"}
    write(
        with_events(
            span(1, gen_ai__usage__cache_write_input_tokens=4, **tokens(10)),
            *prompt,
            ("gen_ai.choice", {"finish_reason": "tool_use", "message": json.dumps(use)}),
        ),
        with_events(
            span(2, at=2, **runs),
            ("gen_ai.tool.message", {"role": "tool", "content": '{"order": "7"}', "id": "c1"}),
            ("gen_ai.choice", {"message": '[{"json": {"ok": false}}]', "id": "c1"}),
        ),
    )
    question, prompt, reply, refund = events("--file", "trace.json")
    assert "Rules." in prompt
    assert question.text == "Refund me."
    assert (reply.stop_reason, reply.usage.cache_write) == ("tool_use", 4)
    assert (refund.arguments, refund.result, refund.outcome) == ({"order": "7"}, {"ok": False}, "error")


IN_EVENTS = {
    "details": [
        ("gen_ai.client.inference.operation.details", {"gen_ai.input.messages": json.dumps([said("user", "Hi.")])}),
        (
            "gen_ai.client.inference.operation.details",
            {"gen_ai.output.messages": json.dumps([said("assistant", "Yes.")])},
        ),
    ],
    "a body in one attribute": [
        ("gen_ai.user.message", {"gen_ai.event.content": '{"role": "user", "content": "Hi."}'}),
        ("gen_ai.choice", {"gen_ai.event.content": '{"index": 0, "message": {"content": "Yes."}}'}),
    ],
    "the first conventions": [
        ("gen_ai.content.prompt", {"gen_ai.prompt": '[{"role": "user", "content": "Hi."}]'}),
        ("gen_ai.content.completion", {"gen_ai.completion": '[{"role": "assistant", "content": "Yes."}]'}),
    ],
}


@pytest.mark.parametrize("listed", IN_EVENTS.values(), ids=IN_EVENTS)
def test_other_messages_in_events(listed):
    write(with_events(span(1, **tokens(10)), *listed))
    assert words() == [("user", "Hi."), ("assistant", "Yes.")]


def test_a_runtimes_prompt_is_not_the_users():
    write(span(1, **chat([said("user", "Hi."), said("user", HISTORY)], said("assistant", "Yes."))))
    assert words() == [("user", "Hi."), ("system", HISTORY), ("assistant", "Yes.")]


def test_a_runtimes_prompt_starts_no_turn():
    first = [said("user", "Hi."), said("assistant", "Wait.")]
    write(
        span(1, session__id="t", **chat(first[:1], first[1])),
        span(1, trace=2, at=5, session__id="t", **chat([*first, said("user", HISTORY)], said("assistant", "Yes."))),
    )
    assert words() == [("user", "Hi."), ("assistant", "Wait."), ("system", HISTORY), ("assistant", "Yes.")]
    assert {event.turn for event in events("--file", "trace.json")} == {1}


def test_a_message_that_middleware_flags_as_its_own(traced):
    flagged = HumanMessage("Be quick.", additional_kwargs={"lc_source": "reminder"})
    with traced():
        Listed(messages=iter(["Yes."])).invoke([HumanMessage("Hi."), flagged])
    assert words() == [("user", "Hi."), ("system", "Be quick."), ("assistant", "Yes.")]


def test_an_error_that_middleware_gives_as_the_reply(traced):
    class Down(Listed):
        def _generate(self, *_, **__):
            raise TimeoutError("no answer")

    with traced():
        graph = create_agent(Down(messages=iter(())), [], middleware=[ModelRetryMiddleware(max_retries=0)])
        got = graph.invoke({"messages": "Hi."}, thread())["messages"][-1].text
    assert words()[-2:] == [("error", "TimeoutError: no answer"), ("assistant", got)]
    assert call("failures", "--file", "trace.json", "--json").data["failure_count"] == 1


def test_a_call_that_middleware_refuses_never_ran(traced):
    def look() -> str:
        """Looks."""
        return "seen"

    replies = [AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": call_id}]) for call_id in "ab"]
    with traced():
        limit = ToolCallLimitMiddleware(run_limit=1)
        graph = create_agent(Listed(messages=iter([*replies, "Done."])), [look], middleware=[limit])
        graph.invoke({"messages": "Look."}, thread())
    calls = [event for event in events("--file", "trace.json") if event.kind == "tool"]
    assert [(one.outcome, one.notes) for one in calls] == [("ok", ()), ("error", ("never_ran",))]


def test_a_red_span_for_what_a_person_declined():
    write(span(1, error="Tool execution was not approved.", **tool("pay", "")))
    assert events("--file", "trace.json")[0].outcome == "declined"


@pytest.mark.parametrize(("others_call", "told"), [(asked("search", q=2), None), (asked("pay", n=1), "paid")])
def test_what_the_model_was_told_is_not_another_agents_result(others_call, told):
    """Their ids are the same. With the same request too, the other agent was handed the history."""
    write(
        span(1, took=99),
        span(2, 1, took=9, **agent("payer")),
        span(3, 2, at=1, **chat([], asked("pay", n=1))),
        span(4, 1, at=10, took=9, **agent("other")),
        span(5, 4, at=11, **chat([others_call, answered("paid")], said("assistant", "Done."))),
    )
    assert call("trace", "--file", "trace.json", "--json").data["never_run"][0]["reply"] == told


UNKNOWN = {
    "a kind": span(2, openinference__span__kind="BROWSER", input__value="click"),
    "an operation": span(2, gen_ai__operation__name="run_code", error="it broke"),
    "a call with no kind": span(2, acme__tool_name="pay"),
    "an event": with_events(span(2), ("acme.tool_call", {"name": "pay"})),
    "a status": span(2, **tokens(1)) | {"status": {"code": 7}},
}


@pytest.mark.parametrize("trace", [1, 2], ids=["among others", "in a trace of its own"])
@pytest.mark.parametrize("strange", UNKNOWN.values(), ids=UNKNOWN)
def test_what_is_not_known_is_a_doubt(strange, trace):
    write(span(1, **chat([], said("assistant", "Hi."))), strange | {"traceId": f"{trace:032x}"})
    (skipped,) = call("tokens", "--file", "trace.json", "--json").data["skipped"]
    assert "not known" in skipped


def test_what_holds_no_action_is_no_doubt():
    write(
        span(1, took=9, gen_ai__operation__name="plan", input__value="Hi."),
        with_events(
            span(2, 1, **chat([], said("assistant", "Hi."))), ("gen_ai.content.completion.chunk", {"content": "H"})
        ),
        with_events(span(3, 1, http__method="GET"), ("cache miss", {"key": "a"})),
        span(4, 1, openinference__span__kind="RETRIEVER", input__value="lamps"),
        span(5, 1, code__function__name="main"),
        span(6, 1, **tool("look", "seen")),
        span(7, 6, http__method="POST"),
        span(8, 7, mcp__method__name="tools/call"),
        span(9, 1, gen_ai__operation__name="vector_db_retrieve", traceloop__entity__input='{"query": "lamps"}'),
    )
    assert call("tokens", "--file", "trace.json", "--json").data["skipped"] == []
