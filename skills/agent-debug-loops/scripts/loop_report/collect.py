"""From an agent's activity to the loops in it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from _shared.activity.sources import Activity
from _shared.analysis.bad_stops import BAD_STOP_TABLES
from _shared.analysis.facts import Facts
from _shared.analysis.loop_records import Level, Loop
from _shared.analysis.loops import LOOPS, REPEATS, find_loops, loops_at
from _shared.analysis.rules import LoopRule, Rules


@dataclass(frozen=True)
class Diversity:
    run: str
    calls: int
    distinct: int  # by tool and arguments
    diversity: float


@dataclass(frozen=True)
class Repetition:
    calls: int
    threads: int  # with calls or steps
    threads_with_calls: int
    loops: Sequence[Loop]
    warnings: Sequence[Loop]
    loops_across_turns: int  # only counted where there is no other loop
    least_diverse: Sequence[Diversity]  # those with a loop or a warning first


def read_facts(activity: Activity, rule: LoopRule) -> Facts:
    facts = Facts([LOOPS, REPEATS, *BAD_STOP_TABLES], Rules(loops=rule))
    facts.read(activity)
    return facts


def repetition_in(facts: Facts, most_threads: int | None) -> Repetition:
    loops = [loop for finding in find_loops(facts) for loop in finding.evidence]
    return Repetition(
        calls=facts.value("SELECT coalesce(sum(calls), 0) FROM repeats"),
        threads=facts.value("SELECT count(*) FROM repeats"),
        threads_with_calls=facts.value("SELECT count(*) FROM repeats WHERE calls > 0"),
        loops=loops,
        warnings=loops_at(facts, Level.WARN),
        loops_across_turns=0 if loops else facts.value("SELECT coalesce(sum(loops_across_turns), 0) FROM repeats"),
        least_diverse=_least_diverse(facts, most_threads),
    )


def _least_diverse(facts: Facts, most: int | None) -> list[Diversity]:
    query = """SELECT thread_id, calls, distinct_calls, round(1.0 * distinct_calls / calls, 2) AS diversity
        FROM repeats WHERE calls > 0
        ORDER BY thread_id NOT IN (SELECT thread_id FROM loops), diversity, calls DESC, rowid"""
    return [Diversity(*row) for row in itertools.islice(facts.rows(query), most)]
