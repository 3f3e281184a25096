"""Spans -> records, a batch of finished traces at a time."""

import itertools
from collections.abc import Iterable, Iterator

from ..events.outcomes import judge, plain, replacement
from ..events.records import ERROR, OK, UNANSWERED, ModelCall, Notes, Record, ToolCall
from . import contents, conventions
from .calls import ModelSpan, ToolSpan, model_calls, tool_calls
from .conventions import Kind, Outcome
from .nodes import Mapper, NodeRun, Nodes, graph_call
from .records import Span
from .tree import Forest

_BATCH = 10_000  # spans that may come after a trace's root


class SpanRecords:
    def __init__(self, notes: Notes, own_key: str | None, mapper: Mapper | None, thread_id: str | None) -> None:
        self.notes = notes
        self.own_key = own_key
        self.mapper = mapper
        self.thread_id = thread_id
        self.turns: dict[str, dict[str, int]] = {}
        self.waiting: dict[tuple[str, str, str], ToolCall] = {}  # a resume runs them in a later trace

    def read(self, spans: Iterable[Span]) -> Iterator[Record]:
        for record in itertools.chain.from_iterable(map(self._records, _batches(spans))):
            self.notes.note_lacks(record)
            yield record
        yield from self.waiting.values()

    def _records(self, spans: list[Span]) -> Iterator[Record]:
        forest = Forest(spans)
        nodes, (models, _) = Nodes(forest, self.mapper), model_calls(forest)
        threads: dict[Span | None, str | None] = {None: self.thread_id}
        of_trace: dict[str, str] = {}
        for span in forest.spans:  # the outermost id names the run: an agent that it calls may have its own
            threads[span] = threads[forest.parent[span]] or next(iter(conventions.threads_of(span, self.own_key)), None)
            if thread := threads[span]:
                of_trace.setdefault(span.trace_id, thread)
        runs: dict[str, tuple[list[Span], list[ModelSpan]]] = {}
        names = {span: threads[span] or of_trace.get(span.trace_id, span.trace_id) for span in forest.spans}
        for span, run in names.items():
            runs.setdefault(run, ([], []))[0].append(span)
        for model in models:
            runs[names[model.span]][1].append(model)
        lanes = _lanes(nodes)
        for run, (own, replies) in runs.items():
            yield from self._run(run, Forest(own), replies, nodes, lanes)

    def _count_turns(self, run: str, forest: Forest) -> dict[str, int]:
        """A trace that begins by running a tool goes on with a turn, as after an approval."""
        turns = self.turns.setdefault(run, {})
        for span in sorted(forest.spans, key=lambda span: span.start):
            if span.trace_id not in turns and (kind := conventions.kind_of(span)) is not Kind.OTHER:
                last = next(reversed(turns.values()), 0)
                turns[span.trace_id] = last + (not last or kind is Kind.MODEL or not conventions.call_id(span))
        return turns

    def _run(
        self, run: str, forest: Forest, models: list[ModelSpan], nodes: Nodes, lanes: dict[Span, str | None]
    ) -> Iterator[Record]:
        turns = self._count_turns(run, forest)

        def common(span: Span, offset: int = 0) -> tuple[str, int, float | None, str | None, int, str, str]:
            turn, owner = turns.setdefault(span.trace_id, next(reversed(turns.values()), 0) + 1), nodes.owner[span]
            agent = conventions.metadata(span, "lc_agent_name") or (owner and owner.name)
            time = (span.end or span.start) / 1e9 or None
            return run, turn, time, str(agent) if agent else None, span.start + offset, "span ", span.span_id[:8]

        replies = {it: ModelCall(*common(it.span), it.model, it.usage, len(it.requests or ())) for it in models}
        for model, reply in replies.items():
            reply.lane = lanes[model.span] or ""
            reply.text = None if reply.requests else contents.text_of(model.span)
            if model.requests is None:
                self.notes.lacks["model replies that are hidden, so a call that never ran is not seen"] += 1
        records: list[Record] = list(replies.values())
        made: dict[int, ToolCall] = {}
        edits: dict[tuple[str | None, str], object] = {}
        keys: list[tuple[str, str, str]] = []
        for number, found in enumerate(tool_calls(forest, models)):
            call_id = found.request.id if found.request else conventions.call_id(found.span) if found.span else None
            keys.append(key := (run, call_id or "", found.name))
            call = made.get(id(found.request)) if found.is_repeat else None
            is_again = call is not None and call.outcome == OK  # not a retry, but a replay or a fork
            call = None if is_again else call
            if call is None and found.asked_by is None and (call := self.waiting.pop(key, None)):
                records.append(call)
            if call is None:
                span = found.asked_by.span if found.asked_by and not is_again else found.span
                assert span is not None
                asked_by = replies[found.asked_by] if found.asked_by and not is_again else None
                call = ToolCall(
                    *common(span, 1 + number % 1000), found.name, found.arguments, None, UNANSWERED, None, asked_by
                )
                call.lane = (asked_by.lane if asked_by else lanes[forest.parent[span] or span]) or ""
                made[id(found.request)] = call
                records.append(call)
            _settle(call, found, forest)
            if edit := replacement(call.result):  # it has the names of the arguments, which a span may lack
                edits[call_id, edit[0]] = edit[1]
            call.arguments = edits.get((call_id, call.tool), call.arguments)
            if call.outcome == UNANSWERED and call_id:
                self.waiting.setdefault(key, call)
            elif self.waiting.get(key) is call:
                del self.waiting[key]
        held = {self.waiting.get(key) for key in keys}
        return (record for record in sorted(records, key=lambda record: record.order) if record not in held)


def _lanes(nodes: Nodes) -> dict[Span, str | None]:
    """For each span, the nearest parallel worker or tool that it runs inside."""
    steps: dict[object, set[str | None]] = {}

    def tasks_beside(run: NodeRun) -> set[str | None]:
        return steps.setdefault((graph_call(run), run.step, run.name), set())

    for run in nodes.runs:
        tasks_beside(run).add(run.namespace)
    workers = {run.span: run.namespace for run in nodes.runs if len(tasks_beside(run)) > 1}
    return nodes.forest.inherited(lambda it: it.span_id if conventions.kind_of(it) is Kind.TOOL else workers.get(it))


def _settle(call: ToolCall, found: ToolSpan, forest: Forest) -> None:
    reply = found.reply
    if found.span:
        call.arguments = found.arguments if found.request else call.arguments
        call.position, ending = found.span.span_id[:8], forest.endings[found.span]
        if ending.outcome is Outcome.ERROR:
            call.result, call.outcome = ending.cause, ERROR
            return
        reply = contents.result_of(found.span) if ending.outcome is Outcome.OK else None
    elif reply is None and found.asked_by and (turn := forest.parent.get(found.asked_by.span)):
        cause = forest.endings[turn].cause or ""  # OpenAI Agents ends the turn, and tells the model nothing
        reply = (
            contents.Reply(cause, True)
            if forest.endings[turn].outcome is Outcome.ERROR and found.name in cause
            else None
        )
    if reply:
        call.result = plain(reply.content)
        call.outcome, call.exit_code = judge(call.result, reply.is_error or None)


def _batches(spans: Iterable[Span]) -> Iterator[list[Span]]:
    """A root ends last, so its trace is whole soon after it. A span that was in an earlier batch is a copy."""
    traces: dict[str, list[Span]] = {}
    closed: list[str] = []
    ready: list[str] = []
    given: set[int] = set()
    for number, span in enumerate(spans, 1):
        if hash((span.trace_id, span.span_id)) not in given:
            traces.setdefault(span.trace_id, []).append(span)
            if span.parent_id is None:
                closed.append(span.trace_id)
        if number % _BATCH == 0:
            batch = [it for trace_id in ready for it in traces.pop(trace_id, ())]
            given.update(hash((it.trace_id, it.span_id)) for it in batch)
            ready, closed = closed, []
            yield batch
    yield [span for trace in traces.values() for span in trace]
