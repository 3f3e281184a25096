"""Links that are learned from a real agent's calls, and the verdicts by them. Each workload knows what it lost."""

import itertools
import uuid

import pytest
from langgraph.store.postgres import PostgresStore

from _shared.display.secret_names import is_secret
from desk import OK, Desk
from support import call, write_files

NO_ROW = ("contradicted", "no_row")
NO_CHANGE = ("contradicted", "no_change")
CHANGED_LATER = ("unverifiable", "changed_later")
NOW = "timestamptz NOT NULL DEFAULT now()"
KEYS = {
    "text": lambda number: f"RF-{7000 + number * 13}",
    "uuid": lambda number: str(uuid.uuid5(uuid.NAMESPACE_URL, str(number))),
    "bigint": lambda number: 100 + number,
}
ORDERS = """CREATE TABLE orders (id text PRIMARY KEY, status text, address text {});
INSERT INTO orders SELECT 'O-' || n, 'open', n || ' Old Road' FROM generate_series(1, 60) n"""


def refunds(database, *, kind="text", more=f", created_at {NOW}", lost=(), doubled=(), count=13, answer=None):
    desk = Desk(database, f"CREATE SCHEMA books; CREATE TABLE books.refunds (id {kind} PRIMARY KEY, pence int {more})")
    keys = map(KEYS[kind], itertools.count())

    def pay_back(pence):
        for _ in range(2 if pence in doubled else 1):
            key = next(keys)
            if pence not in lost:
                desk.sql("INSERT INTO books.refunds VALUES (%s, %s)", key, pence)
        return answer.format(key) if answer else {"ok": True, "refund_id": key}

    return desk, {pence: desk.run(pay_back, pence=pence) for pence in range(1, count + 1)}


@pytest.mark.parametrize(
    "more",
    [
        f", created_at {NOW}",
        ", made timestamp DEFAULT (now() AT TIME ZONE 'Asia/Tokyo')",
        ", made_at bigint DEFAULT extract(epoch FROM now()) * 1000",
        "",
    ],
)
@pytest.mark.parametrize("kind", KEYS)
def test_a_call_with_no_row_and_a_row_with_no_call(database, kind, more):
    desk, threads = refunds(database, kind=kind, more=more, lost=[1, 8], doubled=[5])
    assert desk.links() == {("pay_back", "refund_id", "books.refunds", "id"): (11, 13, "adds")}
    assert desk.unconfirmed() == {threads[1]: NO_ROW, threads[8]: NO_ROW}
    assert [row["key"] for row in desk.claims()["unclaimed"]] == [{"id": KEYS[kind](4)}]


def test_the_report_names_each_finding_and_each_link(database):
    _, threads = refunds(database, lost=[8], doubled=[5], more=f", note text, created_at {NOW}")
    shown = call("claims", "--check")
    assert shown.code == 1
    assert shown.line("claims:") == "claims: 13 (1 contradicted, 0 unverifiable, 12 confirmed)"
    assert shown.line("✗") == "✗ contradicted: 1 call of pay_back succeeded, and there is no row in books.refunds"
    assert shown.line("    id=") == f"    id='RF-7104' in '{threads[8]}', event 3: no such row exists"
    assert shown.line("  books.refunds id='RF-7052'").endswith("pence=5; calls of pay_back explain 12 others")
    assert shown.line("  pay_back") == "  pay_back's result refund_id → books.refunds.id: 12 of 13, adds rows"


def test_one_thread_and_the_monitor_give_the_same_verdict(database):
    desk, threads = refunds(database, lost=[8])
    assert desk.unconfirmed("--thread-id", threads[8]) == {threads[8]: NO_ROW}
    assert desk.claims("--thread-id", threads[8])["unclaimed"] is None
    assert call("monitor").line("side effects: alert (13 claims in 1h00m: 1 contradicted")


@pytest.mark.parametrize("kind", ["text", "bigint"])
def test_a_key_within_prose(database, kind):
    desk, threads = refunds(database, kind=kind, lost=[3], answer="Done: refund #{}. It takes 3 days.")
    assert desk.unconfirmed() == {threads[3]: NO_ROW}


def test_a_weak_link_contradicts_nothing(database):
    desk, threads = refunds(database, lost=[2, 4, 6, 8, 10, 12])
    assert desk.unconfirmed() == {threads[pence]: ("unverifiable", "no_row") for pence in range(2, 13, 2)}


def test_purged_rows_contradict_nothing(database):
    desk, threads = refunds(database, lost=[11], count=16)
    desk.sql("DELETE FROM books.refunds WHERE pence <= 4")
    purged = {threads[pence]: ("unverifiable", "no_row") for pence in range(1, 5)}
    assert desk.unconfirmed() == {**purged, threads[11]: NO_ROW}
    desk.sql("SELECT pg_stat_force_next_flush()")
    assert "the table has had 4 rows deleted" in call("claims").line("    id='RF-7130'")


def test_hidden_rows_contradict_nothing(database):
    desk, threads = refunds(database)
    desk.sql("ALTER TABLE books.refunds ENABLE ROW LEVEL SECURITY")
    desk.sql("CREATE POLICY most ON books.refunds USING (pence <> 7)")
    assert desk.unconfirmed() == {threads[7]: ("unverifiable", "no_row")}


def test_a_table_that_others_write_has_no_unexplained_row_but_a_doubled_one(database):
    desk = Desk(database, f"CREATE TABLE notes (id serial PRIMARY KEY, author text, body text, created_at {NOW})")

    def add_note(author, body):
        for _ in range(2 if author == "a-4" else 1):
            number = desk.sql("INSERT INTO notes (author, body) VALUES (%s, %s) RETURNING id", author, body)
        return {"id": number}

    for number in range(9):
        desk.run(add_note, author=f"a-{number}", body=f"Note {number}.")
        desk.sql("INSERT INTO notes (author, body) VALUES ('staff', 'Seen.')")
    (row,) = desk.claims()["unclaimed"]
    assert (row["values"], row["twin_thread_id"]) == ({"author": "a-4", "body": "Note 4."}, "thread-5")


def test_a_row_that_has_only_the_calls_argument(database):
    desk = Desk(database, f"{ORDERS.format('')}; CREATE TABLE returns (id serial, order_id text, created_at {NOW})")
    calls = itertools.count()

    def start_return(order_id):
        if next(calls) != 9:
            desk.sql("INSERT INTO returns (order_id) VALUES (%s)", order_id)
        return OK

    threads = [desk.run(start_return, order_id=f"O-{number}") for number in (*range(1, 10), 2, 11)]
    assert desk.unconfirmed() == {threads[9]: NO_ROW}


def test_the_ids_of_an_outside_service_are_not_those_of_a_table(database):
    desk = Desk(database, "CREATE TABLE issues (id serial PRIMARY KEY, title text)")
    desk.sql("INSERT INTO issues (title) SELECT 'Old ' || n FROM generate_series(1, 11) n")
    numbers = itertools.count(1)

    def create_issue(title):
        return {"id": next(numbers)}

    for number in range(13):
        desk.run(create_issue, title=f"Crash {number}")
    assert desk.claims()["claims"] == []


def test_a_key_of_two_columns_is_each_tenants_own(database):
    desk = Desk(
        database, f"CREATE TABLE invoices (tenant text, number text, created_at {NOW}, PRIMARY KEY (tenant, number))"
    )
    tenants = []

    def bill(number):
        if (tenants[-1], number) != ("west", "N-3"):
            desk.sql("INSERT INTO invoices VALUES (%s, %s)", tenants[-1], number)
        return OK

    for number, tenant in itertools.product(range(6), ("east", "west", "north")):
        tenants.append(tenant)
        desk.run(bill, user=tenant, number=f"N-{number}")
    assert desk.unconfirmed() == {"thread-11": NO_ROW}


def test_what_else_happens_to_a_row_decides_whether_its_absence_counts(database):
    desk = Desk(
        database, f"CREATE TABLE mails (address text PRIMARY KEY, created_at {NOW}); CREATE TABLE sent (LIKE mails)"
    )

    def enqueue(address):
        if address == "p3@example.com":
            return f"The mail to {address} needs a manager."
        if address != "p5@example.com":
            desk.sql("INSERT INTO mails VALUES (%s)", address.lower())
        return f"The mail to {address} is queued."

    def thank(address):
        return OK

    for number in range(16):
        desk.run(enqueue, address=f"{'P' if number == 1 else 'p'}{number}@example.com")
    desk.run(thank, thread="thread-6", address="p5@example.com")
    assert desk.unconfirmed() == {"thread-4": ("unverifiable", "no_row"), "thread-6": NO_ROW}
    desk.sql("WITH gone AS (DELETE FROM mails WHERE address ~ '^p8' RETURNING *) INSERT INTO sent TABLE gone")
    assert desk.unconfirmed()["thread-9"] == ("unverifiable", "no_row")


def test_the_newest_rows_may_still_wait_for_a_worker(database):
    desk = Desk(database, f"CREATE TABLE exports (id text PRIMARY KEY, status text DEFAULT 'queued', created_at {NOW})")

    def request_export(name):
        desk.sql("INSERT INTO exports (id) VALUES (%s)", name)
        return OK

    for number in range(13):
        desk.run(request_export, name=f"E-{number}")
        desk.sql("UPDATE exports SET status = 'done' WHERE id = %s AND %s", f"E-{number}", number < 11)
    assert {status for status, _ in desk.unconfirmed().values()} == {"unverifiable"}


def test_a_row_that_a_later_call_made_does_not_confirm_an_earlier_one(database):
    desk = Desk(database, f"CREATE TABLE payouts (order_id text PRIMARY KEY, created_at {NOW})")
    calls = itertools.count()

    def pay(order_id):
        if next(calls) != 2:
            desk.sql("INSERT INTO payouts VALUES (%s)", order_id)
        return OK

    for number in (*range(12), 2):
        desk.run(pay, order_id=f"O-{number}")
    assert desk.unconfirmed() == {"thread-3": ("unverifiable", "no_sign")}


def test_numbers_that_match_by_chance_are_no_link(database):
    desk = Desk(database, f"CREATE TABLE people (id int PRIMARY KEY, created_at {NOW})")
    desk.sql("INSERT INTO people SELECT generate_series(1, 50)")

    def send_offer(percent):
        return {"ok": True, "sent": percent + 1}

    for percent in (*range(1, 13), 99):
        desk.run(send_offer, percent=percent)
    assert desk.links() == {}
    assert call("claims").line("side effects: unknown")
    assert call("claims", "--check").code == 3
    assert call("monitor").line("side effects: unknown (nothing was checked")


@pytest.mark.parametrize("tool", ["get_order", "order_summary"])
def test_a_tool_that_only_reads_claims_nothing(database, tool):
    desk = Desk(database, ORDERS.format(f", updated_at {NOW}"))

    def look(order_id):
        return f"Status: {desk.sql('SELECT status FROM orders WHERE id = %s', order_id) or 'keine Bestellung'}"

    look.__name__ = tool
    for number in (*range(1, 13), 999):
        desk.run(look, order_id=f"O-{number}")
    assert desk.links() == {(tool, "order_id", "public.orders", "id"): (12, 13, "reads")}
    assert desk.claims()["claims"] == []


@pytest.mark.parametrize("has_time", [True, False])
def test_a_row_in_another_state_unless_someone_changed_it_later(database, has_time):
    desk = Desk(database, ORDERS.format(f", updated_at {NOW}" if has_time else ""))
    touch = ", updated_at = now()" if has_time else ""

    def cancel_order(order_id):
        if order_id != "O-6":
            desk.sql(f"UPDATE orders SET status = 'cancelled' {touch} WHERE id = %s", order_id)
        return OK

    threads = {number: desk.run(cancel_order, order_id=f"O-{number}") for number in range(1, 14)}
    desk.sql(f"UPDATE orders SET status = 'open' {touch} WHERE id = 'O-9'")
    assert desk.unconfirmed() == {threads[6]: NO_CHANGE, threads[9]: CHANGED_LATER}


def test_a_value_other_than_the_calls_but_not_one_that_was_tidied_or_set_again(database):
    desk = Desk(database, ORDERS.format(f", updated_at {NOW}"))

    def move_parcel(order_id, address):
        stored = {"O-4": "Depot", "O-5": address.upper()}.get(order_id, address)
        desk.sql("UPDATE orders SET address = %s, updated_at = now() WHERE id = %s", stored, order_id)
        return OK

    threads = {
        number: desk.run(move_parcel, order_id=f"O-{number}", address=f"{number} New Way") for number in range(1, 14)
    }
    desk.run(move_parcel, order_id="O-7", address="1 Other Street")
    assert desk.unconfirmed() == {threads[4]: ("contradicted", "other_state"), threads[7]: CHANGED_LATER}


def test_an_amount_in_other_units(database):
    desk = Desk(database, f"CREATE TABLE credits (id serial PRIMARY KEY, pence int, updated_at {NOW})")

    def give(pounds):
        return {"credit_id": desk.sql("INSERT INTO credits (pence) VALUES (%s) RETURNING id", min(pounds * 100, 5000))}

    threads = {pounds: desk.run(give, pounds=pounds) for pounds in (5, 10, 12.5, 120, 20, 25, 30)}
    assert desk.unconfirmed() == {threads[120]: ("contradicted", "other_state")}


def test_a_call_that_was_meant_to_do_something_else_is_not_contradicted(database):
    desk = Desk(database, ORDERS.format(f", updated_at {NOW}"))

    def cancel_order(order_id, dry_run=False):
        if order_id == "O-3":
            return "Diese Bestellung ist schon unterwegs."
        if not dry_run:
            desk.sql("UPDATE orders SET status = 'cancelled', updated_at = now() WHERE id = %s", order_id)
        return OK

    for number in range(1, 14):
        desk.run(cancel_order, order_id=f"O-{number}", dry_run=number == 5)
    assert desk.unconfirmed() == dict.fromkeys(("thread-3", "thread-5"), ("unverifiable", "no_change"))


def test_a_row_that_a_tool_deletes(database):
    desk = Desk(database, f"CREATE TABLE alarms (id text PRIMARY KEY, created_at {NOW})")
    numbers = itertools.count(1)

    def add_alarm():
        return {"alarm_id": desk.sql("INSERT INTO alarms VALUES (%s) RETURNING id", f"A-{next(numbers)}")}

    def delete_alarm(alarm_id):
        desk.sql("DELETE FROM alarms WHERE id = %s AND id <> 'A-10'", alarm_id)
        return OK

    for _ in range(16):
        desk.run(add_alarm)
    threads = {number: desk.run(delete_alarm, alarm_id=f"A-{number}") for number in range(2, 16, 2)}
    contradicted = {thread: found for thread, found in desk.unconfirmed().items() if found[0] == "contradicted"}
    assert contradicted == {threads[10]: ("contradicted", "not_deleted")}


def test_a_row_that_is_found_by_the_runs_user(database):
    desk = Desk(database, f"CREATE TABLE plans (member text PRIMARY KEY, plan text, updated_at {NOW})")
    desk.sql("INSERT INTO plans SELECT 'u-' || n, 'free' FROM generate_series(1, 40) n WHERE n <> 6")
    users = []

    def set_plan(plan):
        desk.sql("UPDATE plans SET plan = %s, updated_at = now() WHERE member = %s", plan, users[-1])
        return OK

    for number in range(1, 14):
        users.append(f"u-{number}")
        desk.run(set_plan, user=users[-1], plan=("gold", "silver")[number % 2])
    assert desk.unconfirmed() == {"thread-6": NO_ROW}


@pytest.mark.parametrize("is_key_given", [True, False])
def test_langgraphs_store(database, is_key_given):
    desk = Desk(database, "SELECT")
    store = PostgresStore(desk.connection)
    store.setup()
    users = []

    def remember(topic, fact):
        if users[-1] != "ana.7@example.com":
            store.put(
                ("memories", users[-1].replace(".", "_")), topic if is_key_given else str(uuid.uuid4()), {"fact": fact}
            )
        return "Noted."

    for number in range(13):
        users.append(f"ana.{number}@example.com")
        desk.run(remember, user=users[-1].replace(".", "_"), topic="diet", fact=f"Eats {number} apples a day")
    assert desk.unconfirmed() == {"thread-8": NO_ROW}
    assert {table for _, _, table, _ in desk.links()} == {"public.store"}


def test_a_large_table_is_read_by_its_indexes_unless_a_scan_is_asked_for(database):
    desk = Desk(database, f"CREATE TABLE mails (id text PRIMARY KEY, receipt text, body text, created_at {NOW})")
    desk.sql(
        "INSERT INTO mails SELECT n, n, repeat('x', 900), now() - interval '9 days' FROM generate_series(1, 20000) n"
    )
    numbers = itertools.count()

    def mail(kind):
        number = next(numbers)
        desk.sql("INSERT INTO mails VALUES (%s, %s)", f"M-{number}", f"R-{number}")
        return {"mail_id": f"M-{number}"} if kind == "id" else {"receipt": f"R-{number}"}

    def scans():
        desk.sql("SELECT pg_stat_force_next_flush()")
        return desk.sql("SELECT seq_tup_read FROM pg_stat_user_tables WHERE relname = 'mails'")

    for kind in ("id", "receipt") * 6:
        desk.run(mail, kind=kind)
    report = desk.claims()
    assert [link["column"] for link in report["links"]] == ["id"]
    assert "public.mails.receipt" in report["notes"][0]
    assert "--scan" in report["notes"][0]
    assert scans() < 1000
    assert not desk.claims("--scan")["notes"]


def test_tables_are_named_or_switched_off_and_a_rule_wins(database, tmp_path):
    desk, _ = refunds(database, lost=[8])
    desk.sql("CREATE TABLE other (id int)")
    for settings in ("claims.tables = false", 'claims.tables = ["other"]', "claims.tools.pay_back = false"):
        write_files(tmp_path, {"agent-debug.toml": settings})
        assert desk.claims()["claims"] == [], settings
    write_files(tmp_path, {"agent-debug.toml": 'claims.tables = ["books.refunds"]'})
    assert desk.claims()["contradicted"] == 1


def test_a_table_that_cannot_be_read_costs_a_line(database):
    desk, threads = refunds(database, lost=[8])
    desk.sql("CREATE TABLE broken (id text); ALTER TABLE broken ENABLE ROW LEVEL SECURITY")
    desk.sql("INSERT INTO broken VALUES ('a'); CREATE POLICY fails ON broken USING (id::int > 0)")
    assert desk.unconfirmed() == {threads[8]: NO_ROW}
    assert desk.claims()["warnings"][0].startswith("public.broken could not be compared")


def test_the_agents_own_table_of_calls_confirms_nothing(database):
    desk = Desk(database, f"CREATE TABLE history (tool_name text, arguments jsonb, created_at {NOW})")

    def notify(address):
        desk.sql("INSERT INTO history VALUES ('notify', jsonb_build_object('address', %s::text))", address)
        return OK

    for number in range(7):
        desk.run(notify, address=f"person{number}@example.com")
    assert desk.links("--source", "checkpoints") == {}


@pytest.mark.parametrize("name", ["otp", "totpCode", "recovery_codes", "card_number", "cvv"])
def test_columns_of_codes_and_cards_are_secrets(name):
    assert is_secret(name, "123456")


def test_no_secret_is_shown(database):
    desk = Desk(database, f"CREATE TABLE logins (id text PRIMARY KEY, password text, note text, updated_at {NOW})")

    def add_login(name, password, note):
        stored = "api_key=sk-stored-0123456789abcdef" if name == "n-4" else note
        desk.sql("INSERT INTO logins VALUES (%s, %s, %s)", name, f"stored-{password}", stored)
        return OK

    for number in range(9):
        desk.run(add_login, name=f"n-{number}", password=f"hunter{number}", note=f"Note {number}")
    shown = [call("claims"), call("claims", "--json"), call("transcript", "--thread-id", "thread-5", "--json")]
    assert "api_key=" in shown[0].out
    assert [text.out for text in shown if "hunter" in text.out or "0123456789abcdef" in text.out] == []


def test_a_key_that_begins_with_bytes_is_passed_over(database):
    desk, threads = refunds(database, lost=[8])
    desk.sql("CREATE TABLE chunks (digest bytea, part text, PRIMARY KEY (digest, part))")
    desk.sql("INSERT INTO chunks VALUES ('a', 'p-1')")
    assert desk.unconfirmed() == {threads[8]: NO_ROW}


def test_a_row_with_the_calls_own_time_was_not_written_before_it_although_the_others_were_written_again(database):
    desk = Desk(database, f"CREATE TABLE tickets (id text PRIMARY KEY, status text, seen bool, created_at {NOW})")
    keys = map(KEYS["text"], itertools.count())

    def open_ticket(topic):
        return {"ok": True, "ticket": desk.sql("INSERT INTO tickets VALUES (%s, 'new') RETURNING id", next(keys))}

    threads = [desk.run(open_ticket, topic=f"topic {number}") for number in range(30)]
    desk.sql("UPDATE tickets SET status = 'answered' WHERE id = %s", KEYS["text"](12))
    for number in (*range(12), *range(13, 30)):
        desk.sql("UPDATE tickets SET seen = true WHERE id = %s", KEYS["text"](number))
    assert desk.unconfirmed() == {threads[12]: ("unverifiable", "other_state")}
