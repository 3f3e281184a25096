"""From a question to its report."""

import contextlib
import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from _shared.display.report import Form, Report
from _shared.display.text import counted, listed
from _shared.display.wording import Text
from _shared.errors import Unreadable, WrongCall, did_you_mean
from _shared.events.selection import Selection
from _shared.events.verdicts import Verdicts
from _shared.settings import Backend
from _shared.spans.conventions import Outcome
from _shared.spans.nodes import Nodes, find_mapper
from _shared.spans.records import SPAN_ID, Span, hex_id, moment
from _shared.spans.sources import SpanSource, find_spans
from _shared.spans.spool import Entry, Spool
from _shared.spans.threads import by_name, by_trace
from _shared.spans.traces import Traced
from _shared.spans.tree import Forest

from . import paths, render
from .absences import Declared, find_declared
from .reports import Listing, Node, Run
from .run import describe_entry, describe_run, describe_span

_RUNS = 20
_BAD = (Outcome.ERROR, Outcome.UNFINISHED)


@dataclass(frozen=True)
class Question:
    selection: Selection  # the source, and the thread
    trace_id: str | None
    lists_runs: bool  # even if there is only one
    span_id: str | None
    compared: Sequence[str]
    mermaid: bool
    unmapped: bool
    declared_nodes: Sequence[str]
    no_graph: bool
    node: str | None
    form: Form
    command: str  # that starts this skill on the same input
    pipeline_command: str


def answer(backend: Backend, question: Question) -> Report:
    source = find_spans(backend, question.selection)
    if source is None:
        raise WrongCall(
            f"no traces are named{''.join(f'; {warning}' for warning in backend.warnings)}",
            "give --file or --url, or set `traces`; with no collector, `receive` writes a file",
        )
    report = _Views(backend, source, question).report()
    lost = source.skipped.lost()
    return dataclasses.replace(report, unknown=str(lost[0])) if lost else report


@dataclass
class _Views:
    backend: Backend
    source: SpanSource
    question: Question

    @property
    def _own_key(self) -> Any:
        return self.backend.get("thread_attribute")

    def report(self) -> Report:
        question = self.question
        thread_id = question.selection.thread_id
        if question.compared:
            return self._comparison()
        if thread_id is not None:
            thread_id, forest = by_name(self.source, thread_id, self._own_key)
        elif question.trace_id is not None:
            forest = by_trace(self.source, question.trace_id)
        elif question.span_id:
            forest = by_trace(self.source, self._one_span(self.source.everything(), question.span_id).trace_id)
        else:
            spans = self.source.everything(question.selection.since)
            with contextlib.closing(Spool(self.backend, spans, self.source)) as spool:
                return self._all_runs(spool)
        if question.span_id:
            return self._span(forest, question.span_id)
        return self._run(Traced(forest, find_mapper(self.backend)), thread_id)

    def _all_runs(self, spool: Spool) -> Report:
        question = self.question
        names = [name for name in reversed(spool.entries) if _is_recent(spool.entries[name], question.selection.since)]
        if len(names) == 1 and not question.lists_runs:
            return self._run(spool.traced(names[0]), spool.entries[names[0]].thread_id)
        if question.mermaid or question.unmapped or question.node:
            ids = listed([repr(name) for name in names])
            raise WrongCall(f"the input has {len(names):,} runs", f"give --thread-id or --trace-id one of: {ids}")
        if question.form.check and not names:
            raise Unreadable("no run is that recent, so there is nothing to check", "look further back with --since")
        runs = [
            describe_entry(spool.entries[name], spool.traced(name)) for name in names[: question.form.limit or _RUNS]
        ]
        listing = Listing(spool.spans, len(names), spool.other_traces, runs)
        is_bad = question.form.check and any(spool.traced(name).last.ending.outcome in _BAD for name in names)
        return Report(listing, render.listing_parts(listing, question.command), self._origin(), check_code=int(is_bad))

    def _span(self, forest: Forest, span_id: str) -> Report:
        detail = describe_span(Nodes(forest, find_mapper(self.backend)), self._one_span(forest.spans, span_id))
        check_code = int(detail.outcome in _BAD)
        return Report({"span": detail}, render.span_parts(detail), self._origin(), check_code=check_code)

    def _run(self, traced: Traced, thread_id: str | None) -> Report:
        question = self.question
        form = question.form
        no_graph = question.no_graph or question.unmapped
        declared = find_declared(self.backend, traced.nodes, question.declared_nodes, no_graph)
        run = self._describe(traced, thread_id, declared)
        shown = self._shown_nodes(run, declared)
        data = {**vars(run), "nodes": shown, "unmapped": len(run.unmapped)}
        if form.raw_json:
            data["raw_spans"] = traced.forest.spans
        origin = self._origin()
        check_code = int(run.outcome in _BAD or (run.outcome is Outcome.OK and bool(run.never_run)))
        if question.unmapped:
            data["unmapped_spans"] = run.unmapped[: form.limit]
            return Report(data, render.unmapped_parts(run, form.limit), origin, check_code=check_code)
        if not question.mermaid:
            return Report(data, render.run_parts(run, shown, question.command), origin, check_code=check_code)
        data["mermaid"] = list(paths.mermaid(run, declared))
        comments = [paths.OriginComment(origin), *(Text("  %% {}", doubt) for doubt in run.doubts)]
        is_data = form.json or form.raw_json
        return Report(data, [*data["mermaid"], *comments], origin if is_data else {}, check_code=check_code)

    def _shown_nodes(self, run: Run, declared: Declared) -> Sequence[Node]:
        wanted = self.question.node
        shown = [node for node in run.nodes if not wanted or f"/{wanted}/" in f"/{node.node}/"]
        if wanted and not shown and wanted not in declared.nodes:
            names = list(dict.fromkeys(node.node for node in run.nodes))
            raise WrongCall(f"no node {wanted!r} ran{did_you_mean(wanted, names)}", f"these did: {listed(names)}")
        limit = self.question.form.limit
        return shown[-limit:] if limit else shown

    def _comparison(self) -> Report:
        question = self.question
        given = (question.selection.thread_id, question.trace_id, *question.compared)
        names = [name for name in given if name is not None]
        if len(names) != 2:
            raise WrongCall("--compare needs two runs", "give --compare A B, or --thread-id A --compare B")
        comparison = paths.compare(*map(self._thread_or_trace, names))
        parts = render.comparison_parts(comparison, question.pipeline_command)
        check_code = Unreadable.exit_code if comparison.same is None else int(not comparison.same)
        return Report(comparison, parts, self._origin(), check_code=check_code)

    def _thread_or_trace(self, name: str) -> Run:
        thread_id, forest = by_name(self.source, name, self._own_key)
        return self._describe(Traced(forest, find_mapper(self.backend)), thread_id, Declared(""))

    def _describe(self, traced: Traced, thread_id: str | None, declared: Declared) -> Run:
        has_lost_input = bool(self.source.skipped.lost())
        return describe_run(traced, thread_id, declared, Verdicts(self.backend), has_lost_input=has_lost_input)

    def _one_span(self, spans: Iterable[Span], spelled: str) -> Span:
        starts = (spelled.lower().removeprefix("0x"), hex_id(spelled, SPAN_ID) or spelled)
        found: dict[tuple[str, str], Span] = {}
        for span in spans:
            if span.span_id.startswith(starts) and len(found) < 10:
                found[span.trace_id, span.span_id] = span
        if len(found) == 1:
            return found.popitem()[1]
        choices = listed([f"{span_id} in trace {trace_id}" for trace_id, span_id in found])
        raise WrongCall(
            f"{spelled!r} starts the id of {counted(len(found), 'span')} in {self.source.label}",
            f"give more of it, or --trace-id: {choices}" if found else "take an id from the run's rows",
        )

    def _origin(self) -> dict[str, Any]:
        return {"source": self.source.label, "skipped": self.source.skipped.lines(), "warnings": self.backend.warnings}


def _is_recent(entry: Entry, since: datetime | None) -> bool:
    return since is None or (moment(entry.start) or since) >= since
