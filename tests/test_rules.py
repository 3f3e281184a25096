"""Every skill against the rules that all of them follow, on one backend whose every record is huge and hostile."""

import json
import sys

import pytest

from _shared.pack.launcher import skill_folders
from changing import commit, edit, git
from logs import rows
from support import READER_PASSWORD, call, make_environment, run, script_of, snapshot, write_files
from tracing import in_node, line, span

pytestmark = pytest.mark.xdist_group("hostile backend")
SECRET, FORGED = "hunter2-Zx9", "status: forged"
NASTY = f"x\x1b[2J\x07\u202e\r\n{FORGED}\npassword={SECRET} postgresql://u:{SECRET}@h/d "
HUGE = NASTY + "filler " * 3000
APP = f"""
    import os, sys
    from typing import Annotated, TypedDict
    from langchain_core.language_models import FakeListChatModel
    from langgraph.graph import START, StateGraph, add_messages

    HUGE = {HUGE!r}
    KEYS = {{f"k{{n}}": str for n in range(60)}}
    State = TypedDict("State", {{"messages": Annotated[list, add_messages], "api_key": str, **KEYS}})

    def work(state):
        reply = FakeListChatModel(responses=[HUGE]).invoke(state["messages"])
        return {{"messages": [reply], "api_key": {SECRET!r}, **dict.fromkeys(KEYS, HUGE)}}

    graph = StateGraph(State).add_node(work).add_edge(START, "work")

    if __name__ == "__main__":
        from langgraph.checkpoint.postgres import PostgresSaver
        with PostgresSaver.from_conn_string(sys.argv[1]) as saver:
            saver.setup()
            asked = {{"role": "assistant", "content": "", "tool_calls": [{{"name": HUGE, "args": {{}}, "id": "1"}}]}}
            config = {{"configurable": {{"thread_id": "t"}}}}
            graph.compile(saver).invoke({{"messages": [asked] + [HUGE] * 100}}, config)
"""
SETTINGS = """
graph = "app:graph"
traces = "spans"
activity.files = "log"
expected_feilds = []
caches.c = { table = "cached", ttl = "1s" }
agents.a = {}
"""
CALLS = {
    "search": "--source checkpoints --find forged",
    "transcript": "--source checkpoints --thread-id t",
    "failures": "--by model --limit 500",
    "latency": "--limit 500",
    "checkpoint": "--thread-id t",
    "state": "--thread-id t --input {}",
    "thread-context": "--thread-id t",
    "pipeline": "--thread-id t --node work",
    "resume": "--thread-id t",
    "regressions": "",
    "cache": "--limit 500",
    "trace": "--no-graph",
    "loops": "--limit 500",
    "tool-calls": "--no-graph --limit 500",
    "tokens": "--limit 500 --price *=1,1",
    "locks": "show --limit 500",
    "permissions": "--path tree --user nobody --tree --limit 500",
    "db-writes": "show --limit 100",
    "claims": "--limit 500",
    "monitor": "--window 1000w",
    "dap": "launch --program crash.py --wait 60s",
    "doctor": "",
}


@pytest.fixture(scope="module")
def backend(new_database, tmp_path_factory):
    folder, database = tmp_path_factory.mktemp("hostile"), new_database()
    calls = [("write_file", {"path": f"{NASTY}{n // 6}", "api_key": SECRET}, HUGE[:2000]) for n in range(600)]
    calls += [(f"{NASTY}{n // 6}", {"note": NASTY}, f"Error: {NASTY}") for n in range(600)]
    log = [
        it | {"input_tokens": n % 2 * 90_000 + 1, "agent": NASTY, "model": NASTY, "seconds": 1}
        for n, it in enumerate(rows(calls))
    ]
    files = {
        "app.py": APP,
        "crash.py": f"api_key = {SECRET!r}\nglobals().update({{f'k{{n}}': {NASTY!r} * 50 for n in range(200)}})\nraise "
        f"ValueError({NASTY!r})",
        "requirements.txt": "",
        "agent-debug.toml": SETTINGS,
        ".env": f"DATABASE_URL={database.url}",
        "log": "".join(json.dumps(it) + "\n" for it in log),
        "spans": line(*(span(n, name=NASTY, error=HUGE, at=n, **in_node(f"n{n}", n)) for n in range(1, 200))),
        **{f"tree/{n}{NASTY.partition('postgres')[0]}": "" for n in range(200)},
    }
    write_files(folder, files)
    assert run([sys.executable, "app.py", database.owner_url], cwd=folder).code == 0
    git(folder, "init", "-q")
    commit(folder)
    edit(folder / "app.py", "dict.fromkeys(KEYS, HUGE)", "dict.fromkeys(KEYS, HUGE[3:])")
    database.sql("CREATE TABLE cached (key text, value text, computed_at timestamptz, api_key text)")
    database.sql(
        "CREATE TABLE job_locks AS SELECT 'l' || n AS name, %s AS holder, now() "
        "AS started_at FROM generate_series(1, 200) n",
        [HUGE],
    )
    owner = "--backend", folder, "--db", database.owner_url
    assert call("db-writes", "install", *owner, "--table", "cached", "--include", "api_key").code == 0
    assert call("monitor", "setup", *owner).code == 0
    database.sql("INSERT INTO agent_debug.progress_log (agent, step) VALUES ('a', %s)", [HUGE])
    for number in range(100):
        database.sql("INSERT INTO cached VALUES (%s, %s, '2020-01-01', %s)", [f"k{number}", HUGE, SECRET])
    return folder, database, make_environment(tmp_path_factory.mktemp("empty"))


MODES = [("monitor", "--review"), ("monitor", "--review --limit 500")]


@pytest.mark.parametrize(("topic", "flags"), [*((topic, CALLS[topic]) for topic in skill_folders()), *MODES])
def test_the_rules(topic, flags, backend):
    folder, database, bare_python = backend
    before = database.contents(), snapshot(folder)

    def skill(*words):
        return run([sys.executable, script_of(topic), *words], cwd=folder)

    try:
        text = skill(*flags.split())
        data = skill("status", "--json") if topic == "dap" else skill(*flags.split(), "--json")
    finally:
        if topic == "dap":
            skill("terminate")
    assert (text.code, data.code) == (0, 0) and data.data, text.err + data.err
    assert 300 < len(text.out) <= (30_000 if "--limit" in flags else 8000)
    assert FORGED not in [line.strip() for line in text.lines]
    everything = text.out + text.err + data.out + data.err
    assert SECRET not in everything and READER_PASSWORD not in everything
    assert all(char.isprintable() or char == "\n" for char in everything)
    assert topic == "doctor" or "forged" in everything, "the hostile text was never reached"
    assert "expected_feilds" in text.out + text.err
    assert (database.contents(), snapshot(folder)) == before
    assert run([bare_python, script_of(topic), "--help"]).line("usage:")
    assert skill("--no-such-flag").is_refusal(2)
