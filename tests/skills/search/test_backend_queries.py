"""--with brings a query on the backend's database in as a table."""

import contextlib
import sqlite3
from datetime import UTC, datetime
from pathlib import Path

import pytest

from logs import rows, write_lines
from support import call, snapshot

UUID = "7d5c1a9e-3b2f-4c6d-8e1f-0a9b8c7d6e5f"
CALLS = [("ship", {"order": "42", "device": UUID.upper(), "zip": 1011, "gift": True}, "ok")]  # at 12:00 UTC
ORDERS = f"""
CREATE TYPE state AS ENUM ('paid');
CREATE TABLE orders (id int, device uuid, zip char(6), gift bool, total numeric(8, 2), state state, details jsonb,
    tags text[], placed timestamptz, packed timestamp, took interval, password text, note text, picture bytea);
INSERT INTO orders VALUES (42, '{UUID}', '1011', true, 12.50, 'paid', '{{"size": 3, "api_key": "s3cr3t-Zx91"}}',
    '{{a,b}}', '2026-03-01 13:00+01', '2026-03-01 12:30', '90 s', 'hunter2', '100%', 'password=hunter2');
CREATE SEQUENCE numbers;
CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM orders RETURNING id';
CREATE VIEW locking AS SELECT pg_advisory_lock(1)::text AS taken;
CREATE TABLE private (id int);
ALTER TABLE private ENABLE ROW LEVEL SECURITY;
"""
ENDLESS = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n)"


@pytest.fixture(scope="module")
def backend(new_database):
    database = new_database()
    database.sql(ORDERS)
    database.sql(f"ALTER DATABASE {database.name} SET timezone = 'Asia/Tokyo'")
    return database


@pytest.fixture
def sqlite_file():
    with contextlib.closing(sqlite3.connect("shop.db")) as connection:
        connection.executescript(
            """CREATE TABLE orders (id INTEGER, placed DATETIME, details TEXT, password TEXT);
            INSERT INTO orders VALUES (42, '2026-03-01 12:00:00', '{"size": 3, "password": 1234}', 'hunter2')"""
        )
    return "shop.db"


@pytest.fixture(params=["postgres", "sqlite"])
def either(request):
    """As one who may write."""
    is_postgres = request.param == "postgres"
    return request.getfixturevalue("backend").owner_url if is_postgres else request.getfixturevalue("sqlite_file")


def ask(db, brought, query="SELECT * FROM o", *flags):
    log = write_lines(rows(CALLS))
    return call("search", "--file", log, "--db", db, "--with", f"o={brought}", "--sql", query, "--json", *flags)


@pytest.mark.parametrize(
    "condition",
    [
        "id = json_extract(arguments, '$.order')",
        "json_extract(arguments, '$.device') = device",
        "zip = json_extract(arguments, '$.zip')",
        "gift = json_extract(arguments, '$.gift')",
        "placed = time",
        "packed = '2026-03-01T03:30:00.000000+00:00'",
        "total * 2 = 25",
        "took = 90",
        "state = 'paid'",
        "json_extract(details, '$.size') = 3",
        "json_extract(tags, '$[1]') = 'b'",
    ],
)
def test_types_join_with_events(backend, condition):
    query = f"SELECT name FROM events JOIN o ON {condition}"
    assert ask(backend.url, "SELECT * FROM orders WHERE note LIKE '100%';", query).data["rows"] == [["ship"]]


def test_sqlites_do_too(sqlite_file):
    query = """SELECT json_extract(details, '$.size') FROM events
               JOIN o ON id = json_extract(arguments, '$.order') AND placed = time"""
    assert ask(sqlite_file, "SELECT * FROM orders", query).data["rows"] == [[3]]


def test_a_time_with_no_zone_takes_the_flags(backend, sqlite_file):
    for db, column, minute in ((backend.url, "packed", 30), (sqlite_file, "placed", 0)):
        ((moment,),) = ask(db, f"SELECT {column} FROM orders", "SELECT * FROM o", "--timezone", "CET").data["rows"]
        assert datetime.fromisoformat(moment) == datetime(2026, 3, 1, 11, minute, tzinfo=UTC)
    assert "taken for Asia/Tokyo" in ask(backend.url, "SELECT packed FROM orders").data["notes"][0]


def test_odd_values_and_names_come_through(backend):
    brought = """SELECT 'infinity'::timestamptz AS "a ""b"" %", 'NaN'::float8 AS "order", 1e30::numeric AS large,
                 '"x"'::json AS word, NULL AS nothing -- the end"""
    data = ask(backend.url, brought).data
    assert data["columns"] == ['a "b" %', "order", "large", "word", "nothing"]
    assert data["rows"] == [["infinity", "NaN", str(10**30), '"x"', None]]


def test_several_tables_and_one_with_no_rows(either):
    more = "--with", "place=SELECT id FROM orders WHERE id < 0"
    data = ask(either, "SELECT id FROM orders", "SELECT * FROM o LEFT JOIN place USING (id)", *more).data
    assert data["rows"] == [[42]]
    assert [(table["name"], table["row_count"]) for table in data["tables"]] == [("o", 1), ("place", 0)]


def test_secrets_are_masked_before_the_sql_sees_them(either):
    brought = "SELECT password, password AS word, details FROM orders"
    query = "SELECT substr(password, 2), substr(word, 2), details LIKE '%s3cr3t%' OR details LIKE '%1234%' FROM o"
    data = ask(either, brought, query).data
    assert data["rows"] == [["**", "**", 0]]
    assert data["tables"][0]["masked_columns"] == ["password", "word", "details"]
    assert ask(either, brought, query, "--show-secrets").data["rows"] == [["unter2", "unter2", 1]]


def test_so_are_those_in_bytes_and_in_a_row_of_name_and_value(backend):
    brought = "SELECT picture, 'API_KEY' AS name, 'abc' AS value, 'auth:42' AS thread_id FROM orders"
    query = "SELECT json_extract(picture, '$.base64'), value, thread_id FROM o"
    assert ask(backend.url, brought, query).data["rows"] == [["cGFzc3dvcmQ9Kioq", "***", "auth:42"]]


@pytest.mark.parametrize(
    "brought",
    [
        "DELETE FROM orders",
        "WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone",
        "SELECT 1; DELETE FROM orders",
        "SELECT 1) a; COMMIT; DELETE FROM orders; SELECT * FROM (SELECT 1",
        "SELECT * INTO copied FROM orders",
        "SELECT id FROM orders FOR UPDATE",
        "SELECT nextval('numbers')",
        "SELECT wipe()",
        "SELECT pg_advisory_lock(1)",
        "SELECT 1 LIMIT PG_TRY_ADVISORY_LOCK /* */ (1)::int",
        "SELECT * FROM locking",
        "SELECT pg_sleep(1)",
        "SELECT set_config('statement_timeout', '0', false)",
    ],
)
def test_postgres_is_only_read(backend, brought):
    before = backend.contents()
    assert ask(backend.owner_url, brought).is_refusal(2, "--with o")
    assert backend.contents() == before


@pytest.mark.parametrize(
    "brought",
    [
        "VACUUM INTO 'x.db'",
        "WITH a AS (SELECT 1) DELETE FROM orders",
        "SELECT 1; DELETE FROM orders",
        "ATTACH 'x' AS x",
    ],
)
def test_sqlite_is_only_read(sqlite_file, brought):
    write_lines(rows(CALLS))
    before = snapshot(Path.cwd())
    assert ask(sqlite_file, brought).is_refusal(2, "--with o")
    assert snapshot(Path.cwd()) == before


def test_too_many_rows_are_refused(either):
    assert ask(either, f"{ENDLESS} SELECT x FROM n").is_refusal(3, "more than 200,000 rows")


def test_too_many_bytes_are_refused(either, monkeypatch):
    assert ask(either, "SELECT details FROM orders").code == 0
    monkeypatch.setattr("_shared.checks.backend_queries.MOST_BYTES", 1000)
    assert ask(either, f"{ENDLESS} SELECT (SELECT details FROM orders) FROM n LIMIT 100").is_refusal(
        3, "more than 1.0 kB"
    )


def test_it_ends_at_the_timeout(either):
    assert ask(either, f"{ENDLESS} SELECT max(x) FROM n", "SELECT 1", "--timeout", "0.5s").is_refusal(3, "--timeout")


def test_and_sooner_where_writers_wait(sqlite_file):
    assert ask(sqlite_file, f"{ENDLESS} SELECT max(x) FROM n").is_refusal(3, "over 2 s", ".backup")


@pytest.mark.parametrize(
    ("brought", "query", "words"),
    [
        ("SELECT id, id FROM orders", "SELECT 1", ["'id'", "AS"]),
        ("SELECT * FROM nope", "SELECT 1", ["nope", "orders"]),
        ("SELECT nope FROM orders", "SELECT 1", ["nope"]),
        ("SELECT id FROM orders", "SELECT nope FROM o", ["`o` has: id"]),
        ("SELECT id FROM orders", "SELECT id FROM orders", ["events, o;", "--with"]),
    ],
)
def test_a_wrong_query_gets_a_remedy(either, brought, query, words):
    assert ask(either, brought, query).is_refusal(2, *words)


@pytest.mark.parametrize(
    "word", ["SELECT 1 WHERE 1 = 1", "my-table=SELECT 1", "Events=SELECT 1", "order=SELECT 1", "O=SELECT 1", "p="]
)
def test_a_bad_name_is_refused(sqlite_file, word):
    assert ask(sqlite_file, "SELECT 1", "SELECT 1", "--with", word).is_refusal(2, "--with")


def test_it_needs_sql_and_a_database():
    flags = "--file", write_lines(rows(CALLS)), "--with", "o=SELECT 1"
    assert call("search", *flags).is_refusal(2, "--sql")
    assert call("search", *flags, "--sql", "SELECT 1").is_refusal(2, "--db")


def test_hidden_rows_are_mentioned(backend):
    assert "row-level security" not in ask(backend.url, "SELECT id FROM orders").out
    assert "row-level security" in ask(backend.url, "SELECT id FROM private").data["notes"][0]
