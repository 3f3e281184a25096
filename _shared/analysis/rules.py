"""What the user has chosen that bears on the facts."""

import fnmatch
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..errors import WrongCall
from ..events.records import Event


@dataclass(frozen=True)
class LoopRule:
    more_than: int = 5
    warn_at: int = 4
    calls: int = 30  # a window is this many calls,
    seconds: float = 600  # or this long
    allowances: Mapping[str, int] = field(default_factory=dict)  # by a tool's name or a pattern: its own `more_than`
    across_turns: bool = False
    similarity: float | None = None  # if given, arguments need only be this alike, and results do not count

    @property
    def fewest_calls(self) -> int:
        """That may get a warning."""
        return min(self.warn_at, self.more_than + 1, *(count + 1 for count in self.allowances.values()))

    def allowance(self, tool: str) -> int | None:
        return next((count for name, count in self.allowances.items() if fnmatch.fnmatchcase(tool, name)), None)

    def loop_from(self, tool: str) -> int:
        allowance = self.allowance(tool)
        return (self.more_than if allowance is None else allowance) + 1

    def warning_from(self, tool: str) -> int:
        """A tool with an allowance gets no warning before it is in a loop."""
        allowance = self.allowance(tool)
        return min(self.warn_at, self.more_than + 1) if allowance is None else allowance + 1


@dataclass(frozen=True)
class TokenLimits:
    budget: int = 500_000  # for a thread
    jump: int = 20_000
    ceiling: int = 1_000_000  # for an hour
    factor: float = 3.0  # of the last half hour over the baseline


class CallCost(NamedTuple):
    input: float
    output: float


def _no_cost(_reply: Event) -> None:
    return None


@dataclass(frozen=True)
class Rules:
    by: str | None = None  # the key to split by: one of the runs' metadata, `tool` or `model`
    show_secrets: bool = False
    loops: LoopRule = field(default_factory=LoopRule)
    tokens: TokenLimits = field(default_factory=TokenLimits)
    cost_of: Callable[[Event], CallCost | None] = _no_cost


def allowances_of(given: Mapping[str, Any]) -> dict[str, int]:
    for tool, count in given.items():
        if not str(count).isdecimal():
            raise WrongCall(f"the allowance of {tool!r} is not a whole number", "write it like poll_job=100")
    return {tool: int(count) for tool, count in given.items()}


def token_limits(given: Mapping[str, Any], setting: Callable[[str], Any]) -> TokenLimits:
    """What is `given` overrides the setting of the same name."""
    return TokenLimits(
        budget=given.get("token_budget") or setting("token_budget") or TokenLimits.budget,
        jump=given.get("token_jump") or setting("token_jump") or TokenLimits.jump,
        ceiling=given.get("token_ceiling") or setting("token_ceiling") or TokenLimits.ceiling,
    )
