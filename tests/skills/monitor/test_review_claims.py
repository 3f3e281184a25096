"""Which of the rows that no call explains are items."""

import pytest

from desk import Desk
from support import call

SCHEMA = """CREATE TABLE refunds (
    id text PRIMARY KEY, booking text, status text, created_at timestamptz DEFAULT clock_timestamp())"""


@pytest.fixture
def desk(database):
    return Desk(database, SCHEMA)


def review_with(desk, stray):
    def issue_refund(booking):
        desk.sql("INSERT INTO refunds VALUES (%s, %s, 'settled')", f"re_{booking}", booking)
        return {"ok": True, "refund": f"re_{booking}"}

    for number in range(16):
        desk.run(issue_refund, booking=f"B-{1000 + number}")
        if number == 8:
            stray()
    data = call("monitor", "--review", "--json").data
    return [[lead["kind"] for lead in data[part]] for part in ("findings", "background")]


@pytest.mark.parametrize(("status", "is_an_item"), [("settled", True), ("failed", False)])
def test_a_row_that_records_a_failed_attempt_is_background(desk, status, is_an_item):
    found = review_with(desk, lambda: desk.sql("INSERT INTO refunds VALUES ('re_x', 'B-7777', %s)", status))
    assert found == ([["unexplained row"], []] if is_an_item else [[], ["unexplained row"]])


def test_a_row_that_another_tool_made_is_no_item(desk):
    def cancel_booking():
        desk.sql("INSERT INTO refunds VALUES ('re_x', 'B-7777', 'settled')")
        return "Booking B-7777 is cancelled."

    findings, _background = review_with(desk, lambda: desk.run(cancel_booking))
    assert findings == []
