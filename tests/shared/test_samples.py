"""Rows that are folded within a thread give back what a row for each sample would."""

import statistics
from collections import Counter, defaultdict

from hypothesis import given
from hypothesis import strategies as st

from _shared.analysis.facts import Facts
from _shared.analysis.measures import AGENT_TURNS, ALL_AGENTS
from _shared.analysis.rules import Rules
from _shared.analysis.samples import Sample, Series, in_order
from _shared.analysis.spending import SPENDING, TIMED_TOKENS, tokens_by_period
from _shared.events.records import Event, Status
from _shared.events.threads import Thread
from _shared.events.usage import Usage

HOUR = 3600
TIMES = st.sampled_from([0.0, 1.5, 900.0, 3599.5, 3600.0, 3700.0, 9000.0])
TURNS = st.lists(st.tuples(TIMES, st.none() | st.integers(1, 4)), min_size=1, max_size=8)  # each one's time and tokens
THREADS = st.dictionaries(st.sampled_from("abcde"), TURNS, min_size=1)


def reply(thread_id, turn, time, tokens, agent="desk"):
    usage = Usage(tokens, None, None, 0) if tokens else None
    return Event("assistant", thread_id, turn, turn, time, agent=agent, name="m", usage=usage)


def facts_of(threads):
    facts = Facts([AGENT_TURNS, SPENDING, TIMED_TOKENS], Rules())
    for name, turns in threads.items():
        events = tuple(reply(name, turn, *spent) for turn, spent in enumerate(turns, 1))
        facts.add(Thread(name, Status.FINISHED, None, events))
    return facts


def tokens_of(facts, agent="desk"):
    return Series(facts, AGENT_TURNS, "tokens", ("agent", agent, 0), are_counts=True)


def samples_in(threads):
    return sorted(
        Sample(time, tokens, name, turn)
        for name, turns in threads.items()
        for turn, (time, tokens) in enumerate(turns, 1)
        if tokens
    )


@given(THREADS)
def test_a_series_has_every_sample_in_order(threads):
    assert list(tokens_of(facts_of(threads)).samples) == samples_in(threads)


@given(THREADS)
def test_a_draw_is_the_middle_sample_of_its_thread_and_hour(threads):
    hours = defaultdict(list)
    for sample in samples_in(threads):
        hours[sample.thread_id, sample.time // HOUR].append(sample)
    assert tokens_of(facts_of(threads))[:] == sorted(hour[len(hour) // 2] for hour in hours.values())


@given(THREADS.filter(samples_in))
def test_parts_that_are_joined_have_the_median_of_their_samples(threads):
    samples = tokens_of(facts_of(threads)).samples
    values = [sample.value for sample in samples_in(threads)]
    assert repr((samples[:1] + samples[2:]).median) == repr(statistics.median(values[:1] + values[2:]))


@given(THREADS, TIMES)
def test_each_call_counts_in_its_own_half_hour(threads, end):
    expected = Counter()
    for sample in samples_in(threads):
        if sample.time <= end + 300:
            expected[max(0, end - sample.time) // 1800] += sample.value
    assert tokens_by_period(facts_of(threads), end, 1800, end + 300) == expected


def test_a_whole_turn_is_the_sum_of_its_agents():
    facts = Facts([AGENT_TURNS], Rules())
    facts.add(Thread("t", Status.FINISHED, None, (reply("t", 1, 5.0, 20), reply("t", 1, 9.0, 3, "billing"))))
    assert list(tokens_of(facts, ALL_AGENTS).samples) == [Sample(5, 23, "t", 1, "desk ")]


def test_one_agent_has_no_second_series_of_whole_turns():
    assert list(tokens_of(facts_of({"t": [(5.0, 20)]}), ALL_AGENTS).samples) == []


def test_more_numbers_than_are_sorted_at_once():
    assert list(in_order(number * 7919 % 250_007 for number in range(250_007))) == list(range(250_007))
