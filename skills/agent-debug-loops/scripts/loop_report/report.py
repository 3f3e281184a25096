"""From the flags to a printed report."""

import argparse
import dataclasses
import heapq
from collections.abc import Iterator
from typing import Any

from _shared import cli, times
from _shared.activity.flags import FLAGS
from _shared.activity.sources import Activity
from _shared.analysis.loops import LOOP, Loop, Rule, allowances_of, diversities, find_loops
from _shared.analysis.node_loops import SAME_NODES, SAME_STEPS, NodeLoops
from _shared.analysis.old_bad_stops import BadStops
from _shared.analysis.repeats import WIDTH, Repeats
from _shared.display import Display, output
from _shared.display.text import counted, listed
from _shared.errors import Unreadable, WrongCall
from _shared.events.coverage import NO_ARGUMENTS
from _shared.settings import Backend


def print_loops(backend: Backend, args: argparse.Namespace, script: str) -> int:
    if not 0 < args.similarity <= 1:
        raise WrongCall(f"--similarity {args.similarity} is not above 0 and at most 1", "give a number such as 0.8")
    allowances = allowances_of({**(backend.get("loop_allowances") or {}), **cli.pairs(args.allow, "--allow")})
    window = args.window.total_seconds()
    rule = Rule(args.more_than, args.warn_at, args.window_calls, window, allowances, args.across_turns)
    activity, repeats = Activity(backend, args), Repeats(args.similarity if args.rule == "similar" else None)
    nodes, stops = NodeLoops(rule), BadStops()
    with output.progress("reading calls", activity.coverage.progress):
        repeats.read(nodes.watch(stops.watch(activity.events())))
        of_tools = find_loops(repeats, rule, activity.coverage.is_unordered)
        loops = sorted([*of_tools, *nodes.loops()], key=lambda loop: (loop.level != LOOP, -loop.count))
        loop_count = sum(loop.level == LOOP for loop in loops)
        across = []
        if not (rule.across_turns or repeats.similarity or loop_count):
            across = find_loops(repeats, dataclasses.replace(rule, across_turns=True), activity.coverage.is_unordered)
    calls = sum(map(len, repeats.runs.values())) // WIDTH
    is_blind = not loops and (calls == activity.coverage.lacks[NO_ARGUMENTS] if calls else not nodes.steps)
    if args.check and is_blind:
        what = "no tool calls" if not calls else "no tool call's arguments"
        raise Unreadable(f"nothing to check: {activity.about()['source']} has {what}", "check the source and --since")
    limit = args.limit or (None if args.raw_json else 100 if args.json else 8)
    looping = {loop.run for loop in loops}
    runs = heapq.nsmallest(
        limit or calls, diversities(repeats), key=lambda run: (run.run not in looping, run.diversity, -run.calls)
    )
    data: dict[str, Any] = {
        "calls": calls,
        "run_count": len(nodes.threads | repeats.runs.keys()),
        "rule": _spelled(rule, repeats),
        "loop_count": loop_count,
        "warning_count": len(loops) - loop_count,
        "loops_across_turns": sum(loop.level == LOOP for loop in across),
        "loops": loops[:limit],
        "runs": runs,
        "bad_stops": stops.found,
    }

    display = Display(args.show_secrets)
    nothing = "none in what could be read" if activity.coverage.doubts() else "none"
    verdict = f"{loop_count or nothing} (warnings: {data['warning_count'] or 'none'})"
    if cycles := {(loop.run, *sorted(loop.cycle)) for loop in of_tools if loop.cycle}:
        in_cycles = sum(bool(loop.cycle) for loop in of_tools)
        verdict += f"; {in_cycles} of these are the steps of {counted(len(cycles), 'cycle')}"
    lines = [
        f"calls: {calls:,} in {counted(data['run_count'], 'thread')}",
        f"rule: {data['rule']}",
        f"loops: {'unknown, with no arguments to compare' if is_blind and calls else verdict}",
        stops.line(display),
    ]
    if over_turns := data["loops_across_turns"]:
        command = cli.command_line(script, args, (*FLAGS, "thread_id"))
        lines.append(f"repeated across user turns, and not counted: {over_turns}; see {command} --across-turns")
    lines += [line for loop in loops[:limit] for line in _loop_lines(loop, display)]
    if len(loops) > len(loops[:limit]):
        lines.append(f"… {len(loops) - len(loops[:limit]):,} more; raise --limit")
    lines.append(f"action diversity (distinct calls / calls), {len(runs):,} of {counted(len(repeats.runs), 'thread')}:")
    lines += [f"  {run.diversity:.2f} ({run.distinct:,}/{run.calls:,})  {run.run[:200]!r}" for run in runs]
    more = "--thread-id narrows it, and --json has them all"
    return cli.show(args, activity.report(data, lines, more, is_crossed=loop_count > 0))


def _spelled(rule: Rule, repeats: Repeats) -> str:
    counts = f"more than {rule.more_than} times (a warning at {rule.warn_at})"
    allowed = [f"{tool} {count}" for tool, count in rule.allowances.items()]
    rest = f"; allowed: {listed(allowed, 150)}" if allowed else ""
    if repeats.similarity:
        window = f"{times.span(rule.seconds)} ({rule.calls} calls where there are no times)"
        return f"one tool with arguments {repeats.similarity:.0%} alike, {counts} in {window}{rest}"
    turn = "" if rule.across_turns else " of one user turn"
    return (
        f"same call and result, or same error, {counts} within {rule.calls} "
        f"calls or {times.span(rule.seconds)}{turn}{rest}"
    )


def _loop_lines(loop: Loop, display: Display) -> Iterator[str]:
    over = "at unknown times" if loop.seconds is None else f"over {times.elapsed(loop.seconds)}"
    yield (
        f"--- {loop.level}: {display.text(loop.tool, 80)} x{loop.count:,} "
        f"{over} ({loop.kind}), thread {loop.run[:200]!r} ---"
    )
    if loop.kind in (SAME_STEPS, SAME_NODES):
        label = "the same each round, with no tool call" if loop.kind == SAME_STEPS else "stopped midway; first round"
        yield f"{label}: {display.preview(loop.result, 200) if loop.result else 'nothing was written'}"
    elif loop.result_is_identical is None:
        yield "arguments and result: not kept among so many repeats; --thread-id shows them"
    else:
        variants = f" (the first of {loop.variants:,} variants)" if loop.variants > 1 else ""
        yield (
            f"arguments: {'not recorded' if loop.arguments is None else display.preview(loop.arguments, 200)}{variants}"
        )
        label = "unchanged result"
        if not loop.result_is_identical:
            label = "first result" if loop.kind == "similar arguments" else "unchanged result, but for times or ids"
        yield f"{label}: {'none recorded' if loop.result is None else display.preview(loop.result, 200)}"
    if loop.cycle:
        yield f"cycle: {listed([display.text(tool, 60) for tool in loop.cycle], 200, ' -> ')}"
    if loop.edits_between:
        yield "between them: a new edit each time"
    yield f"tokens: {'unknown' if loop.tokens is None else f'{loop.tokens:,} in the model calls that asked for it'}"
    places = " to ".join(display.text(it, 200) for it in (loop.first_where, loop.last_where) if it)
    when = f", {times.timestamp(loop.first_time)} to {times.timestamp(loop.last_time)}" if loop.first_time else ""
    yield f"where: {places}{when}"
