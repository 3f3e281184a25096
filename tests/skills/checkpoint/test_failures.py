"""Each gives its cause and remedy, with no traceback, no password and no file created."""

import socket
import sqlite3

import pytest

from support import checkpoint, make_environment, run, script_of, snapshot, write_files

PASSWORD = "p@ss/w:rd%9#?x"


@pytest.fixture
def refused(tmp_path):
    def attempt(*arguments, **options):
        before = snapshot(tmp_path)
        result = checkpoint("--thread-id", "t", *arguments, **options)
        assert snapshot(tmp_path) == before
        assert not any(part in result.err for part in ("p@ss", "w:rd", "rd%9"))
        return result

    return attempt


@pytest.mark.parametrize("scheme", ["postgresql", "postgresql+asyncpg"])
def test_a_server_that_is_down(refused, scheme):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # bound and not listening, so nobody else can be there
        url = f"{scheme}://app:{PASSWORD}@127.0.0.1:{ours.getsockname()[1]}/agent"
        assert refused("--db", url).is_refusal(3, "Connection refused", "server is running", "app:***@127.0.0.1")


def test_a_server_that_never_answers(refused):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://app@127.0.0.1:{silent.getsockname()[1]}/agent?connect_timeout=2"
        assert refused("--db", url).is_refusal(3, "timeout", "reachable")


def test_a_wrong_password(refused, server, tmp_path):
    write_files(tmp_path, {".env": f"DATABASE_URL='{server.url(password=PASSWORD)}'"})
    assert refused().is_refusal(3, "password authentication failed", "user and password in DATABASE_URL in .env")


def test_missing_tables(refused, database):
    database.sql("CREATE TABLE checkpoints (epoch int, loss float)")
    assert refused("--db", database.url).is_refusal(3, "no LangGraph tables", "--table")


def test_no_right_to_read(refused, database):
    database.restore("py1_3").sql(f"REVOKE SELECT ON checkpoints FROM {database.name}_reader")
    assert refused("--db", database.url).is_refusal(3, "permission denied", "GRANT")


def test_a_locked_table_is_not_waited_for(refused, database):
    database.restore("py1_3")
    with database.connection.transaction():
        database.sql("LOCK checkpoints")
        assert refused("--db", database.url, "--timeout", "1s").is_refusal(3, "timeout")


def test_tables_in_several_schemas_are_not_guessed(refused, database):
    for schema in ("one", "two"):
        database.sql(f"CREATE SCHEMA {schema}; SET search_path = {schema}")
        database.saver()
    assert refused("--db", database.url).is_refusal(2, "one, two", "--schema")


def test_a_wrong_interpreter(refused, tmp_path):
    assert refused("--python", ".vnev/bin/python").is_refusal(2, "no interpreter at", ".vnev")
    assert refused("--python", "/bin/true").is_refusal(2, "does not run as a Python")
    write_files(tmp_path, {"app.py": "import langgraph"})
    python = make_environment(tmp_path / "empty")
    assert refused("--python", python, "--graph", "app:graph").is_refusal(3, str(python), "langgraph", "--python")


def test_no_psycopg(refused, server, tmp_path):
    python = make_environment(tmp_path / "empty")
    assert refused("--db", server.url(), python=python).is_refusal(3, f"{python} -m pip install 'psycopg[binary]'")
    assert "--thread-id" in run([python, "-I", script_of("checkpoint"), "--help"]).out


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (f"raise RuntimeError('cannot reach redis://:{PASSWORD}@cache')", "RuntimeError: cannot reach"),
        ("import os\nos.environ['OPENAI_API_KEY']", "KeyError: 'OPENAI_API_KEY' (at app.py:2)"),
        ("import sys\nsys.exit('no key')", "SystemExit: no key"),
        ("def broken(:", "SyntaxError"),
        ("import time\ntime.sleep(60)", "took over 2 s"),
    ],
)
def test_a_backend_that_fails_on_import(refused, database, tmp_path, code, cause):
    write_files(tmp_path, {"app.py": code, ".env": f"DATABASE_URL={database.restore('py1_3').url}"})
    assert refused("--thread-id", "plain", "--graph", "app:graph", "--timeout", 2).is_refusal(3, cause, "--no-graph")


def test_a_discovered_graph_that_fails_does_not_end_the_report(database, tmp_path):
    write_files(tmp_path, {"app.py": "raise RuntimeError('no key')", "langgraph.json": {"graphs": {"a": "app:graph"}}})
    shown = checkpoint("--db", database.restore("py1_3").url, "--thread-id", "plain")
    assert (shown.code, shown.line("messages:")) == (0, "messages: 8 (unanswered tool calls: none)")
    assert "RuntimeError: no key (at app.py:1)" in shown.line("graph:") and "remedy:" in shown.err


def test_mistyped_paths(refused, tmp_path):
    sqlite3.connect(tmp_path / "state.db").execute("CREATE TABLE notes (text)").connection.close()
    (tmp_path / "dump.sql").write_text("CREATE TABLE checkpoints ();")
    assert refused("--db", "stat.db").is_refusal(3, "No such file", "did you mean 'state.db'")
    assert refused("--db", "state.db").is_refusal(3, "no LangGraph tables", "notes")
    assert refused("--db", "dump.sql").is_refusal(3, "not a SQLite database")
    assert refused("--db", ".").is_refusal(3, "holds no threads")
    assert refused("--db", "").is_refusal(2, "--db is empty")
    assert refused("--db", f"mysql://app:{PASSWORD}@db/x").is_refusal(2, "mysql://", "saver")
    assert refused("--backend", "nowhere").is_refusal(2, "is not a folder")
    assert refused("--graph", "src/grph.py:graph").is_refusal(2, "there is no file")
    assert refused("--env-file", ".evn").is_refusal(3, ".evn")
    assert refused().is_refusal(2, "no database was found", "--db")
    write_files(tmp_path, {"agent-debug.toml": "dbb = 'state.db'"})
    assert refused().is_refusal(2, "did you mean 'db'")
