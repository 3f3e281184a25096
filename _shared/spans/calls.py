"""Tool calls, paired with the requests for them, and their outcomes."""

import bisect
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..events.drafts import Draft
from ..events.messages import ToolRequest, ToolResult, plain
from ..events.outcomes import judge
from ..events.pairing import OpenCalls
from ..events.records import ERROR, OK, UNKNOWN, Note
from ..events.runtimes.table import result_row
from . import contents, conventions
from .conventions import RUNS_A_TOOL, Kind
from .cut_values import Cut, start_of
from .model_calls import ModelSpan
from .records import Span
from .tree import Forest

_OUTPUT_TOOL = "final_result"  # how pydantic-ai asks for structured output; nothing runs
_HANDOFF = "transfer_to_"
_REPLY_WITHIN = 200  # spans after a request


@dataclass(eq=False)
class ToolSpan:
    name: str
    span: Span | None  # None: it was requested, and no span shows it running
    request: ToolRequest | None = None
    asked_by: ModelSpan | None = None
    reply: ToolResult | None = None  # for a call with no span, or whose result is cut there: what the model was told
    is_repeat: bool = False  # a later span for the same request: a retry, or the run after an approval

    @property
    def call_id(self) -> str | None:
        if self.request:
            return self.request.id
        return conventions.call_id(self.span) if self.span else None

    @property
    def has_cut_arguments(self) -> bool:
        """In its own span."""
        return self.span is not None and contents.input_of(self.span).cut_text is not None

    @property
    def arguments(self) -> Any:
        """By the model's request, if that is recorded: a span may have only a lone argument's value."""
        asked = self.request.arguments if self.request else None
        if isinstance(asked, dict) and self.has_cut_arguments:
            return asked
        given = contents.arguments_of(self.span) if self.span else None
        if not isinstance(asked, dict):
            return given if asked is None else asked
        if isinstance(given, str) and len(asked) == 1 and not given.startswith("{"):
            given = dict.fromkeys(asked, given)
        if not isinstance(given, dict):
            return asked
        return {key: _as_run(value, given.get(key, value)) for key, value in asked.items()}


def _as_run(asked: Any, given: Any) -> Any:
    """A person may have edited an argument. One of another type was only converted, and a shorter one was cut."""
    is_cut = isinstance(asked, str) and len(asked) > 100 and asked.startswith(str(given)[:100])
    return given if type(given) is type(asked) and not is_cut else asked


def tool_calls(forest: Forest, models: Sequence[ModelSpan]) -> list[ToolSpan]:
    """In order. A later span for a request that has had one is a repeat."""
    ran = [span for span, kind in forest.kinds.items() if kind in RUNS_A_TOOL and not _is_copy(forest, span)]
    ran += _named_like_requests(forest, models, ran)
    timeline: list[ModelSpan | Span] = [*models, *ran]
    timeline.sort(key=lambda item: item.start if isinstance(item, Span) else item.span.start)
    calls: list[ToolSpan] = []
    waiting: OpenCalls[ToolSpan] = OpenCalls()
    latest: dict[str, ToolSpan] = {}  # by id
    for number, item in enumerate(timeline):
        if isinstance(item, ModelSpan):
            for request in item.requests or ():
                if request.name != _OUTPUT_TOOL:
                    calls.append(ToolSpan(request.name, None, request, item))
                    key = _key(request.id, request.name)
                    waiting.ask(key, _pairing_name(request.name), calls[-1], number)
                    latest[key or ""] = calls[-1]
            continue
        name = conventions.tool_name(item)
        key = _key(conventions.call_id(item), name)
        pairing_name = _HANDOFF if forest.kinds[item] is Kind.HANDOFF else _pairing_name(name)
        call = waiting.answer(key, pairing_name, functools.partial(_has_arguments_of, item))
        if call is None and key is None:
            call = _paused_call(forest, calls, item)
        if call:
            call.span = item
        elif key in latest:
            calls.append(ToolSpan(name, item, latest[key].request, latest[key].asked_by, is_repeat=True))
        else:
            calls.append(ToolSpan(name, item))
    _find_replies(forest, calls)
    return calls


def _paused_call(forest: Forest, calls: Sequence[ToolSpan], span: Span) -> ToolSpan | None:
    """OpenAI Agents gives a call that waits for approval a span with no result, and another one when it runs."""
    for call in reversed(calls[-_REPLY_WITHIN:]):
        earlier = call.span
        is_same = earlier and call.name == conventions.tool_name(span) and _has_arguments_of(span, call)
        if earlier and is_same and forest.endings[earlier] == conventions.FINE:
            return call if contents.stored_output(earlier) is None else None
    return None


def _named_like_requests(forest: Forest, models: Sequence[ModelSpan], marked: Sequence[Span]) -> list[Span]:
    """Plain spans that stand for tools. Where a node has its tool's name, the inner span is the tool's."""
    names = {request.name for model in models for request in model.requests or ()}
    names -= {conventions.tool_name(span) for span in marked}
    found = [span for span in forest.spans if span.name in names and conventions.may_be_a_tool(span)]
    outer = {parent for span in found if (parent := forest.parent[span]) and parent.name == span.name}
    return [span for span in found if span not in outer]


def _key(call_id: str | None, name: str) -> str | None:
    return f"{call_id} {name}" if call_id else None


def _pairing_name(name: str) -> str:
    """A handoff's span is not named like its request."""
    return _HANDOFF if name.startswith(_HANDOFF) else name


def _has_arguments_of(span: Span, call: ToolSpan) -> bool:
    return call.request is not None and call.request.arguments == contents.arguments_of(span)


def is_structured_output(call: ToolSpan) -> bool:
    """How LangChain asks for an answer in a schema; nothing runs."""
    return call.reply is not None and str(call.reply.content).startswith("Returning structured response")


def _is_copy(forest: Forest, span: Span) -> bool:
    parent = forest.parent[span]
    if parent is None or forest.kinds[parent] is not Kind.TOOL:
        return False
    ids = {conventions.call_id(parent), conventions.call_id(span)} - {None}
    return conventions.tool_name(parent) == conventions.tool_name(span) and len(ids) < 2


def _find_replies(forest: Forest, calls: Sequence[ToolSpan]) -> None:
    """A refusal leaves no span. It stands in the output of the node that refused, or in the model's next input."""
    lacking = [call for call in calls if call.asked_by and call.request and call.request.id and _lacks_result(call)]
    if not lacking:
        return
    spans = sorted(forest.spans, key=lambda span: span.start)
    starts = [span.start for span in spans]
    agents = forest.inherited(lambda span: _agent_begun_by(forest, span))
    for call in lacking:
        assert call.asked_by is not None
        assert call.request is not None
        asker = call.asked_by.span
        after = bisect.bisect_right(starts, asker.start)
        for span in spans[after : after + _REPLY_WITHIN]:
            kind = forest.kinds[span]
            if span in call.asked_by.copies or (span.end or span.start) < (asker.end or 0):
                continue
            is_same_agent = agents[span] == agents[asker] and _graph_of(span) in (None, _graph_of(asker))
            if kind is Kind.MODEL:
                call.reply = _reply_given(span, call.request, is_same_agent=is_same_agent)
            elif kind is Kind.OTHER and is_same_agent and call.span is None:
                call.reply = contents.replies_in(span, given=False).get(call.request.id)
            if call.reply and not (call.span and isinstance(call.reply.content, Cut)):
                break
            call.reply = None
        node = forest.parent[asker]
        namespace = conventions.namespace_of(asker)
        while call.reply is None and not call.span and node and namespace == (conventions.namespace_of(node) or ""):
            call.reply = contents.replies_in(node, given=False).get(call.request.id)
            node = forest.parent[node]


def _lacks_result(call: ToolSpan) -> bool:
    if call.span is None:
        return True
    stored = contents.stored_output(call.span)
    return isinstance(stored, str) and contents.output_of(call.span).cut_text is not None


def _reply_given(span: Span, request: ToolRequest, *, is_same_agent: bool) -> ToolResult | None:
    """Ids repeat. Another agent has this call's result only if it was handed the history, with this very request."""
    reply = contents.replies_in(span, given=True).get(request.id)
    if reply is None or reply.name not in (None, request.name):
        return None
    asked = [one for message in contents.prompt_of(span).messages for one in message.requests if one.id == request.id]
    if is_same_agent:
        return reply if not asked or asked[-1].name == request.name else None
    return reply if asked[-1:] == [request] else None


def _agent_begun_by(forest: Forest, span: Span) -> object:
    """What tells one agent's run from another's. An agent keeps its name over a pause."""
    return span if forest.kinds[span] is Kind.TOOL else conventions.agent_of(span)


def _graph_of(span: Span) -> str | None:
    namespace = conventions.namespace_of(span)
    return None if namespace is None else namespace.rpartition("|")[0]


def settle(call: Draft, result: ToolResult) -> None:
    is_cut = isinstance(result.content, Cut)
    call.result = str(result.content) if is_cut else plain(result.content)
    call.usage = result.usage
    call.outcome, call.exit_code = judge(call.result, result.failed or None)
    start = start_of(call.result) if call.outcome == OK and isinstance(call.result, str) else None
    if start is not None:
        call.outcome, call.exit_code = judge(start, None)
    if is_cut:
        call.note(Note.CUT_SHORT)
    if is_cut and call.outcome == OK and not _claims_success(start):
        call.outcome = UNKNOWN


def settle_as_failed(call: Draft, cause: str | None, result: ToolResult) -> None:
    """A runtime may mark a span as an error for what a person declined, or for a call that it refused itself."""
    texts = (plain(result.content), cause, (cause or "").partition(": ")[2])
    for text in texts:
        if (row := result_row(text)) and (row.outcome != ERROR or row.never_ran or row.is_unknown_tool):
            settle(call, ToolResult(None, text, failed=True))
            return
    call.result = cause or plain(result.content)
    call.outcome = ERROR


def _claims_success(start: object) -> bool:
    return isinstance(start, dict) and (start.get("ok") is True or start.get("success") is True)
