"""Behind a real PgBouncer in transaction mode, whose one server connection the application uses too."""

import sys
from pathlib import Path

import psycopg
import pytest
from langgraph.graph import START, MessagesState, StateGraph

from pooler import pooler
from support import run, script_of, thread, write_files

pytestmark = pytest.mark.cold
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
    graph = StateGraph(MessagesState).add_node("rest", lambda _: {}).add_edge(START, "rest")
    graph.compile(database.saver()).invoke({"messages": ["Hello."]}, thread())
    with pooler(database, start, "default_pool_size = 1") as url:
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


def test_the_backends_own_connection_reads_and_leaves_the_application_able_to_write(pooled, database):
    connecting = """
import os, psycopg
connection = psycopg.connect(os.environ['DATABASE_URL'], autocommit=True, prepare_threshold=0)
assert connection.execute("SHOW transaction_read_only").fetchone() == ("on",)
"""
    Path("app.py").write_text(connecting + Path("app.py").read_text())
    with psycopg.connect(pooled, autocommit=True) as application:
        before = application.execute(LEFT_BEHIND).fetchall()
        assert run([sys.executable, script_of("state"), "--thread-id", "t", "--input", "{}"]).code == 0
        assert application.execute(LEFT_BEHIND).fetchall() == before
        assert application.execute("SHOW transaction_read_only").fetchone() == ("off",)


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_a_connection_that_cannot_be_made_read_only_is_refused(database, start, tmp_path, driver):
    with pooler(database, start, "pool_mode = statement") as url:
        write_files(tmp_path, {"app.py": f"import {driver}; {driver}.connect({url!r})"})
        result = run([sys.executable, script_of("pipeline"), "--list", "--graph", "app:graph"])
    assert result.is_refusal(3, "cannot be made read-only", "session or transaction mode")
