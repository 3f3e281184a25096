"""What the review makes of times at which nothing happened."""

import gzip
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from busy_shop import DAY, HOUR, MINUTE, Shop, at, iso, leads, only_lead, reasons
from logs import write_lines
from support import call

SKIPPED = "INFO shop.worker skipped: another run is active"


@pytest.fixture
def shop():
    return Shop()


def stop_the_worker(shop, start, end):
    shop.drop(start + MINUTE, end - MINUTE, threads="job", lines="shop.worker")
    shop.say(start + 20, "INFO deploy stopping shop 1.0.0")
    for time in range(int(start + 15 * MINUTE), int(end), 15 * MINUTE):
        shop.say(time, SKIPPED)


def test_a_gap_in_the_threads_and_the_log_is_one_item(shop):
    stop_the_worker(shop, at(1, 4), at(1, 10))
    lead = only_lead(shop.review())
    assert lead["count"] == 23
    assert "04:00:20 INFO deploy stopping shop 1.0.0" in lead["evidence"][0]
    assert lead["evidence"][1].startswith(f"the log within it, x23: {SKIPPED}")
    assert lead["goes_on"] is False


@pytest.mark.parametrize("hours", [2, 30])
def test_ticks_that_stop_while_the_rest_goes_on(shop, hours):
    stop_the_worker(shop, shop.end - hours * HOUR, shop.end)
    assert only_lead(shop.review())["goes_on"] is True


def test_a_gap_that_only_the_log_shows(shop):
    shop.drop(at(0), shop.end, threads="job")
    stop_the_worker(shop, at(1, 4), at(1, 10))
    assert only_lead(shop.review())["summary"].startswith("the log's line 'INFO shop.worker round # done' had a gap")


def test_summer_time_is_no_gap(shop):
    shop.lines = [(time + HOUR * (time > at(2, 2)), text) for time, text in shop.lines]
    assert leads(shop.review()) == []


@pytest.mark.parametrize("older", ["app.log.1", "app.log.1.gz"])
def test_what_is_too_much_to_read_is_no_gap(monkeypatch, older):
    Shop(chats_a_day=1200).write()
    lines = Path("app.log").read_bytes().splitlines(keepends=True)
    first, last = b"".join(lines[:-1500]), b"".join(lines[-1500:])
    Path(older).write_bytes(gzip.compress(first) if older.endswith(".gz") else first)
    Path("app.log").write_bytes(last)
    os.utime(older, (0, 0))
    monkeypatch.setattr("_shared.app_log.files.MOST_PARSED", len(first))
    assert "silence" not in [lead["kind"] for lead in leads(call("monitor", "--review", "--json").data)]


def test_a_tick_that_is_reworded_has_not_stopped(shop):
    shop.lines = [(time, text.replace(" done", " complete") if time > at(3, 22) else text) for time, text in shop.lines]
    assert leads(shop.review()) == []


def test_a_line_that_is_regular_only_for_a_while_has_not_stopped(shop):
    for place in range(60):
        shop.say(at(1, 9) + place * MINUTE, f"INFO shop.imports batch {place} imported")
    assert leads(shop.review()) == []


def test_a_job_that_often_leaves_no_line_has_no_gap(shop):
    for place in range(4 * 96):
        if shop.chance.random() < 0.8:
            shop.say(at(0) + place * 15 * MINUTE, "INFO shop.inbox fetched mail")
    assert leads(shop.review()) == []


@pytest.mark.parametrize(("start", "end", "count"), [(at(2, 10), at(2, 14), 1), (at(2, -3), at(2, 3), 0)])
def test_traffic_that_stops_by_day_and_at_night(shop, start, end, count):
    shop.drop(start, end, threads="web", lines="shop.chat")
    assert [lead["summary"][:20] for lead in leads(shop.review())] == ["no user's turn began"] * count


def test_everything_that_stops_together_is_one_item(shop):
    shop.drop(at(2, 10.1), at(2, 14), threads="", lines="")
    assert len(leads(shop.review())) == 1


def test_a_first_weekend_may_be_closed():
    shop = Shop(days=8, chats_a_day=60)
    shop.drop(at(5), at(7), threads="web", lines="shop.chat")
    assert leads(shop.review()) == []


@pytest.fixture
def set_clock(monkeypatch):
    return lambda now: monkeypatch.setattr("agent_review.records.time", SimpleNamespace(time=lambda: now))


@pytest.mark.parametrize(
    ("has_a_tick", "usual"), [(True, "usually a tick comes every 15m00s"), (False, "the same hours of other days have")]
)
def test_records_that_end_together_are_one_item(shop, set_clock, has_a_tick, usual):
    if not has_a_tick:
        shop.drop(at(0), shop.end, threads="job", lines="shop.worker")
    set_clock(shop.end + 15 * HOUR)
    reviewed = shop.review()
    lead = only_lead(reviewed)
    assert lead["summary"].endswith("ago: the backend is down, or this is a copy")
    assert lead["usual"].startswith(usual)
    assert lead["weight"] == "odd"
    assert lead["goes_on"] is True
    assert reasons(reviewed, "silences") == []


def test_an_outage_is_sent_once(shop, set_clock):
    actions = []
    for hours in (2, 30):
        set_clock(shop.end + hours * HOUR)
        actions += shop.review("--on-alert", "true", "--state", "state.json")["actions"]
    assert actions == ["on-alert: run for 1 new", "on-alert: nothing new"]


@pytest.mark.parametrize(
    ("days", "flags"), [(8.1, []), (1, ["--file", "calls.jsonl"]), (1, ["--until", iso(at(4, 9))])]
)
def test_records_that_ended_long_ago_or_were_picked_are_a_remark(shop, set_clock, days, flags):
    set_clock(shop.end + days * DAY)
    reviewed = shop.review(*flags)
    (reason,) = reasons(reviewed, "silences")
    assert reason.startswith("every record ends")
    assert leads(reviewed) == []


def test_records_that_end_with_the_window_are_none(shop):
    assert reasons(shop.review("--until", iso(at(3, 12))), "silences") == []


def test_one_late_tick_is_no_outage(shop, set_clock):
    set_clock(shop.end + 20 * MINUTE)
    assert leads(shop.review()) == []


def test_a_night_that_is_always_quiet_is_no_outage(shop, set_clock):
    for day in range(5):
        shop.drop(at(day, -4), at(day, 6), threads="", lines="")
    set_clock(at(4, 2))
    assert leads(shop.review()) == []


def test_a_tick_that_stopped_earlier_makes_no_outage_of_a_quiet_hour(shop, set_clock):
    shop.drop(at(3), shop.end, threads="job", lines="shop.worker")
    set_clock(shop.end + HOUR)
    assert only_lead(shop.review())["summary"].startswith("the threads named job… stopped")


def quoted_within(shop):
    return [line for line in only_lead(shop.review())["evidence"] if line.startswith("the log within it")]


@pytest.mark.parametrize(
    "hours",
    [[4.2, 4.5, 5.7, 5.8, 8.3], [7 + step / 4 for step in range(10)], [4.2 + step / 10 for step in range(50)]],
    ids=["irregular", "late", "at another tick"],
)
def test_an_unrelated_line_in_a_gap_is_not_quoted(shop, hours):
    shop.drop(at(1, 4.1), at(1, 9.9), threads="job", lines="shop.worker")
    for hour in hours:
        shop.say(at(1, hour), "INFO shop.search index is still warming up")
    assert quoted_within(shop) == []


def test_a_line_that_names_the_last_run_is_quoted_before_any_other(shop):
    stop_the_worker(shop, at(1, 4), at(1, 10))
    run = [made for made in shop.calls_of("list_work") if made["time"] < at(1, 5)][-1]["run_id"]
    shop.say(at(1, 6), f"INFO shop.locks still held by {run}")
    shop.say(at(1, 7), f"INFO shop.locks still held by {run}0")
    (line,) = quoted_within(shop)
    assert line.startswith(f"the log within it, x1: INFO shop.locks still held by {run} (")


def chats(unanswered, opening="Hello"):
    """200 threads, an hour apart."""
    for number in range(200):
        said = {"session_id": f"{number}", "timestamp": iso(at(0) + number * HOUR)}
        yield said | {"role": "user", "content": f"{opening} {number}"}
        if number not in unanswered:
            yield said | {"role": "assistant", "content": "Hi"}


def review_of(documents):
    return call("monitor", "--review", "--json", "--file", write_lines(documents)).data


@pytest.mark.parametrize(
    ("unanswered", "counts"), [([50], [1]), (range(5, 200, 20), []), (range(180, 195), [15]), ([199], [])]
)
def test_threads_with_no_outcome(unanswered, counts):
    assert [lead["count"] for lead in leads(review_of(chats(unanswered)))] == counts


def test_a_schedule_is_told_from_other_threads_by_its_first_words():
    others = [
        {"session_id": f"9{number:04}", "timestamp": iso(time), "role": role, "content": "Where is it?"}
        for number, time in enumerate(Shop(days=8).arrivals(50))
        for role in ("user", "assistant")
    ]
    rounds = [said for said in chats([], "Do round") if not 30 < int(said["session_id"]) <= 37]
    assert only_lead(review_of([*rounds, *others]))["summary"] == (
        "the turns that begin 'Do round #' had a gap of 8h00m: 7 ticks missing"
    )


@pytest.fixture
def review_tables(database):
    """Of hourly runs up to now, without some and with some that have no end."""
    now = datetime.now(UTC)
    database.sql("CREATE TABLE job_runs (run_id text, job text, started_at timestamptz, finished_at timestamptz)")
    database.sql("CREATE TABLE job_locks (name text PRIMARY KEY, holder text, started_at timestamptz)")

    def review(missing=(), unended=(), locked=None):
        for ago in set(range(100)) - set(missing):
            began = now - timedelta(hours=ago, minutes=1)
            ended = None if ago in unended else began + timedelta(seconds=5)
            database.sql("INSERT INTO job_runs VALUES (%s, 'sync', %s, %s)", [f"r{ago}", began, ended])
        if locked:
            database.sql("INSERT INTO job_locks VALUES ('sync', 'w1', %s)", [now - timedelta(hours=locked, minutes=1)])
        write_lines(
            [{"run_id": "t", "time": now.timestamp() - ago, "tool": "get", "result": "ok"} for ago in (2 * DAY, 9)]
        )
        Path("agent-debug.toml").write_text(f'db = "{database.url}"\nactivity.files = "log"')
        return call("monitor", "--review", "--json").data

    return review


@pytest.mark.parametrize(
    ("trouble", "summaries"),
    [
        ({"unended": [0]}, []),
        ({"missing": [10, 60]}, []),
        ({"unended": range(3, 100, 10)}, []),
        ({"unended": [40]}, ["a run of 'sync' in public.job_runs began and never ended (run 'r40')"]),
        ({"locked": 3}, ["the lock 'sync' in public.job_locks is stuck (overdue), held by w1"]),
        (
            {"missing": range(33, 40), "unended": [40]},
            [
                "the tick of 'sync' in public.job_runs had a gap of 8h00m: 7 ticks missing; "
                "run 'r40' before it never ended"
            ],
        ),
    ],
)
def test_runs_and_locks_in_tables(review_tables, trouble, summaries):
    assert [lead["summary"] for lead in leads(review_tables(**trouble))] == summaries


def test_a_stuck_lock_and_the_ticks_that_it_stops_are_one_item(review_tables):
    lead = only_lead(review_tables(missing=range(7), unended=[7], locked=7))
    assert "the lock 'sync' in public.job_locks is stuck" in lead["usual"]


def test_a_line_that_names_the_job_is_quoted(review_tables):
    said = {36: "sync waits for its peer", 35.5: "async pool is idle", 35: "async pool is idle"}
    lines = (f"{datetime.now(UTC) - timedelta(hours=ago):%FT%TZ} INFO app {text}\n" for ago, text in said.items())
    Path("app.log").write_text("".join(lines))
    lead = only_lead(review_tables(missing=range(33, 40)))
    assert lead["evidence"][0].startswith("the log within it, x1: INFO app sync waits for its peer")
