"""Each fixed text and flag of the OpenAI Agents SDK, and each way in which its runs end, as it stores them itself."""

import contextlib
import shutil
import sqlite3

import pytest

from _shared.analysis.failures import failures_of
from _shared.events.runtimes.frameworks import OPENAI_AGENTS
from _shared.events.runtimes.table import prompt_row, result_row
from agreement import assert_skills_agree
from installed import python_of, run_program, uses
from promises import assert_keeps_its_promises
from support import call, threads

pytestmark = uses("openai_agents")
STOPPED = "no recorded outcome"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    run_program(python_of("openai_agents", tmp_path_factory), "openai_cases.py", cwd=folder)
    return folder / "chats.db"


@pytest.fixture(scope="module")
def cases(store):
    return threads("--db", store)


def test_each_session_is_the_same_whichever_others_are_read(store):
    assert_keeps_its_promises(db=str(store))


@pytest.mark.parametrize("row", OPENAI_AGENTS, ids=lambda row: row.name)
def test_each_row_is_provoked(row, cases):
    assert row in [result_row(event.result) or prompt_row(event.text or "") for event in cases[row.name].events]


@pytest.mark.parametrize(
    ("name", "status", "outcomes", "failures"),
    [
        ("default_tool_error_function", "finished", ["error"], ["tool"]),
        ("timeout", "finished", ["error"], ["tool"]),
        ("rejected", "finished", ["declined"], []),
        ("tool_not_found_behavior", "finished", ["error"], ["tool"]),
        ("second handoff", "finished", ["ok", "error"], ["tool"]),
        ("output guardrail", "failed", ["unknown"], ["error"]),
        ("shell rejected", "finished", ["declined"], []),
        ("results filtered", "finished", ["unknown", "unknown"], []),
        ("cut off", "finished", [], ["reply"]),
        ("refusal", STOPPED, [], ["stopped"]),
        ("handled", "failed", ["ok"], ["error"]),
        ("hosted approval", "interrupted", [], []),
        ("hosted call", "finished", ["ok"], []),
        ("stopped earlier", "finished", [], ["stopped"]),
        ("two messages", "finished", [], []),
        ("stopped after a handoff", STOPPED, ["ok"], ["stopped"]),
        ("max_turns", STOPPED, ["ok"] * 3, ["stopped"]),
        ("ends at a tool", STOPPED, ["ok"], []),
        ("ends at a tool, with usage", "finished", ["ok"], []),
        ("raised, with usage", STOPPED, ["ok"], ["stopped"]),
        ("compacted", "finished", [], []),
        ("compacted earlier", "finished", [], []),
        ("compacted in a reply", "finished", [], []),
    ],
)
def test_texts_flags_and_endings(name, status, outcomes, failures, cases):
    thread = cases[name]
    assert thread.status == status
    assert [made.outcome for made in thread.tool_calls] == outcomes
    assert [failure.kind for failure in failures_of(thread)] == failures


def test_a_tool_that_is_not_found_is_unknown(cases):
    assert cases["tool_not_found_behavior"].tool_calls[0].refusal.name == "cancel"


def test_a_dropped_handoff_never_ran(cases):
    assert cases["second handoff"].tool_calls[1].notes == ("never_ran",)


def test_a_handoffs_summary_is_nobodys_words(cases):
    assert [event.kind for event in cases["nest_handoff_history"].events] == ["summary", "user", "assistant"]


def test_failures_says_that_some_ends_cannot_be_told(store):
    assert "some runs end at a tool's result" in call("failures", "--db", store).out


def test_the_monitor_counts_the_threads_that_failures_calls_stopped(store):
    shutil.copy(store, "chats.db")
    with contextlib.closing(sqlite3.connect("chats.db")) as database, database:
        database.execute("DELETE FROM agent_messages WHERE session_id LIKE 'compacted%'")  # a doubt stops the check
        (age,) = database.execute("SELECT julianday() - julianday(max(created_at)) FROM agent_messages").fetchone()
        for table in ("agent_messages", "turn_usage"):  # the newest row becomes half an hour old
            database.execute(f"UPDATE {table} SET created_at = datetime(created_at, ?, '-30 minutes')", [f"{age} days"])
    line = call("monitor", "--db", "chats.db").line("stalled threads:")
    assert "(4 in 1h00m stopped midway" in line
    assert "perhaps by design: 1" in line


def test_handoffs_back_and_forth_are_a_cycle(store):
    found = call("loops", "--db", store, "--json").data["loops"]
    assert {(loop["run"], *sorted(loop["cycle"])) for loop in found} == {
        ("back and forth", "transfer_to_a", "transfer_to_b")
    }


def test_only_what_a_compaction_removed_is_a_doubt(cases):
    assert [thread.id for thread in cases.values() if thread.doubts] == ["compacted", "compacted earlier"]


def test_the_skills_agree(store):
    assert_skills_agree("--db", store, has_checkpoints=True)


def test_an_unknown_item_is_a_doubt_and_no_stop(store):
    shutil.copy(store, "chats.db")
    with contextlib.closing(sqlite3.connect("chats.db")) as database, database:
        database.execute(
            """INSERT INTO agent_messages (session_id, message_data) VALUES ('refusal', '{"type": "hologram"}')"""
        )
    thread = threads("--db", "chats.db")["refusal"]
    assert [doubt.reason for doubt in thread.doubts] == ["items of the unknown type 'hologram'"]
    assert failures_of(thread) == []
