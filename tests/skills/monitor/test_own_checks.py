"""The queries of the setting `checks`, as findings of the review."""

import contextlib
import shlex
import sqlite3
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from _shared.events.selection import Selection
from _shared.settings import find_backend
from logs import rows, when, write_lines
from support import call, script_of, write_files

sys.path.append(str(script_of("monitor").parent))

from agent_health.agents import Question
from agent_review import own_checks, reviewing

LARGE = "SELECT thread_id, seq FROM events WHERE json_extract(arguments, '$.amount') > 100 ORDER BY thread_id"
ENDLESS = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n) SELECT max(x) FROM n"


def write_refunds(amounts):
    calls = [
        ("refund", {"order": 40 + n, "amount": amount, "password": "hunter2"}, "ok") for n, amount in enumerate(amounts)
    ]
    return write_lines([row | {"run_id": f"r{n}"} for n, row in enumerate(rows(calls, every=60))], "calls.jsonl")


def review(checks, *flags):
    write_files(Path(), {"agent-debug.toml": f"[checks]\n{checks}"})
    return call("monitor", "--review", "--file", write_refunds([5, 500, 7, 900]), *flags)


def finding(checks, *flags):
    (found,) = [found for found in review(checks, "--json", *flags).data["findings"] if found["kind"] == "own check"]
    return found


@pytest.fixture
def shop():
    with contextlib.closing(sqlite3.connect("shop.db")) as connection:
        connection.executescript(
            """CREATE TABLE orders (id INTEGER, status TEXT, password TEXT);
            INSERT INTO orders VALUES (40, 'paid', 'hunter2'), (42, 'open', 'hunter2')"""
        )
    return ["--db", "shop.db"]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("summary", "your check 'large' gives 2 rows"),
        ("count", 2),
        ("threads", ["r1", "r3"]),
        ("first_seen", when(60)),
        ("last_seen", when(180)),
        ("evidence", ["thread_id=r1, seq=1"]),
    ],
)
def test_rows_are_a_finding(field, value):
    assert finding(f'large = "{LARGE}"')[field] == value


def test_a_column_of_times_gives_the_times():
    assert finding("late = \"SELECT '2026-03-02 10:00' AS time\"")["last_seen"] == "2026-03-02T10:00:00+00:00"


def test_checks_of_the_same_threads_stay_items_of_their_own():
    assert len(review(f'one = "{LARGE}"\nother = "{LARGE}"', "--json").data["findings"]) == 2


def test_no_row_is_no_finding():
    assert "your check" not in review('none = "SELECT 1 FROM events WHERE 0"').out


def test_its_command_gives_the_rows_in_search():
    words = shlex.split(finding(f'large = "{LARGE}"', "--until", when(100))["command"])
    assert call("search", *words[2:], "--json").data["rows"] == [["r1", 1]]


def test_two_checks_may_give_one_name_to_different_tables(shop):
    joined = "SELECT thread_id FROM events JOIN o ON id = json_extract(arguments, '$.order')"
    checks = "\n".join(
        f"""{status} = {{sql = "{joined}", with.o = "SELECT id FROM orders WHERE status = '{status}'"}}"""
        for status in ("paid", "open")
    )
    assert sorted(found["threads"] for found in review(checks, "--json", *shop).data["findings"]) == [["r0"], ["r2"]]


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ('"SELECT absent FROM events"', "no such column: absent"),
        ('"DELETE FROM events"', "only reads"),
        ('"WITH a AS (SELECT 1) DELETE FROM events"', "only reads"),
        ('"SELECT 1; DELETE FROM events"', "one statement"),
        ('""', "no SELECT"),
        (f'"{ENDLESS}"', "took over 1 s"),
        ("7", "a check is"),
        ('{sql = "SELECT 1", whith = "SELECT 2"}', "a check is"),
        ('{sql = "SELECT 1", with.o = "DELETE FROM orders"}', "--with o only reads"),
        ('{sql = "SELECT 1", with.o = "SELECT * FROM absent"}', "no such table: absent"),
    ],
)
def test_a_bad_check_costs_one_line(shop, check, cause):
    shown = review(f'bad = {check}\nlarge = "{LARGE}"', "--json", "--timeout", "1s", *shop).data
    (reason,) = [unchecked["reason"] for unchecked in shown["not_checked"] if unchecked["name"] == "own checks"]
    assert reason.startswith("bad: ")
    assert cause in reason
    assert [found["count"] for found in shown["findings"]] == [2]


SECRETS = """
shouted.sql = "SELECT upper(json_extract(arguments, '$.password')), upper(p) FROM events, o"
shouted.with.o = "SELECT password AS p FROM orders"
"""


def test_a_query_sees_no_secret(shop):
    assert "HUNTER2" not in finding(SECRETS, *shop)["evidence"][0]


def test_secrets_are_shown_on_request(shop):
    assert finding(SECRETS, "--show-secrets", *shop)["evidence"][0].count("HUNTER2") == 2


def subjects(amounts):
    write_files(Path(), {"agent-debug.toml": f'[checks]\nlarge = "{LARGE}"'})
    question = Question(None, timedelta(hours=1), None, Selection(file=[write_refunds(amounts)]))
    (reviewed,) = reviewing.review(find_backend(), question, False)
    return {subject for incident in reviewed.incidents for lead in incident.leads for subject in lead.subjects}


def test_only_a_new_row_is_a_new_subject():
    assert len(subjects([500, 5, 900]) - subjects([500, 5])) == 1


def test_a_row_past_the_limit_is_a_new_subject(monkeypatch):
    monkeypatch.setattr(own_checks, "MOST_ROWS", 1)
    assert len(subjects([500, 600, 700]) - subjects([500, 600])) == 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--own-check=larg"], "has no 'larg'"), (["--own-check=large", "--sql=SELECT 1"], "own query")],
)
def test_search_refuses_a_wrong_call(flags, words):
    write_files(Path(), {"agent-debug.toml": f'[checks]\nlarge = "{LARGE}"'})
    assert call("search", "--file", write_refunds([5]), *flags).is_refusal(2, words)
