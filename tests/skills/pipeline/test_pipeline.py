import socket

import pytest
from langgraph.store.postgres import PostgresStore

from backends import OWN_RUNTIME, skill
from support import make_environment, write_files


@pytest.mark.parametrize("name", ["typed", "validated", "plain", "deep"])
def test_a_replayed_turn_is_the_recorded_one(shop, name):
    """The model and the tool answer with the time, so only their recordings can give the same update."""
    report = shop("pipeline", name, "--json").data
    assert "tools" in [step["node"] for step in report["steps"]] and len(report["mocked"]) == 3
    assert {step["recorded"]["verdict"] for step in report["steps"]} == {"the same update"}
    assert (report["stopped"], report["ended"]) == ([], None)


def test_one_node_a_range_and_only_the_routing(shop):
    changed = shop("pipeline", "typed", "--node", "check", "--config", '{"tenant": "other"}')
    assert changed.lines[-4:] == [
        "route: chat",
        "error: none",
        "recorded: differs in errors",
        "  errors was: ['checked for acme']",
    ]
    given = ["--input", '{"messages": [["user", "the price?"]]}', "--json"]
    steps = shop("pipeline", "typed", "--from", "check", "--to", "chat", *given, thread=False).data["steps"]
    assert [(step["node"], step["route"]) for step in steps] == [("check", ["chat"]), ("chat", ["tools"])]
    (step,) = shop("pipeline", "typed", "--route", "chat", "--checkpoint-id", 10, "--json").data["steps"]
    assert (step["output"], step["route"]) == ({}, ["tools"])


def test_an_unrecorded_tool_is_stopped_unless_mocked_or_allowed(shop, tmp_path):
    run = ["--input", '{"messages": [["user", "hello"]]}', "--json", "--mock", tmp_path / "mock.json"]
    asks = {"tool_calls": [{"name": "price", "args": {"item": "jam"}, "id": "1"}]}
    write_files(tmp_path, {"mock.json": {"model": [asks, "done"]}})
    assert shop("pipeline", "typed", *run, thread=False).data["stopped"] == ["tool price"]
    steps = shop("pipeline", "typed", *run, "--run-tool", "price", thread=False).data["steps"]
    assert steps[2]["output"]["messages"][0]["content"].startswith("jam costs")
    write_files(tmp_path, {"mock.json": {"model": [asks, "done"], "tools": {"price": "free"}}})
    steps = shop("pipeline", "typed", *run, thread=False).data["steps"]
    assert [step["output"]["messages"][0]["content"] for step in steps[2:]] == ["free", "done"]


def test_an_input_that_discards_unfinished_work_says_so(shop):
    shown = shop("pipeline", "typed", "--checkpoint-id", 1, "--input", '{"messages": [["user", "hi"]]}')
    assert shown.line("note:") == "note: a new input starts over, and discards the unfinished chat"


def odd(shop, *arguments):
    return shop("pipeline", "odd", "--input", "{}", *arguments, thread=False)


def test_subgraphs_context_and_the_store(shop):
    assert [step["node"] for step in odd(shop, "--json").data["steps"]] == ["nested", "nested/note"]
    assert "  errors: ['inner']" in odd(shop, "--node", "nested/note").lines
    assert "  answer: 'Ana'" in odd(shop, "--node", "greet", "--context", '{"name": "Ana"}').lines


def test_the_guard_and_the_limits(shop):
    assert odd(shop, "--node", "spawn").line("stopped:") == "stopped: subprocess true"
    mocked = odd(shop, "--node", "connect", "--mock", "shop:rate=7")
    assert {"  count: 7", "mocked: shop:rate (--mock)"} <= set(mocked.lines)
    assert mocked.line("stopped:") == "stopped: none"
    endless = odd(shop, "--from", "again", "--max-steps", 7, "--json").data
    assert "step limit of 7" in endless["ended"] and len(endless["steps"]) == 7
    assert "--timeout" in odd(shop, "--node", "hang", "--timeout", "3s").line("error:")


def test_connections_and_writes_happen_only_when_live(database, tmp_path):
    code = """
        import contextlib, os, socket, psycopg
        from typing import TypedDict
        from langgraph.graph import START, StateGraph
        from langgraph.store.postgres import PostgresStore

        def act(state, store):
            with contextlib.suppress(OSError):
                socket.create_connection(("127.0.0.1", state["port"])).close()
            remembered = store.get(("memory",), "k").value
            store.put(("memory",), "k", {"v": "new"})
            connection = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
            connection.execute("INSERT INTO log VALUES (%s)", [remembered["v"]])

        def graph():
            store = PostgresStore(psycopg.connect(os.environ["DATABASE_URL"], autocommit=True))
            return StateGraph(TypedDict("S", {"port": int})).add_node(act).add_edge(START, "act").compile(store=store)
    """
    store = PostgresStore(database.connection)
    store.setup()
    store.put(("memory",), "k", {"v": "old"})
    database.sql("CREATE TABLE log (v text)")
    write_files(tmp_path, {"app.py": code, ".env": f"DATABASE_URL={database.owner_url}"})
    with socket.create_server(("127.0.0.1", 0)) as ours:
        ours.setblocking(False)
        port = ours.getsockname()[1]
        arguments = ["--graph", "app:graph", "--input", f'{{"port": {port}}}']
        guarded = skill("pipeline", *arguments)
        assert guarded.line("stopped:") == f"stopped: connection to 127.0.0.1:{port}"
        assert "stopped: write to Postgres (cannot execute INSERT in a read-only transaction)" in guarded.lines
        assert "read-only transaction (at app.py:" in guarded.line("error:")
        with pytest.raises(BlockingIOError):
            ours.accept()
        assert skill("pipeline", *arguments, "--live").line("error:") == "error: none"
        ours.accept()[0].close()
    assert (database.sql("SELECT v FROM log"), store.get(("memory",), "k").value) == ([("old",)], {"v": "old"})


def test_list_and_an_unknown_node(shop):
    assert "  chat -> tools (conditional)" in shop("pipeline", "typed", "--list", thread=False).lines
    assert shop("pipeline", "typed", "--node", "chek").is_refusal(2, "did you mean 'check'", "check, chat, tools")


def test_a_runtime_with_no_langgraph(tmp_path):
    make_environment(write_files(tmp_path, OWN_RUNTIME) / ".venv")
    steps = skill("pipeline", "--input", '{"text": "one two"}', "--json").data["steps"]
    assert [(step["node"], step["output"].get("total")) for step in steps] == [("parse", None), ("count", 2)]
    replayed = skill("pipeline", "--thread-id", "t", "--node", "count")
    assert {"  total: 3", "recorded: differs in total", "  total was: 2"} <= set(replayed.lines)
    assert (
        skill("pipeline", "--node", "count", "--input", "{}")
        .line("error:")
        .startswith("error: KeyError: 'words' (at own.py:")
    )
