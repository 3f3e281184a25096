"""A thread's version, when what a runtime really stored is changed behind its back."""

import contextlib
import json
import os
import pickle
import re
import sqlite3
import subprocess
from pathlib import Path

import psycopg
import pytest

from promises import assert_keeps_its_promises, changed, read_elsewhere, reading

IN_TABLES = [
    *(
        f"{runtime}-{kind}"
        for runtime in ("openai-agents", "adk-v0", "adk-v1", "pydantic-ai", "agno2", "agno3", "langchain-history")
        for kind in ("sqlite", "postgres")
    ),
    "openai-agents-advanced",
]


@pytest.fixture
def tables(request, store, new_database):
    """Its address, a way to run SQL, each table's columns with their types, and the name of a row's place."""
    store(request.param)
    if not Path("dump.sql").exists():
        (path,) = [*Path().glob("*.db"), *Path().glob("*.sqlite")]
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
            listing = (
                "SELECT t.name, c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
            )
            yield str(path), connection.execute, connection.execute(listing).fetchall(), "rowid"
        return
    with new_database() as database:
        with psycopg.connect(database.owner_url, autocommit=True) as session:
            session.execute(re.sub(r"(?m)^\\.*", "", Path("dump.sql").read_text()).encode())
        listing = """SELECT table_schema || '.' || table_name, column_name, udt_name FROM information_schema.columns
                     WHERE table_schema NOT IN ('pg_catalog', 'information_schema')"""
        database.sql("SET session_replication_role = replica")  # no foreign keys
        yield database.url, database.connection.execute, database.sql(listing), "ctid"


def changes_of(columns, place):
    """A text redacted, a count corrected, and each table's last row deleted."""
    for table, column, kind in columns:
        text = f"CAST({column} AS TEXT)"
        if column == "input_tokens":
            yield f"UPDATE {table} SET {column} = {column} + 1 WHERE {place} = (SELECT max({place}) FROM {table})"
        elif re.search("(?i)text|json|char", kind):
            redacted = f"replace({text}, 'A-5457', 'A-****')" + (f"::{kind}" if place == "ctid" else "")
            yield f"UPDATE {table} SET {column} = {redacted} WHERE {text} LIKE '%A-5457%'"
    for table in dict.fromkeys(table for table, _, _ in columns):
        if not re.search("metadata|schema_versions", table):
            yield f"DELETE FROM {table} WHERE {place} = (SELECT max({place}) FROM {table})"


@pytest.mark.parametrize("tables", IN_TABLES, indirect=True)
def test_a_changed_row_changes_the_version_of_its_thread_alone(tables):
    address, sql, columns, place = tables
    before = assert_keeps_its_promises(db=address)
    noticed = 0
    for change in changes_of(columns, place):
        if rows := sql(change).rowcount:
            after = reading(db=address)
            assert changed(before.threads, after.threads) <= changed(before.versions, after.versions), change
            assert len(changed(before.versions, after.versions)) <= rows, change
            noticed += bool(changed(before.threads, after.threads))
            before = after
    assert noticed


@pytest.mark.parametrize("tables", ["adk-v1-postgres"], indirect=True)
def test_a_version_outlasts_a_vacuum_and_a_process(tables):
    address, sql, _, _ = tables
    before = reading(db=address)
    sql("VACUUM (FULL, FREEZE) public.events, public.sessions")
    assert read_elsewhere({"db": address}) == before


@pytest.mark.parametrize("tables", ["adk-v1-sqlite", "adk-v1-postgres"], indirect=True)
def test_sessions_of_two_users_with_one_id(tables):
    address, sql, _, _ = tables
    users = dict(sql("SELECT id, user_id FROM sessions").fetchall())
    other, user = next((name, user) for name, user in users.items() if user != users["loop-1"])
    sql(f"UPDATE sessions SET id = 'loop-1' WHERE id = '{other}'")
    sql(f"UPDATE events SET session_id = 'loop-1' WHERE session_id = '{other}'")
    before = assert_keeps_its_promises(db=address)
    sql(f"DELETE FROM events WHERE session_id = 'loop-1' AND user_id = '{user}'")
    (name,) = changed(before.versions, reading(db=address).versions)
    assert name.endswith(f":{user}")


@pytest.mark.parametrize(
    ("name", "folder"),
    [("strands-files", "sessions"), ("strands-snapshots", "sessions"), ("pydantic-ai-files", "chats")],
)
def test_files_that_are_redacted_and_keep_their_size_and_time(name, folder, store):
    store(name)
    before = assert_keeps_its_promises(db=folder)
    for path in (path for path in Path(folder).rglob("*.json") if "approval-1" in str(path)):
        about = path.stat()
        path.write_bytes(path.read_bytes().replace(b"A-5457", b"A-****"))
        os.utime(path, ns=(about.st_atime_ns, about.st_mtime_ns))
    after = reading(db=folder)
    assert changed(before.versions, after.versions) == changed(before.threads, after.threads) == {"approval-1"}


def test_a_damaged_line_is_a_doubt_of_every_session_in_its_file(store):
    store("pydantic-ai-files")
    lines = [
        json.dumps({"conversation_id": path.stem, "messages": json.loads(path.read_text())})
        for path in sorted(Path("chats").iterdir())
    ]
    Path("saved").mkdir()
    Path("saved/all.jsonl").write_text("\n".join([*lines[:2], lines[2][:50], *lines[3:]]))
    found = assert_keeps_its_promises(db="saved").threads
    assert [bool(thread.doubts) for thread, _, _ in found.values()] == [True] * 5


def test_a_dev_folder_with_a_value_replaced(store):
    store("langgraph-dev")
    subprocess.run(["tar", "xf", "langgraph_api.tar.gz"], check=True)
    before = assert_keeps_its_promises(db=".langgraph_api")
    blobs = Path(".langgraph_api/.langgraph_checkpoint.3.pckl")
    stored = pickle.loads(blobs.read_bytes())
    key = next(key for key in stored if key[2] == "messages")
    stored[key] = "msgpack", b"\x90"
    blobs.write_bytes(pickle.dumps(dict(stored), 2))
    assert changed(before.versions, read_elsewhere({"db": ".langgraph_api"}).versions) == {key[0]}
