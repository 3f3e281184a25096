"""--find follows an identifier through the backend's tables."""

import sys
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from _shared.databases.postgres import Postgres
from chats import HOUR, Chats
from logs import rows, write_lines
from support import call, run_cold, script_of, write_files

UUID = "7d5c1a9e-3b2f-4c6d-8e1f-0a9b8c7d6e5f"
SCHEMA = f"""
CREATE SCHEMA addons;
CREATE EXTENSION citext SCHEMA addons;
CREATE DOMAIN address AS text;
CREATE SCHEMA "Shop";
CREATE TABLE "Shop".customers (id int PRIMARY KEY, email address, phone text, api_token text UNIQUE, city text);
INSERT INTO "Shop".customers VALUES (42, 'Ana.Reyes@example.org', '+44 7700 900123', 'tok_51Hx9', 'Porto'),
    (43, 'bo@example.org', '(020) 7946 0958', NULL, NULL), (44, 'cy@example.org', NULL, NULL, NULL),
    (45, 'di@example.org', NULL, NULL, NULL);
CREATE TABLE products (sku text PRIMARY KEY);
INSERT INTO products VALUES ('TEA-1');
CREATE TABLE parcels (id text PRIMARY KEY, tracking text, cents int,
    customer_id int REFERENCES "Shop".customers, sku text REFERENCES products);
INSERT INTO parcels VALUES ('P-10', 'ZX100GB', 7311, 42, 'TEA-1'), ('P-11', 'ZX110GB', 1, 42, 'TEA-1'),
    ('P-12', 'ZX120GB', 1, 43, 'TEA-1'), ('P-13', 'ZX130GB', 1, 45, 'TEA-1');
CREATE TABLE bookings (id bigint PRIMARY KEY, reference text UNIQUE, voucher text);
INSERT INTO bookings VALUES (90210, 'BK-7Q', 'GIFT-55');
CREATE TABLE drivers (id uuid PRIMARY KEY, email addons.citext UNIQUE, licence text,
    badge varchar(9) UNIQUE, plate text);
CREATE INDEX ON drivers (lower(licence));
INSERT INTO drivers VALUES ('{UUID}', 'Eli@example.org', 'Lic-77a', 'Bd-31x', 'AB12CDE');
CREATE TABLE api_keys (value text PRIMARY KEY, customer_id int REFERENCES "Shop".customers);
INSERT INTO api_keys VALUES ('k_8842x', 42);
CREATE TABLE tags (id int PRIMARY KEY, label text);
INSERT INTO tags SELECT n, 'SALE_2' FROM generate_series(1, 21) n;
"""
ANAS = ["by argument", "by id", "by metadata", "by number", "by sign", "by text", "nested"]


@pytest.fixture(scope="module")
def backend(new_database):
    database = new_database()
    database.sql(SCHEMA)
    chats = Chats(database.saver())
    chats.say("by metadata", "My kettle leaks", ago=72 * HOUR, metadata={"user_id": "42"})
    chats.say("by argument", ago=HOUR, calls=[("refund", {"customerId": 42}, "Error: no")])
    chats.say("by id", calls=[("get_customer", {"id": 42}, "found")])
    chats.say("by text", calls=[("whoami", {}, "{'customer_id': 42, 'vip': True}")])
    chats.say("nested", calls=[("look", {}, {"customers": [{"id": 42}]})])
    others = {"id": 42, "quantity": 42, "order_id": 42, "customers": 42, "customer_id": 420, "sku": "TEA-1"}
    chats.say("any 42", "I am 42", calls=[("get_order", others, "customer_id=42.5")], metadata={"tier": 42})
    chats.say("by number", "I am customer no. 42.")
    chats.say("by sign", calls=[("look", {}, "Found regular customer #42, at last")])
    chats.say("other words", "Tell a customer 42 times: order #42, customer #420, customer #42-1, no. 42")
    chats.say("booking in words", calls=[("look", {}, "Moved (booking 90210).")])
    chats.say("parcel", "Where is p-10?")
    chats.say("other parcels", "P-100, XP-10, A-P-10, P-10-2 and P-10.5")
    chats.say("third parcel", calls=[("track", {}, {"note": "sent:\nP-12"})])
    chats.say("booking", "About BK-7Q")
    chats.say(f"ride-{UUID}")
    return database


@pytest.fixture
def search(backend):
    return lambda *flags: call("search", "--db", backend.url, *flags)


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr("_shared.databases.lookups.SMALL_BYTES", -1)


def ids(result):
    return sorted(found["thread_id"] for found in result.data["threads"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ana.reyes@EXAMPLE.org", ANAS),
        ("<ana.reyes@example.org>", ANAS),
        ("07700 900123", ANAS),
        ("+447700900123", ANAS),
        ("zx100gb", ["parcel"]),
        ("ZX 100 GB", ["parcel"]),
        ("GIFT-55", ["booking", "booking in words"]),
        ("#90210", ["booking", "booking in words"]),
        ("eli@example.org", [f"ride-{UUID}"]),
        ("ZX110GB", ANAS),  # a step to its customer, and none to its product
        ("P-11", ANAS),
        ("+44 20 7946 0958", ["third parcel"]),  # a step to the customer's parcels
        ("ZX130GB", []),
        ("7311", []),  # an amount
        ("tok_51Hx9", []),
        ("k_8842x", []),
        ("reyes@example.org", []),
        ("%@example.org", []),
        ("1');--", []),
    ],
)
def test_which_threads(search, text, expected):
    assert ids(search("--find", text, "--json")) == expected


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--failed"], ["by argument"]),
        (["--tool", "whoami"], ["by text"]),
        (["--find", "kettle"], ["by metadata"]),
        (["--until", "1d"], ["by metadata"]),
        (["--find", "07700 900123"], ANAS),
        (["--find", "where is"], []),  # her own key is in threads, so her parcel's does not count
    ],
)
def test_the_other_flags_still_hold(search, flags, expected):
    assert ids(search("--find", "ana.reyes@example.org", *flags, "--json")) == expected


def test_sql_gets_the_same_threads(search):
    query = "SELECT DISTINCT thread_id FROM events ORDER BY 1"
    assert search("--find", "07700900123", "--sql", query, "--json").data["rows"] == [[name] for name in ANAS]


def test_it_says_how_it_got_there(search):
    shown = search("--find", "ana.reyes@example.org")
    assert shown.line("followed").endswith("it is in Shop.customers.email as 'Ana.Reyes@example.org'")
    assert shown.line("  that row's key") == "  that row's key id='42' is in 7 threads"
    assert "[Shop.customers.id in metadata.user_id]" in shown.out
    assert "[Shop.customers.id in result.customers.id]" in shown.out
    assert "Porto" not in shown.out


def test_json_has_the_step_and_the_place(search):
    data = search("--find", "bo@example.org", "--json").data
    ((row,),) = (followed["rows"] for followed in data["followed"])
    assert (row["table"], row["column"]) == ("Shop.customers", "email")
    keys = [(key["table"], key["value"], key["foreign_key"], key["threads"]) for key in row["keys"]]
    assert keys == [("Shop.customers", "43", None, 0), ("public.parcels", "P-12", "public.parcels.customer_id", 1)]
    (match,) = data["threads"][0]["matches"]
    assert match["key"] == {"table": "public.parcels", "column": "id", "value": "P-12", "field": "note"}


def test_a_row_that_no_thread_holds_is_told_from_no_row(search):
    assert "id='44' is in none of the threads searched" in search("--find", "cy@example.org").out
    assert "no row has it as a whole value, in 6 tables" in search("--find", "ed@example.org").out


def test_a_value_that_many_rows_share_is_not_followed(search):
    assert search("--find", "SALE_2").line("note:").endswith("over 20 rows hold it: public.tags.label")


@pytest.mark.parametrize("text", ["my teapot broke", "Porto", "charged 2 times", "father-in-law", "BK-7Q"])
def test_a_phrase_and_a_text_that_is_found_cost_no_look_up(search, text):
    with mock.patch.object(Postgres, "query", autospec=True, side_effect=Postgres.query) as query:
        assert search("--find", text, "--json").data["followed"] == []
    assert [asked for asked in query.call_args_list if "has_column_privilege" in asked.args[1]] == []


def test_the_runtimes_tables_are_not_searched(search, backend):
    ((checkpoint_id,),) = backend.sql("SELECT max(checkpoint_id) FROM checkpoints")
    assert search("--find", checkpoint_id, "--json").data["followed"][0]["rows"] == []


@pytest.mark.parametrize("text", ["ELI@example.ORG", "lIC-77A", "Bd-31x"])
def test_a_large_table_is_read_by_its_indexes(search, large, text):
    assert ids(search("--find", text, "--json")) == [f"ride-{UUID}"]


@pytest.mark.parametrize(("text", "column"), [("AB12CDE", "drivers.plate"), ("bD-31X", "drivers.badge")])
def test_and_is_scanned_only_when_asked(search, large, text, column):
    result = search("--find", text, "--json")
    assert ids(result) == []
    assert any(column in note and "--scan" in note for note in result.data["notes"])
    assert ids(search("--find", text, "--scan", "--json")) == [f"ride-{UUID}"]


@pytest.mark.parametrize(("tables", "expected"), [("false", []), ('["drivers"]', []), ('["parcels"]', ["parcel"])])
def test_the_setting_names_the_tables(search, tmp_path, tables, expected):
    write_files(tmp_path, {"agent-debug.toml": f"claims.tables = {tables}"})
    assert ids(search("--find", "ZX100GB", "--json")) == expected


def test_a_flag_that_names_a_source_means_only_that(search):
    log = write_lines(rows([("track", {"parcel": "P-10"}, "sent")]))
    assert search("--file", log, "--find", "ZX100GB", "--json").data["followed"] == []


def test_a_database_that_cannot_be_read_costs_a_line(backend, tmp_path):
    log = write_lines(rows([("track", {"parcel": "P-10"}, "sent")]))
    missing = backend.server.url("missing")
    write_files(tmp_path, {"agent-debug.toml": f'db = "{missing}"\nactivity.files = "{log}"'})
    shown = call("search", "--find", "ZX100GB")
    assert shown.code == 0
    assert "does not exist" in shown.line("note: the backend's tables were not searched")


def test_after_the_backends_code_has_run(backend, tmp_path):
    serializer = "from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer\nserde = JsonPlusSerializer()"
    files = {
        ".env": f"DATABASE_URL={backend.url}",
        "own.py": serializer,
        "agent-debug.toml": 'serializer = "own:serde"',
    }
    write_files(tmp_path, files)
    assert ids(run_cold([sys.executable, script_of("search"), "--find", "ZX110GB", "--json"])) == ANAS


def on_tables(database, schema, text, **metadata):
    database.sql(schema)
    Chats(database.saver()).say("t", metadata=metadata)
    return call("search", "--db", database.url, "--find", text, "--json")


PEOPLE = "CREATE TABLE {0} (id int PRIMARY KEY, email text UNIQUE); INSERT INTO {0} VALUES (7, '{0}@example.org');"


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        (["growers"], ["t"]),
        (["accounts", "customers"], []),
        (["customers", "suppliers"], ["t"]),
        (["suppliers", "customers"], []),
        (["customers", "auth_user"], []),
        (["auth_user", "customers"], ["t"]),
    ],
)
def test_whose_key_a_user_id_is(database, tables, expected):
    schema = "".join(map(PEOPLE.format, tables))
    assert ids(on_tables(database, schema, f"{tables[0]}@example.org", user_id=7)) == expected


def test_it_is_not_that_of_an_order_with_an_address(database):
    schema = PEOPLE.format("orders").replace(" UNIQUE", "")
    assert ids(on_tables(database, schema, "orders@example.org", user_id=7)) == []


def test_rival_tables_of_people_are_listed(database):
    schema = PEOPLE.format("guests") + PEOPLE.format("members")
    (note,) = on_tables(database, schema, "guests@example.org", user_id=7).data["notes"]
    assert note.endswith("public.guests, public.members")


def test_a_key_that_is_a_word_counts_only_in_its_field(database):
    schema = "CREATE TABLE teams (id text PRIMARY KEY, mail text); INSERT INTO teams VALUES ('hello', 'hi@example.org')"
    assert ids(on_tables(database, schema, "hi@example.org")) == []


def test_hidden_rows_are_mentioned(database):
    schema = PEOPLE.format("guests") + "ALTER TABLE guests ENABLE ROW LEVEL SECURITY"
    (note,) = on_tables(database, schema, "guests@example.org", user_id=7).data["notes"]
    assert note == "row-level security may hide rows of public.guests from this role"


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(["P-10", "P-1", "P-100", "xP-10", "P-10a", "10"]), max_size=4), st.sampled_from(" ,\n/(")
)
def test_a_text_key_is_found_only_as_a_whole_token(backend, words, separator):
    log = write_lines(rows([("look", {}, {"said": separator.join(words)})]))
    Path("agent-debug.toml").write_text(f'db = "{backend.url}"\nactivity.files = "{log}"')
    assert ids(call("search", "--find", "ZX100GB", "--json")) == ["r"] * ("P-10" in words)


@pytest.mark.parametrize(("crates", "expected"), [(20, ["t"]), (21, [])])
def test_no_step_leads_to_a_row_that_many_refer_to(database, crates, expected):
    schema = f"""CREATE TABLE vans (id text PRIMARY KEY); INSERT INTO vans VALUES ('VAN-1');
        CREATE TABLE crates (label text, van text REFERENCES vans);
        INSERT INTO crates SELECT 'CR-' || n, 'VAN-1' FROM generate_series(1, {crates}) n"""
    assert ids(on_tables(database, schema, "CR-7", load="VAN-1")) == expected
