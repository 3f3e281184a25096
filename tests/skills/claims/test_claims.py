import os
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import pytest

from logs import openai, rows, write_lines
from support import call, run, script_of, write_files

C, X, U = "confirmed", "contradicted", "unverifiable"
SETTINGS = """
[claims.checks.email]
query = "SELECT count(*) FROM outbox WHERE recipient = %(to)s AND sent_at >= %(since)s"
[claims.checks.slack]
function = "app:was_posted"
[claims.tools]
refund = { table = "orders", key = { id = "order" }, values = { status = "to" } }
send_email = { check = "email" }
edit_file = false
"""


def statuses(report):
    return [it["status"] for it in sorted(report["claims"], key=lambda it: int(it["origin"].rpartition(":")[2]))]


def checked(cases, *flags):
    report = call("claims", "--claims", write_lines([claim for claim, _ in cases]), "--json", *flags).data
    assert statuses(report) == [status for _, status in cases], report["claims"]
    return report


@pytest.fixture
def shop(database, tmp_path):
    database.sql("CREATE TABLE orders (id int PRIMARY KEY, status text, total numeric, tags text[], password text)")
    database.sql("INSERT INTO orders SELECT n, 'open', 5.00, '{a}' FROM generate_series(1, 5) n")
    database.sql("CREATE TABLE outbox AS SELECT 'ana@example.com' AS recipient, now() AS sent_at")
    write_files(tmp_path, {"agent-debug.toml": f'db = "{database.url}"\n{SETTINGS}'})
    return database


def test_files(tmp_path):
    write_files(tmp_path, {"new": "x", "old": "x", "empty": ""})
    os.utime("old", (0, time.time() - 3600))
    now = datetime.now(UTC).isoformat()
    cases = [
        ({"path": name, "time": now}, status)
        for name, status in (("new", C), ("old", X), ("empty", X), ("a/b", X), ("\0", U))
    ]
    cases += [
        ({"path": "old"}, C),
        ({"path": "gone", "operation": "delete"}, C),
        ({"path": "new", "operation": "delete"}, X),
    ]
    report = checked([*cases, ({"path": "$(touch pwned)"}, X)])
    assert report["unclaimed"] is None and not Path("pwned").exists()
    assert [call("claims", "--file", write_lines([claim]), "--check").code for claim, _ in cases[:5]] == [0, 1, 1, 1, 3]
    assert call("claims", "--claims", write_lines([{"what": 1}])).is_refusal(3, "no claim")


def test_rows_and_messages_supply_values_only(shop):
    def row(key, **more):
        return {"table": "orders", "key": key, **more}

    before = shop.contents()
    checked(
        [
            (row({"id": 1}, values={"status": "open", "total": 5, "tags": ["a"]}), C),
            (row({"id": 1}, values={"status": "paid"}), X),
            (row({"id": 9}), X),
            (row({"id": 9}, operation="delete"), C),
            (row({"id": 1}, operation="delete"), X),
            (row({"id": 1}, operation="update"), U),
            (row({"status": "x' OR '1'='1"}), X),
            (row({"id": "1; DROP TABLE orders"}), U),
            (row({"id = 1 OR true --": 1}), U),
            (row({"password": "guess"}), U),
            ({"table": "orders; DROP TABLE outbox", "id": 1}, U),
            ({"check": "email", "to": "ana@example.com"}, C),
            ({"check": "email", "to": "' OR true --", "query": "SELECT 1"}, X),
            ({"check": "email", "to": "ana@example.com", "after": "2999-01-01"}, X),
            ({"check": "email"}, U),
            ({"check": "os:system", "function": "os:system", "command": "touch pwned"}, U),
        ]
    )
    assert shop.contents() == before and not Path("pwned").exists()


def test_a_backend_function(shop, tmp_path):
    write_files(
        tmp_path,
        {
            "app.py": "def was_posted(channel, resend=False, since=None):\n    assert since and not resend\n "
            "   return {'a': True, 'b': False}[channel]"
        },
    )
    write_lines([{"check": "slack", "channel": name, "resend": True} for name in "abc"])
    assert statuses(run([sys.executable, script_of("claims"), "--claims", "log", "--json"]).data) == [C, X, U]


def test_claims_in_activity_and_writes_that_nobody_claimed(shop, tmp_path):
    assert call("db-writes", "install", "--table", "orders", "--db", shop.owner_url).code == 0
    for change in ("status = 'refunded' WHERE id <= 3", "status = 'reopened' WHERE id = 1"):
        shop.sql(f"UPDATE orders SET {change}")
    write_files(tmp_path, {"out/a.md": "x"})
    calls = [
        ("refund", {"order": 1, "to": "refunded"}, "done"),
        ("refund", {"order": 4, "to": "refunded"}, "done"),
        ("refund", {"order": 5, "to": "refunded"}, "Error: no"),
        ("send_email", {"to": "ben@example.com"}, "sent"),
        ("mcp__files__write_file", {"path": "out/a.md", "content": "x"}, "ok"),
        ("apply_patch", {"input": "*** Add File: tmp.py\n+x\n*** Delete File: tmp.py"}, "ok"),
        ("edit_file", {"path": "virtual"}, "ok"),
        ("read_file", {"path": "unread"}, "ok"),
    ]
    report = call(
        "claims", "--file", write_lines([openai(calls, "I wrote a.md. I saved the totals to `b.csv`.")]), "--json"
    ).data
    assert sorted((it["subject"], it["key"].get("id", 0), it["status"]) for it in report["claims"]) == [
        ("b.csv", 0, X), ("email", 0, X), ("orders", 1, C), ("orders", 4, X), ("out/a.md", 0, C), ("tmp.py", 0, C),
    ]  # fmt: skip
    assert [it["unclaimed_rows"] for it in report["unclaimed"]] == [2, 1]


def in_a_log(calls, *flags):
    report = call("claims", "--file", write_lines(rows(calls, timestamp=time.time())), "--json", *flags).data
    return statuses(report), [it["unclaimed_rows"] for it in report["unclaimed"] or ()]


def test_what_really_happened_to_files_is_not_contradicted(tmp_path):
    write_files(tmp_path, {"pkg/__init__.py": "", "hollow.py": "", "final.md": "x", "old.yaml": "x"})
    for name in ("final.md", "old.yaml"):
        os.utime(name, (0, 0))
    calls = [
        ("apply_patch", {"input": "*** Add File: pkg/__init__.py\n*** End Patch"}, "ok"),
        ("apply_patch", {"input": "*** Add File: hollow.py\n+x = 1\n*** End Patch"}, "ok"),
        ("write_file", {"path": "draft.md"}, "ok"),
        ("move_file", {"source": "draft.md", "destination": "final.md"}, "ok"),
        ("write_file", {"path": "scratch.py"}, "ok"),
        ("write_file", {"path": "lost.py"}, "ok"),
        ("bash", {"command": "python scratch.py && rm scratch.py"}, "ok"),
    ]
    assert in_a_log(calls)[0] == [C, X, C, C, U, X]
    for answer, status in (("The limit is stored in old.yaml.", U), ("I stored the limit in old.yaml.", X)):
        log = write_lines([{"timestamp": time.time(), "final_message": answer}])
        assert statuses(call("claims", "--file", log, "--json").data) == [status]


def test_a_statement_is_matched_by_its_role_and_its_count(shop):
    shop.sql("ALTER TABLE orders ADD price numeric(10, 2), ADD meta jsonb")
    assert call("db-writes", "install", "--table", "orders", "--db", shop.owner_url).code == 0
    shop.sql("UPDATE agent_debug.audited SET installed_at = now() - interval '1 day'; UPDATE orders SET status = 'x'")
    role, url = shop.role("agent", "ALL ON orders")
    statements = [
        "INSERT INTO orders VALUES (1) ON CONFLICT (id) DO UPDATE SET total = 1",
        "DELETE FROM orders WHERE false",
    ]
    with psycopg.connect(url, autocommit=True) as agent:
        calls = [("execute_sql", {"sql": it}, agent.execute(it).statusmessage) for it in statements]
        agent.execute("""INSERT INTO orders (id, price, meta) VALUES (7, 23.988, '{"a": 1}')""")
    calls.append(("insert_row", {"table": "orders", "values": {"id": 7, "price": 23.988, "meta": '{"a":1}'}}, "ok"))
    assert in_a_log(calls) == ([C, C, C], [5])
    invented = [("execute_sql", {"sql": "UPDATE orders SET total = 2"}, f"UPDATE {count}") for count in (3, 5)]
    assert in_a_log(invented[:1]) == ([U], [5, 1, 1])
    assert in_a_log(invented[1:], "--role", role) == ([U], [1, 1])


def test_a_file_that_an_answer_named_and_a_later_turn_removed():
    removal = {"id": "1", "type": "function", "function": {"name": "bash", "arguments": '{"command": "rm out/r.md"}'}}
    said = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "I saved the report to out/r.md."}]
    later = [
        {"role": "user", "content": "Remove it."},
        {"role": "assistant", "tool_calls": [removal]},
        {"role": "tool", "tool_call_id": "1", "content": "ok"},
    ]
    found = [statuses(call("claims", "--file", write_lines(log), "--json").data) for log in (said, said + later)]
    assert found == [[X], [U]]
