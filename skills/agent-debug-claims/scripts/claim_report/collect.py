"""Gathers the claims, checks each, and finds the audited writes that none explains."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from _shared.activity.answering import ThreadQuestion
from _shared.activity.sources import Activity
from _shared.checks.audit.log import Filter
from _shared.checks.claims.checking import Checker, Noted
from _shared.checks.claims.from_activity import Claimed, Collector, claimed_in
from _shared.checks.claims.from_file import kind_of, read_claims
from _shared.checks.claims.learning import Learned, Learning
from _shared.checks.claims.records import Checked, Claim, Status
from _shared.checks.effects.calls import ThreadCalls, calls_in
from _shared.checks.progress import Note
from _shared.display.report import origin_with
from _shared.display.text import counted, listed
from _shared.errors import NotThere, SkillError, Unreadable
from _shared.events.selection import Selection
from _shared.events.threads import Thread
from _shared.files.decoding import opened_as_text
from _shared.files.inputs import Skipped, find_files
from _shared.files.json_stream import parsed
from _shared.settings import Backend
from _shared.times import epoch_seconds


@dataclass(frozen=True)
class Question:
    selection: Selection
    claim_files: Sequence[str] | None
    root: Path | None
    within: float | None  # seconds
    role: str | None


@dataclass(frozen=True)
class Gathered:
    claims: Sequence[Claim]
    origin: Mapping[str, Any]
    doubts: Sequence[str]  # why some claims may have been missed
    calls_without_claim: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # by the reason, then by tool
    learned: Learned = field(default_factory=Learned)


@dataclass(frozen=True)
class UnclaimedWrite:
    write: int
    table: str
    operation: str
    unclaimed_rows: int
    role: str | None
    time: datetime | None


@dataclass(frozen=True)
class Unclaimed:
    since: datetime
    role: str | None
    writes: Sequence[UnclaimedWrite] | None  # None: not known
    problem: str | None


@dataclass(frozen=True)
class Verdicts:
    gathered: Gathered
    root: Path
    checked: Sequence[Checked]  # the worst first
    unclaimed: Unclaimed

    @property
    def counts(self) -> dict[Status, int]:
        counts = Counter(checked.status for checked in self.checked)
        return {status: counts[status] for status in Status}


def check_claims(backend: Backend, question: Question) -> Verdicts:
    with contextlib.ExitStack() as exits:
        checker = Checker(backend, exits, question.root, question.within, question.selection.since, question.role)
        gathered = _gathered(backend, question, checker)
        checked = [*map(checker.check, reversed(gathered.claims)), *gathered.learned.checked]
        checked.sort(key=_place_in_report)
        starts = filter(None, (checker.start_of(one.claim) for one in checked))
        since = question.selection.since or min(starts, default=datetime.now(UTC) - timedelta(hours=24))
        unclaimed = _unclaimed(checker, since, question.role or gathered.learned.role)
        return Verdicts(gathered, checker.root, checked, unclaimed)


def _place_in_report(checked: Checked) -> tuple[int, bool, float]:
    """The worst first; of those, linked calls before other claims, and the newest first."""
    claim = checked.claim
    return list(Status).index(checked.status), not claim.tool, -(epoch_seconds(claim.time) or 0)


def _gathered(backend: Backend, question: Question, checker: Checker) -> Gathered:
    selection = question.selection
    if question.claim_files:
        return _from_files(question.claim_files, selection)
    if selection.file and _holds_claims(selection.file[0]):
        return _from_files(selection.file, selection)
    activity = Activity(backend, dataclasses.replace(selection, prefers_database=False, with_metadata=True))
    collector = Collector(checker.options.get("tools", {}))
    learning = Learning(checker, activity)
    try:
        _read(activity, collector, learning)
    except NotThere as error:
        noted = _noted(checker, selection, collector)
        if not noted.sources:
            raise
        return Gathered(collector.claims(noted.claims), {"source": ", ".join(noted.sources)}, [error.cause])
    origin = activity.about()
    noted = _noted(checker, selection, collector)
    learned = learning.learned(collector.left_to_links)
    read = [counted(collector.calls, "tool call"), counted(collector.replies, "model call")]
    origin = origin_with(
        origin,
        source=", ".join((*read, *noted.sources, *learned.sources)),
        warnings=[*noted.doubts, *learned.doubts],
        notes=learned.notes,
    )
    linked = {(one.claim.run, one.claim.seq): one.claim.tool or "" for one in learned.checked}
    unchecked = collector.without_rule - Counter(linked.values())
    without_claim = {"failed_calls": collector.failed, "calls_without_rule": unchecked}
    doubts = [*activity.coverage.doubts(), *noted.doubts, *learned.doubts]
    return Gathered(collector.claims(noted.claims), origin, doubts, without_claim, learned)


def _read(activity: Activity, collector: Collector, learning: Learning) -> None:
    with contextlib.ExitStack() as exits:
        source = activity.open(exits)
        question = ThreadQuestion(partial(_calls_and_claims, learning.has_tables, collector.rules))
        for answer in activity.answers(source, question):
            calls, claimed = answer.value
            learning.add(calls)
            if claimed:
                collector.add(claimed)
        learning.add_others(source)


def _calls_and_claims(
    has_tables: bool, rules: Mapping[str, Any], whole: Thread, part: Thread
) -> tuple[ThreadCalls | None, Claimed | None]:
    return calls_in(whole) if has_tables else None, claimed_in(part, rules) if part.events else None


def _noted(checker: Checker, selection: Selection, collector: Collector) -> Noted:
    """A flag that names one source means only that one."""
    if selection.names_one_source:
        return Noted()

    def is_selected(note: Note) -> bool:
        if selection.until and note.time > selection.until:
            return False
        is_narrowed = selection.thread_id or selection.meta
        return not is_narrowed or collector.has_thread_of(note)

    return checker.noted(selection.since, is_selected, may_scan=selection.scan)


def _from_files(names: Sequence[str], selection: Selection) -> Gathered:
    files = find_files(names, Path.cwd())
    skipped = Skipped()
    claims = list(read_claims(files, skipped))
    source = listed([file.name for file in files], 200)
    if not claims:
        why = listed(skipped.lines()) if skipped.found else "it is empty"
        raise Unreadable(f"no claims in {source}: {why}", "--help shows the form")
    selected = [claim for claim in claims if _is_selected(claim, selection)]
    doubts = [f"skipped {doubt}" for doubt in skipped.lost()]
    return Gathered(selected, {"source": source, "skipped": skipped.lines()}, doubts)


def _is_selected(claim: Claim, selection: Selection) -> bool:
    if selection.since and claim.time and claim.time < selection.since:
        return False
    return selection.thread_id in (None, claim.run)


def _holds_claims(name: str) -> bool:
    if not Path(name).is_file():
        return False
    with find_files([name], Path.cwd())[0].open(Skipped()) as stream:
        return kind_of(parsed(opened_as_text(stream).readline(100_000))) is not None


def _unclaimed(checker: Checker, since: datetime, role: str | None) -> Unclaimed:
    try:
        if checker.rows.log is None:
            return Unclaimed(since, role, None, "no audit log can be read; agent-debug-db-writes installs one")
        found, is_all = checker.rows.unclaimed(Filter(since, role=role))
    except SkillError as error:
        return Unclaimed(since, role, None, error.cause)
    writes = [
        UnclaimedWrite(write.id, write.table, write.operation, rows, write.role, write.time) for write, rows in found
    ]
    writes.sort(key=lambda write: -write.unclaimed_rows)
    problem = None if is_all else "among the newest writes only; --since or --role narrows it"
    return Unclaimed(since, role, writes, problem)
