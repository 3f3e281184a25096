"""What one version of the code did in one step, as plain data that another process can compare."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from _shared.checkpoints.langgraph.entries import Key

from .marks import Mark

MODEL, TOOL, SUB_AGENT = "model", "tool", "sub-agent"
Request = Mapping[str, Any]  # has one of those three keys, which says what is called


class StepId(NamedTuple):
    checkpoint: Key  # that it began from
    node: str  # with the nodes around it: research/tools
    task_id: str
    result_id: str | None  # the checkpoint that it led to
    recorded_error: str | None  # with which it ended


class Reason(StrEnum):
    """Why a node was not run to its end."""

    NO_REPLY = "the model's reply was not recorded"
    NO_RESULT = "a tool's result was not recorded"
    NO_ANSWER = "the answer to its question was not recorded"
    INNER_UNFINISHED = "its sub-agent left no result to go on with"
    STOPPED = "the guard stopped it"
    RAISES_IN_BOTH = "it raises in both versions, and did not when it was recorded"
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
