"""From the flags to a printed report."""

import argparse
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from _shared import cli, times
from _shared.activity.sources import Activity
from _shared.analysis.excerpts import CallShown, excerpt, shown
from _shared.analysis.old_bad_stops import BadStops
from _shared.display import Display, output
from _shared.display.text import counted, listed
from _shared.errors import Unreadable
from _shared.events.records import ERROR, OUTCOMES, Event
from _shared.settings import Backend

from .catalogue import find_catalogue
from .findings import Ending, Findings, Unknown, Wanted

_UNPROVEN = "a name that never worked may not exist"
_SHOWN = 4  # of each kind of finding, in text


def print_calls(backend: Backend, args: argparse.Namespace) -> int:
    activity, stops = Activity(backend, args), BadStops()
    events = activity.events()  # finds the files before the graph's import changes the folder
    limit = args.limit or (None if args.raw_json else 100 if args.json else 10)
    catalogue = find_catalogue(backend, args)
    wanted = Wanted(args.tool, ERROR if args.failed or args.non_zero else args.outcome, args.non_zero)
    findings = Findings(catalogue, wanted, limit)
    with output.progress("reading calls", activity.coverage.progress):
        findings.read(stops.watch(events), lambda: activity.coverage.is_unordered)
    tools: dict[str, dict[str, Any]] = {}
    for (tool, outcome), count in findings.counts.items():
        row = tools.setdefault(tool, {"tool": tool, "calls": 0, **dict.fromkeys(OUTCOMES, 0)})
        row[outcome] = count
        row["calls"] += count
    outcomes = {outcome: sum(row[outcome] for row in tools.values()) for outcome in OUTCOMES}
    if args.check and not findings.all_calls:
        raise Unreadable(
            f"nothing to check: {activity.about()['source']} has no tool calls", "check the source and --since"
        )
    unknown, unlisted = findings.unknown()
    failed_runs, endings = findings.endings(limit)
    whole: Callable[[Event], Event] = (lambda call: call) if args.raw_json else excerpt
    data = {
        "calls": sum(outcomes.values()),
        "all_calls": findings.all_calls,
        "outcomes": outcomes,
        "tool_list": catalogue.origins,
        "tools": sorted(tools.values(), key=lambda row: -row["calls"]),
        "unknown": unknown,
        "unlisted": unlisted,
        "unproven": findings.unproven(),
        "invalid": sorted(findings.misfits.values(), key=lambda misfit: -misfit.count),
        "schemas_not_checked": [f"{tool}: {why}" for tool, why in findings.schemas.unchecked.items()],
        "unanswered": [shown(whole(call)) for call in findings.unanswered],
        "unanswered_count": findings.unanswered_count,
        "may_have_run_again": [{"tool": tool, "calls": count} for tool, count in findings.run_again.most_common()],
        "bad_stops": stops.found,
        "runs_with_failures": failed_runs,
        "endings": endings,
        "matching": sum(outcomes.values()),
        "listed": [shown(whole(call)) for call in findings.listed],
    }
    has_schemas = any(tool.schema and tool.name not in unlisted for tool in map(catalogue.find, tools) if tool)
    display = Display(args.show_secrets)
    lines = list(_lines(data, has_schemas, args.limit or _SHOWN, display))
    lines.insert(2, stops.line(display))
    is_crossed = bool(unknown or findings.misfits or findings.unanswered_count)
    report = activity.report(
        data, lines, "--thread-id and --tool narrow it; --json has them all", is_crossed=is_crossed
    )
    if data["unproven"] and not is_crossed:
        report = dataclasses.replace(report, unknown=f"with no tool list, {_UNPROVEN}; --tools gives one")
    return cli.show(args, report)


def _lines(data: dict[str, Any], has_schemas: bool, most: int, display: Display) -> Iterator[str]:
    def tally(counts: dict[str, Any]) -> str:
        return ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in OUTCOMES if counts[outcome]) or "none"

    def rest(total: int, items: Sequence[Any]) -> list[str]:
        return [f"  … {total - len(items):,} more; raise --limit"] if total > len(items) else []

    of_all = f", chosen among {data['all_calls']:,}" if data["all_calls"] != data["calls"] else ""
    yield f"calls: {data['calls']:,} ({tally(data['outcomes'])}){of_all}"
    tools = [f"{display.text(row['tool'], 60)} ({tally(row)})" for row in data["tools"]]
    yield f"by tool: {listed(tools, 900, '; ')}"
    no_list = "none, so only the runtimes' own replies show an unknown name (--tools, --mcp or --graph gives one)"
    yield f"tool list: {display.text('; '.join(data['tool_list'])) or no_list}"
    if data["unlisted"]:
        names = listed([display.text(name, 60) for name in data["unlisted"]], 200)
        yield f"called, but not in that list, so not checked (--graph or --tools names more): {names}"
    # A name whose every call worked is likelier missing from the list than invented.
    worked = [it for it in data["unknown"] if it.succeeded == it.count]
    invented = [it for it in data["unknown"] if it.succeeded < it.count]
    yield f"names that do not exist: {len(invented) or ('unknown' if data['unproven'] else 'none')}"
    if data["unproven"]:
        yield f"  ? {listed([display.text(name, 60) for name in data['unproven']], 200)}: {_UNPROVEN}"
    yield from (_unknown_line(it, display) for it in invented[:most])
    yield from rest(len(invented), invented[:most])
    if worked:
        yield f"not in the list, but gave no error, so the list may be incomplete: {len(worked)}"
        yield from (f"  x{it.count:,}, first {_call(it.example, display, with_result=True)}" for it in worked[:most])
        yield from rest(len(worked), worked[:most])
    unchecked = (
        f" (not checked: {display.text(listed(data['schemas_not_checked']))})" if data["schemas_not_checked"] else ""
    )
    verdict = len(data["invalid"]) or (
        "unknown" if unchecked else "none" if has_schemas else "unknown, with no schemas"
    )
    yield f"arguments that do not fit: {verdict}{unchecked}"
    for it in data["invalid"][:most]:
        problem = f"{display.text(it.field, 80)} {display.text(it.problem, 160)}"
        yield f"  ✗ {display.text(it.tool, 60)} x{it.count:,}: {problem}; first {_call(it.example, display)}"
    yield from rest(len(data["invalid"]), data["invalid"][:most])
    yield f"never answered: {data['unanswered_count'] or 'none'}"
    yield from (f"  {_call(call, display)}" for call in data["unanswered"][-most:])
    yield from rest(data["unanswered_count"], data["unanswered"][-most:])
    if again := [f"{display.text(row['tool'], 60)} x{row['calls']:,}" for row in data["may_have_run_again"]]:
        yield f"may have run again, as their step was resumed or retried: {listed(again)}"
    yield f"threads that ended with a failed call: {data['runs_with_failures'] or 'none'}"
    endings = data["endings"][: most - (most == _SHOWN)]
    yield from (line for ending in endings for line in _ending_lines(ending, display))
    yield from rest(data["runs_with_failures"], endings)
    yield f"listed: the last {len(data['listed']):,} of {counted(data['matching'], 'call')}"
    for call in data["listed"]:
        yield f"  {times.timestamp(call.time) + ' ' if call.time else ''}{_call(call, display, with_result=True)}"


def _unknown_line(it: Unknown, display: Display) -> str:
    near = "a shell command" if it.kind == "command" else f"nearest: {display.text(it.nearest or 'none', 60)}"
    notes = [near + (f" (in {display.text(it.server, 60)})" if it.server else "")]
    notes.append(f"the runtime refused {it.refused:,}" if it.refused else "not in the list")
    notes += [f"{it.succeeded:,} gave no error, so the list may be incomplete"] if it.succeeded else []
    return f"  ✗ {display.text(it.tool, 60)} x{it.count:,}: {'; '.join(notes)}; first at {_place(it.example, display)}"


def _ending_lines(ending: Ending, display: Display) -> Iterator[str]:
    said = "none recorded" if ending.final_message is None else display.preview(ending.final_message, 240)
    turn = ending.failures[-1].call.turn
    yield f"  {ending.run[:200]!r}: {counted(ending.failure_count, 'failure')}; turn {turn}'s final message: {said}"
    for failure in sorted(ending.failures, key=lambda it: not it.later_success_with_other_arguments)[::-1][:2]:
        later = "; the tool later worked with other arguments" if failure.later_success_with_other_arguments else ""
        yield f"    {_call(failure.call, display, with_result=True, with_run=False)}{later}"
        if failure.call.turn != turn:
            reply = "none recorded" if failure.reply is None else display.preview(failure.reply, 160)
            yield f"      the reply of its turn {failure.call.turn}: {reply}"


def _call(call: CallShown, display: Display, *, with_result: bool = False, with_run: bool = True) -> str:
    arguments = "?" if call.arguments is None else display.preview(call.arguments, 80)
    outcome = call.outcome + (f" (exit {call.exit_code})" if call.exit_code else "")
    result = f" {display.preview(call.result, 100)}" if with_result and call.result is not None else ""
    place = _place(call, display) if with_run else display.text(call.where, 150)
    notes = f" [{'; '.join(call.notes)}]" if call.notes else ""
    return f"{display.text(call.tool, 60)}({arguments}) -> {outcome}{result} at {place}{notes}"


def _place(call: CallShown, display: Display) -> str:
    where = display.text(call.where, 150)
    return where if call.run.partition("/")[0] in call.where else f"{call.run[:80]!r} {where}"
