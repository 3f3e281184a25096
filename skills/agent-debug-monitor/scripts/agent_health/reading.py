"""One pass over each source of activity, for all the agents that share it."""

import argparse
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

from _shared import times
from _shared.activity.flags import selection_of
from _shared.activity.sources import Activity
from _shared.analysis.facts import Facts
from _shared.checks.claims.checking import Checker
from _shared.display import output
from _shared.errors import SkillError
from _shared.events.coverage import NO_TIME
from _shared.events.records import Event
from _shared.events.threads import Thread
from _shared.settings import Backend, Setting

from .agents import TRENDS, UNKNOWN, Agent, Check, Health
from .from_activity import CALL_TABLES, NAMES, Calls, rules_of
from .hours import Hours
from .trends import Trends

_BASELINE = timedelta(hours=24)


def by_source(agents: Sequence[Agent]) -> list[list[Agent]]:
    groups: dict[str, list[Agent]] = {}
    for agent in agents:
        groups.setdefault(repr(agent.options.get("activity")), []).append(agent)
    return list(groups.values())


def read_health(backend: Backend, args: argparse.Namespace, agents: Sequence[Agent]) -> list[Health]:
    """The agents have one source."""
    own = agents[0].options.get("activity")
    since = args.since or datetime.now(UTC) - max(_BASELINE, args.window)
    selection = dataclasses.replace(selection_of(args), since=since, prefers_database=False)
    setting = Setting(own, f"agents.{agents[0].name}.activity", backend.root) if own else None
    activity = Activity(backend, selection, setting)
    with contextlib.ExitStack() as exits:
        watches = [_Watch(activity, args, agent, exits) for agent in agents]
        try:
            with output.progress("reading", activity.coverage.progress):
                for thread in activity.whole_threads():
                    for watch in watches:
                        watch.read(thread)
        except SkillError as error:
            return [watch.unread(f"{error.cause}; {error.remedy}") for watch in watches]
        return [watch.health() for watch in watches]


def unread(agent: Agent, why: str) -> Health:
    return Health(agent, [Check(name, UNKNOWN, why) for name in NAMES], dict.fromkeys(TRENDS, "no activity was read"))


class _Watch:
    def __init__(self, activity: Activity, args: argparse.Namespace, agent: Agent, exits: contextlib.ExitStack) -> None:
        backend, source = activity.backend, list(_source_flags(activity, args, agent))
        checker = Checker(backend, exits, None, None, None, agent.options.get("role"))
        self.activity = activity
        self.agent = agent
        self.is_own = _owner_of_events(backend, agent)
        self.facts = Facts(CALL_TABLES, rules_of(backend, agent))
        window = args.window.total_seconds()
        self.calls = Calls(
            backend, agent, self.facts, window=window, checker=checker, coverage=activity.coverage, source=source
        )
        self.trends = Trends(self.calls.now, window, agent.max_silence, source)
        self.hours = Hours(self.calls.now, times.epoch_seconds(activity.selection.since) or 0)

    def read(self, thread: Thread) -> None:
        own = thread if self.is_own is None else thread.part(self.is_own)
        if not own.events:
            return
        self.facts.add(own)
        self.calls.read(own)
        self.trends.read(own)
        self.hours.read(own)

    def health(self) -> Health:
        coverage, source = self.activity.coverage, self.activity.about()["source"]
        if not self.calls.newest and coverage.last_activity:
            health = self.unread(f"{source} has no activity; the last was {times.age(coverage.last_activity)}")
            health.last_activity = coverage.last_activity.timestamp()
            health.is_idle = True
            return health
        if not self.calls.newest:
            lack = "no call with a time" if coverage.lacks[NO_TIME] else "no calls of this agent"
            return self.unread(f"{source} has {lack}; check its `threads` and `activity` settings")
        trends = self.trends.checks(coverage.can_tell, self.calls.doubts())
        zone = "; times without a zone were read as UTC" if coverage.has_times_without_zone else ""
        return Health(
            self.agent,
            checks=[*self.calls.checks(), *(check for check in trends if check.status != UNKNOWN)],
            not_checked={check.name: check.detail for check in trends if check.status == UNKNOWN},
            activity=source + zone,
            last_activity=self.calls.newest,
            hours=self.hours.series(self.trends),
            is_idle=self.calls.newest < self.calls.start,
        )

    def unread(self, why: str) -> Health:
        health = unread(self.agent, why)
        if self.agent.listed("claims"):
            health.checks[NAMES.index("side effects")] = self.calls.side_effects(has_activity=False)
        return health


def _owner_of_events(backend: Backend, agent: Agent) -> Callable[[Event], bool] | None:
    if agent.listed("threads"):
        owns = functools.cache(agent.owns)
        return lambda event: owns(event.thread_id)
    others = set(backend.get("agents") or ()) - {agent.name}  # in a log that several of them share
    return (lambda event: event.agent not in others) if others else None


def _source_flags(activity: Activity, args: argparse.Namespace, agent: Agent) -> Iterator[str]:
    """What another skill needs, beyond our own flags, to read the same."""
    own = agent.options.get("activity") or {}
    files = Setting(activity.options.get("files", []), "", activity.setting.base)
    if files.values and (own or args.db) and not (args.file or args.url or args.log_table or args.source):
        yield from ("--file", *(str(files.base / name) for name in files.values))
    yield from (word for key in ("table", "source") if key in own for word in (f"--{key}", own[key]))
    yield from (f"--column={field}={column}" for field, column in own.get("columns", {}).items())
