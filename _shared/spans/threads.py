"""Spans as a `ThreadSource`, or one thread's by its name."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from ..display.text import counted, listed
from ..errors import NoThread, WrongCall, did_you_mean
from ..events.coverage import HIDDEN_REPLIES, Ability, Coverage
from ..events.matching import other_letters, stored_words
from ..events.selection import Selection
from ..events.threads import LazyVersions, Memory, Thread, ThreadOrigin, digest_of
from ..settings import Backend
from .conventions import Kind, kind_of, threads_of
from .events import NO_TEXT, SpanEvents
from .nodes import find_mapper
from .records import TRACE_ID, Span, hex_id
from .remembered import spool_of
from .sources import SpanSource
from .spool import digest_of_spans
from .traces import Traced
from .tree import Forest

KEPT_AS = "spans"  # in a memory
_SAMPLE = 1000  # spans
_SAMPLED_THREADS = 10


class SpanThreads:
    _traced: Callable[[str], Traced]

    def __init__(
        self,
        backend: Backend,
        source: SpanSource,
        wanted: Selection,
        coverage: Coverage,
        exits: contextlib.ExitStack,
        memory: Memory | None = None,
        kept_as: str = KEPT_AS,
    ) -> None:
        self._coverage = coverage
        if wanted.thread_id is None:
            spool = spool_of(backend, source.everything(wanted.since), source, memory, kept_as)
            exits.callback(spool.close)
            self._versions = LazyVersions(list(spool.entries), spool.token)
            self._traced = spool.traced
        else:
            thread_id, forest = by_name(source, wanted.thread_id, backend.get("thread_attribute"))
            mapper = find_mapper(backend)
            orphans = [span in forest.orphans for span in forest.spans]
            name = thread_id or forest.spans[0].trace_id
            self._versions = LazyVersions([name], lambda _: digest_of((digest_of_spans(forest.spans, mapper), orphans)))
            self._traced = lambda _: Traced(forest, mapper)
        coverage.can_tell |= set(Ability)
        coverage.skipped.update(source.skipped)

    def versions(self) -> Mapping[str, str]:
        return self._versions

    def read(self, ids: Sequence[str]) -> Iterator[Thread]:
        return (made.thread() for made in self.drafted(ids))

    def drafted(self, ids: Iterable[str]) -> Iterator[SpanEvents]:
        """Nothing for spans in which nothing happened."""
        for thread_id in ids:
            made = None
            with self._coverage.skipped.if_damaged("threads", repr(thread_id)):
                made = SpanEvents(thread_id, self._traced(thread_id))
            if made and made.hidden_replies:
                self._coverage.lacks[HIDDEN_REPLIES] += made.hidden_replies
            if made and made.drafts:
                yield made
            elif made:
                self._coverage.skipped.add_doubts(made.doubts().lost())


class SpansBeside(SpanThreads):
    """Beside a store. An agent inside another's trace has its own thread if the store has one for it."""

    def __init__(
        self,
        backend: Backend,
        source: SpanSource,
        wanted: str | None,
        is_stored: Callable[[str], bool],
        coverage: Coverage,
        exits: contextlib.ExitStack,
        memory: Memory | None = None,
    ) -> None:
        own_key = backend.get("thread_attribute")
        spans = source.everything() if wanted is None else _spans_for(source, wanted, own_key, is_stored)
        spool = spool_of(backend, spans, source, memory if wanted is None else None, KEPT_AS, is_stored)
        exits.callback(spool.close)
        self._coverage = coverage
        self._versions = LazyVersions(list(spool.entries), spool.token)
        self._traced = spool.traced
        self._packed = spool.packed
        self.origins = {
            name: ThreadOrigin(entry.service, entry.thread_id is not None, entry.end / 1e9 or None)
            for name, entry in spool.entries.items()
        }
        coverage.can_tell |= set(Ability)
        coverage.skipped.update(source.skipped)

    def may_hold(self, name: str, text: str) -> bool:
        """False only if the thread's events would lack the text. It is far quicker than making them."""
        words = [word for word in stored_words(text) if word not in NO_TEXT]
        packed = self._packed(name) if words else b""
        lower = packed.lower()
        if all(word.encode() in lower for word in words):
            return True
        return any(other.encode().lower() in lower for other in other_letters(words))


def _spans_for(
    source: SpanSource, wanted: str, own_key: str | None, is_stored: Callable[[str], bool]
) -> Iterable[Span]:
    """Only where the spans do not go by the store's ids must all be read, to find one thread's."""
    if spans := source.of_thread(
        wanted, lambda span: any(name.startswith(wanted) for name in threads_of(span, own_key))
    ):
        return spans
    sample = list(itertools.islice(_searched(source), _SAMPLE))
    names = dict.fromkeys(name for span in sample for name in threads_of(span, own_key)[:1])
    is_an_agents = any(kind_of(span) is not Kind.OTHER for span in sample)
    return _searched(source) if is_an_agents and not any(map(is_stored, list(names)[:_SAMPLED_THREADS])) else ()


def by_thread(source: SpanSource, thread_id: str, own_key: str | None) -> tuple[str, Forest]:
    """With its whole id, since in files the start of one will do."""
    if spans := source.of_thread(thread_id, lambda span: thread_id in threads_of(span, own_key)):
        return thread_id, Forest(spans).only_thread(thread_id, own_key)
    known = list(dict.fromkeys(name for span in _searched(source) for name in threads_of(span, own_key)[:1]))
    if len(whole := [name for name in known if name.startswith(thread_id)]) == 1 and thread_id not in whole:
        return by_thread(source, whole[0], own_key)
    if known:
        remedy = f"it has {listed([repr(name) for name in known])}; without --thread-id, the runs are listed"
    elif source.is_searchable:
        remedy = "its spans name no thread: give --trace-id, or name your attribute in the thread_attribute setting"
    else:
        remedy = "look further back with --since; without --thread-id, the runs are listed"
    cause = f"no span in {_described(source)} has the thread {thread_id!r}{did_you_mean(thread_id, known[:1000])}"
    raise WrongCall(cause, remedy) if whole else NoThread(cause, remedy)


def by_name(source: SpanSource, name: str, own_key: str | None) -> tuple[str | None, Forest]:
    """A thread with its id, or else a trace."""
    try:
        return by_thread(source, name, own_key)
    except WrongCall:
        with contextlib.suppress(WrongCall):
            return None, by_trace(source, name)
        raise


def by_trace(source: SpanSource, spelled: str) -> Forest:
    """In files the start of an id will do, since reports shorten ids."""
    if spans := source.of_traces([hex_id(spelled, TRACE_ID) or spelled]):
        return Forest(spans)
    known = {span.trace_id for span in _searched(source)}
    if len(found := sorted(trace_id for trace_id in known if trace_id.startswith(spelled.lower()))) == 1:
        return Forest(source.of_traces(found))
    raise WrongCall(
        f"{spelled!r} is the id of {counted(len(found), 'trace')} in {_described(source)}",
        f"give one of: {listed(found or sorted(known))}" if known else "give the whole id, as the server shows it",
    )


def _searched(source: SpanSource) -> Iterable[Span]:
    return source.everything() if source.is_searchable else ()


def _described(source: SpanSource) -> str:
    return source.label + "".join(f" [skipped {line}]" for line in source.skipped.lines())
