"""What Agno stores when something goes wrong, provoked in the runtime itself."""

import contextlib
import json
import shutil
import sqlite3

import pytest

from _shared.events.runtimes.frameworks import AGNO
from agreement import assert_skills_agree
from promises import assert_keeps_its_promises, changed, reading
from provoked import event_rows, outline, provoke, tokens, unprovoked
from support import call, threads

pytestmark = pytest.mark.xdist_group("agno")

STORE = "agno.db"
# For each thread: what happened in it, and the input tokens of its scripted models.
THREADS = {
    "broadcast": (
        "system | user | reply | delegate_task_to_members ok | ann: system (from_runtime) | ann: reply | "
        "bob: system (from_runtime) | bob: reply | reply | = finished",
        400,
    ),
    "call_limit": ("user | reply | look ok | look error (never_ran) | reply | = finished", 200),
    "cancelled": ("user | reply | cancel ok | reply | error | = failed", 200),
    "compacted": ("user | reply | user | reply | summary | user | reply (turn_tokens) | reply | = finished", 5300),
    "continued": ("user | reply | look ok | reply | user | reply | = finished", 300),
    "delegation": (
        "system | user | reply | delegate_task_to_member error (never_ran) | delegate_task_to_member ok | "
        "delegate_task_to_member ok | ann: system (from_runtime) | ann: reply | ann: look ok | ann: reply | "
        "bob: system (from_runtime) | bob: reply | reply | = finished",
        500,
    ),
    "fallback": ("user | reply | = finished", 100),
    "forked": ("user | reply | look ok | reply | = finished", 200),
    "hook_replaces_the_reply": ("user | reply (replaced) | reply (not_a_model_call, replacement) | = finished", 100),
    "input_guardrail": ("user | error | = failed", 0),
    "introduction_and_examples": ("reply (not_a_model_call) | user | reply | = finished", 100),
    "killed": ("user | reply | look ok | stopped | = no recorded outcome", 100),
    "knowledge_is_down": ("user | reply | search_knowledge_base error | reply | = finished", 200),
    "media": ("user | reply | draw ok | system (from_runtime) | reply | = finished", 200),
    "member_answers_directly": (
        "system | user | reply | delegate_task_to_member ok | ann: system (from_runtime) | ann: reply | = finished",
        200,
    ),
    "member_fails": (
        "system | user | reply | delegate_task_to_member error (raised) | ann: system (from_runtime) | "
        "ann: error (caught) | reply | = finished",
        200,
    ),
    "member_is_approved": (
        "system | user | reply | delegate_task_to_member ok | ann: system (from_runtime) | ann: reply | "
        "ann: refund ok | ann: reply | reply | = finished",
        400,
    ),
    "member_is_silent": (
        "system | user | reply | delegate_task_to_member error | ann: system (from_runtime) | ann: reply (empty) | "
        "reply | = finished",
        300,
    ),
    "member_pauses": (
        "system | user | reply | delegate_task_to_member unanswered | ann: system (from_runtime) | ann: reply | "
        "ann: refund unanswered | ann: interrupt | = interrupted",
        200,
    ),
    "offloaded": ("system | user | reply | dump ok (cut_short) | reply | = finished", 200),
    "other_models": ("user | reply (turn_tokens) | reply (turn_tokens) | reply | = finished", 32100),
    "output_guardrail": ("user | reply | error | = failed", 100),
    "provider_is_down": ("user | reply | look ok | error | = failed", 100),
    "regenerated": ("user | reply | look ok | reply (replaced) | reply (replacement) | = finished", 300),
    "rejected": ("user | reply | refund declined | reply | = finished", 200),
    "rejected_with_a_note": ("user | reply | refund declined | reply | = finished", 200),
    "stop_after_tool_call": ("user | reply | submit ok | user | reply | submit ok | = finished", 200),
    "tasks": (
        "system | user | reply | create_task ok | reply | execute_task error | reply | update_task_status error | "
        "reply | execute_tasks_parallel error (never_ran) | reply | execute_task error (never_ran) | reply | "
        "execute_task error (raised) | ann: system (from_runtime) | ann: error (caught) | reply | "
        "execute_task error (never_ran) | reply | system (from_runtime) | reply | mark_all_complete ok | reply | "
        "= finished",
        1000,
    ),
    "tool_asks_for_a_retry": (
        "user | reply | again error | system (from_runtime) | reply (not_a_model_call) | reply | = finished",
        200,
    ),
    "tool_faults": (
        "user | reply | missing error | look error (never_ran) | look error (never_ran) | crash error | reply | "
        "= finished",
        200,
    ),
    "tool_messages_are_not_stored": ("user | reply (turn_tokens) | look ok | crash error | reply | = finished", 200),
    "tool_stops_the_run": ("user | reply | halt error | = finished", 100),
    "workflow_agent_fails": ("user | ann: system (from_runtime) | ann: error | = failed", 0),
    "workflow_of_agents": (
        "user | ann: system (from_runtime) | ann: reply | ann: look ok | ann: reply | lead: system | "
        "lead: system (from_runtime) | lead: reply | lead: delegate_task_to_member ok | "
        "bob: system (from_runtime) | bob: reply | lead: reply | reply (not_a_model_call) | = finished",
        500,
    ),
    "workflow_pauses": ("user | interrupt | = interrupted", 0),
    "workflow_skips_a_step": ("user | error (caught) | ann: system (from_runtime) | ann: reply | = finished", 100),
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agno")
    return folder, provoke("agno", folder, "agno==3.1.10", "sqlalchemy[asyncio]==2.1.10", "aiosqlite==0.22.1")


@pytest.fixture(scope="module")
def found(written):
    return threads("--backend", written[0], "--db", written[0] / STORE)


@pytest.mark.parametrize("name", THREADS)
def test_a_thread_is_read_as_it_happened(name, found):
    assert (outline(found[name]), tokens(found[name])) == THREADS[name]


def test_each_row_is_provoked(found):
    assert unprovoked(AGNO, found) == []


def test_its_own_decoder_reads_the_same(written):
    folder, python = written
    assert event_rows(folder / STORE, "--python", python) == event_rows(folder / STORE)


def test_the_skills_and_an_export_agree(written):
    assert_skills_agree("--db", written[0] / STORE)


def test_nothing_that_it_wrote_is_a_doubt(found):
    assert [thread.id for thread in found.values() if thread.doubts] == []


@pytest.mark.parametrize(
    ("name", "texts"), [("regenerated", ["Draft.", "Sent."]), ("hook_replaces_the_reply", ["Go away.", "Sorry, no."])]
)
def test_a_replaced_reply_shows_the_draft_and_what_was_sent(name, texts, found):
    assert [event.text for event in found[name].events[-2:]] == texts


def test_each_model_has_its_own_tokens(found):
    spent = {event.name: event.usage.input for name in ("other_models", "fallback") for event in found[name].billed}
    assert spent == {"m": 100, "writer": 2000, "small": 30000, "spare": 100}


def test_a_member_is_inside_the_call_that_ran_it(found):
    events = found["delegation"].events
    inside = {event.agent: events[event.parent_seq - 1].arguments["member_id"] for event in events if event.parent_seq}
    assert inside == {"ann": "ann", "bob": "bob"}


def test_a_forked_session_has_only_what_it_added(found):
    (fork,) = (thread for name, thread in found.items() if name not in THREADS)
    assert [event.text for event in fork.events] == ["More.", "Two."]


def test_a_forks_version_changes_when_its_session_is_deleted(written):
    for path in written[0].glob(f"{STORE}*"):
        shutil.copy(path, ".")
    before = assert_keeps_its_promises(db=STORE)
    (fork,) = before.threads.keys() - THREADS.keys()
    with contextlib.closing(sqlite3.connect(STORE)) as database, database:
        database.execute("DELETE FROM agno_sessions WHERE session_id = 'forked'")
    after = reading(db=STORE)
    assert changed(before.versions, after.versions) == changed(before.threads, after.threads) == {"forked", fork}


def session_of(*messages, **run):
    """One run, in the table of Agno 2."""
    runs = [{"run_id": "r", "status": "COMPLETED", "messages": [{"role": "user", "content": "Go."}, *messages], **run}]
    with contextlib.closing(sqlite3.connect("agno.db")) as database, database:
        database.execute("CREATE TABLE s (session_id, session_type, session_data, runs, created_at, updated_at)")
        database.execute("INSERT INTO s VALUES ('s', 'agent', NULL, ?, 1700000000, NULL)", [json.dumps(runs)])
    return threads("--db", "agno.db")["s"]


@pytest.mark.parametrize(
    ("provider", "total", "given", "made"),
    [
        ("Google", 9000, 6000, 5000),
        ("xAI", 11000, 6000, 5000),
        ("OpenAI", 9000, 6000, 3000),
        ("AzureFoundry", 9000, 10000, 3000),
    ],
)
def test_each_providers_way_of_counting(provider, total, given, made):
    counts = {"input": 6000, "cache_read": 4000, "output": 3000, "reasoning": 2000, "total": total}
    metrics = {f"{part}_tokens": number for part, number in counts.items()}
    (reply,) = session_of({"role": "assistant", "content": "Hi", "metrics": metrics}, model_provider=provider).billed
    assert (reply.usage.input, reply.usage.output) == (given, made)


@pytest.mark.parametrize("answered", ["fc_1", "call_1"])
def test_a_call_of_the_responses_api_is_answered_by_either_id(answered):
    asked = {"id": "fc_1", "call_id": "call_1", "function": {"name": "look", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": answered, "tool_name": "look", "content": "found"}
    thread = session_of({"role": "assistant", "tool_calls": [asked]}, result, tools=[{"tool_call_id": answered}])
    assert outline(thread) == "user | reply | look ok | = finished"


def test_a_refusal_that_stands_before_its_call_is_declined():
    asked = {"id": "c", "function": {"name": "refund", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "c", "tool_name": "refund", "content": "No.", "tool_call_error": True}
    tools = [{"tool_call_id": "c", "confirmed": False}]
    thread = session_of(result, {"role": "assistant", "tool_calls": [asked]}, tools=tools)
    assert outline(thread) == "user | reply | refund declined | = finished"


def test_a_status_that_is_not_known_is_a_doubt():
    (doubt,) = session_of({"role": "assistant", "content": "Hi"}, status="EXPIRED").doubts
    assert doubt.reason == "statuses of runs that are not known"


def test_a_role_that_is_not_known_is_a_doubt_and_not_the_users():
    thread = session_of({"role": "critic", "content": "Too long."}, {"role": "assistant", "content": "Hi"})
    assert outline(thread) == "user | reply | = finished"
    assert call("failures", "--db", "agno.db", "--check").code == 3
