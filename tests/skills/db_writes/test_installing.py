"""`install` beside a running application."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from private_postgres import system_binaries
from support import ROOT, absent, run, until

TABLES = ("pgbench_branches", "pgbench_tellers", "pgbench_accounts")
USERS = """CREATE TABLE users (id int PRIMARY KEY, password_changed_at timestamptz NOT NULL,
    has_password boolean NOT NULL, account_key int NOT NULL, password_hash text, note text)"""


def program(name):
    return system_binaries() / name if system_binaries() else absent(name)


def psql(database, script):
    return run([program("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", database.owner_url], stdin=script)


def test_twenty_installs_under_load_abort_no_transaction(database, audit, start):
    assert run([program("pgbench"), "-i", database.owner_url]).code == 0
    load = start(program("pgbench"), "-n", "-c", 4, "-T", 300, database.owner_url, stderr=subprocess.DEVNULL)
    until(lambda: database.sql("SELECT FROM pgbench_history LIMIT 1"))
    for number in range(20):
        if number % 2:
            assert psql(database, audit("install", "--print-sql", "--table", *TABLES).out).code == 0
        else:
            audit.install(*TABLES)
        logged = database.sql("SELECT count(*) FROM agent_debug.audit_log")
        until(lambda: database.sql("SELECT count(*) FROM agent_debug.audit_log") > logged)  # noqa: B023
        assert audit("uninstall", "--table", *TABLES).code == 0
    assert load.poll() is None
    others = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pgbench'"
    assert database.sql(f"SELECT count(pg_terminate_backend(pid, 9000)) {others}") == [(4,)]
    log = (database.server.folder / "log").read_text()
    assert not re.search(r"deadlock detected(.*\n){1,12}.*pgbench", log)


def test_a_busy_table_is_named_and_the_others_are_done(database, audit):
    database.sql("CREATE TABLE a (id int); CREATE TABLE b (id int); CREATE TABLE c (id int)")
    with psycopg.connect(database.owner_url) as writer, ThreadPoolExecutor() as pool:
        writer.execute("INSERT INTO b VALUES (1)")
        installing = pool.submit(audit, "install", "--table", "a", "b", "c", "--timeout", "4s")
        until(lambda: database.sql("SELECT FROM pg_locks WHERE relation = 'b'::regclass AND NOT granted"))
        # The server's own clock: a wait of a second behind the install would end this.
        database.sql("SET lock_timeout = '1s'; INSERT INTO a VALUES (1); INSERT INTO b VALUES (2)")
        result = installing.result()
    assert result.code == 3 and "1 of 3 tables not done" in result.err
    assert [line.split()[:2] for line in result.lines[1:4]] == [
        ["audited:", "public.a"], ["not", "done:"], ["audited:", "public.c"],
    ]  # fmt: skip
    assert database.sql("SELECT name FROM agent_debug.audited ORDER BY 1") == [("public.a",), ("public.c",)]


@pytest.mark.parametrize("is_printed", [False, True])
def test_a_repeat_takes_no_lock_that_a_writer_is_in_the_way_of(database, audit, is_printed):
    database.sql("CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1)")
    audit.install("t")
    with psycopg.connect(database.owner_url) as writer:
        writer.execute("INSERT INTO t VALUES (1)")
        result = audit("install", "--table", "t", "--timeout", "1s", *["--print-sql"] * is_printed)
        assert (psql(database, result.out) if is_printed else result).code == 0


def test_flags_times_and_numbers_are_logged_so_that_undo_works(database, audit):
    database.sql(f"{USERS}; INSERT INTO users VALUES (1, now(), true, 42, NULL, 'n')")
    before = database.sql("TABLE users")
    assert "left out of the log: password_hash)" in audit("install", "--table", "users").out
    database.sql("DELETE FROM users")
    assert psql(database, audit("undo-sql", "--write", audit.writes()[0]["id"]).out).code == 0
    assert database.sql("TABLE users") == before


@pytest.fixture
def first_release(database):
    """Its install left every column of `users` out of the log but `id`."""
    database.sql(USERS)
    database.sql((ROOT / "tests/data/audit/format-1.sql").read_text())


def test_a_table_that_the_first_release_audited_is_read_and_undone(database, audit, first_release):
    database.sql("INSERT INTO users VALUES (1, now(), true, 42, 'hash', 'n')")
    before = database.sql("TABLE users")
    database.sql("UPDATE users SET id = 2")
    update = audit("show", "--json").data["writes"][0]
    assert [(change["column"], change["old"], change["new"]) for change in update["columns"]] == [("id", "1", "2")]
    undo = audit("undo-sql", "--write", update["id"]).out
    assert "the log has no values for password_changed_at, has_password, account_key, password_hash" in undo
    assert psql(database, undo).code == 0
    assert database.sql("TABLE users") == before


def test_what_the_first_release_left_out_stays_out_until_it_is_included(database, audit, first_release):
    def logged():
        database.sql("DELETE FROM users; INSERT INTO users VALUES (1, now(), true, 42, 'hash', 'n')")
        return set(database.sql("SELECT new FROM agent_debug.audit_log ORDER BY id DESC LIMIT 1")[0][0])

    assert logged() == {"id"}
    assert audit("show", "--check").code == 0
    audit.install("users")
    assert logged() == {"id"}
    audit.install("users", "--include", "password_changed_at", "has_password", "account_key")
    assert logged() == {"id", "password_changed_at", "has_password", "account_key"}
    audit.install("users", "--exclude", "has_password")
    audit.install("users")
    assert logged() == {"id", "password_changed_at", "account_key"}


@pytest.mark.parametrize("kind", ["text", "integer", "boolean", "timestamp with time zone"])
def test_a_column_that_is_added_later_is_judged_as_install_would(database, audit, kind):
    names = ["password", "has_password", "account_key", "page_token", "ACME_KEY", "CACHE_KEY", "stripeKey", "secret"]
    database.sql("CREATE TABLE t (id int)")
    audit.install("t")
    database.sql("ALTER TABLE t " + ", ".join(f'ADD "{it}" {kind}' for it in names) + "; INSERT INTO t VALUES (1)")
    ((image,),) = database.sql("SELECT new FROM agent_debug.audit_log")
    left_out = {
        "text": {"password", "account_key", "ACME_KEY", "stripeKey", "secret"},
        "integer": {"password", "secret"},
    }
    assert {*names} - image.keys() == left_out.get(kind, set())
    audit.install("t")
    assert {*database.sql("SELECT excluded FROM agent_debug.audited")[0][0]} == left_out.get(kind, set())
