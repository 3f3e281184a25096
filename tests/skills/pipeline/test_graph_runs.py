"""A replay uses what was recorded, says what was not, and can be kept as a test."""

import contextlib
import sqlite3
import sys
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from strict_agent import backend, skill
from support import run, thread, write_files

BASE = """
import socket
from dataclasses import dataclass
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

REPLIES = []

class Remote(BaseChatModel):
    _llm_type = property(lambda self: "remote")
    def bind_tools(self, tools, **options):
        return self
    def _generate(self, messages, *args, **options):
        if not REPLIES:
            socket.create_connection(("127.0.0.1", 9))
        reply = REPLIES.pop(0)
        calls = [{"name": reply[1:], "args": {}, "id": "c1"}] if reply[0] == "!" else []
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else reply, tool_calls=calls))])

class State(MessagesState):
    owner: str

def chain(*nodes, **options):
    return StateGraph(State, **options).add_sequence(list(nodes)).add_edge(START, nodes[0][0])
"""
HANDOFF = """
@tool
def escalate(runtime: ToolRuntime) -> Command:
    "Hands over."
    update = {"owner": "desk", "messages": [ToolMessage("handed over", tool_call_id=runtime.tool_call_id)]}
    return Command(goto="desk", update=update)

today = chain(("agent", lambda state: {"messages": [Remote().invoke(state["messages"])]}))
today.add_node("tools", ToolNode([escalate])).add_node("desk", lambda _: None).add_edge("tools", "agent")
today.add_conditional_edges("agent", tools_condition, ["tools", END])
"""


@pytest.fixture
def recorded(database, tmp_path):
    def record(source, *replies, inputs=({"messages": ["Go."]},), in_sqlite=False, **options):
        app = backend(tmp_path, "sqlite:///c.db" if in_sqlite else database.url, BASE + source)
        saver = SqliteSaver(sqlite3.connect("c.db", check_same_thread=False)) if in_sqlite else database.saver()
        app.REPLIES += replies
        graph = app.today.compile(saver)
        for given in inputs:
            with contextlib.suppress(KeyError):
                graph.invoke(given, thread(), **options)
        return graph

    return record


def replay(*flags):
    return skill("pipeline", "--thread-id", "t", *flags)


def change(old, new):
    Path("app.py").write_text(Path("app.py").read_text().replace(old, new))


def run_test():
    return run([sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_it.py"])


def test_a_tools_command_is_replayed_whole_and_another_route_is_flagged(recorded):
    recorded(HANDOFF, "!escalate", "Done.", in_sqlite=True)
    (step,) = replay("--node", "tools", "--json", "--write-test", "test_it.py").data["steps"]
    assert (sorted(step["route"]), step["output"]["owner"]) == (["agent", "desk"], "desk")
    assert step["recorded"]["verdict"] == "the same update" and run_test().code == 0
    assert "desk" in [step["node"] for step in replay("--json").data["steps"]]
    change("tools_condition, [", "lambda _: END, [")
    assert "the route differs: it was tools" in replay("--node", "agent", "--checkpoint-id", 0).line("recorded:")


def test_a_handoff_to_the_parent_graph(recorded):
    source = """
@tool
def escalate(runtime: ToolRuntime) -> Command:
    "Hands over."
    messages = [*runtime.state["messages"], ToolMessage("handed over", tool_call_id=runtime.tool_call_id)]
    return Command(goto="desk", graph=Command.PARENT, update={"messages": messages, "owner": "desk"})

today = chain(("alice", create_agent(Remote(), [escalate]))).add_node("desk", lambda _: None)
"""
    recorded(source, "!escalate")
    steps = replay("--json").data["steps"]
    assert [step["node"] for step in steps if "/" not in step["node"]][-2:] == ["alice", "desk"]
    assert next(step for step in steps if step["node"] == "alice")["output"]["owner"] == "desk"


def test_a_reply_that_was_not_recorded_is_called_that(recorded):
    recorded('today = chain(("route", lambda s: {"messages": [AIMessage(Remote().invoke("Plan.").text[:2])]}))', "Plan")
    shown = replay("--check")
    assert shown.code == 3 and shown.line("mocked:") == "mocked: none" and "app.py" not in shown.line("error: the")
    assert "was not recorded" in shown.line("error: the") and "--mock" in shown.line("error: the")


def test_a_summary_that_a_subgraph_recorded_is_used(recorded):
    source = """
middleware = SummarizationMiddleware(Remote(), trigger=("messages", 3), keep=("messages", 1))
today = chain(("helper", create_agent(Remote(), [], middleware=[middleware])))
"""
    recorded(source, "They want a lift.", "Booked.", inputs=[{"messages": ["a", ("ai", "b"), "c", ("ai", "d"), "e"]}])
    data = replay("--node", "helper", "--json").data
    assert data["stopped"] == [] and data["steps"][0]["recorded"]["verdict"] == "the same update"
    assert "They want a lift." in skill("thread-context", "--thread-id", "t").line("summary:")


def test_an_error_is_kept_as_a_test_that_fails_until_it_is_fixed(recorded):
    recorded('today = chain(("look", lambda state: {"owner": {}["plan"]}))')
    shown = replay("--node", "look", "--write-test", "test_it.py")
    assert shown.line("recorded:") == "recorded: it failed with KeyError('plan')" and shown.line("it needs: pytest")
    assert "KeyError: 'plan'" in run_test().out
    assert replay("--node", "look", "--write-test", "test_it.py").is_refusal(2, "exists")
    change('{}["plan"]', '"nobody"')
    assert run_test().code == 0 and "not reproduced" in replay("--node", "look").line("recorded:")


def test_the_context_takes_its_defaults_and_says_so(recorded):
    source = """
@dataclass
class Context:
    prompt: str = "DEFAULT"

def answer(state, runtime):
    return {"messages": [Remote().invoke([("system", runtime.context.prompt), *state["messages"]])]}

today = chain(("answer", answer), context_schema=Context)
"""
    recorded(source, "Yes.", context={"prompt": "TENANT"})
    shown = skill("thread-context", "--thread-id", "t")
    assert "DEFAULT" in shown.line("system prompt:") and "context is not stored" in shown.line("note:")


def test_an_answer_on_a_copy_has_the_earlier_answers_and_the_subgraphs_state(recorded, database):
    source = """
ask = lambda state: {"owner": state["owner"] + interrupt(1) + interrupt(2)}
inner = chain(("first", lambda _: {"owner": "a"}), ("ask", ask))
today = chain(("outer", inner.compile()))
"""
    graph = recorded(source, inputs=[{"messages": ["Go."]}, Command(resume="b")])
    before = database.contents()
    steps = replay("--resume", "c", "--json").data["steps"]
    assert database.contents() == before and [step["node"] for step in steps] == ["outer", "outer/ask"]
    assert steps[0]["output"]["owner"] == graph.invoke(Command(resume="c"), thread())["owner"] == "abc"
    assert replay("--resume", "c").is_refusal(2, "no question waits")


def test_factories_and_dependencies_load_as_on_the_server(tmp_path):
    source = """
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph_sdk.runtime import ServerRuntime
    import common

    def one(given: ServerRuntime):
        assert given.execution_runtime is None
        return StateGraph(MessagesState).add_node(common.NAME, lambda _: None).add_edge(START, common.NAME)

    async def two(runtime: ServerRuntime, config):
        assert "configurable" in config
        return one(runtime)
    """
    manifest = {"dependencies": [".", "libs/common", "langchain"], "graphs": {"one": "./g.py:one", "two": "./g.py:two"}}
    write_files(tmp_path, {"g.py": source, "langgraph.json": manifest, "libs/common/common.py": "NAME = 'work'"})
    assert [skill("pipeline", "--graph", name, "--list").line("nodes:") for name in ("one", "two")] == [
        "nodes: work"
    ] * 2


def test_a_written_test_gives_equal_calls_their_own_results(recorded):
    source = """
import itertools
numbers = itertools.count(1)

@tool
def ticket() -> str:
    "Opens one."
    return f"ticket {next(numbers)}"

def call(id_):
    return {"type": "tool_call", "name": "ticket", "args": {}, "id": id_}

def work(state):
    return {"messages": [ticket.invoke(it) for it in state["messages"][-1].tool_calls]}

today = chain(("ask", lambda _: {"messages": [AIMessage("", tool_calls=[call("1"), call("2")])]}), ("work", work))
"""
    recorded(source)
    shown = replay("--node", "work", "--write-test", "test_it.py")
    assert shown.line("recorded:") == "recorded: the same update" and "ticket 2" in Path("test_it.json").read_text()
    assert run_test().code == 0


def test_a_written_test_of_a_step_that_waits_says_how_little_it_checks(recorded):
    recorded('from langgraph.types import interrupt\ntoday = chain(("ask", lambda _: interrupt("May I?")))')
    shown = replay("--node", "ask", "--write-test", "test_it.py")
    assert shown.line("the step paused") and "no longer raises" not in shown.out


def test_a_written_test_of_a_node_with_several_tasks(recorded):
    source = """
import time
from langgraph.types import Send

def work(number):
    time.sleep(0.1 * (2 - number))  # in parallel, the last would end first
    return {"messages": [AIMessage(f"part {number}")]}

today = StateGraph(State).add_node(work)
today.add_conditional_edges(START, lambda _: [Send("work", number) for number in range(3)])
"""
    recorded(source)
    replay("--node", "work", "--write-test", "test_it.py")
    assert Path("test_it.json").read_text().count("part 2") == 1 and run_test().code == 0


def test_a_persons_update_is_not_what_a_failed_step_is_held_to(recorded):
    graph = recorded('today = chain(("look", lambda state: {"owner": {}["plan"]}))')
    failed = graph.get_state(thread()).config["configurable"]["checkpoint_id"]
    graph.update_state(thread(), {"owner": "by hand"}, as_node="look")
    replay("--node", "look", "--checkpoint-id", failed, "--write-test", "test_it.py")
    change('{}["plan"]', '"nobody"')
    assert run_test().code == 0


def test_a_call_that_a_person_edited_is_answered_from_the_record(recorded):
    source = """
from langchain.agents.middleware import HumanInTheLoopMiddleware

@tool
def pay(amount: int = 0) -> str:
    "Pays."
    return f"paid {amount}"

today = create_agent(Remote(), [pay], middleware=[HumanInTheLoopMiddleware({"pay": True})]).builder
"""
    edit = {"decisions": [{"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 23}}}]}
    recorded(source, "!pay", "Done.", inputs=[{"messages": ["Go."]}, Command(resume=edit)])
    data = replay("--node", "tools", "--json").data
    assert data["stopped"] == [] and data["steps"][0]["recorded"]["verdict"] == "the same update"


def test_the_record_is_checked_apart_from_errors(recorded):
    steps = '("name", lambda _: {"owner": "Ana"}), ("look", lambda state: {"owner": {}["plan"]})'
    recorded(f"today = chain({steps})", in_sqlite=True)
    assert replay("--check-record").code == 0
    change('{}["plan"]', '"nobody"')
    assert replay("--check-record").code == 1
    change('"Ana"', '"Bo"')
    assert replay("--node", "name", "--check-record").code == 1


def write_test(node, *flags):
    return replay("--node", node, "--write-test", "test_it.py", *flags)


def test_a_raising_tool_in_a_sub_agent_is_tested_only_if_it_is_run(recorded):
    source = """
@tool
def share() -> str:
    "Splits a bill."
    return {}["people"]

today = chain(("helper", create_agent(Remote(), [share])))
"""
    recorded(source, "!share", in_sqlite=True)
    assert write_test("helper").is_refusal(2, "--run-tool share")
    assert not list(Path().glob("test_it.*"))
    assert write_test("helper", "--run-tool", "share").code == 0
    assert "KeyError: 'people'" in run_test().out
    change('{}["people"]', '"2 each"')  # the model is next, and the thread has no reply for that
    assert run_test().code == 0


@pytest.mark.parametrize(
    ("body", "later", "cause"),
    [
        ('{}["plan"]', '"mended"', "and the test does not raise"),
        ('Remote().invoke("Who?").text', None, "a model's reply that the thread did not record"),
        ('str(open("audit.log", "w").close())', None, "the guard stopped what the test would really do"),
        ('runtime.context["user"]', None, "the test raises TypeError"),
        ('__import__("uuid").uuid4().hex', None, "writes another owner in every run"),
        ('str(__import__("psycopg").connect(URL).close())', None, "needs a connection to Postgres"),
    ],
    ids=["mended", "reply", "write", "context", "random", "postgres"],
)
def test_no_test_is_written_that_cannot_pass_or_cannot_fail(recorded, database, body, later, cause):
    source = f'URL = {database.url!r}\ntoday = chain(("work", lambda state, runtime: {{"owner": {body}}}))'
    recorded(source, "Ana", context={"user": "Ana"})
    change(body, later or body)
    assert write_test("work").is_refusal(2, cause)
    assert not list(Path().glob("test_it.*"))


@pytest.mark.parametrize("later", ['"Bo"', '{}["owner"]'])
def test_a_test_of_a_changed_step_fails_until_the_code_is_as_it_was(recorded, later):
    recorded('today = chain(("name", lambda _: {"owner": "Ana"}))', in_sqlite=True)
    change('"Ana"', later)
    assert write_test("name").line("it fails now")
    assert run_test().code == 1
    change(later, '"Ana"')
    assert run_test().code == 0
