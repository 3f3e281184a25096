"""An index never changes an answer."""

import json
import random
import sqlite3
from datetime import UTC, datetime
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from indexed import QUESTIONS, SAYINGS, SECRET, Desk, assert_same_answers, bytes_in, make_index, with_cache
from support import call

IDS = [f"t{number}" for number in range(6)]
OF_EVENTS = [question for question in QUESTIONS if question[0] not in ("claims", "monitor")]


def change(desk, chance):
    thread_id = chance.choice(IDS)
    changes = [
        *[lambda: desk.say(thread_id, chance.choice(SAYINGS), chance.choice(["u_1", "u_2"]))] * 3,
        lambda: desk.resume(thread_id),
        lambda: desk.retry(thread_id, chance.random() < 0.5),
        lambda: desk.fork(thread_id, chance.randrange(10)),
        lambda: desk.delete(thread_id),
    ]
    chance.choice(changes)()


@pytest.mark.parametrize(("store", "seed"), [("postgres", 1), ("postgres", 2), ("postgres", 3), ("sqlite", 4)])
def test_after_runs_resumes_retries_forks_and_deletions(store, seed, database, monkeypatch, tmp_path):
    url = database.url if store == "postgres" else f"sqlite:///{tmp_path}/app/threads.db"
    cache = with_cache(monkeypatch, tmp_path, {".env": f"DATABASE_URL={url}"})
    if seed > 1:  # so that versions are asked for in several pages
        monkeypatch.setattr("_shared.activity.slices._PAGE", seed)
    desk = Desk(
        database.saver() if store == "postgres" else SqliteSaver(sqlite3.connect("threads.db", check_same_thread=False))
    )
    chance = random.Random(seed)
    for thread_id, saying in zip(IDS, SAYINGS, strict=False):
        desk.say(thread_id, saying)
    assert make_index()["threads"] == 6
    for _ in range(3):
        middle = datetime.now(UTC).isoformat()
        for _ in range(7):
            change(desk, chance)
        desk.say("always", chance.choice(SAYINGS))
        said = assert_same_answers(questions=chance.sample(QUESTIONS, len(QUESTIONS)))
        stored = {saved.config["configurable"]["thread_id"] for saved in desk.saver.list(None)}
        assert said[-1]["threads"] == len(stored)
        assert said[-1]["refreshed"] == 0
        assert_same_answers(chance.choice(["--since", "--until"]), middle, questions=chance.sample(OF_EVENTS, 5))
        assert SECRET[10:30].lower().encode() not in bytes_in(cache).lower()


def test_a_thread_that_was_running_is_no_longer(database, monkeypatch, tmp_path):
    with_cache(monkeypatch, tmp_path, {".env": f"DATABASE_URL={database.url}"})
    desk = Desk(database.saver())
    desk.graph.invoke(
        {"messages": [("user", "A-1")]},
        {"configurable": {"thread_id": "t", "user_id": "u_1"}},
        interrupt_before=["tools"],
    )
    make_index()
    assert call("failures", "--json").data["running_threads"] == 1
    monkeypatch.setattr("_shared.events.statuses.A_MOMENT", 0)
    assert call("failures", "--json").data["running_threads"] == 0
    assert_same_answers()


def test_a_tool_is_known_by_a_thread_that_comes_later(database, monkeypatch, tmp_path):
    with_cache(monkeypatch, tmp_path, {".env": f"DATABASE_URL={database.url}"})
    desk = Desk(database.saver())
    desk.say("first", "invent F-6")
    make_index()
    assert call("failures", "--json").data["failure_count"] == 1
    asked = {"role": "assistant", "content": "", "tool_calls": [{"id": "1", "name": "find_parcel", "args": {}}]}
    answered = [("user", "hi"), asked, {"role": "tool", "content": "in Leeds", "tool_call_id": "1"}]
    desk.graph.invoke({"messages": answered}, {"configurable": {"thread_id": "second"}})
    assert call("failures", "--json").data["failure_count"] == 0


@pytest.mark.xdist_group("demo")
def test_on_the_demo_with_its_traces_and_tables(demo, monkeypatch, tmp_path):
    with_cache(monkeypatch, tmp_path, {".env": ""})
    flags = ("--backend", demo.project)
    threads = make_index(*flags)["threads"]
    assert threads > 20
    assert {said["threads"] for said in assert_same_answers(*flags, questions=QUESTIONS[:8])} == {threads}


def test_a_log_that_grows_and_is_rotated(monkeypatch, tmp_path):
    def rows(thread_id, *results):
        return "".join(
            json.dumps({"thread_id": thread_id, "time": 1.8e9 + number, "tool": "lookup", "result": result}) + "\n"
            for number, result in enumerate(results)
        )

    first = rows("a", "Error: missing B-2", "Quillfeather") + rows("b", f"Error: {SECRET}") + "not JSON\n"
    cache = with_cache(monkeypatch, tmp_path, {".env": "", "calls.jsonl": first})
    questions = [question for question in OF_EVENTS if "user_id" not in question]
    assert make_index("--file", "calls.jsonl")["threads"] == 2
    assert_same_answers("--file", "calls.jsonl", questions=questions)
    Path("calls.jsonl").write_text(first + rows("b", "order found") + rows("c", "Straße"))
    assert assert_same_answers("--file", "calls.jsonl", questions=questions)[0]["refreshed"] == 2
    Path("calls.jsonl").write_text(rows("c", "Straße"))
    assert assert_same_answers("--file", "calls.jsonl", questions=questions)[0]["threads"] == 1
    assert b"quillfeather" not in bytes_in(cache).lower()
    assert SECRET.encode() not in bytes_in(cache)
