"""What every checkpoint source gives, whatever runtime wrote the data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Protocol

from ..events import threads as whole
from ..events.coverage import Coverage
from ..events.records import Status

ALL_THREADS = 10**9  # as a limit


class Storage(StrEnum):
    """How a key stands in a checkpoint."""

    VALUE = "value"
    NULL = "null"
    DELTA = "delta-stored"
    CLEARED = "no stored value"
    MISSING = "blob missing"
    UNDECODABLE = "undecodable"
    NEVER_WRITTEN = "never written"


@dataclass(frozen=True)
class Field:
    storage: Storage
    value: Any = None
    known: bool = False  # whether `value` is the key's value
    size: int | None = None  # stored bytes, where they can be told apart from other keys'
    written_by: tuple[str, ...] = ()
    written_at: int | None = None  # the step
    note: str | None = None
    is_lost: bool = False  # delta-stored, and the start of its chain is gone

    @property
    def present(self) -> bool:
        return self.storage not in (Storage.CLEARED, Storage.MISSING, Storage.NEVER_WRITTEN)


@dataclass(frozen=True)
class Task:
    """What one node did when it was run from a checkpoint."""

    id: str
    node: str
    finished: bool = False
    error: str | None = None
    interrupts: tuple[Any, ...] = ()
    answers: tuple[Any, ...] = ()  # in order; only the last question is stored
    unapplied_answers: tuple[Any, ...] = ()  # stored, though the task did not go on
    writes: tuple[tuple[str, Any], ...] = ()
    sent: Any = None  # what a Send gave it in place of the state
    route: tuple[str, ...] = ()  # the nodes that it made due
    is_call: bool = False  # a @task, whose caller may catch its error


@dataclass(frozen=True)
class NodeError:
    node: str
    error: str
    has_output: bool  # a later attempt succeeded, or the failure came after the node's own work
    sent: Any = None


def errors_of(tasks: Sequence[Task]) -> tuple[NodeError, ...]:
    return tuple(NodeError(task.node, task.error, task.finished, task.sent) for task in tasks if task.error is not None)


@dataclass(frozen=True)
class WaitingJoin:
    """A node that runs once all of several others have, when only some of them have."""

    node: str  # its path
    has: tuple[str, ...]
    lacks: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.node} still waits for {', '.join(self.lacks)} (it has {', '.join(self.has)})"


@dataclass(frozen=True)
class Checkpoint:
    id: str
    time: datetime | None
    fields: Mapping[str, Field]
    parent_id: str | None = None
    step: int | None = None
    source: str | None = None  # input, loop, update or fork
    nodes: tuple[str, ...] = ()  # those that ran to produce it
    next: tuple[str, ...] | None = None  # None: not recorded
    tasks: tuple[Task, ...] | None = None  # None: not recorded
    waiting_joins: tuple[WaitingJoin, ...] | None = None  # None: not recorded
    conflict: Task | None = None  # stands for the tasks whose writes LangGraph refused
    status: Status | None = None  # None: the thread went on from here, or the runtime records no outcomes
    superseded: bool = False  # a later checkpoint has this one as its parent
    input: Any = None  # what the run was started with, at an input checkpoint
    metadata: Mapping[str, Any] = field(default_factory=dict)
    problem: str | None = None  # why it could not be read at all


@dataclass(frozen=True)
class HistoryLine:
    id: str
    time: datetime | None
    size: int | None
    changed: tuple[str, ...] | None  # None: there is no readable checkpoint before it to compare with
    parent_id: str | None = None
    step: int | None = None
    source: str | None = None
    nodes: tuple[str, ...] = ()
    next: tuple[str, ...] | None = None
    marks: tuple[str, ...] = ()
    errors: tuple[NodeError, ...] = ()  # of the step that followed


@dataclass(frozen=True)
class ThreadSummary:
    thread_id: str
    status: Status
    time: datetime | None
    step: int | None = None
    next: tuple[str, ...] | None = None
    detail: str | None = None  # the error, or the node that waits
    earlier_failures: int | None = None  # steps before the newest in which a node raised
    waiting_joins: tuple[WaitingJoin, ...] = ()  # with which its run ended


@dataclass(frozen=True)
class Subgraph:
    namespace: str
    parent_namespace: str
    parent_checkpoint_id: str | None
    parent_step: int | None
    checkpoints: int
    summary: ThreadSummary


@dataclass(frozen=True)
class ThreadFilter:
    limit: int
    statuses: frozenset[Status] = frozenset()
    since: datetime | None = None
    until: datetime | None = None
    with_errors: bool = False  # at any step, whatever came after

    def is_in_age_range(self, time: datetime | None) -> bool:
        if time is None:
            return not (self.since or self.until)
        return (not self.since or time >= self.since) and (not self.until or time <= self.until)


@dataclass(frozen=True)
class ThreadList:
    threads: Sequence[ThreadSummary]
    total: int | None  # threads in the age range, whatever their status
    has_more: bool


class StoredThread(Protocol):
    """The checkpoints of one thread, or of one subgraph call within it."""

    ids: list[str]  # newest first
    complete: bool  # False when the source was asked for fewer checkpoints than it may hold

    def checkpoint(self, checkpoint_id: str) -> Checkpoint: ...

    def history(self, ids: Sequence[str]) -> Iterator[HistoryLine]: ...

    def warnings(self) -> list[str]:
        return []

    def declared_keys(self) -> list[str] | None:
        """None without a graph."""
        return None

    def missing_nodes(self) -> list[str]:
        """Those that are due at the newest checkpoint, and that the graph does not have."""
        return []

    def failed_ids(self) -> list[str] | None:
        """The checkpoints from which a node raised, newest first; None if errors are not recorded."""
        return None


class Source(Protocol):
    """For looking at checkpoints. A method with a body here is one that only LangGraph has more to say to."""

    part: str  # of the database, that is read: a schema or a table. It may be empty

    def origin(self) -> dict[str, str]:
        """What was read and by whose code, as `label: value`. Ask last: some of it is decided on the way."""

    def thread(self, thread_id: str, namespace: str = "", depth: int | None = None) -> StoredThread:
        """`depth` is the number of newest checkpoints that the caller needs; None for all."""

    def threads(self, wanted: ThreadFilter) -> ThreadList | None:
        """None when the source cannot list its threads."""

    def threads_starting(self, prefix: str) -> list[str]:
        """A few of those whose id starts so."""

    def namespaces(self, thread_id: str) -> list[str]:
        """Those of the thread's subgraph calls, newest first."""
        return []

    def subgraphs(self, thread_id: str, namespaces: Sequence[str]) -> list[Subgraph]:
        return []

    def elsewhere(self, thread_id: str) -> Mapping[str, bool] | None:
        """Each other schema that may hold the thread, and whether it can be read. None in a store without schemas."""
        return None


class ThreadStore(Source, Protocol):
    """The same source, for reading whole threads."""

    can_be_read_in_slices: bool = False  # another process opens it cheaply, and reads a few threads without the rest
    can_be_asked_meanwhile: bool = False  # for `versions`, while another call is under way
    narrows: bool = False  # `narrowed` can leave out threads by `mentions`

    def describe(self, coverage: Coverage) -> None:
        """What it is, and what it can tell."""

    def thread_ids(self, since: datetime | None) -> list[str] | None:
        """Of those that were active since then, oldest first. None when the source cannot list them."""

    def versions(self, thread_ids: Sequence[str]) -> Mapping[str, str]:
        """For each of those that exist, a token that changes when the thread does.

        Equal tokens mean equal threads, in any process and on any day. A token holds no stored text.
        """

    def read(self, thread_ids: Sequence[str], coverage: Coverage) -> Iterator[whole.Thread]:
        """Those that exist, in that order, each the same whichever others are read.

        What is skipped in a thread is among its doubts. What else holds for it is added to `coverage` just before it
        is given; what holds for the whole source is left to `describe`.
        """

    def has_read_encrypted(self) -> bool:
        """Whether a thread that `read` has given so far is stored encrypted. Ask after each, before keeping it."""
        return False

    def version_now(self, thread_id: str) -> str | None:
        """Asked again and again, of a thread that may not exist. None where only opening the store anew would tell."""
        return None

    def release(self) -> None:
        """Ends its transaction, if it has one."""
        return

    def thread_count(self) -> int | None:
        thread_ids = self.thread_ids(None)
        return None if thread_ids is None else len(thread_ids)

    def neighbours(self, thread_id: str, count: int) -> list[str] | None:
        """The threads with the nearest ids, in a store that finds those far quicker than its newest."""
        return None

    def narrowed(self, thread_ids: Sequence[str], mentions: Sequence[str], meta: Mapping[str, str]) -> Sequence[str]:
        """Without threads that certainly lack one of the texts or of the metadata, where the store can tell."""
        return thread_ids
