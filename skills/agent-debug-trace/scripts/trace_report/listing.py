"""The runs in a stream of spans, with a few fields kept for each trace and eight bytes for a span."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field

from _shared.spans import contents, conventions
from _shared.spans.conventions import Ending, Kind, Outcome
from _shared.spans.nodes import Mapper
from _shared.spans.records import Span, moment

from .reports import Listed

_RANK = {Outcome.OK: 0, Outcome.UNFINISHED: 1, Outcome.INTERRUPTED: 2, Outcome.ERROR: 3}


@dataclass(slots=True)
class _Part:
    """The spans of one trace that name the same thread, or none."""

    ids: "array[int]" = field(default_factory=lambda: array("q"))  # hashed
    start: int = 0
    caller: int = 0  # the parent of its first span
    has_work: bool = False  # a node, model call or tool call
    is_closed: bool = False  # a root, or a span that is around work and not part of it
    root: Ending | None = None
    tasks: dict[str, tuple[int, Ending]] = field(default_factory=dict)  # of the last step: the last attempts
    step: tuple[int, object] = (0, None)
    replies: list[str | None] | None = field(default_factory=list)  # while it has only model calls: their ids


@dataclass(frozen=True)
class Index:
    runs: list[Listed]  # newest first
    trace_ids: dict[str | None, set[str]]  # by thread
    spans: int
    other_traces: int  # with no thread, node, model call or tool call


def index_runs(spans: Iterable[Span], own_key: str | None, mapper: Mapper | None) -> Index:
    traces: dict[str, dict[str | None, _Part]] = {}
    replied: dict[str | None, str] = {}
    total = 0
    for total, span in enumerate(spans, 1):  # noqa: B007
        thread_id = next(iter(conventions.threads_of(span, own_key)), None)
        parts = traces.setdefault(span.trace_id, {})
        part = parts.get(thread_id) or parts.setdefault(thread_id, _Part())
        kind = conventions.kind_of(span)
        reply = contents.response_id(span) if kind is Kind.MODEL else None
        if reply and thread_id:
            replied[reply] = thread_id
        if part.replies is not None:
            part.replies = [*part.replies, reply] if reply and not thread_id and len(part.replies) < 10 else None
        _note(part, span, kind, mapper)

    groups: dict[tuple[str | None, str], list[tuple[str, _Part]]] = {}
    trace_ids: dict[str | None, set[str]] = {}
    copies: dict[str, int] = {}
    idle = []
    for trace_id, parts in traces.items():
        bare = parts.pop(None, None)
        if len(parts) > 1:
            _fold_nested(parts)
        for place, (thread_id, part) in enumerate(parts.items()):
            groups.setdefault((thread_id, ""), []).append((trace_id, part))
            trace_ids.setdefault(thread_id, set()).add(trace_id)
            if bare:
                part.ids.extend(() if place else bare.ids)
                part.is_closed |= bare.is_closed
                if len(parts) == 1:
                    part.root, part.tasks = part.root or bare.root, part.tasks or bare.tasks
        if bare and not parts:
            if bare.replies and all(reply in replied for reply in bare.replies):  # a second instrumentor's copies
                trace_ids.setdefault(thread := replied[bare.replies[0]], set()).add(trace_id)
                copies[thread] = copies.get(thread, 0) + len(set(bare.ids))
            elif bare.has_work:
                groups[None, trace_id] = [(trace_id, bare)]
            else:
                idle.append((trace_id, bare))
    if not groups:  # with no agent in sight, every trace is a run
        groups, idle = {(None, trace_id): [(trace_id, part)] for trace_id, part in idle}, []
    runs = [_listed(thread_id, group, copies.get(thread_id or "", 0)) for (thread_id, _), group in groups.items()]
    runs.sort(key=lambda run: run.time.timestamp() if run.time else 0, reverse=True)
    return Index(runs, trace_ids, total, len(idle))


def _fold_nested(parts: dict[str | None, _Part]) -> None:
    """An agent that another calls may have a conversation id of its own. It is part of its caller's run."""
    holder = {span: part for part in parts.values() for span in part.ids}
    for thread_id, part in sorted(parts.items(), key=lambda pair: -pair[1].start):
        if (caller := holder.get(part.caller)) and caller.start < part.start:
            caller.ids.extend(parts.pop(thread_id).ids)


def _note(part: _Part, span: Span, kind: Kind, mapper: Mapper | None) -> None:
    part.ids.append(hash(span.span_id))
    if span.start <= (part.start or span.start):
        part.start, part.caller = span.start, hash(span.parent_id)
    namespace = conventions.namespace_of(span)
    node = namespace or (mapper(span) if mapper else None) or conventions.agent_of(span)
    part.has_work |= bool(node) or kind is not Kind.OTHER
    part.is_closed |= not span.parent_id or (kind is Kind.OTHER and not namespace)
    if not span.parent_id:
        part.root = conventions.ending_of(span)
    is_deferred = "pydantic_ai.tool.deferral.name" in span.attributes
    if is_deferred or span.name == "turn":  # where agents that stay green record how they stopped
        if span.start >= part.step[0] or is_deferred:
            part.step, part.tasks = (span.start, None), {"": (0, conventions.ending_of(span))}
    elif node and kind is Kind.OTHER and "|" not in node:
        step = conventions.metadata(span, "langgraph_step")
        if (step != part.step[1] or not namespace) and not part.tasks.get(""):
            if (ended := span.end or span.start) < part.step[0]:
                return
            part.step, part.tasks = (ended, step), {}
        if (span.end or 0) >= part.tasks.get(node, (0,))[0]:  # a node's own span ends after those inside it
            part.tasks[node] = span.end or 0, conventions.ending_of(span)


def _listed(thread_id: str | None, group: list[tuple[str, _Part]], copies: int) -> Listed:
    decisive = [it for it in group if it[1].has_work or not it[1].root or it[1].root.outcome is not Outcome.OK]
    trace_id, newest = max(decisive or group, key=lambda pair: pair[1].start)
    endings = [Ending(ending.outcome, ": ".join(filter(None, (node.partition(":")[0], ending.cause))))
               for node, (_, ending) in newest.tasks.items()]  # fmt: skip
    ending = max([*endings, newest.root or Ending(Outcome.OK)], key=lambda it: _RANK[it.outcome])
    if not newest.is_closed:
        ending = Ending(Outcome.UNFINISHED, "no root span")
    cause = None if ending.outcome is Outcome.OK else ending.cause
    spans = copies + sum(len(set(part.ids)) for _, part in group)
    return Listed(thread_id, trace_id, len(group), spans, moment(newest.start), ending.outcome, cause)
