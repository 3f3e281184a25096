"""Where tokens went and how fast, and the detectors of a budget and a rate that are passed."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from ..display.wording import MaskedId, Text
from ..events.records import ASSISTANT, Event, Note
from ..events.threads import Thread
from ..events.usage import UNKNOWN, total
from ..times import from_epoch
from .facts import Facts, Table
from .findings import Finding
from .rules import Rules
from .splits import values_of

_HALF_HOUR = 1800
_HOUR = 3600
_BASELINE_WINDOWS = 2
_CLOCK_SLACK = 300  # seconds


class Spent(NamedTuple):
    """A thread's calls of one model by one agent, in the runs that have one value of `Rules.by`."""

    thread_id: str
    model: str | None
    agent: str | None
    value: str | None
    first_time: float | None
    last_time: float | None  # of anything in the thread
    calls: int
    calls_without_usage: int
    input: int | None
    cache_read: int | None
    cache_write: int | None
    output: int | None
    counted: int
    input_cost: float | None
    output_cost: float | None
    calls_without_price: int
    call_seq: int | None  # of the tool call on whose result these tokens are stored


class TimedTokens(NamedTuple):
    """Of all a thread's model calls, or of the agent that one tool call ran."""

    thread_id: str
    time: float
    last_time: float
    counted: int
    calls: str  # JSON, so that SQL can read it: the time, the counted tokens, the input and the output of each
    call_seq: int | None  # of the tool call
    until: float | None  # when that ended


@dataclass(frozen=True)
class Share:
    name: str | None  # of a thread, model, agent or value; None if the source has none
    calls: int
    input: int | None
    cache_read: int | None
    cache_write: int | None
    output: int | None
    counted: int  # against the budget
    input_cost: float | None
    output_cost: float | None
    calls_without_price: int


@dataclass(frozen=True)
class Rate:
    now: datetime | None
    last_call: datetime | None
    last_hour: int
    last_30_minutes: int
    baseline: int | None  # the mean of the earlier half hours in which anything was spent
    baseline_windows: int
    over_baseline: bool | None
    ceiling: int
    over_ceiling: bool
    busiest_hour: int
    hours: Sequence[int]  # the last 24, oldest first


def spending_of(thread: Thread, rules: Rules) -> Iterator[Spent]:
    groups: dict[tuple[str | None, str | None, str | None, int | None], list[Event]] = defaultdict(list)
    values = values_of(thread, rules)
    for event in (*thread.billed, *_calls_with_usage(thread)):
        agent, call_seq = (event.agent, None) if event.kind == ASSISTANT else (event.name, event.seq)
        for call in _by_model(event) if event.usage and event.usage.inner else (event,):
            value = call.name if rules.by == "model" and call is not event else values.get(call.seq)
            groups[call.name, agent, value, call_seq].append(call)
    last_time = thread.last_time
    for (model, agent, value, call_seq), calls in groups.items():
        with_usage = [call for call in calls if call.usage]
        tokens = total(call.usage for call in with_usage)
        costs = list(filter(None, map(rules.cost_of, with_usage)))
        yield Spent(
            thread_id=thread.id,
            model=model,
            agent=agent,
            value=value,
            first_time=calls[0].time,
            last_time=last_time,
            calls=sum(call.is_model_call for call in calls),
            calls_without_usage=len(calls) - len(with_usage),
            input=tokens.input,
            cache_read=tokens.cache_read,
            cache_write=tokens.cache_write,
            output=tokens.output,
            counted=tokens.spent,
            input_cost=sum(cost.input for cost in costs) if costs else None,
            output_cost=sum(cost.output for cost in costs) if costs else None,
            calls_without_price=len(with_usage) - len(costs),
            call_seq=call_seq,
        )


def _calls_with_usage(thread: Thread) -> list[Event]:
    return [call for call in thread.tool_calls if call.usage]


def _by_model(event: Event) -> Iterator[Event]:
    """A copy for each model that spent a part of its tokens, since each has its own price."""
    usage = event.usage or UNKNOWN
    if event.kind == ASSISTANT:
        yield event._replace(usage=usage.own)
    for part in usage.inner:
        yield event._replace(name=part.model, usage=part.usage, notes=(Note.MORE_TOKENS,))


def _timed_tokens(thread: Thread, _rules: Rules) -> Iterator[TimedTokens]:
    if calls := _usage_by_time(thread.billed):
        times, counted, _inputs, _outputs = zip(*calls, strict=True)
        yield TimedTokens(thread.id, min(times), max(times), sum(counted), json.dumps(calls), None, None)
    for call in _calls_with_usage(thread):
        if call.usage and call.time is not None:
            until = call.time + call.seconds if call.seq and call.seconds is not None else None
            listed = json.dumps(_usage_by_time([call]))
            yield TimedTokens(thread.id, call.time, call.time, call.usage.spent, listed, call.seq, until)


def _usage_by_time(calls: Sequence[Event]) -> list[tuple[float, int, int | None, int | None]]:
    return [
        (call.time, call.usage.spent, call.usage.input, call.usage.output)
        for call in calls
        if call.usage and call.time is not None
    ]


# The agent that a tool runs may have a thread of its own. That one's calls, while the tool ran, add up to the same.
# SQLite may read a time from JSON with another last digit, so the period is half a microsecond wider.
_WITHOUT_COPIES = """
    CREATE TABLE call_usage AS SELECT thread_id, call_seq, until, json_extract(value, '$[0]') AS time,
        json_extract(value, '$[2]') AS input, json_extract(value, '$[3]') AS output
    FROM timed_tokens, json_each(calls) WHERE EXISTS (SELECT 1 FROM timed_tokens WHERE until NOT NULL);
    CREATE INDEX call_usage_by_time ON call_usage (time);
    CREATE TABLE copied_usage AS SELECT thread_id, call_seq FROM call_usage stored WHERE until NOT NULL AND EXISTS (
        SELECT 1 FROM call_usage part
        WHERE part.time BETWEEN stored.time AND stored.until + 5e-7 AND part.thread_id != stored.thread_id
        GROUP BY part.thread_id HAVING sum(part.input) = stored.input AND sum(part.output) = stored.output
        AND count(*) > count(part.call_seq)
    );
    DELETE FROM spending WHERE call_seq NOT NULL AND (thread_id, call_seq) IN copied_usage;
    DELETE FROM timed_tokens WHERE call_seq NOT NULL AND (thread_id, call_seq) IN copied_usage;
"""
SPENDING = Table("spending", Spent, spending_of)
TIMED_TOKENS = Table("timed_tokens", TimedTokens, _timed_tokens, finish=_WITHOUT_COPIES)  # needs SPENDING

# The fields of a `Share` after its name. A sum is NULL only if none of its parts is known.
_SUMS = """coalesce(sum(calls), 0), sum(input), sum(cache_read), sum(cache_write), sum(output),
    coalesce(sum(counted), 0), round(sum(input_cost), 6), round(sum(output_cost), 6),
    coalesce(sum(calls_without_price), 0)"""


def total_share(facts: Facts) -> Share:
    return Share(None, *facts.row(f"SELECT {_SUMS} FROM spending"))


def shares_by(facts: Facts, column: Literal["thread_id", "model", "agent", "value"]) -> Iterator[Share]:
    """The largest first."""
    query = f"SELECT {column}, {_SUMS} FROM spending GROUP BY 1 ORDER BY sum(counted) DESC, min(rowid)"
    return (Share(*row) for row in facts.rows(query))


def stored_on_results(facts: Facts) -> Share:
    """The part of the total that other agents spent inside tool calls."""
    return Share(None, *facts.row(f"SELECT {_SUMS} FROM spending WHERE call_seq NOT NULL"))


def count_copies(facts: Facts) -> int:
    """Tool results whose usage is left out, because it is that of another thread."""
    return int(facts.value("SELECT count(*) FROM copied_usage"))


def has_usage(facts: Facts) -> bool:
    return facts.row("SELECT 1 FROM spending WHERE input IS NOT NULL OR output IS NOT NULL") is not None


def find_over_budget(facts: Facts, since: float | None = None) -> list[Finding[Share]]:
    """One for each thread that went on until `since` or later, the largest first."""
    budget = facts.rules.tokens.budget
    query = f"""SELECT thread_id, min(first_time), max(last_time), {_SUMS} FROM spending GROUP BY thread_id
        HAVING sum(counted) > ?1 AND (?2 IS NULL OR max(last_time) >= ?2) ORDER BY sum(counted) DESC, min(rowid)"""
    findings = []
    for thread_id, first_time, last_time, *sums in facts.rows(query, budget, since):
        share = Share(thread_id, *sums)
        summary = Text("{} has used {:,} of its budget of {:,}", MaskedId(thread_id), share.counted, budget)
        findings.append(
            Finding("over budget", summary, 1, [thread_id], from_epoch(first_time), from_epoch(last_time), [share])
        )
    return findings


def tokens_by_period(facts: Facts, end: float, seconds: int, latest: float = math.inf) -> Counter[int]:
    """By how many periods lie between each and the `end`. Calls after that count to the last, up to `latest`."""
    first, last = (f"CAST(max(0, ?1 - {time}) / ?2 AS INTEGER)" for time in ("time", "last_time"))
    is_in_one = f"{first} = {last} AND last_time <= ?3"
    whole = f"SELECT {first}, sum(counted) FROM timed_tokens WHERE {is_in_one} GROUP BY 1"
    tokens = Counter(dict(facts.rows(whole, end, seconds, latest)))
    for (calls,) in facts.rows(f"SELECT calls FROM timed_tokens WHERE NOT ({is_in_one})", end, seconds, latest):
        for time, counted, _input, _output in json.loads(calls):
            if time <= latest:
                tokens[int(max(0, end - time) / seconds)] += counted
    return tokens


def rate_of(facts: Facts, now: float | None) -> Rate | None:
    """None without times. Without `now`, up to the last call. Idle half hours would drag a baseline down."""
    last_call = facts.value("SELECT max(last_time) FROM timed_tokens")
    if last_call is None:
        return None
    end = last_call if now is None else now
    half_hours = tokens_by_period(facts, end, _HALF_HOUR, end + _CLOCK_SLACK)
    earlier = [tokens for back, tokens in half_hours.items() if back and tokens]
    baseline = sum(earlier) // len(earlier) if len(earlier) >= _BASELINE_WINDOWS else None
    last_hour = half_hours[0] + half_hours[1]
    limits = facts.rules.tokens
    return Rate(
        now=from_epoch(end),
        last_call=from_epoch(last_call),
        last_hour=last_hour,
        last_30_minutes=half_hours[0],
        baseline=baseline,
        baseline_windows=len(earlier),
        over_baseline=None if baseline is None else half_hours[0] > limits.factor * baseline,
        ceiling=limits.ceiling,
        over_ceiling=last_hour > limits.ceiling,
        busiest_hour=max((tokens + half_hours[back + 1] for back, tokens in half_hours.items()), default=0),
        hours=[half_hours[2 * back] + half_hours[2 * back + 1] for back in reversed(range(24))],
    )


def find_high_rates(facts: Facts, now: float | None) -> list[Finding[Rate]]:
    """One for the ceiling and one for the baseline, if the tokens up to `now` pass them."""
    rate = rate_of(facts, now)
    if rate is None or rate.now is None:
        return []
    findings = []
    if rate.over_ceiling:
        summary = Text("{:,} tokens in the last hour, over the ceiling of {:,}", rate.last_hour, rate.ceiling)
        findings.append(_rate_finding(facts, "ceiling", summary, rate, rate.now.timestamp() - _HOUR))
    if rate.over_baseline:
        limit = Text("{:g}x the baseline of {:,}", facts.rules.tokens.factor, rate.baseline)
        summary = Text("{:,} tokens in 30 minutes, over {}", rate.last_30_minutes, limit)
        findings.append(_rate_finding(facts, "baseline", summary, rate, rate.now.timestamp() - _HALF_HOUR))
    return findings


def _rate_finding(facts: Facts, kind: str, summary: Text, rate: Rate, start: float) -> Finding[Rate]:
    query = "SELECT thread_id FROM spending WHERE last_time >= ? GROUP BY thread_id ORDER BY max(last_time) DESC"
    threads = [thread_id for (thread_id,) in facts.rows(query, start)]
    return Finding(kind, summary, 1, threads, from_epoch(start), rate.last_call, [rate])
