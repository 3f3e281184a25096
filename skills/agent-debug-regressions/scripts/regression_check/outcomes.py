"""What one version of the code did in one step, as plain data that another process can compare."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from _shared.checkpoints.langgraph.entries import Key

from .marks import Mark

MODEL, TOOL, SUB_AGENT, FUNCTION, STOPPED = CALLED = ("model", "tool", "sub-agent", "function", "stopped")
Request = Mapping[str, Any]  # has one of those keys, which says what is called


class StepId(NamedTuple):
    checkpoint: Key  # that it began from
    node: str  # with the nodes around it: research/tools
    task_id: str
    result_id: str | None  # the checkpoint that it led to
    recorded_error: str | None  # with which it ended

    def is_in(self, node: str) -> bool:
        return f"{self.node}/".startswith(f"{node}/")


class Reason(StrEnum):
    """Why a step was not replayed as it would run in production."""

    NO_REPLY = "the model's reply was not recorded"
    NO_RESULT = "a tool's result was not recorded"
    NO_ANSWER = "the answer to its question was not recorded"
    INNER_UNFINISHED = "its sub-agent left no result to go on with"
    STOPPED = "the guard stopped it"
    WENT_ON = "the guard stopped something, and it went on without"
    TOOL_FAILED = "a tool failed, and what became of its error was taken from the record"
    NO_STORE = "it read the store, which is empty here since the graph has none of its own"
    RAISES_IN_BOTH = "it raises in both versions, and the record has no such error"
    TOO_SLOW = "its earlier steps failed too slowly"
    NO_NODE = "the graph has no such node"
    NO_GRAPH = "there is no graph for it"
    OTHER_GRAPH = "another graph wrote the thread"
    UNSAVED = "the steps of a run were not saved, or were deleted"
    DAMAGED = "its stored state cannot be read whole"
    CHANGED = "the thread changed while it was replayed"


_NOT_RUN = {Reason.TOO_SLOW, Reason.NO_NODE, Reason.NO_GRAPH, Reason.OTHER_GRAPH}
_NOT_RUN |= {Reason.UNSAVED, Reason.DAMAGED, Reason.CHANGED}


class Cut(NamedTuple):
    reason: Reason
    detail: str = ""


class Raised(NamedTuple):
    text: str
    place: str = ""  # is not compared: lines move
    is_of_edges: bool = False  # on the recorded write


@dataclass(frozen=True)
class Outcome:
    """Where the node was cut or raised, a route is that of its edges on the recorded write."""

    requests: Sequence[Request] = ()
    update: Mapping[str, Any] | None = None  # None: it did not end
    route: Sequence[str] | None = None
    error: Raised | None = None
    cut: Cut | None = None
    lost_classes: Sequence[str] = ()  # of its stored state, which this version lacks
    marks: frozenset[Mark] = frozenset()  # what ran
    marks_of_edges: frozenset[Mark] = frozenset()  # on the recorded write
    is_of_another_graph: bool = False  # as it seems to this version, which may only have renamed its nodes

    @property
    def has_run(self) -> bool:
        return self.cut is None or self.cut.reason not in _NOT_RUN

    @property
    def has_ended(self) -> bool:
        """By itself. It may have been cut all the same, by what it had to do without."""
        return self.update is not None


@dataclass
class Seen:
    """What a version's workers have met beside the steps."""

    marks: set[Mark] = field(default_factory=set)  # of imports, and of building graphs
    graph_names: set[str] = field(default_factory=set)
    nodes: set[str] = field(default_factory=set)  # of the recorded steps, whatever --node says
    missing: set[str] = field(default_factory=set)  # threads that were asked for, and are not in the store
    lacks: dict[str, str] = field(default_factory=dict)  # of the replay, by what they are about
    policies: dict[str, str] = field(default_factory=dict)

    def add(self, other: "Seen") -> None:
        self.marks |= other.marks
        self.graph_names |= other.graph_names
        self.nodes |= other.nodes
        self.missing |= other.missing
        self.lacks |= other.lacks
        self.policies |= other.policies
