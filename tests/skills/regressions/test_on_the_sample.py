"""Each kind of change to the sample backend. The right threads are worked out from what its users wrote."""

import itertools
import os
import shlex
import shutil
import sys

import pytest

from changing import commit, edit, gaps, git, groups
from support import ENVIRONMENT, ROOT, run, script_of, snapshot

ADDRESSES = ("ana@example.com", "ben@example.com", "eve@example.org")
WISHES = ("Where is order A-1001?", "Where is order A-1003?", "Please refund order A-1002.", "Hello", "Is A-9999 lost?")
TEXTS = {f"t{number:02}": " ".join(words) for number, words in enumerate(itertools.product(ADDRESSES, WISHES))}
RECORD = f"""
import contextlib, sys
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.types import Command
sys.dont_write_bytecode = True
sys.path.insert(0, "src")
from support_agent.graph import builder

with PostgresSaver.from_conn_string(sys.argv[1]) as saver:
    saver.setup()
    graph = builder.compile(saver)
    steps = 0
    for thread_id, text in {TEXTS!r}.items():
        config = {{"configurable": {{"thread_id": thread_id}}}}
        with contextlib.suppress(KeyError):
            if "__interrupt__" in graph.invoke({{"user_input": text}}, config):
                graph.invoke(Command(resume="ana" in text), config)
        steps += sum(len(state.tasks) for state in graph.get_state_history(config))
print(steps)
"""
GRAPH = "src/support_agent/graph.py"
TOOLS = "src/support_agent/tools.py"


def threads_with(*words, without=()):
    return [
        thread_id
        for thread_id, text in TEXTS.items()
        if all(word in text for word in words) and not any(word in text for word in without)
    ]


KNOWN = threads_with("example.com")
REFUSED = threads_with("ben", "refund")


@pytest.fixture(scope="module")
def recorded(new_database, tmp_path_factory):
    database = new_database()
    folder = tmp_path_factory.mktemp("sample") / "backend"
    shutil.copytree(ROOT / "examples/backend", folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    (folder / ".env").write_text(f"DATABASE_URL={database.url}")
    (folder / ".gitignore").write_text(".env")
    git(folder, "init", "-q")
    commit(folder)
    done = run([sys.executable, "-c", RECORD, database.owner_url], cwd=folder)
    assert done.code == 0, done.err
    return folder, database, int(done.out)


@pytest.fixture
def sample(recorded, tmp_path):
    return shutil.copytree(recorded[0], tmp_path / "backend")


def regressions(folder, *flags, **options):
    return run([sys.executable, script_of("regressions"), *flags], cwd=folder, **options)


def test_a_refactoring_gives_no_difference(sample, recorded):
    edit(
        sample / GRAPH,
        'return {"entities": entities, "pipeline_step": "resolve_entities"}',
        'return {**state, "entities": dict(reversed(entities.items())), "pipeline_step": "resolve_entities"}',
        "[HumanMessage(text)]",
        '("user", text)',
        "def chosen_route(state: State) -> str:\n    return state[",
        "def chosen_route(given: State) -> str:\n    return given[",
        "from support_agent.model import",
        "from support_agent.language import",
    )
    git(sample, "mv", "src/support_agent/model.py", "src/support_agent/language.py")
    report = regressions(sample, "--json").data
    assert report["differences"] == []
    assert report["steps"] == recorded[2]
    assert GRAPH not in [line["file"] for line in report["unreached"]]


def test_a_routers_fix_names_the_threads_that_it_reroutes(sample):
    old = 'return state["supervisor_route"]'
    edit(
        sample / GRAPH,
        old,
        f'if state["parsed_request"].order_id == "A-1003":\n        return "approve_refund"\n    {old}',
    )
    (found,) = regressions(sample, "--json").data["differences"]
    assert (found["kind"], found["node"], found["before"], found["after"]) == (
        "route",
        "supervisor",
        "agent",
        "approve_refund",
    )
    assert found["threads"] == threads_with("example.com", "A-1003")


def test_a_change_that_raises_on_a_few_states_names_those(sample):
    edit(sample / GRAPH, "    if request.order_id:\n", "    if request.order_id.strip():\n")
    report = regressions(sample, "--json").data
    assert groups(report) == [("resolve_entities", "now raises", threads_with("Hello"))]
    assert f"has no attribute 'strip' (at {GRAPH}:" in report["differences"][0]["after"]


def test_the_example_shows_the_same_error(sample):
    edit(sample / GRAPH, "    if request.order_id:\n", "    if request.order_id.strip():\n")
    shown = regressions(sample)
    pasted = run(shlex.split(shown.line("example: ").removeprefix("example: ")), cwd=sample)
    assert pasted.line("error: ").removeprefix("error: ") == shown.line("after: ").removeprefix("after: ")


def test_a_changed_prompt_is_one_group_with_one_diff(sample):
    edit(sample / GRAPH, "Look an order up before", "Never look an order up before")
    asked = [thread_id for thread_id in KNOWN if thread_id not in REFUSED]
    assert groups(regressions(sample, "--json").data) == [("agent", "asks the model something else", asked)]
    shown = regressions(sample)
    assert shown.out.count("Never look") == 1
    assert "Look an order up" in shown.line("- messages.system:")
    whole = run(shlex.split(shown.line("its whole request: ").partition(": ")[2]), cwd=sample)
    assert "Never look" in whole.out
    assert "the model's answer to the new request is unknown" in shown.lines


def test_a_tools_description_is_part_of_the_request(sample):
    edit(sample / TOOLS, "Refund an order in full.", "Refund half of an order.")
    report = regressions(sample, "--json").data
    assert [found["after"] for found in report["differences"]] == [
        "tools.issue_refund.description: 'Refund half of an order.'"
    ]
    assert report["unreached"] == []


def test_a_change_that_no_thread_reaches_is_untested(sample):
    edit(sample / TOOLS, "was refunded.", "is refunded.")
    line = (sample / TOOLS).read_text().partition("is refunded")[0].count("\n") + 1
    report = regressions(sample, "--json").data
    assert [(found["file"], found["line"]) for found in report["unreached"]] == [(TOOLS, line)]
    shown = regressions(sample)
    assert shown.line("no differences").endswith("1 of 1 changed line not reached")
    assert f"  {TOOLS}:{line} in issue_refund" in shown.lines


def test_a_named_tool_is_run(sample):
    edit(sample / TOOLS, "was refunded.", "is refunded.")
    report = regressions(sample, "--run-tool", "issue_refund", "--json").data
    assert groups(report) == [("tools", "writes something else", threads_with("ana", "refund"))]
    assert report["unreached"] == []


def test_a_tool_that_raised_is_not_replayed_unless_it_is_named(sample):
    edit(sample / TOOLS, "ORDERS[order_id]", "ORDERS.get(order_id)")
    lost = threads_with("example.com", "A-9999")
    assert gaps(regressions(sample, "--json").data) == {("tools", "a tool's result was not recorded"): len(lost)}
    assert groups(regressions(sample, "--run-tool", "lookup_order", "--json").data) == [
        ("tools", "no longer raises", lost)
    ]


def test_the_answer_to_a_question_is_replayed(sample):
    edit(sample / GRAPH, '"agent" if approved else END', '"agent"')
    found = groups(regressions(sample, "--json").data)
    assert found == [("approve_refund", what, REFUSED) for what in ("routes elsewhere", "writes something else")]


def test_the_worst_comes_first(sample):
    edit(
        sample / GRAPH,
        '["account_id"].startswith',
        '.get("account_id", "").startswith',
        "CONTEXT_MESSAGES = 6",
        "CONTEXT_MESSAGES = 2",
        '"pipeline_step": "parse"',
        '"pipeline_step": "parsed"',
        '"agent" if approved else END',
        '"agent"',
        "    if request.order_id:\n",
        "    if request.order_id.strip():\n",
    )
    whats = [what for _, what, _ in groups(regressions(sample, "--json").data)]
    order = [
        "now raises",
        "routes elsewhere",
        "writes something else",
        "asks the model something else",
        "no longer raises",
    ]
    assert list(dict.fromkeys(whats)) == order


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("", 1),
        ("--accept supervisor:route", 1),
        ("--accept agent:error", 1),
        ("--accept supervisor:error", 0),
        ("--accept supervisor:fixed", 0),
        ("--node agent", 0),
        ("--until 2001-01-01", 3),
        ("--accept supervisor", 2),
        ("--node supervsor", 2),
    ],
)
def test_the_gate(sample, flags, code):
    edit(sample / GRAPH, '["account_id"].startswith', '.get("account_id", "").startswith')
    assert regressions(sample, "--check", *flags.split()).code == code


def test_to_accept_a_fix_accepts_no_new_error(sample):
    edit(sample / GRAPH, '["account_id"].startswith', '["order_id"].startswith')
    assert (
        regressions(sample, "--check", "--accept", "supervisor:fixed", "supervisor:route", "supervisor:update").code
        == 1
    )


def test_the_gate_needs_only_exported_threads(sample):
    (sample / "threads").mkdir()
    some = [*threads_with("Hello"), *threads_with("A-1001")]
    for thread_id in some:
        export = [
            sys.executable,
            script_of("checkpoint"),
            "--thread-id",
            thread_id,
            "--export",
            f"threads/{thread_id}.db",
        ]
        assert run(export, cwd=sample).code == 0
    (sample / ".env").unlink()
    commit(sample)
    edit(sample / GRAPH, "    if request.order_id:\n", "    if request.order_id.strip():\n")
    commit(sample)
    flags = ("--against", "HEAD~1", "--file", "threads")
    report = regressions(sample, *flags, "--json").data
    assert groups(report) == [("resolve_entities", "now raises", threads_with("Hello"))]
    assert "strip" in run(shlex.split(report["differences"][0]["command"]), cwd=sample).line("error: ")
    assert regressions(sample, *flags, "--check").code == 1
    assert regressions(sample, "--db", f"threads/{some[0]}.db", "--against", "HEAD~1", "--check").code == 1
    assert regressions(sample, "--file", "threads", "--list-threads").lines == sorted(some)


@pytest.mark.cold
def test_nothing_is_changed_or_left_behind(sample, recorded, tmp_path):
    edit(sample / GRAPH, "Look an order up", "Find an order")
    (scratch := tmp_path / "scratch").mkdir()

    def everything():
        times = {path: os.lstat(path).st_mtime_ns for path in sample.rglob("*")}
        return snapshot(sample), times, recorded[1].contents()

    before = everything()
    assert regressions(sample, "--check", env={**ENVIRONMENT, "TMPDIR": str(scratch)}).code == 1
    assert everything() == before
    assert list(scratch.iterdir()) == []


def test_a_working_tree_that_cannot_be_imported_fails_the_gate(sample):
    edit(sample / GRAPH, "import re\n", "import re, no_such_module\n")
    assert regressions(sample, "--check").is_refusal(3, "the working tree", "no_such_module")
