"""Gathers the claims, checks each, and finds the audited writes that none explains."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from _shared.activity.sources import Activity
from _shared.checks.audit.log import Filter
from _shared.checks.claims.checking import Checker, Noted
from _shared.checks.claims.from_activity import Collector
from _shared.checks.claims.from_file import kind_of, read_claims
from _shared.checks.claims.records import Checked, Claim, Status
from _shared.checks.progress import Note
from _shared.display.text import counted, listed
from _shared.errors import NotThere, SkillError, Unreadable
from _shared.events.selection import Selection
from _shared.files.decoding import opened_as_text
from _shared.files.inputs import Skipped, find_files
from _shared.files.json_stream import parsed
from _shared.settings import Backend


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
    since = question.selection.since
    with contextlib.ExitStack() as exits:
        checker = Checker(backend, exits, question.root, question.within, since, question.role)
        gathered = _gathered(backend, question, checker)
        checked = [checker.check(claim) for claim in reversed(gathered.claims)]
        checked.sort(key=lambda claim: list(Status).index(claim.status))
        starts = filter(None, map(checker.start_of, gathered.claims))
        since = since or min(starts, default=datetime.now(UTC) - timedelta(hours=24))
        return Verdicts(gathered, checker.root, checked, _unclaimed(checker, since, question.role))


def _gathered(backend: Backend, question: Question, checker: Checker) -> Gathered:
    selection = question.selection
    if question.claim_files:
        return _from_files(question.claim_files, selection)
    if selection.file and _holds_claims(selection.file[0]):
        return _from_files(selection.file, selection)
    activity = Activity(backend, dataclasses.replace(selection, prefers_database=False))
    collector = Collector(checker.options.get("tools", {}))
    try:
        for thread in activity.threads():
            collector.add(thread)
    except NotThere as error:
        noted = _noted(checker, selection, collector)
        if not noted.sources:
            raise
        return Gathered(collector.claims(noted.claims), {"source": ", ".join(noted.sources)}, [error.cause])
    noted = _noted(checker, selection, collector)
    origin = activity.about()
    origin["source"] += f": {counted(collector.calls, 'tool call')} and {counted(collector.replies, 'model call')}"
    origin["source"] += "".join(f", {source}" for source in noted.sources)
    origin["warnings"] += noted.doubts
    without_claim = {"failed_calls": collector.failed, "calls_without_rule": collector.without_rule}
    return Gathered(collector.claims(noted.claims), origin, [*activity.coverage.doubts(), *noted.doubts], without_claim)


def _noted(checker: Checker, selection: Selection, collector: Collector) -> Noted:
    """A flag that names one source means only that one."""
    if selection.file or selection.url or selection.log_table or selection.source:
        return Noted()

    def is_selected(note: Note) -> bool:
        if selection.until and note.time > selection.until:
            return False
        is_narrowed = selection.thread_id or selection.meta
        return not is_narrowed or not collector.thread_ids.isdisjoint((note.thread, note.run))

    return checker.noted(selection.since, is_selected)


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
