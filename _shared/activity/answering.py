"""Asking one question of each thread, and what an index may keep of that. It runs alike here and in a worker."""

import contextlib
import pickle
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from ..errors import DAMAGE, WrongCall
from ..events.coverage import Tally, tally_of
from ..events.masked import masked_doubt, masked_thread
from ..events.matching import Finder, words_of
from ..events.same_refusals import working_tools
from ..events.selection import Selection
from ..events.statuses import may_yet_change
from ..events.threads import Thread
from ..events.verdicts import Verdicts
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

    @property
    def waits(self) -> bool:
        return self.tools is None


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
    has_read_encrypted: Callable[[], bool] = lambda: False


class Encrypted(WrongCall):
    """An index was asked for, and would hold in clear text what the store does not."""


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
                thread, noted = found
                answer = self.answer(thread, noted)
                may_keep = one.version and self._may_keep(thread, source.has_read_encrypted())
                yield self._with_entries(answer, thread, noted, one, kept) if may_keep else answer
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
        return answer if answer.waits else answer._replace(value=self.value_of(judged))

    def value_of(self, judged: Thread) -> Any:
        assert self.asked.question
        return self.asked.question.of(judged, self.asked.selection.part_of(judged))

    def _of_copy(self, copy: tuple[Thread, Tally], version: str) -> Answer:
        thread, noted = copy
        answer = self.answer(thread, noted)
        entry = self._entry_for(answer)
        return answer._replace(entries=Entries(thread.id, version, None, entry)) if entry else answer

    def _may_keep(self, thread: Thread, is_encrypted: bool) -> bool:
        request = self.asked.request
        if request and is_encrypted and not request.may_be_encrypted:
            if request.is_new:
                raise Encrypted(
                    "this store is encrypted, and an index would hold its conversations in clear text; none was kept",
                    "if that is acceptable on this machine, add --index-encrypted",
                )
            return False
        return request is not None and request.takes(thread)

    def _with_entries(
        self, answer: Answer, thread: Thread, noted: Tally, wanted: Wanted, kept: KeptRecord | None
    ) -> Answer:
        try:
            by_kind = self._all_entries(thread, noted, answer)
        except RecursionError:  # too deep for a pickle, so it is read each time
            return answer
        if kept and wanted.is_in_index and kept.entry(MASKED_COPY, thread.id, wanted.version):
            by_kind.pop(MASKED_COPY, None)
        return answer._replace(
            entries=Entries(thread.id, wanted.version, thread.last_time, by_kind) if by_kind else None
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
        if not (self.asked.kind and thread) or answer.waits or answer.is_passed_over:
            return {}
        if not self.asked.selection.spans(thread.period) or may_yet_change(thread):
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


def _packed(thread: Thread, tally: Tally, tools: tuple[str, ...] | None, value: Any) -> bytes:
    """Plain tuples load several times as fast as named ones."""
    period = thread.period
    return pickle.dumps((period and tuple(period), tuple(tally), tools, value))
