"""Spans as a forest, whatever is wrong with their links. Nothing here recurses: a chain may be very deep."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from .conventions import Ending, Outcome, ending_of, kind_of, threads_of
from .records import Span

T = TypeVar("T")


class Forest:
    def __init__(self, spans: Iterable[Span]) -> None:
        by_id: dict[tuple[str, str | None], Span] = {}
        self.duplicates = 0
        for span in spans:
            known = by_id.get((span.trace_id, span.span_id))
            self.duplicates += known is not None
            # Some exporters send a span when it starts, and again when it ends.
            if known is None or (span.end or 0, len(span.attributes)) > (known.end or 0, len(known.attributes)):
                by_id[span.trace_id, span.span_id] = span
        ordered = sorted(by_id.values(), key=lambda span: (span.start, span.span_id))
        self.parent = {span: by_id.get((span.trace_id, span.parent_id)) for span in ordered}
        self.orphans = {span for span in ordered if span.parent_id and self.parent[span] is None}
        self.cycles = self._break_cycles()
        self.children: dict[Span | None, list[Span]] = {}
        for span, parent in self.parent.items():
            self.children.setdefault(parent, []).append(span)
        self.spans: list[Span] = []  # each after its parent, and siblings by their start
        pending = self.tops[::-1]
        while pending:
            self.spans.append(pending.pop())
            pending += reversed(self.children.get(self.spans[-1], ()))
        self.kinds = {span: kind_of(span) for span in self.spans}
        self.endings = {span: ending_of(span) for span in self.spans}
        self._origin: dict[Span, Span] = {}
        for span in reversed(self.spans):
            self._origin[span] = self._find_origin(span)

    @property
    def tops(self) -> list[Span]:
        return self.children.get(None, [])

    def inherited(self, own: Callable[[Span], T | None]) -> dict[Span, T | None]:
        """For each span its own value, or else that of its nearest ancestor with one."""
        found: dict[Span, T | None] = {}
        for span in self.spans:
            value = own(span)
            parent = self.parent[span]
            found[span] = found[parent] if value is None and parent else value
        return found

    def deepest(self, span: Span) -> tuple[Span, Ending]:
        """Where the error that ended `span` began, and that span's ending."""
        origin = self._origin[span]
        return origin, self.endings[origin]

    def only_thread(self, thread_id: str, own_key: str | None) -> "Forest":
        """Without other threads' runs in the same traces, as when one tick or request serves several."""
        kept = self.by_thread(own_key, thread_id).get(thread_id, [])
        if len(kept) == len(self.spans):
            return self
        forest = Forest(kept)
        forest.duplicates = self.duplicates
        forest.orphans &= self.orphans
        return forest

    def by_thread(
        self, own_key: str | None, wanted: str | None = None, is_apart: Callable[[str], bool] | None = None
    ) -> dict[str | None, list[Span]]:
        """The outermost id names the thread, unless an inner one is `wanted` or apart: an inner agent may have its own.

        Each thread gets the spans above its own. Other spans that name none go to the first thread of their trace.
        """
        names: dict[Span | None, str | None] = {None: None}
        first_in_trace: dict[str, str] = {}
        for span in self.spans:
            own = threads_of(span, own_key)
            names[span] = wanted if wanted in own else names[self.parent[span]] or next(iter(own), None)
            if own and is_apart and is_apart(own[0]):
                names[span] = own[0]
            if name := names[span]:
                first_in_trace.setdefault(span.trace_id, name)
        threads: dict[str | None, dict[Span, None]] = {}
        for span in self.spans:
            members = threads.setdefault(names[span] or first_in_trace.get(span.trace_id, wanted), {})
            members[span] = None
            above = self.parent[span]
            while above and above not in members and names[above] is None:
                members[above] = None
                above.is_shared = True
                above = self.parent[above]
        return {name: list(members) for name, members in threads.items()}

    def _find_origin(self, span: Span) -> Span:
        """A child's error counts if it is the same one, or the parent names none: another may have been caught."""
        ending = self.endings[span]
        if ending.outcome is Outcome.ERROR:
            for child in sorted(self.children.get(span, ()), key=lambda child: -(child.end or 0)):
                below = self.endings[self._origin[child]]
                if below.outcome is Outcome.ERROR and below.cause and _is_same_error(ending.cause, below.cause):
                    return self._origin[child]
        return span

    def _break_cycles(self) -> int:
        walked: dict[Span, Span] = {}
        cycles = 0
        for start in self.parent:
            span: Span | None = start
            while span is not None and span not in walked:
                walked[span] = start
                span = self.parent[span]
            if span is not None and walked[span] is start:  # this walk has met itself
                self.parent[span] = None
                cycles += 1
        return cycles


def first_start(spans: Iterable[Span]) -> int:
    return min((span.start for span in spans if span.start), default=0)


def _is_same_error(outer: str | None, inner: str) -> bool:
    """The outer span may have only the message, without its type."""
    return not outer or outer in (inner, inner.partition(": ")[2])
