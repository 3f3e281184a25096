"""The backend's own tables of locks and progress, with no settings."""

import pytest

from support import call, rows_read, write_files

# Ticks 1 to 200, ten minutes apart, of which the last began a minute ago. 101 to 123 and 150 did not run.
TICKS = """(SELECT n, 'tick-' || n AS run, now() - interval '1 min' - (200 - n) * interval '10 min' AS began
    FROM generate_series(1, 200) n WHERE n NOT BETWEEN 101 AND 123 AND n <> 150) ticks"""
STEPS = f"{TICKS}, (VALUES (0, 'start'), (1, 'work'), (2, 'done')) steps(place, step) WHERE n <> 100 OR place = 0"
WHEN = "began + place * interval '3 s'"
LOGS_OF_TICKS = {
    "steps of runs": f"journal AS SELECT run AS run_id, step, '' AS message, {WHEN} AS created_at FROM {STEPS}",
    "steps alone": f"progress AS SELECT 'night' AS agent, step, {WHEN} AS at FROM {STEPS}",
    "notes alone": f"agent_log AS SELECT 'night' AS agent, 'at ' || step AS note, {WHEN} AS ts FROM {STEPS}",
    "a row for each run": f"""worker_runs AS SELECT began AS started_at,
        CASE WHEN n <> 100 THEN began + interval '9 s' END AS finished_at FROM {TICKS}""",
    "a log of locks": f"""lock_events AS SELECT 'night' AS job, {WHEN} AS created_at,
        (ARRAY['acquired', 'renewed', 'released'])[place + 1] AS event FROM {STEPS}""",
    "a lock's row for each tick": f"""job_locks AS SELECT 'night' AS job, began AS acquired_at,
        CASE WHEN n <> 100 THEN began + interval '9 s' END AS released_at FROM {TICKS}""",
}


def show(database, *flags):
    return call("locks", "show", "--db", database.url, *flags)


def states(database):
    return {lock["name"]: lock["state"] for lock in show(database, "--json").data["locks"]}


def check(database, name, *flags):
    (agent,) = call("monitor", "--db", database.url, "--json", *flags).data["agents"]
    return next(check for check in agent["checks"] if check["name"] == name)


@pytest.mark.parametrize("log", LOGS_OF_TICKS)
def test_a_past_gap_is_shown_and_fails_no_check(database, log):
    database.sql(f"CREATE TABLE agent_locks (agent text, started_at timestamptz); CREATE TABLE {LOGS_OF_TICKS[log]}")
    shown = show(database, "--json", "--check")
    (schedule,) = shown.data["schedules"]
    assert schedule["interval"] == 600
    assert [(gap["missing"], gap["run_never_ended"]) for gap in schedule["gaps"]] == [(23, True), (1, False)]
    assert shown.code == 0


def test_the_monitor_names_a_past_gap_and_one_that_goes_on_fails(database):
    database.sql(f"CREATE TABLE {LOGS_OF_TICKS['steps of runs']}")
    progress = check(database, "progress")
    assert progress["status"] == "ok"
    assert progress["detail"].endswith("23 ticks missing; run 'tick-100' began at its start and never ended")
    database.sql("DELETE FROM journal WHERE created_at > now() - interval '30 min'")
    assert show(database, "--check").code == 1
    assert check(database, "progress")["status"] == "alert"


def test_a_tick_with_no_text_is_shown_without_one(database):
    database.sql(f"CREATE TABLE {LOGS_OF_TICKS['a row for each run']}")
    assert "(limit 15m00s), in public.worker_runs" in check(database, "progress")["detail"]


def test_an_hourly_agent_is_not_silent_between_its_ticks(database):
    database.sql("""CREATE TABLE progress_log AS SELECT 'run-' || n AS run_id, 'done' AS step,
        now() - interval '40 min' - n * interval '1 hour' AS at FROM generate_series(0, 30) n""")
    assert check(database, "progress")["status"] == "ok"
    assert check(database, "progress", "--max-silence", "15m")["status"] == "alert"


def test_a_log_of_locks_is_read_by_its_last_event(database):
    database.sql("""CREATE TABLE lock_log (id serial PRIMARY KEY, agent text, event text, started_at timestamptz);
        INSERT INTO lock_log (agent, event, started_at) SELECT agent, event, now() - interval '1 hour' FROM (VALUES
        ('a', 'acquire'), ('a', 'release'), ('b', 'acquire'), ('b', 'skip'), ('b', 'not acquired')) t(agent, event)""")
    assert states(database) == {"a": "free", "b": "overdue"}
    assert call("locks", "history", "--db", database.url, "--json").data["locks"][1]["skipped_since"] == 2
    database.sql("CREATE TABLE agent_locks (agent text PRIMARY KEY, started_at timestamptz)")
    assert states(database) == {"a": "free", "b": "free"}


def test_an_empty_lock_table_is_free(database):
    database.sql("CREATE TABLE agent_locks (agent text PRIMARY KEY, started_at timestamptz)")
    assert show(database, "--check").code == 0
    assert check(database, "stuck lock", "--agent", "night")["status"] == "ok"
    database.sql("ALTER TABLE agent_locks ENABLE ROW LEVEL SECURITY")
    assert show(database, "--check").code == 3


def test_locks_are_known_by_their_columns(database):
    database.sql("""
        CREATE TABLE schedules (job text PRIMARY KEY, running_since timestamptz, cron text);
        CREATE TABLE leases (name text PRIMARY KEY, acquired_at timestamptz, host text);
        CREATE TABLE "RunLock" ("lockKey" text, "lockedAt" timestamptz);
        INSERT INTO schedules VALUES ('a', now() - interval '1 hour'), ('b', NULL);
        INSERT INTO leases VALUES ('c', now());
        INSERT INTO "RunLock" VALUES ('d', now())""")
    assert states(database) == {"a": "overdue", "b": "free", "c": "held", "d": "held"}


def test_business_tables_are_neither_locks_nor_progress(database):
    for table, columns in {
        "locked_accounts": "name, user_id, locked_at",
        "account_lockouts": "name, started_at",
        "door_locks": "name, locked_by, locked_at",
        "locks": "name, location, battery, locked_at",
        "rate_locks": "name, started_at, expires_at",
        "documents": "name, locked_by, locked_at",
        "leases": "name, owner, started_at",
        "workers": "name, pid, host, started_at",
        "course_progress": "student_id, step, created_at",
        "progress_log": "user_id, lesson, step, created_at",
        "progress_notes": "patient_id, note, created_at",
        "agent_notes": "agent_id, property_id, note, created_at",
        "login_audit": "user_name, action, created_at",
        "tool_calls": "agent, run_id, tool_name, step, created_at",
    }.items():
        first, *rest = columns.split(", ")
        typed = [
            f"{name} timestamptz DEFAULT '2025-01-01'" if name.endswith("_at") else f"{name} text" for name in rest
        ]
        database.sql(f"CREATE TABLE {table} ({first} text PRIMARY KEY, {', '.join(typed)})")
        database.sql(f"INSERT INTO {table} VALUES ('x')")
    assert states(database) == {}
    assert not check(database, "progress")["set_up"]


def test_rival_progress_tables_are_listed_and_none_is_written_to(database):
    database.sql(f"CREATE TABLE {LOGS_OF_TICKS['notes alone']}")
    assert call("monitor", "progress", "--agent", "a", "--step", "s", "--db", database.owner_url).code == 2
    database.sql(f"CREATE TABLE {LOGS_OF_TICKS['steps of runs']}")
    assert "public.agent_log or public.journal" in check(database, "progress")["detail"]


def test_each_discovery_can_be_switched_off(database, tmp_path):
    database.sql(f"CREATE TABLE {LOGS_OF_TICKS['steps alone']}; CREATE TABLE {LOGS_OF_TICKS['a log of locks']}")
    write_files(tmp_path, {"agent-debug.toml": "locks.table = false\nprogress.table = false"})
    data = show(database, "--json").data
    assert data["locks"] == []
    assert data["schedules"] == []


@pytest.fixture
def long_log(database, monkeypatch):
    def make(index=None):
        """`early` stopped a day ago, and `late` has logged 60,000 steps since."""
        database.sql("CREATE TABLE agent_events (id serial PRIMARY KEY, agent text, step text, at timestamptz)")
        if index:
            database.sql(f"CREATE INDEX ON agent_events {index}")
        database.sql("""
            INSERT INTO agent_events (agent, step, at) SELECT CASE n WHEN 0 THEN 'early' ELSE 'late' END, 'work',
                now() - interval '1.44 s' * (60000 - n) FROM generate_series(0, 60000) n; ANALYZE agent_events""")

    monkeypatch.setattr("_shared.databases.lookups.SMALL_BYTES", 100_000)
    return make


def test_a_large_progress_table_is_read_in_part_and_says_so(long_log, database):
    long_log()
    progress = check(database, "progress")
    assert "only its newest 20,000 rows were read" in progress["detail"]
    assert progress["status"] == "unknown"


@pytest.mark.parametrize("index", ["(agent)", "(agent, at DESC)"])
def test_an_index_on_the_agent_finds_one_that_stopped_long_ago_with_no_scan(long_log, database, index):
    long_log(index)
    found = check(database, "progress")
    assert found["status"] == "alert"
    assert "'early'" in found["detail"]
    assert rows_read(database) < 60_000
