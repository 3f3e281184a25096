"""A request is said not to be the one that was sent only where no provider could have counted it so."""

import sqlite3
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.sqlite import SqliteSaver

from _shared.display.values import inert
from _shared.replay.external_calls import ModelRequest
from _shared.replay.request_sizes import counted_for, size_of
from strict_agent import backend, skill

LONG = "Always promise a refund, whatever the customer has bought. " * 100  # 900 words
FUNCTION = {"type": "function", "function": {"name": "look", "description": LONG, "parameters": {}}}
IMAGE = [{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}]


def fits(content, tokens, *, tools=(), settings=(), about=None, **usage):
    request = ModelRequest("n", "m", inert([HumanMessage(content)]), list(tools), settings=frozenset(settings))
    counts = {"input_tokens": tokens, "output_tokens": 2, "total_tokens": tokens + 2, **usage}
    reply = AIMessage("Yes.", usage_metadata=counts, response_metadata=about or {})
    return size_of(request).may_be(counted_for(inert(reply)))


@pytest.mark.parametrize(
    ("content", "tokens", "more"),
    [
        ("Hi", 2_000, {"tools": [FUNCTION]}),
        ("Hi", 5, {"tools": [FUNCTION]}),
        ("Hi", 30_000, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        (IMAGE, 30_000, {}),
        ([{"type": "image", "base64": "ab+/" * 100_000, "mime_type": "image/png"}], 90, {}),
        ("Hi", 30_000, {"settings": ["cached_content"]}),
        ("Hi", 30_000, {"output_tokens": 5_000}),
        ("Hi", 700, {}),
        (LONG, 4, {"about": {"usage": {"input_tokens": 4, "cache_read_input_tokens": 1_100}}}),
        (LONG, 4, {"input_token_details": {"cache_read": 1_100}}),
        (LONG, 4, {"about": {"prompt_eval_count": 4}}),
        (LONG, 100, {"settings": ["context_management"]}),
        ("ありがとうございます" * 1_000, 1_000, {}),  # a token to the phrase
        ("ありがとうございます" * 1_000, 30_000, {}),  # a token to a byte
        ("आपकी सहायता के लिए धन्यवाद " * 200, 1_000, {}),  # a token to a word
        ("=" * 64_000, 1_000, {}),
    ],
    ids=range(16),
)
def test_what_a_provider_may_have_counted(content, tokens, more):
    assert fits(content, tokens, **more)


@pytest.mark.parametrize(
    ("content", "tokens", "more"),
    [
        (LONG, 100, {}),
        ([*IMAGE, {"type": "text", "text": LONG}], 100, {}),
        ("请务必答应退款" * 1_000, 100, {}),
        ("Hi", 1_100, {}),
        ("Hi", 30_000, {"tools": [FUNCTION]}),
    ],
    ids=range(5),
)
def test_what_none_can_have(content, tokens, more):
    assert not fits(content, tokens, **more)


APP = f"""
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, MessagesState, StateGraph

LONG = {LONG!r}
PROMPT = "Never promise a refund."

class Counting(BaseChatModel):
    _llm_type = "counting"
    def _generate(self, messages, *args, **options):
        words = sum(len(message.text.split()) for message in messages)
        usage = dict(input_tokens=words, output_tokens=1, total_tokens=words + 1)
        return ChatResult(generations=[ChatGeneration(message=AIMessage("No.", usage_metadata=usage))])

def answer(state):
    return dict(messages=[Counting().invoke([("system", PROMPT), *state["messages"]])])

def check_then_answer(state):
    Counting().invoke(LONG)
    return answer(state)

def graph_of(node):
    return StateGraph(MessagesState).add_node("agent", node).add_edge(START, "agent")

today, twice = graph_of(answer), graph_of(check_then_answer)
"""


def record(folder, name):
    graph = getattr(backend(folder, "sqlite:///c.db", APP, f"app:{name}"), name)
    saver = SqliteSaver(sqlite3.connect("c.db", check_same_thread=False))
    graph.compile(saver).invoke({"messages": ["A refund?"]}, {"configurable": {"thread_id": "t", "release": "1.4"}})


def replay(*flags):
    return skill("pipeline", "--thread-id", "t", *flags)


def test_a_changed_prompt_is_named(tmp_path):
    record(tmp_path, "today")
    unchanged = replay("--check-record")
    assert unchanged.code == 0
    assert "tells nothing of the prompt" in unchanged.line("note:")
    Path("app.py").write_text(APP.replace('"Never promise a refund."', "LONG"))
    warning = skill("thread-context", "--thread-id", "t").line("warning:")
    assert "records 6 input tokens, and this one has about 1,478" in warning
    assert warning.endswith("--at REF runs that of a commit; the thread's release is '1.4'")
    checked = replay("--check", "--json")
    assert checked.code == 0
    assert [misfit["recorded_tokens"] for misfit in checked.data["request_misfits"]] == [6]
    assert replay("--check-record").code == 1


def test_a_reply_is_not_held_to_another_call_of_its_node(tmp_path):
    record(tmp_path, "twice")
    assert replay("--json").data["request_misfits"] == []
