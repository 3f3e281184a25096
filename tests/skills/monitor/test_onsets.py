import random
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import script_of

sys.path.append(str(script_of("monitor").parent))

from agent_review.onsets import Course, find_onset, goes_on

TRIES = [float(time) for time in range(1000)]


def hits(*periods, seed=1):
    """Each period is its start, its end and the share of its tries that are hits."""
    chance = random.Random(seed)
    return [time for start, end, share in periods for time in TRIES[start:end] if chance.random() < share]


@pytest.mark.parametrize(
    ("periods", "course", "change"),
    [
        ([(700, 1000, 0.2)], Course.BEGINS, 700),
        ([(0, 700, 0.02), (700, 1000, 0.4)], Course.RISES, 700),
        ([(0, 400, 0.02), (400, 450, 0.8), (450, 1000, 0.02)], Course.BURST, 400),
        ([(0, 600, 0.2)], Course.STOPS, 600),
        ([(0, 600, 0.5), (600, 1000, 0.02)], Course.FALLS, 600),
    ],
)
def test_a_change_is_found_and_dated(periods, course, change):
    onset = find_onset(hits(*periods), TRIES)
    assert onset.course is course
    assert onset.change.start - 5 <= change <= onset.change.end + 5


def test_a_few_hits_count_if_they_began_with_a_release():
    few = TRIES[880::26]
    assert find_onset(few, TRIES) is None
    assert find_onset(few, TRIES, releases=[870]).course is Course.BEGINS


def test_a_small_rise_is_none_however_sure():
    tries = [float(time) for time in range(40_000)]
    assert find_onset([*tries[:20_000:10], *tries[20_000::6]], tries) is None


@pytest.mark.parametrize("share", [0.005, 0.03, 0.2])
def test_chance_seldom_makes_one(share):
    found = [find_onset(hits((0, 1000, share), seed=seed), TRIES, [300, 600]) for seed in range(300)]
    assert sum(onset is not None for onset in found) <= 1


@pytest.mark.parametrize(("end", "expected"), [(1000, True), (975, None), (900, False)])
def test_whether_it_goes_on_follows_from_its_usual_wait(end, expected):
    assert goes_on(TRIES[9:end:10], TRIES) is expected


@given(st.lists(st.tuples(st.integers(0, 30), st.booleans()), max_size=120), st.lists(st.integers(-5, 35), max_size=3))
def test_the_counts_add_up_whatever_the_times(occasions, releases):
    tries = sorted(float(time) for time, _ in occasions)
    found = sorted(float(time) for time, is_hit in occasions if is_hit)
    onset = find_onset(found, tries, releases, sure=1)
    if onset:
        assert (onset.hits + onset.other_hits, onset.tries + onset.other_tries) == (len(found), len(tries))
        assert onset.change.start <= onset.change.end
