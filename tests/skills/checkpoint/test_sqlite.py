"""SQLite files in each state that they are found in. Not a byte changes, and no file appears."""

import shutil
import sqlite3

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from support import DUMPS, checkpoint, make_environment, snapshot, thread


@pytest.fixture
def live(tmp_path, monkeypatch):
    """An application that still has its file open, with a failed thread in it."""
    monkeypatch.syspath_prepend(DUMPS)
    from fixture_graph import build

    (tmp_path / "app").mkdir()
    connection = sqlite3.connect(tmp_path / "app/state #1.db", check_same_thread=False)
    with pytest.raises(ValueError, match="down"):
        build(SqliteSaver(connection)).invoke({"messages": [("user", "hi")], "mode": "fail"}, thread())
    yield connection
    connection.close()


def assert_read_untouched(folder, **options):
    before = snapshot(folder)
    db = ["--db", folder / "state #1.db"]
    report = checkpoint(*db, "--thread-id", "t", "--json", **options).data
    block = report["checkpoints"][0]
    assert (block["step"], block["message_count"], sorted(block["next"])) == (2, 2, ["audit", "tools"])
    assert [(it["node"], it["error"]) for it in block["errors"]] == [("tools", "ValueError('lookup backend is down')")]
    assert {field["key"]: field["written_by"] for field in block["fields"]}["route"] == ["parse"]
    assert checkpoint(*db, "--threads", "--json", **options).data["threads"][0]["status"] == "failed"
    assert snapshot(folder) == before
    return report


def test_while_the_application_has_it_open(live, tmp_path):
    assert assert_read_untouched(tmp_path / "app")["reader"] == "langgraph.checkpoint.sqlite.SqliteSaver"


def test_closed(live, tmp_path):
    live.close()
    assert_read_untouched(tmp_path / "app")


@pytest.mark.parametrize("left_behind", [(), ("*-shm",)])
def test_copied_or_crashed_with_its_log(live, tmp_path, left_behind):
    shutil.copytree(tmp_path / "app", tmp_path / "copy", ignore=shutil.ignore_patterns(*left_behind))
    assert_read_untouched(tmp_path / "copy")


def test_an_older_layout_is_not_migrated(live, tmp_path):
    live.executescript("ALTER TABLE writes DROP COLUMN task_path; PRAGMA journal_mode=DELETE")
    live.close()
    assert_read_untouched(tmp_path / "app")


def test_without_langgraph(live, tmp_path):
    python = make_environment(tmp_path / "bare", ["msgpack"])
    assert assert_read_untouched(tmp_path / "app", python=python)["decoder"].startswith("best-effort")
    nothing = make_environment(tmp_path / "empty")
    refused = checkpoint("--db", tmp_path / "app/state #1.db", "--thread-id", "t", python=nothing)
    assert refused.is_refusal(3, f"{nothing} -m pip install msgpack")


def test_a_cut_checkpoint_costs_one_block(live, tmp_path):
    live.execute(
        "UPDATE checkpoints SET checkpoint = substr(checkpoint, 1, 99) "
        "WHERE rowid = (SELECT max(rowid) FROM checkpoints)"
    )
    live.commit()
    shown = checkpoint("--db", tmp_path / "app/state #1.db", "--thread-id", "t")
    assert [line for line in shown.lines if line.startswith("keys present")][:2] == [
        "keys present: unknown",
        "keys present: ['messages', 'mode', 'profile', 'route', 'turn']",
    ]
    assert "99 bytes of msgpack do not decode" in shown.line("undecodable:")
    assert shown.line("errors:") == "errors: tools: ValueError('lookup backend is down')"
