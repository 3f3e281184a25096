"""Slices that other processes read give what one process does."""

import contextlib
import sys
from pathlib import Path

import pytest

from _shared.activity.sources import Activity
from _shared.events.selection import Selection
from _shared.settings import find_backend
from benchmarks.many_threads import fill
from indexed import QUESTIONS, SAYINGS, Desk, make_index, with_cache, without_index_and_ages
from support import call, run, script_of, until, write_files


@pytest.fixture
def threads(database, monkeypatch, tmp_path):
    with_cache(monkeypatch, tmp_path, {".env": f"DATABASE_URL={database.url}"})
    monkeypatch.setattr("_shared.activity.slices._SLICE", 3)
    monkeypatch.setattr("_shared.activity.slices._WORTH_WORKERS", 5)
    desk = Desk(database.saver())
    for number in range(23):
        desk.say(f"t{number}", SAYINGS[number % len(SAYINGS)], f"u_{number % 2}")


def answer_with(processes, *question):
    write_files(Path(), {"agent-debug.toml": f"processes = {processes}"})
    return without_index_and_ages(call(*question, "--json").data)


def sessions(database):
    others = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    until(lambda: not database.sql(others))
    return database.sql("SELECT sessions FROM pg_stat_database WHERE datname = current_database()")[0][0]


@pytest.mark.parametrize("question", [QUESTIONS[number] for number in (1, 3, 6, 8, 13, 14)], ids=lambda words: words[0])
def test_the_same_answer(question, threads):
    assert answer_with(2, *question) == answer_with(1, *question)


def test_one_connection_for_each_worker(threads, database):
    counts = [sessions(database)]
    for processes in (1, 3):
        answer_with(processes, "loops")
        counts.append(sessions(database))
    assert (counts[2] - counts[1]) - (counts[1] - counts[0]) == 3


def test_their_connections_end_with_the_reading(threads, database):
    write_files(Path(), {"agent-debug.toml": "processes = 3"})
    activity = Activity(find_backend({}), Selection())
    ours = "SELECT count(*) FROM pg_stat_activity WHERE usename = %s", [f"{database.name}_reader"]
    with contextlib.ExitStack() as exits:
        assert len(list(activity.read(activity.open(exits)))) == 23
        assert until(lambda: database.sql(*ours) == [(1,)])


def test_workers_fill_an_index_and_read_its_copies(threads):
    alone = answer_with(1, "failures")
    write_files(Path(), {"agent-debug.toml": "processes = 2"})
    assert make_index()["refreshed"] == 23
    assert answer_with(2, "failures") == alone


def test_a_worker_that_is_refused_a_connection_costs_only_time(threads, database):
    alone = answer_with(1, "failures")
    database.sql(f"ALTER ROLE {database.name}_reader CONNECTION LIMIT 3")
    assert answer_with(5, "failures") == alone


@pytest.mark.cold
def test_a_worker_runs_the_backends_code_under_the_guard_and_may_die(database, tmp_path):
    serializer = """
        import os, sys
        from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

        try:
            open("written", "w")
        except OSError:
            pass

        class Serializer(JsonPlusSerializer):
            def loads_typed(self, typed):
                if b"zeppelin" in typed[1] and sys.argv[0] == "-c":
                    os._exit(1)
                return super().loads_typed(typed)
    """
    settings = 'serializer = "own:Serializer"\nprocesses = 2'
    write_files(tmp_path, {".env": f"DATABASE_URL={database.url}", "own.py": serializer, "agent-debug.toml": settings})
    fill(database, 1300)
    data = run([sys.executable, script_of("failures"), "--json"]).data
    assert (data["thread_count"], data["failure_count"], data["stopped"]) == (1300, 1, ["write written"])
    assert not (tmp_path / "written").exists()
