import json

import psycopg
import pytest

from support import write_files

ORDERS = (
    "CREATE TABLE orders (id int PRIMARY KEY, status text, api_key text); INSERT INTO "
    "orders SELECT n, 'open', 'k' FROM generate_series(1, 23) n"
)
PARTS = """
CREATE TABLE parts (id int, kind int, note text, PRIMARY KEY (id, kind)) PARTITION BY LIST (kind);
CREATE TABLE parts_1 PARTITION OF parts FOR VALUES IN (1);
CREATE TABLE parts_2 (note text, kind int NOT NULL, id int NOT NULL);
ALTER TABLE parts ATTACH PARTITION parts_2 FOR VALUES IN (2);
INSERT INTO parts SELECT n, 1 + n % 2, 'a' FROM generate_series(1, 7) n"""
ODD_TABLE, ODD_COLUMN = "o'd\"d $body$ %s;\n--", 'c"%s \\ $$\x1b'
EXACT = r"""
CREATE TYPE pair AS (a int, b int);
CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY KEY, j json, b jsonb, f float8, n numeric, c char(4), a int[],
                raw bytea, i interval, at timestamptz, d date, p pair, yes bool,
                    twice numeric GENERATED ALWAYS AS (2 * n) STORED);
INSERT INTO t (j, b, f, n, c, a, raw, i, at, d, p, yes) VALUES
    ('{"z":  "\u0000", "z": 1}', 'null', 0.1::float8 + 0.2, 1.50, 'a', '[3:4]={1,NULL}', '\x00ff', '-1 day +2 hours',
        now(), '2026-02-03', (NULL, NULL), true),
    ('null', NULL, '-0', 'NaN', '', '{}', '', NULL, 'infinity', NULL, NULL, false),
        (NULL, '1', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, (1, 2), NULL)"""


def brief(writes):
    return [(it["table"], it["operation"], it["rows"]) for it in writes]


def rows_of(database, table):
    return sorted(database.sql(f"SELECT t::text FROM {table} t"))


def test_writes_by_statement_with_their_share_and_columns(database, audit):
    database.sql(ORDERS)
    role, url = database.role("agent", "ALL ON orders")
    audit.install("orders")
    with psycopg.connect(url, autocommit=True, application_name="tick") as agent:
        agent.execute(
            "UPDATE orders SET status = NULL WHERE id <= 7; UPDATE orders SET api_key = 'hunter2' WHERE id = 1"
        )
        agent.execute("BEGIN; DELETE FROM orders; ROLLBACK; UPDATE orders SET id = 0 WHERE false")
        agent.execute("DELETE FROM orders WHERE id > 10")
        assert audit("show", "--check", "--operation", "update").code == 0 and audit("show", "--check").code == 1
        agent.execute("INSERT INTO orders VALUES (99, 'new', 'hunter2')")
        agent.execute("TRUNCATE orders")
    writes = audit.writes()
    assert [(it["operation"], it["rows"], it["table_rows"]) for it in writes] == [
        ("UPDATE", 7, 23), ("UPDATE", 1, 23), ("DELETE", 13, 23), ("INSERT", 1, 11), ("TRUNCATE", 11, 11),
    ]  # fmt: skip
    assert {(it["role"], it["application"]) for it in writes} == {(role, "tick")} and writes[0]["transaction_rows"] == 8
    shown = audit("show")
    assert shown.line("    status:") == "    status: 'open' -> NULL, in 7 rows" and "changed" in shown.line(
        "    api_key:"
    )
    assert "hunter2" not in str(database.contents())
    assert brief(audit.writes("--min-rows", 9, "--role", role)) == brief([writes[2], writes[4]])
    history = audit("show", "--table", "orders", "--row", "id=1", "--json").data["history"]
    assert [it["operation"] for it in history] == ["TRUNCATE", "UPDATE", "UPDATE"]


def test_it_never_fails_a_valid_write_and_follows_the_columns(database, audit):
    database.sql(f"{ORDERS}; ALTER TABLE orders ADD card text")
    audit.install("orders", "--exclude", "card")
    changes = [
        "ADD extra json, ADD password text",
        "RENAME card TO pan",
        "ALTER status TYPE varchar(9)",
        "DROP api_key",
    ]
    for number, change in enumerate(changes):
        database.sql(f"ALTER TABLE orders {change}")
        card = "pan" if number else "card"
        database.sql(
            rf"""UPDATE orders SET extra = '["\u0000", {number}]', {card} = """
            rf"""'hunter{number}', password = 'hunter' WHERE id = 1"""
        )
        assert {it["column"]: it["is_left_out"] for it in audit.writes()[-1]["columns"]}.items() >= {
            "extra": False,
            card: True,
        }.items()
    assert "hunter" not in str(database.sql("SELECT * FROM agent_debug.audit_log"))
    assert audit("install", "--table", "orders").is_refusal(2, "secret column")
    database.sql("ALTER TABLE agent_debug.audit_log RENAME TO gone")
    database.sql("DELETE FROM orders WHERE id = 1; TRUNCATE orders")
    assert rows_of(database, "orders") == []


def test_the_audited_role_cannot_alter_or_silence_the_log(database, audit):
    role, url = database.role("agent")
    for kind in ("TABLES", "SCHEMAS", "FUNCTIONS", "SEQUENCES"):
        database.sql(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO {role}")
    database.sql(f"{ORDERS}; CREATE TABLE other (id int); CREATE VIEW v AS SELECT * FROM other")
    audit.install("orders")
    function = database.sql("SELECT tgfoid::regproc::text FROM pg_trigger WHERE tgname = 'agent_debug_row'")[0][0]
    with psycopg.connect(url, autocommit=True) as agent:
        agent.execute("DELETE FROM orders WHERE id = 1")
        for attempt in (
            "DELETE FROM agent_debug.audit_log",
            "INSERT INTO agent_debug.audit_log (table_name, operation) VALUES ('', '')",
            "SELECT setval('agent_debug.audit_log_id_seq', 1)",
            "ALTER TABLE orders DISABLE TRIGGER USER",
            f"CREATE TRIGGER forged AFTER INSERT ON other FOR EACH ROW EXECUTE FUNCTION {function}()",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                agent.execute(attempt)
    report = audit("grants", "--role", role, "--json", url=database.url).data
    assert (report["unaudited"], report["can_alter_log"], len(report["tables"])) == (["public.other"], False, 3)
    database.sql("BEGIN; SET LOCAL session_replication_role = replica; DELETE FROM orders WHERE id = 2; COMMIT")
    assert len(audit.writes()) == 2
    database.sql("ALTER TABLE orders DISABLE TRIGGER agent_debug_row")
    assert "disabled" in audit("show").line("  ✗ public.orders") and audit("show", "--check").code == 1


def test_partitions_repeating_install_and_uninstall(database, audit):
    _, url = database.role("owner", "CREATE ON SCHEMA public")
    with psycopg.connect(url, autocommit=True) as owner:
        owner.execute(PARTS)
        database.sql(audit("install", "--table", "parts", "--print-sql").out)
        audit.install("parts")
        owner.execute("CREATE TABLE parts_3 PARTITION OF parts FOR VALUES IN (3)")
    assert "parts_3" in audit("show").line("  ✗")
    for sql in (
        "UPDATE parts_2 SET note = 'b'",
        "INSERT INTO parts VALUES (1, 3)",
        "TRUNCATE parts_1",
        "TRUNCATE parts",
    ):
        database.sql(sql)
    assert [it[1:] for it in brief(audit.writes("--table", "parts_2"))] == [
        ("UPDATE", 4),
        ("INSERT", 1),
        ("TRUNCATE", 3),
        ("TRUNCATE", 5),
    ]
    assert audit("install", "--table", "parts_1").is_refusal(2, "partition")
    assert [audit("uninstall", "--table", "parts").code for _ in range(2)] == [0, 0]
    assert database.sql("SELECT FROM pg_trigger WHERE NOT tgisinternal") == [] and len(audit.writes()) == 4


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_undo_restores_a_table_exactly(key, database, audit):
    database.sql(EXACT.replace("IDENTITY KEY", f"IDENTITY {key}"))
    audit.install("t")
    before = rows_of(database, "t")
    blank = ", ".join(f"{name} = NULL" for name in ("j", "b", "f", "n", "c", "a", "raw", "i", "at", "d", "p", "yes"))
    for statement in (
        f"UPDATE t SET {blank}",
        "DELETE FROM t",
        "INSERT INTO t (j) VALUES ('1'), ('1')",
        "UPDATE t SET n = n",
    ):
        with psycopg.connect(
            database.owner_url,
            options="-c datestyle=SQL,DMY -c intervalstyle=sql_standard -c "
            "extra_float_digits=-3 -c timezone=Asia/Tokyo",
        ) as other:
            other.execute(statement)
        written = rows_of(database, "t")
        sql = audit("undo-sql", "--write", audit.writes()[-1]["id"], url=database.url).out
        assert rows_of(database, "t") == written
        database.sql(sql)
        assert rows_of(database, "t") == before, statement


def test_undo_spares_later_changes_and_follows_cascades_moves_and_twins(database, audit):
    database.sql(f"{PARTS}; {ORDERS}; CREATE TABLE items (id int REFERENCES orders ON DELETE CASCADE)")
    database.sql("INSERT INTO items VALUES (1), (1), (2)")
    audit.install("parts", "orders", "items", "--include", "api_key")
    before = [rows_of(database, it) for it in ("parts", "orders", "items")]
    database.sql(
        "INSERT INTO items VALUES (2); DELETE FROM orders WHERE id = 1; UPDATE parts SET kind "
        "= 3 - kind; UPDATE orders SET id = id + 100 WHERE id > 2"
    )
    assert ("public.items", "DELETE", 2) in brief(audit.writes())
    database.sql(audit("undo-sql", "--transaction", audit.writes()[0]["transaction"]).out)
    assert [rows_of(database, it) for it in ("parts", "orders", "items")] == before
    database.sql("UPDATE orders SET status = 'bad'")
    write = audit.writes()[-1]["id"]
    database.sql("UPDATE orders SET status = 'mended' WHERE id = 3")
    database.sql(audit("undo-sql", "--write", write).out)
    assert dict(database.sql("SELECT status, count(*) FROM orders GROUP BY 1")) == {"open": 22, "mended": 1}
    database.sql("TRUNCATE items")
    assert audit("undo-sql", "--write", audit.writes()[-1]["id"]).is_refusal(3, "TRUNCATE")


def test_odd_names_stay_text(database, audit):
    table, column = ('"' + name.replace('"', '""') + '"' for name in (ODD_TABLE, ODD_COLUMN))
    database.sql(f'CREATE TABLE {table} ({column} text PRIMARY KEY, "old" int, "new" int, same int, a int, image int)')
    audit.install(ODD_TABLE)
    database.sql(f"INSERT INTO {table} VALUES ('x'); UPDATE {table} SET {column} = 'y'")
    write = audit.writes("--table", ODD_TABLE)[-1]
    assert (write["table"], write["columns"][0]["column"], write["share"]) == (f"public.{ODD_TABLE}", ODD_COLUMN, 1)
    assert len(audit("show", "--table", ODD_TABLE, "--row", f"{ODD_COLUMN}=y", "--json").data["history"]) == 1
    undo = audit("undo-sql", "--write", write["id"]).out
    database.sql(undo)
    assert "\x1b" not in undo + audit("show").out and database.sql(f"SELECT {column} FROM {table}") == [("x",)]
    assert audit("uninstall", "--table", ODD_TABLE).code == 0


def test_two_steps(database, audit):
    database.sql(f"{ORDERS}; ALTER TABLE orders ADD at timestamptz; CREATE TABLE other (id int)")
    (agent, as_agent), (person, as_person) = (
        database.role(name, "ALL ON orders, other") for name in ("agent", "person")
    )
    audit.install("orders", "--stager", agent, person, "--approver", person)
    before = rows_of(database, "orders")

    def stage(sql, url=as_agent):
        return audit("stage", "--sql", sql, "--json", url=url)

    closing = "UPDATE orders SET status = 'closed', at = clock_timestamp() WHERE id <= 3 AND status LIKE 'op%'"
    first, second, own = (stage(closing, url).data["staged"][0] for url in (as_agent, as_agent, as_person))
    assert first["effect"][0]["rows"] == 3 and rows_of(database, "orders") == before and audit.writes() == []
    assert audit("approve", "--id", first["id"], url=as_agent).code == 3
    assert audit("approve", "--id", own["id"], url=as_person).is_refusal(2, "may not approve")
    assert audit("approve", "--id", first["id"], url=as_person).code == 0
    assert audit("approve", "--id", first["id"], url=as_person).is_refusal(2, "already applied")
    assert audit("approve", "--id", second["id"], url=as_person).is_refusal(3, "3 rows", "now no rows")
    assert audit("reject", "--id", second["id"], url=as_person).code == 0
    deleting = stage("DELETE FROM orders WHERE id = 9").data["staged"][0]["id"]
    database.sql("UPDATE orders SET status = 'paid' WHERE id = 9")
    assert audit("approve", "--id", deleting, url=as_person).is_refusal(3, "other rows or values")
    for sql, cause in (
        ("DELETE FROM orders; COMMIT", "multiple commands"),
        ("INSERT INTO other VALUES (1)", "other"),
        ("TRUNCATE other", "other"),
    ):
        assert stage(sql).is_refusal(3, cause)
    assert stage("DROP TABLE orders").code == 2 and brief(audit.writes()) == [
        ("public.orders", "UPDATE", n) for n in (3, 1)
    ]
    assert [it["status"] for it in audit("staged", "--json").data["staged"]] == [
        "waiting",
        "waiting",
        "rejected",
        "applied",
    ]


def test_the_users_own_audit_table(database, audit, tmp_path):
    database.sql(
        f"{ORDERS}; CREATE TABLE versions (id serial, ts timestamptz, op text, table_name "
        "text, old_record jsonb, record jsonb, txid int)"
    )
    images = [json.dumps({"n": n}) for n in (1, 2)]
    database.sql(
        "INSERT INTO versions SELECT n, clock_timestamp(), 'U', 'orders', %s, %s, 5 FROM generate_series(1, 3) n",
        images,
    )
    write_files(tmp_path, {"agent-debug.toml": '[audit]\ntable = "versions"'})
    (write,) = audit.writes("--table", "orders")
    assert (write["rows"], write["table_rows"], write["columns"][0]["new"]) == (3, 23, "2")


def test_small_writes_do_not_hide_an_earlier_wide_one(database, audit):
    database.sql(ORDERS)
    audit.install("orders")
    ((deleted_in,), *_) = database.sql("DELETE FROM orders WHERE id > 6 RETURNING txid_current()")
    for number in range(11):
        database.sql("UPDATE orders SET status = %s WHERE id = 1", [str(number)])
    lines = audit("show").lines
    at = lines.index("widest writes in the 24h before those below:")
    assert lines[at + 1].endswith("DELETE of 17 rows (74%) in public.orders by postgres")
    assert lines[at + 2].endswith(f"--transaction {deleted_in}")
    assert audit("show", "--operation", "update").line("widest").endswith("none")
    assert audit("show", "--operation", "truncate", "--check").code == 0
    database.sql("TRUNCATE orders")
    assert audit("show", "--operation", "truncate", "--check").code == 1
