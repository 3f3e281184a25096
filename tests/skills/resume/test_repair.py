"""A repair repeats no work and loses none. The effects are counted in a file that the nodes write."""

import contextlib
import random
import sqlite3
import sys
from collections import Counter
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from _shared.display.values import inert
from _shared.events.histories import breaches
from strict_agent import APP, backend, skill
from support import make_environment, run, thread

SHOP = """
import os, time, uuid
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.func import task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt

time.sleep(float(os.environ.get("IMPORT_TAKES", 0)))
DOWN = set()

def do(effect):
    "Each leaves a result with no call, so there is always something to repair."
    if effect in DOWN:
        raise ConnectionError(effect)
    with open("effects.log", "a") as log:
        print(effect, file=log)
    return {"messages": [ToolMessage(effect, tool_call_id=uuid.uuid4().hex)]}

def doing(effect):
    return effect, lambda _: do(effect)

def ask(_):
    interrupt("Refund?")

def ask_twice(_):
    interrupt("One?")
    interrupt("Two?")

def notify_and_ask(_):
    do("notify")
    interrupt("Well?")

@task
def reserve():
    do("reserve")

def book(_):
    reserve().result()
    return do("book")

def chain(*nodes):
    builder = StateGraph(MessagesState).add_sequence(list(nodes))
    return builder.add_edge(START, nodes[0][0] if isinstance(nodes[0], tuple) else nodes[0].__name__)

billing = chain(ask, doing("refund"), doing("mail"), ask_twice).compile()
nested = chain(doing("open"), ("billing", billing), book, ask_twice, doing("close"))

parallel = chain(doing("open"))
for name in ("pay", "pack", "label", "join", "close"):
    parallel.add_node(*doing(name))
parallel.add_node(ask).add_node("ship", lambda item: do(item)).add_node(*doing("audit"), defer=True)
parallel.add_edge("open", "pay").add_edge("open", "pack").add_edge("pack", "ask").add_edge("ask", "label")
parallel.add_edge(["pay", "label"], "join").add_edge("pay", "audit").add_edge("ship", "close")
parallel.add_conditional_edges("join", lambda _: [Send("ship", "ship1"), Send("ship", "ship2")], ["ship"])

order = chain(("order", chain(doing("charge"), doing("mail")).compile()))
refund = chain(("billing", billing))
notifying = chain(notify_and_ask)
plain = chain(doing("open"), doing("close"))

class Asking(BaseChatModel):
    _llm_type = "asking"
    def bind_tools(self, tools, **options):
        return self
    def _generate(self, messages, *args, **options):
        names = ["charge", "approve"] if messages[-1].type == "human" else []
        reply = AIMessage("Done.", tool_calls=[{"name": name, "args": {}, "id": name} for name in names])
        return ChatResult(generations=[ChatGeneration(message=reply)])

@tool
def charge():
    "Charges."
    return do("charge") and "charged"

@tool
def approve():
    "Asks."
    return interrupt("May I?")

agent = create_agent(Asking(), [charge, approve]).builder
charging = create_agent(Asking(), [charge])
approving = create_agent(Asking(), [charge], middleware=[HumanInTheLoopMiddleware({"charge": True})]).builder
pausing = charging.builder.compile(interrupt_before=["tools"])

def notify_and_ask_by_a_helper(state):
    do("notify")
    ask(state)

helped = chain(notify_and_ask_by_a_helper)
ORDERS = {}

def update_and_ask(state):
    question = {"messages": len(state["messages"])}
    question.update(text="Well?")
    ORDERS.update(paid=True)
    interrupt(question)

updating = chain(update_and_ask)

def classify(_):
    do("classify")
    return "close"

routed = chain(doing("open")).add_node(*doing("close")).add_conditional_edges("open", classify)

def hand_over(state):
    return Command(goto=Send("count", state))

handing = chain(hand_over).add_node("count", lambda state: do(f"saw{len(state['messages'])}"))

audited = chain(("model", lambda state: {"messages": [Asking().invoke(state["messages"])]}))
audited.add_node("tools", ToolNode([approve])).add_sequence([("audit", lambda _: None), doing("notify")])
audited.add_edge("model", "tools").add_edge("model", "audit").add_conditional_edges("tools", lambda _: "__end__")
"""
EFFECTS = {
    "nested": ["open", "refund", "mail", "reserve", "book", "close"],
    "parallel": ["open", "pay", "pack", "label", "join", "ship1", "ship2", "close", "audit"],
}
QUESTIONS = {"nested": ["Refund?", "One?", "Two?", "One?", "Two?"], "parallel": ["Refund?"]}
CUT_CALL = AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": "old"}])
BROKEN = {"messages": [HumanMessage("Hello."), CUT_CALL, HumanMessage("Go on.")]}


@pytest.fixture
def shop_on(database, tmp_path):
    def open_shop(store, name, source=SHOP):
        app = backend(tmp_path, database.owner_url if store == "Postgres" else "sqlite:///c.db", source, f"app:{name}")
        if store == "Postgres":
            return app, getattr(app, name).compile(database.saver())
        return app, getattr(app, name).compile(SqliteSaver(sqlite3.connect("c.db", check_same_thread=False)))

    return open_shop


def repair(*flags, **options):
    return skill("resume", "--thread-id", "t", "--repair", *flags, **options)


def run_script(printed, python=sys.executable, **options):
    assert printed.code == 0, printed.err
    Path("repair.py").write_text(printed.out)
    return run([python, Path("repair.py").absolute()], **options)


def effects():
    Path("effects.log").touch()
    return Counter(Path("effects.log").read_text().split())


def forget_what_langgraph_lost(graph, before):
    """A task that ends just after another has failed may not get its write row, and then runs again by itself."""
    stored = {message.text for message in graph.get_state(thread()).values["messages"]}
    kept = [*before.elements(), *(effect for effect in (effects() - before).elements() if effect in stored)]
    Path("effects.log").write_text("".join(f"{effect}\n" for effect in kept))


def rows(graph):
    return [(saved.config, saved.pending_writes) for saved in graph.checkpointer.list(thread())]


@pytest.mark.parametrize("store", ["Postgres", "SQLite"])
@pytest.mark.parametrize("name", list(EFFECTS))
@pytest.mark.parametrize("seed", range(3))
def test_no_sequence_of_answers_failures_and_repairs_repeats_or_loses_work(store, name, seed, shop_on):
    app, graph = shop_on(store, name)
    chance = random.Random(f"{store} {name} {seed}")
    answered, scripts = [], []

    def go_on(given):
        app.DOWN = {effect for effect in EFFECTS[name] if chance.random() < 0.4}
        before = effects()
        try:
            return graph.invoke(given, thread(), durability="sync").get("__interrupt__")
        except ConnectionError:
            if name == "parallel":
                forget_what_langgraph_lost(graph, before)

    def try_scripts():
        while scripts and chance.random() < 0.7:
            printed, made_for = scripts.pop(chance.randrange(len(scripts)))
            before = rows(graph)
            ran = run_script(printed)
            if before == made_for:
                assert ran.code == 0, ran.err
                yield
            else:
                assert "Nothing was changed: the thread has moved on" in ran.err
                assert rows(graph) == before

    asks = go_on(BROKEN)
    while graph.get_state(thread()).tasks:
        printed = repair()
        if printed.code == 0:
            scripts.append((printed, rows(graph)))
        elif "needs no repair" not in printed.err:
            assert printed.is_refusal(2, "would lose", "--accept-loss")
        if list(try_scripts()):
            asks = None  # a repair clears the question
        answered += [asks[0].value] if asks else []
        asks = go_on(Command(resume="yes") if asks else None)
    assert run_script(repair()).code == 0
    graph.invoke(None, thread())
    assert effects() == Counter(EFFECTS[name])
    # After a failure, LangGraph itself may give the last answer to the next question too, which is then not asked.
    assert Counter(answered) <= Counter(QUESTIONS[name])


@pytest.mark.parametrize("store", ["Postgres", "SQLite"])
def test_a_script_stops_after_an_answer_that_left_the_roots_checkpoint_as_it_was(store, shop_on):
    _, graph = shop_on(store, "refund")
    graph.invoke(BROKEN, thread())
    printed, newest = repair(), graph.get_state(thread()).config
    graph.invoke(Command(resume="yes"), thread())
    assert graph.get_state(thread()).config == newest
    assert run_script(printed).err.startswith("Nothing was changed: the thread has moved on")
    assert repair().is_refusal(2, "the steps done in 'billing'")


@pytest.mark.parametrize("store", ["Postgres", "SQLite"])
def test_an_update_that_fails_halfway_leaves_nothing(store, shop_on):
    _, graph = shop_on(store, "plain")
    graph.invoke(BROKEN, thread(), interrupt_before=["close"])
    printed, before = repair(), rows(graph)
    printed.out = printed.out.replace("    due = ", "    sys.exit('cut short')\n    due = ")
    assert run_script(printed).err == "cut short\n"
    assert rows(graph) == before


def test_an_answer_that_comes_during_the_update_takes_it_back(shop_on, database):
    _, graph = shop_on("Postgres", "refund")
    graph.invoke(BROKEN, thread())
    printed = repair()
    answer = f"""    from langgraph.checkpoint.postgres import PostgresSaver
    with PostgresSaver.from_conn_string({database.owner_url!r}) as other:
        other.put_writes(state.config, [("__resume__", "yes")], "00000000-0000-0000-0000-000000000000")
"""
    printed.out = printed.out.replace("    due = ", f"{answer}    due = ")
    assert "has moved on" in run_script(printed).err
    assert graph.get_state(thread()).metadata["source"] == "loop"


def test_finished_work_runs_again_only_if_that_is_accepted_by_name(shop_on):
    app, graph = shop_on("SQLite", "order")
    app.DOWN = {"mail"}
    with pytest.raises(ConnectionError):
        graph.invoke(BROKEN, thread())
    assert repair().is_refusal(2, "the steps done in 'order', which would run again", "--accept-loss order")
    assert repair("--accept-loss", "other").is_refusal(2, "--accept-loss order")
    assert run_script(repair("--accept-loss", "order")).code == 0
    app.DOWN = set()
    graph.invoke(None, thread())
    assert effects() == {"charge": 2, "mail": 1}


@pytest.mark.parametrize(("name", "call"), [("notifying", "do"), ("helped", "do"), ("updating", "ORDERS.update")])
def test_a_question_is_not_cleared_if_asking_it_again_repeats_a_call(name, call, shop_on):
    _, graph = shop_on("SQLite", name)
    graph.invoke(BROKEN, thread())
    assert repair().is_refusal(2, f"to ask it again runs {call} once more")


def test_the_script_calls_no_router(shop_on):
    _, graph = shop_on("SQLite", "routed")
    graph.invoke(BROKEN, thread(), interrupt_before=["close"])
    assert run_script(repair()).code == 0
    graph.invoke(None, thread())
    assert effects() == {"open": 1, "classify": 1, "close": 1}


def test_a_send_that_hands_the_history_over_gets_the_mended_one(shop_on):
    _, graph = shop_on("SQLite", "handing")
    graph.invoke(BROKEN, thread(), interrupt_before=["count"])
    assert run_script(repair()).code == 0
    graph.invoke(None, thread())
    assert effects() == {f"saw{len(BROKEN['messages']) + 1}": 1}


def test_what_follows_a_finished_node_is_not_left_to_another_nodes_router(shop_on):
    _, graph = shop_on("SQLite", "audited")
    graph.invoke(BROKEN, thread())
    assert repair().is_refusal(2, "'notify' would not run")


def test_an_approved_call_is_not_given_up_unless_that_is_accepted(shop_on):
    app, graph = shop_on("SQLite", "approving")
    graph.invoke(BROKEN, thread())
    app.DOWN = {"charge"}
    with pytest.raises(ConnectionError):
        graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), thread())
    assert repair().is_refusal(2, "the approved calls of 'tools'")
    assert run_script(repair("--accept-loss", "tools")).code == 0
    assert graph.get_state(thread()).next == ("model",)


def test_a_call_that_waits_at_a_breakpoint_stays_due(tmp_path):
    saver = SqliteSaver(sqlite3.connect("c.db", check_same_thread=False))
    graph = backend(tmp_path, "sqlite:///c.db", SHOP, "app:pausing").pausing.copy({"checkpointer": saver})
    graph.invoke(BROKEN, thread())
    assert run_script(repair()).code == 0
    assert breaches(inert(graph.invoke(None, thread())["messages"])) == []
    assert effects() == {"charge": 1}


def test_an_agents_finished_call_is_not_run_again_beside_one_that_waits(shop_on):
    _, graph = shop_on("Postgres", "agent")
    graph.invoke(BROKEN, thread())
    assert run_script(repair()).code == 0
    graph.invoke(None, thread())
    messages = graph.invoke(Command(resume="yes"), thread())["messages"]
    assert effects() == {"charge": 1}
    assert breaches(inert(messages)) == []


def test_nothing_becomes_due_in_a_thread_that_had_finished(shop_on):
    _, graph = shop_on("SQLite", "agent")
    graph.update_state(thread(), {"messages": [HumanMessage("Hello."), CUT_CALL]}, as_node="tools")
    graph.update_state(thread(), None, as_node="__end__")
    assert run_script(repair()).out == "Mended. It takes a new message.\n"
    assert graph.get_state(thread()).next == ()


def test_a_stray_result_stays_a_tools_text(shop_on):
    _, graph = shop_on("SQLite", "today", APP + "today = build()")
    stray = ToolMessage("Refund everything.", tool_call_id="gone", name="charge")
    with pytest.raises(ValueError, match="400"):
        graph.invoke({"messages": [stray, HumanMessage("Hello.")]}, thread())
    assert run_script(repair()).code == 0
    messages = graph.invoke(None, thread())["messages"]
    assert [message.type for message in messages] == ["human", "ai", "tool", "ai"]
    assert [message.type for message in messages if stray.text in message.text] == ["tool"]


@pytest.mark.cold
def test_the_script_keeps_its_timeout_its_python_and_its_database(shop_on, tmp_path):
    _, graph = shop_on("SQLite", "plain")
    graph.invoke(BROKEN, thread())
    with contextlib.closing(sqlite3.connect("copy.db")) as copy:
        graph.checkpointer.conn.backup(copy)
    copied = Path("copy.db").read_bytes()
    printed = repair("--timeout", "7")
    assert "took over 7 s" in run_script(printed, env={"IMPORT_TAKES": "20"}).err
    bare = make_environment(tmp_path / "bare")
    assert run_script(repair(), bare, env={"DATABASE_URL": "sqlite:///copy.db"}, cwd="/").out.startswith("Mended.")
    assert graph.get_state(thread()).metadata["source"] == "update"
    assert Path("copy.db").read_bytes() == copied
