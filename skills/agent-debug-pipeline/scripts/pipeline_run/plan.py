"""What the user asked to run. Light, since it is imported before the restart."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from _shared.display.text import listed
from _shared.errors import WrongCall, did_you_mean
from _shared.replay.flags import RunOptions, ThreadChoice


class Mode(Enum):
    LIST = auto()
    NODE = auto()
    RANGE = auto()
    ROUTE = auto()
    RESUME = auto()
    NEW_TURN = auto()  # the whole graph, on an input
    LAST_TURN = auto()  # the whole graph, as the thread ran it


@dataclass(frozen=True)
class Plan:
    mode: Mode
    first: str | None  # the node of --node, --from or --route
    last: str | None
    answer: Any  # of --resume
    sets: Mapping[str, Any]
    thread: ThreadChoice | None
    options: RunOptions
    no_graph: bool
    checks_errors: bool = True  # these two decide the exit code of a check
    checks_record: bool = False


def check_node(name: str | None, known: Iterable[str]) -> None:
    nodes = [node for node in known if not node.startswith("__")]
    if name is not None and name not in nodes:
        raise WrongCall(f"there is no node {name!r}{did_you_mean(name, nodes)}", f"use one of: {listed(nodes, 1200)}")
