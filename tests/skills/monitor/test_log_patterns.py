"""What the review makes of the application's log."""

import shlex
from pathlib import Path

import pytest

from busy_shop import HOUR, NAMES, Shop, at, iso, leads, only_lead, reasons, traceback
from support import call

RETRY = "WARNING shop.bank no answer for {order}, trying again"


@pytest.fixture
def shop():
    return Shop()


@pytest.mark.parametrize("seed", range(4))
def test_healthy_days_give_no_item(seed):
    assert leads(Shop(seed).review()) == []


def test_a_steady_error_is_background(shop):
    assert "log: ERROR shop.metrics push was rejected" in [lead["summary"] for lead in shop.review()["background"]]


@pytest.mark.parametrize("level", ["WARNING", "ERROR"])
def test_a_line_that_begins(shop, level):
    calls = shop.calls_of("get_order")[-23:]
    for made in calls:
        shop.say_inside(made, f"{level} shop.stock no figure for {{order}}")
    lead = only_lead(shop.review())
    assert lead["summary"] == f"the log begins to say '{level} shop.stock no figure for #'"
    assert lead["usual"] == "23 lines, against 0 before"
    assert set(lead["threads"]) == {made["run_id"] for made in calls}
    assert lead["names"] == ["get_order"]


def test_a_line_of_no_thread_leads_to_the_threads_of_its_time(shop):
    made = shop.calls_of("get_order", since=at(2, 12))[0]
    shop.say(made["time"] + 600, "ERROR shop.export failed" + traceback("export", "KeyError: 'sku'"))
    words = shlex.split(only_lead(shop.review())["command"])
    assert words[1].endswith("debug_search.py")
    assert made["run_id"] in call("search", *words[2:], "--limit=50").out


def test_a_line_of_no_thread_and_no_time_leads_to_the_latest_threads(shop):
    shop.write()
    Path("app.log").write_text("ERROR shop.export failed" + traceback("export", "KeyError: 'sku'"))
    words = shlex.split(only_lead(call("monitor", "--review", "--json").data)["command"])
    assert shop.calls_of("list_work")[-1]["run_id"] in call("search", *words[2:]).out


def test_a_burst_over_a_steady_background(shop):
    for place in range(40):
        shop.say(at(1, 10) + 45 * place, "ERROR shop.metrics push was rejected")
    lead = only_lead(shop.review())
    assert lead["summary"] == "the log said for a while 'ERROR shop.metrics push was rejected'"
    assert lead["goes_on"] is False


def test_lines_that_differ_by_a_name_are_one_item(shop):
    for place, name in enumerate(NAMES * 5):
        shop.say(at(3, 8) + 600 * place, f"WARNING shop.mail no address for {name} in the book")
    assert only_lead(shop.review())["count"] == 5 * len(NAMES)


def test_a_line_that_stops(shop):
    shop.drop(at(2, 6), shop.end, lines="receipt sent")
    assert only_lead(shop.review())["summary"] == "the log no longer says 'INFO shop.mail receipt sent for #'"


def test_a_line_that_is_reworded_has_not_stopped(shop):
    shop.drop(at(2, 6), shop.end, lines="receipt sent")
    for made in shop.calls_of("refund_order", at(2, 6)):
        shop.say_inside(made, "INFO shop.post mailed {order}")
    assert leads(shop.review()) == []


@pytest.mark.parametrize(
    ("line", "hours_ahead"),
    [(RETRY, 0), (RETRY, -5), (RETRY, 5.5), ("WARNING shop.bank timed out, trying again", 0)],
)
def test_a_write_that_was_retried(shop, line, hours_ahead):
    calls = shop.calls_of("refund_order")[5::20][:3]
    for made in calls:
        shop.say_inside(made, line)
    lead = only_lead(shop.review(hours_ahead=hours_ahead))
    assert lead["summary"].startswith("refund_order is recorded as one clean call, but may have retried its write")
    assert set(lead["threads"]) == {made["run_id"] for made in calls}


def test_a_write_that_was_turned_away_and_retried_is_background(shop):
    shop.say_inside(shop.calls_of("refund_order")[5], 'WARNING shop.bank retrying error="HTTP 503 Service Unavailable"')
    assert leads(shop.review()) == []


def test_a_retried_write_that_failed_is_left_to_the_failures(shop):
    made = shop.calls_of("refund_order")[5]
    made["result"] = '{"ok": false, "error": "no answer"}'
    shop.say_inside(made, RETRY)
    assert leads(shop.review()) == []


def test_a_warning_that_falls_inside_a_write_by_chance(shop):
    shop.say_inside(shop.calls_of("refund_order")[5], "WARNING shop.sync timed out, trying again")
    for time in shop.arrivals(5):
        shop.say(time, "WARNING shop.sync timed out, trying again")
    assert leads(shop.review()) == []


@pytest.mark.parametrize(
    ("tool", "summary"),
    [
        ("get_order", "only the log has 'ERROR KeyError in price: #'"),
        (
            "refund_order",
            "refund_order is recorded as a success, but inside it the log has 'ERROR KeyError in price: #'",
        ),
    ],
)
def test_an_error_that_only_the_log_has(shop, tool, summary):
    made = shop.calls_of(tool)[7]
    shop.say_inside(made, "ERROR shop.tools failed thread={run_id}" + traceback("price", "KeyError: 'vat'"))
    lead = only_lead(shop.review())
    assert lead["summary"] == summary
    assert lead["threads"] == [made["run_id"]]


def test_an_error_that_begins_is_one_item_with_the_threads_failure(shop):
    for made in shop.calls_of("get_order", at(3)):
        made["result"] = '{"ok": false, "error": "no price"}'
        shop.say_inside(made, "ERROR shop.tools no price for {order}")
    (item,) = [item for item in shop.review()["findings"] if leads({"findings": [item]})]
    assert {"failure", "log pattern"} <= {lead["kind"] for lead in (item, *item["also"])}


def test_an_entry_in_two_files_counts_once(shop):
    shop.say(at(1, 5), "ERROR shop.books the totals differ")
    Path("errors.log").write_text(f"{iso(at(1, 5) + 1e-4)[:23]} ERROR shop.books the totals differ\n")
    assert only_lead(shop.review("--timezone", "UTC"))["count"] == 1


def test_a_log_that_was_rotated_sooner_begins_nothing(shop):
    lines = (f"{iso(at(3) + HOUR * place / 2)} WARNING shop.sync slow answer\n" for place in range(48))
    Path("sync.log").write_text("".join(lines))
    assert leads(shop.review()) == []


def test_lines_outside_the_window_are_left_out(shop):
    shop.say(at(1, 5), "ERROR shop.books the totals differ")
    assert leads(shop.review("--since", iso(at(2)))) == []


def test_a_secret_in_a_line_is_masked(shop):
    shop.say(at(1, 5), "ERROR shop.books cannot log in with password: swordfish")
    assert "swordfish" not in str(only_lead(shop.review()))


@pytest.mark.parametrize(
    ("text", "reason"),
    [(None, "no log was found; `app_log` can name it"), ("ERROR: no luck\n" * 9, "the log's lines have no times")],
)
def test_a_log_that_tells_nothing_is_not_checked(shop, text, reason):
    shop.write()
    Path("app.log").unlink()
    if text:
        Path("app.log").write_text(text)
    assert reasons(call("monitor", "--review", "--json").data, "patterns of the log") == [reason]
