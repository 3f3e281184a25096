"""What in a thread's spans was cut, is missing, or is of a kind that we do not know."""

import re
from collections.abc import Iterator

from ..files.inputs import Skipped
from . import contents, conventions, event_messages
from .conventions import RUNS_A_TOOL, Kind
from .cut_values import cut_values_in
from .records import Span, SpanEvent
from .tree import Forest

NO_PARENT = "parents that spans name and the input lacks"
CUT_SHORT = "values that a server or an SDK cut short"
_UNKNOWN_SPANS = "spans of a kind that is not known"
_UNKNOWN_STATUSES = "spans with a status that is not known"
_UNKNOWN_EVENTS = "span events of a kind that is not known, with messages or calls"

_KNOWN_EVENTS = {"exception", event_messages.CHOICE, *event_messages.ROLES, *event_messages.LIKE_ATTRIBUTES}
_REPEATS = re.compile(r"(?i)chunk|token|delta|stream|evaluation")  # of what the span holds whole, or its grades
_ACTION = re.compile(
    r"(?i)(?:^|[._ ])(?:tool[._ -]?(?:call|use|name|result|response|invocation)|function_(?:call|response))(?![a-z])"
)
_MESSAGES = re.compile(r"gen_ai\.(?:prompt|completion|(?:input|output)\.messages|event\.content)|llm\.\w+_messages")


def doubts_in(forest: Forest, place: str) -> Skipped:
    """Missing parents keep no check from passing: any run that is still going has no root."""
    doubts = Skipped()
    near_calls = _near_calls(forest)
    for span in forest.spans:
        where = f"{place}span {span.span_id[:8]}"
        if span in forest.orphans:
            doubts.add(NO_PARENT, where, loses_data=False)
        if span.dropped:
            doubts.add("attributes that the SDK dropped", where, span.dropped, loses_data=False)
        if cut := cut_values_in(span):
            doubts.add(CUT_SHORT, where, cut, loses_data=False)
        if conventions.has_unknown_status(span):
            doubts.add(_UNKNOWN_STATUSES, f"{where}: {span.other_status[:40]!r}")
        if forest.kinds[span] is Kind.OTHER and span not in near_calls and (kind := unread_kind(span)):
            doubts.add(_UNKNOWN_SPANS, f"{where}: {kind[:40]!r}")
        for event in _unread_events(span, forest.kinds[span]):
            doubts.add(_UNKNOWN_EVENTS, f"{where}: {event.name[:40]!r}")
    return doubts


def unread_kind(span: Span) -> str | None:
    """Of a span that is no call to us: its kind or name, if it seems to be one."""
    attributes = span.attributes
    if kinds := conventions.kinds_of(span):
        unknown = min(kinds - conventions.OTHER_KINDS, default=None)
        has_acted = unknown and (span.is_error or contents.has_content(span) or any(map(_ACTION.search, attributes)))
        return unknown if has_acted else None
    is_mcp_call = attributes.get("mcp.method.name") == "tools/call"
    has_acted = is_mcp_call or any(_ACTION.search(key) or _MESSAGES.match(key) for key in attributes)
    return span.name or "no name" if has_acted and not conventions.namespace_of(span) else None


def has_unread_events(span: Span) -> bool:
    return any(_unread_events(span, Kind.OTHER))


def _unread_events(span: Span, kind: Kind) -> Iterator[SpanEvent]:
    """On a tool's own span, an event that speaks of its call says nothing new."""
    for event in span.events:
        if event.name in _KNOWN_EVENTS or _REPEATS.search(event.name):
            continue
        speaks_of_calls = kind not in RUNS_A_TOOL and any(map(_ACTION.search, (event.name, *event.attributes)))
        has_messages = event.name.startswith("gen_ai.") and event.attributes.keys() & {"content", "message"}
        if speaks_of_calls or has_messages or any(map(_MESSAGES.match, event.attributes)):
            yield event


def _near_calls(forest: Forest) -> set[Span | None]:
    """The spans above a call, which only hold it, and those below one, which are its workings unless an agent's."""
    above: set[Span | None] = set()
    for span in reversed(forest.spans):
        if span in above or forest.kinds[span] is not Kind.OTHER:
            above.add(forest.parent[span])
    below: set[Span | None] = set()
    for span in forest.spans:
        if forest.kinds[span] is not Kind.OTHER or (forest.parent[span] in below and not conventions.agent_of(span)):
            below.add(span)
    return above | below
