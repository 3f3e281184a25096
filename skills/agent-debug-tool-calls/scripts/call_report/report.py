"""The calls as a report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from _shared.activity.sources import Activity
from _shared.analysis.bad_stops import bad_stops_field
from _shared.analysis.excerpts import CallShown
from _shared.display.report import Field, Part, Report, Rows, Section
from _shared.display.text import counted
from _shared.display.wording import Id, Joined, Line, Listed, Text
from _shared.errors import Unreadable
from _shared.events.forms import set_against
from _shared.events.records import OK, OUTCOMES

from .catalogue import Catalogue
from .collect import Calls, Ending, Summary, ToolForms
from .names import Unknown

_UNPROVEN = "a name that never worked may not exist"
_NO_LIST = "none, so only the runtimes' own replies show an unknown name (--tools, --mcp or --graph gives one)"
_ROWS = 4  # of each kind of finding
_ENDINGS = 3
_TOOLS = 12


def report_of(calls: Calls, activity: Activity) -> Report:
    summary = calls.summary()
    origin = activity.about()
    if calls.form.check and not summary.all_calls:
        raise Unreadable(f"nothing to check: {origin['source']} has no tool calls", "check the source and --since")
    is_crossed = bool(summary.unknown or summary.invalid or summary.unanswered_count)
    unknown = f"with no tool list, {_UNPROVEN}; --tools gives one" if summary.unproven else activity.doubt()
    return Report(summary, _parts(calls, summary), origin, check_code=int(is_crossed), unknown=unknown)


def _parts(calls: Calls, summary: Summary) -> Iterator[Part]:
    most = calls.form.limit or _ROWS
    of_all = f", chosen among {summary.all_calls:,}" if summary.all_calls != summary.calls else ""
    yield Field("calls", f"{summary.calls:,} ({_tally(summary.outcomes)}){of_all}")
    yield Field("by tool", Listed((Text("{:.60} ({})", row["tool"], _tally(row)) for row in summary.tools), 900, "; "))
    yield bad_stops_field(calls.of_all)
    yield Field("tool list", "; ".join(summary.tool_list) or _NO_LIST)
    yield from _names(summary, most)
    yield from _misfits(summary, calls.catalogue, most)
    yield Field("never answered", summary.unanswered_count)
    yield _rows([Text("  {}", _call(call)) for call in summary.unanswered[-most:]], summary.unanswered_count)
    if again := [Text("{:.60} x{:,}", row["tool"], row["calls"]) for row in summary.may_have_run_again]:
        yield Field("may have run again, as their step was resumed or retried", Listed(again))
    yield Field("threads that ended with a failed call", summary.runs_with_failures)
    endings = [Section(None, list(_ending(ending))) for ending in summary.endings[: calls.form.limit or _ENDINGS]]
    yield _rows(endings, summary.runs_with_failures)
    if summary.forms:
        yield "forms of results:"
        yield _rows([_forms(tool) for tool in summary.forms[: calls.form.limit or _TOOLS]], len(summary.forms))
    yield Field("listed", f"the last {len(summary.listed):,} of {counted(summary.calls, 'call')}")
    listed = [Joined("  ", Text("{} ", call.time) if call.time else None, _answered(call)) for call in summary.listed]
    yield Rows(listed, ranks=range(len(listed) - 1, -1, -1), noun="earlier")


def _rows(rows: Sequence[Part], total: int) -> Rows:
    return Rows(rows, total, gap=lambda places, way_to_more: Text("  … {:,} more; {}", len(places), way_to_more))


def _tally(counts: Mapping[str, Any]) -> str:
    return ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in OUTCOMES if counts[outcome]) or "none"


def _forms(tool: ToolForms) -> Line:
    commonest = tool.forms[0].form
    forms = [
        Joined(
            Text("{:,} x {:.100}", form.count, set_against(form.form, commonest) if place else commonest),
            None if form.outcome == OK else f" ({form.outcome})",
        )
        for place, form in enumerate(tool.forms)
    ]
    others = tool.form_count - len(forms)
    return Text("  {:.60}: {}", tool.tool, Joined(*forms, f"… {others:,} more" if others else None, separator="; "))


def _names(summary: Summary, most: int) -> Iterator[Part]:
    if summary.unlisted:
        yield Field(
            "called, but not in that list, so not checked (--graph or --tools names more)", _tools(summary.unlisted)
        )
    # A name whose every call worked is likelier missing from the list than invented.
    worked = [name for name in summary.unknown if name.succeeded == name.count]
    invented = [name for name in summary.unknown if name.succeeded < name.count]
    yield Field("names that do not exist", len(invented) or ("unknown" if summary.unproven else None))
    if summary.unproven:
        yield Text("  ? {}: {}", _tools(summary.unproven), _UNPROVEN)
    yield _rows([_invented(name) for name in invented[:most]], len(invented))
    if worked:
        yield Field("not in the list, but gave no error, so the list may be incomplete", len(worked))
        yield _rows(
            [Text("  x{:,}, first {}", name.count, _answered(name.example)) for name in worked[:most]], len(worked)
        )


def _tools(names: Sequence[str]) -> Line:
    return Listed((Text("{:.60}", name) for name in names), 200)


def _invented(name: Unknown) -> Line:
    nearest = "a shell command" if name.kind == "command" else Text("nearest: {:.60}", name.nearest)
    remarks = Joined(
        Text("{} (in {:.60})", nearest, name.server) if name.server else nearest,
        f"the runtime refused {name.refused:,}" if name.refused else "not in the list",
        f"{name.succeeded:,} gave no error, so the list may be incomplete" if name.succeeded else None,
        separator="; ",
    )
    return Text("  ✗ {:.60} x{:,}: {}; first at {}", name.tool, name.count, remarks, _place(name.example))


def _misfits(summary: Summary, catalogue: Catalogue, most: int) -> Iterator[Part]:
    called = filter(None, (catalogue.find(row["tool"]) for row in summary.tools))
    if summary.schemas_not_checked:
        verdict: Line = Text(
            "{} (not checked: {})", len(summary.invalid) or "unknown", Listed(summary.schemas_not_checked)
        )
    elif summary.invalid or any(tool.schema for tool in called):
        verdict = f"{len(summary.invalid) or 'none'}"
    else:
        verdict = "unknown, with no schemas"
    yield Field("arguments that do not fit", verdict)
    rows = [
        Text(
            "  ✗ {:.60} x{:,}: {:.80} {:.160}; first {}",
            misfit.tool,
            misfit.count,
            misfit.field,
            misfit.problem,
            _call(misfit.example),
        )
        for misfit in summary.invalid[:most]
    ]
    yield _rows(rows, len(summary.invalid))


def _ending(ending: Ending) -> Iterator[Line]:
    turn = ending.failures[-1].call.turn
    failures = counted(ending.failure_count, "failure")
    yield Text("  {}: {}; turn {}'s final message: {}", Id(ending.run), failures, turn, _said(ending.final_message))
    latest_first = reversed(ending.failures)
    for failure in sorted(latest_first, key=lambda failure: failure.later_success_with_other_arguments)[:2]:
        later = "; the tool later worked with other arguments" if failure.later_success_with_other_arguments else ""
        yield Text("    {}{}", _answered(failure.call, Text("{:.150}", failure.call.where)), later)
        if failure.call.turn != turn:
            yield Text("      the reply of its turn {}: {}", failure.call.turn, _said(failure.reply))


def _said(reply: str | None) -> Line:
    return "none recorded" if reply is None else Text("{!r:.240}", reply)


def _answered(call: CallShown, place: Line | None = None) -> Line:
    return _call(call, None if call.result is None else Text(" {!r:.100}", call.result), place)


def _call(call: CallShown, result: Line | None = None, place: Line | None = None) -> Line:
    arguments = "?" if call.arguments is None else Text("{!r:.80}", call.arguments)
    return Joined(
        Text("{:.60}({}) -> {}", call.tool, arguments, call.outcome),
        f" (exit {call.exit_code})" if call.exit_code else None,
        result,
        Text(" at {}", place or _place(call)),
        f" [{'; '.join(call.notes)}]" if call.notes else None,
    )


def _place(call: CallShown) -> Line:
    is_thread_named = call.run.partition("/")[0] in call.where
    return Joined(None if is_thread_named else Id(call.run), Text("{:.150}", call.where), separator=" ")
