import math
import random
from collections import defaultdict
from typing import NamedTuple

import pytest

from _shared.analysis.facts import Facts, Table
from _shared.analysis.measures import CACHED_SHARE, LATENCY, TOKENS, TOOL_CALLS
from _shared.analysis.rules import Rules
from _shared.analysis.samples import Sample, Series, draws_of
from _shared.analysis.shifts import shifts_in

HOUR = 3600
DAY = 24 * HOUR


class Draw(NamedTuple):
    kind: str
    name: str
    part: int
    thread_id: str
    time: float
    turn: int
    about: str | None
    samples: tuple
    value: float


def draws_in(samples, _rules):
    hours = defaultdict(list)
    for time, value, thread_id, turn, about in samples:
        hours[thread_id, time // HOUR].append((time, turn, about, value))
    return [("tool", "look", 1, thread_id, *draw) for (thread_id, _), hour in hours.items() for draw in draws_of(hour)]


def shifts_of(samples, measure=LATENCY):
    table = Table("draws", Draw, draws_in)
    facts = Facts([table], Rules())
    facts.add(samples)
    return shifts_in(Series(facts, table, "value", ("tool", "look", 1), are_counts=False), measure.scale)


def one_a_minute(values):
    return [Sample(60 * number, value, f"t{number}") for number, value in enumerate(values)]


def courses(samples, measure=LATENCY):
    """Each shift's first minute, its end, and its medians."""
    return [
        (shift.after[0].time // 60, shift.until and shift.until // 60, *shift.medians)
        for shift in shifts_of(samples, measure)
    ]


def test_eight_threads_on_each_side_are_enough():
    assert courses(one_a_minute([1.0] * 8 + [3.0] * 8)) == [(8, None, 1, 3)]


def is_night(time):
    return not 7 <= time % DAY / HOUR < 21


def traffic(chance, threads, value_of, days=6):
    """More by day than at night, when most requests are of another kind. Each thread has its own level."""
    samples = []
    for number in range(threads):
        time = chance.uniform(0, days * DAY)
        while is_night(time) and chance.random() < 0.7:
            time = chance.uniform(0, days * DAY)
        about = "report" if chance.random() < (0.8 if is_night(time) else 0.1) else "look"
        level = chance.lognormvariate(0, 0.4)
        for turn in range(1, 1 + (60 if chance.random() < 0.01 else chance.choice([1, 1, 2, 3, 5]))):
            sample = Sample(time + 40 * turn, level, f"t{number}", turn, about)
            samples.append(sample._replace(value=value_of(sample, chance)))
    return sorted(samples)


def seconds(sample, chance):
    return sample.value * chance.lognormvariate(0, 0.6) * (1 if is_night(sample.time) else 2.5)


def tokens(sample, chance):
    return sample.value * (1500 + 700 * sample.turn) * (5 if sample.about == "report" else 1)


def calls(sample, chance):
    return chance.randint(4, 9) if sample.about == "report" else chance.randint(0, 3)


def cached(sample, chance):
    is_cold = sample.turn == 1 and chance.random() < (0.9 if is_night(sample.time) else 0.1)
    return 0 if is_cold else chance.uniform(0.7, 0.95)


HEALTHY = {
    "seconds": (seconds, LATENCY),
    "tokens": (tokens, TOKENS),
    "calls": (calls, TOOL_CALLS),
    "cached": (cached, CACHED_SHARE),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_traffic_has_no_shift(name):
    value_of, measure = HEALTHY[name]
    chance = random.Random(name)
    for threads in [20, 60, 200, 1000] * 5:
        assert courses(traffic(chance, threads, value_of), measure) == []


@pytest.mark.parametrize("spread", [0.2, 0.6, 1.2])
def test_steady_noise_has_no_shift(spread):
    chance = random.Random(spread)
    for count in [20, 60, 300, 2000] * 10:
        assert courses(one_a_minute(chance.lognormvariate(0, spread) for _ in range(count))) == []


@pytest.mark.parametrize("name", ["seconds", "tokens"])
def test_a_shift_shows_through_such_traffic(name):
    value_of, measure = HEALTHY[name]
    start = 4.5 * DAY
    samples = traffic(
        random.Random(name), 600, lambda sample, chance: value_of(sample, chance) * (1 + 3 * (sample.time > start))
    )
    (shift,) = shifts_of(samples, measure)
    assert shift.after[0].time == pytest.approx(start, abs=HOUR)


def test_a_slowdown_is_not_over_when_its_night_is_as_quick_as_a_usual_day():
    times = range(8 * HOUR, 5 * DAY + 5 * HOUR, 600)
    start = 4 * DAY + 9 * HOUR
    samples = [Sample(time, (1 if is_night(time) else 3) * (3 if time >= start else 1), str(time)) for time in times]
    assert [course[:2] for course in courses(samples)] == [(start // 60, None)]


def test_a_spell_that_is_over():
    assert courses(one_a_minute([1] * 100 + [9] * 30 + [1] * 100)) == [(100, 130, 1, 9)]


def test_a_fall():
    assert courses(one_a_minute([9] * 100 + [1] * 30)) == [(100, None, 9, 1)]


def test_two_spells_and_a_lasting_shift():
    values = [1] * 60 + [9] * 20 + [1] * 60 + [5] * 20 + [1] * 60 + [3] * 30
    assert courses(one_a_minute(values)) == [(60, 80, 1, 9), (140, 160, 1, 5), (220, None, 1, 3)]


def test_two_steps_up_end_together():
    values = [1] * 60 + [3] * 40 + [12] * 40 + [1] * 60
    assert courses(one_a_minute(values)) == [(60, 140, 1, 3), (100, 140, 3, 12)]


def test_half_a_recovery_is_set_against_the_usual():
    assert courses(one_a_minute([1] * 60 + [12] * 40 + [3] * 40)) == [(60, 100, 1, 12), (100, None, 1, 3)]


def test_the_end_of_a_long_good_time_is_a_shift():
    assert courses(one_a_minute([9] * 20 + [1] * 100 + [9] * 30)) == [(20, 120, 9, 1), (120, None, 1, 9)]


def test_a_shift_of_only_some():
    (shift,) = shifts_of(one_a_minute([1] * 100 + [20, 1, 1] * 17))
    assert (shift.difference.is_partial, len(shift.before), len(shift.after), shift.until) == (True, 100, 51, None)


def test_a_kind_of_sample_that_creeps_over_a_level_is_none():
    assert courses(one_a_minute([2.95, 1, 1] * 50 + [3.05, 1, 1] * 50)) == []


def test_one_slow_conversation_is_none():
    slow = [Sample(6000 + number, 9, "slow", number) for number in range(200)]
    assert courses([*one_a_minute([1] * 100), *slow]) == []


def test_a_log_of_one_thread_shows_a_slowdown():
    samples = [sample._replace(thread_id="log") for sample in one_a_minute([1] * 40 + [9] * 20)]
    assert courses(samples) == [(40, None, 1, 9)]


def test_contexts_that_all_grow_are_none():
    samples = [
        Sample(turn * HOUR + number, 1000.0 * turn, f"t{number}", turn) for turn in range(1, 60) for number in range(30)
    ]
    assert courses(samples, TOKENS) == []


def test_another_mix_of_requests_is_none():
    kinds = ["look"] * 90 + ["report", "look"] * 10 + ["report"] * 100
    samples = [Sample(60 * n, 9000 if kind == "report" else 1000, f"t{n}", 1, kind) for n, kind in enumerate(kinds)]
    assert courses([sample._replace(about=None) for sample in samples], TOKENS) != []
    assert courses(samples, TOKENS) == []


def test_a_long_series_is_thinned_and_still_cut_at_the_sample():
    chance = random.Random(1)
    values = (
        chance.uniform(1, 2) * (5 if 12_345 <= number < 13_001 or number >= 19_988 else 1) for number in range(20_000)
    )
    assert [course[:2] for course in courses(one_a_minute(values))] == [(12_345, 13_001), (19_988, None)]


def test_a_clear_shift_began_between_two_samples():
    (shift,) = shifts_of(one_a_minute([1] * 100 + [9] * 30))
    assert shift.began == (99 * 60, 100 * 60)


def test_any_series_gives_shifts_in_order_and_with_samples_on_both_sides():
    chance = random.Random(2)
    for _ in range(150):
        levels = [chance.choice([0, 0.001, 1, 4, 50]) for _ in range(chance.randint(1, 6))]
        values = [level * chance.choice([1, 1, 1, 9]) for level in levels for _ in range(chance.randint(1, 50))]
        ties, threads = chance.choice([1, 7, 100]), chance.choice([1, 12, 1000])
        samples = sorted(Sample(600 * (n // ties), value, f"t{n % threads}") for n, value in enumerate(values))
        for shift in shifts_of(samples):
            assert shift.before[-1].time < shift.after[0].time < (shift.until or math.inf)
