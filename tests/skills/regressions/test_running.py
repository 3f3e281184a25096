"""Steps of every kind of graph: sub-agents, parallel nodes, questions, and what cannot be replayed."""

import asyncio
import json
import os
import pty
import subprocess
import sys

import pytest
from langgraph.types import Command

from changing import App, commit, gaps, groups
from support import ENVIRONMENT, script_of, thread, write_files

NO_REPLY = "the model's reply was not recorded"
TRIAGE = """
def triage(state):
    return {"note": Model().invoke([SystemMessage("Label it."), *state["messages"]]).text}

def route(state):
    return "urgent" if "fire" in state["note"] else "usual"

today = chain(triage).add_node("urgent", lambda _: None).add_node("usual", lambda _: None)
today.add_conditional_edges("triage", route)
"""
LOOK = """
@tool
def look(text: str) -> str:
    "Looks."
    return f"seen {text}"
"""
SUB_AGENTS = {
    "as a node": ("today = StateGraph(State).add_node('outer', make()).add_edge(START, 'outer')", "outer"),
    "built in a node": (
        "def outer(state):\n    return {'messages': make().invoke({'messages': state['messages']})['messages'][-1]}\n"
        "today = chain(outer)",
        "outer",
    ),
    "streamed": (
        "def outer(state):\n    return [*make().stream({'messages': state['messages']}, stream_mode='values')][-1]\n"
        "today = chain(outer)",
        "outer",
    ),
    "with a memory": (
        "today = StateGraph(State).add_node('outer', make(checkpointer=True)).add_edge(START, 'outer')",
        "outer",
    ),
}


@pytest.fixture
def app(tmp_path):
    return lambda *arguments, **options: App(tmp_path, *arguments, **options)


def test_without_the_reply_the_request_is_compared_and_the_edges_run_on_the_record(app):
    triage = app(TRIAGE, "fire", "flood", "cat").edit("Label it.", "Sort it.", '"fire" in', '"f" in')
    report = triage.report()
    assert groups(report) == [
        ("triage", "routes elsewhere", ["flood"]),
        ("triage", "asks the model something else", ["cat", "fire", "flood"]),
    ]
    assert gaps(report) == {("triage", NO_REPLY): 3}
    assert "urgent" in triage.paste(report["differences"][0]["command"]).out


def test_a_router_that_raises_on_the_recorded_write(app):
    report = app(TRIAGE, "fire", "cat").edit('"fire" in state["note"]', 'state["note"].index("fire")').report()
    assert groups(report) == [("triage", "now raises", ["cat"])]


def test_what_follows_an_unrecorded_reply_is_untested(app):
    triage = app(TRIAGE, "fire").edit(
        'return {"note": Model()', 'reply = {"note": Model()', "]).text}", "]).text}\n    return reply"
    )
    assert [line["line"] for line in triage.report()["unreached"]] == [triage.line_of("    return reply")]


def test_edges_that_become_a_command_are_no_other_route(app):
    triage = app(TRIAGE, "fire").edit(
        'return {"note": Model()',
        'update = {"note": Model()',
        "]).text}",
        "]).text}\n    return Command(update=update, goto=route(update))",
        'today.add_conditional_edges("triage", route)',
        "",
    )
    assert triage.report()["differences"] == []


@pytest.mark.parametrize(
    ("change", "after"),
    [
        ("Model(temperature=0.7)", "parameters.temperature: 0.7"),
        ("Model().bind(max_tokens=9)", "parameters.max_tokens: 9"),
        ("Model().bind_tools([look])", "tools.look: {'name': 'look'"),
    ],
)
def test_parameters_and_tools_are_part_of_the_request(app, change, after):
    (found,) = app(LOOK + TRIAGE, "cat").edit("Model().invoke", f"{change}.invoke").report()["differences"]
    assert found["after"].startswith(after)


def test_a_request_by_a_providers_own_client(app):
    source = """
def ask(state):
    import anthropic
    if "PYTEST_CURRENT_TEST" not in os.environ:
        client = anthropic.Anthropic(api_key="none", base_url="http://127.0.0.1:9")
        messages = [{"role": "user", "content": said(state)}]
        client.messages.create(model="m", max_tokens=5, system="Be kind.", messages=messages)
today = chain(ask)
"""
    (found,) = app(source, "hi").edit("Be kind.", "Be rude.").report()["differences"]
    assert (found["kind"], found["after"]) == ("request", "messages.content: 'Be rude.'")


@pytest.mark.parametrize("form", SUB_AGENTS)
def test_the_steps_of_a_sub_agent(app, form):
    source, outer = SUB_AGENTS[form]
    make = "def make(**options):\n    return create_agent(Model(), [look], system_prompt='Be kind.', **options)\n"
    agent = app(LOOK + make + source, "!look here", "hi")
    agent.tell("hi", {"messages": [("user", "again")]})
    report = agent.edit("Be kind.", "Be rude.").report()
    assert groups(report) == [(f"{outer}/model", "asks the model something else", ["!look here", "hi"])]
    assert report["differences"][0]["steps"] == 4
    assert report["steps_whole"] == report["steps_recorded"] - 3 * (form == "streamed")


def test_a_sub_agent_inside_a_tool(app):
    source = """
@tool
def delegate(text: str) -> str:
    "Asks a colleague."
    return create_agent(Model(), [], system_prompt="Be kind.").invoke({"messages": [text]})["messages"][-1].text
today = create_agent(Model(), [delegate])
"""
    agent = app(source, "!delegate this", "hi")
    report = agent.edit("Be kind.", "Be rude.").report()
    assert groups(report) == [("tools/model", "asks the model something else", ["!delegate this"])]
    assert report["not_replayed"] == []
    commit(agent.folder)
    found = groups(agent.edit("[text]", "[text.upper()]").report())
    assert found == [("tools", "calls something else", ["!delegate this"])]


def test_a_route_inside_a_subgraph_that_hands_over(app):
    source = """
def inner(state):
    return Command(graph=Command.PARENT, goto="left" if "l" in said(state) else "right")
today = StateGraph(State).add_node("outer", chain(inner).compile()).add_edge(START, "outer")
today.add_node("left", lambda _: None).add_node("right", lambda _: None)
"""
    report = app(source, "l", "m", "r").edit('"l" in', '"r" not in').report()
    assert groups(report) == [("outer/inner", "routes elsewhere", ["m"])]


def test_a_tools_command_decides_the_route(app):
    source = """
@tool
def flag(text: str, runtime: ToolRuntime) -> Command:
    "Flags."
    return Command(update={"note": text, "messages": [ToolMessage("ok", tool_call_id=runtime.tool_call_id)]})
def agent(state):
    return {"messages": Model().invoke(state["messages"])}
today = chain(agent).add_node("tools", ToolNode([flag])).add_conditional_edges("agent", tools_condition)
today.add_conditional_edges("tools", lambda state: END if state["note"] == "red" else "agent")
"""
    report = app(source, "!flag red", "!flag amber", "!flag green").edit('== "red"', '!= "green"').report()
    assert groups(report) == [("tools", "routes elsewhere", ["!flag amber"])]


FAN_OUT = """
def plan(state):
    return None
def work(word):
    return {"notes": [word.upper()]}
today = chain(plan).add_node(work).add_node("last", lambda state: None, defer=True).add_edge("work", "last")
today.add_conditional_edges("plan", lambda state: [Send("work", word) for word in said(state).split()])
"""


def test_each_send_is_a_step(app, database):
    (found,) = (
        app(FAN_OUT, "a b x x", "c", database=database)
        .edit("word.upper()", "{'a': 'A', 'b': 'B', 'c': 'C'}[word]")
        .report()["differences"]
    )
    assert (found["node"], found["steps"], found["threads"]) == ("work", 2, ["a b x x"])


def test_parallel_steps_that_now_write_one_key(app):
    report = app(FAN_OUT, "a b", "c").edit("[word.upper()]}", "[word.upper()], 'note': word}").report()
    assert groups(report) == [("work", "now raises", ["a b"]), ("work", "writes something else", ["c"])]


def test_another_reducer_is_another_update(app):
    source = """
def one(state):
    return {'notes': [1]}
def two(state):
    return {'notes': [1]}
today = chain(one, two)
"""
    report = app(source, "hi").edit("operator.add", "lambda old, new: sorted({*old, *new})").report()
    assert groups(report) == [("two", "writes something else", ["hi"])]


def test_a_node_that_changes_its_input_in_place(app):
    source = """
def one(state):
    return {"extra": {"n": 1}}
def two(state):
    state["extra"]["n"] += 1
    return {"extra": state["extra"]}
class Wider(State):
    extra: dict
today = StateGraph(Wider).add_sequence([one, two]).add_edge(START, "one")
"""
    (found,) = app(source, "hi", durability="sync").edit("+= 1", "+= 2").report()["differences"]
    assert (found["before"], found["after"]) == ("extra.n: 2", "extra.n: 3")


def test_each_question_gets_its_answer(app):
    asking = app(
        "def ask(state):\n    return {'note': interrupt('First?') + interrupt('Second?')}\ntoday = chain(ask)",
        "done",
        "waits",
    )
    for answer in "ab":
        asking.tell("done", Command(resume=answer))
    (found,) = asking.edit("('First?') +", "('First?') * 2 +").report()["differences"]
    assert (found["threads"], found["before"], found["after"]) == (["done"], "note: 'ab'", "note: 'aab'")


@pytest.mark.parametrize(
    "change",
    [("return None", "interrupt('Sure?')"), ("chain(one, two)", "chain(one, two).compile(interrupt_before=['two'])")],
)
def test_a_new_pause_is_another_route(app, change):
    report = (
        app("def one(state):\n    return None\ndef two(state):\n    pass\ntoday = chain(one, two)", "hi")
        .edit(*change)
        .report()
    )
    assert groups(report)[0] == ("one", "routes elsewhere", ["hi"])


def test_async_nodes_with_retries(app):
    source = """
async def ask(state):
    return {"note": (await Model().with_retry().ainvoke([SystemMessage("Be kind."), *state["messages"]])).text}
patient = RetryPolicy(initial_interval=60, retry_on=Exception)
today = StateGraph(State).add_node(ask, retry_policy=patient).add_edge(START, "ask")
"""
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async def record():
        async with AsyncSqliteSaver.from_conn_string("c.db") as saver:
            await asking.module.today.compile(saver).ainvoke({"messages": ["hi"]}, thread())

    asking = app(source)
    asyncio.run(record())
    (found,) = asking.edit("Be kind.", "Be rude.").report()["differences"]
    assert [change["after"] for change in found["changes"]] == ["'Be rude.'"]


def test_a_key_that_is_stored_as_deltas(app, database):
    source = """
from langgraph.channels import DeltaChannel
class Lean(State):
    words: Annotated[list, DeltaChannel(lambda held, writes: [*held, *(word for write in writes for word in write)])]
def add(state):
    return {"words": [said(state)], "note": str(len(state["words"]))}
today = StateGraph(Lean).add_node(add).add_edge(START, "add")
"""
    lean = app(source, "short", "long", database=database)
    for word in "abc":
        lean.tell("long", {"messages": [word]})
    (found,) = lean.edit('len(state["words"])', 'len(state["words"]) % 3').report()["differences"]
    assert (found["threads"], found["before"], found["after"]) == (["long"], "note: '3'", "note: '0'")


def test_the_functional_api(app):
    source = """
from langgraph.func import entrypoint, task
@task
def ask(messages):
    return Model().invoke([SystemMessage("Be kind."), *messages])
@entrypoint()
def today(given):
    return ask(given["messages"]).result().text
"""
    report = app(source, "hi").edit("Be kind.", "Be rude.", ".result().text", ".result().text * 2").report()
    assert [what for _, what, _ in groups(report)] == ["writes something else", "asks the model something else"]


def test_a_factory_gets_each_threads_config(app):
    source = """
def build(config):
    is_pro = config["configurable"]["plan"] == "pro"
    return create_agent(Model(), [], system_prompt="You may pay." if is_pro else "Look.")
today = build
"""
    plans = app(source)
    for plan in ("pro", "free"):
        config = thread(plan, plan=plan)
        plans.module.build(config).copy({"checkpointer": plans.saver}).invoke({"messages": ["hi"]}, config)
    assert groups(plans.edit("may pay", "must pay").report()) == [("model", "asks the model something else", ["pro"])]
    commit(plans.folder)
    plans.edit('config["configurable"]["plan"] == "pro"', '{"pro": True}[config["configurable"]["plan"]]')
    assert groups(plans.report()) == [("__start__", "now raises", ["free"])]


def test_a_write_is_stopped_and_its_lines_are_untested(app, database):
    database.sql("CREATE TABLE tickets (body text)")
    source = f"""
import psycopg
def file(state):
    with psycopg.connect({database.owner_url!r}) as connection:
        connection.execute("INSERT INTO tickets VALUES ('old')")
today = chain(file)
"""
    filing = app(source, "hi").edit("'old'", "'new'")
    report = filing.report()
    assert database.sql("SELECT body FROM tickets") == [("old",)]
    assert gaps(report) == {("file", "the guard stopped it"): 1}
    assert [line["line"] for line in report["unreached"]] == [filing.line_of("'new'")]


def test_a_new_connection_is_a_difference_and_no_error(app):
    report = (
        app("def one(state):\n    return None\ntoday = chain(one)", "hi")
        .edit("return None", "socket.create_connection(('127.0.0.1', 9))")
        .report()
    )
    (found,) = report["differences"]
    assert (found["what"], found["after"]) == ("calls something else", "calls: 'connection to 127.0.0.1:9'")
    assert [(gap["reason"], gap["only_in"]) for gap in report["not_replayed"]] == [
        ("the guard stopped it", "the working tree")
    ]


def test_an_error_of_the_replay_itself_tests_nothing(app):
    source = "def one(state):\n    os.environ['PYTEST_CURRENT_TEST']\n    return {'note': 'a'}\ntoday = chain(one)"
    report = app(source, "hi").edit("'note': 'a'", "'note': 'b'").report()
    assert gaps(report) == {("one", "it raises in both versions, and the record has no such error"): 1}
    assert len(report["unreached"]) == 1


def test_the_gate_does_not_pass_where_every_node_fails_in_both(app):
    source = """
def one(state):
    "PYTEST_CURRENT_TEST" in os.environ or open(os.path.join(os.path.dirname(__file__), "missing"))
today = chain(one)
"""
    failing = app(source, "hi")
    assert failing.report()["steps_whole"] == 1  # the entry
    assert failing.run("--check").code == 3


def test_a_step_that_goes_on_after_a_stop_is_not_whole(app):
    source = """
def pay(state):
    amount = 10
    try:
        "PYTEST_CURRENT_TEST" in os.environ or socket.create_connection(("127.0.0.1", 9)).send(bytes(amount))
    except OSError:
        return {"note": "later"}
today = chain(pay)
"""
    paying = app(source, "hi").edit("amount = 10", "amount = 1000")
    report = paying.report()
    assert gaps(report) == {("pay", "the guard stopped something, and it went on without"): 1}
    assert [line["line"] for line in report["unreached"]] == [paying.line_of("amount = 1000")]


def test_a_step_that_writes_a_log_is_whole(app):
    report = app("def one(state):\n    print('x', file=open('c.db.log', 'a'))\ntoday = chain(one)", "hi").report()
    assert report["not_replayed"] == []


def test_the_arguments_of_a_mocked_function_are_compared(app):
    source = "def charge(pence):\n    pass\ndef one(state):\n    charge(100)\ntoday = chain(one)"
    charging = app(source, "hi").edit("charge(100)", "charge(pence=100)")
    assert charging.report("--mock", "app:charge=ok")["differences"] == []
    (found,) = charging.edit("=100", "=10000").report("--mock", "app:charge=ok")["differences"]
    assert found["after"] == "arguments.pence: 10000"


def test_the_store(app):
    source = """
from langgraph.store.memory import InMemoryStore
from langgraph.config import get_store
def write(state):
    get_store().put(("memory",), "last", {"text": said(state)})
def read(state):
    get_store().get(("memory",), "last")
today = chain(write, read)
"""
    remembering = app(source)
    graph = remembering.module.today.compile(remembering.saver, store=remembering.module.InMemoryStore())
    graph.invoke({"messages": ["hi"]}, thread())
    report = remembering.edit("said(state)}", "None}").report()
    assert [found["after"] for found in report["differences"]] == ["(the store).memory/last.text: None"]
    assert [gap["node"] for gap in report["not_replayed"] if "store" in gap["reason"]] == ["read"]


def test_a_change_in_place_to_a_key_that_is_not_written(app):
    source = "def one(state):\n    state['messages'][-1].content = 'final'\ntoday = chain(one)"
    (found,) = app(source, "hi", durability="sync").edit("final", "wrong").report()["differences"]
    assert found["after"] == "messages.human: 'wrong'"


def test_a_changed_limit_of_a_run_is_named_as_untested(app):
    source = """
def one(state):
    pass
today = StateGraph(State).add_node(one, retry_policy=RetryPolicy(max_attempts=3)).add_edge(START, "one")
today = today.compile().with_config(recursion_limit=25)
"""
    report = app(source, "hi").edit("attempts=3", "attempts=1", "limit=25", "limit=3").report()
    assert [lack.partition(" has")[0] for lack in report["also_untested"]] == [
        "the recursion_limit",
        "the retry_policy of one",
    ]


TOOLS = """
def agent(state):
    return {"messages": Model().invoke(state["messages"])}
def with_tools(*tools, **options):
    graph = chain(agent).add_node("tools", ToolNode(list(tools), **options))
    return graph.add_conditional_edges("agent", tools_condition, ["tools", END])
"""


def test_a_tool_that_hands_over_runs_as_a_router(app):
    source = """
def handoff(target):
    @tool
    def transfer(text: str, runtime: ToolRuntime) -> Command:
        "Hands over."
        return Command(goto=target, update={"messages": [ToolMessage("ok", tool_call_id=runtime.tool_call_id)]})
    return transfer
today = with_tools(handoff("billing")).add_node("billing", lambda _: None).add_node("sales", lambda _: None)
"""
    report = app(TOOLS + source, "!transfer me", "hi").edit('handoff("billing")', 'handoff("sales")').report()
    assert groups(report) == [("tools", "routes elsewhere", ["!transfer me"])]


def test_a_tools_error_that_was_handled_is_not_whole(app):
    source = """
@tool
def look(text: str) -> str:
    "Looks."
    return {}[text]
today = with_tools(look, handle_tool_errors=True)
"""
    failing = app(TOOLS + source, "!look x").edit("errors=True", "errors=False")
    assert [gap["detail"] for gap in failing.report()["not_replayed"]] == ["look"]
    assert groups(failing.report("--run-tool", "look")) == [("tools", "now raises", ["!look x"])]


def test_a_tool_beside_a_sub_agent_is_not_run(app):
    source = """
@tool
def ask(text: str) -> str:
    "Asks a colleague."
    return create_agent(Model(), [], system_prompt="Be kind.").invoke({"messages": [text]})["messages"][-1].text
@tool
def refund(text: str) -> str:
    "Pays."
    return "paid"
today = StateGraph(State).add_node("tools", ToolNode([ask, refund])).add_edge(START, "tools")
"""
    both = app(source)
    calls = [{"name": name, "args": {"text": "A-1"}, "id": name} for name in ("refund", "ask")]
    both.tell("t", {"messages": [both.module.AIMessage("", tool_calls=calls)]})
    report = both.edit("Be kind.", "Be rude.", 'return "paid"', "os._exit(7)").report()
    assert groups(report) == [("tools/model", "asks the model something else", ["t"])]


def test_only_the_named_node_runs(app):
    source = "def one(state):\n    pass\ndef two(state):\n    return None\ntoday = chain(one, two)"
    assert app(source, "hi").edit("    pass", "    os._exit(7)").report("--node", "two")["steps"] == 1


def test_a_mocked_function_lets_a_step_go_on(app):
    source = """
def key():
    return os.environ['PYTEST_CURRENT_TEST'][:0]
def one(state):
    return {'note': key() + 'a'}
today = chain(one)
"""
    (found,) = app(source, "hi").edit("+ 'a'", "+ 'b'").report("--mock", "app:key=x")["differences"]
    assert found["after"] == "note: 'xb'"


def test_a_step_that_no_longer_ends(app):
    hanging = app("def one(state):\n    return None\ntoday = chain(one)", "hi").edit(
        "return None", "while True:\n        time.sleep(0.1)"
    )
    (found,) = hanging.report("--timeout", "2s")["differences"]
    assert found["after"] == "TimeoutError: the step took over 2 s"


def test_steps_that_were_not_saved_leave_the_gate_with_nothing(app):
    unsaved = app(TRIAGE, "fire", durability="exit")
    assert gaps(unsaved.report()) == {(None, "the steps of a run were not saved, or were deleted"): 1}
    assert unsaved.run("--check").code == 3


def test_a_renamed_node(app):
    report = (
        app("def one(state):\n    pass\ntoday = chain(one)", "hi")
        .edit("def one", "def uno", "chain(one)", "chain(uno)")
        .report()
    )
    assert groups(report) == [("__start__", "routes elsewhere", ["hi"])]
    assert gaps(report) == {("one", "the graph has no such node"): 1}


def test_the_threads_of_another_graph_are_not_run_through_this_one(app):
    source = """
def tools(state):
    return {"note": "a"}
def first(state):
    pass
def elsewhere(state):
    pass
today = chain(first, tools)
other = chain(elsewhere, tools)
"""
    both = app(source, "ours")
    both.module.other.compile(both.saver).invoke({"messages": ["hi"]}, thread("theirs"))
    report = both.edit('"note": "a"', '"note": "b"').report()
    assert groups(report) == [("tools", "writes something else", ["ours"])]
    assert gaps(report) == {(None, "another graph wrote the thread"): 3}

    (both.folder / "agent-debug.toml").unlink()
    write_files(both.folder, {"langgraph.json": {"graphs": {"a": "./app.py:today", "b": "./app.py:other"}}})
    both.edit('"note": "b"', '"note": "c"')
    commit(both.folder)
    assert groups(both.edit('"note": "c"', '"note": "d"').report()) == [
        ("tools", "writes something else", ["ours", "theirs"])
    ]


def test_a_damaged_state_costs_its_own_steps(app, database):
    damaged = app("def one(state):\n    return {'note': 'a'}\ntoday = chain(one)", "sound", "cut", database=database)
    database.sql(
        "UPDATE checkpoint_blobs SET blob = substr(blob, 1, 9) WHERE thread_id = 'cut' AND channel = 'messages'"
    )
    report = damaged.edit("'a'", "'b'").report()
    assert groups(report) == [("one", "writes something else", ["sound"])]
    assert gaps(report) == {("one", "its stored state cannot be read whole"): 1}


def test_a_secret_of_the_environment_is_masked_wherever_the_code_puts_it(app):
    leaking = app("def one(state):\n    pass\ntoday = chain(one)", "hi")
    leaking.edit("    pass", "    raise ValueError('bad ' + os.environ['PAY_API_KEY'])")
    with (leaking.folder / ".env").open("a") as env_file:
        env_file.write("\nPAY_API_KEY=plainlooking77words")
    (found,) = leaking.report()["differences"]
    assert found["after"].startswith("ValueError: bad *** (at")
    assert leaking.paste(found["command"]).line("error: ValueError: bad *** (at")


def test_a_key_that_is_never_stored_is_named(app):
    source = """
from langchain.agents.middleware import ModelCallLimitMiddleware
today = create_agent(Model(), [], middleware=[ModelCallLimitMiddleware(run_limit=5)])
"""
    assert app(source, "hi").edit("run_limit=5", "run_limit=1").run().line("LangGraph never stores run_model")


def test_secrets_in_a_difference_are_masked(app):
    source = """
class Wider(State):
    credentials: dict
def one(state):
    return {"credentials": {"user": {"pin": "one-7731-old"}}, "note": "Connect. " * 30 + "password=hunter2old and go"}
today = StateGraph(Wider).add_node(one).add_edge(START, "one")
"""
    secret = app(source, "hi").edit("7731-old", "7731-new", "hunter2old", "hunter2new")
    shown = secret.run().out + json.dumps(secret.report())
    assert "writes something else" in shown
    assert "7731" not in shown
    assert "hunter2" not in shown
    assert "hunter2new" in secret.run("--show-secrets").out


def test_a_step_after_an_update_by_hand_has_the_runs_config(app):
    source = """
def one(state):
    pass
def two(state, config):
    return {"note": config["configurable"]["plan"]}
today = chain(one, two)
"""
    updated = app(source)
    updated.graph.invoke({"messages": ["hi"]}, thread(plan="pro"), interrupt_before=["two"])
    updated.graph.update_state(thread(), {"notes": [1]}, as_node="one")
    updated.graph.invoke(None, thread(plan="pro"))
    report = updated.edit('["plan"]', '["plan"] * 2').report()
    assert [found["after"] for found in report["differences"]] == ["note: 'propro'"]
    assert report["not_replayed"] == []


def test_progress_is_shown_on_a_terminal(app):
    slow = app("def one(state):\n    pass\ntoday = chain(one)", "hi").edit("    pass", "    time.sleep(2.2)")
    terminal, stderr = pty.openpty()
    command = [sys.executable, script_of("regressions")]
    subprocess.run(command, cwd=slow.folder, env=ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=stderr, check=True)
    os.close(stderr)
    with open(terminal, "rb", buffering=0) as screen:
        assert "replaying … 0 of 1 threads" in screen.read(10_000).decode()


def test_one_of_two_graphs_that_can_no_longer_be_imported(app):
    two = app("def one(state):\n    pass\ndef two(state):\n    pass\ntoday = chain(one)\nother = chain(two)", "first")
    two.module.other.compile(two.saver).invoke({"messages": ["hi"]}, thread("second"))
    (two.folder / "agent-debug.toml").unlink()
    write_files(two.folder, {"langgraph.json": {"graphs": {"a": "./app.py:today", "b": "./app.py:other"}}})
    commit(two.folder)
    assert groups(two.edit("other =", "another =").report()) == [("__start__", "now raises", ["second"])]


def test_another_error_than_the_recorded_one_tests_nothing(app):
    source = """
def one(state):
    return state["missing"] if "PYTEST_CURRENT_TEST" in os.environ else 1 / 0
today = chain(one)
"""
    assert app(source, "hi").run("--check").code == 3
