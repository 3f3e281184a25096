"""What the skill found. Field names are the JSON names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from _shared.checkpoints.records import HistoryLine, NodeError, Storage, Subgraph, ThreadSummary
from _shared.display.wording import Line
from _shared.events.histories import Unanswered
from _shared.events.previews import Brief
from _shared.events.records import Status


@dataclass(frozen=True)
class ExpectedKey:
    key: str
    present: bool
    storage: Storage


@dataclass(frozen=True)
class KeySummary:
    key: str
    storage: Storage
    preview: Brief | None = field(compare=False)
    size: int | None
    size_is_stored: bool  # else it is the value's size as JSON
    written_by: Sequence[str]
    written_at_step: int | None
    note: str | None


@dataclass(frozen=True)
class NodeInterrupt:
    node: str
    value: Any
    answers: Sequence[Any]


@dataclass(frozen=True)
class PendingWrite:
    node: str
    task_id: str
    key: str | None  # None: the node finished and wrote no key
    preview: Brief | None


@dataclass(frozen=True)
class BadStop:
    """A stored reply that was cut off, filtered, malformed or empty."""

    position: int
    kind: str
    stop_reason: str | None
    output_tokens: int | None


@dataclass(frozen=True)
class Block:
    id: str
    parent_id: str | None
    created_at: datetime | None
    step: int | None
    source: str | None
    nodes: Sequence[str]
    current_step: Any  # the value of `step_key`
    status: Status | None
    superseded: bool
    keys: Sequence[str]
    expected: Sequence[ExpectedKey]
    next: Sequence[str]
    next_is_recorded: bool
    records_outcomes: bool  # if not, empty `errors` and `interrupts` prove nothing
    errors: Sequence[NodeError]
    interrupts: Sequence[NodeInterrupt]
    answered_interrupts: Sequence[NodeInterrupt]
    messages_key: str | None
    message_count: int | None
    unanswered_tool_calls: Sequence[Unanswered] | None
    misplaced_results: Sequence[str]
    bad_stops: Sequence[BadStop]
    pending_writes: Sequence[PendingWrite]
    pending_writes_applied: bool
    input: Line | None
    fields: Sequence[KeySummary]
    problem: str | None


@dataclass(frozen=True)
class RawBlock(Block):
    values: Mapping[str, Any]
    metadata: Mapping[str, Any]
    raw_input: Any
    writes: Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class AboutThread:
    thread_id: str
    namespace: str
    total: int
    total_is_exact: bool
    command: str  # selects this thread and subgraph again
    thread_command: str  # the thread alone


@dataclass(frozen=True)
class Checkpoints(AboutThread):
    step_key: str | None
    expected_from: str | None
    expected_are_declared: bool  # by the graph, and not asked for
    checkpoints: Sequence[Block]
    subgraphs: Sequence[Subgraph]
    subgraph_count: int
    missing_nodes: Sequence[str]  # that are due, and that today's graph lacks
    earlier_failures: int | None  # steps before the ones shown in which a node raised
    latest_earlier_failure: HistoryLine | None


@dataclass(frozen=True)
class History(AboutThread):
    history: Sequence[HistoryLine]
    older: int  # how many checkpoints follow the last line


@dataclass(frozen=True)
class KeyValue:
    id: str
    step: int | None
    created_at: datetime | None
    storage: Storage
    found: bool
    value: Any
    note: str | None


@dataclass(frozen=True)
class KeyValues(AboutThread):
    key: str
    checkpoints: Sequence[KeyValue]


@dataclass(frozen=True)
class Change:
    path: str
    change: str  # added, removed, changed or unknown
    before: Any
    after: Any


@dataclass(frozen=True)
class Diff(AboutThread):
    before_id: str
    after_id: str
    before_step: int | None
    after_step: int | None
    changes: Sequence[Change]
    change_count: int
    unchanged: Sequence[str]


@dataclass(frozen=True)
class Threads:
    threads: Sequence[ThreadSummary]
    total: int | None
    has_more: bool
    filters: str | None
    statuses: Sequence[Status]  # that were asked for
    values: Sequence[KeyValue]  # with --key, one for each thread
    command: str


@dataclass(frozen=True)
class NotFound:
    thread_id: str
    other_schemas: Sequence[str] | None
    newest_threads: Sequence[ThreadSummary] | None
    subgraphs: Sequence[Subgraph]
    command: str
    checkpoints: Sequence[Block] = ()
    history: Sequence[HistoryLine] = ()


Result = Checkpoints | History | KeyValues | Diff | Threads | NotFound
