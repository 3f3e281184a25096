import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.graph import START, MessagesState, StateGraph

from _shared.analysis.failures import message_of
from chats import HOUR, Chats
from logs import on, rows
from support import call, thread


@pytest.fixture(scope="module")
def failures(new_database):
    database = new_database()
    chats = Chats(database.saver())
    for number in range(40):
        calls = [("book", {"city": "Oslo"}, {"status": "declined" if number == 2 else "booked"})]
        if number >= 29:
            calls = [("book", {"city": "Rome"}, {"ok": False, "why": f"card {number}"})] * (1 + number % 2)
        elif number % 10 == 0:
            calls.insert(0, ("book", {"city": "Oslo"}, f"Error: timeout, request req_{number}abcdefg"))
        chats.say(f"t{number}", ago=(50 - number) * HOUR, calls=calls, metadata={"release": f"v{1 + number // 20}"})
    chats.say("stopped", ago=5 * HOUR, calls=[("book", {}, "")], cancel=True, metadata={"release": "v2"})
    for _ in range(2):
        chats.say("stopped", raises="400: no result", metadata={"release": "v2"})
    chats.say("cut", stop="length", metadata={"release": "v2"})
    chats.say("empty", reply="", metadata={"release": "v2"})
    return lambda *flags: call("failures", "--db", database.url, *flags)


def test_each_kind_is_grouped_and_counted(failures):
    groups = failures("--json").data["groups"]
    assert [(group["kind"], group["path"], group["count"], group["threads"]) for group in groups] == [
        ("tool", "tools", 17, 11),
        ("tool", "tools", 3, 3),
        ("error", "model", 2, 1),
        ("stopped", "tools", 1, 1),
        ("reply", "model", 1, 1),
        ("reply", "model", 1, 1),
    ]
    assert [group["recovered"] for group in groups[:2]] == [0, 3]
    assert [group["only_follows"] for group in groups] == [False, False, True, False, False, False]
    assert groups[0]["examples"] == ["t39", "t38", "t37"] and groups[0]["common_arguments"] == {"city": ["Rome"]}
    assert groups[1]["common_arguments"] == groups[1]["common_metadata"] == {}


def test_a_split_shows_what_is_new(failures):
    shown = failures("--by", "release")
    assert shown.line("17 times in 11 threads") and shown.line("not counted").endswith("booked x28, declined x1")
    assert shown.line("by release") == "by release: v1: 0 in 0 of 20 threads; v2: 17 in 11 of 23 threads"
    assert failures("--by", "relaese").is_refusal(2, "did you mean 'release'")


def test_a_check_takes_a_count_or_a_rate(failures):
    codes = [failures("--check", *limit).code for limit in ([], ["25"], ["24"], ["40%"], ["39%"])]
    assert codes == [1, 0, 1, 0, 1]
    assert failures("--check", "--since", "1m").code == 3


def test_an_error_in_a_subgraph_is_one_failure(database):
    inner = StateGraph(MessagesState).add_node("divide", lambda _: 1 / 0).add_edge(START, "divide").compile()
    outer = StateGraph(MessagesState).add_node("research", inner).add_edge(START, "research")
    with pytest.raises(ZeroDivisionError):
        outer.compile(database.saver()).invoke({"messages": ["Go."]}, thread())
    (group,) = call("failures", "--db", database.url, "--json").data["groups"]
    assert (group["path"], group["count"]) == ("research/divide", 1)


@given(st.uuids(), st.integers(0), st.from_regex(r"[A-Z0-9]{8}", fullmatch=True), st.floats(0, 1e6))
def test_ids_and_numbers_do_not_split_a_group(uuid, number, code, seconds):
    text = f"KeyError: 'plan' of {uuid} in row {number} (request {code}) after {seconds:.2f}s"
    assert message_of(text) == "KeyError: 'plan' of # in row # (request #) after #"


def test_a_limit_shows_every_group_with_its_places():
    calls = [
        (tool, {}, f"Error: the {letter * 3} service is down, {'and stays so, ' * 20}")
        for letter in "ghijklmnopqrstuvwxyzGHIJKLM"
        for tool in ("look", "pay")
    ]
    assert "smaller groups; raise --limit" in on("failures", rows(calls)).line("… ")
    shown = on("failures", rows(calls), "--limit", 40)
    assert shown.lines.count("places: look x1, pay x1") == 27
    assert 8000 < len(shown.out) <= 30_000


def test_each_tool_of_a_group_keeps_what_its_failures_have_in_common():
    def calls_of(number):
        asked = "Error: failed" if number % 10 == 0 else "yes"
        sent = "Error: failed" if number % 20 == 1 else "sent"
        return ("ask", {"topic": number % 10}, asked), ("send", {"depot": number % 20}, sent)

    log = [row for number in range(130) for row in rows(calls_of(number), run_id=f"t{number}")]
    shown = on("failures", log)
    assert shown.line("places:") == "places: ask x13, send x7"
    assert shown.line("all of those of ask").endswith("have: topic=0")
    assert shown.line("all of those of send").endswith("have: depot=1")
