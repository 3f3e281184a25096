"""What the skill prints, as text or as JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from _shared.spans.conventions import Outcome


@dataclass(frozen=True)
class Tokens:
    input: int | None
    cache_read: int | None
    cache_write: int | None
    output: int | None
    calls: int
    calls_without_usage: int
    duplicates: int


@dataclass(frozen=True)
class ToolCalls:
    """As the other skills count them: with those that have no span, and several attempts at one as one."""

    total: int
    failed: int


@dataclass(frozen=True)
class Call:
    """One span: an attempt, if a call has several."""

    kind: str  # model, tool or handoff
    name: str | None
    span_id: str
    seq: int  # of its event in the thread
    outcome: str  # a span's, or `declined`
    cause: str | None
    offset: float  # seconds after the start of its trace
    seconds: float | None
    input_tokens: int | None = None
    output_tokens: int | None = None
    requests: Sequence[str] = ()
    arguments: Any = None
    result: Any = None


@dataclass(frozen=True)
class Node:
    node: str
    step: int | None
    outcome: Outcome
    cause: str | None
    raised_in: str | None  # the name of the deepest span with that error, if it is not the node's own
    trace_id: str
    span_id: str | None
    offset: float
    seconds: float | None
    attempt: int  # of `attempts` at one task, in one trace
    attempts: int
    worker: int  # of `workers`: the tasks of this node in this step
    workers: int
    parallel: bool  # the step has other tasks
    resumed_in_trace_id: str | None
    resumes_trace_id: str | None
    calls: Sequence[Call]


@dataclass(frozen=True)
class Trace:
    trace_id: str
    time: datetime | None
    seconds: float
    outcome: Outcome
    cause: str | None
    calls: Sequence[Call]  # outside any node


@dataclass(frozen=True)
class NeverRun:
    tool: str
    call_id: str | None
    arguments: Any
    node: str | None
    span_id: str  # of the model call that asked
    seq: int
    outcome: str  # that of its event
    reply: Any  # what the model was told, if that is recorded


@dataclass(frozen=True)
class Unmapped:
    span_id: str
    trace_id: str
    name: str
    outcome: Outcome
    seconds: float | None
    during: str | None  # the node that was running when it began


@dataclass(frozen=True)
class Run:
    thread_id: str | None
    instrumentation: Sequence[str]
    spans: int
    duplicate_spans: int
    status: str  # the outcome in the words of the other skills
    outcome: Outcome
    cause: str | None
    traces: Sequence[Trace]
    nodes: Sequence[Node]
    declared_by: str  # or why none are
    has_declared_nodes: bool
    not_run: Sequence[str]
    not_run_known: bool  # False: no nodes are declared, or none are recorded
    doubts: Sequence[str]  # why a missing span may prove nothing
    never_run: Sequence[NeverRun]
    replies_not_recorded: int  # model calls whose requests cannot be seen
    tokens: Tokens
    tool_calls: ToolCalls
    unmapped: Sequence[Unmapped]


@dataclass(frozen=True)
class ListedRun:
    thread_id: str | None
    trace_id: str  # the one that says how it stands
    traces: int
    spans: int
    time: datetime | None  # when the last of them began
    outcome: Outcome
    cause: str | None


@dataclass(frozen=True)
class Listing:
    spans: int
    total: int
    other_traces: int  # with no thread, node, model call or tool call
    runs: Sequence[ListedRun]  # newest first


@dataclass(frozen=True)
class Stretch:
    same: bool
    first: Sequence[str]
    second: Sequence[str]


@dataclass(frozen=True)
class Side:
    thread_id: str | None
    trace_id: str  # the first
    outcome: Outcome
    path: Sequence[str]
    doubts: Sequence[str]


@dataclass(frozen=True)
class Comparison:
    same: bool | None  # None: a run has no node spans
    runs: Sequence[Side]
    stretches: Sequence[Stretch]
    last_common_node: str | None  # where they part


@dataclass(frozen=True)
class SpanDetail:
    span_id: str
    trace_id: str
    parent_id: str | None
    name: str
    kind: str
    node: str | None
    time: datetime | None
    seconds: float | None
    outcome: Outcome
    cause: str | None
    input: Any
    output: Any
    events: Sequence[Mapping[str, Any]]
    attributes: Mapping[str, Any]
    dropped_attributes: int
