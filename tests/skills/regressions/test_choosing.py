"""Which threads are replayed."""

import random
import sys

import pytest

from changing import App, groups
from strict_agent import skill
from support import script_of, thread, write_files

sys.path.append(str(script_of("regressions").parent))

from regression_check.choosing import FEW_STEPS, Chosen, Outline, sample_of

SOURCE = """
def one(state):
    return {"note": "a"}
today = chain(one).add_node("rare", lambda state: {"note": "rare"})
today.add_conditional_edges("one", lambda state: "rare" if said(state) == "rare" else END)
"""


def outlines(count):
    shapes = random.Random(1).choices(range(40), [0.6**rank for rank in range(40)], k=count)
    return [Outline(Chosen(None, f"t{number}"), 10, frozenset({str(shape)})) for number, shape in enumerate(shapes)]


def test_few_steps_are_all_taken():
    assert sample_of(outlines(FEW_STEPS // 10)) == set(outlines(FEW_STEPS // 10))


def test_a_sample_has_every_shape_in_any_order_of_the_threads():
    many = outlines(20_000)
    sample = sample_of(many)
    assert {outline.shapes for outline in sample} == {outline.shapes for outline in many}
    assert len(sample) == FEW_STEPS // 10
    assert sample_of(many[::-1]) == sample


def test_the_sample_of_a_large_store_is_stated_and_holds_the_rare_turn(tmp_path, database):
    app = App(tmp_path, SOURCE, "usual", "rare", database=database)
    for table in ("checkpoints", "checkpoint_blobs", "checkpoint_writes"):
        row = "jsonb_populate_record(stored, jsonb_build_object('thread_id', 't' || n))"
        copies = f"SELECT copy.* FROM {table} stored, generate_series(1, 6000) n, {row} copy"
        database.sql(f"INSERT INTO {table} {copies} WHERE stored.thread_id = 'usual'")
    database.sql("ANALYZE")
    sample = app.run("--list-threads").lines
    assert "rare" in sample
    assert len(sample) == FEW_STEPS // 2
    assert len(app.run("--list-threads", "--all").lines) == 6002


def test_several_pairs_of_processes_give_the_same_report(tmp_path):
    app = App(tmp_path, SOURCE, "rare", *(f"t{number}" for number in range(130))).edit('"a"', '"b"')
    assert app.report("--processes", "4") == app.report("--processes", "2")


@pytest.mark.parametrize(
    ("flags", "chosen"), [("--meta plan=pro", ["paid"]), ("--thread-id fr", ["free"]), ("--since 1h", ["free", "paid"])]
)
def test_the_usual_flags(tmp_path, flags, chosen):
    app = App(tmp_path, SOURCE, "free")
    app.graph.invoke({"messages": ["hi"]}, thread("paid", plan="pro"))
    assert groups(app.edit('"a"', '"b"').report(*flags.split())) == [("one", "writes something else", chosen)]


@pytest.mark.parametrize(
    "files",
    [
        {
            "requirements.txt": "",
            "agent-debug.toml": 'activity.files = "log"',
            "log": '{"role": "user", "content": "hi"}',
        },
        {"requirements.txt": "", ".env": "DATABASE_URL=sqlite:///sessions.db"},
    ],
)
def test_a_backend_that_is_not_on_langgraph_gets_one_line(tmp_path, files):
    import sqlite3

    write_files(tmp_path, files)
    sqlite3.connect("sessions.db").executescript(
        "CREATE TABLE agent_sessions (session_id, created_at, updated_at);"
        "CREATE TABLE agent_messages (id INTEGER PRIMARY KEY, session_id, message_data, created_at);"
        * (".env" in files)
    )
    shown = skill("regressions", "--check")
    assert (shown.code, shown.err, len(shown.lines)) == (3, "", 1)
    assert "needs a backend on LangGraph" in shown.out


def test_a_file_that_is_no_exported_thread(tmp_path):
    app = App(tmp_path, SOURCE, "hi")
    assert app.run("--file", "app.py").is_refusal(2, "holds no exported thread")
