"""The loops as a report."""

from collections.abc import Iterator, Sequence

from _shared import times
from _shared.activity.sources import Activity
from _shared.analysis.bad_stops import bad_stops, bad_stops_field
from _shared.analysis.facts import Facts
from _shared.analysis.loop_records import Kind, Loop
from _shared.analysis.rules import LoopRule
from _shared.display.report import Field, Form, Part, Report, Rows, Section
from _shared.display.text import counted
from _shared.display.wording import Id, Joined, Line, Listed, Text, Verbatim
from _shared.errors import Unreadable
from _shared.events.coverage import NO_ARGUMENTS

from .collect import Repetition, repetition_in

_ROWS = 8


def report_of(facts: Facts, activity: Activity, form: Form, command: str) -> Report:
    """`command` reads the same activity again."""
    found = repetition_in(facts, form.most_rows(_ROWS))
    origin = activity.about()
    is_blind = _is_blind(found, activity)
    if form.check and is_blind:
        what = "no tool call's arguments" if found.calls else "no tool calls"
        raise Unreadable(f"nothing to check: {origin['source']} has {what}", "check the source and --since")
    listed = [*found.loops, *found.warnings][: form.most_rows(_ROWS)]
    data = {
        "calls": found.calls,
        "run_count": found.threads,
        "rule": _rule(facts.rules.loops),
        "loop_count": len(found.loops),
        "warning_count": len(found.warnings),
        "loops_across_turns": found.loops_across_turns,
        "loops": listed,
        "runs": found.least_diverse,
        "bad_stops": bad_stops(facts),
    }
    verdict = "unknown, with no arguments to compare" if is_blind and found.calls else _verdict(found, activity)
    is_crossed = bool(found.loops)
    parts = _parts(facts, found, verdict, listed, command)
    return Report(data, parts, origin, check_code=int(is_crossed), unknown=activity.doubt())


def _is_blind(found: Repetition, activity: Activity) -> bool:
    """Whether there was nothing in which a loop could have been seen."""
    if found.loops or found.warnings:
        return False
    return found.calls == activity.coverage.lacks[NO_ARGUMENTS] if found.calls else not found.threads


def _parts(facts: Facts, found: Repetition, verdict: str, listed: Sequence[Loop], command: str) -> Iterator[Part]:
    yield Field("calls", f"{found.calls:,} in {counted(found.threads, 'thread')}")
    yield Field("rule", _rule(facts.rules.loops))
    yield Field("loops", verdict)
    yield bad_stops_field(facts)
    if found.loops_across_turns:
        advice = Text("{:,}; see {} --across-turns", found.loops_across_turns, Verbatim(command))
        yield Field("repeated across user turns, and not counted", advice)
    yield Rows([_loop(loop) for loop in listed], len(found.loops) + len(found.warnings))
    yield f"action diversity (distinct calls / calls), of {counted(found.threads_with_calls, 'thread')}:"
    diversities = [
        Text("  {:.2f} ({:,}/{:,})  {}", thread.diversity, thread.distinct, thread.calls, Id(thread.run))
        for thread in found.least_diverse
    ]
    yield Rows(diversities, found.threads_with_calls, noun="more threads")


def _verdict(found: Repetition, activity: Activity) -> str:
    nothing = "none in what could be read" if activity.coverage.doubts() else "none"
    verdict = f"{len(found.loops) or nothing} (warnings: {len(found.warnings) or 'none'})"
    in_cycles = [loop for loop in (*found.loops, *found.warnings) if loop.cycle and not loop.is_of_nodes]
    if not in_cycles:
        return verdict
    cycles = {(loop.run, *sorted(loop.cycle)) for loop in in_cycles}
    return f"{verdict}; {len(in_cycles)} of these are the steps of {counted(len(cycles), 'cycle')}"


def _rule(rule: LoopRule) -> Line:
    counts = f"more than {rule.more_than} times (a warning at {rule.warn_at})"
    if rule.similarity:
        window = f"{times.span(rule.seconds)} ({rule.calls} calls where there are no times)"
        words = f"one tool with arguments {rule.similarity:.0%} alike, {counts} in {window}"
    else:
        window = f"{rule.calls} calls or {times.span(rule.seconds)}{'' if rule.across_turns else ' of one user turn'}"
        words = f"same call and result, or same error, {counts} within {window}"
    allowed = [f"{tool} {count}" for tool, count in rule.allowances.items()]
    return Text("{}; allowed: {}", words, Listed(allowed, 150)) if allowed else words


def _loop(loop: Loop) -> Section:
    over = "at unknown times" if loop.seconds is None else f"over {times.elapsed(loop.seconds)}"
    title = Text(
        "{}: {:.80} x{:,} {} ({}), thread {}", loop.level, loop.tool, loop.count, over, loop.kind, Id(loop.run)
    )
    parts = [_round(loop)] if loop.is_of_nodes else [_arguments(loop), _result(loop)]
    if loop.cycle:
        parts.append(Field("cycle", Listed((Text("{:.60}", tool) for tool in loop.cycle), 200, " -> ")))
    if loop.edits_between:
        parts.append(Field("between them", "a new edit each time"))
    tokens = "unknown" if loop.tokens is None else f"{loop.tokens:,} in the model calls that asked for it"
    places = Joined(
        *(Text("{:.200}", where) for where in (loop.first_where, loop.last_where) if where), separator=" to "
    )
    period = Text(", {} to {}", loop.first_time, loop.last_time) if loop.first_time else None
    return Section(title, [*parts, Field("tokens", tokens), Field("where", Joined(places, period))])


def _round(loop: Loop) -> Field:
    label = "the same each round, with no tool call" if loop.kind is Kind.SAME_STEPS else "stopped midway; first round"
    return Field(label, Text("{!r:.200}", loop.result) if loop.result else "nothing was written")


def _arguments(loop: Loop) -> Field:
    arguments = "not recorded" if loop.arguments is None else Text("{!r:.200}", loop.arguments)
    variants = f" (the first of {loop.variants:,} variants)" if loop.variants > 1 else None
    return Field("arguments", Joined(arguments, variants))


def _result(loop: Loop) -> Field:
    if loop.result_is_identical:
        label = "unchanged result"
    elif loop.kind is Kind.SIMILAR_ARGUMENTS:
        label = "first result"
    else:
        label = "unchanged result, but for times or ids"
    return Field(label, "none recorded" if loop.result is None else Text("{!r:.200}", loop.result))
