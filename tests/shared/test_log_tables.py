"""A backend's own tables of calls and usage: which are found, what counts once, and how a large one is read."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

from logs import when
from support import call, events, rows_read, thread, threads, write_files

AT = "created_at timestamptz DEFAULT now()"
CALLS = f"(id bigserial PRIMARY KEY, run_id text, tool_name text, arguments jsonb, result text, {AT})"
USAGE = f"(id bigserial PRIMARY KEY, run_id text, model text, input_tokens int, output_tokens int, {AT})"
LOOK_ALIKES = [
    f"tools (id int PRIMARY KEY, name text, price numeric, status text, {AT})",
    f"tool_rentals (id int PRIMARY KEY, tool_name text, customer_id int, status text, {AT})",
    f"tool_catalog (id int PRIMARY KEY, tool_name text, description text, parameters jsonb, status text, {AT})",
    f"calls (call_id int PRIMARY KEY, agent text, session_id text, result text, duration_ms int, {AT})",
    f"jobs (id int PRIMARY KEY, run_id text, name text, args jsonb, result text, status text, {AT})",
    f"visits (id int PRIMARY KEY, session_id text, action text, params jsonb, status int, response text, {AT})",
    f"approvals (id int PRIMARY KEY, thread_id text, tool_name text, arguments jsonb, status text, {AT})",
    f"model_costs (model text PRIMARY KEY, input_tokens numeric, output_tokens numeric, {AT})",
    f"quotas (id int PRIMARY KEY, user_id text, model text, input_tokens int, output_tokens int, {AT})",
    f"lint_results (id int PRIMARY KEY, run_id text, tool text, exit_code int, {AT})",
    f"meters (id int PRIMARY KEY, session_id text, usage numeric, {AT})",
    f"turn_usage (session_id text, branch_id text, user_turn_number int, input_tokens int, output_tokens int, {AT})",
    f"events (app_name text, session_id text, invocation_id text, usage_metadata jsonb, {AT})",
]


@pytest.fixture
def backend(database, tmp_path):
    write_files(tmp_path, {".env": f"DATABASE_URL={database.url}"})
    return database


@pytest.fixture
def agent(backend):
    """Three model calls of 600 tokens in all, with a tool call after each of the first two."""
    backend.sql(f"""
        CREATE TABLE tool_calls {CALLS}; CREATE TABLE token_usage {USAGE};
        INSERT INTO token_usage (run_id, model, input_tokens, output_tokens, created_at)
            SELECT 'r', 'm', 100 * n, n, now() - interval '1 min' * (9 - n) FROM generate_series(1, 3) n;
        INSERT INTO tool_calls (run_id, tool_name, arguments, result, created_at)
            SELECT 'r', 'look', '{{}}', 'seen', now() - interval '1 min' * (9 - n) FROM generate_series(1, 2) n""")
    return backend


def counts(*flags):
    """Of tool calls and of input tokens."""
    found = events(*flags)
    return sum(event.kind == "tool" for event in found), sum(event.usage.input for event in found if event.usage)


def source(*flags):
    return call("loops", *flags).line("source:").removeprefix("source: ").partition(" in postgresql")[0]


def test_calls_and_usage_make_one_thread_in_order(agent):
    found = events()
    assert [event.kind for event in found] == ["assistant", "tool", "assistant", "tool", "assistant"]
    assert [event.asked_by.seq for event in found if event.kind == "tool"] == [1, 3]
    assert source() == "public.tool_calls, public.token_usage"


def test_look_alikes_are_not_taken(backend):
    backend.sql("; ".join(f"CREATE TABLE {table}" for table in LOOK_ALIKES))
    assert call("loops").is_refusal(3, "no LangGraph tables")


def test_other_names_in_other_schemas(backend):
    backend.sql("""
        CREATE SCHEMA bot; CREATE SCHEMA billing;
        CREATE TABLE bot.turns (id int PRIMARY KEY, "chatId" text);
        CREATE TABLE bot.tool_uses (turn_ref int REFERENCES bot.turns, name text, input jsonb, output text,
            finished_at timestamp, began timestamp);
        CREATE TABLE billing.llm ("chatId" text, name text, input text, model text, "promptTokens" int, at float8);
        INSERT INTO bot.turns VALUES (1, 'c');
        INSERT INTO bot.tool_uses VALUES (1, 'look', '{}', 'seen', '2026-03-01 12:09', '2026-03-01 12:01');
        INSERT INTO billing.llm VALUES ('c', 'chat', 'Hi', 'm', 7, 1772366400), ('c', 'chat', 'Hi', 'm', 9, 1772366520)
    """)
    found = [(event.thread_id, event.name) for event in events("--timezone", "UTC")]
    assert found == [("c", "m"), ("c", "look"), ("c", "m")]


def test_calls_whose_arguments_are_not_kept(backend):
    backend.sql("CREATE TABLE tool_log AS SELECT 'r' AS job_id, 'look' AS tool, 'gone' AS error, now() AS at")
    assert [(event.thread_id, event.outcome) for event in events()] == [("r", "error")]


def test_an_id_of_each_call_is_no_thread(agent):
    agent.sql("""
        ALTER TABLE tool_calls ADD thread_id text DEFAULT 't'; ALTER TABLE token_usage ADD thread_id text DEFAULT 't';
        INSERT INTO tool_calls (tool_name) SELECT 'look' FROM generate_series(1, 30); UPDATE tool_calls SET run_id = id
    """)
    assert list(threads()) == ["t"]


@pytest.mark.parametrize(
    "again",
    [
        "CREATE TABLE tool_calls_archive AS TABLE tool_calls; CREATE TABLE usage_backup AS TABLE token_usage",
        "CREATE TABLE tool_calls_2 AS TABLE tool_calls; CREATE TABLE llm_requests AS TABLE token_usage",
        "CREATE TABLE spend AS SELECT current_date AS date, 'm' AS model, 600 AS input_tokens",
        "CREATE TABLE spend AS SELECT now() AS at, 'r' AS run_id, 3 AS requests, 600 AS input_tokens",
        "CREATE TABLE spend AS SELECT now() AS at, 'r' AS run_id, 600 AS input_tokens, 6 AS output_tokens",
        f"CREATE TABLE runs (id text PRIMARY KEY, input_tokens int, {AT}); INSERT INTO runs VALUES ('r', 600)",
        "ALTER TABLE tool_calls ADD input_tokens int, ADD output_tokens int; "
        "UPDATE tool_calls SET input_tokens = 100, output_tokens = 1",
    ],
)
def test_nothing_counts_twice(agent, again):
    agent.sql(again)
    assert counts() == (2, 600)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 3), st.booleans()), min_size=1, max_size=8))
def test_a_copy_of_any_rows_changes_nothing(backend, spent):
    backend.sql("DROP TABLE IF EXISTS calls, mirror")
    backend.sql("CREATE TABLE calls (run text, at timestamptz, tool text, args text, input_tokens int)")
    backend.sql("CREATE TABLE mirror (LIKE calls)")
    for minute, tokens, is_copied in spent:
        for table in ("calls", "mirror")[: 1 + is_copied]:
            backend.sql(f"INSERT INTO {table} VALUES ('r', %s, 'look', '{{}}', %s)", [when(60 * minute), tokens])
    assert counts() == (len(spent), sum(tokens for _, tokens, _ in spent))


def test_what_is_in_only_one_of_two_tables_counts(agent):
    agent.sql(f"""
        CREATE TABLE shell_calls {CALLS}; CREATE TABLE embedding_usage {USAGE};
        INSERT INTO shell_calls (run_id, tool_name, arguments) VALUES ('r', 'look', '{{}}');
        INSERT INTO embedding_usage (run_id, input_tokens) VALUES ('r', 5), ('r', 5)""")
    assert counts() == (3, 610)


def test_results_in_a_table_of_their_own(backend):
    backend.sql("""
        CREATE TABLE tool_calls AS SELECT 'r' run_id, 'c' tool_call_id, 'look' tool, '{}' args, now() created_at;
        CREATE TABLE tool_results AS SELECT 'r' run_id, 'c' tool_call_id, 'seen' result, now() created_at""")
    assert [(event.name, event.result) for event in events()] == [("look", "seen")]


def test_the_calls_of_many_users_are_no_one_context(backend):
    backend.sql(f"""
        CREATE TABLE llm_usage (id serial PRIMARY KEY, user_id text, model text, input_tokens int, {AT});
        INSERT INTO llm_usage (user_id, model, input_tokens) VALUES ('a', 'm', 10), ('b', 'm', 90000)""")
    assert counts() == (0, 90010)
    assert call("monitor").line("context bomb:").startswith("context bomb: unknown")


def test_flags_and_settings_name_tables_or_switch_discovery_off(agent, tmp_path):
    assert counts("--table", "tool_calls") == (2, 0)
    assert counts("--table", "token_usage", "tool_calls", "public.tool_calls") == (2, 600)
    write_files(tmp_path, {"agent-debug.toml": '[activity]\ntable = ["token_usage"]'})
    assert counts() == (0, 600)
    write_files(tmp_path, {"agent-debug.toml": "[activity]\ntable = false"})
    assert call("loops").is_refusal(3, "no LangGraph tables")


def test_rivals_are_listed(backend):
    backend.sql(f"CREATE SCHEMA a; CREATE SCHEMA b; CREATE TABLE a.calls {CALLS}; CREATE TABLE b.calls {CALLS}")
    assert call("loops").is_refusal(2, "a.calls, b.calls", "--schema")
    assert source("--schema", "b") == "b.calls"


def with_a_store(database, *, has_usage):
    """Three threads of two model calls and a tool call, logged as by a callback. Gives the input tokens."""
    database.sql(f"CREATE TABLE tool_calls {CALLS}; CREATE TABLE token_usage {USAGE}")
    database.sql("ALTER TABLE tool_calls ADD thread_id text; ALTER TABLE token_usage ADD thread_id text")

    def model(state, config):
        tokens = 100 * len(state["messages"])
        database.sql(
            "INSERT INTO token_usage (run_id, thread_id, model, input_tokens, output_tokens) "
            "VALUES (gen_random_uuid(), %s, 'm', %s, 5)",
            [config["configurable"]["thread_id"], tokens],
        )
        calls = [{"name": "look", "args": {}, "id": "c"}] if len(state["messages"]) == 1 else []
        usage = {"input_tokens": tokens, "output_tokens": 5, "total_tokens": tokens + 5} if has_usage else None
        reply = AIMessage("Done.", tool_calls=calls, usage_metadata=usage, response_metadata={"model_name": "m"})
        return {"messages": [reply]}

    def tools(_, config):
        database.sql(
            "INSERT INTO tool_calls (thread_id, tool_name, arguments, result) VALUES (%s, 'look', '{}', 'seen')",
            [config["configurable"]["thread_id"]],
        )
        return {"messages": [ToolMessage("seen", tool_call_id="c")]}

    graph = (
        StateGraph(MessagesState).add_node(model).add_node(tools).add_edge(START, "model").add_edge("tools", "model")
    )
    # The saver writes from its own threads while a node runs, so the two cannot share a connection.
    with PostgresSaver.from_conn_string(database.owner_url) as saver:
        saver.setup()
        app = graph.add_conditional_edges("model", tools_condition).compile(saver)
        for name in "abc":
            app.invoke({"messages": [("user", "Look.")]}, thread(name), durability="sync")
    return database.sql("SELECT sum(input_tokens) FROM token_usage")[0][0]


@pytest.mark.parametrize("has_usage", [False, True])
def test_beside_a_store_they_are_a_second_record(backend, has_usage):
    tokens = with_a_store(backend, has_usage=has_usage)
    assert counts() == (3, tokens)
    assert counts("--thread-id", "b") == (1, tokens / 3)
    assert [len(found.model_calls) for found in threads().values()] == [2, 2, 2]
    report = call("tokens", "--json").data
    assert "+ public.tool_calls, public.token_usage" in report["source"]
    assert not report["warnings"]


def test_a_search_finds_what_only_a_table_beside_the_store_holds(backend):
    with_a_store(backend, has_usage=True)
    backend.sql(
        "INSERT INTO tool_calls (thread_id, tool_name, arguments, result) VALUES ('b', 'ring', '{}', 'engaged')"
    )
    found = call("search", "--find", "engaged", "--json").data
    assert [hit["thread_id"] for hit in found["threads"]] == ["b"]
    assert found["searched"] == 3


def test_a_note_on_a_table_beside_the_store_names_it(backend):
    with_a_store(backend, has_usage=True)
    backend.sql("DROP TABLE tool_calls")
    assert "note: public.token_usage: columns: " in call("tokens").out


def test_a_second_record_can_be_named_or_left_out(backend, tmp_path):
    tokens = with_a_store(backend, has_usage=False)
    assert counts("--source", "checkpoints") == (3, 0)
    write_files(tmp_path, {"agent-debug.toml": "[activity]\ntable = false"})
    assert counts() == (3, 0)
    write_files(tmp_path, {"agent-debug.toml": '[activity]\nsource = "checkpoints"\ntable = "token_usage"'})
    assert counts() == (3, tokens)


def test_a_table_of_other_threads_is_not_joined(backend):
    tokens = with_a_store(backend, has_usage=True)
    backend.sql("UPDATE token_usage SET thread_id = 'other-' || thread_id")
    assert counts() == (3, tokens)
    assert "not joined, as no column holds the store's threads: public.token_usage" in call("tokens").out


def test_a_table_that_cannot_be_read_costs_a_line(agent):
    with agent.connection.transaction():
        agent.sql("LOCK token_usage")
        shown = call("loops", "--timeout", "0.3s")
    assert shown.line("calls:") == "calls: 2 in 1 thread"
    assert "public.token_usage was not read" in shown.out


def test_the_monitor_tells_when_the_tables_were_last_written(agent):
    agent.sql("UPDATE tool_calls SET created_at = now() - interval '73 h'; DELETE FROM token_usage")
    assert "3d" in call("monitor").line("idle:")


ROWS = 20_000  # one each 10 minutes, and ten to a thread


@pytest.fixture
def large(backend, monkeypatch):
    def make(key="bigserial PRIMARY KEY", order="ASC", index=None):
        backend.sql(f"CREATE TABLE tool_calls {CALLS.replace('bigserial PRIMARY KEY', key)}")
        backend.sql("ALTER TABLE tool_calls SET (autovacuum_enabled = false)")
        if index:
            backend.sql(f"CREATE INDEX ON tool_calls {index}")
        backend.sql(f"""
            INSERT INTO tool_calls (run_id, tool_name, arguments, result, created_at)
            SELECT 'r' || n / 10 || '-x', 'look', '{{}}', n, now() - interval '10 min' * ({ROWS} - n - 0.5)
            FROM generate_series(0, {ROWS - 1}) n ORDER BY n {order}""")

    monkeypatch.setattr("_shared.databases.lookups.SMALL_BYTES", 100_000)
    return make


@pytest.mark.parametrize(
    "table", [{}, {"order": "DESC", "index": "(created_at)"}, {"key": "int", "index": "(created_at)"}]
)
def test_a_window_of_a_large_table_is_read_by_an_index(large, backend, table):
    large(**table)
    assert counts("--since", "5h") == (30, 0)
    assert counts("--since", "1000h", "--until", "998h") == (12, 0)
    assert rows_read(backend) < ROWS / 10


@pytest.mark.parametrize(("thread_id", "index"), [("r7-x", "(run_id)"), ("r7-", "(run_id)"), ("r1998-x", None)])
def test_one_thread_of_a_large_table_is_read_by_an_index(large, backend, thread_id, index):
    large(index=index)
    assert counts("--thread-id", thread_id) == (10, 0)
    assert rows_read(backend) < ROWS / 10


def test_an_old_thread_is_found_by_its_time_in_another_table(large, backend):
    large()
    backend.sql(f"CREATE TABLE token_usage {USAGE}")
    backend.sql("""INSERT INTO token_usage (run_id, input_tokens, created_at)
        SELECT run_id, 9, created_at FROM tool_calls WHERE id = 75""")
    assert counts("--thread-id", "r7-x") == (10, 9)


def test_with_no_window_a_large_table_gives_its_last_day_and_says_so(large):
    large()
    shown = call("loops")
    assert shown.line("calls:").startswith("calls: 145 ")
    assert "large, and so read only from" in shown.out
    assert call("loops", "--thread-id", "r7-x").is_refusal(2, "no thread 'r7-x'", "--scan")


@pytest.mark.parametrize("table", [{"key": "int"}, {"order": "DESC"}])
def test_a_large_table_with_no_index_is_scanned_only_if_asked(large, table):
    large(**table)
    assert call("loops", "--since", "5h").is_refusal(3, "is large", "--scan")
    assert counts("--since", "5h", "--scan") == (30, 0)
    assert counts("--since", "5h", "--table", "tool_calls") == (30, 0)


def test_a_named_table_that_is_scanned_is_said_to_be(large):
    large(key="int")
    assert "public.tool_calls is large, and was scanned" in call("loops", "--since", "5h", "--table", "tool_calls").out


def test_a_named_table_that_is_read_by_an_index_has_no_such_note(large):
    large()
    assert "was scanned" not in call("loops", "--since", "5h", "--table", "tool_calls").out


def test_rival_tables_beside_a_store_of_sessions_cost_a_line(backend):
    backend.sql(f"""
        CREATE SCHEMA a; CREATE SCHEMA b; CREATE TABLE a.tool_calls {CALLS}; CREATE TABLE b.tool_calls {CALLS};
        CREATE TABLE message_store (id serial PRIMARY KEY, session_id text, message jsonb);
        INSERT INTO message_store VALUES (1, 't', '{{"type": "human", "data": {{"content": "Hi"}}}}')""")
    shown = call("failures")
    assert shown.code == 0
    assert "not joined: tables of calls or usage are in several schemas" in shown.out
