"""An agent's threads, from whichever source has them."""

import argparse
import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from .. import times
from ..checkpoints.records import ThreadStore
from ..display.text import listed
from ..errors import NoEvents, NoFile, NoThread, NotThere, SkillError, Unreadable, WrongCall, did_you_mean
from ..events.coverage import Coverage, Tally
from ..events.dates import Dates
from ..events.records import Event
from ..events.same_refusals import SameRefusals
from ..events.selection import Selection
from ..events.threads import Thread, ThreadSource
from ..events.verdicts import Verdicts
from ..logs.columns import check_mapping
from ..logs.log import Log
from ..settings import Backend, Setting, checked_table
from ..spans.sources import find_spans
from .answering import WHOLE_THREADS, Answer, Answerer, Asked, ThreadQuestion
from .choosing import Choice, Reading, choose_source
from .flags import selection_of
from .from_checkpoints import SelectedThreads, is_without_a_store, open_checkpoints
from .from_index import Index, open_index
from .from_logs import open_files, open_table, tables_beside
from .from_traces import open_traces, traces_beside
from .joined import HasThread, JoinedThreads, Opener, SecondRecord, with_second
from .slices import SlicedThreads

T = TypeVar("T")

SETTINGS: dict[str, Any] = {"files": (str, list), "table": (str, list), "columns": dict}
SETTINGS |= dict.fromkeys(("source", "timezone", "date_order"), str)
_OTHERS = 100  # threads
_LONG = 3.0  # seconds of reading, after which an index is worth a mention
_MANY = 500  # threads
_SOURCES = {"files": open_files, "table": open_table, "traces": open_traces, "checkpoints": open_checkpoints}
_SECOND_RECORDS: tuple[Opener, ...] = (traces_beside, tables_beside)  # in the order in which they are joined


class Activity:
    """Read its threads once; after that, `coverage` and `about()` say what was read."""

    def __init__(self, backend: Backend, args: Selection | argparse.Namespace, setting: Setting | None = None) -> None:
        self.backend = backend
        self.selection = selection = args if isinstance(args, Selection) else selection_of(args)
        self.setting = setting or backend.settings.get("activity") or Setting({}, "", backend.root)
        self.options = options = checked_table(self.setting, SETTINGS)
        self.coverage = Coverage()
        zone = selection.timezone or options.get("timezone")
        dates = Dates(
            self.coverage, times.zone(zone) if zone else None, selection.date_order or options.get("date_order")
        )
        mapping = check_mapping({**options.get("columns", {}), **selection.columns})
        self._log = Log(self.coverage, dates, mapping, selection.with_metadata or bool(selection.meta))
        self._ids: list[str] = []
        self.index: Index | None = None  # once the source is open
        self._has_all_records = False
        self._index_warning: str | None = None
        self._index_advice: str | None = None
        self._index_command = "" if setting else selection.index_command  # search reads no agent's own source

    def choice(self) -> Choice:
        return choose_source(self.backend, self.selection, self.options, self.setting.base)

    def whole_threads(self) -> Iterator[Thread]:
        """Also the events, and the threads of a log, that lie outside the selection's times and metadata.

        The source is opened at once: importing a backend later changes the working directory.
        """
        return self.ask(WHOLE_THREADS)

    def ask(self, question: ThreadQuestion[T]) -> Iterator[T]:
        """Its answer for each thread, in their order. As in `whole_threads`, the source is opened at once."""
        with contextlib.ExitStack() as exits:
            return _values(self.answers(self.open(exits), question), exits.pop_all())

    def open(self, exits: contextlib.ExitStack, *, alone: bool = False, to_index: bool = False) -> ThreadSource:
        """`alone` leaves out the second records. One thread is read without the index, unless that is being made."""
        if self.selection.thread_id is None or to_index:
            self._open_index(exits, is_new=to_index)
        try:
            return self._open_records(exits, alone=alone)
        except (NotThere, NoEvents, NoFile):
            if self.index:
                self.index.file.wipe_records_but([])
            raise
        except Unreadable as error:
            index = (self.index or self._open_index(exits)) if self.selection.may_be_out_of_date else None
            if index is None or (kept := index.in_place_of_source(error, self.selection, self.coverage)) is None:
                raise
            return kept

    def _open_index(self, exits: contextlib.ExitStack, *, is_new: bool = False) -> Index | None:
        try:
            self.index = open_index(self.backend, self.selection, self.options, exits, is_new=is_new)
        except SkillError as error:
            self._index_warning = f"{error.cause}; {error.remedy}"
        self._log.with_metadata |= self.index is not None  # what it keeps is for every skill
        return self.index

    def _open_records(self, exits: contextlib.ExitStack, *, alone: bool) -> ThreadSource:
        index = self.index
        kept = index.first if index else None
        reading = Reading(self.backend, self.selection, self.choice(), self._log, memory=kept)
        alone |= self._is_read_alone()
        try:
            first = _SOURCES[reading.choice.kind](reading, exits)
        except SkillError as error:
            if self._is_read_alone() or not is_without_a_store(reading, error):
                raise
            if not find_spans(self.backend, self.selection):
                raise
            self.coverage.remark(f"only traces are read: {error.cause}")
            first = open_traces(reading, exits)
            alone = True
        has_thread = functools.cache(first.has if isinstance(first, SelectedThreads) else first.versions().__contains__)
        if index:
            if isinstance(first, SelectedThreads) and first.store.can_be_read_in_slices:
                first.store.versions([""])  # a table that is locked or withheld fails now, while the index can stand in
            index.file.wipe_if_of_another_tie()
        sliced = SlicedThreads(first, reading, self.coverage, exits, kept, index.request if index else None)
        self._has_all_records = not alone
        if index:
            index.records.append(sliced)
            index.note_source(self.coverage)
            reading.narrowing.by_index = sliced.narrowed
        source: ThreadSource = sliced
        for opener in () if alone else _SECOND_RECORDS:
            source = with_second(source, has_thread, functools.partial(self._second, opener), reading, exits)
        return source

    def _second(
        self, opener: Opener, reading: Reading, has_thread: HasThread, exits: contextlib.ExitStack
    ) -> SecondRecord | None:
        if self.index is None:
            return opener(reading, has_thread, exits)
        kept = self.index.file.record(opener.__name__)
        second = opener(dataclasses.replace(reading, memory=kept), has_thread, exits)
        if second is None:
            return None
        sliced = SlicedThreads(second.source, reading, second.coverage, exits, kept, self.index.request)
        self.index.records.append(sliced)
        return dataclasses.replace(second, source=sliced)

    def _is_read_alone(self) -> bool:
        is_flagged = self.selection.names_one_source or self.backend.is_flagged("db")
        return bool(is_flagged or (self.options.get("source") and "table" not in self.options))

    def read(self, source: ThreadSource) -> Iterator[Thread]:
        """The whole threads of an open source."""
        return (answer.value for answer in self.answers(source, WHOLE_THREADS))

    def answers(self, source: ThreadSource, question: ThreadQuestion[Any]) -> Iterator[Answer]:
        """For each thread of an open source."""
        began = time.monotonic()
        self._ids = self.chosen(source)
        if isinstance(record := sliced_record(source), SlicedThreads):
            record.expect(len(self._ids))
        return self._settled(source, Answerer(self._asked(source, question), self._verdicts), began)

    def keeps_answers(self, source: ThreadSource) -> bool:
        """Threads that are joined from several records are kept only as those have them."""
        return self.index is not None and isinstance(source, SlicedThreads)

    def chosen(self, source: ThreadSource) -> list[str]:
        return self._of_thread_id(list(source.versions()))

    def threads_of(self, source: ThreadSource, answers: Sequence[Answer]) -> Iterator[Thread]:
        """Of a few answers, while the source is open. Those that came from the index or a worker are read again."""
        ids = [answer.thread_id for answer in answers if answer.thread is None]
        again = source.answers(ids, Asked(WHOLE_THREADS)) if isinstance(source, SlicedThreads) else ()
        by_id = {answer.thread_id: answer.value for answer in again}
        return filter(None, (answer.thread or by_id.get(answer.thread_id) for answer in answers))

    def others(self, source: ThreadSource, most: int = _OTHERS) -> Iterator[Thread]:
        """After `read`, more threads to compare with. The report is not about these, and stands without them."""
        source = first_record(source)
        if isinstance(source, SelectedThreads):
            threads = source.others(self._ids, most)
        else:
            read = set(self._ids)
            threads = source.read([name for name in source.versions() if name not in read][-most:])
        with contextlib.suppress(Unreadable):
            yield from map(self._verdicts.marked, threads)

    def read_some(self, source: ThreadSource, ids: Sequence[str]) -> Iterator[Thread]:
        """For a caller that chooses among the threads of an open source itself."""
        return map(self._verdicts.marked, source.read(ids))

    def threads(self) -> Iterator[Thread]:
        """Each with the events that the selection holds."""
        parts = map(self.selection.part_of, self.whole_threads())
        return (thread for thread in parts if thread.events)

    def events(self) -> Iterator[Event]:
        return (event for thread in self.threads() for event in thread.events)

    def about(self) -> dict[str, Any]:
        coverage = self.coverage
        forms = f" ({', '.join(sorted(filter(None, coverage.forms)))})" if any(coverage.forms) else ""
        selection = self.selection
        since = f", since {times.timestamp(selection.since)}" if selection.since else ""
        since += f", until {times.timestamp(selection.until)}" if selection.until else ""
        since += "".join(f", {key}={value}" for key, value in selection.meta.items())
        warnings = [coverage.out_of_date, coverage.hidden, coverage.disagreement()]
        of_index = self.about_index()
        return {
            "source": f"{coverage.label}{forms}{since}",
            "skipped": coverage.skipped.lines(),
            "warnings": [*self.backend.warnings, *filter(None, warnings), *of_index.pop("warnings")],
            "notes": [*coverage.remarks, *of_index.pop("notes")],
            "cannot_tell": [f"{what}: {count:,}" for what, count in sorted(coverage.lacks.items())],
            **of_index,
        }

    def about_index(self) -> dict[str, Any]:
        """That part of `about`."""
        index = self.index
        return {
            "warnings": list(filter(None, [self._index_warning, index and index.warning])),
            "notes": list(filter(None, [self._index_advice])),
            **(index.about if index else {}),
        }

    def doubt(self) -> str | None:
        """Where part of the input was lost or hidden, a check that found nothing has not passed."""
        return next(iter(self.coverage.doubts()), None)

    @functools.cached_property
    def _verdicts(self) -> Verdicts:
        return Verdicts(self.backend)

    def _asked(self, source: ThreadSource, question: ThreadQuestion[Any]) -> Asked:
        """Joined threads are all given. So are those of --meta, whose keys a search lists, unless the store narrows."""
        may_pass_over = isinstance(source, SlicedThreads) and (_narrows(source) or not self.selection.meta)
        return Asked(question, self.selection, self.selection.mentions if may_pass_over else ())

    def _settled(self, source: ThreadSource, answerer: Answerer, began: float) -> Iterator[Answer]:
        """The answer for a thread with a suspect tool waits until the others have shown whether that exists."""
        refusals = SameRefusals()
        waiting: dict[str, Answer] = {}

        def settled(threads: Iterator[Thread]) -> Iterator[Answer]:
            for thread in threads:
                if not (answer := waiting.pop(thread.id)).is_passed_over:
                    yield answer._replace(value=answerer.value_of(thread), thread=thread)

        for answer in self._counted(source, answerer):
            if answer.waits and answer.thread:
                waiting[answer.thread_id] = answer
                yield from settled(refusals.add(answer.thread))
                continue
            refusals.know(answer.tools or ())
            if not answer.is_passed_over:
                yield answer
        yield from settled(refusals.rest(self.others(source)))
        if isinstance(record := sliced_record(source), SlicedThreads):
            record.end_workers()
        self._finish(time.monotonic() - began)

    def _counted(self, source: ThreadSource, answerer: Answerer) -> Iterator[Answer]:
        coverage = self.coverage
        coverage.threads_to_read = len(self._ids)
        coverage.threads_read = 0
        if isinstance(source, SlicedThreads):
            answers = source.answers(self._ids, answerer.asked)
        else:
            answers = (answerer.answer(thread, Tally()) for thread in source.read(self._ids))
        for answer in answers:
            coverage.threads_read += 1
            if answer.is_passed_over and _narrows(source):
                continue  # as if the store had left it out, which it may for any of these
            coverage.threads_passed_over += answer.is_passed_over
            coverage.passed_over_outside += not answer.is_in_window
            coverage.add(answer.tally)
            yield answer

    def _finish(self, seconds: float) -> None:
        if self.index and self.index.records:
            self.index.finish(self.selection, has_all_records=self._has_all_records)
        elif not self.index and seconds > _LONG and len(self._ids) >= _MANY and self._index_command:
            self._index_advice = (
                "an index would answer far sooner next time. It keeps a masked copy of these conversations "
                f"in your cache folder: {self._index_command}"
            )

    def _of_thread_id(self, ids: list[str]) -> list[str]:
        """A subagent's thread is named `session/agent`, and belongs to the session."""
        wanted = self.selection.thread_id
        if wanted is None or not ids:
            return ids
        sessions: dict[str, list[str]] = {}
        for name in ids:
            if name.startswith(wanted):
                session = wanted + name.removeprefix(wanted).partition("/")[0]
                sessions.setdefault(session, []).append(name)
        if wanted in sessions:
            return sessions[wanted]
        if len(sessions) == 1:
            return sessions.popitem()[1]
        if self.coverage.out_of_date and not sessions:
            raise Unreadable(f"{wanted!r} is not found, but {self.coverage.out_of_date}", "try again when it is back")
        cause = f"{self.coverage.label} has no thread {wanted!r}{did_you_mean(wanted, ids[:1000])}"
        refusal = WrongCall if sessions else NoThread
        raise refusal(cause, f"it has {listed([*map(repr, dict.fromkeys((*sessions, *ids)))])}")


def _values(answers: Iterator[Answer], exits: contextlib.ExitStack) -> Iterator[Any]:
    with exits:
        yield from (answer.value for answer in answers)


def _narrows(source: ThreadSource) -> bool:
    return isinstance(source, SlicedThreads) and source.store is not None and source.store.narrows


def sliced_record(source: ThreadSource) -> ThreadSource:
    """The first record, as it is read."""
    while isinstance(source, JoinedThreads):
        source = source.first
    return source


def first_record(source: ThreadSource) -> ThreadSource:
    source = sliced_record(source)
    return source.source if isinstance(source, SlicedThreads) else source


def store_of(source: ThreadSource) -> ThreadStore | None:
    """None if its first record is no store of checkpoints or sessions."""
    first = first_record(source)
    return first.store if isinstance(first, SelectedThreads) else None
