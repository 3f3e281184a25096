"""Rows written by several LangGraph releases, against what each release itself said of them."""

import functools
import json
import sys

import pytest

from support import AES_KEY, DUMPS, checkpoint, expected_of, make_environment, run, script_of

NAMES = sorted(path.name.removesuffix(".sql.gz") for path in DUMPS.glob("*.sql.gz"))
KEY = {"LANGGRAPH_AES_KEY": AES_KEY}
STATUSES = {
    **dict.fromkeys(("plain", "resumed", "subgraph", "send", "join"), "finished"),
    **dict.fromkeys(("failed", "send_failed"), "failed"),
    **dict.fromkeys(("interrupted", "sub_interrupted"), "interrupted"),
}


@pytest.fixture(scope="module")
def restored(new_database):
    return functools.cache(lambda name: new_database().restore(name))


def assert_agrees(shown, history):
    assert [block["id"] for block in shown] == [state["checkpoint_id"] for state in history]
    for block, state in zip(shown, history, strict=True):
        assert (block["step"], block["source"]) == (state["step"], state["source"])
        assert sorted(block["next"]) == sorted(state["next"])
        assert block["message_count"] == state["message_count"]
        assert block["values"].get("notes", []) == state["notes"]
        # The runtime reports a reducer key that nobody wrote as an empty list. The store has no such key.
        unwritten = {"notes"} if not state["notes"] else set()
        unwritten |= {"messages"} if not state["message_count"] else set()
        assert set(state["keys"]) - unwritten <= set(block["keys"]) <= set(state["keys"])
        failed = [task for task in state["tasks"] if task["error"]]
        assert [error["node"] for error in block["errors"]] == [task["name"] for task in failed]
        assert all(task["error"] in error["error"] for task, error in zip(failed, block["errors"], strict=True))
        asked = [(task["name"], value) for task in state["tasks"] for value in task["interrupts"]]
        assert [(it["node"], it["value"]) for it in block["interrupts"] + block["answered_interrupts"]] == asked


def reports(calls, python=sys.executable):
    """Many calls of `main(argv)` in one process, which imports LangGraph once."""
    driver = "import json, runpy, sys; [runpy.run_path(sys.argv[1])['main'](argv) for argv in json.load(sys.stdin)]"
    done = run([python, "-c", driver, script_of("checkpoint")], stdin=json.dumps(calls), env=KEY)
    assert done.err == ""
    return json.loads("[" + done.out.replace("\n}\n{", "},{") + "]")


def read_all(database, name, **options):
    truth = expected_of(name)
    places = [(thread_id, namespace) for thread_id in truth for namespace in truth[thread_id]]
    calls = [
        ["--db", database.url, "--thread-id", id_, "--subgraph", ns, "--limit=99", "--raw-json"] for id_, ns in places
    ]
    for (thread_id, namespace), report in zip(places, reports(calls, **options), strict=True):
        expected = truth[thread_id][namespace]
        assert_agrees(report["checkpoints"], expected["history"])
        live = [value for task in expected["get_state"]["tasks"] for value in task["interrupts"]]
        assert [it["value"] for block in report["checkpoints"] for it in block["interrupts"]] == live
        if not namespace:
            assert {call["namespace"] for call in report["subgraphs"]} == set(truth[thread_id]) - {""}
    return report


@pytest.mark.parametrize("name", NAMES)
def test_every_checkpoint_agrees_with_its_writer(restored, name):
    before = restored(name).contents()
    report = read_all(restored(name), name)
    assert report["reader"].endswith("PostgresSaver")
    assert report["decoder"].startswith("langgraph.checkpoint.serde.")
    assert restored(name).contents() == before


@pytest.mark.parametrize("name", [name for name in NAMES if "encrypted" not in name])
def test_and_so_does_the_best_effort_decoder(restored, name, tmp_path):
    python = make_environment(tmp_path / "bare", ["psycopg", "typing_extensions", "msgpack"])
    assert read_all(restored(name), name, python=python)["decoder"].startswith("best-effort")


@pytest.mark.parametrize("name", NAMES)
def test_statuses(restored, name):
    report = checkpoint("--db", restored(name).url, "--threads", "--json", env=KEY).data
    assert {row["thread_id"]: row["status"] for row in report["threads"]} == STATUSES


@pytest.mark.parametrize("name", [name for name in NAMES if "shallow" not in name])
@pytest.mark.parametrize("thread_id", ["plain", "send", "join"])
def test_history_names_the_nodes_that_ran(restored, name, thread_id):
    history = checkpoint("--db", restored(name).url, "--thread-id", thread_id, "--history", "--json", env=KEY).data
    states = expected_of(name)[thread_id][""]["history"]
    ran = [sorted(before["next"]) for before in states[1:]] + [[]]
    assert [sorted(line["nodes"]) for line in history["history"]] == ran
    by_step = {line["step"]: line["changed"] for line in history["history"]}
    assert (by_step[-1], by_step[0], by_step[1]) == ([], ["messages", "mode"], ["profile", "route", "turn"])


@pytest.mark.parametrize("name", [name for name in NAMES if "shallow" not in name])
def test_authors_of_keys(restored, name):
    block = checkpoint("--db", restored(name).url, "--thread-id", "send", "--json", env=KEY).data["checkpoints"][0]
    assert {field["key"]: (field["written_by"], field["written_at_step"]) for field in block["fields"]} == {
        **dict.fromkeys(("messages", "mode"), (["input"], 0)),
        **dict.fromkeys(("profile", "route", "turn"), (["parse"], 1)),
        "notes": (["worker"], 2),
    }


@pytest.mark.parametrize(
    ("key", "reason"), [({}, "LANGGRAPH_AES_KEY"), ({"LANGGRAPH_AES_KEY": "x" * 16}, "key is wrong")]
)
def test_encrypted_without_the_key_is_still_a_summary(restored, key, reason):
    url = restored("py1_3_encrypted").url
    shown = checkpoint("--db", url, "--thread-id", "failed", "--limit", 1, env=key)
    assert shown.line("status:").startswith("status: failed")
    assert shown.line("next:") == "next: audit, tools"
    assert shown.line("messages:") == "messages: unknown (unanswered tool calls: unknown)"
    assert reason in shown.line("  messages (")
    assert shown.line("  mode (").endswith("'fail'")
    listed = checkpoint("--db", url, "--threads", "--json", env=key).data
    assert {row["thread_id"]: row["status"] for row in listed["threads"]} == STATUSES


def test_tables_older_than_the_library_are_read_and_not_migrated(database):
    database.restore("py0_6").sql("ALTER TABLE checkpoint_writes DROP COLUMN task_path")
    assert "were not migrated" in read_all(database, "py0_6")["reader"]


def test_the_summary_of_a_failed_thread(restored):
    shown = checkpoint("--db", restored("py1_3").url, "--thread-id", "failed", "--expect", "turn,approved")
    start = shown.lines.index(shown.line("--- checkpoint @"))
    assert shown.lines[start : start + 10] == [
        "--- checkpoint @ 2026-12-25T04:01:09+00:00 ---",
        "keys present: ['messages', 'mode', 'profile', 'route', 'turn']",
        "current step: 2 (agent)",
        "  ✓ turn",
        "  ✗ approved",
        "next: audit, tools",
        "errors: tools: ValueError('lookup backend is down')",
        "interrupts: none",
        "messages: 2 (unanswered tool calls: lookup [call_1] in messages[1])",
        "pending writes: not applied to the values here: audit finished and wrote notes = ['audited']",
    ]
    ((size,),) = restored("py1_3").sql(
        "SELECT length(blob) FROM checkpoint_blobs WHERE (thread_id, channel) = ('failed', 'route')"
    )
    assert (
        shown.line("  route")
        == f"  route ({size} B, by parse at step 1): fixture_models.Route(target='fail', score=0.9)"
    )
    assert shown.out.count("--- checkpoint @") == 3


def test_the_start_of_several_ids_is_called_that(restored):
    shown = checkpoint("--db", restored("py1_3").url, "--thread-id", "sen")
    assert shown.code == 0 and "'send', 'send_failed'" in shown.line("warning: several ids")


def test_an_error_of_an_older_release_stays_after_a_newer_one_wrote_beside_it(database):
    database.restore("py0_2").saver()
    database.sql(
        "INSERT INTO checkpoint_writes SELECT thread_id, checkpoint_ns, checkpoint_id, 'newer', 0, 'notes', "
        "'null', '', '~__pregel_pull, tools' FROM checkpoint_writes "
        "WHERE thread_id = 'failed' AND channel = '__error__'"
    )
    assert "lookup backend is down" in checkpoint("--db", database.url, "--thread-id", "failed").line("errors:")
