import sys
import tomllib

from _shared.pack.launcher import skill_folders
from support import READER_PASSWORD, run, script_of, write_files

GRAPH = """
    from langgraph.graph import START, MessagesState, StateGraph

    def build():
        flow = StateGraph(MessagesState).add_node("a", lambda state: {}).add_edge(START, "a")
        return flow.compile()
"""


def doctor(*flags):
    return run([sys.executable, script_of("doctor"), *flags])


def lacking(*flags):
    report = doctor("--json", *flags).data
    assert {it["skill"] for it in report["skills"]} == set(skill_folders())
    return {it["skill"]: it["missing"] for it in report["skills"]}


def test_it_leads_from_nothing_to_a_backend_that_works(database, tmp_path):
    write_files(tmp_path, {"pyproject.toml": "", "app/flow.py": GRAPH})
    missing = lacking()
    assert [missing[it] for it in ("checkpoint", "pipeline", "trace", "permissions")] == [
        "database",
        "graph",
        "traces",
        None,
    ]
    database.saver()
    write_files(tmp_path, {".env": f"POSTGRES_URI={database.url}"})
    block = doctor("--print-config").out
    assert tomllib.loads(block)["tool"]["agent-debug"] == {"db": "${POSTGRES_URI}", "graph": "app/flow.py:build"}
    write_files(tmp_path, {"pyproject.toml": block})
    missing = lacking()
    assert [missing[it] for it in ("state", "pipeline", "loops", "db-writes", "monitor")] == [
        None,
        None,
        None,
        "audit",
        "progress",
    ]
    assert READER_PASSWORD not in doctor("--db", database.url, "--print-config").out


def test_it_goes_on_past_all_that_is_broken(tmp_path):
    settings = 'python = "no/python"\ngraph = "app:graph"\ntrases = "x"\ntraces = "gone"'
    databases = "DATABASE_URL=sqlite:///a.db\nDB_URI=sqlite:///b.db"
    write_files(tmp_path, {"agent-debug.toml": settings, "app.py": "raise SystemExit('no key')", ".env": databases})
    shown = doctor("--check")
    assert shown.code == 1 and "did you mean 'traces'" in shown.line("warning:")
    for part, cause in (
        ("interpreter", "no/python"),
        ("graph", "no key"),
        ("database", "2 databases"),
        ("traces", "gone"),
    ):
        assert cause in shown.line(f"{part}: ✗")


def test_each_of_several_graphs_is_imported(tmp_path):
    write_files(tmp_path, {"langgraph.json": {"graphs": {"a": "./a.py:graph", "b": "./b.py:graph"}}, "a.py": "1 / 0"})
    result = run([sys.executable, script_of("doctor"), "--check"])
    assert result.code == 1 and "ZeroDivisionError" in result.out


def test_it_lists_the_backends_own_tables_with_their_settings(database, tmp_path):
    database.sql("""
        CREATE TABLE job_locks (job text PRIMARY KEY, started_at timestamptz);
        CREATE TABLE history (table_name text, old jsonb, new jsonb, at timestamptz);
        CREATE TABLE progress (agent text, step text, at timestamptz)""")
    write_files(tmp_path, {".env": f"DATABASE_URL={database.url}", "agent-debug.toml": "progress.table = false"})
    shown = doctor()
    assert shown.line("audit:") == "audit: public.history, with no entry yet [audit.table]"
    assert shown.line("progress:").endswith("[progress.table = false]")
    settings = tomllib.loads(doctor("--print-config").out)["tool"]["agent-debug"]
    assert [settings[name]["table"] for name in ("locks", "audit", "progress")] == [
        "public.job_locks",
        "public.history",
        False,
    ]


def test_a_backend_with_only_a_table_of_calls(database, tmp_path):
    database.sql("CREATE TABLE tool_calls (run_id text, tool text, args jsonb, result text, created_at timestamptz)")
    write_files(tmp_path, {".env": f"DATABASE_URL={database.url}"})
    missing = lacking()
    assert [missing[skill] for skill in ("loops", "tokens", "checkpoint")] == [None, "a table of usage", "saver"]
    assert doctor("--check").code == 0
    settings = tomllib.loads(doctor("--print-config").out)["tool"]["agent-debug"]
    assert settings["activity"] == {"table": "public.tool_calls"}
