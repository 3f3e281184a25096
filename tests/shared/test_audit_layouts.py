"""Audit tables as people build them, found and read with no settings by a role that may only read."""

import contextlib
import shlex
from datetime import UTC, datetime, timedelta

import pytest

from _shared.checks.audit.discovery import open_log, open_logs
from _shared.checks.audit.log import Filter
from _shared.databases import connect_postgres
from _shared.databases.log_tables import NotScanned
from _shared.settings import find_backend
from logs import write_lines
from support import call, write_files

ORDERS = "CREATE TABLE orders (id int PRIMARY KEY, status text);"
OLD = "to_jsonb(OLD)"
NEW = "to_jsonb(NEW)"
KEY = "coalesce(NEW.id, OLD.id)"
RAILS_EVENT = "CASE TG_OP WHEN 'INSERT' THEN 'create' WHEN 'UPDATE' THEN 'update' ELSE 'destroy' END"
# The columns of the log, and what a trigger writes to them.
LAYOUTS = {
    "no operation": (
        "table_name text, old_values jsonb, new_values jsonb, id serial PRIMARY KEY, at timestamptz DEFAULT now()",
        f"TG_TABLE_NAME, {OLD}, {NEW}",
    ),
    "names of its own, and the new values first": (
        "rel text, did char(1), became jsonb, was jsonb, n bigserial PRIMARY KEY, stamp timestamptz DEFAULT now()",
        f"TG_TABLE_NAME, left(TG_OP, 1), {NEW}, {OLD}",
    ),
    "Prisma, with a uuid": (
        '"tableName" text, "oldData" json, "newData" json, id uuid DEFAULT gen_random_uuid(), '
        '"createdAt" timestamp DEFAULT now()',
        f"TG_TABLE_NAME, {OLD}, {NEW}",
    ),
    "JSON as text, with no id": (
        "schema_name text, table_name text, action text, original_data text, new_data text, "
        "action_tstamp timestamptz DEFAULT now()",
        f"TG_TABLE_SCHEMA, TG_TABLE_NAME, left(TG_OP, 1), {OLD}, {NEW}",
    ),
    "2ndQuadrant": (
        "schema_name text, table_name text, action text, row_data hstore, changed_fields hstore, event_id bigserial, "
        "transaction_id bigint DEFAULT txid_current(), action_tstamp_tx timestamptz DEFAULT now(), "
        "action_tstamp_clk timestamptz DEFAULT clock_timestamp()",
        "TG_TABLE_SCHEMA, TG_TABLE_NAME, left(TG_OP, 1), CASE TG_OP WHEN 'INSERT' THEN hstore(NEW) "
        "ELSE hstore(OLD) END, CASE TG_OP WHEN 'UPDATE' THEN hstore(NEW) - hstore(OLD) END",
    ),
    "supa_audit": (
        "op text, table_schema name, table_name name, record jsonb, old_record jsonb, id bigserial PRIMARY KEY, "
        "record_id uuid DEFAULT gen_random_uuid(), old_record_id uuid, ts timestamptz DEFAULT now()",
        f"TG_OP, TG_TABLE_SCHEMA, TG_TABLE_NAME, {NEW}, {OLD}",
    ),
    "paper_trail": (
        "item_type text, item_id bigint, event text, object jsonb, object_changes jsonb, id bigserial PRIMARY KEY, "
        "whodunnit text, created_at timestamp DEFAULT now()",
        f"'Order', {KEY}, {RAILS_EVENT}, {OLD}, jsonb_build_object('status', ARRAY[OLD.status, NEW.status])",
    ),
    "changes by column": (
        "entity_type text, entity_id text, action text, changes jsonb, id serial, created_at timestamptz DEFAULT now()",
        f"'order', {KEY}, TG_OP, "
        "jsonb_build_object('status', jsonb_build_object('from', OLD.status, 'to', NEW.status))",
    ),
    "changes as two rows": (
        "table_name text, changes jsonb, id serial, created_at timestamptz DEFAULT now()",
        f"TG_TABLE_NAME, jsonb_build_object('before', {OLD}, 'after', {NEW})",
    ),
    "an entry for each column": (
        "table_name text, row_id int, op text, column_name text, old_value text, new_value text, id serial, "
        "changed_at timestamptz DEFAULT now()",
        f"TG_TABLE_NAME, {KEY}, TG_OP, 'status', OLD.status, NEW.status",
    ),
}
PLAIN = LAYOUTS["no operation"]
# As with clock_timestamp(), each entry has a time of its own, but a busy machine does not stretch them.
BY_THE_CLOCK = (PLAIN[0], f"{PLAIN[1]}, DEFAULT, now() + NEW.id * interval '20 microseconds'")


def audit_with(database, columns, values, *, name="trail.history", handler=""):
    database.sql(f"""CREATE SCHEMA IF NOT EXISTS trail; CREATE TABLE {name} ({columns});
        CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO {name} VALUES ({values}); RETURN NULL; {handler} END $$;
        CREATE TRIGGER "{name}" AFTER INSERT OR UPDATE OR DELETE ON orders FOR EACH ROW EXECUTE FUNCTION {name}()""")


def add_orders(database, count):
    database.sql("INSERT INTO orders SELECT n, 'open' FROM generate_series(1, %s) n", [count])


def add_entry(database, after):
    """Of another transaction, so long after the first entry."""
    sql = "INSERT INTO trail.history SELECT table_name, old_values, new_values, 999, at + %s::interval"
    database.sql(f"{sql} FROM trail.history WHERE id = 1", [after])


def show(database, *flags):
    return call("db-writes", "show", "--db", database.url, *flags)


def wide_write(database):
    (agent,) = call("monitor", "--db", database.url, "--json").data["agents"]
    return next(check for check in agent["checks"] if check["name"] == "wide write")


@pytest.fixture
def opened(database):
    with contextlib.ExitStack() as exits:

        def opened(function=open_log):
            backend = find_backend({"db": database.url})
            return function(backend, connect_postgres(backend, exits))

        yield opened


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_writes(database, layout):
    database.sql(f"CREATE EXTENSION hstore; {ORDERS}")
    audit_with(database, *LAYOUTS[layout])
    add_orders(database, 23)
    database.sql("UPDATE orders SET status = 'paid' WHERE id <= 7")
    database.sql("DELETE FROM orders WHERE id > 20")
    writes = show(database, "--json", "--table", "orders").data["writes"]
    statuses = [next(change for change in write["columns"] if change["column"] == "status") for write in writes]
    assert [(write["operation"], write["rows"], write["table_rows"]) for write in writes] == [
        ("DELETE", 3, 23),
        ("UPDATE", 7, 23),
        ("INSERT", 23, 23),
    ]
    assert [(change["old"], change["new"]) for change in statuses] == [("open", None), ("open", "paid"), (None, "open")]
    assert len(show(database, "--json", "--table", "orders", "--row", "id=7").data["history"]) == 2


def test_a_log_of_changed_values_gives_the_row_and_the_actor(database, opened):
    database.sql(ORDERS)
    add_orders(database, 9)
    columns = "table_name text, record_id text, old jsonb, new jsonb, actor text, at timestamptz DEFAULT now()"
    audit_with(database, columns, f"TG_TABLE_NAME, NEW.id, {OLD} - 'id', {NEW} - 'id', 'night'")
    database.sql("UPDATE orders SET status = 'paid' WHERE id = 7")
    log = opened()
    assert log.table.name == "trail.history"
    assert log.query("SELECT row_id, role, txid, operation FROM {log}") == [("7", "night", None, "UPDATE")]


def test_values_that_are_no_json_are_not_shown_as_unchanged(database):
    database.sql(ORDERS)
    add_orders(database, 9)
    audit_with(database, LAYOUTS["JSON as text, with no id"][0], "TG_TABLE_SCHEMA, TG_TABLE_NAME, 'U', OLD, NEW")
    database.sql("UPDATE orders SET status = 'paid'")
    assert show(database).lines[-1] == "    the values of some rows could not be recorded"


def test_look_alikes_are_no_audit_log(database, opened):
    database.sql(f"""{ORDERS}
        CREATE TABLE login_audit (id serial, user_name text, action text, ip inet, created_at timestamptz);
        CREATE TABLE price_changes (entity_type text, old_value numeric, new_value numeric, changed_at timestamptz);
        CREATE TABLE export_log (table_name text, action text, rows int, created_at timestamptz);
        CREATE TABLE seatings (table_name text, changes jsonb, created_at timestamptz);
        INSERT INTO seatings VALUES ('by the window', '{{"guests": [2, 4]}}', now())""")
    assert opened(open_logs) == []


@pytest.mark.parametrize("handler", ["", "EXCEPTION WHEN others THEN RETURN NULL;"])
def test_one_statement_is_one_write_though_each_row_has_its_own_time(database, handler):
    database.sql(ORDERS)
    add_orders(database, 123)
    audit_with(database, *BY_THE_CLOCK, handler=handler)
    database.sql("UPDATE orders SET status = 'paid'")
    add_entry(database, after="-1 s")
    check = wide_write(database)
    assert check["detail"] == "UPDATE of 123 rows (100%) in orders"
    words = shlex.split(check["command"])
    shown = show(database, *words[words.index("--table") :][:6], "--json")
    assert [(write["rows"], write["transaction"]) for write in shown.data["writes"]] == [(123, None)]


def test_an_entry_in_the_midst_of_a_write_does_not_split_it(database):
    database.sql(ORDERS)
    add_orders(database, 123)
    audit_with(database, *BY_THE_CLOCK)
    database.sql("UPDATE orders SET status = 'paid'")
    add_entry(database, after="1010 microseconds")
    assert [write["rows"] for write in show(database, "--json").data["writes"]] == [1, 123]


def test_many_small_transactions_are_no_wide_write(database):
    database.sql(ORDERS)
    add_orders(database, 23)
    audit_with(database, *BY_THE_CLOCK)
    for number in range(1, 24):
        database.sql("UPDATE orders SET status = 'paid' WHERE id = %s", [number])
    assert show(database, "--check").code == 0


def test_silence_proves_nothing_where_the_trigger_is_off(database):
    database.sql(ORDERS)
    audit_with(database, *PLAIN)
    assert wide_write(database)["status"] == "ok"
    database.sql("ALTER TABLE orders DISABLE TRIGGER USER")
    assert wide_write(database)["detail"] == "not being recorded: public.orders"


def test_our_log_does_not_hide_the_users(database):
    database.sql(f"{ORDERS} CREATE TABLE notes (id int)")
    add_orders(database, 23)
    audit_with(database, *PLAIN)
    reader = f"{database.name}_reader"
    assert call("db-writes", "install", "--table", "notes", "--reader", reader, "--db", database.owner_url).code == 0
    database.sql("DELETE FROM orders")
    assert show(database, "--check").code == 1
    assert show(database).line("another audit log, with a wide write:").endswith("--log trail.history")
    assert show(database, "--table", "orders").line("source:").startswith("source: trail.history")
    assert "--log trail.history" in wide_write(database)["command"]


def test_rivals_are_listed_and_discovery_can_be_switched_off(database, opened, tmp_path):
    database.sql(ORDERS)
    audit_with(database, *PLAIN)
    audit_with(database, *PLAIN, name="trail.other")
    assert "trail.history or trail.other" in show(database).err
    write_files(tmp_path, {"agent-debug.toml": "audit.table = false"})
    assert opened() is None


def test_a_large_log_is_read_by_an_index_or_not_at_all(database, opened, monkeypatch):
    monkeypatch.setattr("_shared.databases.lookups.SMALL_BYTES", 0)
    start = datetime(2025, 3, 1, tzinfo=UTC)
    database.sql(f"{ORDERS} CREATE TABLE history ({PLAIN[0]})")
    database.sql(
        """INSERT INTO history SELECT 'orders', '{"n": 1}', '{"n": 2}', 3 * n, %s + n * interval '1 minute'
        FROM generate_series(1, 20000) n""",
        [start],
    )
    where, values = Filter(start + timedelta(minutes=9001), start + timedelta(minutes=9023)).sql()
    count = f"SELECT count(*) FROM {{log}} WHERE {where}"
    log = opened()
    assert log.query(count, values) == [(23,)]
    ((plan,),) = log.query(f"EXPLAIN (ANALYZE, FORMAT JSON) {count}", values)
    assert plan[0]["Plan"]["Plans"][-1]["Rows Removed by Filter"] < 200
    assert show(database).line("not read, as the log is large:")
    database.sql("UPDATE history SET id = -id")
    with pytest.raises(NotScanned, match="no index on at"):
        opened().query(count, values)
    assert show(database, "--scan").code == 0
    database.sql("CREATE INDEX ON history (at)")
    assert opened().query(count, values) == [(23,)]


def test_a_claim_is_confirmed_by_a_log_of_changed_values_after_the_row_has_changed_again(database):
    database.sql(ORDERS)
    add_orders(database, 9)
    columns = "table_name text, row_id text, old jsonb, new jsonb, at timestamptz DEFAULT now()"
    audit_with(database, columns, f"TG_TABLE_NAME, NEW.id, {OLD} - 'id', {NEW} - 'id'")
    for status in ("paid", "shipped"):
        database.sql("UPDATE orders SET status = %s WHERE id = 7", [status])
    claims = write_lines([{"table": "orders", "key": {"id": key}, "values": {"status": "paid"}} for key in (7, 8)])
    report = call("claims", "--claims", claims, "--db", database.url, "--json").data
    assert {claim["key"]["id"]: claim["status"] for claim in report["claims"]} == {7: "confirmed", 8: "contradicted"}
