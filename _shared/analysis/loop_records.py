"""A loop, of calls or of nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from ..events.records import Event
from ..times import from_epoch


class Level(StrEnum):
    LOOP = "loop"
    WARN = "warn"


class Kind(StrEnum):
    SAME_CALL = "same call"
    SAME_ERROR = "same error"
    SIMILAR_ARGUMENTS = "similar arguments"
    SAME_STEPS = "same steps"
    SAME_NODES = "same nodes"


@dataclass(frozen=True)
class Loop:
    run: str
    tool: str  # or the nodes of a round
    count: int
    level: Level
    kind: Kind
    arguments: Any  # of the first call
    variants: int  # of the arguments
    result: Any
    result_is_identical: bool  # also in its times and ids
    cycle: Sequence[str]  # the tools or nodes of one round, if it is part of one
    edits_between: bool
    first_time: datetime | None
    last_time: datetime | None
    seconds: float | None
    tokens: int | None  # input and output of the model calls that asked
    first_where: str
    last_where: str

    @property
    def is_of_nodes(self) -> bool:
        return self.kind in (Kind.SAME_STEPS, Kind.SAME_NODES)


class Period(NamedTuple):
    first: datetime | None = None
    last: datetime | None = None
    seconds: float | None = None


def period_of(events: Sequence[Event]) -> Period:
    times = [event.time for event in events if event.time is not None]
    if not times:
        return Period()
    return Period(from_epoch(min(times)), from_epoch(max(times)), round(max(times) - min(times), 3))
