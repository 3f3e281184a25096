"""One pass over each source of activity, for all the agents that share it."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from _shared import times
from _shared.activity.answering import ThreadQuestion
from _shared.activity.sources import Activity
from _shared.analysis.facts import Facts, ThreadFacts, ThreadRows
from _shared.analysis.rules import LoopRule, Rules, allowances_of, token_limits
from _shared.checks.claims.checking import Checker
from _shared.checks.claims.from_activity import Claimed, Collector, claimed_in
from _shared.checks.claims.learning import Learned, Learning
from _shared.checks.effects.calls import ThreadCalls, calls_in
from _shared.checks.progress import Note
from _shared.display import output
from _shared.display.wording import Line
from _shared.errors import SkillError
from _shared.events.coverage import NO_TIME
from _shared.events.records import Event
from _shared.events.selection import Selection
from _shared.events.threads import Thread
from _shared.settings import Backend, Setting

from .agents import ALERT, OK, UNKNOWN, Agent, Check, Health, Question
from .denials import DENIALS, logged_denials
from .detectors import DETECTORS, NEED_ACTIVITY, PERMISSIONS, SIDE_EFFECTS, TRENDS
from .side_effects import side_effects
from .trends import hours_of
from .window import WORK, Window

_BASELINE = timedelta(hours=24)


def by_source(agents: Sequence[Agent]) -> list[list[Agent]]:
    groups: dict[str, list[Agent]] = {}
    for agent in agents:
        groups.setdefault(repr(agent.options.get("activity")), []).append(agent)
    return list(groups.values())


def read_health(backend: Backend, question: Question, agents: Sequence[Agent]) -> list[Health]:
    """The agents have one source."""
    own = agents[0].options.get("activity")
    since = question.selection.since or datetime.now(UTC) - max(_BASELINE, question.window)
    selection = dataclasses.replace(question.selection, since=since, prefers_database=False, with_metadata=True)
    setting = Setting(own, f"agents.{agents[0].name}.activity", backend.root) if own else None
    activity = Activity(backend, selection, setting)
    with contextlib.ExitStack() as exits:
        watches = [_Watch(activity, question, agent, exits) for agent in agents]
        try:
            with output.progress("reading", activity.coverage.progress):
                # It is about the present moment, so an index cannot keep it.
                of_all = ThreadQuestion(partial(_seen_by_each, [watch.seeing for watch in watches]), is_kept=False)
                for seen_by_each in activity.ask(of_all):
                    for watch, seen in zip(watches, seen_by_each, strict=True):
                        watch.add(seen)
        except SkillError as error:
            return [watch.unread(f"{error.cause}; {error.remedy}") for watch in watches]
        healths = (watch.health(since.timestamp()) for watch in watches)
        return [dataclasses.replace(health, about_index=activity.about_index()) for health in healths]


def unread(agent: Agent, why: str) -> Health:
    return Health(
        agent, dict.fromkeys(NEED_ACTIVITY, Check(UNKNOWN, why)), dict.fromkeys(TRENDS, "no activity was read")
    )


class Seen(NamedTuple):
    """What the checks take of one thread."""

    rows: ThreadRows
    claimed: Claimed | None
    calls: ThreadCalls | None


@dataclasses.dataclass(frozen=True)
class Seeing:
    facts_of: ThreadFacts
    claim_rules: Mapping[str, Any]
    has_tables: bool
    is_own: Callable[[Event], bool] | None
    claims_from: float = 0

    def of(self, whole: Thread, selected: Thread) -> Seen:
        calls = calls_in(whole) if self.has_tables else None
        own = selected if self.is_own is None else selected.part(self.is_own)
        if not own.events:
            return Seen([], None, calls)
        recent = own.part(lambda event: (event.time or 0) >= self.claims_from) if self.claims_from else own
        return Seen(self.facts_of.of(own), claimed_in(recent, self.claim_rules), calls)


def _seen_by_each(watches: Sequence[Seeing], whole: Thread, _selected: Thread) -> list[Seen]:
    return [seeing.of(whole, whole) for seeing in watches]


class _Watch:
    def __init__(self, activity: Activity, question: Question, agent: Agent, exits: contextlib.ExitStack) -> None:
        backend = activity.backend
        now = time.time()
        start = now - question.window.total_seconds()
        loops = LoopRule(allowances=allowances_of(backend.get("loop_allowances") or {}))
        tables = [WORK, DENIALS, *(table for detector in DETECTORS for table in detector.tables)]
        facts = Facts(tables, Rules(loops=loops, tokens=token_limits(agent.options, backend.get)))
        flags = list(source_flags(activity, question.selection, agent))
        self.activity = activity
        self.window = Window(agent, facts, activity.coverage, start, now, flags)
        self.checker = Checker(backend, exits, None, None, None, agent.options.get("role"))
        self.claims = Collector(self.checker.options.get("tools", {}))
        self.learning = Learning(self.checker, activity)
        self.seeing = Seeing(
            facts.of_thread, self.claims.rules, self.learning.has_tables, owner_of_events(backend, agent), start
        )

    def add(self, seen: Seen) -> None:
        self.learning.add(seen.calls)
        self.window.facts.insert(seen.rows)
        if seen.claimed:
            self.claims.add(seen.claimed)

    def health(self, since: float) -> Health:
        window = self.window
        coverage = window.coverage
        source = self.activity.about()["source"]
        if not window.newest and coverage.last_activity:
            health = self.unread(f"{source} has no activity; the last was {times.age(coverage.last_activity)}")
            return dataclasses.replace(health, last_activity=coverage.last_activity.timestamp(), is_idle=True)
        if not window.newest:
            lack = "no call with a time" if coverage.lacks[NO_TIME] else "no calls of this agent"
            return self.unread(f"{source} has {lack}; check its `threads` and `activity` settings")

        checks = {SIDE_EFFECTS: self._side_effects()}
        not_checked: dict[str, Line] = {}
        for detector in DETECTORS:
            check = detector.check(window)
            if detector.is_trend and check.status == UNKNOWN and not check.has_findings:
                not_checked[detector.name] = check.detail
            elif detector.is_trend and check.status == OK and window.doubts:
                not_checked[detector.name] = window.doubts[0]
            else:
                checks[detector.name] = check
        if denied := logged_denials(window, self.activity.backend.root):
            checks[PERMISSIONS] = denied
        zone = "; times without a zone were read as UTC" if coverage.has_times_without_zone else ""
        return Health(
            window.agent,
            checks,
            not_checked,
            activity=source + zone,
            last_activity=window.newest,
            is_idle=window.newest < window.start,
            hours=hours_of(window.facts, since, window.now),
        )

    def unread(self, why: str) -> Health:
        """The agent's files of claims and its notes can be checked all the same."""
        health = unread(self.window.agent, why)
        check = self._side_effects()
        if check.status != ALERT and not self.window.agent.listed("claims"):
            return health
        return dataclasses.replace(health, checks={**health.checks, SIDE_EFFECTS: check})

    def _side_effects(self) -> Check:
        noted = self.checker.noted(times.from_epoch(self.window.start), self._is_own_note)
        unruled = self.claims.tools_left_to_links()
        learned = self.learning.learned(self.claims.left_to_links) if unruled else Learned()
        check = side_effects(self.window, self.checker, self.claims.claims(noted.claims), learned, unruled)
        doubts = [*noted.doubts, *learned.doubts]
        return Check(UNKNOWN, doubts[0]) if doubts and check.status == OK else check

    def _is_own_note(self, note: Note) -> bool:
        return self.claims.has_thread_of(note) or self.window.agent.name in (None, note.agent)


def owner_of_events(backend: Backend, agent: Agent) -> Callable[[Event], bool] | None:
    if agent.listed("threads"):
        return partial(_is_of_own_thread, agent)
    others = sorted(set(backend.get("agents") or ()) - {agent.name})  # in a log that several of them share
    return partial(_is_of_none, others) if others else None


def _is_of_own_thread(agent: Agent, event: Event) -> bool:
    return agent.owns(event.thread_id)


def _is_of_none(agents: Sequence[str], event: Event) -> bool:
    return event.agent not in agents


def source_flags(activity: Activity, given: Selection, agent: Agent) -> Iterator[str]:
    """What another skill needs, beyond our own flags, to read the same."""
    own = agent.options.get("activity") or {}
    files = Setting(activity.options.get("files", []), "", activity.setting.base)
    is_flagged = given.file or given.url or given.log_table or given.source
    if files.values and (own or given.prefers_database) and not is_flagged:
        yield from ("--file", *(str(files.base / name) for name in files.values))
    if own.get("source") == "checkpoints" or ("source" in own and "table" not in own):
        yield from ("--source", own["source"])
    elif "table" in own:
        yield from ("--table", *Setting(own["table"], "", activity.setting.base).values)
    yield from (f"--column={field}={column}" for field, column in own.get("columns", {}).items())
