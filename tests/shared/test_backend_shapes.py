"""Backends as strangers have them, with no settings."""

import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from psycopg.conninfo import conninfo_to_dict

from _shared.backend.candidates import graph_candidates
from _shared.backend.interpreter import project_python
from _shared.databases.compose_files import interpolated
from _shared.databases.discovery import find_database
from _shared.errors import Unreadable, WrongCall
from _shared.settings import find_backend
from support import READER_PASSWORD, make_environment, run, script_of, write_files

URL = "DATABASE_URL=postgresql://app:pw@db-of-compose:5432/agent"


def found(tmp_path, files):
    write_files(tmp_path, files)
    return find_database(find_backend())


@pytest.fixture(autouse=True)
def nothing_exported(monkeypatch):
    monkeypatch.delenv("DATABASE_URL", raising=False)
    monkeypatch.setattr("socket.getaddrinfo", lambda *_: [])


@pytest.mark.parametrize(
    "ports",
    [
        'ports:\n      - "5433:5432"  # for psql',
        "ports:\n    - 8008:8008\n    - 127.0.0.1:5433:5432/tcp",
        'ports: ["${UNSET_PORT:-5433}:5432"]',
        'ports:\n      - target: 80\n        published: 81\n      - published: "5433"\n        target: 5432',
    ],
)
def test_a_compose_service_is_reached_by_its_published_port(ports, tmp_path):
    compose = f'services:\n  app:\n    ports: ["1:5432"]\n\n  db-of-compose:\n    {ports}\nvolumes:\n  data:\n'
    address = found(tmp_path, {".env": URL, "compose.yaml": compose})
    assert address.conninfo == "postgresql://app:pw@127.0.0.1:5433/agent" and "compose.yaml" in address.origin


def database_with(lines, name="db-of-compose"):
    return f"services:\n  {name}:\n    {lines}\n"


RIGHT, WRONG = database_with('ports: ["5433:5432"]'), database_with('ports: ["1:5432"]')
BY_VARIABLE = database_with('ports: ["${DB_PORT:-1}:5432"]')


@pytest.mark.parametrize(
    "files",
    [
        {"compose.yaml": database_with("image: pg"), "compose.override.yaml": RIGHT, "compose.dev.yaml": WRONG},
        {"compose.yaml": database_with("image: pg"), "compose-dev.yaml": RIGHT, "compose.test.yaml": WRONG},
        {"compose.yaml": WRONG, "compose.override.yaml": RIGHT.replace("ports:", "ports: !override")},
        {"compose.yaml": f'x-pg: &pg\n  ports: ["5433:5432"]\n{database_with("<<: *pg")}'},
        {"compose.yaml": database_with("extends: {file: a/base.yml, service: db-of-compose}"), "a/base.yml": RIGHT},
        {"compose.yaml": "include: [a/db.yml]", "a/db.yml": RIGHT},
        {"compose.yaml": database_with('networks: {n: {aliases: [db-of-compose]}}\n    ports: ["5433:5432"]', "pg")},
        {"deploy/compose.yaml": BY_VARIABLE, "deploy/.env": "DB_PORT=5433", "examples/compose.yaml": WRONG},
        {"compose.yaml": database_with("image: pg"), "docker/dev-compose.yml": RIGHT},
        {"../deploy/compose.yaml": RIGHT, "../billing/compose.yaml": WRONG + "  billing:\n    build: .\n"},
        {"../compose.yaml": BY_VARIABLE, "../.env": "DB_PORT=5433"},
        {"compose.yaml": RIGHT, "compose.cut.yaml": "services: ["},
    ],
)
def test_compose_files_as_projects_have_them(files, tmp_path, monkeypatch):
    write_files(tmp_path, {".git/HEAD": "", "api/pyproject.toml": ""})
    monkeypatch.chdir(tmp_path / "api")
    assert found(tmp_path / "api", files | {".env": URL}).conninfo == "postgresql://app:pw@127.0.0.1:5433/agent"


def test_a_compose_file_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(Unreadable, match="is not valid YAML at line 2"):
        found(tmp_path, {".env": URL, "compose.yaml": RIGHT.replace("  ", "\t")})


def test_ports_that_differ_are_not_guessed_between(tmp_path):
    with pytest.raises(WrongCall, match=r"5433 in compose\.a\.yml, 1 in compose\.b\.yml"):
        found(tmp_path, {".env": URL, "compose.a.yml": RIGHT, "compose.b.yml": WRONG})


def test_a_url_that_only_compose_or_the_repositorys_top_has(tmp_path, monkeypatch):
    others = f"  api:\n    build: .\n    environment: [{URL}]\n  tracer:\n    environment: [{URL}_traces]\n"
    assert found(tmp_path, {"compose.yaml": RIGHT + others}).conninfo.endswith("@127.0.0.1:5433/agent")
    write_files(
        tmp_path, {".git/HEAD": "", "api/pyproject.toml": "", ".env": "DATABASE_URL='host=db-of-compose dbname=top'"}
    )
    monkeypatch.chdir(tmp_path / "api")
    assert conninfo_to_dict(found(tmp_path, {}).conninfo) == {"host": "127.0.0.1", "port": "5433", "dbname": "top"}


def test_a_database_of_the_repositorys_is_only_a_last_resort(tmp_path, monkeypatch):
    sibling = f"{RIGHT}  billing:\n    build: .\n    environment: [{URL}]\n"
    write_files(tmp_path, {".git/HEAD": "", "api/pyproject.toml": "", "billing/compose.yaml": sibling})
    monkeypatch.chdir(tmp_path / "api")
    assert found(tmp_path, {}) is None
    assert found(tmp_path, {".env": URL, "api/checkpoints.sqlite": ""}).path == tmp_path / "api/checkpoints.sqlite"


def test_a_module_beside_the_graph_wins_over_one_further_up(tmp_path):
    source = f"import utils\nassert (utils.WHERE, __name__) == ('beside', 'services.agent.graph'){GRAPH}"
    files = {"services/agent/graph.py": source, "services/agent/utils.py": "WHERE = 'beside'", "services/utils.py": ""}
    write_files(tmp_path, files)
    assert run([sys.executable, script_of("pipeline"), "--list", "--graph", "services/agent/graph.py:agent"]).code == 0


NAMES = st.sampled_from(["SET", "BLANK", "UNSET"])
REFERENCES = st.recursive(
    st.text("19:", max_size=3) | NAMES.map("${}:".format) | NAMES.map("${{{}}}".format),
    lambda inner: st.builds("${{{}{}{}}}".format, NAMES, st.sampled_from(["-", ":-", "+", ":+"]), inner),
    max_leaves=4,
)


@settings(max_examples=60)
@given(st.lists(REFERENCES, max_size=3).map("".join))
def test_compose_variables_are_filled_in_as_a_shell_does(text):
    variables = {"SET": "5433", "BLANK": ""}
    assert interpolated(text, variables) == run(["sh", "-c", f'printf %s "{text}"'], env=variables).out


@pytest.mark.parametrize(
    ("files", "variable", "value"),
    [
        ({".env": URL, "agent-debug.toml": 'db = "${DATABASE_URL}"'}, "DATABASE_URL", "postgresql://localhost/other"),
        ({".env": "PGHOST=h\nPGPORT=5\nPGDATABASE=agent"}, "PGPORT", "6"),
        ({".env": "POSTGRES_HOST=h\nPOSTGRES_DB=agent"}, "POSTGRES_HOST", "other"),
        ({".env": "DB_PORT=5\nDATABASE_URL=postgresql://h:${DB_PORT}/agent"}, "DB_PORT", "6"),
    ],
)
def test_any_exported_variable_that_changes_the_database_is_named(files, variable, value, tmp_path, monkeypatch):
    usual = found(tmp_path, files)
    monkeypatch.setenv(variable, "")
    assert found(tmp_path, {}) == usual
    monkeypatch.setenv(variable, value)
    assert f"exported {variable} overrides {usual.shown} in .env" in found(tmp_path, {}).origin


def test_blank_libpq_variables_hide_nothing(database, tmp_path):
    database.restore("py1_3")
    url = database.url.replace(f"{database.name}_reader:{READER_PASSWORD}@", "") + "&sslmode="
    write_files(tmp_path, {".env": f"DATABASE_URL={url}\nPGUSER={database.name}_reader\nPGPASSWORD={READER_PASSWORD}"})
    assert run([sys.executable, script_of("search"), "--json"], env={"PGUSER": "", "PGSSLMODE": ""}).data["total"]


def test_a_compose_service_with_no_published_port(tmp_path):
    with pytest.raises(Unreadable) as refusal:
        found(tmp_path, {".env": URL, "docker-compose.yml": "services:\n  db-of-compose:\n    image: postgres\n"})
    assert "docker compose -f docker-compose.yml ps -q db-of-compose" in refusal.value.remedy


def test_blank_variables_and_a_disagreement(tmp_path, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "")
    assert found(tmp_path, {".env": f"SQLITE_DB_PATH=\n{URL}"}).origin == "DATABASE_URL in .env"
    monkeypatch.setenv("DATABASE_URL", "postgresql://localhost/other")
    assert "overrides postgresql://app:***@db-of-compose:5432/agent in .env" in found(tmp_path, {}).origin


def test_libpqs_variables_other_clients_parameters_and_a_date_style(database, tmp_path):
    database.sql("CREATE TABLE calls AS SELECT 'r' AS run, now() AS time, 'poll' AS tool, 'wait' AS result")
    database.sql(f"GRANT SELECT ON calls TO PUBLIC; ALTER DATABASE {database.name} SET datestyle = SQL, DMY")
    url = database.url.replace(f"/{database.name}?", "?") + "&supa=base-pooler.x&socket_timeout=5"
    write_files(tmp_path, {".env": f"DATABASE_URL={url}\nPGDATABASE={database.name}"})
    assert run([sys.executable, script_of("loops"), "--table", "calls", "--since", "10m", "--json"]).data["calls"] == 1
    assert found(tmp_path, {".env": f"{URL}?sslmode=no-verify"}).conninfo.endswith("sslmode=require")
    assert found(tmp_path, {".env": "PGHOST=h\nPGDATABASE=d"}).conninfo == "postgresql://h/d"


def test_a_full_disk_and_a_timestamp_for_each_agent(tmp_path):
    write_files(tmp_path, {"calls.csv": "run,tool,result\nr,poll,wait\n", "agent-debug.toml": "[agents.a]\n[agents.b]"})
    full = run(["sh", "-c", f"{sys.executable} {script_of('loops')} --file calls.csv > /dev/full"])
    assert full.is_refusal(3, "No space", "disk")
    run([sys.executable, script_of("monitor"), "--agent", "a", "--file", "calls.csv", "--prometheus", "a.prom"])
    assert 'agent_debug_last_run_timestamp_seconds{agent="a"} ' in (tmp_path / "a.prom").read_text()


GRAPH = """
from langgraph.graph import START, MessagesState, StateGraph
graph = StateGraph(MessagesState).add_node("a", lambda _: None).add_edge(START, "a")
agent = graph.compile()
"""


def test_graphs_are_listed_unimported_and_aegras_file_counts(tmp_path):
    write_files(tmp_path, {"src/app.py": GRAPH + "raise SystemExit('imported')"})
    assert run([sys.executable, script_of("pipeline"), "--list"]).is_refusal(2, "--graph", "src/app.py:agent")
    write_files(tmp_path, {"src/app.py": GRAPH, "aegra.json": {"graphs": {"it": "./src/app.py:agent"}}})
    assert "aegra.json" in run([sys.executable, script_of("pipeline"), "--list"]).line("graph:")


FACTORIES = """
import re
from langchain.agents import create_agent
from langgraph.func import entrypoint

WORD = re.compile("w")
support = (
    builder
    .compile()
    .with_config({"run_name": "support"})
)

def assemble(llm, tools: list, checkpointer, name="a"):
    graph = builder.compile(checkpointer)
    return graph

async def make(config):
    return assemble(model(), [], None)

def answer(text):
    return builder.compile().invoke(text)

class Desk:
    async def create_graph(self):
        self._graph = create_agent("m")
        return self._graph

@entrypoint()
def flow(text): ...
"""


def test_candidates_as_they_are_written(tmp_path):
    served = "import langgraph\nfrom app import make\nserved = make({})\nother = print()"
    write_files(tmp_path, {"app.py": FACTORIES, "web.py": served, "cut.py": "import langgraph; (", "test_a.py": GRAPH})
    write_files(tmp_path, {"start.py": "import langgraph\nif True:\n    builder = StateGraph(S).add_node(a)"})
    assert [*map(str, graph_candidates(find_backend()))] == [
        "app.py:support",
        "app.py:flow",
        "start.py:builder",
        "web.py:served",
        "app.py:Desk.create_graph",
        "app.py:make",
        "app.py:assemble (needs llm, tools)",
    ]


def test_a_factory_that_needs_a_model_deep_in_a_repository(database, tmp_path):
    source = """
    from langgraph.graph import START, MessagesState, StateGraph
    from api.words import WORD

    def get_graph(llm, checkpointer=None):
        graph = StateGraph(MessagesState).add_node("say", lambda _: {"messages": [("ai", f"{WORD} {llm} {__name__}")]})
        return graph.add_edge(START, "say").compile()
    """
    files = {"backend/api/core/graph.py": source, "backend/api/words.py": "WORD = 'Hello'", ".git/HEAD": ""}
    write_files(tmp_path, {**files, ".env": f"DATABASE_URL={database.url}"})
    pipeline, named = [sys.executable, script_of("pipeline")], "backend/api/core/graph.py"
    assert run([*pipeline, "--list"]).is_refusal(2, f"{named}:get_graph (needs llm)")
    refused = run([*pipeline, "--list", "--graph", f"{named}:get_graph"])
    assert refused.is_refusal(2, "get_graph needs llm", "def for_debugging(): return get_graph(llm=...)")
    with open(named, "a") as file:
        file.write("\ndef for_debugging(): return get_graph(llm='m')")
    fill = """import sys; sys.path.append("backend")
from api.core.graph import for_debugging
from langgraph.checkpoint.postgres import PostgresSaver
with PostgresSaver.from_conn_string(sys.argv[1]) as saver:
    saver.setup()
    for_debugging().builder.compile(saver).invoke({"messages": ["Hi"]}, {"configurable": {"thread_id": "t"}})"""
    assert run([sys.executable, "-c", fill, database.owner_url]).code == 0
    replay = [*pipeline, "--graph", f"{named}:for_debugging", "--thread-id", "t", "--node", "say"]
    assert "Hello m api.core.graph" in run([*replay, "--write-test", "test_say.py"]).out
    assert "1 passed" in run([sys.executable, "-m", "pytest", "-q", "test_say.py"]).out


def test_an_import_for_the_marks_gives_up(database, tmp_path):
    retrying = "import time\nfor _ in range(3):\n    try: time.sleep(100)\n    except: pass"
    files = {"app.py": retrying + GRAPH, "langgraph.json": {"graphs": {"it": "./app.py:graph"}}}
    write_files(tmp_path, files)
    shown = run(
        [sys.executable, script_of("checkpoint"), "--db", database.restore("py1_3").url, "--thread-id", "failed"]
    )
    assert shown.line("graph:").startswith("graph: given up after 6 s") and "lookup backend" in shown.line("errors:")


def test_a_replica_that_refuses_to_tell_its_lag(database):
    from _shared.databases.postgres import Postgres
    from _shared.databases.urls import PostgresAddress

    database.sql("CREATE FUNCTION pg_is_in_recovery() RETURNS bool LANGUAGE sql AS 'SELECT true'")
    database.sql("REVOKE EXECUTE ON FUNCTION pg_last_xact_replay_timestamp() FROM PUBLIC")
    replica = Postgres(PostgresAddress(database.url, "it", "--db"), 5)
    replica.search_path = "public, pg_catalog"
    with pytest.raises(Unreadable, match="lag unknown"):
        replica.require_current()
    assert replica.query("SELECT 23") == [(23,)]
    replica.close()


def test_a_repository_with_its_backend_and_its_variables_further_down(tmp_path, monkeypatch):
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    assert found(tmp_path, {"compose.yaml": "", "envs/backend.env": URL}).origin == "DATABASE_URL in envs/backend.env"
    make_environment(tmp_path / "docs/.venv")
    assert make_environment(tmp_path / "backend/api/.venv", ["langgraph"]) == project_python([tmp_path])
