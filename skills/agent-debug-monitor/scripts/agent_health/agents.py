"""The agents in the settings, and what is said of each."""

import argparse
import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from _shared import times
from _shared.display.wording import Line
from _shared.errors import Unreadable, WrongCall, did_you_mean
from _shared.settings import Backend, Setting, checked_table

OK, ALERT, UNKNOWN = "ok", "alert", "unknown"
SIGNALS = ("tokens", "progress", "side effects")
MODES = ("loop", "stuck lock", "invented tool", "permissions", "context bomb", "wide write")
TRENDS = ("failed threads", "stalled threads", "new failures", "latency shift")
CHECKS = (*SIGNALS, *MODES, *TRENDS)
_SETTINGS: dict[str, Any] = {"activity": dict, "skip": list, "token_budget": int, "token_ceiling": int}
_SETTINGS |= dict.fromkeys(("lock", "user", "role", "max_silence"), str)
_SETTINGS |= dict.fromkeys(("threads", "tables", "reads", "writes", "executes", "claims"), (str, list))
_MAX_SILENCE = 900.0


@dataclass(frozen=True)
class Agent:
    name: str | None  # None: no agent is named, so everything is looked at as one
    options: Mapping[str, Any]
    max_silence: float

    @property
    def lock(self) -> str | None:
        return self.options.get("lock") or self.name

    def listed(self, name: str) -> list[str]:
        found = self.options.get(name, [])
        return [found] if isinstance(found, str) else list(map(str, found))

    def owns(self, run: str) -> bool:
        return any(fnmatch.fnmatchcase(run, pattern) for pattern in self.listed("threads"))


@dataclass
class Check:
    name: str
    status: str
    detail: Line
    dig: Sequence[str] = ()  # a skill's topic and its arguments
    subjects: Sequence[str] = ("",)  # a new one is a new incident
    values: Mapping[str, float | None] = field(default_factory=dict)
    stop_since: float | None = None  # the time of the last call that is a reason to stop the tick
    is_set_up: bool = True
    has_findings: bool = False  # worth a look, though they are no alert


@dataclass
class Health:
    """All that is said of one agent."""

    agent: Agent
    checks: list[Check] = field(default_factory=list)
    not_checked: dict[str, Line] = field(default_factory=dict)  # the trends that its source cannot show, and why
    activity: str | None = None  # what was read
    last_activity: float | None = None
    is_idle: bool = False  # nothing happened within the window
    hours: Sequence[Any] = ()


class NotSetUp(Unreadable):
    """What a check needs was never made."""


def find_agents(backend: Backend, args: argparse.Namespace) -> list[Agent]:
    named = backend.get("agents") or {}
    if args.agent and named and args.agent not in named:
        raise WrongCall(
            f"no agent is called {args.agent!r}{did_you_mean(args.agent, named)}",
            f"the settings have: {', '.join(named)}",
        )
    agents = []
    for name in [args.agent] if args.agent else named or [None]:
        options = checked_table(Setting(named.get(name, {}), f"agents.{name}", backend.root), _SETTINGS)
        for check in set(options.get("skip", ())) - set(CHECKS):
            raise WrongCall(f"agents.{name}: no check is called {check!r}", f"skip takes: {', '.join(CHECKS)}")
        silence = (
            args.max_silence.total_seconds()
            if args.max_silence
            else times.setting_seconds(options.get("max_silence"), "max_silence")
        )
        agents.append(Agent(name, options, silence or _MAX_SILENCE))
    return agents
