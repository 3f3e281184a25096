"""From an agent's activity to what it spent. The fields' names are those of the JSON."""

import contextlib
import heapq
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

from _shared.activity.answering import Answer, ThreadQuestion
from _shared.activity.sources import Activity
from _shared.analysis.bad_stops import BAD_STOP_TABLES, BadStop, bad_stops
from _shared.analysis.facts import Facts, Table, ThreadFacts, ThreadRows
from _shared.analysis.jumps import JUMPS, Growth, Jump, contexts_of, find_jumps, growths_in, jump_of
from _shared.analysis.measures import AGENT_TURNS, OF_TURNS, Figures, ShiftedSeries, by_cause, find_shifts
from _shared.analysis.prices import Prices
from _shared.analysis.prompts import SETUP_TABLES, SetupChange, changes_at
from _shared.analysis.rules import Rules
from _shared.analysis.spending import (
    SPENDING,
    TIMED_TOKENS,
    Rate,
    Share,
    count_copies,
    find_over_budget,
    rate_of,
    shares_by,
    stored_on_results,
    total_share,
)
from _shared.analysis.splits import SPLIT_TABLES, split_values
from _shared.checks.releases import RELEASES, Changes, GitHistory
from _shared.databases.temporary import storable
from _shared.display.report import Form
from _shared.display.text import counted
from _shared.events.coverage import Ability
from _shared.events.threads import Thread
from _shared.events.usage import Usage

Item = TypeVar("Item")

_SMALLER_JUMPS = 3
_ROWS = 5
_VALUES = 12  # of --by


@dataclass(frozen=True)
class Cost:
    """In the currency of the prices: dollars for genai-prices."""

    input: float | None
    output: float | None
    calls_without_price: int
    priced_by: Sequence[str]
    unknown: Mapping[str, str]  # by model, why
    install_command: str | None  # for genai-prices, if it was needed and is missing


@dataclass(frozen=True)
class Budget:
    limit: int
    over_count: int
    over: Sequence[Share]


@dataclass(frozen=True)
class ContextSizes:
    run: str
    agent: str | None
    sizes: Sequence[int]


@dataclass(frozen=True)
class SpendingShift:
    """Those that came together."""

    series: Sequence[Figures]  # what explains the others first
    changed: Sequence[SetupChange]  # then, in the prompts, tools and models
    began_with: Changes | None  # the release with which it began, and its commits


@dataclass(frozen=True)
class Spending:
    model_calls: int
    calls_without_usage: int
    run_count: int
    tokens: Mapping[str, int | None]
    on_tool_results: Mapping[str, int | None] | None  # the part of `tokens` that other agents spent inside tool calls
    cost: Cost
    budget: Budget
    rate: Rate | None
    factor: float
    shift_count: int | None  # None: too few turns to tell
    shifts: Sequence[SpendingShift]  # those for the worse first
    flag_jumps_from: int
    flagged_jumps: int
    jumps: Sequence[Jump]
    runs: Sequence[Share]
    models: Sequence[Share]
    agents: Sequence[Share]
    contexts: Sequence[ContextSizes]
    bad_stops: Sequence[BadStop]
    by_key: str | None
    by: Sequence[Share]  # for each value of that key
    releases: Sequence[Changes]  # if those are releases


class ContextRow(NamedTuple):
    thread_id: str
    agent: str | None
    peak: int
    sizes: list[int]


def _context_rows(thread: Thread, _rules: Rules) -> Iterator[ContextRow]:
    for context in contexts_of(thread):
        yield ContextRow(thread.id, context.calls[0].agent, max(context.sizes), context.sizes)


_TABLES = (
    SPENDING,
    TIMED_TOKENS,
    JUMPS,
    Table("contexts", ContextRow, _context_rows, "thread_id"),
    *BAD_STOP_TABLES,
    AGENT_TURNS,
    *SETUP_TABLES,
    RELEASES,
)


def read_facts(activity: Activity, rules: Rules, form: Form) -> tuple[Facts, list[Jump]]:
    """With the largest jumps that are not flagged."""
    facts = Facts([*_TABLES, *SPLIT_TABLES] if rules.by else _TABLES, rules)
    most = form.most_rows(_SMALLER_JUMPS) or sys.maxsize
    largest: list[tuple[int, int, Answer]] = []  # a heap of threads, by their largest such jump and then their order
    with contextlib.ExitStack() as exits:
        source = activity.open(exits)
        for number, answer in enumerate(
            activity.answers(source, ThreadQuestion(partial(_spent, facts.of_thread, rules)))
        ):
            rows, tokens = answer.value
            facts.insert(rows)
            if tokens:
                heapq.heappush(largest, (tokens, -number, answer._replace(value=None)))
            if len(largest) > most:
                heapq.heappop(largest)
        in_order = [answer for *_, answer in sorted(largest, key=lambda entry: -entry[1])]
        threads = map(activity.selection.part_of, activity.threads_of(source, in_order))
        growths = ((growth, thread) for thread in threads for growth in _smaller_growths(thread, rules))
        chosen = heapq.nlargest(most, growths, key=lambda pair: pair[0].tokens)
    coverage = activity.coverage
    if Ability.STEPS in coverage.can_tell and Ability.EVERY_MODEL_CALL not in coverage.can_tell:
        coverage.remark("a model call whose reply is not in the state, such as a summary's, shows only in traces")
    if copies := count_copies(facts):
        coverage.remark(f"the usage on {counted(copies, 'tool result')} is that of another thread, and counts there")
    return facts, [jump_of(thread, growth, rules) for growth, thread in chosen]


def _spent(facts_of: ThreadFacts, rules: Rules, whole: Thread, part: Thread) -> tuple[ThreadRows, int]:
    return facts_of(whole, part), max((growth.tokens for growth in _smaller_growths(part, rules)), default=0)


def _smaller_growths(thread: Thread, rules: Rules) -> list[Growth]:
    return [growth for growth in growths_in(contexts_of(thread), 1) if growth.tokens < rules.tokens.jump]


def spending_in(
    facts: Facts, smaller: Sequence[Jump], prices: Prices, now: float | None, form: Form, history: GitHistory
) -> Spending:
    """Without `now`, the rate is measured up to the last call."""
    limits = facts.rules.tokens
    most = form.most_rows(_ROWS)
    total = total_share(facts)
    stored = stored_on_results(facts)
    over_budget = [share for finding in find_over_budget(facts) for share in finding.evidence]
    flagged = [jump for finding in find_jumps(facts) for jump in finding.evidence]
    short_list = form.most_rows(_SMALLER_JUMPS) or sys.maxsize  # smaller jumps only fill it up
    jumps = flagged if len(flagged) >= short_list else [*flagged, *smaller][:short_list]
    threads = _first(shares_by(facts, "thread_id"), most)
    drawn = [*(jump.run for jump in flagged), *(share.name for share in threads)]
    values = [] if facts.rules.by is None else split_values(facts, besides=["model"])
    shifted = find_shifts(facts, OF_TURNS)
    causes = sorted(by_cause(shifted.series), key=lambda cause: (not cause[0].is_worse, not cause[0].is_lasting))
    return Spending(
        model_calls=total.calls,
        calls_without_usage=facts.value("SELECT coalesce(sum(calls_without_usage), 0) FROM spending"),
        run_count=facts.value("SELECT count(DISTINCT thread_id) FROM spending"),
        tokens=_counts(total),
        on_tool_results=None if stored.input is None else _counts(stored),
        cost=_cost(facts, total, prices),
        budget=Budget(limits.budget, len(over_budget), over_budget[:most]),
        rate=rate_of(facts, now),
        factor=limits.factor,
        shift_count=len(causes) if shifted.examined else None,
        shifts=[_shift(cause, facts, history) for cause in causes[:most]],
        flag_jumps_from=limits.jump,
        flagged_jumps=len(flagged),
        jumps=jumps[:most],
        runs=threads,
        models=_first(shares_by(facts, "model"), most),
        agents=_first(shares_by(facts, "agent"), most),
        contexts=_first(_contexts(facts, drawn), most),
        bad_stops=bad_stops(facts),
        by_key=facts.rules.by,
        by=_first(shares_by(facts, "value"), most and max(most, _VALUES)) if values else [],
        releases=history.by_release(values, lambda _release: ()),
    )


def _shift(cause: Sequence[ShiftedSeries], facts: Facts, history: GitHistory) -> SpendingShift:
    return SpendingShift([series.figures for series in cause], changes_at(facts, cause), history.at_shift(cause))


def _counts(share: Share) -> dict[str, int | None]:
    return Usage(share.input, share.cache_read, share.cache_write, share.output).as_data()


def _cost(facts: Facts, total: Share, prices: Prices) -> Cost:
    prices.note_origins(model for (model,) in facts.rows("SELECT model FROM spending GROUP BY 1 ORDER BY min(rowid)"))
    unknown = {
        model or "calls that name no model": prices.why_unknown(model)
        for (model,) in facts.rows("SELECT DISTINCT model FROM spending WHERE calls_without_price > 0")
    }
    return Cost(
        input=total.input_cost,
        output=total.output_cost,
        calls_without_price=total.calls_without_price,
        priced_by=list(prices.origins),
        unknown=unknown,
        install_command=prices.install_command,
    )


def _contexts(facts: Facts, thread_ids: Iterable[str | None]) -> Iterator[ContextSizes]:
    """Of each thread the largest first."""
    query = "SELECT thread_id, agent, sizes FROM contexts WHERE thread_id = ? ORDER BY peak DESC, rowid"
    for thread_id in dict.fromkeys(thread_ids):
        yield from (ContextSizes(*row) for row in facts.rows(query, storable(thread_id)))


def _first(items: Iterable[Item], most: int | None) -> list[Item]:
    return list(itertools.islice(items, most))
