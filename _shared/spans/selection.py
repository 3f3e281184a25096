"""One thread's or one trace's spans. When there are none, the error says what the source does hold."""

import itertools

from ..display.text import counted, listed
from ..errors import WrongCall, did_you_mean
from .conventions import threads_of
from .records import TRACE_ID, Span, hex_id
from .sources import SpanSource
from .tree import Forest

_SAMPLE = 20_000  # spans to look at for the error's sake


def whole_id(source: SpanSource, start: str, own_key: str | None) -> str | None:
    """The id of the one thread that starts so."""
    spans = source.everything() if source.is_searchable else ()
    found = {thread for span in spans for thread in threads_of(span, own_key)[:1] if thread.startswith(start)}
    return found.pop() if len(found) == 1 else None


def by_thread(source: SpanSource, thread_id: str, own_key: str | None) -> Forest:
    if spans := source.of_thread(thread_id, lambda span: thread_id in threads_of(span, own_key)):
        return Forest(spans).only_thread(thread_id, own_key)
    if (whole := whole_id(source, thread_id, own_key)) and whole != thread_id:
        return by_thread(source, whole, own_key)
    remedy = "look further back with --since; without --thread-id, the runs are listed"
    known: list[str] = []
    if sample := _sample(source):
        known = list(dict.fromkeys(thread for span in sample for thread in threads_of(span, own_key)))
        remedy = f"it has {listed([repr(it) for it in known])}; without --thread-id, the runs are listed"
        if not known:
            remedy = "its spans name no thread: give --trace-id, or name your attribute in the thread_attribute setting"
    raise WrongCall(
        f"no span in {_described(source)} has the thread {thread_id!r}{did_you_mean(thread_id, known)}", remedy
    )


def by_trace(source: SpanSource, spelled: str) -> Forest:
    """In files the start of an id will do, since reports shorten ids."""
    if spans := source.of_traces([hex_id(spelled, TRACE_ID) or spelled]):
        return Forest(spans)
    known = {span.trace_id for span in source.everything()} if source.is_searchable else set()
    if len(found := sorted(it for it in known if it.startswith(spelled.lower()))) == 1:
        return Forest(source.of_traces(found))
    raise WrongCall(
        f"{spelled!r} is the id of {counted(len(found), 'trace')} in {_described(source)}",
        f"give one of: {listed(found or sorted(known))}" if known else "give the whole id, as the server shows it",
    )


def _sample(source: SpanSource) -> list[Span]:
    return list(itertools.islice(source.everything(), _SAMPLE)) if source.is_searchable else []


def _described(source: SpanSource) -> str:
    return source.label + "".join(f" [skipped {line}]" for line in source.skipped.lines())
