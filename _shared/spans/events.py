"""Spans as events, a batch of finished traces at a time."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..display.values import as_text
from ..events import records
from ..events.coverage import HIDDEN_REPLIES, Ability, Coverage
from ..events.drafts import Draft
from ..events.messages import ToolResult, plain
from ..events.outcomes import judge, replacement
from ..events.raised import name_and_text
from ..events.records import ASSISTANT, ERROR, INTERRUPT, OK, RESUME, STEP, TOOL, UNANSWERED, USER, Note
from ..events.stops import note_stop
from . import contents, conventions
from .calls import ModelSpan, ToolSpan, model_calls, tool_calls
from .conventions import Kind, Outcome
from .nodes import Mapper, NodeRun, Nodes, graph_call
from .records import Span
from .tree import Forest

CAN_TELL = frozenset(Ability)
_BATCH = 10_000  # spans that may come after a trace's root
_ENDINGS = {
    Outcome.OK: records.Status.FINISHED,
    Outcome.ERROR: records.Status.FAILED,
    Outcome.INTERRUPTED: records.Status.INTERRUPTED,
}
_STEP_OUTCOMES = {Outcome.OK: OK, Outcome.ERROR: ERROR, Outcome.UNFINISHED: UNANSWERED}
_COMMAND_FIELDS = {"graph", "update", "resume", "goto"}
_QUESTION = re.compile(r"Interrupt\(value=(.*?), (?:id|resumable)=", re.DOTALL)


@dataclass
class _Thread:
    """What is kept of a thread from one batch to the next."""

    turns: dict[str, int] = field(default_factory=dict)  # by trace
    questions: list[Draft] = field(default_factory=list)  # that wait for their answers
    waiting: dict[tuple[str | None, str], Draft] = field(default_factory=dict)  # a resume runs them in a later trace


class SpanEvents:
    def __init__(self, coverage: Coverage, own_key: str | None, mapper: Mapper | None, thread_id: str | None) -> None:
        self.coverage = coverage
        self.own_key = own_key
        self.mapper = mapper
        self.thread_id = thread_id
        self.threads: dict[str, _Thread] = {}

    def read(self, spans: Iterable[Span]) -> Iterator[Draft]:
        self.coverage.can_tell |= CAN_TELL
        for batch in _batches(spans):
            yield from self._of_batch(Forest(batch))
        for thread in self.threads.values():
            yield from thread.waiting.values()
            yield from thread.questions

    def _of_batch(self, forest: Forest) -> Iterator[Draft]:
        nodes, (models, _) = Nodes(forest, self.mapper), model_calls(forest)
        names, lanes = self._thread_ids(forest), _lanes(nodes)
        runs = {name: _Run(name, self.threads.setdefault(name, _Thread()), nodes, lanes) for name in names.values()}
        for span, name in names.items():
            runs[name].spans.append(span)
        for model in models:
            runs[names[model.span]].models.append(model)
        for node in nodes.runs:
            if node.span:
                runs[names[node.span]].steps.append(node)
        for run in runs.values():
            with self.coverage.skipped.if_damaged("threads", repr(run.thread_id)):
                yield from run.events(self.coverage)

    def _thread_ids(self, forest: Forest) -> dict[Span, str]:
        """The outermost id names the run: an agent that it calls may have its own."""
        threads: dict[Span | None, str | None] = {None: self.thread_id}
        of_trace: dict[str, str] = {}
        for span in forest.spans:
            threads[span] = threads[forest.parent[span]] or next(iter(conventions.threads_of(span, self.own_key)), None)
            if thread := threads[span]:
                of_trace.setdefault(span.trace_id, thread)
        return {span: threads[span] or of_trace.get(span.trace_id, span.trace_id) for span in forest.spans}


class _Run:
    """One thread's spans in a batch. An event's `seq` is the nanosecond by which it is put in order."""

    def __init__(self, thread_id: str, thread: _Thread, nodes: Nodes, lanes: dict[Span, str | None]) -> None:
        self.thread_id = thread_id
        self.thread = thread
        self.nodes = nodes
        self.lanes = lanes
        self.spans: list[Span] = []
        self.models: list[ModelSpan] = []
        self.steps: list[NodeRun] = []
        self.metadata: dict[str, dict[str, Any]] = {}  # by trace
        self.made: dict[str, list[Draft]] = defaultdict(list)  # by trace
        self.released: list[Draft] = []  # of earlier batches, which waited for something
        self.calls: dict[Span, Draft] = {}

    def events(self, coverage: Coverage) -> list[Draft]:
        forest = Forest(self.spans)
        traces: dict[str, list[Span]] = {}
        for span in sorted(forest.spans, key=lambda span: span.start):
            traces.setdefault(span.trace_id, []).append(span)
        for spans in traces.values():
            self._begin_trace(spans, forest)
        replies = {model: self._reply(model, forest, coverage) for model in self.models}
        self._add_calls(forest, replies)
        inside: dict[NodeRun | None, list[NodeRun]] = {}
        for step in self.steps:
            inside.setdefault(step.parent, []).append(step)
        succeeded = {step.namespace for step in self.steps if step.namespace and step.ending.outcome is Outcome.OK}
        for step in self.steps:
            self._add_step(step, inside.get(step, []), forest, is_recovered=step.namespace in succeeded)
        for trace_id, spans in traces.items():
            self._end_trace(spans, self.made[trace_id], forest)
        held = {*self.thread.waiting.values(), *self.thread.questions}
        made = {event for events in (self.released, *self.made.values()) for event in events}
        return sorted(made - held, key=lambda event: (event.seq, event.kind))

    def _event(self, kind: str, span: Span, order: int, name: str | None = None) -> Draft:
        owner = self.nodes.owner[span]
        agent = conventions.metadata(span, "lc_agent_name") or (owner and owner.name)
        event = Draft(
            kind,
            self.thread_id,
            self.thread.turns[span.trace_id],
            order,
            span.start / 1e9 or None,
            "span ",
            span.span_id[:8],
        )
        event.name = name
        event.agent = str(agent) if agent else None
        event.path = owner.name if owner else None
        event.lane = self.lanes[span] or ""
        event.metadata = self.metadata[span.trace_id]
        self.made[span.trace_id].append(event)
        return event

    def _begin_trace(self, spans: Sequence[Span], forest: Forest) -> None:
        """A trace goes on with a turn if its input is an answer or None, or if it begins by running a tool."""
        top, turns = spans[0], self.thread.turns
        self.metadata[top.trace_id] = next(filter(None, map(conventions.run_metadata, spans[:3])), {})
        if top.trace_id in turns:
            return
        work = next((span for span in spans if conventions.kind_of(span) is not Kind.OTHER), None)
        given = contents.input_of(top)
        is_resume = _is_an_answer(given)
        runs_a_call = work is not None and conventions.kind_of(work) is not Kind.MODEL and conventions.call_id(work)
        last = next(reversed(turns.values()), 0)
        goes_on = bool(last and (is_resume or runs_a_call or given in ("null", "None")))
        turns[top.trace_id] = last if goes_on else last + 1
        if is_resume:
            self._event(RESUME, top, top.start - 1).text = as_text(
                given["resume"] if isinstance(given, dict) else given
            )
        if goes_on:
            return
        prompts = (contents.prompt_of(span) for span in (top, work) if span)
        asked = next(filter(None, ([one for one in prompt if one.role == "user"] for prompt in prompts)), None)
        if asked or given:
            self._event(USER, top, top.start - 1).text = asked[-1].text if asked else as_text(given)

    def _end_trace(self, spans: Sequence[Span], events: list[Draft], forest: Forest) -> None:
        events.sort(key=lambda event: event.seq)
        questions = [event for event in events if event.kind == INTERRUPT]
        if events:
            for question in self.thread.questions:
                question.outcome = OK if question.turn == events[0].turn else records.UNKNOWN
            self.released += self.thread.questions
            self.thread.questions = questions
        outcomes = {forest.endings[span].outcome for span in spans if span.parent_id is None}
        ending = _ENDINGS.get(outcomes.pop()) if len(outcomes) == 1 else None
        if events and ending:
            events[-1].ending = records.Status.INTERRUPTED if questions else ending

    def _reply(self, model: ModelSpan, forest: Forest, coverage: Coverage) -> Draft:
        reply = self._event(ASSISTANT, model.span, model.span.start, model.model)
        reply.seconds = model.span.seconds
        reply.usage = model.usage
        has_said = model.reply is not None and bool(model.reply.text or model.reply.requests)
        if forest.endings[model.span].outcome is Outcome.ERROR and not has_said:
            return reply  # LangChain makes up an empty reply to carry the provider's error
        if model.reply is None:
            coverage.lacks[HIDDEN_REPLIES] += 1
            return reply
        reply.text = model.reply.text or (None if model.reply.unknown_parts else "")
        reply.requests = len(model.reply.requests)
        reply.stop_reason = model.reply.stop_reason
        if model.reply.is_malformed:
            reply.note(Note.MALFORMED)
        note_stop(reply)
        return reply

    def _add_calls(self, forest: Forest, replies: dict[ModelSpan, Draft]) -> None:
        by_request: dict[int, Draft] = {}
        edits: dict[tuple[str | None, str | None], object] = {}
        waiting = self.thread.waiting
        for number, found in enumerate(tool_calls(forest, self.models)):
            call_id = found.request.id if found.request else conventions.call_id(found.span) if found.span else None
            key = call_id or "", found.name
            call = by_request.get(id(found.request)) if found.is_repeat else None
            is_again = call is not None and call.outcome == OK  # not a retry, but a replay or a fork
            if call is None and found.asked_by is None and (call := waiting.pop(key, None)):
                self.released.append(call)
            if call is None or is_again:
                asked_by = None if is_again else found.asked_by
                span = asked_by.span if asked_by else found.span
                assert span is not None
                call = by_request[id(found.request)] = self._event(
                    TOOL, span, span.start + 1 + number % 1000, found.name
                )
                call.time = (span.end or span.start) / 1e9 or None
                call.call_id = call_id or None
                call.arguments = found.arguments
                call.outcome = UNANSWERED
                call.asked_by = replies[asked_by] if asked_by else None
                call.lane = (self.lanes[span] if asked_by else self.lanes[forest.parent[span] or span]) or ""
            self._settle(call, found, forest)
            if edit := replacement(call.result):  # it has the names of the arguments, which a span may lack
                edits[call_id, edit[0]] = edit[1]
            call.arguments = edits.get((call_id, call.name), call.arguments)
            if call.outcome == UNANSWERED and call_id:
                waiting.setdefault(key, call)
            elif waiting.get(key) is call:
                del waiting[key]

    def _settle(self, call: Draft, found: ToolSpan, forest: Forest) -> None:
        result = found.reply
        if span := found.span:
            self.calls[span] = call
            owner, ending = self.nodes.owner[span], forest.endings[span]
            call.arguments = found.arguments if found.request else call.arguments
            call.position = span.span_id[:8]
            call.time = span.start / 1e9 or None
            call.seconds = span.seconds
            call.path = owner.name if owner else call.path
            if ending.outcome is Outcome.ERROR:
                call.result = ending.cause
                call.outcome = ERROR
                return
            result = contents.result_of(span) if ending.outcome is Outcome.OK else None
        elif result is None and found.asked_by and (turn := forest.parent.get(found.asked_by.span)):
            ending = forest.endings[turn]  # OpenAI Agents ends the turn, and tells the model nothing
            if ending.outcome is Outcome.ERROR and found.name in (ending.cause or ""):
                result = ToolResult(None, ending.cause, failed=True)
        if result:
            call.result = plain(result.content)
            call.outcome, call.exit_code = judge(call.result, result.failed or None)

    def _add_step(self, step: NodeRun, inner: Sequence[NodeRun], forest: Forest, *, is_recovered: bool) -> None:
        span, ending = step.span, step.ending
        assert span is not None
        end = span.end or span.start
        if step.path[-1] == "__start__":
            return
        if ending.outcome is Outcome.INTERRUPTED:
            if not any(other.ending.outcome is Outcome.INTERRUPTED for other in inner):
                question = self._event(INTERRUPT, span, end, step.path[-1])
                question.text = _question_in(ending.cause or "")
                question.outcome = UNANSWERED
            return
        if ending.outcome is Outcome.ERROR and not any(other.raised_in is step.raised_in for other in inner):
            self._add_error(step, span, forest, is_recovered)
        event = self._event(STEP, span, end, step.path[-1])
        event.seconds = span.seconds
        event.outcome = _STEP_OUTCOMES[ending.outcome]
        output = contents.output_of(span)
        update = output.get("outputs", output) if isinstance(output, dict) and "kwargs" in output else output
        if isinstance(update, dict):
            event.writes = {key: value for key, value in update.items() if not any(contents.messages_in(value))} or None
        if inner:
            event.note(Note.HOLDS_STEPS)

    def _add_error(self, step: NodeRun, span: Span, forest: Forest, is_recovered: bool) -> None:
        name, text = name_and_text(step.ending.cause or "an error with no text")
        error = self._event(ERROR, span, (span.end or span.start) - 1, name)
        error.text = text
        if call := self.calls.get(step.raised_in or span):
            error.call_id = call.call_id
            call.note(Note.RAISED)
        top = span
        while parent := forest.parent[top]:
            top = parent
        if is_recovered:
            error.note(Note.RECOVERED)
        elif forest.endings[top].outcome is Outcome.OK:
            error.note(Note.CAUGHT)


def _is_an_answer(given: Any) -> bool:
    """A `Command(resume=...)`, and not a state that has a key called `resume`."""
    if not isinstance(given, dict):
        return str(given).startswith("Command(resume=")
    return "resume" in given and given.keys() <= _COMMAND_FIELDS


def _question_in(cause: str) -> str:
    if (asked := _QUESTION.search(cause[:10_000])) is None:
        return cause
    try:
        return as_text(ast.literal_eval(asked[1]))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return asked[1]


def _lanes(nodes: Nodes) -> dict[Span, str | None]:
    """For each span, the nearest parallel worker or tool that it runs inside."""
    steps: dict[object, set[str | None]] = {}

    def tasks_beside(run: NodeRun) -> set[str | None]:
        return steps.setdefault((graph_call(run), run.step, run.name), set())

    for run in nodes.runs:
        tasks_beside(run).add(run.namespace)
    workers = {run.span: run.namespace for run in nodes.runs if len(tasks_beside(run)) > 1}
    return nodes.forest.inherited(lambda it: it.span_id if conventions.kind_of(it) is Kind.TOOL else workers.get(it))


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
