import itertools
from pathlib import Path

import pytest

from desk import Desk
from support import call


@pytest.fixture
def desk(database):
    made = Desk(database, "CREATE TABLE bookings (ref text PRIMARY KEY, room text, status text, guest_notes text)")
    numbers = itertools.count(1)

    def add_booking(room):
        ref = f"B-{next(numbers)}"
        if ref != "B-5":
            made.sql("INSERT INTO bookings VALUES (%s, %s, 'held', 'private')", ref, room)
        return {"ref": ref}

    def cancel_booking(ref):
        return {"ok": False, "error": "locked"}

    for number in range(1, 10):
        made.run(add_booking, room=f"Room {number}")
    made.run(cancel_booking, thread="thread-2", ref="B-2")
    return made


def test_the_row_that_holds_a_calls_id_with_the_columns_that_matter(desk):
    effect = {"table": "public.bookings", "key": {"ref": "B-1"}, "change": None, "written": None, "is_unchanged": False}
    assert desk.effects("thread-1") == [[{**effect, "now": {"room": "Room 1", "status": "held"}}]]
    shown = call("transcript", "--thread-id", "thread-1")
    assert shown.line("      row ") == "      row public.bookings ref='B-1', now has room='Room 1', status='held'"
    assert shown.line("source:").endswith("; rows: 1 table")


def test_a_failed_calls_row(desk):
    assert desk.effects("thread-2")[1][0]["now"] == {"status": "held"}


def test_a_row_that_is_missing(desk):
    assert desk.effects("thread-5") == [[]]
    assert call("transcript", "--thread-id", "thread-5").line("      no row in public.bookings has ref='B-5'")


def test_the_page_has_them(desk):
    assert call("transcript", "--thread-id", "thread-1", "--html", "page.html").code == 0
    assert "public.bookings" in Path("page.html").read_text()


def test_a_flag_that_names_one_source_reads_no_table(desk):
    assert desk.effects("thread-1", "--source", "checkpoints") == [[]]
