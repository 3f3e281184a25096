"""A runtime with no LangGraph: through its reader and decoder, or from its table alone."""

import gzip
import json
import pickle
import sqlite3
import zlib

import msgpack
import pytest

from support import checkpoint, make_environment, snapshot, write_files

STATES = [
    {"user_input": "hi", "pipeline_step": "parse", "route": None},
    {"user_input": "hi", "pipeline_step": "resolve", "route": None, "history": [{"role": "user", "content": "hi"}]},
]
SETTINGS = """
    reader = "runtime.store:open_reader"
    decoder = "runtime.store:decode"
    step_key = "pipeline_step"
    expected_fields = ["user_input", "route", "answer"]
"""
STORE = """
    import contextlib, json, sqlite3, types, zlib
    print("starting up")

    def decode(blob):
        return json.loads(zlib.decompress(blob[3:]))

    class Reader:
        def fetch_recent(self, *, thread_id, limit):
            sql = "SELECT state, at FROM runs WHERE conversation = ? ORDER BY at DESC LIMIT ?"
            rows = sqlite3.connect("runs.db").execute(sql, (thread_id, limit))
            return [types.SimpleNamespace(blob=blob, created_at=at) for blob, at in rows]

    @contextlib.contextmanager
    def open_reader():
        yield Reader()
        print("closed")

    class AsyncReader:
        async def __aenter__(self):
            return self
        async def __aexit__(self, *error):
            pass
        async def fetch_recent(self, *, thread_id, limit):
            return [vars(row) for row in reversed(Reader().fetch_recent(thread_id=thread_id, limit=limit))]
        async def list_threads(self, *, limit):
            return [{"thread_id": "1711900000.000100", "created_at": 1774972001000}]

    class Careless(Reader):
        def fetch_recent(self, **arguments):
            sqlite3.connect("runs.db", isolation_level=None).execute("DELETE FROM runs")
"""


@pytest.fixture
def backend(tmp_path):
    folder = write_files(tmp_path / "app", {"agent-debug.toml": SETTINGS, "src/runtime/store.py": STORE})
    make_environment(folder / ".venv")
    with sqlite3.connect(folder / "runs.db") as connection:
        connection.execute("CREATE TABLE runs (conversation, state, at)")
        for second, state in enumerate(STATES):
            row = (
                "1711900000.000100",
                b"v1:" + zlib.compress(json.dumps(state).encode()),
                f"2026-03-31T15:46:4{second}Z",
            )
            connection.execute("INSERT INTO runs VALUES (?, ?, ?)", row)
    return folder


def look(backend, *more):
    return checkpoint("--thread-id", "1711900000.000100", *more, cwd=backend / "src")


@pytest.mark.parametrize("reader", [[], ["--reader", "runtime.store:AsyncReader"]])
def test_the_block_comes_from_the_backends_own_code(backend, reader):
    before = snapshot(backend)
    shown = look(backend, *reader)
    start = shown.lines.index("--- checkpoint @ 2026-03-31T15:46:41+00:00 ---")
    assert shown.lines[start + 1 : start + 10] == [
        "keys present: ['history', 'pipeline_step', 'route', 'user_input']",
        "current step: 'resolve'",
        "  ✓ user_input",
        "  ✗ route (null)",
        "  ✗ answer",
        "next: unknown (not recorded)",
        "errors: unknown (not recorded)",
        "interrupts: unknown (not recorded)",
        "messages: 1 in history (unanswered tool calls: none)",
    ]
    assert shown.line("decoder:") == "decoder: runtime.store:decode (decoder in agent-debug.toml)"
    assert shown.err == ("starting up\n" if reader else "starting up\nclosed\n")
    assert snapshot(backend) == before


def test_the_other_views(backend):
    assert [block["values"] for block in look(backend, "--raw-json").data["checkpoints"]] == STATES[::-1]
    newer, older = look(backend, "--history", "--json").data["history"]
    assert (newer["nodes"], newer["changed"]) == (["resolve"], ["history", "pipeline_step"])
    assert "  ~ pipeline_step: 'parse' -> 'resolve'" in look(backend, "--diff", older["id"], "latest").lines
    assert "history[0].content: 'hi'" in look(backend, "--key", "history[0].content").lines
    assert checkpoint("--thread-id", "x", cwd=backend).lines[0] == "No checkpoint rows for thread_id='x'"
    assert checkpoint("--threads", cwd=backend).is_refusal(2, "list_threads")
    listed = checkpoint("--threads", "--reader", "runtime.store:AsyncReader", "--json", cwd=backend).data["threads"]
    assert [(row["thread_id"], row["time"]) for row in listed] == [("1711900000.000100", "2026-03-31T15:46:41+00:00")]


def test_a_blob_that_the_decoder_refuses_costs_one_block(backend):
    with sqlite3.connect(backend / "runs.db") as connection:
        connection.execute("UPDATE runs SET state = substr(state, 1, 9) WHERE at LIKE '%41Z'")
    shown = look(backend)
    assert "the decoder raised error" in shown.line("undecodable:") and "current step: 'parse'" in shown.lines


def test_a_reader_cannot_write(backend):
    before = snapshot(backend)
    assert look(backend, "--reader", "runtime.store:Careless").is_refusal(3, "readonly", "store.py:")
    assert snapshot(backend) == before


@pytest.mark.parametrize(
    ("column", "encode"),
    [
        ("bytea", msgpack.packb),
        ("bytea", lambda state: gzip.compress(json.dumps(state).encode())),
        ("jsonb", json.dumps),
        ("text", json.dumps),
    ],
)
def test_a_table_that_the_user_names(database, column, encode):
    database.sql(
        f'CREATE SCHEMA app; CREATE TABLE app."Run Log" (chat bigint, "100%" {column}, created_at timestamptz)'
    )
    for second, state in enumerate(STATES):
        database.sql('INSERT INTO app."Run Log" VALUES (7, %s, to_timestamp(%s))', (encode(state), second))
    table = ["--db", database.url, "--table", "app.Run Log", "--thread-column", "chat", "--blob-column", "100%"]
    report = checkpoint(*table, "--thread-id", 7, "--raw-json").data
    assert [block["values"] for block in report["checkpoints"]] == STATES[::-1]
    assert report["decoder"].startswith("best-effort")
    assert checkpoint(*table, "--thread-id", "7 OR true", "--json").data["newest_threads"][0]["thread_id"] == "7"
    assert checkpoint(*table[:4], "--threads").is_refusal(2, "--thread-column", "chat")


def test_a_pickle_in_a_table_is_not_loaded(tmp_path):
    with sqlite3.connect(tmp_path / "x.db") as connection:
        connection.execute("CREATE TABLE states (thread_id, blob, created_at)")
        connection.execute("INSERT INTO states VALUES ('t', ?, 1774972001)", [pickle.dumps(STATES[0])])
    assert "a pickle" in checkpoint("--db", "x.db", "--table", "states", "--thread-id", "t").line("undecodable:")
