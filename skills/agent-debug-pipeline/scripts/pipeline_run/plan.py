"""What the user asked to run."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from _shared.replay.flags import RunFlags, ThreadChoice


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
    flags: RunFlags
    real_tools: frozenset[str]
    live: bool
    names_graph: bool  # by a flag, which wins over the setting `stages`
    no_graph: bool
    show_secrets: bool  # in a written test's fixture
