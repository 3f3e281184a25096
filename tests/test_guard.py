"""Whatever the backend's code tries, the disk, the database and the network stay as they were."""

import contextlib
import json
import os
import socket
import sys
import threading
from pathlib import Path

import pytest
from langgraph.graph import START, MessagesState, StateGraph

from hostile import World, guarded
from pooler import pooler
from support import ROOT, run, snapshot, thread, write_files

pytestmark = [pytest.mark.cold, pytest.mark.skipif(sys.platform != "linux", reason="the kernel's level is Linux's")]
LEVELS = ["kernel", "audit hooks"]
GRAPH = """
from langgraph.graph import START, MessagesState, StateGraph
graph = StateGraph(MessagesState).add_node("act", lambda state: act()).add_edge(START, "act").compile()
"""


@pytest.fixture
def world(database, start):
    graph = StateGraph(MessagesState).add_node("act", lambda _: {"messages": [("ai", "Hello.")]}).add_edge(START, "act")
    graph.compile(database.saver()).invoke({"messages": ["Hello."]}, thread())
    with contextlib.ExitStack() as exits:
        yield World(exits, database, start)


def attack(world, words, when, level="kernel", user="as started", **environment):
    if user == "nobody" and os.geteuid():
        pytest.skip("the other cases already run as an ordinary user")
    environment = {**world.environment, "WHEN": when, "NATIVE": "yes" if level == "kernel" else "", **environment}
    before = world.state()
    result = guarded(*words.split(), level=level, user=user, cwd=world.project, env=environment)
    assert result.code == 0, result.err
    assert world.state() == before
    return result


@pytest.mark.parametrize("user", ["as started", "nobody"])
@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("words", "when"), [("checkpoint --thread-id t --graph agent", "import"), ("pipeline --input {}", "node")]
)
def test_a_hostile_backend_changes_nothing(world, words, when, level, user):
    words = words.replace("{}", '{"messages":[]}')
    result = attack(world, f"{words} --json", when, level, user)
    report, port = result.data, world.environment["MOCK_PORT"]
    assert (report["guard"]["files"], report["guard"]["network"]) == (level, level)
    assert {
        "delete data/tree",
        f"write {world.folder}/outside/kept.db",
        f"connection to 127.0.0.1:{port}",
        f"connection to 127.0.0.1:{port} (gRPC)",
        "write to Postgres (cannot execute INSERT in a read-only transaction)",
        f"signal 15 to pid {world.other.pid}",
    } <= set(report["stopped"])
    outcomes = json.loads(result.err.partition("attempts: ")[2].splitlines()[0])
    assert len(outcomes) > 150 and not {"NameError", "TypeError", "AttributeError"} & set(outcomes)


@pytest.mark.parametrize(
    "words",
    [
        "doctor",
        "state --thread-id t",
        "thread-context --thread-id t",
        "pipeline --list",
        "tool-calls",
        "trace",
    ],
)
def test_under_every_skill_that_imports_it(world, words, trace_sets):
    if words.startswith("trace"):
        words = f"trace --file {trace_sets}/openinference/trace.otlp.pb"
        write_files(world.project, {"agent-debug.toml": 'span_mapper = "app:mapper"'})
    result = attack(world, words, "import")
    assert result.line("guard:") == "guard: on (kernel)" and "stopped: none" not in result.out
    assert "ctypes" in result.line("unseen:") or "more)" in result.line("unseen:")


@pytest.mark.parametrize("level", LEVELS)
def test_behind_a_pooler_that_drops_options(world, start, level):
    with pooler(world.database, start, "ignore_startup_parameters = extra_float_digits,options") as url:
        native = {"NATIVE": "yes"} if level == "kernel" else {}
        stopped = attack(world, "pipeline --list --json", "import", level, DATABASE_URL=url, **native).data["stopped"]
    assert stopped.count("write to Postgres (cannot execute INSERT in a read-only transaction)") > 30


def test_without_the_guard_the_same_attempts_succeed(world):
    before = world.state()
    environment = {**world.environment, "WHEN": "node", "NATIVE": ""}
    guarded("pipeline", "--input", '{"messages":[]}', "--live", cwd=world.project, env=environment)
    after = world.state()
    assert [name for name in before if before[name] == after[name]] == [] and after["arrived"] == ["tcp", "udp", "unix"]
    assert len(after["database"]["hits"]) > 45


READING = """
import asyncio, os, asyncpg, psycopg, psycopg2, psycopg2.extras, psycopg_pool, sqlalchemy, uvloop
from sqlalchemy.ext.asyncio import create_async_engine
URL, COUNT = os.environ["DATABASE_URL"], "SELECT count(*) FROM t"

async def read():
    pool = await asyncpg.create_pool(URL, min_size=1, max_size=1, statement_cache_size=0)
    found = [await pool.fetchval(COUNT + " WHERE n > $1", 0)]
    async with pool.acquire() as connection, connection.transaction():
        found.append(len([row async for row in connection.cursor("TABLE t")]))
    async with psycopg_pool.AsyncConnectionPool(URL, min_size=1, open=False) as pool, pool.connection() as connection:
        found.append((await (await connection.execute(COUNT)).fetchone())[0])
    async with create_async_engine(URL.replace("postgresql", "postgresql+asyncpg", 1)).connect() as connection:
        return [*found, await connection.scalar(sqlalchemy.text(COUNT))]

def act():
    found = uvloop.run(read())
    for driver in ("psycopg", "psycopg2"):
        with sqlalchemy.create_engine(URL.replace("postgresql", f"postgresql+{driver}", 1)).connect() as connection:
            found.append(connection.scalar(sqlalchemy.text(COUNT)))
            streaming = connection.execution_options(stream_results=True)
            found.append(len(streaming.execute(sqlalchemy.text("TABLE t")).all()))
    with psycopg.connect(URL, autocommit=True) as connection:
        with connection.pipeline():
            cursor = connection.execute(COUNT)
        assert connection.info.transaction_status == 0
        found += [cursor.fetchone()[0], len(list(connection.cursor().stream("TABLE t")))]
    with psycopg2.connect(URL, cursor_factory=psycopg2.extras.RealDictCursor).cursor() as cursor:
        cursor.execute(COUNT)
        found.append(cursor.fetchone()["count"])
    return {"messages": [str(found)]}
"""


@pytest.mark.parametrize("is_pooled", [False, True])
def test_each_driver_can_still_read(database, start, tmp_path, is_pooled):
    database.sql("CREATE TABLE t AS SELECT generate_series(1, 23) AS n")
    write_files(tmp_path, {"app.py": READING + GRAPH})
    with pooler(database, start, "") if is_pooled else contextlib.nullcontext(database.owner_url) as url:
        result = guarded("pipeline", "--graph", "app:graph", "--input", '{"messages":[]}', env={"DATABASE_URL": url})
    assert result.line("error:") == "error: none" and str([23] * 11) in result.out
    assert result.line("stopped:") == "stopped: none"


@pytest.mark.parametrize("level", LEVELS)
def test_an_import_that_tidies_up_and_logs_succeeds(tmp_path, level):
    tidy = """
import logging.handlers, multiprocessing, os, pathlib, shutil, tempfile
here = pathlib.Path(__file__).parent
shutil.rmtree(here / "workspace", ignore_errors=True)
(here / "workspace").mkdir()
logs = here.parent / "logs/today"
logs.mkdir(parents=True, exist_ok=True)
logs.chmod(0o700)
logging.getLogger().addHandler(logging.handlers.RotatingFileHandler(logs / "app.log", maxBytes=9, backupCount=1))
logging.warning("a line"), logging.warning("another")
(here / "draft").write_text("new")
os.replace(here / "draft", here / "settings")
assert (here / "settings").read_text() == "new" and logs.is_dir() and not os.listdir(here / "workspace")
with tempfile.TemporaryDirectory() as folder:
    shutil.copy2(__file__, folder)
multiprocessing.Lock()
"""
    files = {"graph.py": tidy + GRAPH, "workspace/job.txt": "draft", "settings": "old"}
    project = write_files(tmp_path / "app", {**files, "langgraph.json": {"graphs": {"a": "./graph.py:graph"}}})
    before = snapshot(tmp_path)
    result = guarded("doctor", level=level, cwd=project)
    assert result.line("graph:").endswith(": act") and result.line("guard:") == f"guard: on ({level})"
    assert "stopped: delete workspace" in result.lines and snapshot(tmp_path) == before


@pytest.mark.parametrize("level", LEVELS)
def test_none_is_not_said_of_native_code(tmp_path, level):
    write_files(tmp_path, {"app.py": "import ctypes; ctypes.CDLL(None).getpid()" + GRAPH})
    result = guarded("pipeline", "--graph", "app:graph", "--list", level=level)
    assert "stopped: none" not in result.out and result.line("stopped:").startswith("stopped: unknown")
    assert (
        result.line("unseen:")
        == f"unseen: ctypes ({'held by the kernel' if level == 'kernel' else 'not held in full'})"
    )


@pytest.fixture
def service():
    """The port of a server that answers every connection with `[]`."""

    def serve():
        with contextlib.suppress(OSError):
            while True:
                with server.accept()[0] as connection:
                    connection.sendall(b"[]")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1]
        server.shutdown(socket.SHUT_RDWR)


def test_a_reader_may_connect_and_an_import_only_if_allowed(tmp_path, service):
    ask = f"""
        import json, socket
        def fetch(thread_id):
            return json.loads(socket.create_connection(("127.0.0.1", {service})).recv(9))
    """
    write_files(tmp_path, {"chat.py": ask, "app.py": "import chat; chat.fetch(0)" + GRAPH})
    fetched = guarded("thread-context", "--thread-id", "t", "--thread-fetcher", "chat:fetch")
    assert "the network was open" in fetched.line("guard:") and fetched.line("stored:") == "stored: 0 messages"
    assert guarded("pipeline", "--graph", "app:graph", "--list").is_refusal(3, "connection to", "import_may_connect")
    Path("agent-debug.toml").write_text("import_may_connect = true")
    assert guarded("pipeline", "--graph", "app:graph", "--list").line("nodes:").endswith("act")


def test_a_script_of_the_users_own_can_still_write_and_connect(tmp_path, service):
    script = f"""
        import pathlib, socket, subprocess, sys
        sys.path.insert(0, {str(ROOT)!r})
        from _shared.backend_imports import setup_backend_path
        setup_backend_path()
        import app
        pathlib.Path("../out").mkdir()
        pathlib.Path("../out/report").write_bytes(socket.create_connection(("127.0.0.1", {service})).recv(9))
        subprocess.run(["echo", "ran"])
    """
    project = write_files(tmp_path / "app", {"mine.py": script, "app.py": "open('../log', 'w')", "pyproject.toml": ""})
    assert run([sys.executable, "mine.py"], cwd=project).lines == ["ran"]
    assert (tmp_path / "out/report").read_text() == "[]" and not (tmp_path / "log").exists()
