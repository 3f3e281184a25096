import re

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from chats import HOUR, Chats
from logs import on, openai
from support import call, thread


@pytest.fixture
def chats(database):
    return Chats(database.saver())


@pytest.fixture
def transcript(database):
    return lambda *flags: call("transcript", "--db", database.url, "--thread-id", *flags)


def test_a_thread_in_order(chats, transcript):
    refund = "refund", {"order": 7}, {"ok": False}
    chats.say("thread-1", "Pay me.", ago=HOUR, calls=[refund], seconds=2, reply="Paid!", metadata={"user_id": "a"})
    chats.say("thread-1", "Really?", reply="Well, the", stop="length", metadata={"user_id": "b"})
    shown = transcript("thread")
    assert [re.sub(r"@ \S+", "@", line) for line in shown.lines[3:-1]] == [
        "marks: failed call in turn 1; cut off in turn 2",
        "metadata that changed: user_id in turn 2",
        "--- turn 1 @ (user_id='a') ---",
        "#1 user: 'Pay me.'",
        "#2 model (10 in, 3 out, 1.0s) calls:",
        """#3   refund({'order': 7}) -> error '{"ok": false}' (2.0s)""",
        "#6 model (30 in, 3 out, 1.0s): 'Paid!'",
        "--- turn 2 @ (user_id='b') ---",
        "#8 user: 'Really?'",
        "#9 model (50 in, 3 out, 1.0s, stop_reason length): 'Well, the' [cut off]",
    ]
    events = transcript("thread-1", "--json").data["events"]
    assert [event["seq"] for event in events] == list(range(1, 11))
    assert (events[2]["call_id"], events[2]["arguments"], events[2]["outcome"]) == ("c1", {"order": 7}, "error")
    assert transcript("thread-1", "--check").code == 1


def test_the_start_of_an_id_must_fit_one_thread(chats, transcript):
    for name in ("ab1", "ab2", "ab"):
        chats.say(name, name)
    assert transcript("ab", "--json").data["thread_id"] == "ab"
    assert transcript("a").is_refusal(2, "'ab1'", "'ab2'")


def test_a_cancelled_run_and_the_errors_after_it(chats, transcript):
    chats.say("t", calls=[("look", {}, "")], cancel=True)
    chats.say("t", raises="400 no result")
    shown = transcript("t")
    assert shown.line("marks:") == "marks: no result in turn 1; never finished in turn 1; error in turn 2"
    assert shown.line("ended:").endswith("model: RuntimeError: 400 no result")


def test_what_does_not_fit_gives_way_by_rank_and_each_cut_says_how_to_get_it(chats, transcript):
    for turn in range(1, 31):
        result = "Error: buried" if turn == 4 else f"fine {turn} " * 300
        chats.say("t", f"question {turn}", calls=[("look", {"n": turn}, result)], reply=f"answer {turn} " * 90)
    shown = transcript("t")
    assert len(shown.out) <= 8000 and "Error: buried" in shown.out
    assert all(f"'question {turn}'" in shown.out for turn in range(1, 31))
    cut = re.search(r"--event (\d+-\d+)", shown.out)[1]
    assert f"#{cut.partition('-')[0]} " in transcript("t", "--event", cut).out
    assert re.findall(r"question (\d+)", transcript("t", "--last", 2).out) == ["29", "30"]
    assert re.findall(r"question (\d+)", transcript("t", "--turn", 17).out) == ["17"]
    found = transcript("t", "--find", "BURIED").out
    assert "question 4" in found and "answer 4" in found and "question 9" not in found
    assert transcript("t", "--event", 3).out.count("fine 1") >= 299


def test_a_repeated_call_is_one_line(chats, transcript):
    chats.say("t", calls=[("poll", {}, "queued")] * 23)
    (line,) = [line for line in transcript("t").lines if "poll" in line]
    assert "x23" in line


def test_a_call_stands_after_its_approval_and_a_second_resume_is_marked(database, transcript):
    nodes = [
        ("model", lambda _: {"messages": [AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": "1"}])]}),
        ("review", lambda _: interrupt("May I?") and None),
        ("tools", lambda _: {"messages": [{"role": "tool", "content": "paid", "tool_call_id": "1"}]}),
    ]
    graph = StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "model").compile(database.saver())
    graph.invoke({"messages": [("user", "Go.")]}, thread())
    paused = graph.get_state(thread()).config
    assert "review waits for an answer to: May I?" in transcript("t").line("ended:")
    for _ in range(2):
        graph.invoke(Command(resume="yes"), paused)
    events = [event for event in transcript("t", "--json").data["events"] if event["kind"] != "step"]
    assert [event["kind"] for event in events][:5] == ["user", "assistant", "interrupt", "resume", "tool"]
    assert ["the same call ran again" in event["notes"] for event in events if event["kind"] == "tool"] == [False, True]


def test_a_file_of_one_thread_needs_no_id():
    assert "look({'a': 1}) -> ok 'found'" in on("transcript", openai([("look", {"a": 1}, "found")])).out
