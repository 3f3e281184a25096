"""A source's threads, a slice at a time: from its index where that is up to date, else from workers or from here."""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..databases.batches import pages_of
from ..events.coverage import Coverage, Tally
from ..events.matching import Finder
from ..events.selection import Selection
from ..events.threads import Thread, ThreadSource
from ..events.verdicts import Verdicts
from ..index.file import FIRST, WORDS, Entries, KeptRecord
from ..index.places import Request
from ..index.ties import kind_of
from .answering import (
    WHOLE_THREADS,
    Answer,
    Answerer,
    Asked,
    Source,
    ThreadQuestion,
    Wanted,
    in_order,
    kept_answer,
)
from .choosing import Reading
from .from_checkpoints import SelectedThreads
from .workers import Worker, source_of, start_workers

_SLICE = 100  # threads
_PAGE = 2000  # threads whose versions are asked for at once
_WORTH_WORKERS = 1000  # threads: about as long to read as a worker takes to start
_AT_ANY_TIME = Selection()
_SLICES_AHEAD = 2  # for each worker


class _Slice(NamedTuple):
    threads: Sequence[Wanted]
    wanted: Sequence[Wanted]  # those of them for which the index has no answer
    worker: Worker | None = None


class SlicedThreads:
    def __init__(
        self,
        source: ThreadSource,
        reading: Reading,
        coverage: Coverage,
        exits: contextlib.ExitStack,
        kept: KeptRecord | None = None,
        request: Request | None = None,
    ) -> None:
        self.source = source
        self.store = source.store if isinstance(source, SelectedThreads) else None
        self.kept = kept
        self.refreshed: set[str] = set()  # the threads that were read into the index
        self._reading = reading
        self._coverage = coverage
        self._exits = exits
        self._request = request
        self._source = source_of(self.store, coverage) if self.store else Source(self._one_by_one)
        self._verdicts = Verdicts(reading.backend)
        self._unchecked = kept.last_times() if kept else {}  # the index's threads whose version was not yet asked for
        self._workers: list[Worker] | None = None

    def versions(self) -> Mapping[str, str]:
        return self.source.versions()

    def read(self, ids: Sequence[str]) -> Iterator[Thread]:
        for answer in self.answers(ids, Asked(None)):
            self._coverage.add(answer.tally)
            yield answer.value

    def expect(self, count: int) -> None:
        """Of threads. Workers can be started only before the backend's code runs here."""
        if count - len(self._unchecked) >= _WORTH_WORKERS:
            self._start_workers()

    def answers(self, ids: Sequence[str], asked: Asked) -> Iterator[Answer]:
        answerer = Answerer(self.with_index(asked), self._verdicts)
        begun: deque[_Slice] = deque()
        left = len(ids)
        try:
            for number, part in enumerate(self._slices(ids, answerer.asked)):
                if left * _share_of_work(part, asked.question) >= _WORTH_WORKERS:
                    self._start_workers()
                left -= len(part.threads)
                workers = [worker for worker in self._workers or () if not worker.has_failed]
                if workers and _share_of_work(part, asked.question) and len(ids) > _SLICE:
                    worker = workers[number % len(workers)]
                    worker.begin(answerer.asked, part.wanted)
                    part = part._replace(worker=worker)
                begun.append(part)
                if len(begun) > _SLICES_AHEAD * len(workers):
                    yield from self._finish(begun[0], answerer)
                    begun.popleft()
            while begun:
                yield from self._finish(begun[0], answerer)
                begun.popleft()
        finally:
            for part in begun:  # the caller has left early, and their answers must not pass for a later slice's
                if part.worker:
                    part.worker.has_failed = True

    def end_workers(self) -> None:
        """The skill may go on for long, and need their connections."""
        for worker in self._workers or ():
            worker.close()
        self._workers = []

    def with_index(self, asked: Asked) -> Asked:
        if not self.kept:
            return asked
        question = asked.question
        kind = kind_of((question, asked.selection.meta)) if question and question.is_kept else None
        return dataclasses.replace(asked, request=self._request, kind=kind)

    def outdated(self, ids: Sequence[str]) -> Iterator[Wanted]:
        """Those that the index lacks, or has in another version."""
        return (wanted for page in self._checked(ids) for wanted in page if not wanted.is_in_index)

    def keep(self, entries: Entries) -> None:
        assert self.kept
        self.kept.keep(entries)
        if entries.has_copy:
            self.refreshed.add(entries.thread_id)

    def narrowed(self, ids: Sequence[str], mentions: Sequence[str]) -> Sequence[str]:
        """As the store's `narrowed`, which is left only the threads whose words the index lacks."""
        assert self.kept and self.store
        known = set(self._unchecked)
        checked = [wanted for page in self._checked(ids) for wanted in page]
        for _ in self.answers(self._to_refresh(checked, known), Asked(None)):
            pass
        self.kept.file.flush()
        finders = [Finder(text) for text in mentions]
        may_match: dict[str, bool] = {}
        for one in checked:
            if words := kept_answer(self.kept, WORDS, one, _AT_ANY_TIME):
                may_match[one.thread_id] = _may_match(words, finders)
        without_words = [thread_id for thread_id in ids if thread_id not in may_match]
        by_store = set(self.store.narrowed(without_words, mentions, {}))
        return [thread_id for thread_id in ids if may_match.get(thread_id) or thread_id in by_store]

    def wipe_deleted(self) -> bool:
        """After the reading. Gives whether the versions of all the index's other threads were checked."""
        assert self.kept
        if self.store:
            unlisted = self._unchecked.keys() - self._reading.narrowing.listed
            gone = unlisted - set(self.store.thread_ids(None) or ()) if unlisted else unlisted
        else:
            gone = {
                name for name, moment in self._unchecked.items() if name not in self._listed and self._lists(moment)
            }
        self.kept.wipe(gone)
        return not self._unchecked.keys() - gone

    def _lists(self, last_time: float | None) -> bool:
        """Whether a source that is no store would list such a thread. Tables and traces may keep to the window."""
        assert self.kept
        if last_time is None or (self._reading.choice.kind == "files" and self.kept.name == FIRST):
            return True
        selection = self._reading.selection
        if selection.usual_window and not (selection.since or selection.until):
            return last_time > time.time() - selection.usual_window.total_seconds()
        return selection.spans((last_time, last_time))

    def _to_refresh(self, checked: Sequence[Wanted], known: Collection[str]) -> list[str]:
        """Those that have changed, and new ones where the request takes in whatever is new. They come oldest first."""
        assert self._request
        chosen = self._request.threads
        takes_new = not (chosen.thread_id or chosen.until or chosen.meta)
        from_first = itertools.dropwhile(lambda wanted: bool(known) and wanted.thread_id not in known, checked)
        outdated = [wanted.thread_id for wanted in from_first if not wanted.is_in_index]
        return [thread_id for thread_id in outdated if takes_new or thread_id in known]

    def _slices(self, ids: Sequence[str], asked: Asked) -> Iterator[_Slice]:
        kind = WORDS if asked.mentions else asked.kind
        for threads in self._checked(ids) if self.kept else pages_of(map(Wanted, ids), _PAGE):
            answered: set[str] = set()
            if self.kept and kind:
                answered = self.kept.holding(kind, [one.thread_id for one in threads if one.is_in_index])
            is_little_work = len(threads) - len(answered) <= _SLICE
            for part in pages_of(threads, _PAGE if is_little_work else _SLICE):
                yield _Slice(part, [one for one in part if one.thread_id not in answered])

    def _checked(self, ids: Sequence[str]) -> Iterator[list[Wanted]]:
        """In pages. Their versions are taken before they are read, so a change in between is seen next time."""
        pages = list(pages_of(ids, _PAGE))
        if self.store is None:
            return (self._with_versions(page, self._listed) for page in pages)
        ask = _one_ahead if self.store.can_be_asked_meanwhile else map
        return map(self._with_versions, pages, ask(self.store.versions, pages))

    def _with_versions(self, ids: Sequence[str], versions: Mapping[str, str]) -> list[Wanted]:
        """What the index has of another version is wiped."""
        assert self.kept
        in_index = self.kept.versions(ids)
        checked = []
        for thread_id in ids:
            version = versions.get(thread_id, "")
            checked.append(Wanted(thread_id, version, bool(version) and in_index.get(thread_id) == version))
            if version:
                self._unchecked.pop(thread_id, None)
        self.kept.wipe(one.thread_id for one in checked if one.thread_id in in_index and not one.is_in_index)
        return checked

    @functools.cached_property
    def _listed(self) -> Mapping[str, str]:
        return self.source.versions()

    def _finish(self, part: _Slice, answerer: Answerer) -> Iterator[Answer]:
        by_id = {one.thread_id: one for one in part.threads}
        answered = by_id.keys() - {one.thread_id for one in part.wanted}
        just_read = []
        for thread_id, answer in in_order(by_id, self._made(part, answerer), skipping=answered):
            if thread_id in answered:
                answer = self._kept_answer(by_id[thread_id], answerer)
            if answer:
                if answer.entries:
                    self.keep(answer.entries)
                    just_read += [by_id[thread_id]] if answer.entries.has_copy else []
                yield answer
        self._wipe_if_changed(just_read)

    def _kept_answer(self, one: Wanted, answerer: Answerer) -> Answer | None:
        """It is made again if it is damaged, or does not hold for this window or these texts."""
        assert self.kept
        asked = answerer.asked
        answer = kept_answer(self.kept, WORDS if asked.mentions else asked.kind or "", one, asked.selection)
        if answer and not asked.mentions:
            return answer
        if answer and not _may_match(answer, answerer.finders):
            return answer._replace(value=None, is_passed_over=True)
        return next(answerer.answers([one], self._source, self.kept), None)

    def _made(self, part: _Slice, answerer: Answerer) -> Iterator[tuple[str, Answer]]:
        rest = part.wanted
        if part.worker:
            places = {one.thread_id: place for place, one in enumerate(part.wanted, 1)}
            done = 0
            for answer in part.worker.answers():
                done = places[answer.thread_id]
                yield answer.thread_id, answer
            rest = part.wanted[done:] if part.worker.has_failed else []
        yield from ((answer.thread_id, answer) for answer in answerer.answers(rest, self._source, self.kept))

    def _wipe_if_changed(self, just_read: Sequence[Wanted]) -> None:
        """What was added while a thread was read may be taken back, which would bring its version back too."""
        if self.kept and self.store and just_read:
            now = self.store.versions([one.thread_id for one in just_read])
            self.kept.wipe([one.thread_id for one in just_read if now.get(one.thread_id) != one.version])

    def _one_by_one(self, ids: Sequence[str]) -> Iterator[tuple[Thread, Tally]]:
        """What is noted of an id that gives no thread must not come with the next."""
        for thread_id in ids:
            yield from self._coverage.with_tallies(self.source.read([thread_id]))

    def _start_workers(self) -> None:
        if self._workers is None and self.store and self.store.can_be_read_in_slices:
            self._workers = start_workers(self._reading.backend, self.kept, self._exits)


def _share_of_work(part: _Slice, question: ThreadQuestion[Any] | None) -> float:
    """Of its threads, for a worker. It would be no help with passing on a whole thread from the index."""
    is_for_whole = question is None or question is WHOLE_THREADS
    return sum(not (is_for_whole and one.is_in_index) for one in part.wanted) / len(part.threads)


def _may_match(words: Answer, finders: Sequence[Finder]) -> bool:
    return all(finder.may_be_among(words.value) for finder in finders)


def _one_ahead(
    versions_of: Callable[[Sequence[str]], Mapping[str, str]], pages: Sequence[Sequence[str]]
) -> Iterator[Mapping[str, str]]:
    """The server works out the next page's while the caller is busy with this one."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as helper:
        asked = deque(helper.submit(versions_of, page) for page in pages[:1])
        for page in pages[1:]:
            asked.append(helper.submit(versions_of, page))
            yield asked.popleft().result()
        yield from (last.result() for last in asked)
