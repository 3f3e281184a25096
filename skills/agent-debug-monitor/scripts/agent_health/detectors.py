"""The checks on the facts of an agent's threads. To add one, write its function, and give it a row here."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from _shared.analysis.facts import Table
from _shared.analysis.failures import FAILURES
from _shared.analysis.findings import Finding
from _shared.analysis.invented_tools import TOOL_TABLES, find_invented_tools, unproven_tools
from _shared.analysis.jumps import JUMPS, find_jumps
from _shared.analysis.latency import DURATIONS
from _shared.analysis.loops import LOOPS, find_loops
from _shared.analysis.outlines import OUTLINES
from _shared.analysis.spending import SPENDING, TIMED_TOKENS, find_high_rates, find_over_budget, has_usage, rate_of
from _shared.display.text import counted
from _shared.display.wording import Joined, Line, Listed, Text
from _shared.events.coverage import Ability

from . import trends
from .agents import UNKNOWN, Check, status_of
from .denials import was_denied
from .window import Window

_NO_CALLS = Check(UNKNOWN, "the source has no tool calls")
_NO_USAGE = Check(UNKNOWN, "the source records no usage")


def tokens(window: Window) -> Check:
    rate = rate_of(window.facts, window.now)
    if rate is None:
        return _NO_USAGE
    factor = window.facts.rules.tokens.factor
    baseline = "no baseline yet" if rate.baseline is None else f"baseline {rate.baseline:,}, limit {factor:g}x"
    detail = (
        f"{rate.last_hour:,} in the last hour (ceiling {rate.ceiling:,}); "
        f"{rate.last_30_minutes:,} in 30 minutes ({baseline})"
    )
    passed = [finding.kind for finding in find_high_rates(window.facts, window.now)]
    values = {"tokens_last_hour": rate.last_hour, "tokens_baseline_half_hour": rate.baseline}
    return dataclasses.replace(_judged(window, passed, detail, window.skill("tokens")), values=values)


def loop(window: Window) -> Check:
    loops = find_loops(window.facts, window.start)
    if not loops and not window.work.calls:
        return _NO_CALLS
    if not loops and window.is_blind:
        return Check(UNKNOWN, "the source does not record the calls' arguments", window.skill("loops"))
    check = _judged(window, _threads(loops), _summaries(loops) or _none(window), window.skill("loops", loops))
    return dataclasses.replace(check, stop_since=_last_seen(loops))


def invented_tool(window: Window) -> Check:
    if not window.work.calls:
        return _NO_CALLS
    invented = find_invented_tools(window.facts, window.start)
    skill = window.skill("tool-calls", invented)
    stores_errors = Ability.RAISED_ERRORS in window.coverage.can_tell
    failing = [] if invented else unproven_tools(window.facts, window.start, stores_errors=stores_errors)
    if unproven := [tool for tool in failing if not was_denied(window, tool)]:
        return Check(UNKNOWN, Text("{} never worked, and the monitor has no tool list", Listed(unproven, 150)), skill)
    names = [tool.name for finding in invented for tool in finding.evidence]
    return _judged(window, names, _summaries(invented) or _none(window), skill)


def context_bomb(window: Window) -> Check:
    if not has_usage(window.facts):
        return _NO_USAGE
    over_budget = find_over_budget(window.facts, window.start)
    found: list[Finding[Any]] = [*find_jumps(window.facts, window.start), *over_budget]
    limits = window.facts.rules.tokens
    nothing = f"no jump from {limits.jump:,} and no thread over {limits.budget:,} in {window.span}"
    check = _judged(window, _threads(found), _summaries(found, "; ") or nothing, window.skill("tokens", found))
    return dataclasses.replace(check, stop_since=_last_seen(over_budget))


def _judged(window: Window, subjects: Sequence[str], detail: Line, skill: Sequence[str]) -> Check:
    doubts = window.doubts
    return Check(status_of(subjects, bool(doubts)), Joined(detail, *doubts[:1], separator="; "), skill, subjects)


def _none(window: Window) -> str:
    return f"none among {counted(window.work.recent_calls, 'call')} in {window.span}"


def _summaries(findings: Sequence[Finding[Any]], separator: str = ", ") -> Line | None:
    return Listed((finding.summary for finding in findings), 250, separator) if findings else None


def _threads(findings: Sequence[Finding[Any]]) -> list[str]:
    return [thread_id for finding in findings for thread_id in finding.threads]


def _last_seen(findings: Sequence[Finding[Any]]) -> float | None:
    return max((finding.last_seen.timestamp() for finding in findings if finding.last_seen), default=None)


class Detector(NamedTuple):
    name: str
    check: Callable[[Window], Check]
    tables: Sequence[Table]
    is_trend: bool = False  # where the source cannot show it, it is left out rather than unknown


DETECTORS = (
    Detector("tokens", tokens, [SPENDING, TIMED_TOKENS]),
    Detector("loop", loop, [LOOPS]),
    Detector("invented tool", invented_tool, TOOL_TABLES),
    Detector("context bomb", context_bomb, [SPENDING, JUMPS]),
    Detector("failed threads", trends.failed_threads, [OUTLINES, FAILURES], is_trend=True),
    Detector("stalled threads", trends.stalled_threads, [OUTLINES], is_trend=True),
    Detector("new failures", trends.new_failures, [FAILURES], is_trend=True),
    Detector("latency shift", trends.latency_shift, [DURATIONS], is_trend=True),
)
TRENDS = tuple(detector.name for detector in DETECTORS if detector.is_trend)
SIDE_EFFECTS = "side effects"
PERMISSIONS = "permissions"
NEED_ACTIVITY = (SIDE_EFFECTS, *(detector.name for detector in DETECTORS if not detector.is_trend))
_FIRST = ("tokens", "progress", SIDE_EFFECTS, "loop", "stuck lock", "invented tool", PERMISSIONS, "context bomb")
CHECKS = tuple(dict.fromkeys((*_FIRST, "wide write", *NEED_ACTIVITY, *TRENDS)))  # as they are listed
