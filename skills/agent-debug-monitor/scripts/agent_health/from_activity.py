"""The checks on an agent's recent calls: tokens, side effects, loop, invented tool, context bomb."""

import argparse
import time
from collections import Counter
from collections.abc import Sequence

from _shared import times
from _shared.analysis import spending
from _shared.analysis.loops import LOOP, Rule, allowances_of, find_loops
from _shared.analysis.node_loops import NodeLoops
from _shared.analysis.repeats import Repeats
from _shared.checks.claims.checking import Checker
from _shared.checks.claims.from_activity import Collector
from _shared.checks.claims.from_file import read_claims
from _shared.checks.claims.records import Claim, Status
from _shared.display.text import counted, listed
from _shared.errors import SkillError
from _shared.events import records
from _shared.events.coverage import Ability, Coverage
from _shared.events.records import TOOL, Event
from _shared.events.threads import Thread
from _shared.files.inputs import Skipped, find_files
from _shared.settings import Backend

from .agents import ALERT, OK, UNKNOWN, Agent, Check

NAMES = ("tokens", "side effects", "loop", "invented tool", "context bomb")
_CLOCK_SLACK = 300


class Calls:
    """`source` has the flags by which another skill reads the same activity."""

    def __init__(
        self,
        backend: Backend,
        args: argparse.Namespace,
        agent: Agent,
        *,
        checker: Checker,
        coverage: Coverage,
        source: Sequence[str],
    ) -> None:
        self.backend = backend
        self.agent = agent
        self.checker = checker
        self.coverage = coverage
        self.source = source
        self.now = time.time()
        self.window = times.span(args.window.total_seconds())
        self.start = self.now - args.window.total_seconds()
        self.repeats = Repeats()
        self.spent = spending.Spending()
        self.claims = Collector(checker.options.get("tools", {}))
        self.refused: Counter[tuple[str, str]] = Counter()
        self.rule = Rule(allowances=allowances_of(backend.get("loop_allowances") or {}))
        self.nodes = NodeLoops(self.rule)
        self.worked: set[str | None] = set()
        self.failed: set[str | None] = set()  # in the window
        self.unanswered: set[tuple[str | None, str]] = set()  # tool and thread
        self.raised: set[str] = set()  # threads
        self.newest = 0.0
        self.last_calls: dict[str, float] = {}
        self.recent_calls = self.hidden_calls = self.claim_count = self.replies_with_usage = 0
        flags = {name: agent.options.get(f"token_{name}") for name in ("budget", "ceiling")}
        self.budget, self.jump, self.ceiling = spending.limits(backend, flags)

    def read(self, thread: Thread) -> None:
        batch = thread.events
        self.nodes.read(batch)
        self.repeats.read(batch)
        self.spent.read(batch)
        self.worked.update(event.name for event in batch if event.kind == TOOL and event.outcome == records.OK)
        self.replies_with_usage += sum(event.usage is not None for event in batch)
        self.newest = max([self.newest, *(event.time or 0 for event in batch)])
        recent = [event for event in batch if (event.time or 0) >= self.start]
        self.claims.read(recent)
        for event in recent:
            self.last_calls[event.thread_id] = max(event.time or 0, self.last_calls.get(event.thread_id, 0))
            if event.kind == TOOL:
                self._count_call(event)
            elif event.kind == records.ERROR:
                self.raised.add(event.thread_id)

    def checks(self) -> list[Check]:
        checks = [self.tokens(), self.side_effects(), self.loop(), self.invented(), self.bomb()]
        resting_on_calls = ("loop", "invented tool", *(() if self.claim_count else ("side effects",)))
        return [
            Check(check.name, UNKNOWN, "the source has no tool calls", values=check.values)
            if check.status == OK and check.name in resting_on_calls and not self.repeats.runs
            else check
            for check in checks
        ]

    def _count_call(self, call: Event) -> None:
        self.recent_calls += 1
        self.hidden_calls += call.arguments is None
        if refusal := call.refusal:
            self.refused[refusal.name, call.thread_id] += 1
        elif call.outcome == records.ERROR:
            self.failed.add(call.name)
        elif call.outcome == records.UNANSWERED:
            self.unanswered.add((call.name, call.thread_id))

    def doubts(self) -> list[str]:
        """Why finding nothing recent proves nothing."""
        coverage = self.coverage
        is_zone_in_doubt = time.localtime().tm_gmtoff != 0 or self.newest > self.now + _CLOCK_SLACK
        zone = "times have no zone and were read as UTC, so what is recent is not known; --timezone names it"
        return [*coverage.doubts(), zone] if coverage.has_times_without_zone and is_zone_in_doubt else coverage.doubts()

    def tokens(self) -> Check:
        dig = self._dig("tokens")
        if (rate := self.spent.rate(self.now, spending.FACTOR, self.ceiling)) is None:
            return Check("tokens", UNKNOWN, "the source records no usage")
        baseline = (
            "no baseline yet" if rate.baseline is None else f"baseline {rate.baseline:,}, limit {spending.FACTOR:g}x"
        )
        detail = (
            f"{rate.last_hour:,} in the last hour (ceiling {rate.ceiling:,}); "
            f"{rate.last_30_minutes:,} in 30 minutes ({baseline})"
        )
        passed = [
            name for name, is_over in (("ceiling", rate.over_ceiling), ("baseline", rate.over_baseline)) if is_over
        ]
        return self._judged(
            "tokens",
            passed,
            detail,
            dig,
            {"tokens_last_hour": rate.last_hour, "tokens_baseline_half_hour": rate.baseline},
        )

    def side_effects(self) -> Check:
        claims, dig, skipped = self.claims.claims(), self._dig("claims"), Skipped()
        if names := self.agent.listed("claims"):
            dig = ["claims", "--claims", *(str(self.backend.root / name) for name in names)]
            try:
                claims += filter(self._is_recent, read_claims(find_files(names, self.backend.root), skipped))
            except SkillError as error:
                return Check("side effects", UNKNOWN, error.cause, dig)
        checked = list(map(self.checker.check, claims))
        self.claim_count = len(checked)
        by_status = {status: [it for it in checked if it.status is status] for status in Status}
        wrong, unverified = by_status[Status.CONTRADICTED], by_status[Status.UNVERIFIABLE]
        detail = f"{counted(len(checked), 'claim')} in {self.window}: " + ", ".join(
            f"{len(it):,} {status}" for status, it in by_status.items()
        )
        detail += "".join(f"; {it.evidence}" for it in (wrong or unverified)[:1]) + "".join(
            f"; skipped {it}" for it in skipped.lines()
        )
        status = ALERT if wrong else UNKNOWN if unverified or skipped.found or self._is_blind() or self.doubts() else OK
        return Check(
            "side effects", status, detail, dig, [it.claim.subject for it in wrong], {"claims_contradicted": len(wrong)}
        )

    def loop(self) -> Check:
        found = [*find_loops(self.repeats, self.rule, self.coverage.is_unordered), *self.nodes.loops()]
        loops = [it for it in found if it.level == LOOP and it.last_time and it.last_time.timestamp() >= self.start]
        if not loops and self._is_blind():
            return Check("loop", UNKNOWN, "the source does not record the calls' arguments", self._dig("loops"))
        detail = listed([f"{it.tool} x{it.count:,} in {it.run!r}" for it in loops], 200) if loops else self._none()
        check = self._judged("loop", [it.run for it in loops], detail, self._dig("loops", [it.run for it in loops]))
        check.stop_since = max((it.last_time.timestamp() for it in loops if it.last_time), default=None)
        return check

    def invented(self) -> Check:
        names = [f"{name} x{count:,} in {run!r}" for (name, run), count in self.refused.most_common()]
        dig = self._dig("tool-calls", [run for _, run in self.refused])
        stores_errors = Ability.RAISED_ERRORS in self.coverage.can_tell
        may_have_raised = {tool for tool, thread in self.unanswered if thread in self.raised or not stores_errors}
        unproven = sorted(map(str, (self.failed | may_have_raised) - self.worked))
        if unproven and not names:
            detail = f"{listed(unproven, 150)} never worked, and the monitor has no tool list"
            return Check("invented tool", UNKNOWN, detail, dig)
        return self._judged(
            "invented tool", [name for name, _ in self.refused], listed(names, 200) if names else self._none(), dig
        )

    def bomb(self) -> Check:
        if not self.replies_with_usage:
            return Check("context bomb", UNKNOWN, "the source records no usage")
        jumps = self.spent.jumps(self.jump, 0, self.coverage.is_unordered)
        jumps = [it for it in jumps if it.time and it.time.timestamp() >= self.start]
        over = {
            run: it.usage.spent
            for run, it in self.spent.by(0).items()
            if run in self.last_calls and it.usage.spent > self.budget
        }
        found = [f"+{it.tokens:,} tokens{f' after {it.cause.tool}' if it.cause else ''} in {it.run!r}" for it in jumps]
        found += [f"{run!r} has used {spent:,} of its budget of {self.budget:,}" for run, spent in over.items()]
        runs = [*(it.run for it in jumps), *over]
        detail = (
            listed(found, 250, "; ")
            if found
            else f"no jump from {self.jump:,} and no thread over {self.budget:,} in {self.window}"
        )
        check = self._judged("context bomb", runs, detail, self._dig("tokens", runs))
        check.stop_since = max((self.last_calls[run] for run in over), default=None)
        return check

    def _judged(
        self,
        name: str,
        subjects: Sequence[str],
        detail: str,
        dig: list[str],
        values: dict[str, float | None] | None = None,
    ) -> Check:
        doubts = self.doubts()
        status = ALERT if subjects else UNKNOWN if doubts else OK
        return Check(name, status, "; ".join([detail, *doubts[:1]]), dig, subjects, values or {})

    def _is_blind(self) -> bool:
        return 0 < self.recent_calls == self.hidden_calls

    def _is_recent(self, claim: Claim) -> bool:
        return claim.time is None or claim.time.timestamp() >= self.start

    def _none(self) -> str:
        return f"none among {counted(self.recent_calls, 'call')} in {self.window}"

    def _dig(self, topic: str, runs: Sequence[str] = ()) -> list[str]:
        return [topic, *self.source, *(f"--thread-id={run}" for run in runs[:1])]
