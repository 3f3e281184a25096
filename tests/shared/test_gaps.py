import random
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from _shared.checks.locks.gaps import Tick, schedule_of

MONDAY = datetime(2025, 3, 3, tzinfo=UTC)
QUARTER = timedelta(minutes=15)


def at(day, hour=0):
    return MONDAY + timedelta(days=day, hours=hour)


def every(interval, since, until):
    return [since + interval * number for number in range((until - since) // interval + 1)]


def gaps(starts, now):
    """Each one's start, end and missing ticks."""
    schedule = schedule_of(None, "log", [Tick(start, start) for start in starts], now)
    return [(gap.since, gap.until, gap.missing) for gap in schedule.gaps]


def in_office_hours(until):
    return [start for start in every(QUARTER, MONDAY, until) if start.weekday() < 5 and 9 <= start.hour < 17]


@given(st.integers(1, 280), st.integers(1, 90), st.randoms(use_true_random=False))
def test_the_ticks_that_were_taken_out_are_counted(first, missing, chance):
    jitter = random.Random(chance.random())
    starts = [start + timedelta(seconds=jitter.uniform(0, 5)) for start in every(QUARTER, at(0), at(4))]
    left = starts[:first] + starts[first + missing :]
    assert gaps(left, starts[-1]) == [(starts[first - 1], starts[first + missing], missing)]


@pytest.mark.parametrize("now", [at(3, 3), at(5, 12), at(7, 10), at(12, 15), at(14, 8), at(16, 23)])
def test_nights_and_weekends_are_no_gaps(now):
    assert gaps(in_office_hours(now), now) == []


def test_an_outage_across_a_night_counts_only_the_ticks_that_were_due():
    starts = [start for start in in_office_hours(at(11, 12)) if not at(8, 15) < start < at(9, 11)]
    assert gaps(starts, at(11, 12)) == [(at(8, 15), at(9, 11), 7 + 8)]


def test_a_morning_on_which_it_does_not_start_goes_on():
    assert gaps(in_office_hours(at(8, 20)), at(9, 10.1)) == [(at(8, 16.75), None, 5)]


def test_an_outage_of_days_is_not_taken_for_the_schedule():
    assert gaps(every(QUARTER, at(0), at(2)), at(6, 0.1)) == [(at(2), None, 4 * 96)]


def test_one_late_tick_is_no_outage_yet():
    assert gaps(every(QUARTER, at(0), at(1)), at(1, 0.4)) == []


def test_a_change_of_pace_is_no_gap():
    starts = every(QUARTER, at(0), at(2)) + every(4 * QUARTER, at(2, 1), at(3))
    assert gaps(starts, at(3, 0.9)) == []


def test_a_daily_job_that_missed_a_day():
    starts = [at(day, 2) for day in range(24) if day != 21]
    assert gaps(starts, at(23, 12)) == [(at(20, 2), at(22, 2), 1)]


@given(st.integers())
def test_runs_at_random_times_have_no_schedule(seed):
    chance = random.Random(seed)
    starts = sorted(at(chance.uniform(0, 3)) for _ in range(60))
    assert schedule_of(None, "log", [Tick(start, start) for start in starts], at(3)) is None
