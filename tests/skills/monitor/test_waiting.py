import json
import random
import time
from datetime import UTC, datetime

import pytest
from langchain_core.messages import HumanMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from chats import HOUR, Chats
from logs import on, openai
from strict_agent import backend, skill
from support import call, thread

MINUTE = 60
DAY = 24 * HOUR


def say(graph, thread_id, text, **options):
    graph.invoke({"messages": [HumanMessage(text)]}, thread(thread_id), **options)


def leads(data, kind):
    found = [lead for finding in data["findings"] for lead in (finding, *finding["also"])]
    return [lead for lead in found if lead["kind"] == kind]


def reasons(data, name):
    return [each["reason"] for each in data["not_checked"] if each["name"] == name]


def test_threads_that_cannot_resume_are_resumes_own_by_their_first_cause(database, tmp_path):
    graph = backend(tmp_path, database.url).build().compile(database.saver())
    say(graph, "well", "call charge")
    for number in range(4):
        say(graph, f"paused{number}", "call ask")
    say(graph, "cancelled", "call charge", interrupt_before=["tools"])
    say(graph, "impatient", "call ask")
    for name in ("cancelled", "cancelled", "impatient"):
        with pytest.raises(ValueError, match="400"):
            say(graph, name, "Hello?")
    env = {"TOOLS": "toolbox"}
    found = leads(skill("monitor", "--review", "--json", env=env).data, "cannot resume")
    by_example = {lead["threads"][0].rstrip("0123"): lead for lead in found}
    counts = {name: lead["count"] for name, lead in by_example.items()}
    assert counts == {"paused": 4, "cancelled": 1, "impatient": 1}
    verdicts = skill("resume", "--json", env=env).data["threads"]
    blocked = {each["thread_id"] for each in verdicts if each["verdict"] == "blocked"}
    assert {name for lead in found for name in lead["threads"]} == blocked
    assert "'tools', no longer exists" in by_example["paused"]["summary"]
    assert "it waited for an answer" in by_example["impatient"]["summary"]
    assert "the call of charge in turn 1 at 20" in by_example["cancelled"]["evidence"][0]
    assert "2 later turns failed" in by_example["cancelled"]["evidence"][0]
    text = skill("monitor", "--review", env=env).out
    assert sum(f"paused{number}" in text for number in range(4)) >= 3


def test_a_broken_history_that_the_model_has_taken_since_is_background(database):
    chats = Chats(database.saver())
    chats.say("t", calls=[("look", {}, "found")], cancel=True)
    chats.say("t")
    data = skill("monitor", "--review", "--json", "--db", database.url).data
    assert leads(data, "cannot resume") == []
    assert [lead["threads"] for lead in data["background"] if lead["kind"] == "cannot resume"] == [["t"]]


def test_a_graph_that_cannot_be_imported_is_named_only_if_a_thread_is_open(database, tmp_path):
    graph = backend(tmp_path, database.url, graph="gone:graph").build().compile(database.saver())
    say(graph, "well", "call charge")
    assert reasons(skill("monitor", "--review", "--json").data, "threads that cannot resume") == []
    say(graph, "paused", "call ask")
    (reason,) = reasons(skill("monitor", "--review", "--json").data, "threads that cannot resume")
    assert reason.startswith("1 thread: its graph is not known")


@pytest.mark.parametrize(("result", "count"), [("found", 0), (None, 1)])
def test_a_log_is_not_judged(result, count):
    log = [{"messages": openai([("look", {}, "found"), ("look", {"n": 2}, result)])}]
    assert len(reasons(on("monitor", log, "--review", "--json").data, "threads that cannot resume")) == count


class Desk:
    """A graph that asks once, on a clock that the test sets."""

    def __init__(self, saver, node, question, answer):
        self.answer = answer
        put = saver.put

        def put_on_our_clock(config, checkpoint, *more):
            return put(config, {**checkpoint, "ts": datetime.fromtimestamp(self.now, UTC).isoformat()}, *more)

        def ask(_):
            return {"messages": [("assistant", json.dumps(interrupt(question)))]}

        saver.put = put_on_our_clock
        self.graph = StateGraph(MessagesState).add_node(node, ask).add_edge(START, node).compile(saver)

    def ask(self, thread_id, ago, answered_after):
        self.now = time.time() - ago
        say(self.graph, thread_id, "Please.", durability="sync")
        if answered_after is not None and answered_after < ago:
            self.now += answered_after
            self.graph.invoke(Command(resume=self.answer), thread(thread_id), durability="sync")


APPROVAL = "check", {"refund": 30}, {"granted": True}
QUESTION = "clarify", "Which day suits you?", "Tuesday, please"


def reviewed(database, asking, waits):
    """`waits` has the seconds until each was answered, or None. One is asked every two hours, up to an hour ago."""
    desk = Desk(database.saver(), *asking)
    for number, wait in enumerate(waits):
        desk.ask(f"t{number}", HOUR + 2 * HOUR * (len(waits) - 1 - number), wait)
    return call("monitor", "--review", "--json", "--db", database.url).data


def usual_waits(count, median=20 * MINUTE):
    chance = random.Random(count)
    return [median * chance.lognormvariate(0, 0.7) for _ in range(count)]


def test_an_approval_that_waits_far_longer_than_the_answered_ones(database):
    waits = usual_waits(24)
    waits[2] = waits[23] = None
    (lead,) = leads(reviewed(database, APPROVAL, waits), "waiting")
    assert lead["threads"] == ["t2"]
    assert lead["summary"] == "1 approval overdue at check: the oldest has waited 1d19h"


@pytest.mark.parametrize(
    ("asking", "median"), [(QUESTION, 20 * MINUTE), (("confirm", "Book it?", "yes"), 10)], ids=["asks", "confirms"]
)
def test_users_who_leave_a_question_are_background(asking, median, database):
    waits = [None if number % 6 == 2 else wait for number, wait in enumerate(usual_waits(24, median))]
    data = reviewed(database, asking, waits)
    assert leads(data, "waiting") == []
    assert [lead["count"] for lead in data["background"] if lead["kind"] == "waiting"] == [4]


@pytest.mark.parametrize("asking", [APPROVAL, QUESTION], ids=["approvals", "questions"])
def test_a_pile_from_some_time_on(asking, database):
    (lead,) = leads(reviewed(database, asking, [*usual_waits(24), *[None] * 8]), "waiting")
    assert lead["threads"] == [f"t{number}" for number in range(24, 32)]
    assert lead["usual"].startswith("6 of 6 are late, against 0 of 24")  # two are too new to tell
    assert lead["changed_at"] == lead["first_seen"]


def test_a_long_wait_with_nothing_to_compare_it_with(database):
    Desk(database.saver(), "approve", "May I?", "yes").ask("t", 3 * DAY + MINUTE, None)
    data = call("monitor", "--review", "--json", "--db", database.url).data
    assert reasons(data, "approvals that wait") == ["one has waited 3d00h at approve; too few were answered to compare"]
