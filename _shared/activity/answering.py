"""Asking one question of each thread, and what an index may keep of that. It runs alike here and in a worker."""

import contextlib
import pickle
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from ..errors import DAMAGE
from ..events.coverage import Tally, tally_of
from ..events.matching import Finder, words_of
from ..events.same_refusals import working_tools
from ..events.selection import Selection
from ..events.statuses import may_yet_change
from ..events.threads import Thread
from ..events.verdicts import Verdicts
from ..index.copies import masked_doubt, masked_thread
from ..index.file import COPY, MASKED_COPY, WORDS, Entries, KeptRecord
from ..index.places import Request

T = TypeVar("T")


@dataclass(frozen=True)
class ThreadQuestion(Generic[T]):
    """`of` is a pure function of a whole thread and of its selected part. Workers get it as a pickle."""

    of: Callable[[Thread, Thread], T]
    is_kept: bool = True  # by an index; not if it is about the present moment, or as large as the thread
    is_masked: bool = False  # its answers hold no secret, whatever the thread does


def _whole(thread: Thread, _part: Thread) -> Thread:
    return thread


WHOLE_THREADS = ThreadQuestion(_whole, is_kept=False)


class Answer(NamedTuple):
    thread_id: str
    tally: Tally
    tools: tuple[str, ...] | None  # that it shows to exist; None if `value` waits for what other threads show
    value: Any = None
    thread: Thread | None = None  # if it waits, or has been at hand in this process
    is_passed_over: bool = False  # it lacks a text that is asked for, so it has no `value`
    is_in_window: bool = True  # of one that is passed over
    entries: Entries | None = None  # for the index
    is_encrypted: bool = False


@dataclass(frozen=True)
class Asked:
    question: ThreadQuestion[Any] | None  # None asks for the threads as their reader gave them
    selection: Selection = field(default_factory=Selection)
    mentions: Sequence[str] = ()  # a thread that lacks one of these texts is passed over
    request: Request | None = None  # of the index, if there is one
    kind: str | None = None  # under which that keeps the answers


class Wanted(NamedTuple):
    """A thread of a slice."""

    thread_id: str
    version: str = ""  # only with an index
    is_in_index: bool = False  # in that version


class Source(NamedTuple):
    read: Callable[[Sequence[str]], Iterator[tuple[Thread, Tally]]]  # in the order of the ids
    has_read_encrypted: Callable[[], bool] = bool


class Answerer:
    def __init__(self, asked: Asked, verdicts: Verdicts) -> None:
        self.asked = asked
        self._verdicts = verdicts
        self.finders = [Finder(text) for text in asked.mentions]

    def answers(self, wanted: Sequence[Wanted], source: Source, kept: KeptRecord | None) -> Iterator[Answer]:
        """In order. The source is asked only for the threads of which the index has no whole copy."""
        with_copy = kept.holding(COPY, [one.thread_id for one in wanted if one.is_in_index]) if kept else set()
        to_read = [one.thread_id for one in wanted if one.thread_id not in with_copy]
        read = source.read(to_read) if to_read else ()
        of_source = ((thread.id, (thread, noted)) for thread, noted in read)
        by_id = {one.thread_id: one for one in wanted}
        for thread_id, found in in_order(by_id, of_source, skipping=with_copy):
            one = by_id[thread_id]
            if found:
                yield self._of_read(*found, one, source.has_read_encrypted())
            elif kept and thread_id in with_copy:
                if copy := kept.entry(COPY, thread_id, one.version):
                    yield self._of_copy(copy, one.version)
                else:  # it is damaged, or another command has just replaced it
                    yield from self.answers([one._replace(is_in_index=False)], source, None)

    def answer(self, thread: Thread, noted: Tally) -> Answer:
        if self.asked.question is None:
            return Answer(thread.id, noted, (), thread)
        judged = self._verdicts.marked(thread)
        answer = Answer(thread.id, tally_of(thread, noted), working_tools(judged), thread=judged)
        lacks_a_text = not all(finder.in_thread(judged) for finder in self.finders)
        if lacks_a_text and thread.events and not answer.tally.has_loss:
            is_in_window = any(map(self.asked.selection.is_in_window, thread.events))
            return answer._replace(is_passed_over=True, is_in_window=is_in_window)
        return answer if answer.tools is None else answer._replace(value=self.value_of(judged))

    def value_of(self, judged: Thread) -> Any:
        assert self.asked.question
        return self.asked.question.of(judged, self.asked.selection.part_of(judged))

    def _of_copy(self, copy: tuple[Thread, Tally], version: str) -> Answer:
        thread, noted = copy
        answer = self.answer(thread, noted)
        entry = self._entry_for(answer)
        return answer._replace(entries=Entries(thread.id, version, None, entry)) if entry else answer

    def _of_read(self, thread: Thread, noted: Tally, wanted: Wanted, is_encrypted: bool) -> Answer:
        answer = self.answer(thread, noted)
        request = self.asked.request
        if request is None or not wanted.version:
            return answer
        by_kind = {}
        if self._is_in_request(thread) and (request.may_be_encrypted or not is_encrypted):
            with contextlib.suppress(RecursionError):  # too deep for a pickle, so it is read each time
                by_kind = self._all_entries(thread, noted, answer)
        if wanted.is_in_index and MASKED_COPY in by_kind:  # what is kept for other questions still holds
            del by_kind[MASKED_COPY]
            if not by_kind:
                return answer
        entries = Entries(thread.id, wanted.version, thread.last_time, by_kind)
        return answer._replace(entries=entries, is_encrypted=is_encrypted)

    def _is_in_request(self, thread: Thread) -> bool:
        assert self.asked.request
        chosen = self.asked.request.threads
        return thread.id.startswith(chosen.thread_id or "") and (
            self.asked.request.is_for_all or bool(chosen.part_of(thread).events)
        )

    def _all_entries(self, thread: Thread, noted: Tally, answer: Answer) -> dict[str, bytes]:
        masked = masked_thread(thread)
        masked_notes = noted._replace(doubts=tuple(map(masked_doubt, noted.doubts)))
        copy = pickle.dumps((masked, masked_notes))
        tally = tally_of(thread, noted)
        if tally.has_loss:  # the next reading may do better
            return {MASKED_COPY: copy}
        if masked is not thread or masked_notes != noted:
            return {MASKED_COPY: copy, **self._entry_without_secrets(answer, masked, masked_notes)}
        entries = {COPY: copy, **self._entry_for(answer)}
        tools = answer.tools if self.asked.question else working_tools(self._verdicts.marked(thread))
        if tools is not None and thread.events:
            entries[WORDS] = _packed(thread, tally, tools, words_of(thread))
        return entries

    def _entry_without_secrets(self, answer: Answer, masked: Thread, masked_notes: Tally) -> Mapping[str, bytes]:
        """Only if the masked thread gives the same: then it is right, and it cannot hold the secret."""
        question = self.asked.question
        if question and (entry := self._entry_for(answer)):
            with contextlib.suppress(*DAMAGE):  # masking may give a value another type
                of_masked = self.answer(masked, masked_notes)
                if question.is_masked:
                    of_masked = of_masked._replace(value=answer.value)
                if self._entry_for(of_masked) == entry:
                    return entry
        return {}

    def _entry_for(self, answer: Answer) -> Mapping[str, bytes]:
        """Only of an answer that another day and another window would not change."""
        thread = answer.thread
        if not (self.asked.kind and thread) or answer.tools is None or answer.is_passed_over:
            return {}
        if not self.asked.selection.spans(_period_of(thread)) or may_yet_change(thread):
            return {}
        return {self.asked.kind: _packed(thread, answer.tally, answer.tools, answer.value)}


def in_order(
    ids: Iterable[str], made: Iterator[tuple[str, T]], skipping: Container[str]
) -> Iterator[tuple[str, T | None]]:
    """Each id with what is made of it, if anything. `made` is in the same order, and has none of `skipping`."""
    upcoming = None
    for thread_id in ids:
        if thread_id not in skipping:
            upcoming = upcoming or next(made, None)
        if upcoming and upcoming[0] == thread_id:
            yield upcoming
            upcoming = None
        else:
            yield thread_id, None
    if upcoming or next(made, None):
        raise AssertionError("a source has given a thread out of order, or one that was not asked for")


def kept_answer(kept: KeptRecord, kind: str, wanted: Wanted, selection: Selection) -> Answer | None:
    """Only for a thread that lies wholly within the selection's times."""
    if (entry := kept.entry(kind, wanted.thread_id, wanted.version)) is None:
        return None
    period, tally, tools, value = entry
    return Answer(wanted.thread_id, Tally._make(tally), tools, value) if selection.spans(period) else None


def _packed(thread: Thread, tally: Tally, tools: tuple[str, ...], value: Any) -> bytes:
    """Plain tuples load several times as fast as named ones."""
    return pickle.dumps((_period_of(thread), tuple(tally), tools, value))


def _period_of(thread: Thread) -> tuple[float, float] | None:
    moments = [event.time for event in thread.events if event.time is not None]
    return (min(moments), max(moments)) if moments else None
