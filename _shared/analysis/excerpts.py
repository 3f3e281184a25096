"""A call cut down to what a report shows, for keeping many of them."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from ..display.values import Shortened
from ..events.records import ToolCall

KEPT = 5000  # characters: what is shown, and enough after it to recognise a secret that the cut runs through


@dataclass(frozen=True)
class CallShown:
    run: str
    turn: int
    time: datetime | None
    agent: str | None
    tool: str
    arguments: Any
    result: Any
    outcome: str
    exit_code: int | None
    where: str


def excerpt(it: ToolCall) -> ToolCall:
    if not isinstance(it.result, str) or len(it.result) <= KEPT:
        return it
    result = Shortened.of(it.result, KEPT)
    common = it.run, it.turn, it.time, it.agent, it.order, it.place, it.position
    return ToolCall(*common, it.tool, it.arguments, result, it.outcome, it.exit_code)


def shown(it: ToolCall) -> CallShown:
    return CallShown(
        it.run, it.turn, moment(it.time), it.agent, it.tool, it.arguments, it.result, it.outcome, it.exit_code, it.where
    )


def moment(seconds: float | None) -> datetime | None:
    try:
        return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
    except (ValueError, OverflowError, OSError):
        return None
