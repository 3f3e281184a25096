"""The files of the application's log: which they are, and as much of them as one command may read."""

import bisect
import glob
import io
import itertools
import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path
from typing import Any, NamedTuple

from .. import times
from ..display.report import origin_with
from ..display.text import byte_size, listed
from ..errors import SkillError
from ..events.selection import Selection
from ..files.decoding import CodePage, opened_as_text, unicode_in
from ..files.inputs import MAX_RECORD_MB, InputFile, Skipped
from ..files.project import changed_at, record_files
from ..settings import Backend, Setting
from ..times import Period
from .entries import Entry, Stamp, entries_in, entry_begun_by

MOST_SEARCHED = 500 * 10**6  # bytes that are searched for words
MOST_PARSED = 20 * 10**6  # of those, the ones that are made into entries
_BLOCK = 1 << 14  # characters
_LONGEST_BLOCK = 1 << 20
_SAMPLE = 1 << 15  # bytes
_LEAST_ROOM = 3 * _SAMPLE  # that is worth another file
_MOST_FILES = 200  # that are opened to see what they are
_FEW_WORDS = 10  # with more, less is searched
_SHORTEST_WORD = 4
_WIDEST_ZONE = 14 * 3600
_LOG_NAME = re.compile(r"(^|[-_./])(logs?|std(out|err))($|[-_./])|\.(out|err)($|[-_.])|(^|/)var/", re.IGNORECASE)
_RECORD = re.compile(r'^\[?\{"(?!log":)', re.MULTILINE)  # but not Docker's wrapping of a line
_TOOL_NAME = re.compile(
    r"(^|[-_.])(npm|yarn|pnpm|lerna|pip|uv|poetry|conda|dpkg|apt|install|build|pytest|jest|tox|junit)($|[-_.])", re.I
)
_TOOL_TEXT = re.compile(r"= test session starts =|^\S+ +\S+:test_\w+\.py:\d+ |\bUsing pip \d|^npm (ERR|WARN)", re.M)


@dataclass(frozen=True)
class LogFile:
    input: InputFile
    size: int
    modified: float
    is_compressed: bool
    first_time: Stamp | None
    last_time: Stamp | None  # None also if it is compressed


class _Block(NamedTuple):
    """Whole entries."""

    first_line: int | None
    text: str
    next_line: str  # whose time bounds that of the last ones, if they have none
    period: Period


@dataclass
class AppLog:
    files: list[LogFile] = field(default_factory=list)  # the newest first
    zone: tzinfo | None = None  # of times that name none, if the user has said
    folders: Sequence[Path] = ()  # of the project
    problems: list[str] = field(default_factory=list)  # files that could not be read
    left_out: dict[str, None] = field(default_factory=dict)  # what was too much to read
    cut_short: set[str] = field(default_factory=set)  # the files whose end was too much
    used: dict[str, None] = field(default_factory=dict)  # the files that the report has something from

    def entries(self, words: Collection[str] = (), periods: Sequence[Period] = (Period(),)) -> Iterator[Entry]:
        """At least those of the periods that hold one of the words; with no words, all of the periods."""
        search = _Search(words, self.left_out, self.cut_short)
        unread = []
        for file in self.files:
            # A short file is not trusted to be in the order of time: `docker compose logs` goes service by service.
            wanted = periods if file.is_compressed or file.size > MOST_PARSED else [Period()]
            if not any(map(_between(file.first_time, file.last_time).meets, wanted)):
                continue
            if search.room < _LEAST_ROOM:
                unread.append(file.input.name)
                continue
            skipped = Skipped()
            try:
                with file.input.open(skipped) as stream:
                    yield from search.entries(file, stream, wanted)
            except SkillError as error:
                self.problems.append(error.cause)
            self.problems += skipped.lines()
        if unread:
            self.left_out[f"older parts of the log were not read: {listed(unread, 200)}"] = None

    def named(self, name: str) -> LogFile:
        return next(file for file in self.files if file.input.name == name)

    def added_to(self, origin: Mapping[str, Any]) -> dict[str, Any]:
        """A report's origin, with what was used of the log and what was not."""
        source = f"log: {listed(list(self.used), 120)}" if self.used else ""
        return origin_with(origin, source=source, warnings=dict.fromkeys(self.problems), notes=self.left_out)


class _Search:
    """One pass over the log, and what is left of its limits."""

    def __init__(self, words: Collection[str], left_out: dict[str, None], cut_short: set[str]) -> None:
        self.left_out = left_out
        self.cut_short = cut_short
        self.to_parse = MOST_PARSED
        self.to_search = MOST_SEARCHED * _FEW_WORDS // max(_FEW_WORDS, len(words))
        is_worth_it = self.to_search > MOST_PARSED and all(len(word) >= _SHORTEST_WORD for word in words)
        self.words = words if is_worth_it else ()
        self.to_search = self.to_search if self.words else MOST_SEARCHED

    @property
    def room(self) -> int:
        """For how many more bytes."""
        if min(self.to_parse, self.to_search) <= 0:
            return 0
        return self.to_search if self.words else self.to_parse

    def entries(self, file: LogFile, stream: io.BufferedReader, periods: Sequence[Period]) -> Iterator[Entry]:
        def is_wanted(block: _Block) -> bool:
            has_word = not self.words or any(word in block.text for word in self.words)
            return has_word and any(map(block.period.meets, periods))

        whole = Period(min(period.start for period in periods), max(period.end for period in periods))
        fits = file.size <= min(MOST_PARSED, self.room)
        start = 0 if file.is_compressed or fits else self._start(file, stream, whole)
        blocks = itertools.takewhile(lambda block: block.period.start <= whole.end, _blocks(file, stream, start))
        code_page = CodePage()
        for are_wanted, run in itertools.groupby(self._within_limits(file, blocks), is_wanted):
            if are_wanted:
                yield from self._entries_of(file.input.name, run, code_page)

    def _entries_of(self, name: str, blocks: Iterator[_Block], code_page: CodePage) -> Iterator[Entry]:
        first = next(blocks)
        return entries_in(name, self._lines(itertools.chain([first], blocks), code_page), first.first_line)

    def _start(self, file: LogFile, stream: io.BufferedReader, period: Period) -> int:
        """The place of the period's start, or one as near to it as leaves room for its end."""

        def around(place: int) -> Period:
            stream.seek(place)
            time = _first_time(map(entry_begun_by, unicode_in(stream.read(_SAMPLE)).split("\n")[1:-1]))
            return _between(time, time)

        places = range(0, file.size, _SAMPLE)
        start = _SAMPLE * max(0, bisect.bisect(places, False, key=lambda place: around(place).end >= period.start) - 1)
        end = _SAMPLE * bisect.bisect(places, False, key=lambda place: around(place).start > period.end)
        if end - start > self.room:
            start = min(end - self.room + _SAMPLE, file.size) // _SAMPLE * _SAMPLE
            self.left_out[f"the first {byte_size(start)} of {file.input.name} were not read: it is too long"] = None
        stream.seek(0)
        return start

    def _within_limits(self, file: LogFile, blocks: Iterable[_Block]) -> Iterator[_Block]:
        for block in blocks:
            if not self.room:
                place = f"from line {block.first_line:,} on" if block.first_line else "to its end"
                self.left_out[f"{file.input.name} was not read {place}: it is too long"] = None
                self.cut_short.add(file.input.name)
                return
            self.to_search -= len(block.text)
            yield block

    def _lines(self, blocks: Iterable[_Block], code_page: CodePage) -> Iterator[str]:
        next_line = ""
        for block in blocks:
            self.to_parse -= len(block.text)
            yield from code_page.read(block.text).removesuffix("\n").split("\n")
            next_line = block.next_line
        yield code_page.read(next_line)


def _go_to(stream: io.BufferedReader, place: int) -> int | None:
    """Gives the number of the next whole line, unless counting would take too long."""
    if place > MOST_SEARCHED:
        stream.seek(place)
        return None
    return 2 + sum(stream.read(_SAMPLE).count(b"\n") for _ in range(place // _SAMPLE))


def _blocks(file: LogFile, stream: io.BufferedReader, start: int) -> Iterator[_Block]:
    number = _go_to(stream, start) if start else 1
    text = opened_as_text(stream)
    if start:
        text.readline(MOST_PARSED)
    has_times = bool(file.first_time or file.last_time)
    time = None
    line = ""
    while whole := line + text.read(_BLOCK) + text.readline(MOST_PARSED):
        pieces = [whole]
        size = 0
        entry = None
        while (line := text.readline(MOST_PARSED)) and size < _LONGEST_BLOCK:
            if (entry := entry_begun_by(line)) and (entry.time or not has_times):
                break
            pieces.append(line)
            size += len(line)
        next_time = entry.time if entry else None
        block = _Block(number, "".join(pieces), line, _between(time, next_time))
        yield block
        number = number and number + block.text.count("\n")
        time = next_time


def find_log(backend: Backend, selection: Selection | None = None) -> AppLog:
    """It has no files if it is switched off, or if there is a selection and a flag names the one source to read."""
    is_left_out = selection is not None and (selection.names_one_source or backend.is_flagged("db"))
    zone = (selection and selection.timezone) or (backend.get("activity") or {}).get("timezone")
    log = AppLog(zone=times.zone(zone) if zone else None, folders=backend.folders)
    if "app_log" in backend.switched_off or is_left_out:
        return log
    setting = backend.settings.get("app_log")
    for path in dict.fromkeys(_named(setting, log.problems) if setting else _candidates(backend, log.left_out)):
        name = str(path.relative_to(backend.project) if path.is_relative_to(backend.project) else path)
        try:
            if file := _opened(InputFile(name, path, MAX_RECORD_MB * 10**6), is_named=bool(setting)):
                log.files.append(file)
        except SkillError as error:
            if setting or ".log" in path.name:  # any other may be no log at all
                log.problems.append(error.cause)
    log.files.sort(key=lambda file: (file.modified, file.first_time or ()), reverse=True)
    return log


def _named(setting: Setting, problems: list[str]) -> Iterator[Path]:
    for name in setting.values:
        path = Setting(name, setting.origin, setting.base).path
        pattern = os.path.join(name, "*") if os.path.isdir(path) else name
        matches = [setting.base / match for match in glob.glob(os.path.expanduser(pattern), root_dir=setting.base)]
        files = [path] if os.path.isfile(path) else sorted(filter(os.path.isfile, matches))
        if not files:
            problems.append(f"{setting.origin}: there is no file {name}")
        yield from files


def _candidates(backend: Backend, left_out: dict[str, None]) -> list[Path]:
    found = {
        path.resolve(): path
        for path in record_files(backend.folders)
        if _LOG_NAME.search(os.path.relpath(path, backend.project)) and not _TOOL_NAME.search(path.name)
    }
    # Among thousands of other files under var/, those that are called a log come first.
    paths = sorted(found.values(), key=lambda path: (".log" not in path.name, -changed_at(path)))
    if more := sum(".log" in path.name for path in paths[_MOST_FILES:]):
        left_out[f"{more:,} older log files were not read; `app_log` can name them"] = None
    return paths[:_MOST_FILES]


def _opened(file: InputFile, *, is_named: bool) -> LogFile | None:
    with file.open(Skipped()) as stream:
        status = file.path.stat()
        head = unicode_in(stream.read(_SAMPLE))
        tail = ""
        is_compressed = not stream.seekable()
        if not is_compressed:
            stream.seek(max(0, status.st_size - _SAMPLE) // 4 * 4)
            tail = unicode_in(stream.read(2 * _SAMPLE))
    first = _sample_entries(head)
    last = _sample_entries(tail)
    if not is_named and (_TOOL_TEXT.search(head) or not (_is_a_log(head, first) or _is_a_log(tail, last))):
        return None
    last_time = _first_time(last[-1:])  # what follows the last time may have been written much later
    return LogFile(file, status.st_size, status.st_mtime, is_compressed, _first_time(first), last_time)


def _is_a_log(text: str, entries: Sequence[Entry]) -> bool:
    """Prints may outnumber a log's entries, but records of another kind, such as spans and messages, may not."""
    logged = sum(bool(entry.level or entry.traceback) for entry in entries)
    records = len(_RECORD.findall(text))
    has_traceback = any(entry.traceback for entry in entries)
    return 2 * logged > records and (has_traceback or 10 * logged >= len(entries))


def _sample_entries(text: str) -> list[Entry]:
    return list(entries_in("", text.split("\n")))


def _first_time(entries: Iterable[Entry | None]) -> Stamp | None:
    return next((entry.time for entry in entries if entry and entry.time), None)


def _between(first: Stamp | None, last: Stamp | None) -> Period:
    """In whatever zone they may be."""
    return Period(
        first.seconds - (0 if first.has_zone else _WIDEST_ZONE) if first else -math.inf,
        last.seconds + (0 if last.has_zone else _WIDEST_ZONE) if last else math.inf,
    )
