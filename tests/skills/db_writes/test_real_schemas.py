"""Triggers, cascades and migrations, as applications have them."""

import subprocess

import psycopg
import pytest

from _shared.display.secret_names import is_secret_name
from private_postgres import system_binaries, wheel_binaries

LEDGER = """
CREATE TABLE account (id int PRIMARY KEY, balance int, updated_at timestamptz);
CREATE TABLE entry (id int PRIMARY KEY, amount int, code text, place int UNIQUE DEFERRABLE,
                    author int REFERENCES account ON DELETE SET NULL DEFERRABLE INITIALLY DEFERRED,
                    reader int REFERENCES account ON DELETE SET NULL);
CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.updated_at = clock_timestamp(); RETURN NEW; END';
CREATE FUNCTION book() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    UPDATE account SET balance = balance + coalesce(NEW.amount, -OLD.amount) WHERE id = 1;
    UPDATE entry SET code = 'E' || id WHERE id = NEW.id;
    RETURN NULL; END $$;
CREATE TRIGGER touch BEFORE UPDATE ON account FOR EACH ROW EXECUTE FUNCTION touch();
CREATE TRIGGER a_book AFTER INSERT ON entry FOR EACH ROW EXECUTE FUNCTION book();
CREATE TRIGGER z_book AFTER DELETE ON entry FOR EACH ROW EXECUTE FUNCTION book();
ALTER TABLE entry ENABLE ALWAYS TRIGGER z_book;
INSERT INTO account VALUES (1, 0), (2, 0), (3, 0);
INSERT INTO entry VALUES (1, 100, NULL, 1, 2, 2), (2, 7, NULL, 2, 2, 3)"""
FAMILY = """
CREATE TABLE customer (id int PRIMARY KEY); INSERT INTO customer VALUES (1), (2);
CREATE TABLE invoice (id int PRIMARY KEY, customer int REFERENCES customer ON DELETE CASCADE);
CREATE TABLE line (invoice int REFERENCES invoice ON DELETE SET NULL); INSERT INTO invoice VALUES (1, 1)"""


def undo_last(audit, *flags):
    return audit("undo-sql", "--transaction", audit.writes()[-1]["transaction"], *flags).out


def version(database):
    return database.connection.info.server_version // 10_000


@pytest.mark.parametrize(
    "write",
    [
        "DELETE FROM entry",
        "INSERT INTO entry VALUES (3, 5), (4, 6)",
        "DELETE FROM account WHERE id = 2",
        "UPDATE account SET balance = 1; UPDATE account SET balance = 2; INSERT INTO account VALUES (9, 0); "
        "UPDATE account SET balance = 3 WHERE id = 9",
        "WITH gone AS (DELETE FROM entry RETURNING *) INSERT INTO entry SELECT id, 2 * amount FROM gone",
        "INSERT INTO account VALUES (1, 5), (8, 5) ON CONFLICT (id) DO UPDATE SET balance = 5",
    ],
)
def test_undo_is_exact_where_triggers_and_keys_write_too(write, database, audit):
    def state():
        triggers = database.sql("SELECT tgname, tgenabled FROM pg_trigger ORDER BY 1")
        return [database.sql(f"SELECT * FROM {it} ORDER BY id") for it in ("account", "entry")], triggers

    database.sql(LEDGER)
    audit.install("account", "entry")
    before = state()
    database.sql(write)
    assert state() != before and "DISABLE" not in undo_last(audit, "--fire-triggers")
    database.sql(undo_last(audit))
    assert state() == before


def test_a_cascade_into_an_unaudited_table_or_a_reused_key_is_named(database, audit):
    database.sql(FAMILY)
    role, _ = database.role("agent", "DELETE ON customer")
    audit.install("customer")
    assert audit("grants", "--role", role, "--json").data["unaudited"] == ["public.invoice", "public.line"]
    database.sql("DELETE FROM customer WHERE id = 1")
    deleted = audit.writes()[-1]["id"]
    assert "cascades to public.invoice, which is not audited" in (sql := undo_last(audit)) and "again" not in sql
    database.sql("INSERT INTO customer VALUES (1)")
    assert "1 deleted key came into use again" in audit("undo-sql", "--write", deleted).out


def test_a_table_that_was_swapped_or_has_heirs_is_not_called_audited(database, audit):
    database.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    audit.install("t")
    database.sql("ALTER TABLE t RENAME TO t_old; DELETE FROM t_old")
    assert "now called public.t_old" in audit("show").line("  ✗") and audit("show", "--check").code == 0
    database.sql("CREATE TABLE t (LIKE t_old)")
    assert "the new public.t is not audited" in audit("show", "--table", "t").line("  ✗")
    assert audit("show", "--check").code == 1
    assert audit("install", "--table", "t").is_refusal(2, "uninstall --table t_old")
    assert audit("uninstall", "--table", "t_old").code == 0
    audit.install("t")
    assert "another table of that name" in undo_last(audit) and audit("show", "--check").code == 0
    database.sql("CREATE TABLE heir () INHERITS (t)")
    assert "heir" in audit("show").line("  ✗") and audit("show", "--check").code == 1


def test_partitions_that_are_attached_detached_and_moved_between(database, audit):
    database.sql("CREATE TABLE a (k int); CREATE TABLE p (k int) PARTITION BY LIST (k); INSERT INTO a VALUES (1), (1)")
    audit.install("a")
    database.sql("ALTER TABLE p ATTACH PARTITION a FOR VALUES IN (1); CREATE TABLE b PARTITION OF p DEFAULT")
    assert audit("install", "--table", "p").is_refusal(2, "uninstall --table a")
    assert audit("uninstall", "--table", "a").code == 0
    audit.install("p")
    database.sql("UPDATE p SET k = 2")
    assert [(it["operation"], it["share"]) for it in audit.writes()] == [("DELETE", 1), ("INSERT", 1)]
    database.sql("ALTER TABLE p DETACH PARTITION b; TRUNCATE b")
    assert len(audit.writes()) == 2


def test_a_new_column_is_secret_by_the_same_rule_as_at_install(database, audit):
    names = [
        "encryption_key",
        "jwt",
        "PWD",
        "passphrase",
        "sessionCookie",
        "input_tokens",
        "APIKey2",
        "auth_method",
        "x-auth",
        "token_count",
    ]
    database.sql("CREATE TABLE t (id int)")
    audit.install("t")
    database.sql("ALTER TABLE t " + ", ".join(f'ADD "{it}" int' for it in names) + "; INSERT INTO t VALUES (1)")
    ((image,),) = database.sql("SELECT new FROM agent_debug.audit_log")
    assert image.keys() == {"id", "input_tokens", "auth_method", "token_count"}
    assert image.keys() == {"id", *(it for it in names if not is_secret_name(it))}


def test_the_writers_time_zone_does_not_matter(database, audit):
    database.sql("CREATE TABLE t (at timestamptz PRIMARY KEY, n int)")
    (agent, as_agent), (person, as_person) = (database.role(it, "ALL ON t") for it in ("agent", "person"))
    database.sql(f"ALTER ROLE {person} SET timezone = 'Asia/Tokyo'")
    audit.install("t", "--stager", agent, "--approver", person)
    database.sql("INSERT INTO t VALUES ('2026-01-01 00:00+00', 1)")
    assert audit("stage", "--sql", "UPDATE t SET n = 2", url=as_agent).code == 0
    assert audit("approve", "--id", 1, url=as_person).code == 0
    assert len(audit("show", "--table", "t", "--row", "at=2026-01-01 00:00:00+00", "--json").data["history"]) == 2


def test_hidden_rows_are_not_counted_as_none_and_a_reader_can_dump(database, audit):
    _, url = database.role("owner", "CREATE ON SCHEMA public", f"CREATE ON DATABASE {database.name}")
    reader, as_reader = database.role("backup")
    with psycopg.connect(url, autocommit=True) as owner:
        owner.execute("CREATE TABLE t AS SELECT generate_series(1, 23) id; ANALYZE t")
        owner.execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
        assert audit("install", "--table", "t", "--reader", reader, url=url).code == 0
        owner.execute("TRUNCATE t")
    shown = audit("show")
    assert "23 rows" in shown.line("write 1") and "estimate" in shown.line("    its rows")
    dump = [(system_binaries() or wheel_binaries()) / "pg_dump", "--schema", "agent_debug", as_reader]
    assert b"TRUNCATE" in subprocess.check_output(dump)


def test_generated_columns_of_each_kind_are_left_to_postgres(database, audit):
    kind = "VIRTUAL" if version(database) >= 18 else "STORED"
    database.sql(f"CREATE TABLE t (id int PRIMARY KEY, k int, b int GENERATED ALWAYS AS (2 * k) {kind})")
    database.sql("INSERT INTO t VALUES (1, 1)")
    audit.install("t")
    database.sql("UPDATE t SET k = 5; INSERT INTO t VALUES (2, 2)")
    database.sql(sql := undo_last(audit))
    assert database.sql("TABLE t") == [(1, 1, 2)] and "Caution" not in sql


def test_a_membership_counts_as_far_as_the_server_honours_it(database, audit):
    database.sql("CREATE TABLE t (id int)")
    owner, _ = database.role("owner")
    member, url = database.role("member")
    options = " WITH INHERIT FALSE, SET FALSE" * (version(database) >= 16)
    database.sql(f"ALTER TABLE t OWNER TO {owner}; ALTER ROLE {member} NOINHERIT; GRANT {owner} TO {member}{options}")
    with psycopg.connect(url) as session:
        try:
            writable = ["public.t"] * bool(session.execute(f"SET ROLE {owner}; DELETE FROM t"))
        except psycopg.errors.InsufficientPrivilege:
            writable = []
    assert audit("grants", "--role", member, "--json").data["unaudited"] == writable
