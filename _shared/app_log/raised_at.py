"""Where a thread's error was raised, by its traceback in the log. Checkpoints hold none."""

import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..display.wording import Joined, Line, Text
from ..events.records import ERROR, Event
from ..events.threads import Thread
from ..times import Period
from .belonging import LONGEST_STEP, SLACK, ThreadLog, plain_word
from .entries import Entry
from .files import AppLog
from .tracebacks import Frame, Raised

BY_ID = "id"
BY_TIME = "time"
BY_MESSAGE = "message"  # the log or the thread has no time for it

_PACKAGES = re.compile(r".*[/\\](?:site-packages|dist-packages|node_modules)[/\\]")
_RUNTIME = re.compile(r".*[/\\](?:lib(?:64)?/python[\d.]+t?|Python\d*\\Lib)[/\\]|(?=<|node:|\?$)")
_COMPILED = re.compile(r"(?![/\\])(?=.*\.(?:pyx|pxd|pxi)$)")  # Cython gives the path that it had in the library's build
_ARGUMENTS = re.compile(r"""\w+=|(-?\d+|'[^']*'|"[^"]*"), """)  # as repr() has them, where str() has a sentence
_IN_ANY_TRACEBACK = {"Traceback", "exc_type", "    at "}
_SHORTEST_MESSAGE = 8  # characters, of one that has to tell an error without its type


@dataclass(frozen=True)
class ErrorOrigin:
    """Field names are the JSON names."""

    type: str
    message: Line
    last_frame: Frame | None
    own_frame: Frame | None  # the last in the project's own code, if the very last is not
    cause: "ErrorOrigin | None"  # the exception with which its chain or group began


@dataclass(frozen=True)
class RaisedAt(ErrorOrigin):
    location: str  # of the entry in the log
    matched_by: str  # besides the error's type and message


class ThreadErrors:
    """A thread's part of the log, with the tracebacks that may be those of its errors."""

    def __init__(self, log: AppLog, thread: Thread) -> None:
        self.lines = ThreadLog(log, thread)
        self.errors = [event for event in thread.events if event.kind == ERROR and event.text]
        self._alike: dict[str | None, list[tuple[Entry, Raised]]] = {error.text: [] for error in self.errors}
        self._kinds = list({error.text: error for error in self.errors}.values())

    @property
    def words(self) -> set[str]:
        """Each of those tracebacks has one of these."""
        types = {error.name.rpartition(".")[2] for error in self._kinds if error.name}
        has_untyped = any(not error.name for error in self._kinds)
        return types | (_IN_ANY_TRACEBACK if has_untyped else set())

    def add(self, entry: Entry) -> None:
        if entry.traceback is None:
            return
        with_frames = [raised for raised in entry.traceback.and_inner() if raised.frames]
        for error in self._kinds:
            if raised := next((raised for raised in with_frames if _is_same(error, raised)), None):
                self._alike[error.text].append((entry, raised))

    def raised_at(self, error: Event) -> RaisedAt | None:
        """None also where the tracebacks that may be its own disagree."""
        lines = self.lines
        alike = self._alike.get(error.text, [])
        named = [(entry, raised) for entry, raised in alike if lines.is_named_in(entry)]
        until = self._until(error)
        found = [pair for pair in named if self._may_be_in(pair[0], error, until)]
        matched_by = BY_ID
        if not found:
            stretch = next((stretch for stretch in lines.stretches if stretch.events[-1].seq >= error.seq), None)
            until = min(until, stretch.may_have_run.end if stretch else (error.time or math.inf) + LONGEST_STEP)
            found = [
                (entry, raised)
                for entry, raised in alike
                if not lines.is_of_another_thread(entry) and _period(error, until).meets(lines.written(entry))
            ]
            earliest = math.inf if error.time is None else error.time - LONGEST_STEP
            is_timed = any(lines.written(entry).start >= earliest for entry, _ in found)
            found.sort(key=lambda pair: lines.written(pair[0]).start < earliest)
            matched_by = BY_TIME if is_timed else BY_MESSAGE
        origins = [origin_of(raised, lines.log.folders) for _, raised in found]
        if len({(origin.last_frame, origin.own_frame) for origin in origins}) != 1:
            return None
        entry = found[0][0]
        lines.log.used[entry.file] = None
        return RaisedAt(**vars(origins[0]), location=entry.where, matched_by=matched_by)

    def _may_be_in(self, entry: Entry, error: Event, until: float) -> bool:
        is_in_unknown_zone = bool(entry.time or entry.after) and not self.lines.has_known_time(entry)
        return is_in_unknown_zone or _period(error, until).meets(self.lines.written(entry))

    def _until(self, error: Event) -> float:
        """A traceback after the next turn's start, or after the same error's next time, is not this one's."""
        later = (
            event.time
            for event in self.lines.thread.events
            if event.time and error.time and event.time > error.time
            if event.turn > error.turn or (event.kind == ERROR and event.text == error.text)
        )
        return min(later, default=math.inf)


def read_for_thread(log: AppLog, thread: Thread) -> ThreadErrors:
    part = ThreadErrors(log, thread)
    for entry in log.entries(part.words | part.lines.words, [part.lines.period]):
        part.lines.add(entry)
        part.add(entry)
    # A tool's name is in many threads' lines, so the search for it must not use up the limits of that for the ids.
    if periods := [period for _, period in part.lines.timed_calls]:
        for entry in log.entries(part.lines.tool_words, periods):
            part.lines.add_by_tool(entry)
    return part


def where_raised(log: AppLog, errors: Sequence[tuple[Thread, Event]]) -> list[RaisedAt | None]:
    """Of each, in one pass over the log."""
    if not errors:
        return []
    parts = {thread.id: ThreadErrors(log, thread) for thread, _ in errors}
    words = {word for name, part in parts.items() for word in (*part.words, plain_word(name))}
    for entry in log.entries(words, [part.lines.period for part in parts.values()]):
        for name, part in parts.items():
            part.add(entry)
            if name in entry.message:  # for the offset of the log's clock
                part.lines.add(entry)
    return [parts[thread.id].raised_at(error) for thread, error in errors]


def origin_of(raised: Raised, folders: Sequence[Path]) -> ErrorOrigin:
    last = raised.frames[-1] if raised.frames else None
    in_project = next((frame for frame in reversed(raised.frames) if _is_own(frame, folders)), None)
    cause = None if raised.root is raised else origin_of(raised.root, folders)
    return ErrorOrigin(
        raised.type, Text("{:.400}", raised.message), last, None if in_project is last else in_project, cause
    )


def origin_lines(origin: ErrorOrigin) -> Iterator[Line]:
    found: Line | None = None
    if isinstance(origin, RaisedAt):
        doubt = ", by its message alone" if origin.matched_by == BY_MESSAGE else ""
        found = Text(" ({:.100}{})", origin.location, doubt)
    if origin.last_frame:
        yield Joined("raised at ", _frames(origin), found)
    if cause := origin.cause:
        place = Text(" at {}", _frames(cause)) if cause.last_frame else ""
        yield Text("began as {:.80}{}: {}", cause.type, place, cause.message)


def frame_text(frame: Frame) -> str:
    library = _PACKAGES.match(frame.file) or _RUNTIME.match(frame.file)
    function = f" in {frame.function}" if frame.function else ""
    return f"{frame.file[library.end() if library else 0 :]}:{frame.line}{function}"


def _frames(origin: ErrorOrigin) -> Line:
    frames = [Text("{:.200}", frame_text(frame)) for frame in (origin.last_frame, origin.own_frame) if frame]
    return Joined(*frames, separator=", from ")


def _is_own(frame: Frame, folders: Sequence[Path]) -> bool:
    """In an image, the project itself may be installed among the packages."""
    if installed := _PACKAGES.match(frame.file) or _COMPILED.match(frame.file):
        inside = frame.file[installed.end() :]
        return any(os.path.isfile(folder / source / inside) for folder in folders for source in ("", "src"))
    return not _RUNTIME.match(frame.file)


def _period(error: Event, until: float) -> Period:
    return Period(-math.inf if error.time is None else error.time - SLACK, until)


def _message(error: Event) -> str:
    return (error.text or "").removeprefix(error.name or "").removeprefix(": ")


def _is_same(error: Event, raised: Raised) -> bool:
    stored = _message(error)
    lines = raised.message.split("\n")
    if error.name is None:  # a span's status, which may wrap the message in words of its own
        first = " ".join(_words(lines[0]))
        return len(first) >= _SHORTEST_MESSAGE and f" {first} " in f" {' '.join(_words(stored))} "
    if error.name.rpartition(".")[2] != raised.type:
        return False
    if "".join(_words(stored)) in itertools.accumulate("".join(_words(line)) for line in lines):
        return True
    if not _ARGUMENTS.match(stored):
        return False
    values = set(_words(re.sub(r"\w+=", "", stored)))
    said = set(_words(lines[0]))
    return bool(values) and values <= said


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.replace("\\n", " "))
