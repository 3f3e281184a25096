"""One run's spans as a report."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from _shared.events import usage
from _shared.spans import contents, conventions
from _shared.spans.calls import ModelSpan, ToolSpan, is_structured_output, model_calls, tool_calls
from _shared.spans.conventions import Ending, Kind, Outcome
from _shared.spans.nodes import NodeRun, Nodes, graph_call
from _shared.spans.records import Span, moment

from .absences import Declared, doubts_about, not_run
from .reports import Call, NeverRun, Node, Run, SpanDetail, Tokens, Trace, Unmapped


def describe_run(nodes: Nodes, thread_id: str | None, declared: Declared, skipped: Sequence[str]) -> Run:
    forest = nodes.forest
    by_trace = _grouped((span.trace_id, span) for span in forest.spans)
    starts = {key: min((it.start for it in spans if it.start), default=0) for key, spans in by_trace.items()}
    models, duplicates = model_calls(forest)
    tools = tool_calls(forest, models)
    calls = [(it.span, _model_call(nodes, it, starts)) for it in models]
    calls += [(it.span, _tool_call(nodes, it, it.span, starts)) for it in tools if it.span]
    calls.sort(key=lambda pair: pair[0].start)
    under = _grouped((nodes.owner[span] or span.trace_id, call) for span, call in calls)
    runs = sorted((run for run in nodes.in_order() if run.path[-1] != "__start__"), key=lambda it: starts[it.trace_id])
    runs_of = _grouped((run.trace_id, run) for run in runs)
    copies = {span for call in models for span in call.copies}
    lost = set(forest.orphans)
    traces = []
    for trace_id in sorted(by_trace, key=starts.__getitem__):
        if not copies.issuperset(spans := by_trace[trace_id]):
            ending = _trace_ending(nodes, spans, runs_of.get(trace_id, []), lost)
            seconds = (max(max(it.end or 0, it.start) for it in spans) - starts[trace_id]) / 1e9
            time = moment(starts[trace_id])
            traces.append(Trace(trace_id, time, seconds, ending.outcome, ending.cause, under.get(trace_id, ())))
    # A trace in which nothing ran, such as that of `update_state`, does not mend a failure.
    decisive = [it for it in traces if it.trace_id in runs_of or it.calls or it.outcome is not Outcome.OK]
    absent = not_run(declared, nodes)
    return Run(
        thread_id,
        sorted({name for span in forest.spans if (name := conventions.emitter_of(span))}),
        len(forest.spans),
        forest.duplicates,
        (decisive or traces)[-1].outcome,
        traces,
        list(_nodes(runs, under, starts)),
        declared.origin,
        absent or [],
        absent is not None,
        doubts_about(nodes, declared, starts, skipped),
        [_never_run(nodes, call) for call in tools if call.span is None and not is_structured_output(call)],
        sum(call.requests is None for call in models),
        Tokens(*usage.total(it.usage for it in models), len(models), sum(not it.usage for it in models), duplicates),
        list(_unmapped(nodes)),
    )


def describe_span(nodes: Nodes, span: Span) -> SpanDetail:
    owner, ending, kind = nodes.owner[span], nodes.forest.endings[span], conventions.kind_of(span)
    is_tool = kind is Kind.TOOL
    return SpanDetail(
        *(span.span_id, span.trace_id, span.parent_id, span.name),
        "node" if owner and owner.span is span else kind,
        owner.name if owner else None,
        moment(span.start),
        span.seconds,
        ending.outcome,
        ending.cause,
        contents.arguments_of(span) if is_tool else contents.input_of(span),
        contents.result_of(span).content if is_tool else contents.output_of(span),
        [{"name": it.name, "time": moment(it.time), "attributes": it.attributes} for it in span.events],
        span.attributes,
        span.dropped,
    )


def _grouped(pairs: Iterator[tuple[Any, Any]]) -> dict[Any, list[Any]]:
    groups: dict[Any, list[Any]] = {}
    for key, item in pairs:
        groups.setdefault(key, []).append(item)
    return groups


def _nodes(runs: Sequence[NodeRun], under: dict[Any, list[Call]], starts: dict[str, int]) -> Iterator[Node]:
    attempts = _grouped(((run.trace_id, run.namespace or run), run) for run in runs)
    tasks = [group[0] for group in attempts.values() if group[0].namespace and group[0].step is not None]
    in_step = Counter((graph_call(run), run.step) for run in tasks)
    workers = _grouped(((graph_call(run), run.step, run.name), run.namespace) for run in tasks)
    number = {(key, it): place for key, group in workers.items() for place, it in enumerate(group, 1)}
    resumed = dict(_resumptions(runs))
    resumes = {later: paused for paused, later in resumed.items()}
    for run in runs:
        tries, key = attempts[run.trace_id, run.namespace or run], (graph_call(run), run.step, run.name)
        yield Node(
            *(run.name, run.step, run.ending.outcome),
            None if run.ending.outcome is Outcome.OK else run.ending.cause,
            run.raised_in.name if run.raised_in and run.raised_in is not run.span else None,
            run.trace_id,
            run.span.span_id if run.span else None,
            max(0, run.start - starts[run.trace_id]) / 1e9,
            run.span.seconds if run.span else None,
            *(tries.index(run) + 1, len(tries)),
            *(number.get((key, run.namespace), 1), len(workers.get(key, [run]))),
            in_step[key[:2]] > 1,
            resumed[run].trace_id if run in resumed else None,
            resumes[run].trace_id if run in resumes else None,
            under.get(run, ()),
        )


def _resumptions(runs: Sequence[NodeRun]) -> Iterator[tuple[NodeRun, NodeRun]]:
    """No link joins a pause to its resume, but the task keeps its namespace, and an agent its name."""
    for group in _grouped((run.namespace or run.name, run) for run in runs).values():
        for paused, later in itertools.pairwise(group):
            is_paused = paused.ending.outcome is Outcome.INTERRUPTED
            if is_paused or (paused.namespace and paused.trace_id != later.trace_id and paused.ending.outcome != "ok"):
                yield paused, later


def _trace_ending(nodes: Nodes, spans: Sequence[Span], runs: Sequence[NodeRun], lost: set[Span]) -> Ending:
    forest = nodes.forest
    tops = [span for span in spans if forest.parent[span] is None]
    outer = [run for run in runs if run.parent is None]
    if all(span in lost for span in tops) and any(
        conventions.namespace_of(span) or conventions.kind_of(span) is not Kind.OTHER for span in tops
    ):
        return Ending(Outcome.UNFINISHED, "no root span: it still runs, was killed, or its last spans were lost")
    # A web framework's span stays green when the application catches what the graph raised, so the nodes speak first.
    final = [run for run in outer if (graph_call(run), run.step) == (graph_call(outer[-1]), outer[-1].step)]
    last_tries = {run.namespace or run.name: run for run in final if run.namespace or run is outer[-1]}
    for outcome in (Outcome.ERROR, Outcome.INTERRUPTED, Outcome.UNFINISHED):
        for run in last_tries.values():
            if run.ending.outcome is outcome:
                inner = nodes.owner.get(run.raised_in) if run.raised_in else None
                return Ending(outcome, ": ".join(filter(None, ((inner or run).name, run.ending.cause))))
    around = [forest.parent[outer[-1].span]] if outer and outer[-1].span else []
    endings = [forest.deepest(span)[1] for span in (*around, *tops) if span and not nodes.owner[span]]
    return next((ending for ending in endings if ending.outcome is not Outcome.OK), Ending(Outcome.OK))


def _call(nodes: Nodes, span: Span, starts: dict[str, int], name: str | None, kind: Kind, **more: Any) -> Call:
    ending = more.pop("ending", None) or nodes.forest.deepest(span)[1]
    cause = None if ending.outcome is Outcome.OK else ending.cause
    offset = max(0, span.start - starts[span.trace_id]) / 1e9
    return Call(kind, name, span.span_id, ending.outcome, cause, offset, span.seconds, **more)


def _model_call(nodes: Nodes, call: ModelSpan, starts: dict[str, int]) -> Call:
    used, asked = call.usage or usage.UNKNOWN, [request.name for request in call.requests or ()]
    counts = {"input_tokens": used.input, "output_tokens": used.output}
    return _call(nodes, call.span, starts, call.model, Kind.MODEL, requests=asked, **counts)


def _tool_call(nodes: Nodes, call: ToolSpan, span: Span, starts: dict[str, int]) -> Call:
    reply = contents.result_of(span)
    is_refused = reply.failed and nodes.forest.endings[span].outcome is Outcome.OK
    ending = Ending(Outcome.ERROR, "its result is marked as an error") if is_refused else None
    kind = conventions.kind_of(span)
    return _call(nodes, span, starts, call.name, kind, ending=ending, arguments=call.arguments, result=reply.content)


def _never_run(nodes: Nodes, call: ToolSpan) -> NeverRun:
    assert call.request and call.asked_by
    owner, asked = nodes.owner[call.asked_by.span], call.asked_by.span.span_id
    reply = call.reply.content if call.reply else None
    return NeverRun(call.name, call.request.id, call.arguments, owner.name if owner else None, asked, reply)


def _unmapped(nodes: Nodes) -> Iterator[Unmapped]:
    timed = sorted((run.span for run in nodes.runs if run.span), key=lambda span: -span.start)
    running: list[Span] = []
    for span in sorted((it for it in nodes.forest.spans if nodes.owner[it] is None), key=lambda it: it.start):
        while timed and timed[-1].start < span.start:
            running.append(timed.pop())
        while running and (running[-1].end or 0) < span.start:
            running.pop()
        during = nodes.owner[running[-1]] if running else None
        outcome = nodes.forest.endings[span].outcome
        yield Unmapped(span.span_id, span.trace_id, span.name, outcome, span.seconds, during.name if during else None)
