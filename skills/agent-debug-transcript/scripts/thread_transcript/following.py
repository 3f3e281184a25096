"""A live thread: each of its events once, as it is stored, until its run is over."""

import contextlib
import dataclasses
import os
import stat
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from datetime import timedelta
from enum import StrEnum, auto
from pathlib import Path
from typing import Any, NamedTuple

from _shared import times
from _shared.activity.sources import Activity, store_of
from _shared.checkpoints.records import ThreadStore
from _shared.display import output
from _shared.display.report import Part, Report, Rows
from _shared.display.text import listed
from _shared.display.values import Record
from _shared.display.wording import Id, Joined, Line, Text
from _shared.errors import NoEvents, NoThread, NotThere, SkillError, Unreadable, WrongCall
from _shared.events.coverage import Ability
from _shared.events.likeness import exact_text
from _shared.events.records import (
    ASSISTANT,
    ERROR,
    INTERRUPT,
    RESUME,
    STEP,
    SYSTEM,
    TOOL,
    UNANSWERED,
    USER,
    Event,
    Note,
    Status,
)
from _shared.events.statuses import A_MOMENT
from _shared.events.threads import Thread
from _shared.files.inputs import find_files
from _shared.spans.doubts import NO_PARENT
from _shared.spans.sources import find_spans, is_a_server

from .collect import View, event_data, fails_the_check
from .lines import Described, indent_of
from .reading import require_a_name, thread_in
from .rows import worth_a_row

_WAIT = timedelta(minutes=10)
_SETTLE = timedelta(seconds=10)
_MUCH_LONGER = 6
_PAUSE = 0.25  # seconds between two looks at a version
_LONG_PAUSE = 1.0  # between two readings of a source that has none
_REST = 4  # times as long as a look took, so that a slow source is left alone most of the time
_MOST_LINES = 400  # more than fit without --limit
_ROOM_FOR_THE_END = 1500  # characters
_ENDED = (Status.FINISHED, Status.FAILED, Status.INTERRUPTED)
_NOT_YET = (NoThread, NoEvents, NotThere)
_MAY_CHANGE = ("seq", "parent_seq", "reply_seq")
_RECORDS_ITS_END = {Ability.STEPS, Ability.DUE_STEPS}


class Stop(StrEnum):
    """Why following ended."""

    RUN_ENDED = auto()
    HAD_ENDED = auto()  # before the first look
    TIME_LIMIT = auto()
    CTRL_C = auto()


class _Watch:
    """Reads the thread anew whenever a cheap token of it changes."""

    def __init__(self, activity: Activity) -> None:
        self.thread: Thread | None = None
        self.origin: Mapping[str, Any] = {}
        self.doubt: str | None = None
        self.absence: SkillError | None = None  # why there is no thread yet
        self.is_exact = False  # its source records when a run is over
        self._backend = activity.backend
        self._is_opened_before = False
        self._has_only_files = False
        self._selection = activity.selection
        self._exits = contextlib.ExitStack()
        self._store: ThreadStore | None = None
        self._paths: Sequence[Path] = ()
        self._token: object = None

    @property
    def pause(self) -> float:
        return _LONG_PAUSE if self._token is None else _PAUSE

    def look(self) -> None:
        try:
            if self._token is None or self._token != self._token_with(_stamps(self._paths)):
                self._read()
        except Unreadable:
            self.close()
            raise
        if self._store:
            self._store.release()

    def _read(self) -> None:
        """Sources keep what they have read, so it is opened again. The token is taken first, or a change is missed."""
        self.close()
        try:
            if not self._is_opened_before:
                self.is_exact = self._records_its_end()
                self._is_opened_before = True
            self._open_and_read()
        except _NOT_YET as error:
            if self.thread:
                raise Unreadable(f"the thread is gone: {error.cause}", "it may have been deleted or rotated") from None
            self.absence = error
        if self._token is None:
            self.close()

    def close(self) -> None:
        self._store = None
        self._token = None
        self._exits.close()

    def _open_and_read(self) -> None:
        activity = Activity(self._backend, self._selection)
        kind = activity.choice().kind
        self._paths = [] if self.is_exact else _files_of(activity)
        stamps = _stamps(self._paths)
        source = activity.open(self._exits, alone=self.is_exact)
        self._store = store_of(source)
        self._has_only_files = kind != "table" and self._store is None and bool(self._paths)
        self._token = self._token_with(stamps)
        self.thread = thread_in(source, activity)
        self.origin = activity.about()
        self.doubt = activity.doubt()
        if self._selection.thread_id not in (None, self.thread.id):  # another id may come to start so too
            self._selection = dataclasses.replace(self._selection, thread_id=self.thread.id)
            self.close()

    def _records_its_end(self) -> bool:
        """LangGraph's checkpoints do, so they are followed alone. Other stores lack what their traces add."""
        activity = Activity(self._backend, self._selection)
        if activity.choice().kind != "checkpoints":
            return False
        with contextlib.ExitStack() as exits:
            has_a_store = store_of(activity.open(exits, alone=True)) is not None
        return has_a_store and activity.coverage.can_tell >= _RECORDS_ITS_END

    def _token_with(self, stamps: Sequence[object]) -> object:
        """None where only reading the source tells whether it has changed."""
        if self._store is None:
            return ("", stamps) if self._has_only_files else None
        version = self._store.version_now(self._selection.thread_id or "")
        return None if version is None else (version, stamps)


def _files_of(activity: Activity) -> list[Path]:
    """With their folders, which change when a file is added."""
    choice = activity.choice()
    selection = activity.selection
    named = [choice.base / os.path.expanduser(name) for name in choice.names] if choice.kind == "files" else []
    if "-" in choice.names or any(path.exists() and stat.S_ISFIFO(path.stat().st_mode) for path in named):
        raise WrongCall("a pipe cannot be followed", "give --file the file that is written")
    files = find_files(choice.names, choice.base) if named else []
    if not (selection.file or selection.url or is_a_server(activity.backend)):
        with contextlib.suppress(SkillError):  # the report says why traces cannot be read
            files += getattr(find_spans(activity.backend, selection), "files", ())
    return [*dict.fromkeys([*named, *(path for file in files for path in (file.path, file.path.parent))])]


def _stamps(paths: Sequence[Path]) -> tuple[object, ...]:
    stamps = []
    for path in paths:
        with contextlib.suppress(OSError):
            about = path.stat()
            stamps.append((about.st_ino, about.st_size, about.st_mtime_ns))
    return tuple(stamps)


class _Seen:
    """Events have no ids, and their numbers change as a thread grows. So they are counted by what they hold."""

    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()
        self._details: Counter[Hashable] = Counter()

    def new_among(self, events: Sequence[Event]) -> list[Event]:
        """Where there are more of a kind than before, the new ones are those whose details have not been seen."""
        alike: dict[Hashable, list[Event]] = defaultdict(list)
        for event in events:
            alike[_gist(event)].append(event)
        new = []
        for gist, group in alike.items():
            details: Counter[Hashable] = Counter()
            unknown = []
            for event in group:
                key = gist, _details(event)
                details[key] += 1
                if details[key] > self._details[key]:
                    unknown.append(event)
            if (more := len(group) - self._counts[gist]) > 0:
                new += (unknown or group)[-more:]
                self._counts[gist] = len(group)
            self._details |= details
        return sorted(new, key=lambda event: event.seq)


def _gist(event: Event) -> Hashable:
    """What later records do not change. A second question in one step replaces the words of the first."""
    if event.kind in (INTERRUPT, RESUME):
        return event.kind
    if event.kind == STEP and event.outcome == UNANSWERED:  # the next round's takes its place
        return event.kind, event.name, event.where
    if event.kind in (TOOL, STEP):
        return event.kind, event.name, event.call_id, event.outcome
    return event.kind, hash(event.text or "")


def _details(event: Event) -> Hashable:
    return event.path, event.turn, hash(exact_text([event.text, event.arguments, event.writes]))


def _is_open(event: Event, thread: Thread) -> bool:
    """It is still to get its result, or its words."""
    if event.branch or event.turn != thread.turn:
        return False
    if event.kind in (USER, SYSTEM) and _lacks_spans(thread):  # it is guessed from a prompt, which has the older ones
        return any(earlier.text == event.text for earlier in thread.events[: event.seq - 1])
    if event.kind == ASSISTANT:
        return event is thread.events[-1] and not (event.text or event.requests)
    return event.kind in (TOOL, STEP) and (event.outcome == UNANSWERED or Note.HANDED_OVER in event.notes)


def _lacks_spans(thread: Thread) -> bool:
    """A span is stored when it ends, so a trace gets its root last."""
    return any(doubt.reason == NO_PARENT for doubt in thread.doubts)


def _as_it_goes_on(event: Event, thread: Thread) -> Event:
    """Without what only says that the next checkpoint, or another record, is still to come."""
    if event.turn != thread.turn:
        return event
    passing = {Note.NOT_APPLIED_YET, Note.NOT_STORED, *([Note.NEVER_APPLIED] if event.kind == RESUME else [])}
    return event._replace(notes=tuple(note for note in event.notes if note not in passing), disagreement=None)


def _still_due(thread: Thread) -> list[str]:
    """The steps beside one that stopped. LangGraph lets them finish."""
    turn = [event for event in thread.events if event.turn == thread.turn and not event.branch]
    stops = [f"{event.path}/" for event in turn if event.kind in (INTERRUPT, ERROR)]
    due = [event.path or event.name or "" for event in turn if event.kind == STEP and event.outcome == UNANSWERED]
    return [path for path in due if not any(stop.startswith(f"{path}/") and stop != f"{path}/" for stop in stops)]


def _is_answered(thread: Thread) -> bool:
    """A resumed step counts as interrupted until it ends."""
    stops = [event for event in thread.events if event.kind in (INTERRUPT, RESUME) and event.turn == thread.turn]
    questions = sum(event.kind == INTERRUPT and event.outcome == UNANSWERED for event in stops)
    return 0 < questions <= sum(event.kind == RESUME and Note.NEVER_APPLIED in event.notes for event in stops)


class _Quiet(NamedTuple):
    """How long nothing must be stored, before a run that seems over counts as over."""

    seconds: float
    why: str | None = None


class Follower:
    def __init__(self, activity: Activity, view: View, wait: timedelta | None, settle: timedelta | None) -> None:
        require_a_name(activity)
        self._watch = _Watch(activity)
        self._view = view
        self._wanted_id = activity.selection.thread_id
        self._wait = (_WAIT if wait is None else wait).total_seconds()
        self._settle = (_SETTLE if settle is None else settle).total_seconds()
        self._printed = _Seen()
        self._announced = _Seen()
        self._shown: Thread | None = None  # as it was at the last look
        self._first_turn = view.turn or 0
        self._heading_turn: int | None = None
        self._changed_at = 0.0  # by the monotonic clock
        self._has_grown = False  # since the first look
        self._lost: Unreadable | None = None

    def run(self, show: Callable[[Report], int]) -> int:
        """Gives the exit code."""
        with contextlib.closing(self._watch):
            try:
                stop = self._follow(show)
            except KeyboardInterrupt:
                stop = Stop.CTRL_C
        if stop is None:
            return 0
        if stop is Stop.TIME_LIMIT and (error := self._lost or (None if self._shown else self._watch.absence)):
            raise type(error)(f"at the time limit of {times.elapsed(self._wait)}: {error.cause}", error.remedy)
        for report in self._leftovers(stop):
            show(report)
        code = show(self._ending(stop))
        return 130 if stop is Stop.CTRL_C else code

    def _follow(self, show: Callable[[Report], int]) -> Stop | None:
        """None if nobody reads the output any more."""
        deadline = time.monotonic() + self._wait
        self._watch.look()
        self._has_grown = self._watch.thread is None
        if self._watch.thread is None:
            output.print_note(f"waiting up to {times.elapsed(self._wait)} for the thread to begin")
        took = 0.0
        while True:
            for report in self._news():
                show(report)
            left = deadline - time.monotonic()
            if not self._lost and self._is_over():
                return Stop.RUN_ENDED if self._has_grown else Stop.HAD_ENDED
            if left <= 0:
                return Stop.TIME_LIMIT
            if not output.is_read_after(min(left, max(self._watch.pause, _REST * took))):
                return None
            began = time.monotonic()
            self._look_again(is_the_last=began >= deadline)
            took = time.monotonic() - began

    def _look_again(self, *, is_the_last: bool) -> None:
        try:
            if is_the_last and not self._watch.thread:
                self._watch.close()  # a store is asked for the start of an id only when it is opened
            self._watch.look()
        except SkillError as error:
            if isinstance(error, WrongCall) and not self._watch.thread:
                raise
            if not self._lost:
                output.print_error(SkillError(error.cause, "it is tried again until the time limit"), "warning")
            self._lost = Unreadable(error.cause, error.remedy)
        else:
            if self._lost:
                output.print_note("the source can be read again")
            self._lost = None

    def _news(self) -> Iterator[Report]:
        thread = self._watch.thread
        if thread is None or thread is self._shown:
            return
        is_first = self._shown is None
        if is_first and self._view.last and not self._view.turn:
            self._first_turn = sorted({event.turn for event in thread.events})[-self._view.last :][0]
        goes_on = self._quiet_needed(thread) is None
        is_open = {event.seq: _is_open(event, thread) for event in thread.events}
        done = self._printed.new_among([event for event in thread.events if not is_open[event.seq]])
        begun = self._announced.new_among([event for event in thread.events if is_open[event.seq] and goes_on])
        if is_first or done or begun or (self._shown and self._shown.status is not thread.status):
            self._changed_at = time.monotonic()
            self._has_grown |= not is_first
        self._shown = thread
        if goes_on or not is_first:
            done = [_as_it_goes_on(event, thread) for event in done]
        if is_first:
            yield from self._start(thread, done)
        else:
            yield from self._reports(thread, done)
        yield from self._announcements(begun)

    def _start(self, thread: Thread, done: Sequence[Event]) -> Iterator[Report]:
        """What was there before is one report, so the oldest lines give way where they are too many."""
        head = Text("following {}, for up to {}", Id(thread.id), times.elapsed(self._wait))
        if self._wanted_id not in (None, thread.id):
            head = Text("{} (the only thread whose id starts with {})", head, Id(self._wanted_id or ""))
        data = Record(type="start", thread_id=thread.id, wait_seconds=self._wait)
        origin = {key: value for key, value in self._watch.origin.items() if key != "cannot_tell"}
        if self._view.as_data:
            yield Report(data, [], origin)
            yield from self._reports(thread, done)
            return
        events = self._with_rows(thread, done)
        kept = events[-(self._view.limit or _MOST_LINES) :]
        earlier = len(events) - len(kept)
        headings = {turn: _heading(thread, turn) for turn in {event.turn for event in kept}}
        lines = Rows(
            [_earlier(earlier)] * bool(earlier) + [_line(event) for event in kept],
            ranks=range(len(kept) + bool(earlier))[::-1],
            headings=[headings[event.turn] for event in kept[: bool(earlier)] + kept],
            gap=lambda gone, _: _earlier(len(gone) + max(0, earlier - 1)),
        )
        self._heading_turn = kept[-1].turn if kept else None
        yield Report(data, [head, lines], origin, room_for_more=_ROOM_FOR_THE_END)

    def _reports(self, thread: Thread, events: Sequence[Event]) -> Iterator[Report]:
        if self._view.as_data:
            yield from (Report(_as_data("event", event), []) for event in events if self._is_wanted(event))
            return
        for event in self._with_rows(thread, events):
            heading = [_heading(thread, event.turn)] if event.turn != self._heading_turn else []
            self._heading_turn = event.turn
            yield Report({}, [*heading, _line(event)])

    def _announcements(self, begun: Sequence[Event]) -> Iterator[Report]:
        """A call says more than the step that will run it."""
        calls = [event for event in begun if event.kind == TOOL]
        for event in filter(self._is_wanted, calls or [event for event in begun if event.kind == STEP]):
            what = (
                Text("{:.80}({!r})", event.name, event.arguments) if calls else Text("{:.80}", event.path or event.name)
            )
            yield Report(_as_data("waiting", event), [Text("{}waiting for {}", " " * 9 + indent_of(event), what)])

    def _leftovers(self, stop: Stop) -> Iterator[Report]:
        """Calls and steps that never got an end."""
        if self._shown and stop in (Stop.RUN_ENDED, Stop.HAD_ENDED):
            yield from self._reports(self._shown, self._printed.new_among(self._shown.events))

    def _with_rows(self, thread: Thread, events: Sequence[Event]) -> list[Event]:
        rows = {event.seq: event for event in worth_a_row(thread.events)}
        wanted = (event for event in events if event.seq in rows and self._is_wanted(event))
        return [event._replace(writes=rows[event.seq].writes) for event in wanted]

    def _is_wanted(self, event: Event) -> bool:
        return event.turn == self._view.turn if self._view.turn else event.turn >= self._first_turn

    def _is_over(self) -> bool:
        thread = self._shown
        if thread is None or thread.turn < self._first_turn:
            return False
        if self._view.turn and thread.turn > self._view.turn:
            return True
        quiet = self._quiet_needed(thread)
        if quiet is None:
            return False
        ends = [event.time + (event.seconds or 0) for event in thread.events if event.time]
        was_quiet_before = not self._has_grown and bool(ends) and time.time() - max(ends) > max(A_MOMENT, quiet.seconds)
        return was_quiet_before or time.monotonic() - self._changed_at >= quiet.seconds

    def _quiet_needed(self, thread: Thread) -> _Quiet | None:
        """None while the run goes on. A step that is silent for long is slow or dead, and no record tells which."""
        if thread.status not in _ENDED or (thread.status is Status.INTERRUPTED and _is_answered(thread)):
            return None
        if thread.status is Status.FAILED and _lacks_spans(thread):
            return _Quiet(_MUCH_LONGER * self._settle, "a span above it is missing, which may have caught the error")
        if not self._watch.is_exact:
            return _Quiet(self._settle, "its source does not record whether more is due")
        if due := _still_due(thread) if thread.status is not Status.FINISHED else ():
            # A failure cancels the steps that have not begun, and an interrupt does not.
            seconds = self._settle if thread.status is Status.FAILED else A_MOMENT
            return _Quiet(seconds, f"no end is recorded for {listed(due, 200)}")
        return _Quiet(0)

    def _ending(self, stop: Stop) -> Report:
        thread = self._shown
        status = thread.status if thread else None
        if thread and status is Status.INTERRUPTED and _is_answered(thread):
            thread = dataclasses.replace(thread, status=Status.RUNNING, reason="its interrupt was answered")
        quiet = self._quiet_needed(thread) if thread else None
        is_over = stop in (Stop.RUN_ENDED, Stop.HAD_ENDED)
        data = Record(
            type="end",
            stopped_by=stop,
            thread_id=thread and thread.id,
            status=thread and thread.status,
            detail=thread and thread.reason,
            last_turn=thread and thread.turn,
            caveat=quiet and quiet.why,
        )
        lead = {
            Stop.RUN_ENDED: "ended",
            Stop.HAD_ENDED: "had ended already",
            Stop.TIME_LIMIT: f"stopped at the time limit of {times.elapsed(self._wait)} (--wait)",
            Stop.CTRL_C: "stopped by Ctrl-C",
        }[stop]
        line = Joined(
            f"{lead}: ",
            f"{thread.status} in turn {thread.turn}" if thread else "the thread has not begun",
            Text(": {:.300}", thread.reason) if thread and thread.reason else None,
            Text("; {}", quiet.why) if quiet and quiet.why else None,
        )
        parts: list[Part] = [line]
        if thread and stop is Stop.HAD_ENDED:
            parts.append(f"more: --turn {thread.turn + 1} waits for its next turn")
        shown = thread and thread.part(self._is_wanted)
        is_crossed = shown is not None and fails_the_check(shown)
        unknown = self._watch.doubt if is_over else "the run's end was not seen"
        return Report(data, parts, check_code=int(is_crossed), unknown=unknown)


def _heading(thread: Thread, turn: int) -> str:
    began = next((event.time for event in thread.events if event.turn == turn and event.time), None)
    moment = times.from_epoch(began)
    return f"--- turn {turn}{f' @ {times.timestamp(moment)}' if moment else ''} ---"


def _earlier(count: int) -> Line:
    return f"… {count:,} earlier lines; --turn N shows one turn, and --json all"


def _line(event: Event) -> Line:
    """With its time, since its number may yet change."""
    took = (event.seconds or 0) if event.kind == STEP else 0  # a step stands after what happened in it
    moment = times.from_epoch(event.time and event.time + took)
    return Text("{}{}", f"{f'{moment:%H:%M:%S}' if moment else '':8} {indent_of(event)}", Described(event))


def _as_data(kind: str, event: Event) -> Record:
    return Record(type=kind, **{key: value for key, value in event_data(event).items() if key not in _MAY_CHANGE})
