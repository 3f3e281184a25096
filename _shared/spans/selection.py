"""One thread's or one trace's spans. When there are none, the error says what the source does hold."""

import contextlib
from collections.abc import Iterable

from ..display.text import counted, listed
from ..errors import WrongCall, did_you_mean
from .conventions import threads_of
from .records import TRACE_ID, Span, hex_id
from .sources import SpanSource
from .tree import Forest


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
    raise WrongCall(cause, remedy)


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
