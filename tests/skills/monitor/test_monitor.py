import dataclasses
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psycopg
import pytest

from _shared.host import processes
from logs import rows, write_lines
from private_postgres import private_postgres
from support import Database, call, run, script_of, until, write_files

POLL = ("poll", {}, "queued")
SETTINGS = """
[agents.a]
activity = { files = "log" }
user = "root"
reads = "/"
"""


def log(calls, ago=0, **more):
    write_lines(
        [
            row | {"timestamp": time.time() - ago}
            for row in rows(calls, **{"input_tokens": 9, "output_tokens": 1, **more})
        ]
    )


def checks(*flags):
    (agent,) = call("monitor", "--json", *flags).data["agents"]
    only_polls = ("side effects", False)
    found = [check for check in agent["checks"] if (check["name"], check["counts"]) != only_polls]
    return {check["name"]: check["status"] for check in found if check["status"] != "ok"}


@pytest.fixture
def healthy(database, tmp_path):
    write_files(tmp_path, {"agent-debug.toml": f'db = "{database.owner_url}"\n{SETTINGS}'})
    database.sql("CREATE TABLE t AS SELECT generate_series(1, 400) AS id")
    for command in (
        "locks setup",
        "monitor setup",
        "db-writes install --table t",
        "monitor progress --agent a --step x",
    ):
        assert call(*command.split()).code == 0
    database.sql("INSERT INTO agent_debug.lock_log (name, event) VALUES ('a', 'release')")
    log([POLL])
    return database


def test_a_healthy_agent_gives_no_alert_and_looking_changes_nothing(healthy):
    healthy.sql("UPDATE t SET id = id WHERE id < 5")
    log([POLL] * 9, ago=7200)
    before = healthy.contents()
    assert checks() == {} and call("monitor", "--check", "--db", healthy.owner_url).code == 0
    assert call("monitor", "--check").code == 0 and healthy.contents() == before


def test_each_signal_alone(healthy):
    log([POLL], input_tokens=1_000_001)
    assert checks() == {"tokens": "alert", "context bomb": "alert"}
    log([("write_file", {"path": "absent"}, "ok")])
    assert checks() == {"side effects": "alert"} and call("monitor", "--check").code == 1
    log([POLL])
    healthy.sql("UPDATE agent_debug.progress_log SET at = now() - interval '16 minutes'")
    healthy.sql(
        "INSERT INTO agent_debug.progress_log (agent, step, at) VALUES ('a', "
        "'x', now() + interval '1 day'), ('b', 'x', now())"
    )
    assert checks() == {"progress": "alert"} and checks("--max-silence", "17m") == {}
    healthy.sql("DO $$ BEGIN FOR n IN 1..100 LOOP DELETE FROM t WHERE id = n; END LOOP; END $$")
    assert checks("--max-silence", "1h") == {"wide write": "alert"}


def test_a_secret_in_the_id_of_a_thread_is_masked_in_every_detail(healthy):
    refusal = "Error: wave is not a valid tool, try one of [poll]."
    log([*[POLL] * 9, ("wave", {}, refusal)], run_id="password=hunter2-Zx9", input_tokens=1_000_001)
    (agent,) = call("monitor", "--json").data["agents"]
    details = {check["name"]: check["detail"] for check in agent["checks"]}
    for name in ("loop", "invented tool", "context bomb"):
        assert "'password=***'" in details[name]
    assert "hunter2" not in str(details)


def test_what_is_down_or_not_set_up_is_unknown_and_hides_nothing(database, tmp_path):
    log([POLL] * 6)
    unknown = dict.fromkeys(("progress", "stuck lock", "wide write"), "unknown")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for url in (database.url, f"postgresql://u:hunter2@127.0.0.1:{closed.getsockname()[1]}/d"):
            write_files(tmp_path, {"agent-debug.toml": f'db = "{url}"\n{SETTINGS}'})
            assert checks() == {**unknown, "loop": "alert"} and "hunter2" not in call("monitor").out
    write_files(tmp_path, {"agent-debug.toml": f'db = "{database.url}"\n{SETTINGS}skip = ["stuck lock", "wide write"]'})
    Path("log").write_text("")
    assert len(checks()) == 8 and call("monitor", "--check").code == 3
    write_lines([{"timestamp": time.time(), "input_tokens": 1}])
    assert {"loop", "invented tool", "side effects"} < checks().keys()
    log([POLL])
    database.sql("CREATE TABLE progress_log AS SELECT now() AS created_at")
    assert call("monitor", "--check").code == 0


def test_an_alert_is_sent_once_for_an_incident(healthy):
    def sent(command="cat >> sent"):
        Path("sent").write_text("")
        result = call("monitor", "--on-alert", command, "--state", "state", "--prometheus", "a.prom")
        return result.code or (Path("sent").read_text() and json.loads(Path("sent").read_text())["new_incidents"])

    loop = [{"agent": "a", "check": "loop"}]
    assert not sent()
    log([POLL] * 6)
    assert [sent("exit 9"), sent(), sent()] == [3, loop, ""]
    metrics = Path("a.prom").read_text().splitlines()
    assert 'agent_debug_check{agent="a",check="loop",status="alert"} 1' in metrics
    assert 'agent_debug_tokens_last_hour{agent="a"} 60' in metrics and Path("a.prom").stat().st_mode & 0o777 == 0o644
    Path("log").unlink()
    assert not sent()
    log([POLL] * 7)
    assert not sent()
    log([POLL] * 7, run_id="another")
    assert sent() == loop
    log([POLL])
    assert not sent()
    log([POLL] * 7)
    assert sent() == loop and not list(Path().glob(".*.tmp"))


def test_stop_run_ends_only_the_tick_that_loops(healthy, start):
    def stop():
        return call("monitor", "--stop-run", "--json").data["actions"]

    tick = start(sys.executable, script_of("locks"), "run", "--name", "a", "--", "sh", "-c", "touch ran; sleep 60")
    until(Path("ran").exists)
    assert stop() == []
    log([POLL] * 6, ago=60)
    assert "was taken after" in stop()[0]
    log([POLL] * 6)
    until(lambda: healthy.sql("SELECT child_pid FROM agent_debug.locks")[0][0])
    change = (
        "UPDATE agent_debug.locks SET process_start = process_start::bigint "
        "+ {0}, child_start = child_start::bigint + {0}"
    )
    healthy.sql(change.format(1))
    assert stop()[0].startswith("not stopped") and tick.poll() is None
    healthy.sql(change.format(-1))
    healthy.sql("INSERT INTO agent_debug.lock_log (name, event) VALUES ('b', 'release')")
    settings = Path("agent-debug.toml").read_text()
    Path("agent-debug.toml").write_text(settings.replace("activity = ", "# ") + '[activity]\nfiles = "log"')
    assert "another's" in stop()[0]
    Path("agent-debug.toml").write_text(settings + SETTINGS.replace("agents.a", "agents.b"))
    assert ["another's" in it for it in stop()] == [True, True]
    Path("agent-debug.toml").write_text(settings)
    assert stop()[0].startswith("stopped") and tick.wait() == 128 + signal.SIGTERM
    assert healthy.sql("SELECT FROM agent_debug.locks") == []


def forge(database, pid, column="pid"):
    start = {"pid": "process_start", "child_pid": "child_start"}[column]
    database.sql("DELETE FROM agent_debug.locks")
    database.sql(
        f"INSERT INTO agent_debug.locks (name, owner, started_at, {column}, {start}) "
        "VALUES ('a', 'forged', now() - interval '1 minute', %s, %s)",
        [pid, processes.find_process(pid).start],
    )


@pytest.mark.parametrize("column", ["pid", "child_pid"])
def test_stop_run_does_not_take_the_rows_word(healthy, start, new_database, column):
    def tick(name, *flags):
        started = start(sys.executable, script_of("locks"), "run", "--name", name, *flags, "--", "sleep", "60")
        until(
            lambda: [it.name for it in processes.with_descendants(processes.find_process(started.pid))][1:] == ["sleep"]
        )
        return started

    log([POLL] * 6)
    with new_database() as other:
        assert call("locks", "setup", "--db", other.owner_url).code == 0
        strangers = [
            start("sleep", "60"),
            start(sys.executable, "-c", "import time; time.sleep(60)", "debug_locks.py", "run", "--name", "a"),
            tick("another", "--db", other.owner_url),
            tick("a", "--db", other.owner_url),
        ]
        for pid in (*(it.pid for it in strangers), os.getpid(), 1):
            forge(healthy, pid, column)
            assert "neither `locks run`" in call("monitor", "--stop-run", "--json").data["actions"][0]
        assert [it.poll() for it in strangers] == [None] * 4


def test_stop_run_ends_a_command_that_outlived_its_holder(healthy, start):
    command = "trap '' TERM; touch ran; until [ -e orphaned ]; do sleep 0.1; done; trap - TERM; : >ready; sleep 60"
    tick = start(sys.executable, script_of("locks"), "run", "--name", "a", "--", "sh", "-c", command)
    until(lambda: Path("ran").exists() and healthy.sql("SELECT child_pid FROM agent_debug.locks")[0][0])
    ((child,),) = healthy.sql("SELECT child_pid FROM agent_debug.locks")
    tick.kill()
    tick.wait()
    Path("orphaned").touch()
    until(Path("ready").exists)
    log([POLL] * 6)
    assert call("monitor", "--stop-run", "--json").data["actions"][0].startswith("stopped")
    assert processes.find_process(child) is None


def test_a_monitor_inside_the_tick_does_not_stop_what_runs_it(healthy, start):
    command = 'while [ ! -e go ]; do sleep 0.05; done; "$0" "$1" --stop-run > report'
    tick = start(
        sys.executable,
        script_of("locks"),
        "run",
        "--name",
        "a",
        "--",
        "sh",
        "-c",
        command,
        sys.executable,
        script_of("monitor"),
    )
    until(lambda: healthy.sql("SELECT child_pid FROM agent_debug.locks WHERE child_pid > 0"))
    log([POLL] * 6)
    Path("go").touch()
    assert tick.wait() == 0 and "the one that runs this monitor" in Path("report").read_text()


@pytest.mark.parametrize("topic", ["monitor", "doctor"])
@pytest.mark.cold
def test_no_process_forks_after_it_has_used_libpq(healthy, topic):
    """On macOS the child would crash."""
    Path("agent-debug.toml").write_text(Path("agent-debug.toml").read_text() + SETTINGS.replace("agents.a", "agents.b"))
    watching = """
import os, runpy, sys
def note(event, _):
    if event == "os.fork":
        os.write(2, b"forked late\\n" if "psycopg" in sys.modules else b"forked\\n")
sys.addaudithook(note)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
    result = run([sys.executable, "-c", watching, script_of(topic)])
    assert result.code == 0 and set(result.err.splitlines()) == {"forked"}


def test_a_shared_log_is_told_apart_by_its_agent_column(healthy):
    Path("agent-debug.toml").write_text(Path("agent-debug.toml").read_text() + SETTINGS.replace("agents.a", "agents.b"))
    write_lines([*rows([POLL] * 7, agent="b", timestamp=time.time()), *rows([POLL], agent="a", timestamp=time.time())])
    assert "loop" not in checks("--agent", "a") and checks("--agent", "b")["loop"] == "alert"


def test_what_it_cannot_see_is_not_ok(healthy, tmp_path):
    settings = Path("agent-debug.toml").read_text()
    Path("agent-debug.toml").write_text(f'{settings}role = "agnet"')
    assert checks() == {"wide write": "unknown"}
    with tempfile.TemporaryDirectory(dir="/tmp") as listable:
        Path(listable).chmod(0o744)
        Path("agent-debug.toml").write_text(settings.replace('"root"', '"nobody"').replace('"/"', f'"{listable}"'))
        assert checks() == {"permissions": "alert"}


@pytest.fixture
def replica(server, start):
    pid = (server.folder / "data/postmaster.pid").read_text().split()[0]
    programs, folder = Path(os.readlink(f"/proc/{pid}/exe")).parent, server.folder / "replica"
    owner = server.folder.stat()
    options = {"cwd": server.folder} | ({} if os.geteuid() else {"user": owner.st_uid, "group": owner.st_gid})
    copy = [programs / "pg_basebackup", "-RN", "-c", "fast", "-D", folder, "-d", server.url()]
    subprocess.run(copy, check=True, **options)
    start(programs / "postgres", "-D", folder, "-k", folder, "-h", "", "-F", stderr=subprocess.DEVNULL, **options)
    return dataclasses.replace(server, folder=folder)


@pytest.mark.skipif(sys.platform != "linux", reason="finds the server's programs through /proc")
class TestOnAReplica:
    @pytest.fixture
    def server(self):
        """Its own, since all of it is copied."""
        with private_postgres() as started:
            yield started

    @pytest.fixture
    def database(self, server):
        with Database(server, "copied") as made:
            yield made

    def test_a_lag_makes_verdicts_unknown(self, healthy, replica, monkeypatch):
        url = replica.url(healthy.name)
        until(lambda: call("monitor", "--check", "--db", url).code == 0)
        assert "only the primary knows" in call("locks", "show", "--db", url).out
        monkeypatch.setattr("_shared.databases.postgres._LAG_SLACK", 0)
        with psycopg.connect(url, autocommit=True) as session:
            session.execute("SELECT pg_wal_replay_pause()")
        healthy.sql("INSERT INTO t VALUES (999)")
        assert checks("--db", url) == dict.fromkeys(("progress", "stuck lock", "wide write"), "unknown")
        claims = write_lines([{"table": "t", "key": {"id": 999}}], "claims")
        found = [
            call("claims", "--claims", claims, "--db", it, "--json").data["claims"][0] for it in (url, healthy.url)
        ]
        assert [it["status"] for it in found] == ["unverifiable", "confirmed"]
