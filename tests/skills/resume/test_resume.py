import contextlib
import random
import sqlite3
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from _shared.display.values import inert
from _shared.events.histories import breaches
from strict_agent import APP, backend, skill
from support import READER_PASSWORD, run, script_of, thread


def calls(*ids):
    return AIMessage("", tool_calls=[{"name": "charge", "args": {}, "id": id_} for id_ in ids])


def result(id_):
    return ToolMessage(f"result of {id_}", tool_call_id=id_)


def said(text="Hello."):
    return HumanMessage(text)


BROKEN = {
    "a call with no result": lambda: [said(), calls("a", "b"), result("b"), said("Hello?")],
    "a result with no call": lambda: [result("gone"), said(), calls("a"), result("a"), result("a"), said()],
    "does not directly follow": lambda: [said(), calls("a"), said("Hello?"), result("a"), said()],
}


def verdicts(*flags, **options):
    return {it["thread_id"]: it for it in skill("resume", "--json", *flags, **options).data["threads"]}


@pytest.mark.parametrize(
    ("kind", "reducer", "store"),
    [
        *((kind, "add_messages", "Postgres") for kind in BROKEN),
        ("a call with no result", "add", "SQLite"),
        ("does not directly follow", "delta", "Postgres"),
    ],
)
def test_a_provider_refuses_the_thread_before_the_repair_and_takes_it_after(kind, reducer, store, database, tmp_path):
    app = backend(tmp_path, database.url if store == "Postgres" else "sqlite:///c.db")
    saver = database.saver() if store == "Postgres" else SqliteSaver(sqlite3.connect("c.db", check_same_thread=False))
    graph, env = app.build(reducer).compile(saver), {"REDUCER": reducer}
    with pytest.raises(ValueError, match="400"):
        graph.invoke({"messages": (history := BROKEN[kind]())}, thread())
    before = list(saver.list(thread()))
    found = verdicts(env=env)["t"]
    assert found["verdict"] == "blocked" and kind in found["reasons"][0]
    assert (skill("resume", "--check", env=env).code, skill("checkpoint", "--thread-id", "t", env=env).code) == (1, 0)

    printed = skill("resume", "--thread-id", "t", "--repair", env=env)
    assert printed.code == 0 and len(printed.lines) < 45 and READER_PASSWORD not in printed.out, printed.err
    assert list(saver.list(thread())) == before
    Path("repair.py").write_text(printed.out)
    if store == "Postgres":
        assert "Nothing was changed" in run([sys.executable, "repair.py"], env=env).err
        env["DATABASE_URL"] = database.owner_url
    repaired = run([sys.executable, tmp_path / "repair.py"], env=env, cwd="/")
    assert repaired.code == 0 and "goes on at model" in repaired.out, repaired.err
    assert [it.checkpoint for it in saver.list(thread())][1:] == [it.checkpoint for it in before]
    assert "moved on" in run([sys.executable, "repair.py"], env=env).err

    now = graph.invoke(None, thread())["messages"]
    assert now[-1].text == "Noted." and all(any(old.text in new.text for new in now) for old in history)
    assert verdicts(env=env) == {}


def test_a_cancelled_run_is_ready_and_its_repair_lets_a_new_message_in(database, tmp_path):
    graph = backend(tmp_path, "").build().compile(database.saver())
    graph.invoke({"messages": [said("call charge")]}, thread(), interrupt_before=["tools"])
    assert verdicts("--db", database.url)["t"]["verdict"] == "ready"
    printed = skill("resume", "--thread-id", "t", "--repair", "--db", database.owner_url)
    assert database.server.password not in printed.out
    Path("repair.py").write_text(printed.out)
    assert run([sys.executable, "repair.py"], env={"DATABASE_URL": database.owner_url}).code == 0
    assert graph.invoke({"messages": [said()]}, thread())["messages"][-1].text == "Noted."
    assert skill("resume", "--thread-id", "t", "--repair", "--db", database.url).is_refusal(2, "needs no repair")


@pytest.mark.parametrize("tools_today", ["tools", "toolbox"])
def test_each_verdict_is_what_the_runtime_then_does(tools_today, database, tmp_path):
    app, chance = backend(tmp_path, database.url), random.Random(tools_today)
    then, today = (app.build(tools=name).compile(database.saver()) for name in ("tools", tools_today))
    for number in range(60):
        for _ in range(chance.randint(1, 3)):
            text = chance.choice(["Hello.", "call charge", "call ask", "call charge ask"])
            given = chance.choice([[said(text)]] * 9 + [broken() for broken in BROKEN.values()])
            stop = chance.choice([None, None, None, ["tools"], ["model"]])
            with contextlib.suppress(ValueError):
                then.invoke({"messages": given}, thread(f"t{number}"), interrupt_before=stop)
    found = verdicts(env={"TOOLS": tools_today})

    def goes_on(config):
        state = then.get_state(config)
        try:
            if state.next and not list(today.stream(Command(resume="yes") if state.interrupts else None, config)):
                return False
            while today.get_state(config).interrupts:
                today.invoke(Command(resume="yes"), config)
            return today.invoke({"messages": [said()]}, config)["messages"][-1].text == "Noted."
        except ValueError:
            return False

    really = {f"t{number}": "ready" if goes_on(thread(f"t{number}")) else "blocked" for number in range(60)}
    assert {name: found.get(name, {"verdict": "ready"})["verdict"] for name in really} == really
    assert 5 < list(really.values()).count("ready") < 50


ITEMS = st.sampled_from("ab").flatmap(lambda id_: st.sampled_from([said(), calls(id_), calls("a", "b"), result(id_)]))


@given(st.lists(ITEMS, max_size=8))
def test_the_rules_are_the_providers_and_every_history_can_be_mended(history):
    sys.path.append(str(script_of("resume").parent))
    from resume_check.mending import mended

    exec(APP, app := {})

    def is_taken(messages):
        with contextlib.suppress(ValueError):
            return bool(app["Strict"]()._generate([*messages, said()]))
        return False

    found = breaches(inert(history))
    assert is_taken(history) == (not found)
    names = {"old": history, "ToolMessage": ToolMessage, "AIMessage": AIMessage}
    new = eval(f"[{', '.join(mended(inert(history), found))}]", names)
    assert is_taken(new)
    assert [message for message in new if message.type == "human"] == [old for old in history if old.type == "human"]


NESTED = """
from dataclasses import dataclass
from pydantic import BaseModel
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

class Order(BaseModel):
    total: int

@dataclass
class Card:
    digits: str

class State(BaseModel):
    things: list = []

def send_email(): ...

def approve(state):
    send_email()
    if interrupt("May I?") == "die":
        raise SystemExit

inner = StateGraph(State).add_node("approve", approve).add_edge(START, "approve").compile()
today = StateGraph(State).add_node("pack", lambda _: {"things": [Order(total=1), Card("1")]}).add_node("pay", inner)
today.add_edge(START, "pack").add_edge("pack", "pay")
"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("", "", "caution: pay/approve starts over, so what it calls before it asks will run again: send_email"),
        ('"approve"', '"approval"', "'pay/approve', no longer exists (did you mean 'approval'?)"),
        ('"pay"', '"payment"', "'pay', no longer exists (did you mean 'payment'?)"),
        ("Order", "Purchase", "the stored class app.Order no longer loads"),
        ("total: int", "total: int\n    currency: str", "app.Order no longer validates: in things; currency"),
        ("digits", "number", "a stored app.Card no longer loads"),
        ("things: list = []", "things: list = []\n    owner: str", "the state no longer validates"),
    ],
)
def test_a_change_of_the_code_under_a_paused_thread(old, new, expected, database, tmp_path):
    backend(tmp_path, database.url, NESTED).today.compile(database.saver()).invoke({}, thread())
    Path("app.py").write_text(NESTED.replace(old, new))
    found = verdicts("--thread-id", "t")["t"]
    assert found["verdict"] == ("blocked" if old else "ready") and expected in " ".join(found["reasons"])
    if old == '"pay"':
        checked = skill("checkpoint", "--thread-id", "t", "--check")
        assert checked.code == 1 and "the graph has no node 'pay'" in checked.out
        assert "the graph has no node 'pay'" in skill("pipeline", "--thread-id", "t").out


def test_an_answer_that_was_never_applied_and_a_graph_that_is_not_known(database, tmp_path):
    graph = backend(tmp_path, database.url, NESTED).today.compile(database.saver())
    for name in ("waits", "answered"):
        graph.invoke({}, thread(name))
    graph.checkpointer.put_writes(
        graph.get_state(thread("answered")).config, [("__resume__", "yes")], "00000000-0000-0000-0000-000000000000"
    )
    assert "never applied" in verdicts()["answered"]["reasons"][0]
    assert verdicts("--no-graph")["waits"]["verdict"] == "unknown"
    assert skill("resume", "--thread-id", "waits", "--no-graph", "--check").code == 3


def test_a_finished_call_beside_a_waiting_one_would_run_again(database, tmp_path):
    backend(tmp_path, database.url).build().compile(database.saver()).invoke(
        {"messages": ["call charge ask"]}, thread()
    )
    assert verdicts()["t"]["reasons"] == [
        "caution: all calls of tools run again, those that had finished too: charge, ask"
    ]


def test_a_repair_keeps_a_node_due_that_only_a_command_leads_to(database, tmp_path):
    source = """
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

def pay(state):
    raise ValueError("down")

today = StateGraph(MessagesState).add_node("route", lambda _: Command(goto="pay")).add_node(pay)
today.add_edge(START, "route")
"""
    graph = backend(tmp_path, database.owner_url, source).today.compile(database.saver())
    with pytest.raises(ValueError, match="down"):
        graph.invoke({"messages": BROKEN["a call with no result"]()}, thread())
    printed = skill("resume", "--thread-id", "t", "--repair")
    Path("repair.py").write_text(printed.out)
    assert printed.err == "" and run([sys.executable, "repair.py"]).code == 0
    state = graph.get_state(thread())
    assert state.next == ("pay",) and not breaches(inert(state.values["messages"]))


UNDER_WAY = """
import operator
from typing import Annotated
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send, interrupt

class State(MessagesState):
    paid: bool
    log: Annotated[list, operator.add]

def graph_of(**nodes):
    builder = StateGraph(State)
    for name, node in nodes.items():
        builder.add_node(name, node)
    return builder

def work(task):
    return {"paid": True, "log": ["paid"]} if task == "pay" else {}["down"]

ask = lambda _: interrupt("May I?") and None
joined = graph_of(quote=lambda _: {"paid": True}, review=ask, end=lambda _: None).add_edge(["quote", "review"], "end")
joined.add_edge(START, "quote").add_edge(START, "review")
inner = graph_of(charge=lambda _: None, confirm=ask).add_edge(START, "charge").add_edge("charge", "confirm")
nested = graph_of(desk=inner.compile()).add_edge(START, "desk")
asks_twice = graph_of(confirm=lambda _: interrupt("One?") and interrupt("Two?")).add_edge(START, "confirm")
sent = graph_of(work=work).add_conditional_edges(START, lambda _: [Send("work", "pay"), Send("work", "ship")])
"""


@pytest.mark.parametrize(("name", "lost"), [("joined", "'quote'"), ("nested", "'desk'"), ("asks_twice", "answers")])
def test_no_repair_is_made_that_would_lose_work_under_way(name, lost, database, tmp_path):
    graph = getattr(backend(tmp_path, database.url, UNDER_WAY, f"app:{name}"), name).compile(database.saver())
    graph.invoke({"messages": BROKEN["a call with no result"]()}, thread())
    if name == "asks_twice":
        graph.invoke(Command(resume="yes"), thread())
    assert skill("resume", "--thread-id", "t", "--repair").is_refusal(2, "would lose", lost, "answer the interrupt")


def test_a_repair_keeps_what_a_finished_task_wrote(database, tmp_path):
    graph = backend(tmp_path, database.owner_url, UNDER_WAY, "app:sent").sent.compile(database.saver())
    one_by_one = thread() | {"max_concurrency": 1}  # LangGraph may not store a task that ends after a failure
    with pytest.raises(KeyError):
        graph.invoke({"messages": BROKEN["a call with no result"](), "log": ["asked"]}, one_by_one)
    assert graph.get_state(thread()).values["paid"]
    Path("repair.py").write_text(skill("resume", "--thread-id", "t", "--repair").out)
    assert "Mended" in run([sys.executable, "repair.py"]).out
    assert [graph.get_state(thread()).values[key] for key in ("paid", "log")] == [True, ["asked", "paid"]]
