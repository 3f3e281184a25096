import os
import signal
from pathlib import Path

import pytest

from _shared.databases.postgres import Postgres
from _shared.databases.urls import parse_address
from _shared.errors import Unreadable
from _shared.settings import Setting
from support import call, until


def test_a_session_is_read_only_unprepared_and_leaves_no_setting_behind(database):
    session = Postgres(parse_address(Setting(database.owner_url, "--db", Path())), timeout=7)
    session.use_schema("elsewhere")
    for _ in range(10):
        assert session.query("SELECT current_setting('statement_timeout')") == [("7s",)]
    assert session.query("SELECT count(*) FROM pg_prepared_statements") == [(0,)]
    with pytest.raises(Unreadable, match="read-only"):
        session.query("CREATE TABLE public.t ()")
    session.release()
    assert (
        session.connection.execute(
            "SELECT name FROM pg_settings WHERE source = 'session' AND name !~ '^transaction_'"
        ).fetchall()
        == []
    )
    session.close()


LOCKS_ON_T = "SELECT FROM pg_locks WHERE relation = 't'::regclass"


def session_on(database, timeout=30):
    return Postgres(parse_address(Setting(database.url, "--db", Path())), timeout=timeout)


@pytest.mark.parametrize("is_busy", [False, True])
def test_a_reader_lets_go_of_its_locks_by_itself(database, is_busy):
    database.sql("CREATE TABLE t (n int)")
    session = session_on(database)
    session.use_time_zone("Asia/Tokyo")
    session.query("TABLE t")
    until(lambda: (not is_busy or session.query("SELECT 1")) and not database.sql(LOCKS_ON_T))
    assert session.query("SELECT current_setting('TimeZone')") == [("Asia/Tokyo",)]
    session.close()


def test_no_lock_is_held_while_streamed_rows_are_used(database):
    database.sql("CREATE TABLE t AS SELECT generate_series(1, 4567) AS n")
    session = session_on(database)
    pages = session.stream("SELECT n FROM t ORDER BY n")
    rows = next(pages)
    assert database.sql(LOCKS_ON_T) == []
    assert [*rows, *(row for page in pages for row in page)] == [(n,) for n in range(1, 4568)]
    session.close()


@pytest.mark.parametrize("key", ["", ", PRIMARY KEY (n)", ", PRIMARY KEY (code, at)"])
def test_a_log_table_is_read_whole_and_in_order_across_pages(database, key):
    database.sql(f"CREATE TABLE t (n int, code char(6), at timestamptz, run text, tool text, result text{key})")
    database.sql(
        "INSERT INTO t SELECT n, n, now() - n * interval '1 s', 'r', 'tool' || n % 7, 'ok' "
        "FROM generate_series(1, 4567) n"
    )
    report = call("tool-calls", "--db", database.url, "--table", "t", "--json").data
    assert {it["tool"]: it["calls"] for it in report["tools"]} == dict(
        database.sql("SELECT tool, count(*) FROM t GROUP BY 1")
    )


def test_a_server_that_stops_answering_is_an_error(database):
    session = session_on(database, timeout=0.2)
    ((pid,),) = session.query("SELECT pg_backend_pid()")
    os.kill(pid, signal.SIGSTOP)  # of the tests' own server, and alive while the session is
    try:
        with pytest.raises(Unreadable, match=r"did not answer within 0\.2 s"):
            session.query("SELECT 1")
    finally:
        os.kill(pid, signal.SIGCONT)
    session.close()
