import json
import uuid
from typing import Annotated, TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph, add_messages

import tracing
from chats import HOUR, Chats
from logs import openai, write_lines
from support import call, script_of, thread

LOOK = "look", {"order": "A-100"}, {"status": "paid", "total": 5}
PAY = "pay", {"order": "A-100"}, {"ok": True}
REFUSED = "pay", {"order": "A-100"}, {"ok": False}


@pytest.fixture
def saver():
    with SqliteSaver.from_conn_string("threads.db") as made:
        yield made


@pytest.fixture
def chats(saver):
    return Chats(saver)


def compare(*flags):
    return call("transcript", "--db", "threads.db", "--thread-id", "a", "--compare", *flags)


def differences(*flags):
    return compare(*flags, "--json").data["differences"]


def kinds(*flags):
    return [found["what"] for found in differences(*flags)]


def test_ids_times_and_wording_are_no_differences(chats):
    for name, ticket, day in (("a", "T-4411", "01"), ("b", "T-9072", "02")):
        made = {"ticket": ticket, "id": len(day) + int(day), "trace": str(uuid.uuid4()), "on": f"2026-03-{day} 10:00"}
        calls = [("open", {"nonce": str(uuid.uuid4())}, made), ("close", {"ticket": ticket}, f"Closed {ticket}.")]
        chats.say(name, "Help.", calls=calls, reply=f"Said to {name}.")
    shown = compare("b", "--check")
    assert shown.line("first difference:").startswith("first difference: none")
    assert shown.line("compared:") == "compared: 1 turn, 5 steps, 2 calls, 2 results"
    assert shown.line("not recorded") == "not recorded, so not compared: prompt, tools"
    assert shown.code == 0


def test_a_failed_result_leads_and_another_order_number_comes_last(chats):
    chats.say("a", "Pay A-100.", calls=[LOOK, REFUSED], reply="Paid!")
    chats.say("b", "Pay B-200.", calls=[("look", {"order": "B-200"}, LOOK[2]), ("pay", {"order": "B-200"}, PAY[2])])
    first, *rest = differences("b")
    assert (first["what"], first["seq_a"], first["seq_b"]) == ("result", 7, 7)
    assert (first["a"]["outcome"], first["b"]["outcome"]) == ("error", "ok")
    assert [(found["what"], found["is_data"]) for found in rest] == [("call", True)] * 2
    assert "'Paid!'" in compare("b").line("then A")
    assert compare("b", "--check").code == 1


@pytest.mark.parametrize(
    ("other", "what"),
    [
        (("find", *LOOK[1:]), "call"),
        (("look", {"order": "A-100", "all": True}, LOOK[2]), "call"),
        (("look", {"order": 100}, LOOK[2]), "call"),
        (("look", LOOK[1], {"status": "lost", "total": 5}), "result"),
        (("look", LOOK[1], {"status": "paid", "total": 0}), "result"),
        (("look", LOOK[1], {"status": "paid", "total": 5, "lines": "x" * 9000}), "result"),
    ],
)
def test_one_change_is_one_difference(chats, other, what):
    chats.say("a", calls=[LOOK, PAY])
    chats.say("b", calls=[other, PAY])
    assert [(found["what"], found["is_data"]) for found in differences("b")] == [(what, False)]


def test_another_amount_for_the_same_question_is_no_mere_data(chats):
    chats.say("a", "Refund it.", calls=[("pay", {"amount": 500}, {"ok": False})])
    chats.say("b", "Refund it.", calls=[("pay", {"amount": 5}, {"ok": True})])
    assert kinds("b") == ["call", "result"]


def test_a_text_that_repeats_its_argument_has_one_form(chats):
    for name, city in (("a", "Paris"), ("b", "Lima")):
        chats.say(name, f"Weather in {city}?", calls=[("weather", {"city": city}, f"{city} is sunny")])
    assert compare("b").line("first difference:").startswith("first difference: only in data")
    assert compare("b", "--check").code == 0


def test_an_extra_call_shifts_nothing(chats):
    chats.say("a", calls=[("look", {"order": "Z-999"}, "Error: none"), LOOK, PAY])
    chats.say("b", calls=[LOOK, PAY])
    (found,) = differences("b")
    assert (found["what"], found["seq_a"], found["seq_b"]) == ("call", 3, None)
    assert found["a"]["arguments"] == {"order": "Z-999"}


def test_an_extra_turn_shifts_nothing(chats):
    chats.say("a", "Hello there.")
    for name in "ab":
        chats.say(name, "Where is it?", calls=[LOOK])
        chats.say(name, "Pay it.", calls=[PAY])
    data = compare("b", "--json").data
    assert [(pair["a"], pair["b"]) for pair in data["turns"]] == [(1, None), (2, 1), (3, 2)]
    assert [found["summary"] for found in data["differences"]] == ["turn 1 is only in A"]
    assert differences("b", "--turn", 3) == []


def test_a_loop_is_one_difference_after_the_result_that_began_it(chats):
    chats.say("a", calls=[("poll", {}, {"state": "pending"})] * 23)
    chats.say("b", calls=[("poll", {}, {"state": "done"})])
    result, repeats = differences("b")
    assert (result["what"], result["seq_a"]) == ("result", 3)
    assert repeats["a"]["route"] == ["poll() x22"]


@pytest.mark.parametrize(
    ("plan", "summary"),
    [
        ({"stop": "length"}, "after model, A has a reply (cut off) and B has a reply"),
        ({"raises": "boom"}, "after model, A has an error and B has a reply"),
    ],
)
def test_a_reply_that_went_wrong(chats, plan, summary):
    chats.say("a", **plan)
    chats.say("b")
    assert [(found["what"], found["summary"]) for found in differences("b")] == [("result", summary)]


def test_a_run_that_was_cancelled(chats):
    chats.say("a", calls=[LOOK], cancel=True)
    chats.say("b", calls=[LOOK])
    assert differences("b")[0]["summary"] == "tools is unfinished in A and over in B"


class Desk(TypedDict):
    messages: Annotated[list, add_messages]
    intent: str
    partner: str


@pytest.fixture
def desk(saver):
    """A key that is never cleared sends later questions about bills to a person."""

    def sort(state):
        said = state["messages"][-1].content
        return {"intent": "bill" if "bill" in said else "other", **({"partner": "Acme"} if "Acme" in said else {})}

    def route(state):
        return "chat" if state["intent"] == "other" else "person" if state.get("partner") else "bills"

    builder = StateGraph(Desk).add_node(sort).add_edge(START, "sort").add_conditional_edges("sort", route)
    for name in ("chat", "person", "bills"):
        builder.add_node(name, lambda _: {"messages": [AIMessage("Here you are.")]})
    graph = builder.compile(saver)
    return lambda name, *texts: [graph.invoke({"messages": [text]}, thread(name)) for text in texts]


def test_alone_it_finds_the_odd_turn_and_the_older_key(desk):
    desk("a", "Hello", "I work for Acme", "Nice day", "Is it raining?", "What is my bill?", "Thanks")
    for number in range(7):
        desk(f"usual-{number}", "What is my bill, please?", "Thanks")
    data = compare("--json").data
    assert data["turns"] == [{"a": 5, "b": 1}]
    assert "7 went on to bills, as B does, and 0 to person, as A does" in data["chosen_because"]
    state, route = data["differences"]
    assert (state["what"], state["a"], state["b"]) == ("state", {"partner": "Acme"}, None)
    assert (route["what"], route["a"], route["b"]) == ("route", {"route": ["person"]}, {"route": ["bills"]})
    assert compare().line("  A #").endswith("sort wrote partner='Acme', in turn 2")
    assert compare("--turn", 6, "--json").data["turns"] == [{"a": 6, "b": 2}]


def test_what_a_failed_node_did_not_write_comes_after_its_error(saver):
    def sort(state):
        return {"intent": {"bill": "pay"}[state["messages"][-1].content]}

    graph = StateGraph(Desk).add_node(sort).add_edge(START, "sort").compile(saver)
    graph.invoke({"messages": ["bill"]}, thread("b"))
    with pytest.raises(KeyError):
        graph.invoke({"messages": ["other"]}, thread("a"))
    assert kinds("b") == ["result", "state"]


def test_another_agents_turns_are_not_the_usual_way(desk, chats):
    chats.say("a", "Run the export.", calls=[LOOK])
    for number in range(7):
        desk(f"usual-{number}", "Hello")
    assert "none began alike" in compare().line("why B:")


def test_a_failure_is_not_the_usual_way_however_common(database):
    chats = Chats(database.saver())
    chats.say("good", calls=[PAY], ago=9 * HOUR)
    for name in "acdef":
        chats.say(name, calls=[REFUSED], ago=HOUR)
    data = call("transcript", "--db", database.url, "--thread-id", "a", "--compare", "--json").data
    assert data["other_thread_id"] == "good"


def test_flags_choose_among_the_other_threads(chats):
    for name, ago, release in (("old", 9, "1"), ("new", 2, "2"), ("a", 1, "3")):
        chats.say(name, calls=[PAY], ago=ago * HOUR, metadata={"release": release})
    assert compare("--meta", "release=2", "--json").data["other_thread_id"] == "new"
    assert compare("--until", "5h", "--json").data["other_thread_id"] == "old"
    assert compare("--meta", "release=9").is_refusal(3, "no other thread")


def traced(number, name, prompt, tools, order=("left", "right")):
    offered = json.dumps([{"type": "function", "name": tool} for tool in tools])
    asked = [tracing.said("system", prompt), tracing.said("user", "Go.")]
    calls = {"role": "assistant", "parts": [tracing.asked(tool, tool)["parts"][0] for tool in order]}
    root = 10 * number
    spans = [
        tracing.span(root, trace=number, took=9, gen_ai__conversation__id=name, **tracing.agent("desk")),
        tracing.span(root + 1, root, trace=number, gen_ai__tool__definitions=offered, **tracing.chat(asked, calls)),
    ]
    for at, tool in enumerate(order, 2):
        spans.append(tracing.span(root + at, root, trace=number, at=at, **tracing.tool(tool, "fine", tool)))
    return spans


def of_traces(*flags):
    return call("transcript", "--file", "trace.json", "--thread-id", "a", "--compare", *flags)


def test_prompts_and_tools_of_traces():
    tracing.write(
        *traced(1, "a", "It is Monday 2 March 2026, 10:15.\nBe brief.\npassword=hunter2-Zx9", ["left", "save"]),
        *traced(2, "b", "Be brief.", ["left", "write"]),
    )
    prompt, tools = of_traces("--json").data["differences"]
    assert (prompt["what"], prompt["b"]) == ("prompt", "Be brief.")
    assert (tools["what"], tools["a"]["only_here"], tools["b"]["only_here"]) == ("tools", ["save"], ["write"])
    assert of_traces("b").line("  A #").endswith("only here: 'It is Monday 2 March 2026, 10:15.', 'password=***'")


def test_a_prompts_date_and_the_order_of_parallel_calls_are_no_differences():
    tracing.write(
        *traced(1, "a", "It is Monday 2 March 2026, 10:15.", ["left"]),
        *traced(2, "b", "It is Friday 10 April 2026, 09:00.", ["left"], order=("right", "left")),
    )
    data = of_traces("b", "--json").data
    assert data["differences"] == []
    assert (data["compared"]["prompt"], data["compared"]["tools"], data["compared"]["call"]) == (1, 1, 2)


@pytest.mark.parametrize(
    ("one", "other", "found"),
    [
        ("The ticket is #123.", "The ticket is #456.", []),
        ("Today is Monday.", "Today is Friday.", []),
        ("We are closed on Monday.", "We are closed on Friday.", ["prompt"]),
        ("Wait 30 seconds.", "Wait 90 seconds.", ["prompt"]),
    ],
)
def test_a_rules_own_day_or_number_is_a_difference(one, other, found):
    tracing.write(*traced(1, "a", one, ["left"]), *traced(2, "b", other, ["left"]))
    assert [difference["what"] for difference in of_traces("b", "--json").data["differences"]] == found


def test_logs_of_messages():
    write_lines(openai([("pay", {}, "Error: no")]), "logs/a.jsonl")
    write_lines(openai([("pay", {}, "paid")]), "logs/b.jsonl")
    data = call("transcript", "--file", "logs", "--thread-id", "logs/a", "--compare", "--json").data
    assert [found["what"] for found in data["differences"]] == ["result"]
    assert data["not_recorded"] == ["route", "state", "tools"]


def test_it_is_masked_and_bounded(chats):
    for name, result in (("a", "Error: password=hunter2-Zx9 " + "x " * 900), ("b", "fine")):
        chats.say(name, calls=[(f"tool_{number}", {"api_key": f"hunter2-{name}"}, result) for number in range(40)])
    shown = compare("b")
    assert len(shown.out) <= 8000
    assert "more differences; raise --limit" in shown.out
    assert "hunter2" not in shown.out + compare("b", "--limit", 200).out + compare("b", "--json").out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["a"], "itself"),
        (["nobody"], "no thread 'nobody'"),
        ([""], "empty id"),
        (["b", "--turn", 7], "no turn 7"),
        (["b", "--follow"], "--follow"),
        (["b", "--find", "x"], "--find"),
        (["b", "--event", 1], "--event"),
        (["b", "--html", "page.html"], "--html"),
        (["b", "--wait", "1s"], "--follow"),
    ],
)
def test_wrong_calls(chats, flags, words):
    chats.say("a")
    chats.say("b")
    assert compare(*flags).is_refusal(2, words)


@pytest.fixture(scope="module")
def aligned():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(script_of("transcript").parent)
        from thread_transcript.turns import aligned

    return lambda a, b: list(aligned(a, b, lambda one, other: float(one == other)))


@given(st.lists(st.sampled_from("xyz"), max_size=30), st.data())
def test_alignment_keeps_all_in_order_and_pairs_all_of_a_part(aligned, whole, data):
    part = [item for item in whole if data.draw(st.booleans())]
    pairs = aligned(whole, part)
    assert [one for one, _ in pairs] == whole
    assert [other for one, other in pairs if one == other] == part


def test_alignment_of_more_than_a_window(aligned):
    common = [f"call {number}" for number in range(500)]
    pairs = aligned([*common[:150], *["again"] * 450, *common[150:]], common)
    assert [other for one, other in pairs if one == other] == common
