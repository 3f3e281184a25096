"""A thread's version in Postgres changes with every change to its rows, and with nothing else."""

from datetime import UTC, datetime

import psycopg
import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.postgres import PostgresSaver, ShallowPostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from _shared.checkpoints.langgraph.stores import postgres
from _shared.checkpoints.langgraph.stores.postgres_tables import TABLES
from _shared.checkpoints.sources import open_source
from _shared.settings import find_backend
from private_postgres import private_postgres
from support import thread

GO = {"messages": [("user", "Go.")]}
NAMES = ("changed", "untouched")
IN_PLACE = {
    "checkpoints": "SET metadata = metadata || '{\"customer\": null}'",
    "checkpoint_writes": "SET blob = overlay(blob PLACING 'x' FROM length(blob))",
    "checkpoint_blobs": "SET blob = overlay(blob PLACING 'x' FROM length(blob))",
}


def graph_of(node, saver):
    return StateGraph(MessagesState).add_node("node", node).add_edge(START, "node").compile(saver)


def reply(state):
    return {"messages": [AIMessage("Done.")]}


def filled(saver, node=reply):
    graph = graph_of(node, saver)
    for name in NAMES:
        graph.invoke(GO, thread(name))
    return graph


def versions(url, **settings):
    with open_source(find_backend({"db": url, **settings})) as source:
        return source.versions([*NAMES, "absent"])


def differing(before, after):
    return [name for name in NAMES if before.get(name) != after.get(name)]


def of_one_row(table):
    chosen = "" if table == "checkpoints" else "AND channel = 'messages'"
    return f"WHERE ctid = (SELECT min(ctid) FROM {table} WHERE thread_id = 'changed' {chosen})"


def test_only_threads_that_exist_have_a_version(database):
    filled(database.saver())
    assert sorted(versions(database.url)) == list(NAMES)


def test_a_resume_that_makes_no_checkpoint(database):
    graph = filled(database.saver(), lambda state: interrupt("Sure?") and interrupt("Really?"))
    before = versions(database.url)
    graph.invoke(Command(resume="yes"), thread("changed"))
    assert differing(before, versions(database.url)) == ["changed"]


def test_a_retry_that_replaces_the_row_of_an_error(database):
    errors = iter(["first", "other"])

    def fail(state):
        raise ValueError(next(errors))

    graph = graph_of(fail, database.saver())
    with pytest.raises(ValueError, match="first"):
        graph.invoke(GO, thread("changed"))
    before = versions(database.url)
    with pytest.raises(ValueError, match="other"):
        graph.invoke(None, thread("changed"))
    assert differing(before, versions(database.url)) == ["changed"]


def test_a_fork(database):
    graph = filled(database.saver())
    before = versions(database.url)
    graph.update_state(list(graph.get_state_history(thread("changed")))[1].config, GO)
    assert differing(before, versions(database.url)) == ["changed"]


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("change", ["UPDATE", "DELETE"])
@pytest.mark.parametrize("schema", ["public", "views"])
def test_a_change_to_one_row(database, schema, change, table):
    filled(database.saver())
    database.sql("CREATE SCHEMA views")
    for name in TABLES:
        database.sql(f"CREATE VIEW views.{name} AS TABLE public.{name}")
    before = versions(database.url, schema=schema)
    statement = f"UPDATE {table} {IN_PLACE[table]}" if change == "UPDATE" else f"DELETE FROM {table}"
    database.sql(f"{statement} {of_one_row(table)}")
    assert differing(before, versions(database.url, schema=schema)) == ["changed"]


def test_a_change_in_a_foreign_partition(database):
    filled(database.saver())
    remote = psycopg.conninfo.conninfo_to_dict(database.owner_url)
    database.sql(f"""
        CREATE EXTENSION postgres_fdw;
        CREATE SERVER other FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '{remote["host"]}', dbname '{remote["dbname"]}');
        CREATE USER MAPPING FOR PUBLIC SERVER other OPTIONS (user 'postgres', password '{remote["password"]}');
        ALTER TABLE checkpoint_blobs RENAME TO far;
        CREATE TABLE checkpoint_blobs (LIKE far) PARTITION BY LIST (thread_id);
        CREATE FOREIGN TABLE near PARTITION OF checkpoint_blobs DEFAULT SERVER other OPTIONS (table_name 'far')""")
    before = versions(database.url)
    database.sql(f"UPDATE far {IN_PLACE['checkpoint_blobs']} {of_one_row('far')}")
    assert differing(before, versions(database.url)) == ["changed"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_shallow_saver_which_overwrites_its_rows(database):
    saver = ShallowPostgresSaver(database.connection)
    saver.setup()
    graph = filled(saver)
    before = versions(database.url)
    graph.invoke(GO, thread("changed"))
    assert differing(before, versions(database.url)) == ["changed"]


def test_a_thread_that_is_deleted_and_made_again(database):
    graph = filled(database.saver())
    before = versions(database.url)
    graph.checkpointer.delete_thread("changed")
    assert list(versions(database.url)) == ["untouched"]
    graph.invoke(GO, thread("changed"))
    assert differing(before, versions(database.url)) == ["changed"]


def test_vacuum_changes_nothing(database):
    filled(database.saver())
    before = versions(database.url)
    database.sql("VACUUM (FULL, FREEZE, ANALYZE) checkpoints, checkpoint_writes, checkpoint_blobs")
    assert versions(database.url) == before


def test_a_role_that_may_not_ask_which_server_it_is(database):
    filled(database.saver())
    database.sql("REVOKE EXECUTE ON FUNCTION pg_control_system FROM PUBLIC")
    before = versions(database.url)
    database.sql(f"UPDATE checkpoints {IN_PLACE['checkpoints']} {of_one_row('checkpoints')}")
    assert differing(before, versions(database.url)) == ["changed"]


def test_two_new_servers_that_number_their_transactions_alike(server):
    def restored(customer):
        with private_postgres() as new, psycopg.connect(new.url(), autocommit=True) as connection:
            PostgresSaver(connection).setup()
            row = "INSERT INTO checkpoints VALUES ('changed', '', '1', NULL, NULL, '{}', to_jsonb(%s::text))"
            return connection.execute(f"{row} RETURNING xmin, tableoid", [customer]).fetchall(), versions(new.url())

    first_numbers, before = restored("Ann")
    second_numbers, after = restored("Bob")
    assert first_numbers == second_numbers
    assert differing(before, after) == ["changed"]


def test_threads_are_listed_by_their_last_activity_across_pages(database, monkeypatch):
    monkeypatch.setattr(postgres, "_THREADS_LISTED", 2)
    graph = graph_of(reply, database.saver())
    for name in "dab":
        graph.invoke(GO, thread(name))
    since = datetime.now(UTC)
    for name in "eca":
        graph.invoke(GO, thread(name))
    with open_source(find_backend({"db": database.url})) as source:
        assert source.thread_ids(None) == list("dbeca")
        assert source.thread_ids(since) == list("eca")
