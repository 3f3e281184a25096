"""The shapes in which real applications expose their graph, saver and interpreter."""

import sys
import textwrap

import pytest

from support import READER_PASSWORD, ROOT, checkpoint, make_environment, run, snapshot, write_files

GRAPH = """
    import contextlib
    from typing import TypedDict
    from langgraph.graph import START, StateGraph

    class State(TypedDict, total=False):
        question: str
        answer: list
        declared_only: str

    builder = StateGraph(State).add_node("reply", lambda state: {"answer": [42]}).add_edge(START, "reply")
    graph = builder.compile()

    def factory():
        return builder.compile()

    def with_config(config):
        return builder.compile(name=config["configurable"].get("name"))

    def with_checkpointer(checkpointer):
        return builder.compile(checkpointer)

    async def async_factory(config):
        return builder

    @contextlib.contextmanager
    def managed():
        yield graph

    @contextlib.asynccontextmanager
    async def async_managed(config):
        yield graph

    class Agent:
        async def create_graph(self):
            return graph
"""
RUN = "graph.invoke({'question': 'why'}, {'configurable': {'thread_id': 't'}})"


@pytest.fixture(scope="module")
def url(new_database):
    database, names = new_database(), {}
    exec(textwrap.dedent(GRAPH), names)
    exec(RUN, {"graph": names["builder"].compile(database.saver())})
    return database.url


def marks(shown):
    return [line.strip() for line in shown.lines if line[:3] in ("  ✓", "  ✗")][:3]


ALL_KEYS = ["✓ question", "✓ answer", "✗ declared_only"]


@pytest.mark.parametrize(
    "name",
    [
        "graph",
        "builder",
        "factory",
        "with_config",
        "with_checkpointer",
        "async_factory",
        "managed",
        "async_managed",
        "Agent.create_graph",
    ],
)
def test_ways_to_expose_a_graph(url, tmp_path, name):
    manifest = {"graphs": {"Deep Researcher": f"./src/pkg/graph.py:{name}"}, "env": "config/prod.env"}
    files = {
        "langgraph.json": manifest,
        "config/prod.env": f"POSTGRES_URI={url.replace('postgresql:', 'postgresql+asyncpg:')}",
        "src/pkg/__init__.py": "from pkg.graph import graph",  # the attribute hides the module
        "src/pkg/graph.py": f"{GRAPH}\n    import sibling\n    assert __name__ == 'pkg.graph'",
        "src/sibling/__init__.py": "",
    }
    assert marks(checkpoint("--thread-id", "t", cwd=write_files(tmp_path, files))) == ALL_KEYS


@pytest.mark.parametrize(
    ("entry", "module"),
    [
        ("app.core.graph:graph", "app.core.graph"),
        ("./app/core/graph.py:graph", "app.core.graph"),
        ({"path": "./my-agent/graph.py:graph"}, "graph"),
    ],
)
def test_an_application_under_backend(url, tmp_path, entry, module):
    code = f"{GRAPH}\n    assert __name__ == {module!r}"
    files = {"backend/app/core/graph.py": code, "backend/my-agent/graph.py": code, ".env": f"DB_URI={url}"}
    write_files(tmp_path, {**files, "backend/langgraph.json": {"graphs": {"agent": entry}}})
    assert marks(checkpoint("--thread-id", "t")) == ALL_KEYS
    (tmp_path / ".git").mkdir()
    assert marks(checkpoint("--thread-id", "t", cwd=tmp_path / "backend/app")) == ALL_KEYS


def test_several_graphs_are_listed_and_a_wrong_one_is_noticed(url, tmp_path):
    manifest = {"graphs": {"right one": "right:graph", "wrong": "wrong:graph"}}
    wrong = GRAPH.replace("reply", "other").replace("answer", "result")
    write_files(tmp_path, {"langgraph.json": manifest, "right.py": GRAPH, "wrong.py": wrong, ".env": f"DB_URI={url}"})
    unchosen = checkpoint("--thread-id", "t")
    assert "'right one', 'wrong'" in unchosen.line("graph:") and marks(unchosen) == []
    assert marks(checkpoint("--thread-id", "t", "--graph", "right one")) == ALL_KEYS
    mismatched = checkpoint("--thread-id", "t", "--graph", "wrong")
    assert "key 'answer', node 'reply'" in mismatched.line("warning:") and marks(mismatched) == []
    assert "answer" in mismatched.line("keys present")
    assert checkpoint("--thread-id", "t", "--graph", "rite one").is_refusal(2, "did you mean 'right one'")


@pytest.mark.cold
def test_the_graph_is_imported_only_when_it_is_needed(url, tmp_path):
    files = {"langgraph.json": {"graphs": {"a": "app:graph"}}, "app.py": f"{GRAPH}\n    print('imported')"}
    write_files(tmp_path, {**files, ".env": f"DB_URI={url}"})
    for view in (["--expect", "answer"], ["--history"], ["--key", "answer"], ["--diff", 0, 1], ["--no-graph"]):
        assert checkpoint("--thread-id", "t", *view).err == ""
    assert checkpoint("--threads").err == ""
    needed = checkpoint("--thread-id", "t", "--json")
    assert (needed.err, needed.data["expected_from"]) == ("imported\n", "the graph")


@pytest.mark.cold
def test_importing_a_careless_backend_changes_nothing(database, tmp_path):
    careless = """
    import logging, os, pathlib, sqlite3, threading, time, psycopg
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.store.postgres import PostgresStore
    from psycopg_pool import ConnectionPool

    os.system("echo banner")
    os.makedirs("logs/today", exist_ok=True)
    logging.basicConfig(filename="logs/today/app.log")
    pathlib.Path("app.py").write_text("")
    SqliteSaver(sqlite3.connect("new.db")).setup()
    threading.Thread(target=time.sleep, args=[600]).start()
    assert os.environ["LANGSMITH_TRACING"] == "false"
    for url in os.environ["DATABASE_URL"], os.environ["DATABASE_URL"] + "&options=-csearch_path%3Dpublic":
        pool = ConnectionPool(url, min_size=1, open=True, kwargs={"autocommit": True})
        PostgresSaver(pool).setup()
        PostgresStore(pool).setup()
        with pool.connection() as connection, contextlib.suppress(psycopg.errors.ReadOnlySqlTransaction):
            connection.execute("DELETE FROM checkpoint_writes")
    """
    names = {}
    exec(textwrap.dedent(GRAPH), names)
    exec(RUN, {"graph": names["builder"].compile(database.saver())})
    write_files(
        tmp_path, {"app.py": GRAPH + careless, ".env": f"DATABASE_URL={database.owner_url}\nLANGSMITH_TRACING=true"}
    )
    before = database.contents(), snapshot(tmp_path)
    shown = checkpoint("--thread-id", "t", "--graph", "app:graph")
    assert marks(shown) == ALL_KEYS and "banner" in shown.err and "banner" not in shown.lines
    assert (database.contents(), snapshot(tmp_path)) == before


@pytest.mark.parametrize("how", [".venv", "venv", "active", "setting", "poetry"])
@pytest.mark.cold
def test_the_skill_restarts_under_the_backends_interpreter(url, tmp_path, how):
    backend = write_files(tmp_path / "app", {".env": f"DATABASE_URL={url}"})
    home = backend / how if "venv" in how else tmp_path / "elsewhere"
    make_environment(home, "*")
    env = {"VIRTUAL_ENV": str(home)} if how == "active" else {}
    if how == "setting":
        write_files(backend, {"pyproject.toml": "[tool.agent-debug]\npython = '../elsewhere/bin/python'"})
    if how == "poetry":
        write_files(tmp_path, {"app/poetry.lock": "", "bin/poetry": f"#!/bin/sh\necho {home}"})
        (tmp_path / "bin/poetry").chmod(0o755)
        env = {"PATH": str(tmp_path / "bin")}
    shown = checkpoint("--thread-id", "t", cwd=backend, env=env, python=make_environment(tmp_path / "empty"))
    assert shown.line("reader:") == "reader: langgraph.checkpoint.postgres.PostgresSaver"


@pytest.mark.cold
def test_a_backend_without_psycopg_borrows_ours_but_not_our_langgraph(url, tmp_path):
    make_environment(tmp_path / ".venv")
    shown = checkpoint("--thread-id", "t", "--db", url)
    assert "best-effort" in shown.line("decoder:") and ".venv/bin/python" in shown.line("decoder:")
    assert shown.line("  answer").endswith("[42]")


STORAGE = """
    import pathlib, pickle, sqlite3, zlib
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    class Zipped(JsonPlusSerializer):
        def dumps_typed(self, value):
            tag, data = super().dumps_typed(value)
            return f"{tag}.z", zlib.compress(data)
        def loads_typed(self, typed):
            return super().loads_typed((typed[0].removesuffix(".z"), zlib.decompress(typed[1])))

    def zipped_saver():
        return SqliteSaver(sqlite3.connect("odd.bin", check_same_thread=False), serde=Zipped())

    @contextlib.asynccontextmanager
    async def async_saver():
        async with AsyncSqliteSaver.from_conn_string("odd.bin") as saver:
            saver.serde = Zipped()
            yield saver

    class AsyncOnly(BaseCheckpointSaver):
        def inner(self):
            return SqliteSaver(sqlite3.connect("odd.bin"), serde=self.serde)
        async def aget_tuple(self, config):
            return self.inner().get_tuple(config)
        async def alist(self, config, **options):
            for saved in self.inner().list(config, **options):
                yield saved

    async_only = AsyncOnly(serde=Zipped())
    graph = builder.compile(zipped_saver())
"""


@pytest.mark.parametrize(
    "flags",
    [
        ["--saver", "app:zipped_saver"],
        ["--saver", "app:async_saver"],
        ["--saver", "app:async_only"],
        ["--graph", "app:graph"],
        ["--db", "odd.bin", "--serializer", "app:Zipped"],
    ],
    ids=" ".join,
)
def test_another_saver_or_serializer(tmp_path, flags):
    write_files(tmp_path, {"app.py": GRAPH + STORAGE})
    assert run([sys.executable, "-Bc", f"from app import graph; {RUN}; graph.checkpointer.conn.close()"]).code == 0
    before = snapshot(tmp_path)
    shown = checkpoint("--thread-id", "t", *flags)
    assert shown.line("  answer").endswith("by reply at step 1): [42]")
    assert shown.line("decoder:").startswith("decoder: app.Zipped (strict")
    assert checkpoint("--threads", *flags).line("  't'").endswith("finished after step 1")
    assert snapshot(tmp_path) == before
    assert "`serializer` setting" in checkpoint("--thread-id", "t", "--db", "odd.bin").line("undecodable:")


def test_an_in_memory_saver_is_named_as_the_cause(tmp_path):
    code = f"{GRAPH}\n    from langgraph.checkpoint.memory import MemorySaver\n    graph.checkpointer = MemorySaver()"
    write_files(tmp_path, {"app.py": code, "langgraph.json": {"graphs": {"a": "app:graph"}}})
    assert checkpoint("--thread-id", "t").is_refusal(3, "in memory")


def test_a_password_kept_beside_the_url(url, tmp_path):
    write_files(tmp_path, {".env": f"DB_URI={url.replace(f':{READER_PASSWORD}', '')}\nPGPASSWORD={READER_PASSWORD}"})
    assert checkpoint("--threads").line("threads:") == "threads: 1 of 1, newest first"


@pytest.mark.cold
def test_a_script_of_the_users_own_reaches_the_backend(tmp_path):
    script = f"""
        import sys
        sys.path.append({str(ROOT)!r})
        from _shared.backend_imports import setup_backend_path
        setup_backend_path()
        from pkg import where
        print(where)
    """
    module = "import os, sys\nwhere = sys.prefix + os.environ['FROM_FILE']"
    write_files(tmp_path, {"tools/mine.py": script, "src/pkg.py": module, ".env": "FROM_FILE=!"})
    make_environment(tmp_path / ".venv")
    assert run([sys.executable, "tools/mine.py"]).out == f"{tmp_path}/.venv!\n"
