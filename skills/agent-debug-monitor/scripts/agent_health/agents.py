"""The agents in the settings, and what is said of each."""

import fnmatch
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from _shared import times
from _shared.display.wording import Line
from _shared.errors import Unreadable, WrongCall, did_you_mean
from _shared.events.selection import Selection
from _shared.settings import Backend, Setting, checked_table

OK = "ok"
ALERT = "alert"
UNKNOWN = "unknown"
_SETTINGS: dict[str, Any] = {"activity": dict, "skip": list, "token_budget": int, "token_ceiling": int}
_SETTINGS |= dict.fromkeys(("lock", "user", "role", "max_silence"), str)
_SETTINGS |= dict.fromkeys(("threads", "tables", "reads", "writes", "executes", "claims"), (str, list))
_MAX_SILENCE = 900.0


@dataclass(frozen=True)
class Question:
    agent: str | None  # None for all
    window: timedelta
    max_silence: timedelta | None
    selection: Selection


@dataclass(frozen=True)
class Agent:
    name: str | None  # None: no agent is named, so everything is looked at as one
    options: Mapping[str, Any]
    max_silence: float
    has_silence_limit: bool = False  # a flag or a setting gives it

    @property
    def lock(self) -> str | None:
        return self.options.get("lock") or self.name

    def listed(self, name: str) -> list[str]:
        found = self.options.get(name, [])
        return [found] if isinstance(found, str) else list(map(str, found))

    def owns(self, run: str) -> bool:
        return any(fnmatch.fnmatchcase(run, pattern) for pattern in self.listed("threads"))


@dataclass(frozen=True)
class Check:
    status: str
    detail: Line
    next_skill: Sequence[str] = ()  # its topic and its arguments
    subjects: Sequence[str] = ("",)  # a new one is a new incident
    values: Mapping[str, float | None] = field(default_factory=dict)
    stop_since: float | None = None  # the time of the last call that is a reason to stop the tick
    is_set_up: bool = True
    has_findings: bool = False  # worth a look, though they are no alert
    counts: bool = True  # for the status, --check and --alert-unknown


@dataclass(frozen=True)
class Health:
    """All that is said of one agent."""

    agent: Agent
    checks: Mapping[str, Check] = field(default_factory=dict)  # by name
    not_checked: Mapping[str, Line] = field(default_factory=dict)  # the trends that its source cannot show, and why
    activity: str | None = None  # what was read
    last_activity: float | None = None
    is_idle: bool = False  # nothing happened within the window
    hours: Sequence[Any] = ()
    about_index: Mapping[str, Any] = field(default_factory=dict)  # of its source, as `Activity` gives it


class NotSetUp(Unreadable):
    """What a check needs was never made."""


def status_of(subjects: Sequence[str], is_in_doubt: bool) -> str:
    if subjects:
        return ALERT
    return UNKNOWN if is_in_doubt else OK


def find_agents(backend: Backend, question: Question, checks: Collection[str]) -> list[Agent]:
    named = backend.get("agents") or {}
    if question.agent and named and question.agent not in named:
        raise WrongCall(
            f"no agent is called {question.agent!r}{did_you_mean(question.agent, named)}",
            f"the settings have: {', '.join(named)}",
        )
    agents = []
    for name in [question.agent] if question.agent else named or [None]:
        options = checked_table(Setting(named.get(name, {}), f"agents.{name}", backend.root), _SETTINGS)
        for check in set(options.get("skip", ())) - set(checks):
            raise WrongCall(f"agents.{name}: no check is called {check!r}", f"skip takes: {', '.join(checks)}")
        silence = (
            question.max_silence.total_seconds()
            if question.max_silence
            else times.setting_seconds(options.get("max_silence"), "max_silence")
        )
        agents.append(Agent(name, options, silence or _MAX_SILENCE, bool(silence)))
    return agents
