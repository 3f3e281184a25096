"""The checks on an agent's recent calls: tokens, side effects, loop, invented tool, context bomb."""

import dataclasses
import time
from collections.abc import Sequence
from typing import Any

from _shared import times
from _shared.analysis.facts import Facts
from _shared.analysis.findings import Finding
from _shared.analysis.jumps import JUMPS, find_jumps
from _shared.analysis.loops import REPEATS, find_loops
from _shared.analysis.rules import LoopRule, Rules, allowances_of, token_limits
from _shared.analysis.spending import SPENDING, TIMED_TOKENS, find_high_rates, find_over_budget, has_usage, rate_of
from _shared.checks.claims.checking import Checker
from _shared.checks.claims.from_activity import Collector
from _shared.checks.claims.from_file import read_claims
from _shared.checks.claims.records import Claim, Status
from _shared.display.text import counted
from _shared.display.wording import Joined, Line, Listed, Text
from _shared.errors import SkillError
from _shared.events.coverage import Ability, Coverage
from _shared.events.records import TOOL
from _shared.events.threads import Thread
from _shared.files.inputs import Skipped, find_files
from _shared.settings import Backend

from .agents import ALERT, OK, UNKNOWN, Agent, Check
from .invented_tools import TOOL_TABLES, find_invented_tools, unproven_tools

NAMES = ("tokens", "side effects", "loop", "invented tool", "context bomb")
CALL_TABLES = (REPEATS, SPENDING, TIMED_TOKENS, JUMPS, *TOOL_TABLES)
_CLOCK_SLACK = 300
_NO_USAGE = "the source records no usage"


def rules_of(backend: Backend, agent: Agent) -> Rules:
    loops = LoopRule(allowances=allowances_of(backend.get("loop_allowances") or {}))
    return Rules(loops=loops, tokens=token_limits(agent.options, backend.get))


class Calls:
    """`facts` has `CALL_TABLES`, and `source` the flags by which another skill reads the same activity."""

    def __init__(
        self,
        backend: Backend,
        agent: Agent,
        facts: Facts,
        *,
        window: float,
        checker: Checker,
        coverage: Coverage,
        source: Sequence[str],
    ) -> None:
        self.backend = backend
        self.agent = agent
        self.facts = facts
        self.checker = checker
        self.coverage = coverage
        self.source = source
        self.now = time.time()
        self.window = times.span(window)
        self.start = self.now - window
        self.newest = 0.0
        self._claims = Collector(checker.options.get("tools", {}))
        self._recent_calls = 0
        self._hidden_calls = 0  # of those

    def read(self, thread: Thread) -> None:
        self.newest = max(self.newest, thread.last_time or 0)
        recent = [event for event in thread.events if (event.time or 0) >= self.start]
        self._claims.read(recent)
        calls = [event for event in recent if event.kind == TOOL]
        self._recent_calls += len(calls)
        self._hidden_calls += sum(call.arguments is None for call in calls)

    def checks(self) -> list[Check]:
        return [
            self._tokens(),
            self.side_effects(has_activity=True),
            self._resting_on_calls(self._loop()),
            self._resting_on_calls(self._invented_tool()),
            self._context_bomb(),
        ]

    def doubts(self) -> list[str]:
        """Why finding nothing recent proves nothing."""
        coverage = self.coverage
        is_zone_in_doubt = time.localtime().tm_gmtoff != 0 or self.newest > self.now + _CLOCK_SLACK
        zone = "times have no zone and were read as UTC, so what is recent is not known; --timezone names it"
        return [*coverage.doubts(), zone] if coverage.has_times_without_zone and is_zone_in_doubt else coverage.doubts()

    def side_effects(self, *, has_activity: bool) -> Check:
        """Without activity, only the agent's files of claims are checked."""
        claims = self._claims.claims()
        dig = self._dig("claims")
        skipped = Skipped()
        if names := self.agent.listed("claims"):
            dig = ["claims", "--claims", *(str(self.backend.root / name) for name in names)]
            try:
                claims += filter(self._is_recent, read_claims(find_files(names, self.backend.root), skipped))
            except SkillError as error:
                return Check("side effects", UNKNOWN, error.cause, dig)
        checked = list(map(self.checker.check, claims))
        by_status = {status: [claim for claim in checked if claim.status is status] for status in Status}
        wrong = by_status[Status.CONTRADICTED]
        unverified = by_status[Status.UNVERIFIABLE]
        tally = ", ".join(f"{len(found):,} {status}" for status, found in by_status.items())
        detail = Joined(
            f"{counted(len(checked), 'claim')} in {self.window}: {tally}",
            *(claim.evidence for claim in (wrong or unverified)[:1]),
            *(f"skipped {line}" for line in skipped.lines()),
            separator="; ",
        )
        is_in_doubt = bool(unverified or skipped.found or self._is_blind() or self.doubts())
        subjects = [claim.claim.subject for claim in wrong]
        values = {"claims_contradicted": len(wrong)}
        check = Check("side effects", _status(subjects, is_in_doubt), detail, dig, subjects, values)
        return self._resting_on_calls(check) if has_activity and not checked else check

    def _tokens(self) -> Check:
        rate = rate_of(self.facts, self.now)
        if rate is None:
            return Check("tokens", UNKNOWN, _NO_USAGE)
        factor = self.facts.rules.tokens.factor
        baseline = "no baseline yet" if rate.baseline is None else f"baseline {rate.baseline:,}, limit {factor:g}x"
        detail = (
            f"{rate.last_hour:,} in the last hour (ceiling {rate.ceiling:,}); "
            f"{rate.last_30_minutes:,} in 30 minutes ({baseline})"
        )
        passed = [finding.kind for finding in find_high_rates(self.facts, self.now)]
        check = self._judged("tokens", passed, detail, self._dig("tokens"))
        values = {"tokens_last_hour": rate.last_hour, "tokens_baseline_half_hour": rate.baseline}
        return dataclasses.replace(check, values=values)

    def _loop(self) -> Check:
        loops = find_loops(self.facts, self.start)
        if not loops and self._is_blind():
            return Check("loop", UNKNOWN, "the source does not record the calls' arguments", self._dig("loops"))
        check = self._judged("loop", _threads(loops), _summaries(loops) or self._none(), self._dig("loops", loops))
        return dataclasses.replace(check, stop_since=_last_seen(loops))

    def _invented_tool(self) -> Check:
        invented = find_invented_tools(self.facts, self.start)
        dig = self._dig("tool-calls", invented)
        stores_errors = Ability.RAISED_ERRORS in self.coverage.can_tell
        if not invented and (unproven := unproven_tools(self.facts, self.start, stores_errors=stores_errors)):
            detail = Text("{} never worked, and the monitor has no tool list", Listed(unproven, 150))
            return Check("invented tool", UNKNOWN, detail, dig)
        names = [name for finding in invented for name in finding.evidence]
        return self._judged("invented tool", names, _summaries(invented) or self._none(), dig)

    def _context_bomb(self) -> Check:
        if not has_usage(self.facts):
            return Check("context bomb", UNKNOWN, _NO_USAGE)
        over_budget = find_over_budget(self.facts, self.start)
        found: list[Finding[Any]] = [*find_jumps(self.facts, self.start), *over_budget]
        limits = self.facts.rules.tokens
        nothing = f"no jump from {limits.jump:,} and no thread over {limits.budget:,} in {self.window}"
        detail = _summaries(found, "; ") or nothing
        check = self._judged("context bomb", _threads(found), detail, self._dig("tokens", found))
        return dataclasses.replace(check, stop_since=_last_seen(over_budget))

    def _judged(self, name: str, subjects: Sequence[str], detail: Line, dig: Sequence[str]) -> Check:
        doubts = self.doubts()
        return Check(name, _status(subjects, bool(doubts)), Joined(detail, *doubts[:1], separator="; "), dig, subjects)

    def _resting_on_calls(self, check: Check) -> Check:
        if check.status == OK and not self.facts.row("SELECT 1 FROM repeats WHERE calls > 0"):
            return Check(check.name, UNKNOWN, "the source has no tool calls", values=check.values)
        return check

    def _is_blind(self) -> bool:
        return 0 < self._recent_calls == self._hidden_calls

    def _is_recent(self, claim: Claim) -> bool:
        return claim.time is None or claim.time.timestamp() >= self.start

    def _none(self) -> str:
        return f"none among {counted(self._recent_calls, 'call')} in {self.window}"

    def _dig(self, topic: str, findings: Sequence[Finding[Any]] = ()) -> list[str]:
        return [topic, *self.source, *(f"--thread-id={thread_id}" for thread_id in _threads(findings)[:1])]


def _status(subjects: Sequence[str], is_in_doubt: bool) -> str:
    if subjects:
        return ALERT
    return UNKNOWN if is_in_doubt else OK


def _summaries(findings: Sequence[Finding[Any]], separator: str = ", ") -> Line | None:
    return Listed((finding.summary for finding in findings), 250, separator) if findings else None


def _threads(findings: Sequence[Finding[Any]]) -> list[str]:
    return [thread_id for finding in findings for thread_id in finding.threads]


def _last_seen(findings: Sequence[Finding[Any]]) -> float | None:
    return max((finding.last_seen.timestamp() for finding in findings if finding.last_seen), default=None)
