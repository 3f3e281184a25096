"""What each runtime really stored, against what its scripted model counted."""

import contextlib
import json
import re
import sqlite3
import subprocess
from pathlib import Path

import psycopg
import pytest

from support import call, events, snapshot, write_files
from truths import assert_agrees

# With the threads whose failure leaves no trace there.
STORES = {
    **{f"openai-agents-{kind}": ["unknown-1"] for kind in ("sqlite", "advanced", "postgres")},
    **{f"adk-v0-{kind}": ["unknown-1", "raises-1"] for kind in ("sqlite", "postgres")},
    **dict.fromkeys(("adk-v1-sqlite", "adk-v1-postgres", "adk-web", "pydantic-ai-files"), ()),
    **{f"pydantic-ai-{kind}": ["raises-1"] for kind in ("sqlite", "postgres")},
    **{f"agno{version}-{kind}": () for version in "23" for kind in ("sqlite", "postgres")},
    **dict.fromkeys(("strands-files", "strands-snapshots", "langgraph-dev"), ()),
    **dict.fromkeys(("langchain-history-sqlite", "langchain-history-postgres"), None),
}


@pytest.mark.parametrize("name", STORES)
def test_with_no_settings_and_nothing_changed(name, store, database, tmp_path):
    store(name)
    if name == "langgraph-dev":
        subprocess.run(["tar", "xf", "langgraph_api.tar.gz"], check=True)
    if Path("dump.sql").exists():
        with psycopg.connect(database.owner_url, autocommit=True) as session:
            session.execute(re.sub(r"(?m)^\\.*", "", Path("dump.sql").read_text()).encode())
        write_files(tmp_path, {".env": f"DATABASE_URL={database.url}"})
    before = snapshot(tmp_path), database.contents()
    truth = json.loads(Path("truth.json").read_text())["threads"]
    failed = [thread_id for thread_id, it in truth.items() if it["outcome"] == "failed"]
    assert_agrees(untold=failed if STORES[name] is None else STORES[name])
    since = "--since", "2020-01-01", "--json"
    assert call("search", "--find", "zürich", "--json").data["total"] == 1
    assert sum(
        it["count"] for it in call("failures", "--json").data["groups"] if it["tool"] and it["kind"] != "stopped"
    ) == sum(it["failed_calls"] for it in truth.values())
    unknown = [it["tool"] for it in call("tool-calls", "--no-graph", *since).data["unknown"]]
    assert unknown == [
        "cancel_order" for it in truth.values() if "cancel_order" in it["tool_calls"] and it["failed_calls"]
    ]
    assert [call(topic, *since).code for topic in ("latency", "claims", "monitor")] == [0, 0, 0]
    assert (snapshot(tmp_path), database.contents()) == before


def test_a_sessions_state_approval_and_error(store):
    store("adk-v1-sqlite")
    waiting = call("checkpoint", "--thread-id", "approval")
    assert waiting.line("keys present:") == "keys present: ['app:region', 'last_order', 'messages', 'user:tier']"
    assert "refund" in waiting.line("interrupts:") and "A-5457" in waiting.line("interrupts:")
    assert "RuntimeError: card gateway is down" in call("checkpoint", "--thread-id", "raises-1").line("errors:")
    assert "has no google-adk" in waiting.line("decoder:")
    for topic in ("state", "thread-context", "pipeline", "resume"):
        assert call(topic, "--thread-id", "raises-1").is_refusal(2)
    assert call("search", "--meta", "user_id=user-0", "--json").data["total"] == 3


@pytest.mark.parametrize(
    ("name", "files", "calls"),
    [
        ("pydantic-ai-files", "chats", 19),
        ("strands-files", "sessions", 19),
        ("openai-agents-sqlite", "run_state.approval-1.json", 2),
    ],
)
def test_as_files(name, files, calls, store):
    store(name)
    data = call("tool-calls", "--file", files, "--json").data
    assert (data["calls"], data["skipped"]) == (calls, [])
    assert call("transcript", "--file", files, "--thread-id", "approval-1", "--json").data["status"] == "interrupted"


def test_rows_with_no_time_take_their_messages(store, tmp_path):
    store("pydantic-ai-files")
    stored = next(Path("chats").glob("*.json")).read_text()
    with sqlite3.connect("chat.db") as connection:
        connection.execute("CREATE TABLE messages (id INTEGER PRIMARY KEY, message_list TEXT)")
        connection.execute("INSERT INTO messages VALUES (1, ?)", [stored])
    connection.close()
    (listed,) = call("checkpoint", "--db", "chat.db", "--threads", "--json").data["threads"]
    assert listed["time"][:16] == json.loads(stored)[-1]["timestamp"][:16]
    assert call("checkpoint", "--db", "chat.db", "--threads", "--since", "1s", "--json").data["threads"] == []


def changed(statement, *values):
    (path,) = Path().glob("**/*.db")
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        assert connection.execute(statement, values).rowcount


def input_tokens():
    return call("tokens", "--since", "2020-01-01", "--json").data["tokens"]["input"]


def test_an_adk_reply_with_no_content_still_costs(store):
    store("adk-v1-sqlite")
    before, usage = input_tokens(), {"prompt_token_count": 2300}
    event = json.dumps({"author": "shop", "error_code": "MAX_TOKENS", "usage_metadata": usage})
    columns = "app_name, user_id, session_id, invocation_id, timestamp"
    changed(f"INSERT INTO events (id, {columns}, event_data) SELECT 'new', {columns}, ? FROM events LIMIT 1", event)
    assert input_tokens() == before + 2300 and "cut off" in call("failures").out


@pytest.mark.parametrize(("provider", "more"), [("Anthropic", 1), ("OpenAI", 0)])
def test_agno_keeps_its_providers_way_of_counting_the_cache(provider, more, store):
    store("agno3-sqlite")
    before = input_tokens()
    reply = {"role": "assistant", "content": "Hi", "metrics": {"input_tokens": 100, "cache_read_tokens": 23}}
    run = json.dumps({"run_id": "new", "model_provider": provider, "messages": [reply]})
    changed("INSERT INTO agno_sessions (session_id, session_type, created_at) VALUES ('new', 'agent', 1790000000)")
    columns = "run_id, session_id, run_type, run_index, created_at, run_data"
    changed(f"INSERT INTO agno_runs ({columns}) VALUES ('new', 'new', 'agent', 0, 1790000000, ?)", run)
    assert input_tokens() == before + 100 + 23 * more


def test_n8ns_flat_messages_and_a_choice_between_stores(database):
    asked = {"type": "ai", "content": "", "tool_calls": [{"id": "1", "name": "look", "args": {}}]}
    messages = [{"type": "human", "content": "Go."}, asked, {"type": "tool", "content": "found", "tool_call_id": "1"}]
    for table in ("n8n_chat_histories", "other_histories"):
        database.sql(f"CREATE TABLE {table} (id serial, session_id varchar(255), message jsonb)")
        for message in messages:
            database.sql(f"INSERT INTO {table} (session_id, message) VALUES ('s', %s)", [json.dumps(message)])
    assert call("loops", "--db", database.url).is_refusal(2, "several stores", "n8n")
    shown = call("transcript", "--db", database.url, "--schema", "n8n_chat_histories", "--thread-id", "s")
    assert "look({}) -> ok 'found'" in shown.out


def test_rows_that_cannot_be_read_are_said_to_be_lost(store):
    store("openai-agents-sqlite")
    with sqlite3.connect("conversations.db") as connection:
        connection.execute("UPDATE agent_messages SET message_data = '{\"__enc__\": 1}' WHERE session_id = 'loop-1'")
    connection.close()
    checked = call("loops", "--since", "2020-01-01", "--check")
    assert checked.code == 3 and "encrypted items" in checked.out


def test_a_pickle_that_names_anything_else_is_refused(tmp_path):
    write_files(tmp_path, {".langgraph_api/.langgraph_checkpoint.1.pckl": "cos\nmkdir\n(S'made'\ntR."})
    assert call("checkpoint", "--threads").is_refusal(3, "os.mkdir") and not Path("made").exists()


def test_a_turns_sum_of_tokens_is_no_context(store):
    store("openai-agents-advanced")
    assert call("tokens", "--since", "2020-01-01", "--json").data["jumps"] == []
    assert {event.lane for event in events("--since", "2020-01-01")} == {""}


def test_adks_invocations_are_runs(store):
    store("adk-v1-sqlite")
    with contextlib.closing(sqlite3.connect("my_agent_data.db")) as database:
        stored = {run_id for (run_id,) in database.execute("SELECT invocation_id FROM events")}
    assert {event.run_id for event in events("--since", "2020-01-01")} == stored
