"""Spans that came in any order, sorted into threads. They wait on disk; a few fields of each trace are in memory."""

import hashlib
import marshal
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..databases.temporary import Blobs, private_database, within_the_file
from ..errors import DAMAGE, SkillError
from ..events.threads import digest_of
from ..settings import Backend
from . import contents, conventions, doubts, tokens
from .conventions import Kind
from .model_calls import likeness_of
from .nodes import Mapper, find_mapper, node_named_by
from .records import Span, SpanEvent
from .sources import SpanSource
from .traces import Traced
from .tree import Forest, first_start

# A part is a trace, or one thread's share of it.
_SCHEMA = """
    CREATE TABLE spans (part, data_start, data_size, PRIMARY KEY (part, data_start)) WITHOUT ROWID;
    CREATE TABLE model_calls (part, likeness, response, emitter, start, end);
    CREATE INDEX of_part ON model_calls (part);
    CREATE INDEX alike ON model_calls (likeness, start);
    CREATE INDEX of_response ON model_calls (response, start) WHERE response NOT NULL;
"""
_TWINS = """
    SELECT earlier.part, later.part FROM model_calls earlier JOIN model_calls later USING (likeness)
    WHERE later.start BETWEEN earlier.start AND earlier.end
    AND later.emitter != earlier.emitter AND coalesce(later.response = earlier.response, later.end <= earlier.end)
    UNION SELECT total.part, last.part FROM model_calls total JOIN model_calls last USING (response)
    WHERE last.start BETWEEN total.start AND total.end AND last.emitter != total.emitter
"""


@dataclass(slots=True)
class Entry:
    """A thread, or a trace that names none."""

    thread_id: str | None
    parts: list[int]
    start: int = 0  # of its last trace
    spans: int = 0
    end: int = 0
    service: str = ""  # that made its first calls


@dataclass(slots=True)
class Seen:
    """Of a trace, or of one thread's share of it."""

    part: int
    start: int = 0
    spans: int = 0
    end: int = 0
    service: str = ""
    thread_id: str | None = None
    names_several: bool = False
    has_work: bool = False  # a thread, node, model call or tool call


class ModelCall(NamedTuple):
    part: int
    likeness: int
    response: int | None
    emitter: int
    start: float
    end: float


class Spool:
    def __init__(
        self, backend: Backend, spans: Iterable[Span], source: SpanSource, is_apart: Callable[[str], bool] | None = None
    ) -> None:
        """`spans` are of the source. `is_apart` says which threads stay their own inside another's trace."""
        self._is_apart = is_apart
        self._database = private_database()
        self._blobs = Blobs()
        self._database.executescript(_SCHEMA)
        self._own_key = backend.get("thread_attribute")
        self._emitters: set[int] = set()
        self._traces: dict[str, Seen] = {}
        self._mapper = find_mapper(backend)
        self.entries: dict[str, Entry] = {}  # by the thread's id, or else the trace's
        with within_the_file():
            self._gather(spans, source)
            # With no agent in sight, every trace is a run.
            runs = {trace_id: seen for trace_id, seen in self._traces.items() if seen.has_work} or self._traces
            for trace_id, seen in runs.items():
                for share in self._shares(trace_id, seen):
                    self._enter(trace_id, share)
        self.spans = sum(seen.spans for seen in self._traces.values())
        self.other_traces = len(self._traces) - len(runs)
        self._join_twins()
        self.entries = dict(sorted(self.entries.items(), key=lambda pair: pair[1].start))

    def close(self) -> None:
        self._database.close()

    def traced(self, name: str) -> Traced:
        return Traced(self._forest(self.entries[name].parts), self._mapper)

    def packed(self, name: str) -> bytes:
        """A thread's spans, in a form that has each of their texts in UTF-8."""
        return b"".join(self._packed(self.entries[name].parts))

    def token(self, name: str) -> str:
        return digest_of([self._digest(part) for part in self.entries[name].parts])

    def _digest(self, part: int) -> str:
        return digest_of_spans(map(unpacked_span, self._packed([part])), self._mapper)

    def _forest(self, parts: Iterable[int]) -> Forest:
        return Forest(map(unpacked_span, self._packed(parts)))

    def _packed(self, parts: Iterable[int]) -> Iterator[bytes]:
        query = "SELECT data_start, data_size FROM spans WHERE part = ?"
        places = [place for part in parts for place in self._database.execute(query, [part])]
        return (self._blobs.get(*place) for place in places)

    def _gather(self, spans: Iterable[Span], source: SpanSource) -> None:
        for span in spans:
            try:
                self._add(span)
            except DAMAGE as error:
                source.skipped.add_damaged("spans", span.span_id[:64], error)

    def _add(self, span: Span) -> None:
        thread_id = next(iter(conventions.threads_of(span, self._own_key)), None)
        kind = conventions.kind_of(span)
        seen = self._traces.get(span.trace_id) or Seen(_number(span.trace_id))
        self._store(seen.part, span, kind)
        self._traces[span.trace_id] = seen
        seen.spans += 1
        if span.start and (span.start < seen.start or not seen.start):
            seen.start = span.start
        seen.end = max(seen.end, span.end or span.start)
        if not seen.service and (thread_id or kind is not Kind.OTHER):
            seen.service = sys.intern(conventions.service_of(span))
        seen.thread_id = seen.thread_id or thread_id
        seen.names_several |= thread_id not in (None, seen.thread_id)
        seen.has_work = seen.has_work or bool(thread_id) or kind is not Kind.OTHER or self._is_in_a_node(span)
        seen.has_work = seen.has_work or bool(doubts.unread_kind(span)) or doubts.has_unread_events(span)

    def _is_in_a_node(self, span: Span) -> bool:
        return bool(conventions.namespace_of(span) or node_named_by(span, self._mapper))

    def _store(self, part: int, span: Span, kind: Kind) -> None:
        data = packed_span(span)  # first, so that a span which cannot be packed leaves no row
        if kind is Kind.MODEL or "gen_ai.response.id" in span.attributes:
            self._store_call(part, span)
        self._database.execute("INSERT INTO spans VALUES (?, ?, ?)", (part, *self._blobs.add(data)))

    def _store_call(self, part: int, span: Span) -> None:
        response = contents.response_id(span)
        likeness = likeness_of(tokens.usage(span), response)
        if likeness is None:
            return
        emitter = _number(span.scope, span.name)
        times = span.start / 1e9, (span.end or 0) / 1e9
        self._store_calls(
            [ModelCall(part, _number(likeness), _number(response) if response else None, emitter, *times)]
        )

    def _store_calls(self, calls: Iterable[ModelCall]) -> None:
        for call in calls:
            self._emitters.add(call.emitter)
            self._database.execute("INSERT INTO model_calls VALUES (?, ?, ?, ?, ?, ?)", call)

    def _calls_of(self, part: int) -> Iterator[ModelCall]:
        return map(ModelCall._make, self._database.execute("SELECT * FROM model_calls WHERE part = ?", [part]))

    def _shares(self, trace_id: str, seen: Seen) -> list[Seen]:
        if not seen.names_several:
            return [seen]
        shares = []
        threads = self._forest([seen.part]).by_thread(self._own_key, is_apart=self._is_apart)
        self._database.execute("DELETE FROM model_calls WHERE part = ?", [seen.part])
        for thread_id, spans in threads.items():
            part = _number(trace_id, thread_id)
            for span in spans:
                self._store(part, span, conventions.kind_of(span))
            start = first_start(span for span in spans if not span.is_shared)
            shares.append(Seen(part, start, len(spans), seen.end, seen.service, thread_id))
        return shares

    def _enter(self, trace_id: str, seen: Seen) -> None:
        entry = self.entries.setdefault(seen.thread_id or trace_id, Entry(seen.thread_id, []))
        entry.parts.append(seen.part)
        entry.start = max(entry.start, seen.start)
        entry.end = max(entry.end, seen.end)
        entry.spans += seen.spans
        entry.service = entry.service or seen.service

    def _join_twins(self) -> None:
        """A copy of a model call, or a total of several, may be in a trace of its own that names no thread."""
        if len(self._emitters) < 2:
            return
        names = {part: name for name, entry in self.entries.items() for part in entry.parts}
        for earlier, later in self._database.execute(_TWINS):
            pair = names[later], names[earlier]
            copy, original = sorted(pair, key=lambda name: self.entries[name].thread_id is not None)
            if copy != original and self.entries[copy].thread_id is None:
                parts = self.entries.pop(copy).parts
                self.entries[original].parts += parts
                names.update(dict.fromkeys(parts, original))


def digest_of_spans(spans: Iterable[Span], mapper: Mapper | None) -> str:
    """With what the mapper makes of each, since its code may change while they do not."""
    return digest_of([(_plain(span), mapper and _mapped(span, mapper)) for span in spans])


def _mapped(span: Span, mapper: Mapper) -> str | bool | None:
    """False if it fails. Reading the thread says so, if it needs that span's node."""
    try:
        return mapper(span)
    except SkillError:
        return False


def _number(*names: str | None) -> int:
    """Unlike `hash`, the same in every process. The order in which twins are joined goes by it."""
    return int.from_bytes(hashlib.blake2b(ascii(names).encode(), digest_size=7).digest())


def packed_span(span: Span) -> bytes:
    """Attributes hold only what JSON can, and marshal writes that several times faster than pickle writes a class."""
    return marshal.dumps(_plain(span))


def _plain(span: Span) -> tuple[Any, ...]:
    events = [(event.name, event.time, event.attributes) for event in span.events]
    head = span.trace_id, span.span_id, span.parent_id, span.name, span.start, span.end
    rest = span.is_error, span.status_message, span.attributes, (), span.scope, span.dropped, span.is_shared
    return (*head, *rest, span.other_status), events


def unpacked_span(data: bytes) -> Span:
    fields, events = marshal.loads(data)
    span = Span(*fields)
    span.events = tuple(SpanEvent(*event) for event in events)
    return span
