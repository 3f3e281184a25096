"""Calls against an audit log: ours, and one as a backend builds it, with only the changed values."""

import time

import pytest

from _shared.checks.effects.changes import SKEW
from desk import OK, Desk
from support import call

INVOICES = """CREATE TABLE invoices (number text PRIMARY KEY, status text, password text);
INSERT INTO invoices SELECT 'I-' || n, 'open', 'hunter' || n FROM generate_series(100, 199) n"""
OWN_LOG = """
CREATE TABLE history (id serial PRIMARY KEY, table_name text, row_id text, old_values jsonb, new_values jsonb,
    changed_at timestamptz DEFAULT {});
CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO history (table_name, row_id, old_values, new_values)
    SELECT TG_TABLE_NAME, NEW.number, jsonb_object_agg(key, before.value), jsonb_object_agg(key, after.value)
    FROM jsonb_each(to_jsonb(OLD)) before JOIN jsonb_each(to_jsonb(NEW)) after USING (key)
    WHERE before.value <> after.value HAVING count(*) > 0;
    RETURN NULL;
END $$;
CREATE TRIGGER keep AFTER UPDATE ON invoices FOR EACH ROW EXECUTE FUNCTION keep()"""


@pytest.fixture(params=["ours", "now()", "clock_timestamp()"])
def desk(request, database):
    made = Desk(database, INVOICES)
    if request.param == "ours":
        reader = f"{database.name}_reader"
        installed = call("db-writes", "install", "--table", "invoices", "--db", database.owner_url)
        assert installed.code == 0
        made.sql(f"GRANT USAGE ON SCHEMA agent_debug TO {reader}")
        made.sql(f"GRANT SELECT ON ALL TABLES IN SCHEMA agent_debug TO {reader}")
    else:
        made.sql(OWN_LOG.format(request.param))
    return made


def settle_invoices(desk, numbers):
    def settle(number):
        if number != "I-105":
            change = "status = 'paid', password = password || '!'"
            desk.sql(f"UPDATE invoices SET {change} WHERE starts_with(number, %s) AND status = 'open'", number)
        return OK

    return {number: desk.run(settle, number=f"I-{number}") for number in numbers}


def test_no_change_and_far_more_than_usual(desk):
    threads = settle_invoices(desk, [*range(100, 108), 15, *range(108, 113)])
    again = settle_invoices(desk, [101])
    desk.sql("UPDATE invoices SET status = 'void' WHERE number = 'I-103'")
    unconfirmed = desk.unconfirmed()
    assert unconfirmed.pop(threads[105]) == ("contradicted", "no_change")
    assert unconfirmed.pop(threads[15]) == ("contradicted", "too_many")
    assert again[101] not in unconfirmed  # it was paid already
    assert unconfirmed == {}
    assert [write["unclaimed_rows"] for write in desk.claims()["unclaimed"]] == [10, 1]


def test_a_row_that_someone_set_right_afterwards(desk):
    threads = settle_invoices(desk, range(100, 110))
    time.sleep(SKEW + 0.1)  # or it could be the call's own, by another clock
    desk.sql("UPDATE invoices SET status = 'paid' WHERE number = 'I-105'")
    assert desk.unconfirmed() == {threads[105]: ("contradicted", "no_change")}


def test_a_call_that_names_many_rows_may_change_them(desk):
    def settle_all(numbers):
        desk.sql("UPDATE invoices SET status = 'paid' WHERE number = ANY(%s)", numbers)
        return OK

    for first, count in [(100, 1), (101, 1), (102, 1), (110, 40), (103, 1), (104, 2), (106, 1)]:
        desk.run(settle_all, numbers=[f"I-{first + place}" for place in range(count)])
    assert desk.claims()["confirmed"] == 7


def test_the_transcript_shows_each_changed_row(desk):
    threads = settle_invoices(desk, [*range(100, 108), 15])
    (wide,) = desk.effects(threads[15])
    assert [effect["key"] for effect in wide] == [{"number": f"I-{number}"} for number in range(150, 160)]
    assert (wide[0]["change"]["old"]["status"], wide[0]["change"]["new"]["status"]) == ("open", "paid")
    (unchanged,) = desk.effects(threads[105])
    assert [(effect["change"], effect["now"]) for effect in unchanged] == [(None, {"status": "open"})]
    shown = call("transcript", "--thread-id", threads[15])
    assert shown.line("      UPDATE public.invoices number='I-150': status='open' → status='paid'")
    assert shown.line("      … 5 more rows, 10 changed in all")
    assert "hunter" not in shown.out + call("transcript", "--thread-id", threads[15], "--json").out
