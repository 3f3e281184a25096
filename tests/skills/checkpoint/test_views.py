"""--threads, --history, --diff, --key, --checkpoint-id, subgraphs, and a thread that is not there."""

import operator
import shlex
import sqlite3
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from support import checkpoint, expected_of, run, thread


@pytest.fixture(scope="module")
def dump(new_database):
    return new_database().restore("py1_3")


def look(database, thread_id, *more):
    return checkpoint("--db", database.url, "--thread-id", thread_id, *more)


def listed(database, *more):
    return [row["thread_id"] for row in checkpoint("--db", database.url, "--threads", "--json", *more).data["threads"]]


class Log(TypedDict):
    log: Annotated[list, operator.add]


def one_node(saver, node=lambda state: {"log": ["ran"]}, name="n"):
    return StateGraph(Log).add_node(name, node).add_edge(START, name).compile(saver)


def test_threads_are_newest_first_and_filtered_before_the_limit(dump):
    assert listed(dump, "--limit", 3) == ["join", "send_failed", "send"]
    assert listed(dump, "--status", "failed") == ["send_failed", "failed"]
    assert listed(dump, "--status", "interrupted,failed", "--limit", 3) == [
        "send_failed",
        "sub_interrupted",
        "interrupted",
    ]
    assert listed(dump, "--status", "finished", "--limit", 4) == ["join", "send", "subgraph", "resumed"]
    assert listed(dump, "--status", "no recorded outcome") == []


def test_threads_by_age(database):
    graph = one_node(database.saver())
    for name in ("old", "new"):
        graph.invoke({}, thread(name))
    database.sql("""UPDATE checkpoints SET checkpoint = checkpoint ||
                    jsonb_build_object('ts', now() - interval '3 hours')
                    WHERE thread_id = 'old'""")
    assert (listed(database, "--since", "2h"), listed(database, "--older-than", "2h")) == (["new"], ["old"])
    assert listed(database, "--since", "2001-01-01") == ["new", "old"]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["--threads"], 1),
        (["--threads", "--limit", 1], 1),
        (["--threads", "--status", "no-outcome"], 0),
        (["--threads", "--older-than", "2001-01-01"], 3),
        (["--thread-id", "plain"], 0),
        (["--thread-id", "plain", "--expect", "approved"], 1),
        (["--thread-id", "failed"], 1),
        (["--thread-id", "nobody"], 3),
    ],
)
def test_check(dump, arguments, code):
    assert checkpoint("--db", dump.url, *arguments, "--check").code == code


def test_an_unknown_thread_says_where_it_looked_and_where_it_is(database):
    one_node(database.saver()).invoke({}, thread("here"))
    database.sql('CREATE SCHEMA "Tenant 7%"; SET search_path = "Tenant 7%"')
    one_node(database.saver()).invoke({}, thread("1711900000.000100"))
    shown = look(database, "1711900000.000100")
    assert (shown.code, shown.lines[0]) == (0, "No checkpoint rows for thread_id='1711900000.000100'")
    assert shown.line("source:").endswith("schema public")
    assert shown.line("other schemas") == "other schemas that hold it: Tenant 7%"
    assert shown.line("  'here'").endswith("finished after step 1")
    found = look(database, "1711900000.000100", "--schema", "Tenant 7%", "--json").data
    assert (len(found["checkpoints"]), found["reader"].rpartition(".")[2]) == (3, "PostgresSaver")
    assert look(database, "absent", "--json").data["checkpoints"] == []


def test_history_marks_forks_and_a_step_that_repeats_is_not_guessed(database):
    graph = one_node(database.saver())
    graph.invoke({}, thread())
    abandoned, fork_point, _ = (state.config for state in graph.get_state_history(thread()))
    graph.update_state(fork_point, {"log": ["edited"]})
    history = look(database, "t", "--history", "--json").data["history"]
    fork_id = fork_point["configurable"]["checkpoint_id"]
    assert [line["marks"] for line in history] == [
        [f"fork from {fork_id}"],
        [f"fork from {fork_id}", "head of other branch"],
        ["fork point (2 branches)"],
        [],
    ]
    shown = look(database, "t")
    assert "2 heads" in shown.line("warning:") and "by update_state" in shown.line("  log")
    assert look(database, "t", "--checkpoint-id", 1).is_refusal(2, abandoned["configurable"]["checkpoint_id"])


def test_a_clock_that_stepped_back_is_flagged(database):
    one_node(database.saver()).invoke({}, thread())
    database.sql("UPDATE checkpoints SET checkpoint_id = '0' || substr(checkpoint_id, 2) WHERE metadata->>'step' = '1'")
    assert "sorts before its parent" in look(database, "t").line("warning:")


def test_long_history_is_cut_and_the_printed_command_goes_on(database, tmp_path):
    graph = one_node(database.saver())
    for _ in range(41):
        graph.invoke({}, thread("it's"))
    env = {"DATABASE_URL": database.url}
    first = checkpoint("--thread-id", "it's", "--history", env=env)
    rows = [line for line in first.lines if line.startswith("  1f")]
    assert len(first.out) <= 8000 and first.line("older:").startswith(f"older: {123 - len(rows)} more")
    second = run(shlex.split(first.line("older:").partition("go on: ")[2]), env=env)
    assert second.line("  1f") == rows[-1]
    assert len(checkpoint("--thread-id", "it's", "--history", "--json", env=env).data["history"]) == 123


def test_checkpoint_id_takes_an_id_its_end_or_a_step(dump):
    state = expected_of("py1_3")["plain"][""]["history"][4]
    for name in (state["checkpoint_id"], state["checkpoint_id"][-8:], state["step"]):
        blocks = look(dump, "plain", "--checkpoint-id", name, "--json").data["checkpoints"]
        assert [block["id"] for block in blocks] == [state["checkpoint_id"]]
    assert look(dump, "plain", "--checkpoint-id", "deadbeef").is_refusal(2, "--history")


def test_diff(dump):
    shown = look(dump, "plain", "--diff", 4, "latest")
    assert shown.lines[shown.lines.index("changes: 6") + 1 :] == [
        "  + messages[4]: user 'question 2'",
        "  + messages[5]: assistant calls lookup({'q': 2})",
        "  + messages[6]: tool '42'",
        "  + messages[7]: assistant 'answer 2'",
        "  + notes[1]: 'audited'",
        "  ~ turn: 1 -> 2",
        "unchanged: mode, profile, route",
    ]
    assert look(dump, "plain", "--diff", -1, 4, "--key", "turn", "--json").data["changes"] == [
        {"path": "turn", "change": "added", "before": None, "after": 1}
    ]


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("messages[-1].content", "messages[-1].content: 'answer 2'"),
        ("messages.1.tool_calls.0.name", "messages.1.tool_calls.0.name: 'lookup'"),
        ("profile.address.city", "profile.address.city: 'São Paulo'"),
        ("messages", "  [2] tool '42'"),
        ("messages[9]", "note: messages is a list of 8 items"),
        ("profile.nam", "note: profile has no key 'nam' (did you mean 'name'?); its keys: name, tier, address"),
        ("never_set", "never_set: never written"),
    ],
)
def test_key(dump, path, line):
    assert line in look(dump, "plain", "--key", path).lines


def test_subgraphs_stand_under_their_parent_and_can_be_selected(database):
    inner = one_node(None, lambda state: interrupt("sure?"), "ask")
    one_node(database.saver(), one_node(None, inner, "inner"), "outer").invoke({}, thread())
    outer, nested = (ns for (ns,) in database.sql("SELECT DISTINCT checkpoint_ns FROM checkpoints ORDER BY 1")[1:])
    shown = look(database, "t")
    start = shown.lines.index("subgraphs: 2 calls")
    assert shown.lines[start + 1 : start + 3] == [
        f"  {outer} (called after step 0, 2 checkpoints): interrupted after step 0: at inner",
        f"    {nested} (called after step 0, 2 checkpoints): interrupted after step 0: at ask",
    ]
    for name in (nested, "outer/inner"):
        assert look(database, "t", "--subgraph", name).line("interrupts:") == "interrupts: ask: 'sure?'"


def test_a_subgraph_called_twice_is_not_guessed(dump):
    calls = [namespace for namespace in expected_of("py1_3")["subgraph"] if namespace]
    assert look(dump, "subgraph", "--subgraph", "research").is_refusal(2, *calls)


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--threads", "--history"],
        ["--thread-id", "t", "--since", "1h"],
        ["--threads", "--limit", "0"],
        ["--threads", "--since", "soon"],
    ],
)
def test_wrong_calls(arguments):
    assert checkpoint(*arguments).is_refusal(2)


@pytest.mark.parametrize("kind", ["postgres", "sqlite"])
def test_a_failure_that_a_later_turn_covered_up_is_found(database, tmp_path, kind):
    saver = database.saver() if kind == "postgres" else SqliteSaver(sqlite3.connect("x.db", check_same_thread=False))
    db = ["--db", database.url if kind == "postgres" else "x.db"]
    graph = one_node(saver, lambda state: {"log": [1 / state["log"][-1]]})
    with pytest.raises(ZeroDivisionError):
        graph.invoke({"log": [0]}, thread("covered"))
    for name in ("covered", "healthy"):
        graph.invoke({"log": [4]}, thread(name))
    found = checkpoint(*db, "--threads", "--with-errors", "--key", "log", "--check")
    assert found.line("  'covered'").endswith("finished after step 3 [1 earlier failure]  -> [0, 4, 0.25]")
    assert (found.code, found.line("threads:")) == (1, "threads: 1 of 2, newest first")
    assert "n: ZeroDivisionError" in checkpoint(*db, "--thread-id", "covered").line("failed steps before these: 1,")
    assert "failed steps before these: none" in checkpoint(*db, "--thread-id", "healthy").lines


def test_a_failed_send_shows_its_own_input(dump):
    shown = look(dump, "send_failed")
    assert shown.line("errors:").endswith("RuntimeError('worker 2 failed') (on the Send of {'i': 2, 'bad': True})")
    assert [line.count("worker finished") for line in shown.lines if line.startswith("pending")] == [2, 0, 0]
