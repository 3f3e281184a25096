"""Behind a real PgBouncer in transaction mode, whose one server connection the application uses too."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import psycopg
import pytest
from langgraph.graph import START, MessagesState, StateGraph

from support import absent, run, script_of, thread, until, write_files

CONFIGURATION = """
[databases]
* = host={server.folder} user=postgres password={server.password}
[pgbouncer]
unix_socket_dir = {folder}
listen_port = 5432
auth_type = any
pool_mode = transaction
default_pool_size = 1
"""
APP = """
    from langgraph.graph import START, MessagesState, StateGraph
    graph = StateGraph(MessagesState).add_node("rest", lambda _: {}).add_edge(START, "rest")
"""
LEFT_BEHIND = """
SELECT name FROM pg_settings WHERE source IN ('session', 'client') AND name !~ 'application_name|encoding|transaction_i'
UNION SELECT name FROM pg_prepared_statements"""


@pytest.fixture
def pooled(database, start, tmp_path):
    """The pooler's URL, which is also the backend's in the current folder."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin") or absent("PgBouncer")
    graph = StateGraph(MessagesState).add_node("rest", lambda _: {}).add_edge(START, "rest")
    graph.compile(database.saver()).invoke({"messages": ["Hello."]}, thread())
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder, owner = Path(name), database.server.folder.stat()
        os.chown(folder, owner.st_uid, owner.st_gid)
        (folder / "ini").write_text(CONFIGURATION.format(server=database.server, folder=folder))
        start(program, "-q", folder / "ini", user=owner.st_uid)
        until((folder / ".s.PGSQL.5432").exists)
        url = f"postgresql://postgres@/{database.name}?host={folder}"
        write_files(tmp_path, {"app.py": APP, "agent-debug.toml": 'graph = "app:graph"', ".env": f"DATABASE_URL={url}"})
        yield url


@pytest.mark.parametrize("words", ["checkpoint --thread-id t", "tool-calls", "pipeline --thread-id t --node rest"])
def test_a_skill_that_imports_the_graph_reads_and_leaves_nothing_behind(words, pooled):
    topic, *flags = words.split()
    with psycopg.connect(pooled, autocommit=True) as application:
        before = application.execute(LEFT_BEHIND).fetchall()
        result = run([sys.executable, script_of(topic), *flags])
        assert (result.code, result.err) == (0, "") and "pooler" not in result.out
        assert application.execute(LEFT_BEHIND).fetchall() == before


def test_the_backends_own_connection_is_refused_rather_than_unguarded(pooled, database):
    connecting = "import os, psycopg\npsycopg.connect(os.environ['DATABASE_URL'])\n"
    Path("app.py").write_text(connecting + Path("app.py").read_text())
    command = [sys.executable, script_of("state"), "--thread-id", "t", "--input", "{}"]
    assert run(command).is_refusal(3, "export Postgres's direct URL")
    assert run(command, env={"DATABASE_URL": database.url}).code == 0
