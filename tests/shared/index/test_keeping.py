"""What an index keeps, where, and for how long; and what becomes of it when things go wrong."""

import json
import os
import random
import resource
import shutil
import signal
import stat
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from benchmarks.many_threads import fill
from cluster import dask_cluster
from indexed import SAYINGS, SECRET, Desk, assert_same_answers, bytes_in, make_index, with_cache
from support import AES_KEY, ENVIRONMENT, call, run, script_of, until, write_files

A_FEW = [("failures",), ("search", "--find", "missing"), ("search", "--sql", "SELECT * FROM events", "--limit", 999)]


@pytest.fixture
def cache(database, monkeypatch, tmp_path):
    return with_cache(monkeypatch, tmp_path, {".env": f"DATABASE_URL={database.url}"})


@pytest.fixture
def desk(database, cache):
    made = Desk(database.saver())
    for number, saying in enumerate(SAYINGS[:5]):
        made.say(f"t{number}", saying, f"u_{number % 2}")
    return made


def index_of(*question):
    return call(*question, "--json").data.get("index")


def command(topic, *flags):
    return [sys.executable, str(script_of(topic)), "--json", *flags]


def test_nothing_is_kept_unasked(desk, cache):
    assert index_of("failures") is None
    assert not cache.parent.exists()


def test_it_is_private_and_outside_the_project(desk, cache):
    index = make_index()
    assert (Path(index["path"]).parent, index["threads"], index["refreshed"]) == (cache, 5, 5)
    assert {stat.S_IMODE(path.stat().st_mode) for path in cache.iterdir()} == {0o600}
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    assert os.listdir() == [".env"]
    assert b"r3ad-0nly-pw" not in bytes_in(cache)


def test_git_ignores_it_where_the_cache_is_in_the_project(desk, monkeypatch):
    monkeypatch.setitem(ENVIRONMENT, "XDG_CACHE_HOME", str(Path(".cache").absolute()))
    make_index()
    subprocess.run(["git", "init", "-q"], check=True)
    assert run(["git", "status", "--porcelain"]).lines == ["?? .env"]


def test_only_what_has_changed_is_read(desk, database):
    make_index()
    desk.resume("t2")
    desk.retry("t3", is_mended=False)
    desk.say("new", "hello")
    assert index_of("failures")["refreshed"] == 3
    assert index_of("loops")["refreshed"] == 0


@pytest.mark.parametrize("flags", [[], ["--since", "2090-01-01"], ["--find", "zeppelin"], ["--meta", "user_id=none"]])
def test_a_deleted_thread_is_wiped(flags, desk, cache):
    desk.say("forget-me", "my name is Quillfeather")
    make_index()
    assert_same_answers()
    assert b"Quillfeather" in bytes_in(cache)
    desk.delete("forget-me")
    assert index_of("search", *flags)["threads"] == 5
    assert b"quillfeather" not in bytes_in(cache).lower()
    assert b"forget-me" not in bytes_in(cache)


def test_a_text_that_is_redacted_in_place_is_wiped(desk, database, cache):
    desk.say("t9", "my name is Quillfeather")
    make_index()
    for table in ("checkpoint_writes", "checkpoint_blobs"):
        redacted = "decode(replace(encode(blob, 'escape'), 'Quillfeather', 'xxxxxxxxxxxx'), 'escape')"
        database.sql(f"UPDATE {table} SET blob = {redacted} WHERE thread_id = 't9'")
    assert call("search", "--find", "Quillfeather", "--json").data["total"] == 0
    assert b"quillfeather" not in bytes_in(cache).lower()


def test_only_the_chosen_threads_are_kept(desk, cache):
    assert make_index("--meta", "user_id=u_1")["threads"] == 2
    assert {said["threads"] for said in assert_same_answers()} == {2}
    assert b"where is A-1" not in bytes_in(cache)
    assert make_index()["threads"] == 5
    since = datetime.now(UTC).isoformat()
    desk.say("new", "hello")
    assert make_index("--since", since)["threads"] == 1
    assert {said["threads"] for said in assert_same_answers()} == {1}
    assert b"where is A-1" not in bytes_in(cache)


def test_one_thread_is_kept_and_not_those_that_start_alike(desk):
    desk.say("t10", "hello")
    desk.say("customer-17", "hello")
    assert make_index("--thread-id", "t1")["threads"] == 1
    assert index_of("search")["threads"] == 1
    assert make_index("--thread-id", "cust")["threads"] == 1
    desk.say("customer-18", "hello")
    assert index_of("search")["threads"] == 1


@pytest.mark.parametrize("remove", [lambda: Path("logs/a.jsonl").unlink(), lambda: shutil.rmtree("logs")])
def test_deleted_files_are_wiped(remove, cache):
    write_files(Path(), {"logs/a.jsonl": {"thread_id": "t", "tool": "lookup", "result": "Quillfeather"}})
    make_index("--file", "logs")
    remove()
    assert call("search", "--file", "logs").out == ""
    assert b"quillfeather" not in bytes_in(cache).lower()


def test_a_flag_on_how_to_read_leaves_it_as_it_is(desk):
    make_index()
    assert index_of("failures", "--timezone", "UTC") is None
    assert index_of("failures")["refreshed"] == 0


def test_a_long_reading_says_how_to_make_one(desk, monkeypatch):
    assert call("failures", "--json").data["notes"] == []
    monkeypatch.setattr("_shared.activity.sources._LONG", 0)
    monkeypatch.setattr("_shared.activity.sources._MANY", 5)
    assert call("failures", "--json", "--no-index").data["notes"] == []
    monkeypatch.setattr(sys, "argv", [str(script_of("failures"))])
    monkeypatch.setattr("_shared.cli._STARTED_IN", os.getcwd())
    pasted = call("failures").line("note:").rpartition(": ")[2]
    assert run(["bash", "-c", pasted]).line("threads:") == "threads: 5, of which 5 were read now"
    assert call("failures", "--json").data["notes"] == []


def test_the_monitor_speaks_of_it_too(desk, monkeypatch):
    monkeypatch.setattr("_shared.activity.sources._LONG", 0)
    monkeypatch.setattr("_shared.activity.sources._MANY", 5)
    assert call("monitor").line("note:").endswith("--index")
    path = Path(make_index()["path"])
    desk.say("t5", "where is F-6")
    index = index_of("monitor")
    assert (index["threads"], index["refreshed"]) == (6, 1)
    path.with_suffix(".json").write_text("{")
    assert "the index is not used" in call("monitor").line("warning:")


def test_none_is_advised_for_a_source_that_search_does_not_read(desk, monkeypatch):
    monkeypatch.setattr("_shared.activity.sources._LONG", 0)
    monkeypatch.setattr("_shared.activity.sources._MANY", 5)
    write_files(Path(), {"agent-debug.toml": '[agents.desk.activity]\nsource = "checkpoints"'})
    data = call("monitor", "--json").data
    assert data["agents"][0]["activity"].startswith("checkpoints in")
    assert "notes" not in data


def test_an_installed_skill_shares_it_with_the_packs_own(desk):
    assert run([Path(sys.executable).with_name("agent-debug-skills"), "install"]).code == 0
    make_index()
    installed = run([sys.executable, ".agents/skills/agent-debug-loops/scripts/debug_loops.py", "--json"])
    assert installed.data["index"]["refreshed"] == 0


def test_an_outage_keeps_it_from_other_settings_and_shows_its_limits(desk, database):
    make_index("--meta", "user_id=u_1")
    database.sql(f"ALTER ROLE {database.name}_reader NOLOGIN")
    write_files(Path(), {"agent-debug.toml": 'failed_results = "shipped"'})
    assert call("failures").is_refusal(3)
    Path("agent-debug.toml").unlink()
    assert "only of threads with user_id=u_1" in call("failures").line("warning: this is from the index of 2 threads")


def test_with_a_table_withheld_it_says_its_age(desk, database):
    make_index()
    database.sql(f"REVOKE SELECT ON checkpoint_writes FROM {database.name}_reader")
    shown = call("loops", "--check")
    assert shown.code == 3
    assert "permission denied" in shown.line("warning: this is from the index of 5 threads, last refreshed")


def test_wrong_calls(desk, cache, monkeypatch):
    assert call("search", "--index", "--meta", "api_key=Key99887766").is_refusal(2, "names a secret")
    assert call("search", "--index", "--show-secrets").is_refusal(2)
    assert call("search", "--cluster", "127.0.0.1:1").is_refusal(2, "add --index")
    assert not cache.exists()
    monkeypatch.setitem(ENVIRONMENT, "XDG_CACHE_HOME", str(Path(".env").absolute()))
    assert call("search", "--index").is_refusal(3, "XDG_CACHE_HOME")


def test_another_database_is_not_kept(desk, new_database, cache):
    make_index()
    with new_database() as other:
        Desk(other.saver()).say("t0", "my name is Quillfeather")
        assert index_of("failures", "--db", other.url) is None
    assert b"Quillfeather" not in bytes_in(cache)


def test_dropping_and_passing_by(desk, cache):
    path = make_index()["path"]
    assert index_of("failures", "--no-index") is None
    shown = call("failures", "--show-secrets", "--json")
    assert "index" not in shown.data
    assert SECRET in shown.out
    line = run([sys.executable, script_of("doctor"), "--no-graph"]).line("index:")
    assert line.startswith(f"index: {path} (")
    assert "kB, last refreshed" in line
    write_files(Path(), {".env": "DATABASE_URL=sqlite:///moved.db"})
    assert call("search", "--drop-index").line("removed:").startswith(f"removed: {path}")
    assert list(cache.iterdir()) == []
    assert call("search", "--drop-index").lines == ["removed: none, as there is no index"]


def test_an_encrypted_store_needs_its_flag(database, cache):
    write_files(Path(), {".env": f"DATABASE_URL={database.url}\nLANGGRAPH_AES_KEY={AES_KEY}"})
    Desk(database.saver(serde=EncryptedSerializer.from_pycryptodome_aes(key=AES_KEY.encode()))).say("t", "missing B-2")
    assert call("search", "--index").is_refusal(2, "encrypted", "--index-encrypted")
    assert list(cache.iterdir()) == []
    assert call("search", "--index-encrypted", "--json").data["index"]["threads"] == 1
    assert_same_answers(questions=A_FEW)
    write_files(Path(), {".env": f"DATABASE_URL={database.url}"})
    assert_same_answers(questions=A_FEW)
    assert b"missing B-2" not in bytes_in(cache)


def test_a_store_that_is_encrypted_later_is_not_kept(desk, database, cache):
    write_files(Path(), {".env": f"DATABASE_URL={database.url}\nLANGGRAPH_AES_KEY={AES_KEY}"})
    make_index()
    Desk(database.saver(serde=EncryptedSerializer.from_pycryptodome_aes(key=AES_KEY.encode()))).say("t", "Quillfeather")
    assert_same_answers(questions=A_FEW)
    assert b"Quillfeather" not in bytes_in(cache)


def test_another_setting_or_release_rebuilds_it(desk, monkeypatch):
    make_index()
    before = call("failures", "--json").data["failure_count"]
    write_files(Path(), {"agent-debug.toml": 'failed_results = "shipped"'})
    after = call("failures", "--json").data
    assert (after["failure_count"], after["index"]["refreshed"]) == (before + 1, 5)
    write_files(Path(), {"agent-debug.toml": 'failed_results = "shipped"\ntoken_budget = 5'})
    assert index_of("failures")["refreshed"] == 0
    monkeypatch.setattr("_shared.index.ties._release", lambda: "another")
    assert index_of("failures")["refreshed"] == 5


def test_a_role_sees_only_what_it_may(desk, database, cache):
    make_index()
    name, url = database.role("narrow", "SELECT ON ALL TABLES IN SCHEMA public")
    database.sql("ALTER TABLE checkpoints ENABLE ROW LEVEL SECURITY")
    database.sql(f"CREATE POLICY own ON checkpoints TO {name} USING (thread_id = 't1')")
    write_files(Path(), {".env": f"DATABASE_URL={url}"})
    first, *_ = assert_same_answers(questions=A_FEW)
    assert (first["threads"], first["refreshed"]) == (1, 1)
    assert b"where is A-1" not in bytes_in(cache)


def test_with_the_source_down_it_says_its_age(desk, database):
    make_index()
    before = call("failures", "--json").data
    database.sql(f"ALTER ROLE {database.name}_reader NOLOGIN")
    after = call("failures", "--json").data
    assert (after["failure_count"], after["thread_count"]) == (before["failure_count"], 5)
    (warning,) = after["warnings"]
    assert warning.startswith("this is from the index of 5 threads, last refreshed ")
    assert "is not permitted to log in" in warning
    for question in (["failures"], ["loops"], ["search", "--find", "missing"], ["tokens"]):
        assert call(*question, "--check").code == 3
    assert "where is A-1" in call("transcript", "--thread-id", "t0").out
    assert call("transcript", "--thread-id", "newer").is_refusal(3, "is not permitted to log in")
    assert call("failures", "--no-index").is_refusal(3)
    assert call("search", "--index").is_refusal(3)
    assert call("monitor", "--review").is_refusal(3)
    assert index_of("failures")["threads"] == 5


@pytest.mark.parametrize("seed", range(3))
def test_damage_gives_no_wrong_answer(seed, desk):
    chance = random.Random(seed)
    path = Path(make_index()["path"])

    def flipped(data):
        places = [place for place, byte in enumerate(data) if byte]
        for place in chance.sample(places, chance.choice([1, 10, 300])):
            data[place] ^= 1 << chance.randrange(8)
        return data

    for damaged in (flipped, flipped, lambda data: data[: chance.randrange(len(data))], lambda _: b"no database" * 999):
        path.write_bytes(damaged(bytearray(path.read_bytes())))
        assert_same_answers(questions=A_FEW)
    assert (index_of("failures")["threads"], index_of("failures")["refreshed"]) == (5, 0)


def test_a_damaged_request_keeps_nothing_more(desk):
    Path(make_index()["path"]).with_suffix(".json").write_text("{")
    data = call("failures", "--json").data
    assert (data["thread_count"], "index" in data) == (5, False)
    assert data["warnings"][0].startswith("the index is not used")
    assert make_index()["threads"] == 5


def test_a_full_disk(database, cache):
    def with_little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    def limited(*words):
        return subprocess.run(command(*words), env=ENVIRONMENT, capture_output=True, preexec_fn=with_little_room)

    fill(database, 300)
    refused = limited("search", "--index")
    assert (refused.returncode, b"the index cannot be written" in refused.stderr) == (3, True)
    data = json.loads(limited("loops").stdout)
    assert data["calls"] == 1200
    assert "cannot be written" in data["warnings"][0]
    assert make_index()["threads"] == 300


def test_killed_and_then_several_at_once(database, cache, start):
    fill(database, 2000)
    killed = start(*command("search", "--index"), stdout=subprocess.DEVNULL)
    until(lambda: any(file.stat().st_size > 9_000_000 for file in cache.glob("*.sqlite*")), 120)
    os.kill(killed.pid, signal.SIGKILL)
    questions = [("search", "--index"), ("failures",), ("search", "--sql", "SELECT count(*) FROM events")]
    running = [start(*command(*question), stdout=subprocess.PIPE) for question in questions]
    made, failures, counted = (json.loads(process.stdout.read()) for process in running)
    assert made["index"]["threads"] == 2000
    assert (failures["thread_count"], failures["failure_count"], failures["warnings"]) == (2000, 2, [])
    assert counted["rows"] == [[2000 * 28]]


def test_on_a_cluster_with_the_workers_own_role(desk, database, new_database, cache, tmp_path):
    name, url = database.role("worker", "SELECT ON ALL TABLES IN SCHEMA public")
    for number in range(30):
        desk.say(f"more-{number}", "where is A-1")
    theirs = write_files(tmp_path / "theirs", {".env": f"DATABASE_URL={url}"})
    database.sql(f"REVOKE SELECT ON checkpoint_writes FROM {name}")
    with dask_cluster(tmp_path / "cluster", AGENT_DEBUG_BACKEND=theirs) as cluster, new_database() as other:
        indexing = command("search", "--index", "--cluster", cluster.address)
        assert run(indexing).is_refusal(3, "the worker on", name, "permission denied")
        Desk(other.saver()).say("elsewhere", "hello")
        write_files(theirs, {".env": f"DATABASE_URL={other.url}"})
        assert run(indexing).is_refusal(3, "does not have these threads")
        write_files(theirs, {".env": f"DATABASE_URL={url}"})
        database.sql(f"GRANT SELECT ON checkpoint_writes TO {name}")
        data = run(indexing).data
    assert (data["index"]["threads"], data["index"]["refreshed"]) == (35, 35)
    assert data["guard"]["files"] in ("kernel", "audit hooks")
    assert SECRET.encode() not in bytes_in(cache)
    assert_same_answers(questions=A_FEW)
