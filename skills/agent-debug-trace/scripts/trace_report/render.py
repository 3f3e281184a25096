"""The text of each view."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from _shared import times
from _shared.display.report import Field, Part, Rows, Section
from _shared.display.text import counted, shell_word
from _shared.display.wording import Id, Joined, Line, Listed, Text, Verbatim
from _shared.events.usage import Usage

from .reports import Call, Comparison, ListedRun, Listing, NeverRun, Node, Run, SpanDetail, Tokens
from .waterfall import waterfall

_FRAMES_SHOWN = 7


def run_parts(run: Run, shown: Sequence[Node], command: str) -> Iterator[Part]:
    """`shown` are those of its nodes that the flags ask for."""
    errors = [item for item in _nodes_and_calls(run) if item.outcome == "error"]
    refused = [Text("tool {:.60}: it never ran", call.tool) for call in run.never_run if call.outcome == "error"]
    copies = f", {counted(run.duplicate_spans, 'duplicate')} left out" if run.duplicate_spans else ""
    spans = f"{run.spans:,} in {counted(len(run.traces), 'trace')}{copies}"
    yield Field("instrumentation", Listed(run.instrumentation) if run.instrumentation else "none recognised")
    yield Section(_title(run.thread_id, run.traces[0].trace_id), ())
    yield Field("outcome", _with_cause(run.outcome, run.cause))
    yield Field("spans", f"{spans}; mapped to no node: {len(run.unmapped):,} (--unmapped)")
    yield Field("tokens", _tokens(run.tokens))
    if run.tool_calls.total:
        yield Field("tools", f"{counted(run.tool_calls.total, 'call')}, {run.tool_calls.failed:,} failed")
    yield Field("not run", _not_run(run))
    yield Field("evidence", "has gaps, so a missing span proves nothing" if run.doubts else "no gaps seen")
    yield from (Text("  {}", doubt) for doubt in run.doubts)
    yield Field("errors, caught ones too", Listed([*map(_error, errors), *refused], separator="; "))
    yield from _never_run(run)
    if len(shown) < len(run.nodes):
        yield Field("nodes", f"{len(shown):,} of {len(run.nodes):,} shown, as --node or --limit asks")
    yield waterfall(run, shown)
    span_id = (errors[-1].span_id or "")[:8] if errors else "ID"
    yield Field("a span's input and output", Verbatim(f"{command} --span {shell_word(span_id)}"))


def listing_parts(listing: Listing, command: str) -> Iterator[Part]:
    others = f"; {counted(listing.other_traces, 'other trace')} with no agent in it" if listing.other_traces else ""
    yield Field("runs", f"{listing.total:,} in {counted(listing.spans, 'span')}, newest first{others}")
    yield Rows([_listed_run(run) for run in listing.runs], listing.total)
    if listing.runs:
        chosen = next((run for run in listing.runs if run.outcome != "ok"), listing.runs[0])
        flag = "--thread-id" if chosen.thread_id else "--trace-id"
        yield Field("one run", Verbatim(f"{command} {flag}={shell_word((chosen.thread_id or chosen.trace_id)[:200])}"))


def span_parts(span: SpanDetail) -> Iterator[Part]:
    yield Section(Text("span {}", _id(span.span_id)), ())
    yield Field("name", Text("{} ({})", span.name, span.kind))
    yield Field("node", span.node)
    yield Field("trace", Text("{} (parent span: {})", _id(span.trace_id), _id(span.parent_id or "none")))
    yield Field("time", f"{times.timestamp(span.time)}, {times.elapsed(span.seconds)}")
    yield Field("outcome", _with_cause(span.outcome, span.cause))
    yield Field("input", _content(span.input))
    yield Field("output", _content(span.output))
    yield Field("events", len(span.events))
    yield Rows([_event(event) for event in span.events])
    dropped = f"; {span.dropped_attributes:,} more were dropped" if span.dropped_attributes else None
    yield Field("attributes", Joined(_names(list(span.attributes)), dropped))
    yield "whole values: add --json"


def unmapped_parts(run: Run, limit: int | None) -> Iterator[Part]:
    yield Section(_title(run.thread_id, run.traces[0].trace_id), ())
    yield Field("spans that map to no node", f"{len(run.unmapped):,} of {run.spans:,}")
    rows = []
    for span in run.unmapped[:limit]:
        elapsed = times.elapsed(span.seconds)
        row = Text("  {}  {:.80}  {}  {}", Verbatim(span.span_id[:8]), span.name, span.outcome, elapsed)
        rows.append(Joined(row, Text("  began during {:.80}", span.during) if span.during else None))
    yield Rows(rows, len(run.unmapped))


def comparison_parts(comparison: Comparison, pipeline_command: str) -> Iterator[Part]:
    for mark, side in zip("AB", comparison.runs, strict=True):
        title = _title(side.thread_id, side.trace_id)
        yield Field(mark, Text("{}: {}, {}", title, side.outcome, counted(len(side.path), "node run")))
        yield Field("  evidence", Listed(side.doubts, separator="; ") if side.doubts else "no gaps seen")
    if comparison.same is None:
        yield Field("paths", "unknown, since a run has no node spans")
        return
    yield Field("paths", "the same" if comparison.same else "different")
    rows = []
    for stretch in comparison.stretches:
        sides = {"both": stretch.first} if stretch.same else {"only A": stretch.first, "only B": stretch.second}
        rows += [Field(f"  {label}", _names(nodes)) for label, nodes in sides.items() if nodes]
    yield Rows(rows)
    thread_id = comparison.runs[1].thread_id
    if thread_id and comparison.last_common_node:
        words = [f"--thread-id={thread_id[:200]}", f"--route={comparison.last_common_node[:200]}"]
        command = Verbatim(" ".join([pipeline_command, *map(shell_word, words)]))
        yield Field("B's router where they part, and the state that it read (needs the graph)", command)


def _title(thread_id: str | None, trace_id: str) -> Line:
    return Text("thread {}", Id(thread_id)) if thread_id else Text("trace {}", _id(trace_id))


def _id(text: str) -> Line:
    return Verbatim(text[:64])


def _names(names: Sequence[str]) -> Line:
    return Listed(Text("{:.80}", name) for name in names)


def _with_cause(outcome: str, cause: str | None) -> Line:
    return Text("{} ({:.400})", outcome, cause) if cause else outcome


def _content(value: Any) -> Line:
    return "not recorded, or hidden" if value is None else Text("{!r}", value)


def _event(event: Mapping[str, Any]) -> Section:
    attributes = dict(event["attributes"])
    stack = [line for line in str(attributes.pop("exception.stacktrace", "")).splitlines() if line.strip(" ^~")]
    frames = [Text("    | {:.200}", line) for line in stack[-_FRAMES_SHOWN:]]
    return Section(None, [Text("  {:.80}: {!r}", event["name"], attributes), *frames])


def _listed_run(run: ListedRun) -> Line:
    size = f"{counted(run.spans, 'span')} in {counted(run.traces, 'trace')}"
    row = Text("  {}  {}  {}  {}", _title(run.thread_id, run.trace_id), times.timestamp(run.time), size, run.outcome)
    return Joined(row, Text(" ({:.120})", run.cause) if run.cause else None)


def _nodes_and_calls(run: Run) -> Iterator[Node | Call]:
    """Without a node whose error is that of a span inside it."""
    for trace in run.traces:
        yield from trace.calls
    for node in run.nodes:
        yield from node.calls
        if not node.raised_in:
            yield node


def _error(item: Node | Call) -> Line:
    name = item.node if isinstance(item, Node) else f"{item.kind} {item.name}"
    return Text("{:.60}: {:.100}", name, item.cause or "no cause is recorded")


def _tokens(tokens: Tokens) -> Line:
    if not tokens.calls:
        return "unknown (no model call has a span)"
    return (
        f"{Usage(tokens.input, tokens.cache_read, tokens.cache_write, tokens.output)}; "
        f"{counted(tokens.calls, 'model call')}, {tokens.calls_without_usage:,} with no usage, "
        f"{counted(tokens.duplicates, 'duplicate')} left out"
    )


def _not_run(run: Run) -> Line:
    if run.not_run_known:
        marks = Listed(Text("✗ {:.80}", name) for name in run.not_run)
        unproven = "; not proven, see below" if run.not_run and run.doubts else ""
        return Text("{} (declared by {}{})", marks, run.declared_by, unproven)
    if run.nodes and not run.has_declared_nodes:
        return Text("unknown ({}); --compare ID shows what another run did and this did not", run.declared_by)
    return "unknown (no nodes are recorded)"


def _never_run(run: Run) -> Iterator[Part]:
    hidden = run.replies_not_recorded
    count = "unknown" if hidden == run.tokens.calls > 0 else "none"
    if run.never_run:
        count = str(len(run.never_run))
    unseen = f" (the output of {counted(hidden, 'model call')} is not recorded)" if hidden else ""
    yield Field("tool calls requested, with no span", count + unseen)
    yield Rows([_never_run_row(call) for call in run.never_run])


def _never_run_row(call: NeverRun) -> Line:
    told = "no reply is recorded" if call.reply is None else Text("the model was told {!r:.160}", call.reply)
    asked = Text("asked in {:.80} (span {})", call.node or "no node", Verbatim(call.span_id[:8]))
    return Text("  ✗ {:.80}({!r:.100}) {}; {}", call.tool, call.arguments, asked, told)
