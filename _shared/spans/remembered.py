"""A spool of trace files that parses only the traces which have changed or are asked for."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..databases.temporary import within_the_file
from ..errors import DAMAGE
from ..events.coverage import Coverage
from ..events.pieces import Add, Lines, NotInPieces, Parsed, Pieces, forget, quotes_nothing
from ..events.threads import Memory
from ..files.inputs import InputFile, Skipped
from ..settings import Backend
from .files import TraceFiles, form_of
from .records import Span
from .sources import SpanSource
from .spool import ModelCall, Seen, Spool, packed_span, unpacked_span

IsApart = Callable[[str], bool]


class _Trace(NamedTuple):
    """All that sorting it into a thread takes."""

    seen: Seen
    shares: list[Seen]
    apart: dict[str, bool]  # the answers by which it was shared out
    model_calls: list[ModelCall]
    digests: dict[int, str]  # by part


def spool_of(
    backend: Backend,
    spans: Iterable[Span],
    source: SpanSource,
    memory: Memory | None,
    name: str,
    is_apart: IsApart | None = None,
) -> Spool:
    """`spans` are all of the source's. The code of a `span_mapper` may change unseen, so it is asked each time."""
    if memory is not None:
        if isinstance(source, TraceFiles) and "span_mapper" not in backend.settings:
            try:
                return _RememberedSpool(backend, source, memory, name, is_apart)
            except NotInPieces:
                pass
        forget(memory, name)
    return Spool(backend, spans, source, is_apart)


class _RememberedSpool(Spool):
    def __init__(self, backend: Backend, source: TraceFiles, memory: Memory, name: str, is_apart: IsApart | None):
        self._source = source
        limits = {file.limit for file in source.files}
        settings = backend.get("thread_attribute"), backend.get("span_nodes"), limits
        self._pieces = Pieces(memory, name, settings, self._parse)
        self._is_stored = is_apart or (lambda name: False)
        self._asked: dict[str, bool] = {}
        self._summaries: dict[str, _Trace] = {}
        self._trace_of: dict[int, str] = {}  # by part
        self._loaded: set[str] = set()
        notes = [parsed.notes for file in source.files for parsed in self._read(file)]
        if not self._pieces.by_key:  # the usual reading says why
            raise NotInPieces
        super().__init__(backend, (), source, self._ask)
        self._pieces.save()
        for forms, doubts in notes:
            source.forms |= forms
            source.skipped.add_doubts(doubts)

    def _read(self, file: InputFile) -> list[Parsed]:
        with file.open(Skipped()) as stream:
            form = form_of(stream)
        if form == "CSV":  # its dates are read by what other files have shown
            raise NotInPieces
        return self._pieces.read(file, has_lines=form == "JSON")

    def _parse(self, file: InputFile, lines: Lines | None, state: None, add: Add) -> Parsed:
        reader = TraceFiles([file], "", self._source.dates)
        for span in reader.read() if lines is None else reader.read_json(file, lines, lines.before, lines.is_full):
            try:
                add(span.trace_id, packed_span(span))
            except DAMAGE:
                raise NotInPieces from None
        notes = reader.forms, tuple(reader.skipped.found.values())
        return Parsed(notes, quotes_nothing(Coverage(skipped=reader.skipped)))

    def _gather(self, spans: Iterable[Span], source: SpanSource) -> None:
        for trace_id, made_from in self._pieces.by_key.items():
            trace = self._pieces.summaries.get(trace_id, made_from)
            if trace and all(self._is_stored(name) == answer for name, answer in trace.apart.items()):
                self._traces[trace_id] = trace.seen
                self._store_calls(trace.model_calls)
            else:
                trace = self._load(trace_id)
            self._pieces.summaries.keep(trace_id, made_from, trace)
            self._summaries[trace_id] = trace
            self._trace_of.update(dict.fromkeys(trace.digests, trace_id))

    def _load(self, trace_id: str) -> _Trace:
        packed = list(self._pieces.items(trace_id))
        self._loaded.add(trace_id)
        self._traces.pop(trace_id, None)
        self._asked = {}
        for data in packed:
            try:
                self._add(unpacked_span(data))
            except DAMAGE:
                raise NotInPieces from None
        seen = self._traces[trace_id]
        shares = super()._shares(trace_id, seen)
        calls = [call for share in shares for call in self._calls_of(share.part)]
        digests = {share.part: Spool._digest(self, share.part) for share in shares}
        return _Trace(seen, shares, self._asked, calls, digests)

    def _ask(self, name: str) -> bool:
        self._asked[name] = self._is_stored(name)
        return self._asked[name]

    def _shares(self, trace_id: str, seen: Seen) -> list[Seen]:
        return self._summaries[trace_id].shares

    def _digest(self, part: int) -> str:
        return self._summaries[self._trace_of[part]].digests[part]

    def _packed(self, parts: Iterable[int]) -> Iterator[bytes]:
        parts = list(parts)
        with within_the_file():
            for trace_id in filter(None, map(self._trace_of.get, parts)):
                if trace_id not in self._loaded:
                    self._load(trace_id)
        return super()._packed(parts)
