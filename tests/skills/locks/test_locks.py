import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from _shared.checks.locks.in_files import _claimant
from support import ROOT, call, run, script_of, until, write_files

ODD = "a'b\"; DROP TABLE x; --%s\n"
WAITING = "echo ran >> ran; while [ ! -e done ]; do sleep 0.05; done"


@pytest.fixture
def tick(database):
    role, url = database.role("agent")
    for _ in range(2):
        assert call("locks", "setup", "--db", database.owner_url, "--grant", role).code == 0
    return lambda *words, name=ODD: [sys.executable, script_of("locks"), "run", "--db", url, "--name", name, *words]


def locks(*flags):
    return {it["name"]: it for it in call("locks", "show", "--json", *flags).data["locks"]}


def states(*flags):
    return {name: it["state"] for name, it in locks(*flags).items()}


def events(database):
    return [
        it["event"] for it in call("locks", "history", "--db", database.url, "--json", "--limit", 99).data["events"]
    ][::-1]


def written(name):
    """What a command writes to a file, which its shell makes first, empty."""
    return until(lambda: Path(name).exists() and Path(name).read_text())


def dead_pid():
    process = subprocess.Popen(["true"])
    process.wait()
    return process.pid


def test_of_twenty_racing_ticks_one_runs_and_after_sigkill_another(tick, database, start):
    with psycopg.connect(database.owner_url) as gate:  # holds them at the row until most have arrived
        gate.execute("LOCK agent_debug.locks")
        ticks = [start(*tick("--", "sh", "-c", WAITING), stderr=subprocess.DEVNULL) for _ in range(20)]
        until(lambda: database.sql("SELECT count(*) FROM pg_locks WHERE NOT granted")[0][0] > 4)
    until(lambda: sum(it.poll() is None for it in ticks) == 1, 60)
    assert written("ran") == "ran\n"
    assert sorted(str(it.returncode) for it in ticks) == ["0"] * 19 + ["None"]
    held = locks("--db", database.url)[ODD]
    assert (held["state"], held["skipped_ticks"]) == ("held", 19)
    assert call("locks", "history", "--db", database.url, "--json").data["locks"][0]["skipped_since"] == 19
    next(it for it in ticks if it.poll() is None).kill()  # and left a zombie
    until(lambda: states("--db", database.url) == {ODD: "holder dead"})
    assert call("locks", "--db", database.url, "--check").code == 1
    later = run(tick("--", "echo", "again"))
    assert later.out == "again\n" and events(database) == ["acquire", *["skip"] * 19, "takeover", "release"]
    assert states("--db", database.url) == {ODD: "free"}


def test_a_late_holder_cannot_release_its_successors_lock(tick, database, start):
    first = start(*tick("--", "sh", "-c", WAITING))
    until(Path("ran").exists)
    assert run(tick("--skip-exit-code", "75", "--", "false")).code == 75
    assert states("--db", database.url, "--max-age", "1ms") == {ODD: "overdue"}
    start(*tick("--max-age", "1ms", "--", "sh", "-c", "echo $AGENT_DEBUG_LOCK_FENCE > fence; sleep 60"))
    assert written("fence") == "3\n"
    Path("done").touch()
    assert first.wait() == 0 and events(database) == ["acquire", "skip", "takeover", "late release"]
    release = ["locks", "release", "--db", database.owner_url, "--name", ODD, "--owner"]
    assert call(*release, "someone").is_refusal(2, "another owner")
    assert "still running" in call(*release, locks("--db", database.url)[ODD]["owner_id"]).out
    assert states("--db", database.url) == {ODD: "free"}


def test_exit_codes_and_signals_are_passed_on(tick, database, start):
    assert [run(tick("--", *it)).code for it in (["sh", "-c", "exit 7"], ["no-such-program"])] == [7, 127]
    holder = start(*tick("--", "sh", "-c", "sh -c 'echo $$ > pid; exec sleep 60'; true"))
    pid = written("pid").strip()
    holder.terminate()
    assert holder.wait() == 128 + signal.SIGTERM and states("--db", database.url) == {ODD: "free"}
    assert not Path(f"/proc/{pid}").exists() or ") Z" in Path(f"/proc/{pid}/stat").read_text()


def test_nothing_is_made_without_setup(database):
    assert run(
        [sys.executable, script_of("locks"), "run", "--db", database.owner_url, "--name", "a", "--", "touch", "ran"]
    ).is_refusal(3, "setup")
    sql = call("locks", "setup", "--print-sql").out
    assert states("--db", database.owner_url) == {} == database.contents() and not Path("ran").exists()
    database.sql(sql)
    database.sql("UPDATE agent_debug.format SET version = 2")
    assert call("locks", "history", "--db", database.url).is_refusal(3, "format 2")


def test_the_users_own_rows(database, start):
    database.sql(
        "CREATE TABLE agent_locks (name text, started_at timestamptz, finished_at timestamptz, pid int, host text)"
    )
    here, young = socket.gethostname(), start("sleep", "60").pid
    rows = {
        "held": ("1 minute", None, None, None),
        "overdue": ("16 minutes", None, dead_pid(), None),
        "free": ("1 day", "2 hours", None, None),
        "future-dated": ("-1 day", None, None, None),
        "holder dead": ("1 minute", None, dead_pid(), here),
        "pid reused": ("1 minute", None, young, here),
        "other host": ("1 minute", None, 1, "elsewhere"),
    }
    for name, row in rows.items():
        database.sql(
            "INSERT INTO agent_locks VALUES (%s, now() - %s::interval, now() - %s::interval, %s, %s)", [name, *row]
        )
    assert states("--db", database.url) == {name: name for name in rows}
    database.sql("""CREATE TABLE "odd jobs" AS SELECT 'j' AS "a%b", extract(epoch FROM now())::bigint - 90 AS since""")
    write_files(
        Path(),
        {
            "agent-debug.toml": '[locks]\ntable = "odd jobs"\nname_column = '
            '"a%b"\nstarted_column = "since"\nmax_age = "1m"'
        },
    )
    assert states("--db", database.url) == {"j": "overdue"}


def test_advisory_locks_and_blocking_sessions(database, start):
    with psycopg.connect(database.owner_url) as holder:
        holder.execute("SELECT pg_advisory_lock(-5000000000), pg_advisory_lock(7, -8)")
        database.sql("CREATE TABLE t ()")
        holder.execute("LOCK t")
        start("psql", database.owner_url, "-c", "SELECT FROM t")
        blocker = f"session {holder.info.backend_pid}"
        until(lambda: blocker in states("--db", database.owner_url))
        names = ("-5000000000", "7,-8", blocker)
        assert states("--db", database.owner_url, "--max-age", "1ms") == dict.fromkeys(names, "overdue")
        unprivileged = locks("--db", database.url, "--max-age", "1ms")
        assert all(it["age"] is None and "pg_read_all_stats" in it["evidence"] for it in unprivileged.values())
        assert call("locks", "--db", database.url, "--check").code == 3


def test_files(start):
    young = start("sleep", "60").pid
    contents = {
        "held": os.getpid(),
        "holder dead": f"{dead_pid()}\r\n",
        "pid reused": young,
        "other host": json.dumps({"pid": 1, "hostname": "elsewhere"}),
        "overdue": "started",
        "future-dated": "",
        "cannot tell": "",
    }
    for name, content in contents.items():
        Path(name).write_text(str(content))
    Path("future-dated").write_text(f"started_at={time.time() + 9000:.0f}")
    for name in ("pid reused", "overdue"):
        os.utime(name, (0, time.time() - 1000))
    assert states("--file", *contents, "free") == {name: name for name in (*contents, "free")}


def test_a_flock_that_a_child_inherited_and_one_whose_file_was_deleted(start):
    code = (
        "import fcntl, os, time; f = open('l', 'w'); fcntl.flock(f, fcntl.LOCK_EX); "
        "p = os.fork(); print(p) if p else time.sleep(60)"
    )
    parent = start(sys.executable, "-c", code, stdout=subprocess.PIPE)
    child = int(parent.stdout.readline())
    parent.wait()
    lock = locks("--file", "l")["l"]
    assert (lock["state"], lock["holder"].split()[1]) == ("held", str(child)) and "is gone" in lock["evidence"]
    os.link("l", "tick.lock")
    Path("uv.lock").write_text("version = 1")
    assert states() == {"tick.lock": "held"}
    os.unlink("l")
    assert "deleted" in locks("--file", "l")["l"]["evidence"]


@given(
    st.integers(1, 4_000_000),
    st.sampled_from(["{}", "{}\n/data", "{} h", "h:{}", "pid={} host=h", '{{"PID": {}}}']),
    st.text(),
)
def test_a_pid_is_found_in_any_spelling_and_other_text_does_no_harm(pid, form, noise):
    assert _claimant(form.format(pid))[0].pid == pid and (_claimant(noise)[0].pid or 0) >= 0


def test_discovery_finds_job_locks_and_spares_leases_accounts_and_daemons(database, tmp_path):
    long_ago = "now() - interval '3 hours'"
    for table, columns in {
        "cronlock": f"'a' AS name, {long_ago} AS started_at",
        '"JobLock"': f"'b' AS name, {long_ago} AS started_at",
        "shedlock": f"'c' AS name, {long_ago} AS locked_at, now() - interval '1 hour' AS lock_until",
        "account_locks": f"1 AS id, {long_ago} AS locked_at",
        "time_blocks": f"'d' AS name, {long_ago} AS started_at",
    }.items():
        database.sql(f"CREATE TABLE {table} AS SELECT {columns}")
    write_files(tmp_path, {"run/server.pid": str(os.getpid())})
    flags = "show", "--db", database.url, "--max-age", "0.001s", "--json"
    found = {it["name"]: it["state"] for it in call("locks", *flags).data["locks"]}
    assert found == {"a": "overdue", "b": "overdue", "c": "free", "run/server.pid": "held"}


def test_without_proc_a_lock_is_released_only_when_its_command_has_ended(database, start):
    assert call("locks", "setup", "--db", database.owner_url).code == 0
    without_proc = f"""
import runpy, sys
sys.path.insert(0, {str(ROOT)!r})
from _shared.host import processes
processes._HAS_PROC = False
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
    worker = "trap 'sleep 1; touch ended; exit' TERM; touch began; while :; do sleep 0.05; done"
    flags = "run", "--db", database.owner_url, "--name", "job"
    tick = start(
        sys.executable, "-c", without_proc, script_of("locks"), *flags, "--", "sh", "-c", 'sh -c "$0"; true', worker
    )
    until(lambda: Path("began").exists() and database.sql("SELECT FROM agent_debug.locks WHERE child_pid > 0"))
    tick.terminate()
    until(lambda: not database.sql("SELECT FROM agent_debug.locks"))
    assert Path("ended").exists()


def test_a_tick_with_no_limit_of_its_own_respects_the_holders(tick, database, start):
    start(*tick("--max-age", "2h", "--", "sh", "-c", WAITING))
    until(Path("ran").exists)
    database.sql("UPDATE agent_debug.locks SET started_at = now() - interval '20 minutes'")
    assert states("--db", database.url) == {ODD: "held"} and run(tick("--", "echo", "second")).out == ""
    assert run(tick("--max-age", "15m", "--", "echo", "second")).out == "second\n"
