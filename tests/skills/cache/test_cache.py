import itertools
import re
from datetime import UTC, datetime, timedelta
from typing import TypedDict

import pytest
from langgraph.cache.sqlite import SqliteCache
from langgraph.graph import START, StateGraph
from langgraph.store.postgres import PostgresStore
from langgraph.types import CachePolicy

from backends import skill
from support import snapshot, write_files

TABLES = ["--table", "scores", "--source-table", "accounts"]


def cache(*arguments):
    (found,) = skill("cache", *arguments, "--json").data["caches"]
    return found


@pytest.mark.parametrize(
    ("kind", "spelled"),
    [
        ("timestamptz", "{}"),
        ("timestamp", "({}) AT TIME ZONE 'Asia/Tokyo'"),
        ("bigint", "extract(epoch FROM {}) * 1000"),
        ("float8", "extract(epoch FROM {})"),
        ("text", "to_json({}) #>> '{{}}'"),
    ],
)
def test_each_state_however_the_time_is_stored(database, kind, spelled):
    database.sql(f"CREATE TABLE scores (id int, score int, computed_at {kind}, expires_at timestamptz)")
    database.sql("CREATE TABLE accounts (id text, updated_at timestamptz)")
    computed = spelled.format("now() - interval '2h'")
    database.sql(f"""
        INSERT INTO scores SELECT n, n * 10, {computed}, CASE WHEN n = 3 THEN now() END FROM generate_series(1, 5) n;
        INSERT INTO accounts SELECT id, now() - hours * interval '1h'
        FROM (VALUES (1, 1), (1, 9), (3, 3), (4, NULL), (5, 3), (6, 3)) changes (id, hours)""")
    found = cache("--db", database.url, *TABLES, "--timezone", "Asia/Tokyo")
    states = ["stale", "source gone", "expired", "unknown", "missing", "fresh"]
    assert [(it["key"], it["state"]) for it in found["entries"]] == list(zip("123465", states, strict=True))
    assert found["counts"] == dict.fromkeys(states, 1)
    assert (found["entries"][0]["value"], round(found["entries"][0]["lag_seconds"])) == (10, 3600)
    shown = skill("cache", "--db", database.url, *TABLES, "--timezone", "Asia/Tokyo", "--key", 1).line("'1'")
    assert re.fullmatch("'1': stale, (1h00m|59m59s) behind its source, which last changed 1h00m ago", shown)


def test_one_key_a_source_query_and_check(database):
    database.sql("CREATE TABLE scores AS SELECT 'it''s 100%' AS key, 1 AS value, now() AS computed_at")
    query = ["--db", database.url, "--table", "scores", "--source-query", "SELECT 'it''s 100%', now() AS at;"]
    assert [it["state"] for it in cache(*query, "--key", "it's 100%")["entries"]] == ["stale"]
    assert [it["state"] for it in cache(*query, "--key", "other")["entries"]] == ["missing"]
    assert [
        skill("cache", *arguments, "--check").code for arguments in (query, query[:4], [*query[:4], "--ttl", "1h"])
    ] == [1, 3, 0]
    database.sql("INSERT INTO scores VALUES ('undated', 1, NULL)")
    assert skill("cache", *query[:4], "--ttl", "1h", "--check").code == 3
    assert skill("cache", *query[:4], "--key-column", "kye").is_refusal(2, "did you mean 'key'")


def test_a_reader_is_judged_as_postgres_judges(database, tmp_path):
    now = datetime.now(UTC)
    moments = [None, *(now + timedelta(hours=hours) for hours in (-3, -1, 5))]
    database.sql("CREATE TABLE scores (key text, computed_at timestamptz, expires_at timestamptz)")
    database.sql("CREATE TABLE accounts (key text, updated_at timestamptz)")
    rows = []
    for key, (computed, expires, changed) in enumerate(itertools.product(moments, moments, [*moments, "gone"])):
        database.sql("INSERT INTO scores VALUES (%s, %s, %s)", (key, computed, expires))
        if changed != "gone":
            database.sql("INSERT INTO accounts VALUES (%s, %s)", (key, changed))
        rows.append(
            {
                "key": key,
                "computed_at": computed and computed.timestamp() * 1000,
                "expires_at": expires and str(expires),
            }
        )
    write_files(tmp_path, {"app.py": f"async def read(key):\n    return {rows}"})
    for source in (["--source-table", "accounts"], []):
        common = ["--db", database.url, "--limit", 99, "--ttl", "2h", *source]
        ours, theirs = (cache(*common, *where)["entries"] for where in (["--cache-reader", "app:read"], TABLES[:2]))
        assert {it["key"]: it["state"] for it in ours} == {it["key"]: it["state"] for it in theirs}
        assert len(ours) == 80


def test_langgraphs_store_is_read_without_renewing_it(database):
    store = PostgresStore(database.connection)
    store.setup()
    for namespace, minutes in ((("users", "ana"), 0.0001), (("users", "ben"), 60), (("users2",), 60)):
        store.put(namespace, "profile", {"tier": 2}, ttl=minutes)
    before = database.contents()
    found = cache("--db", database.owner_url, "--store", "users")["entries"]
    assert [(it["key"], it["state"], it["value"]) for it in found] == [
        ("users.ana/profile", "expired", {"tier": 2}),
        ("users.ben/profile", "fresh", {"tier": 2}),
    ]
    assert database.contents() == before


def test_langgraphs_node_cache(tmp_path):
    builder = StateGraph(TypedDict("State", {"n": int})).add_edge(START, "double")
    builder.add_node("double", lambda state: {"n": state["n"] * 2}, cache_policy=CachePolicy(ttl=600))
    started = datetime.now(UTC)
    builder.compile(cache=SqliteCache(path="nodes.db")).invoke({"n": 21})
    before = snapshot(tmp_path)
    (entry,) = cache("--node-cache", "nodes.db", "--ttl", "10m", "--key", "double")["entries"]
    assert (entry["state"], entry["value"]) == ("fresh", {"n": 42})
    assert started <= datetime.fromisoformat(entry["computed_at"]) <= datetime.now(UTC)
    assert snapshot(tmp_path) == before


def test_one_unreadable_cache_does_not_hide_the_next(tmp_path):
    settings = "[caches.a]\ncache_reader = 'app:down'\n[caches.b]\ncache_reader = 'app:up'"
    code = "def down(key): raise OSError('refused')\ndef up(key): return [{'key': 'k', 'source_exists': False}]"
    write_files(tmp_path, {"agent-debug.toml": settings, "app.py": code})
    shown = skill("cache")
    assert "refused" in shown.line("unreadable:") and "'k': source gone" in shown.lines
