"""What Pydantic AI stores when something goes wrong, provoked in the runtime itself."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from _shared.analysis.failures import failures_of
from _shared.events.runtimes.frameworks import PYDANTIC_AI
from agreement import assert_skills_agree
from promises import assert_keeps_its_promises, changed, reading
from provoked import event_rows, outline, provoke, tokens, unprovoked
from support import call, threads

pytestmark = pytest.mark.xdist_group("pydantic_ai")

STORE = "chats"
# For each thread: what happened in it, and the input tokens of its scripted models.
THREADS = {
    "call_limit": ("user | reply | look unanswered | look unanswered | error | = failed", 100),
    "capability_part": ("user | reply | tell ok | system (from_runtime) | reply | = finished", 200),
    "denied": ("user | reply | refund declined | reply | = finished", 200),
    "denied_in_other_words": ("user | reply | refund declined | reply | = finished", 200),
    "enqueued": ("user | reply | remind ok | system (from_runtime) | reply | = finished", 200),
    "fallback": ("user | error (recovered) | reply (recovered, rejected) | reply | = finished", 5100),
    "field_is_still_missing": ("user | reply (rejected) | system (from_runtime) | reply | error | = failed", 200),
    "inner_agent_is_cancelled": ("user | reply | ask error | reply | = finished", 200),
    "last_retry_passes": ("user | reply (recovered, rejected) | system (from_runtime) | reply | = finished", 200),
    "output_before_a_deferred_call": (
        "user | reply | final_result ok | final_result ok | defer error | = finished",
        100,
    ),
    "output_ends_early": (
        "user | reply | final_result ok | final_result withdrawn | look error (never_ran) | = finished",
        100,
    ),
    "output_loses_to_a_retry": (
        "user | reply | final_result withdrawn | again error | reply | final_result ok | = finished",
        200,
    ),
    "output_tool": ("user | reply | final_result ok | user | reply | final_result ok | = finished", 200),
    "output_tool_is_never_called": ("user | reply (rejected) | system (from_runtime) | reply | error | = failed", 200),
    "output_tool_retries_used_up": (
        "user | reply | final_result error (never_ran) | reply | final_result error (raised) | error | = failed",
        200,
    ),
    "provider_is_down": ("user | stopped | = no recorded outcome", 0),
    "reply_is_incomplete": ("user | reply (aborted) | = finished", 100),
    "request_limit": ("user | reply | look ok | reply | look ok | stopped | = no recorded outcome", 200),
    "retries_used_up": (
        "user | reply (rejected) | system (from_runtime) | reply (rejected) | system (from_runtime) | "
        "reply (rejected) | system (from_runtime) | reply | error | = failed",
        400,
    ),
    "second_outputs_fail": ("user | reply | good ok | good error | bad error | = finished", 100),
    "stream_cancelled": ("user | reply (aborted) | error | = failed", 50),
    "text_content": ("user | reply | = finished", 100),
    "token_limit": ("user | reply (aborted) | look unanswered | error | = failed", 100),
    "tool_content": ("user | reply | attach ok | system (from_runtime) | reply | = finished", 200),
    "tool_faults": (
        "user | reply | count error (never_ran) | again error | fail error | missing error (never_ran) | reply | "
        "= finished",
        200,
    ),
    "tool_raises": ("user | reply | crash unanswered | error | = failed", 100),
    "tool_raises_and_the_user_goes_on": ("user | reply | crash error | error | user | reply | = finished", 200),
    "tool_retries_used_up": ("user | reply | again error | reply | again error (raised) | error | = failed", 200),
    # It ended well, which leaves no mark. So it is not counted as stopped.
    "tool_submits_the_output": ("user | reply | submit ok | = no recorded outcome", 100),
    "tool_times_out": ("user | reply | hang error | reply | = finished", 200),
    "unknown_tool_retries_used_up": (
        "user | reply | missing error (never_ran) | reply | missing error (raised) | error | = failed",
        200,
    ),
    "validator_never_passes_and_the_user_goes_on": (
        "user | reply (rejected) | system (from_runtime) | reply | error | user | reply | = finished",
        300,
    ),
    "validator_passes_later": ("user | reply (recovered, rejected) | system (from_runtime) | reply | = finished", 200),
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pydantic_ai")
    return folder, provoke("pydantic_ai", folder, "pydantic-ai-slim==2.84.0")


@pytest.fixture(scope="module")
def found(written):
    return threads("--backend", written[0], "--db", written[0] / STORE)


@pytest.mark.parametrize("name", THREADS)
def test_a_thread_is_read_as_it_happened(name, found):
    assert (outline(found[name]), tokens(found[name])) == THREADS[name]


def test_each_row_is_provoked(found):
    assert unprovoked(PYDANTIC_AI, found) == []


def test_its_own_decoder_reads_the_same(written):
    folder, python = written
    assert event_rows(folder / STORE, "--python", python) == event_rows(folder / STORE)


def test_the_skills_and_an_export_agree(written):
    assert_skills_agree("--db", written[0] / STORE)


def test_nothing_that_it_wrote_is_a_doubt(found):
    assert [thread.id for thread in found.values() if thread.doubts] == []


def test_retries_that_are_used_up_are_counted_and_fail_the_run(written):
    report = call("failures", "--file", written[0] / "chats/retries_used_up.json")
    assert "the retries were used up: 3 replies failed validation" in report.out


@pytest.mark.parametrize(("name", "recovered"), [("last_retry_passes", True), ("retries_used_up", False)])
def test_a_rejected_reply_is_recovered_from_if_a_later_one_passes(name, recovered, found):
    assert failures_of(found[name])[0].is_recovered is recovered


def test_a_last_retry_that_may_have_failed_is_named(written):
    report = call("failures", "--file", written[0] / "chats/validator_passes_later.json")
    assert "does not store whether the reply to a last retry passed" in report.out


def test_failed_attempts_keep_their_models_and_their_error(found):
    _, error, rejected, answer = found["fallback"].events
    assert error.text.startswith("ModelHTTPError: status_code: 503")
    assert [(reply.name, reply.usage.input) for reply in (rejected, answer)] == [("b", 5000), ("m", 100)]


def test_a_text_in_a_wrapper_is_the_users(found):
    assert found["text_content"].events[0].text == "Go."


@pytest.mark.parametrize(("flag", "name"), [("--file", "saved.jsonl"), ("--db", "saved.db")])
def test_saved_conversations_have_their_inner_agents_tokens_once(flag, name, written):
    saved = threads(flag, written[0] / name)
    assert {name: (thread.status, tokens(thread)) for name, thread in saved.items()} == {
        "delegates": ("finished", 3 * 100 + 900),
        "paused": ("interrupted", 100),
    }


@pytest.mark.parametrize(("flag", "name"), [("--file", "store.jsonl"), ("--db", "store.db")])
def test_a_stores_branches_are_kept_apart_and_a_fork_is_counted_once(flag, name, written):
    stored = threads(flag, written[0] / name)
    said = {name: [(event.text, bool(event.branch)) for event in thread.events] for name, thread in stored.items()}
    assert said == {
        "branched": [
            ("First.", False),
            ("One.", False),
            ("Second.", True),
            ("Draft.", True),
            ("Second, again.", False),
            ("Two.", False),
        ],
        "forked": [("Third.", False), ("Three.", False)],
    }


def test_a_forks_version_changes_when_its_conversation_is_deleted(written):
    shutil.copy(written[0] / "store.db", ".")
    before = assert_keeps_its_promises(db="store.db")
    with contextlib.closing(sqlite3.connect("store.db")) as database, database:
        database.execute("DELETE FROM conversations WHERE id = 'branched'")
    after = reading(db="store.db")
    assert changed(before.versions, after.versions) == changed(before.threads, after.threads) == {"branched", "forked"}


def test_a_stores_fields_may_have_a_column_each(written):
    lines = [json.loads(line) for line in (written[0] / "store.jsonl").read_text().splitlines()]
    with contextlib.closing(sqlite3.connect("store.db")) as database, database:
        database.execute("CREATE TABLE entries (id TEXT, entry TEXT)")
        database.execute("CREATE TABLE heads (conversation_id TEXT, head_id TEXT, branches TEXT)")
        for line in lines:
            if "message" in line:
                database.execute("INSERT INTO entries VALUES (?, ?)", (line["id"], json.dumps(line)))
            elif line["conversation_id"] == "branched":
                row = "branched", line["head_id"], json.dumps(line["branches"])
                database.execute("INSERT INTO heads VALUES (?, ?, ?)", row)
    assert tokens(threads("--db", "store.db")["branched"]) == 300


def test_an_entry_that_is_missing_is_a_doubt(written):
    lines = (written[0] / "store.jsonl").read_text().splitlines()
    Path("store.jsonl").write_text("\n".join(lines[1:]))
    assert call("failures", "--file", "store.jsonl", "--check").code == 3


def history(*parts):
    """Each part in a message of its own. A text is the model's."""
    messages = []
    for given in ({"part_kind": "user-prompt", "content": "Go."}, *parts):
        part = {"part_kind": "text", "content": given} if isinstance(given, str) else given
        kind = "response" if part["part_kind"] in ("text", "tool-call") else "request"
        messages.append({"kind": kind, "parts": [part]})
    Path("chat.json").write_text(json.dumps(messages))


def test_a_refusal_that_stands_before_its_call_is_declined():
    asked = {"part_kind": "tool-call", "tool_name": "refund", "tool_call_id": "c"}
    history({**asked, "part_kind": "tool-return", "content": "No.", "outcome": "denied"}, asked, "Sorry.")
    assert outline(threads("--file", "chat.json")["chat"]) == "user | reply | refund declined | reply | = finished"


@pytest.mark.parametrize(("last", "status"), [("Still three.", "failed"), ('{"count": 3}', "finished")])
def test_the_retry_prompt_of_older_releases(last, status):
    errors = [{"type": "json_invalid", "loc": [], "msg": "Invalid JSON", "input": "Three."}]
    history("Three.", {"part_kind": "retry-prompt", "content": errors, "tool_name": None}, last)
    thread = threads("--file", "chat.json")["chat"]
    assert thread.events[1].bad_stop == "rejected"
    assert thread.status == status


@pytest.mark.parametrize(
    ("old", "new", "what"),
    [
        ('"part_kind": "text"', '"part_kind": "hologram"', "kinds of part"),
        ('"part_kind": "user-prompt"', '"part_kind": "hologram"', "kinds of part"),
        ('"state": "complete"', '"state": "hologram"', "states"),
        ('"outcome": "success"', '"outcome": "hologram"', "outcomes"),
    ],
)
def test_what_is_not_known_is_a_doubt(old, new, what, written):
    stored = json.dumps(json.loads((written[0] / "chats/tool_content.json").read_text()))
    Path("chat.json").write_text(stored.replace(old, new))
    assert f"{what} that are not known" in call("failures", "--file", "chat.json").out
    assert call("tool-calls", "--file", "chat.json", "--json").data["skipped"][0].endswith("hologram)")
