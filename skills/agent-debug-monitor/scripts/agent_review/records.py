"""What the detectors are given: the facts of the threads, from one reading, and the backend's other records."""

import contextlib
import time
from array import array
from collections.abc import Iterable, Sequence
from functools import cached_property, partial

from _shared.activity.answering import ThreadQuestion
from _shared.activity.sources import Activity
from _shared.analysis.facts import Facts, Table
from _shared.analysis.outlines import OUTLINES
from _shared.analysis.prices import Prices
from _shared.analysis.rules import LoopRule, Rules, allowances_of, token_limits
from _shared.checks.claims.checking import Checker
from _shared.checks.claims.from_activity import Collector
from _shared.checks.claims.learning import Learning
from _shared.checks.event_table import EventTable
from _shared.checks.masked_events import Columns, masked_columns
from _shared.checks.releases import RELEASES, Release, releases_in
from _shared.display import output
from _shared.events.serial import COLUMNS
from _shared.events.threads import Thread
from _shared.files.inputs import Doubt, Skipped
from _shared.times import HOUR, MINUTE, Period, timestamp
from agent_health.agents import Agent
from agent_health.reading import Seeing, Seen, owner_of_events, source_flags

from .log_lines import LogLines
from .series import Series, Traffic, in_utc, thread_series, traffic_of


class Records:
    """Its source stays open for as long as `exits` does."""

    def __init__(
        self, activity: Activity, agent: Agent, tables: Iterable[Table], exits: contextlib.ExitStack, show_secrets: bool
    ) -> None:
        self.activity = activity
        self.backend = backend = activity.backend
        self.agent = agent
        self.exits = exits
        self.now = time.time()
        loops = LoopRule(allowances=allowances_of(backend.get("loop_allowances") or {}))
        prices = Prices(backend.get("prices") or {})
        rules = Rules(loops=loops, tokens=token_limits(agent.options, backend.get), cost_of=prices.cost_of)
        self.facts = Facts([OUTLINES, RELEASES, *tables], rules)
        self.checker = Checker(backend, exits, None, None, activity.selection.since, agent.options.get("role"))
        self.claims = Collector(self.checker.options.get("tools", {}))
        self.learning = Learning(self.checker, activity)
        self.show_secrets = show_secrets
        self.event_table = EventTable() if backend.get("checks") else None  # as search has it
        self.blocked_threads: set[str] = set()  # that cannot resume, once that detector has run
        self.source = activity.open(exits)

    def read(self) -> None:
        is_own = owner_of_events(self.backend, self.agent) if self.agent.name else None
        seeing = Seeing(self.facts.of_thread, self.claims.rules, self.learning.has_tables, is_own)
        question = ThreadQuestion(partial(_reviewed, seeing, self.event_table is not None, self.show_secrets))
        with output.progress("reading", self.activity.coverage.progress):
            for answer in self.activity.answers(self.source, question):
                seen, columns, doubts = answer.value
                self.activity.coverage.skipped.add_doubts(doubts)
                self.learning.add(seen.calls)
                self.facts.insert(seen.rows)
                if seen.claimed:
                    self.claims.add(seen.claimed)
                if self.event_table and columns:
                    self.event_table.add(columns)
        self.learning.add_others(self.source)

    @cached_property
    def thread_count(self) -> int:
        return int(self.facts.value("SELECT count(*) FROM outlines"))

    @cached_property
    def period(self) -> Period | None:
        """From the first event to the last. None if they have no times."""
        first, last = self.facts.row("SELECT min(first_time), max(last_time) FROM outlines")
        return None if first is None else Period(first, last)

    @cached_property
    def turn_times(self) -> Sequence[float]:
        return array(
            "d", (time for (time,) in self.facts.rows("SELECT time FROM turns WHERE time NOT NULL ORDER BY 1"))
        )

    @cached_property
    def releases(self) -> Sequence[Release]:
        return releases_in(self.facts)

    @cached_property
    def release_times(self) -> Sequence[float]:
        """When each but the first began."""
        return [release.first_seen.timestamp() for release in self.releases[1:] if release.first_seen]

    @cached_property
    def is_of_checkpoints(self) -> bool:
        return self.activity.choice().kind == "checkpoints"

    @cached_property
    def thread_series(self) -> list[Series]:
        """It needs `TURN_TIMES`."""
        return list(thread_series(self.facts))

    @cached_property
    def traffic(self) -> Traffic:
        return traffic_of(self.facts, self.thread_series)

    @cached_property
    def log(self) -> LogLines:
        """It needs `TURN_TIMES`."""
        return LogLines(self.activity, self.facts, self.period, self.exits)

    def skill(self, topic: str, *words: str) -> list[str]:
        """With the arguments that make it read these threads."""
        return [topic, *source_flags(self.activity, self.activity.selection, self.agent), *words]

    def search_up_to(self, moment: float | None) -> list[str]:
        """The threads of the hour before it. If it is not known, the latest."""
        if moment is None:
            return self.skill("search")
        since = timestamp(in_utc(moment - HOUR))
        until = timestamp(in_utc(moment + MINUTE))
        return self.skill("search", f"--since={since}", f"--until={until}")

    def transcript(self, thread_id: str, turn: int | None = None, *words: str) -> list[str]:
        return self.skill("transcript", f"--thread-id={thread_id}", *([f"--turn={turn}"] if turn else []), *words)


def _reviewed(
    seeing: Seeing, with_columns: bool, show_secrets: bool, whole: Thread, part: Thread
) -> tuple[Seen, Columns, list[Doubt]]:
    skipped = Skipped()
    with skipped.if_damaged("threads", repr(whole.id)):
        return seeing.of(whole, part), masked_columns(COLUMNS, show_secrets, whole, part) if with_columns else {}, []
    return Seen([], None, None), {}, list(skipped.found.values())
