"""The events of one thread's spans."""

import ast
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..display.values import as_text
from ..events import records
from ..events.drafts import Draft, Recorded, thread_of
from ..events.messages import ToolResult
from ..events.outcomes import name_and_text, note_stop, replacement
from ..events.records import ASSISTANT, ERROR, INTERRUPT, OK, RESUME, STEP, SYSTEM, TOOL, UNANSWERED, USER, Note, Status
from ..events.releases import RELEASE, with_both
from ..events.runtimes.table import caught_in, prompt_row
from ..events.threads import Thread
from ..files.inputs import Skipped
from . import contents, conventions, inputs
from .calls import ToolSpan, settle, settle_as_failed
from .conventions import Kind, Outcome
from .doubts import CUT_SHORT, doubts_in
from .model_calls import ModelSpan
from .nodes import NodeRun, Nodes, graph_call
from .records import Span
from .traces import Trace, Traced

NO_TEXT = "an error with no text"
_STATUSES = {
    Outcome.OK: Status.FINISHED,
    Outcome.ERROR: Status.FAILED,
    Outcome.INTERRUPTED: Status.INTERRUPTED,
    Outcome.UNFINISHED: Status.NO_OUTCOME,
}
_STEP_OUTCOMES = {Outcome.OK: OK, Outcome.ERROR: ERROR, Outcome.UNFINISHED: UNANSWERED}
_QUESTION = re.compile(r"Interrupt\(value=(.*?), (?:id|resumable)=", re.DOTALL)


@dataclass(frozen=True)
class _Run:
    """What the events of one trace have in common."""

    id: str
    turn: int
    metadata: Mapping[str, Any]
    drafts: list[Draft] = field(default_factory=list)


class SpanEvents:
    """A draft's `seq` is the nanosecond by which it is put in order."""

    def __init__(self, thread_id: str, traced: Traced) -> None:
        self.thread_id = thread_id
        self.traced = traced
        self.forest = traced.forest
        self.owner = traced.nodes.owner
        self.hidden_replies = 0
        self.calls: dict[ToolSpan, Draft] = {}  # the attempts at one call share theirs
        self._lanes = _lanes(traced.nodes)
        self._runs: dict[str, _Run] = {}  # by trace
        self._inside: dict[Draft, Span | None] = {}  # the span within which each happened
        self._holders: dict[Span, Draft] = {}  # steps and calls, by their spans
        self._requested = {call.span for call in traced.tools if call.span and call.asked_by}
        for trace in traced.traces.values():
            self._begin_run(trace)
        self.replies = {model: self._reply(model) for model in traced.models.calls}
        self._add_instructions()
        self._add_runtime_prompts()
        self._add_runtime_replies()
        self._add_calls()
        self._add_steps()
        for trace in traced.traces.values():
            self._add_unexplained_failure(trace)
        self._settle_questions()
        self._link_parents()
        self.drafts = sorted(self._inside, key=lambda draft: (draft.seq, draft.kind))
        for trace in traced.traces.values():
            if drafts := self._runs[trace.id].drafts:
                max(drafts, key=lambda draft: (draft.seq, draft.kind)).ending = _STATUSES[trace.ending.outcome]

    def thread(self) -> Thread:
        """Its events are in the order of `drafts`."""
        return thread_of(self.thread_id, self.drafts, self.recorded())

    def recorded(self) -> Recorded:
        last = self.traced.last
        # The events explain a failure, and a pause if they hold its question.
        is_asked = any(draft.kind == INTERRUPT for draft in self._runs[last.id].drafts)
        is_explained = last.ending.outcome is Outcome.ERROR or (last.ending.outcome is Outcome.INTERRUPTED and is_asked)
        reason = None if is_explained else last.cause
        return Recorded(_STATUSES[last.ending.outcome], reason, tuple(self.doubts().found.values()))

    def doubts(self) -> Skipped:
        """A cut value keeps a check from passing only if an event is made from it."""
        place = f"{self.thread_id!r}, " if self.thread_id else ""
        doubts = doubts_in(self.forest, place)
        if cut := [draft for draft in self.drafts if Note.CUT_SHORT in draft.notes]:
            doubts.add(CUT_SHORT, f"{place}{cut[0].where}", 0 if CUT_SHORT in doubts.found else len(cut))
        return doubts

    def _draft(self, kind: str, span: Span, order: int, name: str | None = None) -> Draft:
        owner = self.owner[span]
        agent = conventions.metadata(span, "lc_agent_name") or (owner and owner.name)
        run = self._runs[span.trace_id]
        draft = Draft(
            kind,
            self.thread_id,
            run.turn,
            order,
            time=span.start / 1e9 or None,
            place="span ",
            position=span.span_id[:8],
            run_id=run.id,
            agent=str(agent) if agent else None,
            name=name,
            path=owner.name if owner else None,
            lane=self._lanes[span] or "",
            metadata=run.metadata,
        )
        run.drafts.append(draft)
        self._inside[draft] = self.forest.parent[span]
        return draft

    def _begin_run(self, trace: Trace) -> None:
        """A trace goes on with a turn if its input is an answer or None, or if it begins by running a tool."""
        work = next((span for span in trace.spans if self.forest.kinds[span] is not Kind.OTHER), None)
        top = self._entry_of(trace, work)
        given = inputs.given_to(top)
        is_resume = inputs.is_an_answer(given)
        has_call_id = work is not None and self.forest.kinds[work] is not Kind.MODEL and conventions.call_id(work)
        runs_a_call = has_call_id or work in self._requested
        last_turn = next((run.turn for run in reversed(self._runs.values())), 0)
        goes_on = bool(last_turn and (is_resume or runs_a_call or given in ("null", "None")))
        question = None if goes_on else inputs.question_of(top, work)
        goes_on = goes_on or bool(last_turn and question and question.is_from_runtime)
        first_spans = trace.spans[:3]
        self._runs[trace.id] = _Run(
            id=next(filter(None, map(conventions.run_id, first_spans)), trace.id),
            turn=last_turn if goes_on else last_turn + 1,
            metadata=_metadata_of([*first_spans, top, work or top]),
        )
        if is_resume:
            answer = given["resume"] if isinstance(given, dict) else given
            self._draft(RESUME, top, top.start - 1).text = as_text(answer)
        if question and not question.is_from_runtime:
            asked = self._draft(USER, top, top.start - 2)
            asked.text = question.text
            asked.notes = (Note.CUT_SHORT,) if question.is_cut else ()

    def _entry_of(self, trace: Trace, work: Span | None) -> Span:
        """The span that was given the run's input. A request's or a worker's span above it has none."""
        around = itertools.takewhile(lambda span: span is not work and not self.owner[span], trace.spans)
        holders = (
            span for span in around if span in self.forest.children and contents.input_of(span).value is not None
        )
        return next(holders, trace.spans[0])

    def _reply(self, model: ModelSpan) -> Draft:
        reply = self._draft(ASSISTANT, model.span, model.span.start, model.model)
        reply.seconds = model.span.seconds
        reply.usage = model.usage
        reply.response_id = model.response_id
        if model.is_remainder:
            reply.notes = (Note.MORE_TOKENS, Note.TURN_TOKENS)
            reply.seconds = None
            return reply
        reply.tools = next(filter(None, map(contents.tools_of, (model.span, *model.copies))), None)
        has_said = model.reply is not None and bool(model.reply.text or model.reply.requests)
        if self.forest.endings[model.span].outcome is Outcome.ERROR and not has_said:
            return reply  # LangChain makes up an empty reply to carry the provider's error
        reply.stop_reason = model.stop_reason
        if model.reply is None:
            self.hidden_replies += 1
        else:
            reply.text = model.reply.text or (None if model.reply.unknown_parts or model.is_reply_cut else "")
            reply.requests = len(model.reply.requests)
            reply.notes = (Note.MALFORMED,) if model.reply.is_malformed else ()
        note_stop(reply)
        # JSON that the model broke off itself looks like a cut value.
        if model.is_reply_cut and (Note.CUT not in reply.notes or model.span.cut):
            reply.note(Note.CUT_SHORT)
        return reply

    def _add_instructions(self) -> None:
        """Those of each agent's first call in a run, if they are not what it had last."""
        seen = set()
        latest: dict[str | None, str] = {}
        for model, reply in self.replies.items():
            if (reply.run_id, reply.agent) in seen:
                continue
            seen.add((reply.run_id, reply.agent))
            text = contents.instructions_of(model.span)
            if text and text != latest.get(reply.agent):
                latest[reply.agent] = text
                prompt = self._draft(SYSTEM, model.span, model.span.start - 1)
                prompt.text = text
                prompt.note(Note.PROMPT)

    def _add_runtime_prompts(self) -> None:
        """They stand only in what the model is given next. An attempt that failed was given the same."""
        last_replies: dict[tuple[str, str | None], Draft] = {}
        told: set[tuple[Draft | None, str]] = set()
        for model, reply in self.replies.items():
            last = last_replies.get((reply.lane, reply.agent))
            said = contents.last_given(model.span)
            if said and inputs.is_runtimes(said) and (last, said.text) not in told:
                told.add((last, said.text))
                prompt = self._draft(SYSTEM, model.span, model.span.start - 1)
                prompt.text = said.text
                prompt.note(Note.FROM_RUNTIME)
                if last and (row := prompt_row(said.text)) and row.rejects_reply:
                    last.note(Note.REJECTED)
            if self.forest.endings[model.span].outcome is not Outcome.ERROR and not model.is_remainder:
                last_replies[reply.lane, reply.agent] = reply

    def _add_runtime_replies(self) -> None:
        """A runtime that catches an error may give it as the reply. The innermost step that returns it made it."""
        known = {(draft.run_id, draft.text) for draft in self.replies.values()}
        steps = [step for trace in self.traced.traces.values() for step in trace.steps]
        for span in sorted(filter(None, (step.span for step in steps)), key=lambda span: (span.end or 0, -span.start)):
            output = inputs.unwrapped(contents.output_of(span).value, "outputs")
            said = contents.last_message_in(output)
            if said is None or said.role != "assistant" or said.usage or said.requests:
                continue
            key = self._runs[span.trace_id].id, said.text
            if key in known or (caught := caught_in(said.text)) is None:
                continue
            known.add(key)
            end = span.end or span.start
            error = self._draft(ERROR, span, end - 2, caught.name)
            error.text = f"{caught.name}: {caught.message}" if caught.name else caught.message
            reply = self._draft(ASSISTANT, span, end - 1)
            reply.text = said.text
            reply.notes = (Note.NOT_A_MODEL_CALL, Note.FROM_RUNTIME)
            self._inside[error] = self._inside[reply] = span

    def _add_calls(self) -> None:
        by_request: dict[int, Draft] = {}
        waiting: dict[tuple[str, str], Draft] = {}  # by id and name: with the reply hidden, only these join attempts
        edits: dict[tuple[str | None, str | None], object] = {}
        for number, found in enumerate(self.traced.tools):
            call_id = found.call_id
            key = call_id or "", found.name
            call = by_request.get(id(found.request)) if found.is_repeat else None
            is_again = call is not None and call.outcome == OK  # not a retry, but a replay or a fork
            if call is None and found.asked_by is None:
                call = waiting.pop(key, None)
            if call is None or is_again:
                call = self._call(found, None if is_again else found.asked_by, number)
                by_request[id(found.request)] = call
            self.calls[found] = call
            if found.span:
                self._settle_by_span(call, found, found.span)
            else:
                self._settle_by_reply(call, found)
            if edit := replacement(call.result):  # it has the names of the arguments, which a span may lack
                name, arguments, _ = edit
                edits[call_id, name] = arguments
            call.arguments = edits.get((call_id, call.name), call.arguments)
            if call.outcome == UNANSWERED and call_id:
                waiting.setdefault(key, call)
            elif waiting.get(key) is call:
                del waiting[key]

    def _call(self, found: ToolSpan, asked_by: ModelSpan | None, number: int) -> Draft:
        span = asked_by.span if asked_by else found.span
        assert span is not None
        call = self._draft(TOOL, span, span.start + 1 + number % 1000, found.name)
        call.time = (span.end or span.start) / 1e9 or None
        call.call_id = found.call_id or None
        call.arguments = found.arguments
        call.outcome = UNANSWERED
        if asked_by:
            call.asked_by = self.replies[asked_by]
        else:  # a tool's own span opens a lane for what runs inside it
            call.lane = self._lanes[self.forest.parent[span] or span] or ""
        return call

    def _settle_by_span(self, call: Draft, found: ToolSpan, span: Span) -> None:
        self._holders[span] = call
        self._inside[call] = self.forest.parent[span]
        if found.request:
            call.arguments = found.arguments
        if owner := self.owner[span]:
            call.path = owner.name
        call.position = span.span_id[:8]
        call.time = span.start / 1e9 or None
        call.seconds = span.seconds
        ending = self.forest.endings[span]
        if ending.outcome is Outcome.ERROR:
            settle_as_failed(call, ending.cause, contents.result_of(span))
        elif ending.outcome is Outcome.OK:
            settle(call, found.reply or contents.result_of(span))
        if isinstance(call.arguments, str) and found.has_cut_arguments:
            call.note(Note.CUT_SHORT)

    def _settle_by_reply(self, call: Draft, found: ToolSpan) -> None:
        if found.reply:
            settle(call, found.reply)
        elif found.asked_by and (turn := self.forest.parent[found.asked_by.span]):
            ending = self.forest.endings[turn]  # OpenAI Agents ends the turn, and tells the model nothing
            if ending.outcome is Outcome.ERROR and found.name in (ending.cause or ""):
                settle(call, ToolResult(None, ending.cause, failed=True))

    def _add_steps(self) -> None:
        steps = [step for trace in self.traced.traces.values() for step in trace.steps if step.span]
        inside: dict[NodeRun | None, list[NodeRun]] = {}
        for step in steps:
            inside.setdefault(step.parent, []).append(step)
        succeeded = {step.namespace for step in steps if step.namespace and step.ending.outcome is Outcome.OK}
        for step in steps:
            if step.span:
                self._add_step(step, step.span, inside.get(step, []), is_recovered=step.namespace in succeeded)

    def _add_step(self, step: NodeRun, span: Span, inner: Sequence[NodeRun], *, is_recovered: bool) -> None:
        ending = step.ending
        end = span.end or span.start
        if ending.outcome is Outcome.INTERRUPTED:
            if not any(other.ending.outcome is Outcome.INTERRUPTED for other in inner):
                question = self._draft(INTERRUPT, span, end, step.path[-1])
                question.text = _question_in(ending.cause or "")
                question.outcome = UNANSWERED
            return
        if ending.outcome is Outcome.ERROR and not any(other.raised_in is step.raised_in for other in inner):
            error = self._error(span, ending.cause, step.raised_in or span)
            if is_recovered:
                error.note(Note.RECOVERED)
            elif self.traced.traces[span.trace_id].ending.outcome is Outcome.OK:
                error.note(Note.CAUGHT)
        draft = self._draft(STEP, span, end, step.path[-1])
        self._holders.setdefault(span, draft)
        draft.seconds = span.seconds
        draft.outcome = _STEP_OUTCOMES[ending.outcome]
        update = inputs.unwrapped(contents.output_of(span).as_stored, "outputs")
        if isinstance(update, dict):
            draft.writes = {key: value for key, value in update.items() if not any(contents.messages_in(value))} or None
        if inner:
            draft.note(Note.HOLDS_STEPS)

    def _error(self, span: Span, cause: str | None, raised_in: Span) -> Draft:
        name, text = name_and_text(cause or NO_TEXT)
        error = self._draft(ERROR, span, (span.end or span.start) - 1, name)
        error.text = text
        self._inside[error] = span
        if (call := self._holders.get(raised_in)) and call.kind == TOOL:
            error.call_id = call.call_id
            call.note(Note.RAISED)
        return error

    def _add_unexplained_failure(self, trace: Trace) -> None:
        """A run may fail outside its nodes, as at its recursion limit, or have no spans for nodes."""
        if trace.ending.outcome is not Outcome.ERROR or trace.ended_by is None:
            return
        _, text = name_and_text(trace.ending.cause or NO_TEXT)
        if not any(draft.kind == ERROR and draft.text == text for draft in self._runs[trace.id].drafts):
            self._error(trace.ended_by, trace.ending.cause, trace.ended_by)

    def _settle_questions(self) -> None:
        """A question was answered if its turn went on: in the same trace, or in the next in which anything ran."""
        traces = [trace for trace in self.traced.traces.values() if self._runs[trace.id].drafts]
        for trace, following in itertools.zip_longest(traces, traces[1:]):
            run = self._runs[trace.id]
            for question in (draft for draft in run.drafts if draft.kind == INTERRUPT):
                if trace.ending.outcome is Outcome.OK:
                    question.outcome = OK
                elif following:
                    question.outcome = OK if self._runs[following.id].turn == run.turn else records.UNKNOWN

    def _link_parents(self) -> None:
        holders = self.forest.inherited(self._holders.get)
        for draft, span in self._inside.items():
            if span and holders[span] is not draft:
                draft.parent = holders[span]


def _metadata_of(spans: Sequence[Span]) -> Mapping[str, Any]:
    """That of the first which has more than a release: a request's span above the run has only that."""
    release: Mapping[str, Any] = {}
    for span in spans:
        found = conventions.run_metadata(span)
        if found.keys() - {RELEASE}:
            return with_both(found, release) or {}
        release = release or found
    return release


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

    def own_lane(span: Span) -> str | None:
        return span.span_id if nodes.forest.kinds[span] is Kind.TOOL else workers.get(span)

    return nodes.forest.inherited(own_lane)
