"""A run's traces, nodes and calls as rows, each with a bar for its place in its trace."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from _shared import times
from _shared.display.report import Rows
from _shared.display.wording import Joined, Line, Listed, Text, Verbatim

from .reports import Call, Node, Run, Trace

_BAR = 20
_NAME_COLUMN = 40
_END_TO_START = 3  # where not all rows fit, so many of the last stay for each of the first


def waterfall(run: Run, shown: Sequence[Node]) -> Rows:
    is_filtered = len(shown) < len(run.nodes)
    nodes: dict[str, list[Node]] = defaultdict(list)
    for node in shown:
        nodes[node.trace_id].append(node)
    traces = [trace for trace in run.traces if trace.trace_id in nodes or not is_filtered]
    items = [list(_items(nodes[trace.trace_id], () if is_filtered else trace.calls)) for trace in traces]
    longest = max((len(prefix + _name_of(item)) for own in items for prefix, item in own), default=0)
    rows: list[Line] = []
    for trace, own in zip(traces, items, strict=True):
        when = f"{times.timestamp(trace.time)}, {times.elapsed(trace.seconds)}"
        rows.append(Text("trace {} at {}: {}", Verbatim(trace.trace_id[:64]), when, trace.outcome))
        rows += [_row(trace, item, prefix, min(_NAME_COLUMN, longest)) for prefix, item in own]
    ranks = [min(_END_TO_START * place, len(rows) - 1 - place) for place in range(len(rows))]
    return Rows(rows, ranks=ranks, noun="rows (--trace-id and --node narrow them)")


def _row(trace: Trace, item: Node | Call, prefix: str, width: int) -> Line:
    name = _name_of(item)
    label = Text("{}{:.80}{}", Verbatim(prefix), name, Verbatim(" " * (width - len(prefix + name))))
    notes = _node_notes(item) if isinstance(item, Node) else _call_notes(item)
    about = Joined(item.outcome, *notes, Text("{:.160}", item.cause) if item.cause else None, separator="; ")
    timing = f"{times.elapsed(item.seconds):>7} |{_bar(trace, item):{_BAR}}| {(item.span_id or 'no span')[:8]:8}"
    return Joined(label, Verbatim(timing), about, separator=" ")


def _bar(trace: Trace, item: Node | Call) -> str:
    scale = _BAR / (trace.seconds or 1)
    left = min(_BAR - 1, int(item.offset * scale))
    bar = "?" if item.seconds is None else "█" * max(1, min(_BAR - left, round(item.seconds * scale)))
    return " " * left + bar


def _items(nodes: Sequence[Node], outside: Sequence[Call]) -> Iterator[tuple[str, Node | Call]]:
    """Each with what stands before its name."""
    for node in nodes:
        yield f"{'-' if node.step is None else node.step:>3} ", node
        for call in node.calls:
            yield f"      {call.kind} ", call
    for call in outside:
        yield f"  - {call.kind} ", call


def _name_of(item: Node | Call) -> str:
    return item.node if isinstance(item, Node) else (item.name or "unknown").removeprefix("handoff ")


def _node_notes(node: Node) -> Iterator[Line]:
    if node.attempts > 1:
        yield f"attempt {node.attempt}/{node.attempts}"
    if node.parallel:
        yield f"worker {node.worker}/{node.workers}" if node.workers > 1 else "parallel"
    if node.resumes_trace_id:
        yield Verbatim(f"resumes {node.resumes_trace_id[:8]}")
    if node.resumed_in_trace_id:
        yield Verbatim(f"resumed in {node.resumed_in_trace_id[:8]}")
    if node.raised_in:
        yield Text("in {:.60}", node.raised_in)


def _call_notes(call: Call) -> Iterator[Line]:
    if call.kind == "model":
        given, made = ("?" if number is None else f"{number:,}" for number in (call.input_tokens, call.output_tokens))
        yield f"{given} in, {made} out"
        if call.requests:
            yield Text("asks {}", Listed((Text("{:.40}", name) for name in call.requests), 80))
    elif call.kind == "tool":
        values = [Text("{!r:.60}", value) for value in (call.arguments, call.result) if value is not None]
        if values:
            yield Joined(*values, separator=" -> ")
