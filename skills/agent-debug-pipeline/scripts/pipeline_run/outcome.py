"""What a run gives, whichever runtime made it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from _shared.display.text import listed
from _shared.errors import WrongCall, did_you_mean
from _shared.replay.recording import Recording
from _shared.replay.runs import Run
from _shared.replay.starts import Start


@dataclass(frozen=True)
class Recorded:
    node: str
    output: Mapping[str, Any] | None
    error: str | None = None
    has_interrupt: bool = False
    route: Sequence[str] | None = None


@dataclass(frozen=True)
class Outcome:
    run: Run
    started_from: str
    recorded: Sequence[Recorded] | None = None
    start: Start = field(default_factory=Start)
    answers: Recording = field(default_factory=Recording)  # as they were before the run


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    conditional: bool


@dataclass(frozen=True)
class Shape:
    nodes: Sequence[str]
    edges: Sequence[Edge] = ()


def check_node(name: str | None, known: Iterable[str]) -> None:
    nodes = [node for node in known if not node.startswith("__")]
    if name is not None and name not in nodes:
        raise WrongCall(f"there is no node {name!r}{did_you_mean(name, nodes)}", f"use one of: {listed(nodes, 1200)}")
