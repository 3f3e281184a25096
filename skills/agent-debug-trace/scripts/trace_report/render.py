"""The reports as lines."""

from collections.abc import Sequence

from _shared import times
from _shared.display import Display, output
from _shared.display.text import counted, listed, shell_word
from _shared.events.usage import Usage

from .listing import Index
from .paths import Stretch
from .reports import Call, Listed, NeverRun, Node, Run, SpanDetail, Tokens, Trace

_BAR = 20
_NAME_COLUMN = 40
_NEVER_RUN_SHOWN = 5


def run_lines(head: list[str], run: Run, nodes: Sequence[Node], display: Display, command: str) -> list[str]:
    def error_line(item: Node | Call) -> str:
        name = item.node if isinstance(item, Node) else f"{item.kind} {item.name}"
        return f"{display.text(name, 60)}: {display.text(item.cause or 'no cause is recorded', 100)}"

    items: list[Node | Call] = [call for trace in run.traces for call in trace.calls]
    for node in run.nodes:
        items += [*node.calls, *(() if node.raised_in else (node,))]
    last, errors = run.traces[-1], [item for item in items if item.outcome == "error"]
    copies = f", {counted(run.duplicate_spans, 'duplicate')} left out" if run.duplicate_spans else ""
    lines = [
        *head,
        f"instrumentation: {listed(run.instrumentation) if run.instrumentation else 'none recognised'}",
        f"--- {title(run)} ---",
        f"outcome: {run.outcome}" + (f" ({display.text(last.cause)})" if last.cause else ""),
        f"spans: {run.spans:,} in {counted(len(run.traces), 'trace')}{copies}; "
        f"mapped to no node: {len(run.unmapped):,} (--unmapped)",
        f"tokens: {_tokens(run.tokens)}",
        f"not run: {_not_run(run, display)}",
        f"evidence: {'has gaps, so a missing span proves nothing' if run.doubts else 'no gaps seen'}",
        *(f"  {display.text(doubt)}" for doubt in run.doubts),
        f"errors, caught ones too: {listed([*map(error_line, errors)], separator='; ')}",
        *_never_run(run, display),
    ]
    tail = [f"a span's input and output: {command} --span {(errors[-1].span_id or '')[:8] if errors else 'ID'}"]
    rows = _waterfall(run, nodes, display)
    if len(nodes) < len(run.nodes):
        rows.insert(0, f"nodes: {len(nodes):,} of {len(run.nodes):,} shown, as --node or --limit asks")
    kept = min(len(rows), 300)
    while not output.fits([*lines, *(shown := _ends(rows, kept)), *tail]) and kept > 2:
        kept -= 1
    return [*lines, *shown, *tail]


def title(run: Run) -> str:
    return f"thread {run.thread_id[:200]!r}" if run.thread_id else f"trace {run.traces[0].trace_id[:64]}"


def listing_lines(index: Index, runs: Sequence[Listed], display: Display, command: str) -> list[str]:
    others = f"; {counted(index.other_traces, 'other trace')} with no agent in it" if index.other_traces else ""
    lines = [f"runs: {len(index.runs):,} in {counted(index.spans, 'span')}, newest first{others}"]
    for run in runs:
        name = f"thread {run.thread_id[:200]!r}" if run.thread_id else f"trace {run.trace_id[:64]}"
        size = f"{counted(run.spans, 'span')} in {counted(run.traces, 'trace')}"
        cause = f" ({display.text(run.cause, 120)})" if run.cause else ""
        lines.append(f"  {name}  {times.timestamp(run.time)}  {size}  {run.outcome}{cause}")
    if len(runs) < len(index.runs):
        lines.append(f"  … {len(index.runs) - len(runs):,} more; raise --limit")
    if chosen := next((run for run in runs if run.outcome != "ok"), runs[0] if runs else None):
        flag = "--thread-id" if chosen.thread_id else "--trace-id"
        lines.append(f"one run: {command} {flag}={shell_word((chosen.thread_id or chosen.trace_id)[:200])}")
    return lines


def span_lines(span: SpanDetail, display: Display) -> list[str]:
    def content(value: object) -> str:
        return "not recorded, or hidden" if value is None else display.preview(value)

    lines = [
        f"--- span {span.span_id[:64]} ---",
        f"name: {display.text(span.name)} ({span.kind})",
        f"node: {display.text(span.node or 'none')}",
        f"trace: {span.trace_id[:64]} (parent span: {(span.parent_id or 'none')[:64]})",
        f"time: {times.timestamp(span.time)}, {times.elapsed(span.seconds)}",
        f"outcome: {span.outcome}" + (f" ({display.text(span.cause)})" if span.cause else ""),
        f"input: {content(span.input)}",
        f"output: {content(span.output)}",
        f"events: {len(span.events) or 'none'}",
    ]
    for event in span.events[:10]:
        attributes = dict(event["attributes"])
        stack = [line for line in str(attributes.pop("exception.stacktrace", "")).splitlines() if line.strip(" ^~")]
        lines.append(f"  {display.text(event['name'], 80)}: {display.preview(attributes)}")
        lines += [f"    | {display.text(line, 200)}" for line in stack[-7:]]
    names = listed([display.text(name, 80) for name in span.attributes])
    dropped = f"; {span.dropped_attributes:,} more were dropped" if span.dropped_attributes else ""
    return [*lines, f"attributes: {names}{dropped}", "whole values: add --json"]


def unmapped_lines(run: Run, limit: int | None, display: Display) -> list[str]:
    lines = [f"--- {title(run)} ---", f"spans that map to no node: {len(run.unmapped):,} of {run.spans:,}"]
    for span in run.unmapped[:limit]:
        during = f"  began during {display.text(span.during, 80)}" if span.during else ""
        name = display.text(span.name, 80)
        lines.append(f"  {span.span_id[:8]}  {name}  {span.outcome}  {times.elapsed(span.seconds)}{during}")
    return lines


def comparison_lines(runs: Sequence[Run], stretches: Sequence[Stretch], display: Display) -> list[str]:
    def names(nodes: Sequence[str]) -> str:
        return listed([display.text(node, 80) for node in nodes])

    lines = []
    for mark, run in zip("AB", runs, strict=True):
        lines.append(f"{mark}: {title(run)}: {run.outcome}, {counted(len(run.nodes), 'node run')}")
        lines.append(
            "  evidence: "
            f"{listed([display.text(it) for it in run.doubts], separator='; ') if run.doubts else 'no gaps seen'}"
        )
    if not all(run.nodes for run in runs):
        return [*lines, "paths: unknown, since a run has no node spans"]
    lines.append(f"paths: {'the same' if all(it.same for it in stretches) else 'different'}")
    for stretch in stretches:
        sides = [("both", stretch.first)] if stretch.same else [("only A", stretch.first), ("only B", stretch.second)]
        lines += [f"  {label}: {names(nodes)}" for label, nodes in sides if nodes]
    return lines


def _tokens(tokens: Tokens) -> str:
    if not tokens.calls:
        return "unknown (no model call has a span)"
    return (
        f"{Usage(tokens.input, tokens.cache_read, tokens.cache_write, tokens.output)}; "
        f"{counted(tokens.calls, 'model call')}, {tokens.calls_without_usage:,} with no usage, "
        f"{counted(tokens.duplicates, 'duplicate')} left out"
    )


def _not_run(run: Run, display: Display) -> str:
    if not run.not_run_known:
        has_nodes = run.nodes and run.declared_by.startswith(("no nodes", "most nodes"))
        if not has_nodes:
            return "unknown (no nodes are recorded)"
        return f"unknown ({display.text(run.declared_by)}); --compare ID shows what another run did and this did not"
    marks = listed([f"✗ {display.text(name, 80)}" for name in run.not_run])
    unproven = "; not proven, see below" if run.not_run and run.doubts else ""
    return f"{marks} (declared by {display.text(run.declared_by)}{unproven})"


def _never_run(run: Run, display: Display) -> list[str]:
    def line(call: NeverRun) -> str:
        told = (
            "no reply is recorded" if call.reply is None else f"the model was told {display.preview(call.reply, 160)}"
        )
        asked = f"asked in {display.text(call.node or 'no node', 80)} (span {call.span_id[:8]})"
        return f"  ✗ {display.text(call.tool, 80)}({display.preview(call.arguments, 100)}) {asked}; {told}"

    hidden = run.replies_not_recorded
    count = len(run.never_run) or ("unknown" if hidden == run.tokens.calls > 0 else "none")
    unseen = f" (the output of {counted(hidden, 'model call')} is not recorded)" if hidden else ""
    more = len(run.never_run) - _NEVER_RUN_SHOWN
    return [
        f"tool calls requested, with no span: {count}{unseen}",
        *map(line, run.never_run[:_NEVER_RUN_SHOWN]),
        *([f"  … {more:,} more; --json has them all"] if more > 0 else []),
    ]


def _ends(rows: list[str], kept: int) -> list[str]:
    if kept >= len(rows):
        return rows
    start = kept // 4
    gap = f"… {len(rows) - kept:,} rows; --trace-id, --node or --json shows them"
    return [*rows[:start], gap, *rows[start - kept :]]


def _waterfall(run: Run, nodes: Sequence[Node], display: Display) -> list[str]:
    is_filtered, rows = len(nodes) < len(run.nodes), []
    held: dict[str, list[Node]] = {}
    for node in nodes:
        held.setdefault(node.trace_id, []).append(node)
    for trace in run.traces:
        if trace.trace_id in held or not is_filtered:
            when = f"{times.timestamp(trace.time)}, {times.elapsed(trace.seconds)}"
            rows.append(f"trace {trace.trace_id[:64]} at {when}: {trace.outcome}")
            for node in held.get(trace.trace_id, ()):
                label = f"{'-' if node.step is None else node.step:>3} {display.text(node.node, 80)}"
                rows.append(_row(trace, label, node, _node_notes(node, display)))
                rows += [_call_row(trace, call, "      ", display) for call in node.calls]
            rows += [_call_row(trace, call, "  - ", display) for call in trace.calls if not is_filtered]
    cells = [row.partition("\t") for row in rows]  # stored text has had its own tabs escaped
    width = min(_NAME_COLUMN, max((len(label) for label, tab, _ in cells if tab), default=0))
    return [f"{label:{width}} {rest}" if tab else label for label, tab, rest in cells]


def _node_notes(node: Node, display: Display) -> list[str]:
    notes = {
        f"attempt {node.attempt}/{node.attempts}": node.attempts > 1,
        f"worker {node.worker}/{node.workers}" if node.workers > 1 else "parallel": node.parallel,
        f"resumes {(node.resumes_trace_id or '')[:8]}": node.resumes_trace_id,
        f"resumed in {(node.resumed_in_trace_id or '')[:8]}": node.resumed_in_trace_id,
        f"in {display.text(node.raised_in or '', 60)}": node.raised_in,
    }
    return [*(note for note, applies in notes.items() if applies), display.text(node.cause or "", 160)]


def _call_row(trace: Trace, call: Call, indent: str, display: Display) -> str:
    if call.kind == "model":
        given, made = ("?" if number is None else f"{number:,}" for number in (call.input_tokens, call.output_tokens))
        asks = listed([display.text(name, 40) for name in call.requests], 80)
        notes = [f"{given} in, {made} out", f"asks {asks}" if call.requests else ""]
    else:
        shown = [display.preview(it, 60) for it in (call.arguments, call.result) if it is not None]
        notes = [" -> ".join(shown)] if call.kind == "tool" else []
    label = f"{indent}{call.kind} {display.text(call.name or 'unknown', 60).removeprefix('handoff ')}"
    return _row(trace, label, call, [*notes, display.text(call.cause or "", 160)])


def _row(trace: Trace, label: str, item: Node | Call, notes: list[str]) -> str:
    scale = _BAR / (trace.seconds or 1)
    left = min(_BAR - 1, int(item.offset * scale))
    bar = "?" if item.seconds is None else "█" * max(1, min(_BAR - left, round(item.seconds * scale)))
    timing = f"{times.elapsed(item.seconds):>7} |{' ' * left + bar:{_BAR}}| {(item.span_id or 'no span')[:8]:8}"
    return f"{label}\t{timing} {'; '.join(filter(None, (item.outcome, *notes)))}"
