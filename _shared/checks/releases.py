"""The commits between two releases, those that touch a node or a tool first. Field names are the JSON names."""

import bisect
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from ..analysis.facts import Facts, Table
from ..analysis.failures import FailureGroup, Place
from ..analysis.measures import ShiftedSeries, names_in_code
from ..analysis.rules import Rules
from ..analysis.splits import Value
from ..backend.git import MOST_COMMITS, ChangedFile, GitFailed, Repository, Tie, open_repository
from ..databases.temporary import storable
from ..display.report import Form, Part, Rows, Section, origin_with
from ..display.text import counted
from ..display.wording import Joined, Line, Listed, Text, Verbatim
from ..events.releases import release_in
from ..events.threads import Thread
from ..settings import Backend
from ..times import DAY, epoch_seconds, from_epoch

_KEY_OF_RELEASES = re.compile(
    r"(?i)((service|app|git)[._-]?)?(release|version|commit|sha|revision)([._-]?(id|sha|hash))?"
)
_CHANCE = 0.001
_CHANCE_IF_TOUCHED = 0.05  # where a commit of the release touches the tool or the node
_ROUNDING = 0.001  # seconds
_MOST_RELEASES = 12
_SHOWN_COMMITS = 5
_MOST_FILES = 10
TOUCH_WORDS = {"name": "names", "function": "changes", "file": "changes the file of"}
_HOW = tuple(TOUCH_WORDS)  # the closest first
_OF_GROUP = "FROM failures WHERE kind = ? AND message = ? AND time NOT NULL"
_THREADS_AROUND = """SELECT sum(time < ?1), sum(time >= ?1), sum(name = ?4 AND time <= ?2),
    sum(time > ?2 AND time <= ?3) FROM releases"""
_DEFINES = r"\b(?:def|class|function|func|fn|const)\s+{0}\b|^\s*{0}\s*=[^=]|\b(?:name\s*=\s*|tool\()[\"']{0}[\"']"


class Release(NamedTuple):
    name: str | None  # None: only a time is known
    first_seen: datetime | None


@dataclass(frozen=True)
class Touch:
    name: str  # of the node, tool or model
    how: str  # its name is in a changed line, its function was changed, or its file


@dataclass(frozen=True)
class Commit:
    hash: str
    time: datetime
    subject: str
    files: Sequence[str]
    touches: Touch | None


@dataclass(frozen=True)
class Changes:
    release: str | None
    previous: str | None
    first_seen: datetime | None
    tied_by: str | None = None  # hash, tag, version or time
    previous_tied_by: str | None = None
    commit_count: int | None = None  # None: not known
    commits: Sequence[Commit] = ()
    taken_back: int = 0  # commits that only the previous release has
    command: str | None = None
    problem: str | None = None


class ReleaseInThread(NamedTuple):
    name: str
    time: float | None


def _releases_in(thread: Thread, _rules: Rules) -> Iterator[ReleaseInThread]:
    first_times: dict[str, float | None] = {}
    metadata = None
    for event in thread.events:
        if event.metadata is not metadata and event.time is not None:
            metadata = event.metadata
            if release := release_in(metadata):
                first_times.setdefault(release, event.time)
    return itertools.starmap(ReleaseInThread, first_times.items())


RELEASES = Table("releases", ReleaseInThread, _releases_in)


def releases_in(facts: Facts) -> list[Release]:
    """In the order in which they first appeared. It needs `RELEASES`."""
    rows = facts.rows("SELECT name, min(time) FROM releases GROUP BY 1 ORDER BY 2")
    return [Release(name, from_epoch(time)) for name, time in rows]


def changes_between(repository: Repository, old: Release, new: Release, names: Sequence[str], most: int) -> Changes:
    """`names` are those of nodes, tools or models. What git cannot tell is the result's `problem`."""
    changes = Changes(new.name, old.name, new.first_seen)
    try:
        start = _tie(repository, old)
        end = _tie(repository, new)
        if not (start and end):
            unknown = (new if start else old).name or "that time"
            return replace(changes, problem=f"{unknown} is tied to no commit of this clone")
        entries = repository.between(start, end)
        hashes = [entry.hash for entry in entries]
        paths = repository.paths(hashes)
        changes = replace(
            changes,
            tied_by=end.by,
            previous_tied_by=start.by,
            commit_count=repository.count(start, end),
            taken_back=repository.count(end, start),
            command=repository.command(start, end),
        )
        if repository.is_shallow and not all(entry.has_parent for entry in entries):
            changes = replace(changes, taken_back=0, problem="the clone is shallow, and may lack some")
    except GitFailed as error:
        return replace(changes, problem=error.cause)
    try:
        touches = _touches(repository, hashes, end, names)
    except GitFailed:
        touches = {}
        changes = replace(changes, problem="their changes cannot be read, so they are in order of time")
    commits = [
        Commit(entry.hash, entry.time, entry.subject, paths[entry.hash][:_MOST_FILES], touches.get(entry.hash))
        for entry in entries
    ]
    commits.sort(key=lambda commit: _closeness(commit.touches))
    return replace(changes, commits=commits[:most])


def _tie(repository: Repository, release: Release) -> Tie | None:
    if release.name is not None:
        return repository.tie(release.name, release.first_seen)
    return repository.at(release.first_seen) if release.first_seen else None


def _touches(repository: Repository, hashes: Sequence[str], end: Tie, names: Sequence[str]) -> dict[str, Touch]:
    if not (names and hashes):
        return {}
    functions = repository.functions_of_nodes(end)
    touches: dict[str, Touch] = {}
    for commit, file in repository.changed_files(hashes):
        for name in dict.fromkeys(names):
            how = _how_touched(file, name, functions.get(name, name))
            if how and _HOW.index(how) < _closeness(touches.get(commit)):
                touches[commit] = Touch(name, how)
    return touches


def _closeness(touch: Touch | None) -> int:
    return _HOW.index(touch.how) if touch else len(_HOW)


def _how_touched(file: ChangedFile, name: str, function: str) -> str | None:
    either = f"(?:{re.escape(name)}|{re.escape(function)})"
    places = [place for place, line in enumerate(file.lines) if name in line or function in line]
    is_named = re.compile(rf"(?<![\w-]){either}(?![\w-])").search
    if any(_is_changed(file.lines[place]) and is_named(file.lines[place][1:]) for place in places):
        return "name"
    defines = re.compile(_DEFINES.format(either)).search
    definitions = [place for place in places if defines(file.lines[place][1:])]
    if any(_is_changed(line) for place in definitions for line in _body(file.lines, place)):
        return "function"
    return "file" if definitions or name in re.split(r"[/.]", file.path)[-2:-1] else None


def _body(lines: Sequence[str], start: int) -> Iterator[str]:
    """The lines that are indented under that one. A bracket at its own depth closes a long signature."""
    depth = _indentation(lines[start])
    for line in itertools.islice(lines, start + 1, None):
        code = line[1:].strip()
        if code and _indentation(line) <= depth and not code.startswith(")"):
            return
        if code:
            yield line


def _indentation(line: str) -> int:
    return len(line[1:]) - len(line[1:].lstrip())


def _is_changed(line: str) -> bool:
    return line.startswith(("+", "-"))


class GitHistory:
    """What git adds to one report. It is started only if there is something to ask."""

    def __init__(self, backend: Backend, facts: Facts, form: Form) -> None:
        self._warnings: list[str] = []
        self._backend = backend
        self._facts = facts
        self._most = form.most_rows(_SHOWN_COMMITS) or MOST_COMMITS

    def with_warnings(self, origin: Mapping[str, Any]) -> dict[str, Any]:
        return origin_with(origin, warnings=self._warnings)

    def by_release(self, values: Sequence[Value], names_in: Callable[[str], Sequence[str]]) -> list[Changes]:
        """For the values of `--by`, if those are releases. `names_in` gives the nodes and tools of interest in one."""
        releases = [Release(value.value, value.first_seen) for value in values if value.value and value.first_seen]
        if len(releases) < 2 or not _KEY_OF_RELEASES.fullmatch(self._facts.rules.by or "") or not self._repository:
            return []
        most_releases = max(_MOST_RELEASES, self._most)
        return [
            changes_between(self._repository, old, new, names_in(new.name or ""), self._most)
            for old, new in list(itertools.pairwise(releases))[-most_releases:]
        ]

    def at_start_of(self, group: FailureGroup) -> Changes | None:
        """If it began with a release: chance does not explain that none had it before, and it came soon enough."""
        rows = self._facts.rows(f"SELECT DISTINCT metadata {_OF_GROUP}", group.kind, group.message)
        names = {release_in(metadata) for (metadata,) in rows}
        place = next((place for place, release in enumerate(self._releases) if release.name in names), 0)
        if not place:
            return None
        old, new = self._releases[place - 1 : place + 1]
        chance = self._chance_of_none_before(group, new)
        if chance is None or chance > _CHANCE_IF_TOUCHED:
            return None
        changes = self.between(old, new, names_of(group.places))
        is_touched = changes is not None and any(commit.touches for commit in changes.commits)
        return changes if is_touched or chance <= _CHANCE else None

    def at_shift(self, cause: Sequence[ShiftedSeries]) -> Changes | None:
        """Those of the release that began with it. Where no release is recorded, those of the day before it."""
        began = cause[0].shift.began
        names = names_in_code(cause)
        if not self._releases:
            return self.in_the_day_before(began.end, names)
        starts = [epoch_seconds(release.first_seen) or 0 for release in self._releases]
        place = bisect.bisect(starts, began.end + _ROUNDING) - 1
        if place < 1 or starts[place] + _ROUNDING < began.start:
            return None
        return self.between(self._releases[place - 1], self._releases[place], names)

    def in_the_day_before(self, time: float, names: Sequence[str]) -> Changes | None:
        """For a backend that records no release."""
        start = Release(None, from_epoch(time - DAY))
        changes = self.between(start, Release(None, from_epoch(time)), names)
        return changes if changes and changes.commits else None

    def between(self, old: Release, new: Release, names: Sequence[str]) -> Changes | None:
        return changes_between(self._repository, old, new, names, self._most) if self._repository else None

    def _chance_of_none_before(self, group: FailureGroup, release: Release) -> float | None:
        """That all its threads come after the release by luck. None if it began earlier, or too long after."""
        began = (epoch_seconds(release.first_seen) or 0) - _ROUNDING
        extent = f"SELECT min(time), max(time), count(DISTINCT thread_id) {_OF_GROUP}"
        first, last, failing = self._facts.row(extent, group.kind, group.message)
        name = storable(release.name or "")
        before, since, waited, during = self._facts.row(_THREADS_AROUND, began, first, last, name)
        rate = min(failing / (during + 2), 0.9)
        if first < began or (1 - rate) ** (waited - 1) < _CHANCE:
            return None
        chance: float = math.prod((since - drawn) / (before + since - drawn) for drawn in range(min(failing, since)))
        return chance

    @cached_property
    def _releases(self) -> list[Release]:
        return releases_in(self._facts)

    @cached_property
    def _repository(self) -> Repository | None:
        try:
            return open_repository(self._backend)
        except GitFailed as error:
            self._warnings.append(f"no commits are named: {error.cause}")
            return None


def names_of(places: Sequence[Place]) -> list[str]:
    """The tools, or else the nodes: the node that runs all tools says little."""
    return [name for place in places[:3] if (name := place.tool or (place.path or "").rpartition("/")[2])]


def by_release_parts(found: Sequence[Changes]) -> Iterator[Part]:
    """The newest release gives way last."""
    if found:
        rows = [changes_part(changes, Text("{:.60}", changes.release)) for changes in found]
        yield Section("commits by release", [Rows(rows, noun="earlier releases", ranks=range(len(rows))[::-1])])


def began_with_part(changes: Changes) -> Section:
    """Under a shift."""
    label = Text("began with release {:.60}", changes.release) if changes.release else "no release is recorded"
    return changes_part(changes, label, "    ")


def changes_part(changes: Changes, label: Line, indent: str = "") -> Section:
    since = Text("since {:.60}", changes.previous) if changes.previous else "in the 24h before"
    if changes.commit_count is None:
        return Section(None, [Text("{}{}: commits {} unknown ({})", indent, label, since, changes.problem)])
    ties = ((changes.previous, changes.previous_tied_by), (changes.release, changes.tied_by))
    by_time = [Text("{:.60}", name) for name, by in ties if name and by == "time"]
    remarks = Joined(
        Text("{} tied to git by time only", Listed(by_time, 140, " and ")) if by_time else None,
        None if changes.release else "by time only",
        f"{changes.taken_back:,} taken back" if changes.taken_back else None,
        changes.problem,
        separator="; ",
    )
    head = Joined(
        Text("{}{}: {} {}", indent, label, counted(changes.commit_count, "commit"), since),
        Text(" ({})", remarks) if remarks.pieces else None,
        Text(": {}", Verbatim(changes.command)) if changes.command and changes.commit_count else None,
    )
    rows = [Text("{}  {}", indent, commit_line(commit)) for commit in changes.commits]

    def gap(places: range, _way_to_more: str) -> Line:
        return Text("{}  … {:,} more", indent, len(places))

    return Section(None, [head, Rows(rows, changes.commit_count, gap=gap)])


def commit_line(commit: Commit, *, with_files: bool = True) -> Line:
    touch = commit.touches
    return Joined(
        Text("{} {:.80}", Verbatim(commit.hash[:7]), commit.subject),
        Text("[{}]", Listed(commit.files, 50)) if commit.files and with_files else None,
        Text("({} {:.60})", TOUCH_WORDS[touch.how], touch.name) if touch else None,
        separator=" ",
    )
