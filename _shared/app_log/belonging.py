"""Which entries of the log are a thread's, and where in it they stand."""

import bisect
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any, NamedTuple

from ..display.secret_names import words_of
from ..events.counterparts import period_of
from ..events.records import ERROR, INTERRUPT, STEP, TOOL, UNANSWERED, Event, Note
from ..events.threads import Thread
from ..files.json_stream import parsed
from ..times import Period, from_epoch
from .entries import LONGEST_MESSAGE, Entry, Stamp
from .files import AppLog, LogFile

SLACK = 2.0  # seconds by which two clocks, or a record and its line in the log, may differ
LONGEST_STEP = 600.0  # seconds that a step is given whose end is not recorded
BY_TOOL = "tool and time"
SAME_CLOCK = 0.05  # seconds by which a call's record and a line that its own process wrote may differ
_QUARTER = 900
_HOUR = 3600
_DAY = 24 * _HOUR
_ODD_ZONES = (-9.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 8.75, 9.5, 10.5, 12.75, 13.75)
OFFSETS = [hours * _HOUR for hours in (*range(-11, 15), *_ODD_ZONES)]
_MOST_ANCHORS = 500
_MOST_TEXT = 20_000  # characters of one value in which ids are looked for

_TOKEN = re.compile(r"\w+(?:[-.@+]\w+)*")
_VALUE = r"""["']?(\w+(?:[-.@+:]\w+)*)"""
_LABELLED = re.compile(rf"""(?<![\w.-])([A-Za-z][\w.-]{{0,40}})(?:=|["']: ?|(?<=[iI][dD]):? ){_VALUE}""")
_IN_A_PATH = re.compile(rf"/(thread|session|conversation)s/{_VALUE}")
_IN_WORDS = re.compile(rf"\b(thread|session|conversation)(?: id)?:? (?=\S{{0,60}}\d){_VALUE}", re.IGNORECASE)
_THREAD_LABELS = {"thread", "session", "conversation", "chat"}
_SYSTEM_THREAD = re.compile(r"MainThread|Thread(-\d|Pool).*|asyncio_\d+|AnyIO|\d{14,}|None|null")
_RANDOM = re.compile(r"(?=[a-zA-Z]*\d)(?=\d*[a-zA-Z])[a-zA-Z\d]{8,}|[a-zA-Z\d]{20}|\w{8}(-\w{4}){3}-\w{12}")
_RUN_KEY = re.compile(r"(run|req|request|trace|correlation)[-_.]?id$", re.IGNORECASE)
_ID_KEY = re.compile(r"(?:[-_.](?:id|number|no)|(?<=[a-z])I[dD])$")
_IDENTIFIER = re.compile(r"(?=.*[a-zA-Z])(?=.*\d{3}).{5,}|.+@.+\..+|\d{7,}")
_DATED = re.compile(r"\d{4}-\d\d-\d\d|^[\d.]+[a-zA-Z]{1,3}$")  # or a measure, such as 250ms


@dataclass(frozen=True)
class Stretch:
    """A turn, or the part of it up to a wait for a person."""

    events: Sequence[Event]
    ran: Period  # as far as is recorded
    may_have_run: Period  # longer if its end is not recorded


@dataclass(frozen=True)
class Logged:
    entry: Entry
    matched_by: str  # the id or identifier that it shares with the thread, or `BY_TOOL`
    time: float | None  # on the thread's clock
    after: Event | None  # None if its place is not known


class _Mention(NamedTuple):
    entry: Entry
    text: str
    is_unique: bool  # an id that nothing else has, so the time need not agree
    calls: Sequence[Event] = ()  # that hold it


class ThreadLog:
    """Give it every entry, and only then ask."""

    def __init__(self, log: AppLog, thread: Thread) -> None:
        self.log = log
        self.thread = thread
        self.stretches = _stretches(thread.events)
        self._pattern = _whole(thread.id)
        self._ids = _ids_of(thread)
        self._identifiers: dict[str, list[Event]] = {}
        for call in thread.tool_calls:
            for identifier in {*_identifiers_in(call.arguments), *_identifiers_in(call.result)}:
                self._identifiers.setdefault(identifier, []).append(call)
        self._mentions: list[_Mention] = []
        self._of_calls: list[Logged] = []
        self.timed_calls = [
            (call, Period(call.time - SAME_CLOCK, call.time + call.seconds + SAME_CLOCK))
            for call in thread.tool_calls
            if call.name and call.time is not None and call.seconds is not None and Note.END_TIME not in call.notes
        ]
        self._offsets: dict[tuple[str, int | None], float | None] = {}

    @property
    def words(self) -> set[str]:
        """Each of its entries has one of these, however the log's format escapes text."""
        return {plain_word(text) for text in (self.thread.id, *self._ids, *self._identifiers)}

    @property
    def tool_words(self) -> set[str]:
        """Each entry that `add_by_tool` takes has one of these."""
        names = {call.name or "" for call, _ in self.timed_calls}
        return {plain_word(spelling) for name in names for spelling in (name, words_of(name) or name)}

    @property
    def period(self) -> Period:
        if not self.stretches:
            return Period()
        start = min(stretch.ran.start for stretch in self.stretches)
        return Period(start - _HOUR, max(stretch.ran.end for stretch in self.stretches) + _HOUR)

    def add(self, entry: Entry) -> None:
        if mention := self._mention(entry):
            self._mentions.append(mention)

    def add_by_tool(self, entry: Entry) -> None:
        """A line with no id, from a tool while this thread's call of it ran. Give it after `add` has had them all."""
        if not (entry.is_trouble and entry.time and self.has_known_time(entry)):
            return
        written = self.written(entry)
        running = [call for call, period in self.timed_calls if period.meets(written)]
        calls = [call for call in running if _names_tool(entry, call.name or "")]
        if calls and not (self._mention(entry) or self.is_of_another_thread(entry) or self._has_others_ids(entry)):
            self._of_calls.append(Logged(entry, BY_TOOL, written.start, calls[-1]))

    def _has_others_ids(self, entry: Entry) -> bool:
        """Another thread may have called the same tool at the same time."""
        said = entry.message[:LONGEST_MESSAGE]
        labelled = {f"{_stem(key)}={value}" for key, value in _LABELLED.findall(said) if _ID_KEY.search(key)}
        found = {*labelled, *_identifiers_in([said, entry.traceback.message if entry.traceback else ""])}
        return bool(found) and found.isdisjoint(self._identifiers)

    def warnings(self) -> list[Logged]:
        """And errors, in order. One that two handlers wrote to two files is there once."""
        files: dict[tuple[Stamp | None, str], str] = {}

        def is_first_copy(entry: Entry) -> bool:
            return files.setdefault((entry.time, entry.message), entry.file) == entry.file

        found = [logged for logged in self._of_calls if is_first_copy(logged.entry)]
        for mention in self._mentions:
            entry = mention.entry
            if mention.is_unique:
                self.log.used[entry.file] = None
            if entry.is_trouble and is_first_copy(entry):
                found += filter(None, [self._logged(mention)])
        self.log.used |= dict.fromkeys(logged.entry.file for logged in found)
        return sorted(found, key=lambda logged: (logged.after.seq if logged.after else math.inf, logged.time or 0))

    def is_named_in(self, entry: Entry) -> bool:
        mention = self._mention(entry)
        return mention is not None and (mention.is_unique or not mention.calls)

    def is_of_another_thread(self, entry: Entry) -> bool:
        named = {
            value for value in _threads_named(entry.message[:LONGEST_MESSAGE]) if not _SYSTEM_THREAD.fullmatch(value)
        }
        return bool(named) and self.thread.id not in named

    def written(self, entry: Entry) -> Period:
        """On the thread's clock."""
        first = entry.time or entry.after
        last = entry.time or entry.before
        return Period(
            self._seconds(first, entry.file) if first else -math.inf,
            self._seconds(last, entry.file) + last.grain if last else self.log.named(entry.file).modified + SLACK,
        )

    def has_known_time(self, entry: Entry) -> bool:
        stamp = entry.time or entry.after or entry.before
        return stamp is not None and self._offset(stamp, entry.file) is not None

    def _mention(self, entry: Entry) -> _Mention | None:
        text = f"{entry.logger or ''} {entry.message[:LONGEST_MESSAGE]}"
        tokens = _TOKEN.findall(text)
        thread_id = self.thread.id
        if call_id := next((token for token in tokens if self._ids.get(token)), None):
            return _Mention(entry, call_id, True, self._ids[call_id])
        has_the_id = thread_id in text and self._pattern.search(text)
        if has_the_id and (_is_telling(thread_id) or thread_id in _threads_named(text)):
            return _Mention(entry, thread_id, _is_telling(thread_id))
        if run_id := next((token for token in tokens if token in self._ids), None):
            return _Mention(entry, run_id, True)
        pairs = [f"{_stem(key)}={value}" for key, value in _LABELLED.findall(text)]
        shared = next((token for token in (*tokens, *pairs) if token in self._identifiers), None)
        if shared and not self.is_of_another_thread(entry):
            return _Mention(entry, shared, False, self._identifiers[shared])
        return None

    def _logged(self, mention: _Mention) -> Logged | None:
        entry = mention.entry
        written = self.written(entry)
        during = [stretch for stretch in self._stretches_for(mention) if stretch.meets(written)]
        is_timed = bool(entry.time or entry.after)
        if not mention.is_unique and mention.calls and not (during and is_timed):
            return None
        if not mention.is_unique and is_timed and self.stretches and not during:
            return None  # an id such as 1 may have been another thread's before
        if not entry.time or not (during or self.has_known_time(entry)):
            return Logged(entry, mention.text, None, self._place_without_a_time(mention, written))
        return Logged(entry, mention.text, written.start, self._place(mention, written))

    def _stretches_for(self, mention: _Mention) -> list[Period]:
        """In which the entry can be the thread's."""
        if mention.is_unique or not mention.calls:
            return [stretch.may_have_run for stretch in self.stretches]
        holders = {call.seq for call in mention.calls}
        return [
            stretch.may_have_run if stretch.events[-1].seq in holders else stretch.ran
            for stretch in self.stretches
            if any(stretch.events[0].seq <= seq <= stretch.events[-1].seq for seq in holders)
        ]

    def _place(self, mention: _Mention, written: Period) -> Event | None:
        if not self.stretches:
            return self._place_without_a_time(mention, written)
        begun = [stretch for stretch in self.stretches if stretch.ran.start <= written.end] or self.stretches[:1]
        is_before_the_last = len(begun) > 1 and written.end < begun[-1].ran.start + SLACK
        stretch = begun[-2] if is_before_the_last and begun[-2].ran.meets(written) else begun[-1]
        events = stretch.events
        calls = [call for call in mention.calls if events[0].seq <= call.seq <= events[-1].seq]
        running = [call for call in calls if _may_run_at(call, written)]
        if running and stretch.may_have_run.meets(written):
            return running[-1]
        earlier = [event for event in events if event.time is not None and event.time <= written.end]
        # A step has the time of its start, but stands after all that happened in it.
        return max(earlier, key=lambda event: (event.time, event.kind != STEP, event.seq), default=events[0])

    def _place_without_a_time(self, mention: _Mention, written: Period) -> Event | None:
        """Under its call, or at the end of the only turn in which it can have been written."""
        if len(mention.calls) == 1:
            return mention.calls[0]
        during = [stretch for stretch in self.stretches if stretch.may_have_run.meets(written)]
        return during[0].events[-1] if len(during) == 1 and not mention.entry.time else None

    def _seconds(self, stamp: Stamp, file: str) -> float:
        return stamp.seconds - (self._offset(stamp, file) or 0)

    def _offset(self, stamp: Stamp, file: str) -> float | None:
        """Of the log's clock from UTC, if anything tells."""
        if stamp.has_zone:
            return 0
        if self.log.zone:
            return offset_in(self.log.zone, stamp)
        if (file, None) not in self._offsets:
            self._offsets[file, None] = self._offset_of_file(file)
        usual = self._offsets[file, None]
        day = int(stamp.seconds // _DAY)
        if usual is not None and (file, day) not in self._offsets:  # summer time may begin or end within a thread
            of_day = [mention for mention in self._anchors(file) if _seconds_of(mention) // _DAY == day]
            self._offsets[file, day] = self._best_offset(of_day, [usual, usual - _HOUR, usual + _HOUR], usual)
        found = self._offsets.get((file, day))
        return usual if found is None else found

    def _offset_of_file(self, name: str) -> float | None:
        """By the lines with the thread's ids, else by the file's last change, else by the lines with identifiers."""
        anchors = self._anchors(name)
        by_file = offset_by_last_change(self.log.named(name))
        by_ids = self._best_offset([anchor for anchor in anchors if anchor.is_unique], OFFSETS, by_file or 0)
        if by_ids is not None:
            return by_ids
        if by_file is not None:
            return by_file
        # A job that starts every hour may log the same order in each, and that would pass for an offset.
        unscheduled = [anchor for anchor in anchors if _seconds_of(anchor) % _QUARTER > 60]
        return self._best_offset(unscheduled, OFFSETS, 0)

    def _anchors(self, file: str) -> list[_Mention]:
        return [
            mention
            for mention in self._mentions
            if mention.entry.file == file and mention.entry.time and not mention.entry.time.has_zone
        ]

    def _best_offset(self, anchors: Sequence[_Mention], offsets: Sequence[float], likeliest: float) -> float | None:
        """The one that puts the most lines inside the thread's turns, if that is at least half of them."""
        anchors = anchors[:: len(anchors) // _MOST_ANCHORS + 1]
        fits: Counter[float] = Counter()
        for anchor in anchors:
            periods = sorted(self._stretches_for(anchor))
            for offset in offsets:
                moment = _seconds_of(anchor) - offset
                place = bisect.bisect(periods, (moment, math.inf))
                fits[offset] += place > 0 and moment <= periods[place - 1].end
        most = max(fits.values(), default=0)
        if not most or 2 * most < len(anchors):
            return None
        best = [offset for offset in offsets if fits[offset] == most]
        return best[0] if len(best) == 1 else likeliest if likeliest in best else None


def offset_in(zone: tzinfo, stamp: Stamp) -> float | None:
    as_written = from_epoch(stamp.seconds)
    return stamp.seconds - as_written.replace(tzinfo=zone).timestamp() if as_written else None


def offset_by_last_change(file: LogFile) -> float | None:
    """Of its clock from UTC, if it was last changed by its last line."""
    if file.last_time is None or file.last_time.has_zone:
        return None
    ahead = file.last_time.seconds - file.modified
    return next((offset for offset in OFFSETS if abs(ahead - offset) <= SLACK), None)


def thread_named_in(entry: Entry, thread_ids: Set[str]) -> str | None:
    text = f"{entry.logger or ''} {entry.message[:LONGEST_MESSAGE]}"
    found: list[str] = [token for token in _TOKEN.findall(text) if token in thread_ids]
    if telling := next(filter(_is_telling, found), None):
        return telling
    return min(_threads_named(text) & thread_ids, default=None) if found or ":" in text else None


def plain_word(text: str) -> str:
    """Its longest part that no format escapes."""
    return max(re.findall(r"[\w.@-]+", text, re.ASCII), key=len, default="")


def _names_tool(entry: Entry, tool: str) -> bool:
    """In its words, or as a function in its traceback: `createQuote` may be `create_quote` there."""
    inner = entry.traceback.and_inner() if entry.traceback else ()
    functions = {frame.function for raised in inner for frame in raised.frames}
    said = re.findall(r"[\w-]+", f"{entry.logger or ''} {entry.message[:LONGEST_MESSAGE]}")
    return not {tool, words_of(tool)}.isdisjoint({*functions, *said})


def _seconds_of(mention: _Mention) -> float:
    return mention.entry.time.seconds if mention.entry.time else math.nan


def _may_run_at(call: Event, written: Period) -> bool:
    if call.time is None or call.seconds is None or Note.END_TIME in call.notes:
        return call.time is None or call.time - SLACK <= written.end
    return Period(call.time, call.time + call.seconds).meets(written)


def _stretches(events: Sequence[Event]) -> list[Stretch]:
    parts: list[list[Event]] = []
    for event in events:
        if not parts or parts[-1][-1].turn != event.turn or parts[-1][-1].kind == INTERRUPT:
            parts.append([])
        parts[-1].append(event)
    stretches: list[Stretch] = []
    for part in reversed(parts):
        if (recorded := period_of(part)) is None:
            continue
        ran = Period(recorded.start - SLACK, recorded.end + SLACK)
        end = ran.end
        if part[-1].outcome in (ERROR, UNANSWERED) or part[-1].kind in (ERROR, TOOL):
            next_start = stretches[-1].ran.start if stretches else math.inf
            end = max(end, min(end + LONGEST_STEP, next_start))
        stretches.append(Stretch(part, ran, Period(ran.start, end)))
    return stretches[::-1]


def _whole(name: str) -> re.Pattern[str]:
    """Not as a part of a longer id."""
    joints = re.escape("".join({*"-.@+", *re.findall(r"[^\w\s]", name)}))
    return re.compile(rf"(?<!\w)(?<!\w[-.@+]){re.escape(name)}(?!\w|[{joints}]\w)")


def _is_telling(thread_id: str) -> bool:
    """Unlike `1`, `test` and `default`, it stands in no line by chance."""
    if thread_id.isdecimal():
        return len(thread_id) >= 9
    return len(thread_id) >= (8 if re.search(r"\d", thread_id) else 16)


def _threads_named(text: str) -> set[str]:
    pairs = [*_LABELLED.findall(text), *_IN_A_PATH.findall(text), *_IN_WORDS.findall(text)]
    return {value for key, value in pairs if _stem(key) in _THREAD_LABELS}


def _stem(key: str) -> str:
    return _ID_KEY.sub("", key).rpartition(".")[2].lower()


def _ids_of(thread: Thread) -> dict[str, list[Event]]:
    """Those of its runs, requests, traces and calls, each with its calls. Every thread may have a `call_1`."""
    ids: dict[str, list[Event]] = {run.id: [] for run in thread.runs}
    for event in thread.events:
        named = [value for key, value in (event.metadata or {}).items() if _RUN_KEY.search(str(key))]
        ids |= {value: [] for value in (event.run_id, *named) if isinstance(value, str)}
    for call in thread.tool_calls:
        ids.setdefault(call.call_id or "", []).append(call)
    return {name: calls for name, calls in ids.items() if _RANDOM.search(name)}


def _identifiers_in(value: Any) -> Iterator[str]:
    """A short one, such as 42, counts only with its name: `order=42`."""
    for key, leaf in _leaves(parsed(value)):
        text = str(leaf)[:_MOST_TEXT]
        tokens = [token for token in _TOKEN.findall(text) if len(token) <= 100 and not _DATED.search(token)]
        telling = [token for token in tokens if _IDENTIFIER.fullmatch(token) or _RANDOM.fullmatch(token)]
        yield from telling
        if not telling and _ID_KEY.search(key) and tokens == [text]:
            yield f"{_stem(key)}={text}"


def _leaves(value: Any) -> Iterable[tuple[str, str | int]]:
    waiting = [("", value)]
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, Mapping):
            waiting += [(str(name), item) for name, item in value.items()]
        elif isinstance(value, list | tuple):
            waiting += [(key, item) for item in value]
        elif isinstance(value, str) or (type(value) is int and value.bit_length() < 128):
            yield key, value
