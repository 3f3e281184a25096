"""A store joined with its spans. The agent and its instrumentation are real; some tests then edit the spans."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, SystemMessage
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import RetryPolicy

from _shared.checkpoints.langgraph.source import LangGraphSource
from instrumented import traced_into
from scripted import Scripted
from support import call, free_port, thread, threads
from tracing import line, span, tokens

TRACES = Path("var/traces.json")
pytestmark = pytest.mark.usefixtures("later")


class Shop:
    """Each turn has a router's call, a reply that asks for a tool, an answer and a judge's call. Ids repeat."""

    def __init__(self, database=None):
        self.spent = []
        self.verdict = "safe"
        self.saver = database.saver() if database else SqliteSaver(sqlite3.connect("c.db", check_same_thread=False))
        Path("agent-debug.toml").write_text(f'db = "{database.url if database else "c.db"}"\n')
        self.attempts = 0

        @tool
        def look(order: str):
            """Looks an order up."""
            if order == "broken":
                raise TimeoutError("the warehouse did not answer")
            if order == "hard":
                self.helper().invoke({"messages": [("user", order)]}, thread("inner"))
            if order in ("hopeless", "hopeless twice"):
                self.failing_helper(order).invoke({"messages": []})
            self.attempts += 1
            if order == "flaky" and self.attempts == 1:
                raise ConnectionError("reset by the warehouse")
            return "packed"

        def told(error: TimeoutError | LookupError):
            return "Error: try later"

        self.look = look

        builder = StateGraph(MessagesState)
        builder.add_node("route", lambda state: self.say("orders") and None).add_node("chat", self.chat)
        builder.add_node("tools", ToolNode([look], handle_tool_errors=told), retry_policy=RetryPolicy(0, jitter=False))
        builder.add_node("judge", lambda state: self.say(self.verdict) and None)
        builder.add_edge(START, "route").add_edge("route", "chat").add_edge("tools", "chat").add_edge("judge", END)
        builder.add_conditional_edges("chat", lambda state: "tools" if state["messages"][-1].tool_calls else "judge")
        self.builder = builder

    def helper(self):
        builder = StateGraph(MessagesState).add_node("help", lambda state: {"messages": [self.say("Advice.")]})
        return builder.add_edge(START, "help").compile(self.saver)

    def failing_helper(self, order):
        def ponder(state):
            if order == "hopeless twice":
                self.look.invoke({"order": "hopeless"})
            raise LookupError("no such rule")

        return StateGraph(MessagesState).add_node(ponder).add_edge(START, "ponder").compile()

    def say(self, text, calls=(), given=("Hi",)):
        self.spent.append(100 + len(self.spent))
        usage = {"input_tokens": self.spent[-1], "output_tokens": 1, "total_tokens": self.spent[-1] + 1}
        return Scripted(answer=lambda _: AIMessage(text, tool_calls=list(calls), usage_metadata=usage)).invoke([*given])

    def chat(self, state):
        last = state["messages"][-1]
        given = [SystemMessage("You sell coffee."), *state["messages"]]
        calls = [] if last.type == "tool" else [{"id": "c0", "name": "look", "args": {"order": last.text}}]
        return {"messages": [self.say("" if calls else "It is on its way.", calls, given)]}

    def turn(self, text="A-1", name="t", *, is_traced=True, is_stored=True, resource=None, **metadata):
        with traced_into(TRACES, resource=resource) if is_traced else contextlib.nullcontext():
            graph = self.builder.compile(self.saver if is_stored else None)
            graph.invoke({"messages": [("user", text)]}, thread(name) | {"metadata": metadata})


@pytest.fixture
def shop():
    return Shop()


def input_tokens(*flags):
    return call("tokens", *flags, "--json").data["tokens"]["input"]


def edit_spans(old, new):
    assert old in TRACES.read_text()
    TRACES.write_text(TRACES.read_text().replace(old, new))


def test_each_model_call_counts_once(shop):
    shop.turn()
    shop.turn()
    spent = call("tokens", "--json").data
    assert spent["model_calls"] == 8
    assert spent["tokens"]["input"] == sum(shop.spent)
    assert spent["source"].endswith("+ traces in var/traces.json (console exporter; found in the backend's folder)")
    assert spent["warnings"] == []


@pytest.mark.parametrize("flags", [["--db", "c.db"], ["--source", "checkpoints"]])
def test_a_flag_that_names_the_store_reads_only_that(shop, flags):
    shop.turn()
    assert input_tokens(*flags) == 101 + 102


def test_spans_of_one_turn_go_to_that_turn_although_all_turns_are_alike(shop):
    for is_traced in (False, True, False):
        shop.turn(is_traced=is_traced)
    replies = threads()["t"].model_calls
    assert [(reply.turn, reply.usage.input) for reply in replies] == [
        *[(1, 101), (1, 102)],
        *[(2, 104), (2, 105), (2, 106), (2, 107)],
        *[(3, 109), (3, 110)],
    ]
    assert "the traces cover 1 of 3 turns" in call("tokens").out


def test_a_turn_that_was_never_stored_stands_in_its_place(shop):
    shop.turn("A-1")
    shop.turn("A-2", is_stored=False)
    shop.turn("A-3", is_traced=False)
    shop.turn("A-4")
    said = [(event.turn, event.text) for event in threads()["t"].events if event.kind == "user"]
    assert said == [(1, "A-1"), (2, "A-2"), (3, "A-3"), (4, "A-4")]


def test_a_thread_that_was_never_stored_is_there(shop):
    shop.turn()
    shop.turn(name="lost", is_stored=False)
    assert list(threads()) == ["lost", "t"]
    assert "thread: 'lost'" in call("transcript", "--thread-id", "lo").out


def test_another_service_and_a_web_request_add_nothing(shop):
    shop.turn(resource={"service.name": "shop"})
    own = sum(shop.spent)
    shop.turn("B-1", name="theirs", is_stored=False, resource={"service.name": "marketing"})
    with TRACES.open("a") as file:
        file.write(line(span(1, name="GET /history", error="Timeout", session__id="t"), span(2, trace=2, name="GET /")))
    assert list(threads()) == ["t"]
    assert input_tokens() == own
    assert "failures: none" in call("failures").out


def test_traces_that_know_none_of_the_threads_cost_a_line(shop):
    shop.turn(is_traced=False)
    Path("spans.json").write_text(line(span(1, session__id="other", **tokens(7))))
    assert input_tokens() == 101 + 102
    assert "note: not joined: traces in spans.json" in call("tokens").out


@pytest.mark.parametrize("renamed", ["", "visit-1"])
def test_spans_under_no_name_or_another_are_joined_by_what_they_hold(shop, renamed):
    shop.turn("A-1", "thread-1")
    shop.turn("A-2", "thread-2")
    for name in ("thread-1", "thread-2"):
        edit_spans(name, renamed)
    assert list(threads()) == ["thread-1", "thread-2"]
    assert input_tokens() == sum(shop.spent)
    assert input_tokens("--thread-id", "thread-2") == sum(shop.spent[4:])


def test_an_inner_agent_with_a_thread_of_its_own_counts_there(shop):
    shop.turn("hard")
    assert input_tokens() == sum(shop.spent)
    assert input_tokens("--thread-id", "inner") == 102


def test_a_caught_exception_is_the_failure_and_the_stored_answer_its_reply(shop):
    shop.turn("broken")
    shown = call("failures").out
    assert "failures: 1 in 1 thread" in shown
    assert "TimeoutError: the warehouse did not answer" in shown
    assert "then it said: 'It is on its way.'" in shown


@pytest.mark.parametrize("order", ["hopeless", "hopeless twice"])
@pytest.mark.parametrize("flags", [[], ["--source", "traces"], ["--source", "checkpoints"]])
def test_a_failed_inner_agent_is_one_failure(shop, order, flags):
    shop.turn(order)
    shown = call("failures", *flags).out
    assert "failures: 1 in 1 thread" in shown
    assert "(look): LookupError: no such rule" in shown


@pytest.mark.parametrize("flags", [[], ["--source", "traces"]])
def test_an_attempt_that_raised_is_its_tools(shop, flags):
    shop.turn("flaky")
    assert "error in tools (look): ConnectionError" in call("failures", *flags).out
    assert "[an earlier attempt raised]" in call("transcript", "--thread-id", "t", *flags).out


@pytest.fixture
def busy_shop(database):
    """Of four threads in a store that can be narrowed, only the spans of `b` have its judge's words and its desk."""
    shop = Shop(database)
    for name, text in (("a", "kettle"), ("b", "kettle"), ("c", "grinder"), ("d", "filter")):
        shop.verdict = "Rude at the Hauptstraße" if name == "b" else "safe"
        shop.turn(text, f"thread-{name}", desk="north" if name in "ac" else "other")
    edit_spans("north", "south")
    return shop


def found_by(*flags):
    found = call("search", *flags, "--json").data
    return "".join(sorted(hit["thread_id"].removeprefix("thread-") for hit in found["threads"]))


@pytest.fixture
def read_in_store(monkeypatch):
    asked = []
    read = LangGraphSource.read
    monkeypatch.setattr(LangGraphSource, "read", lambda self, ids, *more: asked.extend(ids) or read(self, ids, *more))
    return asked


@pytest.mark.parametrize(
    ("flags", "found"),
    [
        (["--find", "kettle"], "ab"),
        (["--find", "rude at"], "b"),
        (["--find", "HAUPTSTRASSE"], "b"),
        (["--find", "kettle", "--find", "rude"], "b"),
        (["--find", "rude", "--meta", "desk=other"], "b"),
        (["--meta", "desk=north"], "ac"),
        (["--find", "purple elephant"], ""),
    ],
)
def test_the_store_is_read_only_where_either_record_may_match(busy_shop, read_in_store, flags, found):
    assert found_by(*flags) == found
    assert read_in_store == [f"thread-{name}" for name in found]


def test_metadata_that_only_the_spans_have_selects_a_thread(busy_shop):
    edit_spans("desk", "counter")
    assert found_by("--meta", "counter=south") == "ac"


def test_a_search_that_reads_no_thread_names_both_records(busy_shop):
    found = call("search", "--find", "purple elephant", "--json").data
    assert "+ traces in" in found["source"]
    assert found["searched"] == 4


@pytest.mark.parametrize(("text", "found"), [("rude", "b"), ("grinder", "c"), ("purple", "")])
def test_spans_under_other_names_are_still_searched(busy_shop, text, found):
    edit_spans("thread-", "visit-")
    assert found_by("--find", text) == found
    assert call("search", "--find", text, "--json").data["searched"] == 4


def test_a_thread_that_was_never_stored_is_still_searched(busy_shop):
    busy_shop.turn("teapot", "thread-e", is_stored=False)
    assert found_by("--find", "teapot") == "e"


def test_the_prompt_is_shown_once_and_is_no_hit_of_a_search(shop):
    shop.turn()
    shop.turn()
    assert call("transcript", "--thread-id", "t").out.count("prompt of chat: 'You sell coffee.'") == 1
    assert call("search", "--find", "sell coffee", "--json").data["threads"] == []


def test_the_release_and_the_user_reach_the_thread(shop):
    shop.turn(resource={"service.version": "1.0"})
    shop.turn(resource={"service.version": "1.1"}, user_id="kim")
    shares = call("tokens", "--by", "release", "--json").data["by"]
    assert {share["name"]: share["input"] for share in shares} == {"1.0": 406, "1.1": 422}
    assert input_tokens("--meta", "release=1.1", "user_id=kim") == 422


def test_other_tokens_are_shown_in_the_head_and_on_the_event(shop):
    shop.turn()
    edit_spans('"llm.token_count.prompt": 102', '"llm.token_count.prompt": 900')
    said = "tokens are 102 in, 1 out in the store, and 900 in, 1 out in the traces"
    assert said in call("tokens", "--json").data["warnings"][0]
    assert f"[records disagree: {said}]" in call("transcript", "--thread-id", "t").out


def test_another_outcome_is_shown(shop):
    shop.turn()
    edit_spans("packed", "Error: no such order")
    (looked,) = threads()["t"].tool_calls
    assert looked.disagreement == "the outcome is ok in the store, and error in the traces"
    assert looked.result == "packed"


def test_a_call_that_one_record_lacks_is_shown(shop):
    shop.turn()
    edit_spans("look", "peek")
    assert {event.name: event.disagreement for event in threads()["t"].tool_calls} == {
        "look": "this call is in the store, and not in the traces",
        "peek": "this call is in the traces, and not in the store",
    }


def test_an_export_gives_the_same_answers(shop):
    shop.turn("broken", resource={"service.version": "1.0"})
    edit_spans('"llm.token_count.prompt": 102', '"llm.token_count.prompt": 900')
    call("search", "--export", "events.jsonl")
    for topic, *flags in (["tokens", "--by", "release"], ["failures"], ["latency"]):
        direct = call(topic, *flags, "--json").data
        exported = call(topic, *flags, "--file", "events.jsonl", "--json").data
        for part in ("source", "rate"):
            direct.pop(part, None)
            exported.pop(part, None)
        assert exported == direct


def test_a_damaged_second_record_fails_no_check(shop):
    shop.turn()
    TRACES.write_text(TRACES.read_text() + '{"name": "cut\n{}\n')
    checked = call("failures", "--check")
    assert "cut or damaged JSON" in checked.out
    assert checked.code == 0


def test_a_second_record_that_cannot_be_read_costs_a_line(shop):
    shop.turn(is_traced=False)
    Path("agent-debug.toml").write_text('db = "c.db"\ntraces = "gone.jsonl"')
    spent = call("tokens", "--json").data
    assert spent["tokens"]["input"] == 101 + 102
    assert any(note.startswith("not joined: there is no file") for note in spent["notes"])


def test_a_server_is_asked_only_for_one_thread(shop):
    shop.turn(is_traced=False)
    Path("agent-debug.toml").write_text(f'db = "c.db"\ntraces = "http://127.0.0.1:{free_port()}"')
    assert "the trace server is asked only with --thread-id" in call("tokens").out
    assert "note: not joined: " in call("transcript", "--thread-id", "t").out


def test_found_files_beyond_the_size_are_named_and_left_out(shop, monkeypatch):
    monkeypatch.setattr("_shared.activity.from_traces._MOST_BYTES", 1000)
    shop.turn()
    assert input_tokens() == 101 + 102
    assert "var/traces.json; name them in the `traces` setting" in call("tokens").out


def test_the_monitor_reads_both(shop):
    shop.turn("broken")
    shown = json.dumps(call("monitor", "--json").data)
    assert "+ traces in var/traces.json" in shown
