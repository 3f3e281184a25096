"""No query fetches much more than a batch, however the large values are spread among the small."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from _shared.databases.batches import BATCH_BYTES, by_bytes
from _shared.databases.postgres import Postgres
from chats import Chats
from support import call

PAGE = "<p>lorem ipsum dolor sit amet</p> " * 60_000  # 2 MB
LARGE = 23


@given(st.lists(st.none() | st.integers(0, 2 * BATCH_BYTES)))
def test_batches_keep_the_order_and_only_a_single_item_is_over_the_limit(sizes):
    batches = list(by_bytes((size, size) for size in sizes))
    assert [size for batch in batches for size in batch] == sizes
    assert [batch for batch in batches if len(batch) != 1 and sum(filter(None, batch)) > BATCH_BYTES] == []


@pytest.fixture
def fetched(monkeypatch):
    """The bytes of each query's answer."""
    sizes = []
    query = Postgres.query

    def measured(*arguments, **options):
        rows = query(*arguments, **options)
        sizes.append(sum(len(cell if isinstance(cell, bytes) else str(cell)) for row in rows for cell in row))
        return rows

    monkeypatch.setattr(Postgres, "query", measured)
    return sizes


@pytest.fixture(scope="module")
def threads(new_database):
    with new_database() as database:
        chats = Chats(database.saver())
        for number in range(LARGE):
            chats.say(f"large{number}", calls=[("fetch", {}, f"Error: {PAGE} zeppelin")])
        for number in range(101):
            chats.say(f"small{number}")
        yield database.url


@pytest.mark.parametrize(
    ("command", "count"),
    [
        (["failures"], lambda data: data["groups"][0]["count"]),
        (["search", "--find", "zeppelin"], lambda data: data["total"]),
        (["tool-calls", "--no-graph", "--since", "1d"], lambda data: data["tools"][0]["calls"]),
    ],
    ids=["failures", "search", "tool-calls"],
)
def test_large_threads_after_small_ones(threads, fetched, command, count):
    assert count(call(*command, "--db", threads, "--json").data) == LARGE
    assert len(PAGE) < max(fetched) < 1.1 * BATCH_BYTES


def test_the_newest_states_of_large_threads(threads, fetched):
    assert f"threads: {LARGE + 101};" in call("resume", "--no-graph", "--db", threads).out
    assert len(PAGE) < max(fetched) < 1.1 * BATCH_BYTES


def test_a_table_of_large_calls(database, fetched):
    database.sql("CREATE TABLE calls (id serial PRIMARY KEY, thread_id text, tool text, arguments jsonb, result text)")
    for number in range(LARGE):
        database.sql("INSERT INTO calls VALUES (DEFAULT, %s, 'fetch', '{}', %s)", [f"t{number}", PAGE])
    shown = call("search", "--db", database.url, "--table", "calls", "--tool", "fetch", "--json")
    assert shown.data["total"] == LARGE
    assert len(PAGE) < max(fetched) < 1.1 * BATCH_BYTES


def test_large_sessions_of_another_runtime(database, fetched):
    database.sql("CREATE TABLE message_store (id serial PRIMARY KEY, session_id text, message jsonb)")
    message = json.dumps({"type": "human", "data": {"type": "human", "content": f"{PAGE} zeppelin"}})
    for number in range(LARGE):
        database.sql("INSERT INTO message_store VALUES (DEFAULT, %s, %s)", [f"t{number}", message])
    assert call("search", "--db", database.url, "--find", "zeppelin", "--json").data["total"] == LARGE
    assert len(PAGE) < max(fetched) < 1.1 * BATCH_BYTES
