"""From the flags to a printed report."""

import argparse
import dataclasses
from collections.abc import Iterable
from typing import Any

from _shared import cli
from _shared.display import Display, output
from _shared.display.old_report import Report
from _shared.display.text import counted, listed
from _shared.errors import Unreadable, WrongCall, did_you_mean
from _shared.settings import Backend
from _shared.spans.conventions import Outcome
from _shared.spans.flags import FLAGS
from _shared.spans.mapping import find_mapper
from _shared.spans.nodes import Nodes
from _shared.spans.records import SPAN_ID, Span, hex_id
from _shared.spans.selection import by_thread, by_trace
from _shared.spans.sources import find_spans
from _shared.spans.tree import Forest

from . import paths, render
from .absences import Declared, find_declared
from .listing import Index, index_runs
from .reports import Run
from .run import describe_run, describe_span

_RUNS = 20
_BAD = (Outcome.ERROR, Outcome.UNFINISHED)


def print_report(backend: Backend, args: argparse.Namespace, script: str) -> int:
    if args.command:
        raise WrongCall("receive takes none of the reading flags", "put `receive` first")
    with output.progress("reading spans"):
        return _Request(backend, args, script).answer()


class _Request:
    def __init__(self, backend: Backend, args: argparse.Namespace, script: str) -> None:
        source = find_spans(backend, args)
        if source is None:
            raise WrongCall(
                f"no traces are named{''.join(f'; {warning}' for warning in backend.warnings)}",
                "give --file or --url, or set `traces`; with no collector, `receive` writes a file",
            )
        self.backend, self.args, self.source, self.script = backend, args, source, script
        self.display = Display(args.show_secrets)
        self.own_key = backend.get("thread_attribute")
        self.mapper = find_mapper(backend)

    def answer(self) -> int:
        """Where spans were lost, a check that found nothing has not passed."""
        code = self._answer()
        if self.args.check and code == 0 and (lost := self.source.skipped.lost()):
            output.print_note(f"check: unknown: {self.display.text(str(lost[0]))}")
            return Unreadable.exit_code
        return code

    def _answer(self) -> int:
        args = self.args
        if args.compare:
            return self._compare()
        thread_id = args.thread_id
        if thread_id is not None or args.trace_id is not None:
            forest = self._forest(thread_id, args.trace_id)
        elif args.span:
            forest = self._forest(None, self._one_span(self.source.everything()).trace_id)
        else:
            index = index_runs(self.source.everything(args.since), self.own_key, self.mapper)
            recent = [run for run in index.runs if not (args.since and run.time and run.time < args.since)]
            if len(recent) != 1 or args.runs:
                return self._list(dataclasses.replace(index, runs=recent))
            thread_id, skipped = recent[0].thread_id, self.source.skipped
            forest = Forest(self.source.of_traces(index.trace_ids.get(thread_id) or [recent[0].trace_id]))
            forest = forest.only_thread(thread_id, self.own_key) if thread_id else forest
            self.source.skipped = skipped  # the first pass parsed every line
        nodes = Nodes(forest, self.mapper)
        if args.span:
            detail = describe_span(nodes, self._one_span(forest.spans))
            self._print({"span": detail}, render.span_lines(detail, self.display))
            return int(args.check and detail.outcome in _BAD)
        return self._show(nodes, thread_id)

    def _forest(self, thread_id: str | None, trace_id: str | None) -> Forest:
        if thread_id is not None:
            return by_thread(self.source, thread_id, self.own_key)
        return by_trace(self.source, trace_id or "")

    def _describe(self, nodes: Nodes, thread_id: str | None, declared: Declared) -> Run:
        lost = [skip.reason for skip in self.source.skipped.lost()]
        return describe_run(nodes, thread_id, declared, lost)

    def _show(self, nodes: Nodes, thread_id: str | None) -> int:
        args = self.args
        declared = find_declared(self.backend, nodes, args.nodes, args.no_graph or args.unmapped)
        run = self._describe(nodes, thread_id, declared)
        shown = [it for it in run.nodes if not args.node or f"/{args.node}/" in f"/{it.node}/"][-(args.limit or 0) :]
        if args.node and not shown and args.node not in declared.nodes:
            names = list(dict.fromkeys(node.node for node in run.nodes))
            raise WrongCall(f"no node {args.node!r} ran{did_you_mean(args.node, names)}", f"these did: {listed(names)}")
        data = {**vars(run), "nodes": shown, "unmapped": len(run.unmapped)}
        if args.unmapped:
            data["unmapped_spans"] = run.unmapped[: args.limit]
        if args.raw_json:
            data["raw_spans"] = nodes.forest.spans
        if args.mermaid:
            lines = data["mermaid"] = paths.mermaid(run, declared, self.display)
            self._print(
                data, lines + [f"  %% {self.display.text(line)}" for line in (*self._head(), *run.doubts)], head=False
            )
        elif args.unmapped:
            self._print(data, render.unmapped_lines(run, args.limit, self.display))
        else:
            command = self._command("thread_id", "trace_id")
            self._print(data, render.run_lines(self._head(), run, shown, self.display, command), head=False)
        return int(args.check and (run.outcome in _BAD or (run.outcome is Outcome.OK and bool(run.never_run))))

    def _list(self, index: Index) -> int:
        args = self.args
        if args.mermaid or args.unmapped or args.node:
            ids = listed([repr(run.thread_id or run.trace_id) for run in index.runs])
            raise WrongCall(f"the input has {len(index.runs):,} runs", f"give --thread-id or --trace-id one of: {ids}")
        if args.check and not index.runs:
            raise Unreadable("no run is that recent, so there is nothing to check", "look further back with --since")
        runs = index.runs[: args.limit or _RUNS]
        data = {"spans": index.spans, "total": len(index.runs), "other_traces": index.other_traces, "runs": runs}
        self._print(data, render.listing_lines(index, runs, self.display, self._command()))
        return int(args.check and any(run.outcome in _BAD for run in index.runs))

    def _compare(self) -> int:
        args = self.args
        names = [name for name in (args.thread_id, args.trace_id, *args.compare) if name is not None]
        if len(names) != 2:
            raise WrongCall("--compare needs two runs", "give --compare A B, or --thread-id A --compare B")
        runs = []
        for name in names:
            try:
                forest, thread_id = self._forest(name, None), name
            except WrongCall as no_thread:
                try:
                    forest, thread_id = self._forest(None, name), None
                except WrongCall:
                    raise no_thread from None
            runs.append(self._describe(Nodes(forest, self.mapper), thread_id, Declared("")))
        stretches = paths.compare(*map(paths.path_of, runs))
        sides = [
            {"thread_id": run.thread_id, "outcome": run.outcome, "path": paths.path_of(run), "doubts": run.doubts}
            for run in runs
        ]
        is_same = all(it.same for it in stretches) if all(run.nodes for run in runs) else None
        lines = render.comparison_lines(runs, stretches, self.display)
        if len(stretches) > 1 and stretches[0].same and runs[1].thread_id:
            fork = runs[1].nodes[len(stretches[0].first) - 1].node
            words = [f"--thread-id={runs[1].thread_id[:200]}", f"--route={fork[:200]}"]
            command = cli.command_line(self.script, args, cli.BACKEND_FLAGS, topic="pipeline", more=words)
            lines.append(f"B's router where they part, and the state that it read (needs the graph): {command}")
        self._print({"same": is_same, "runs": sides, "stretches": stretches}, lines)
        return (3 if is_same is None else int(not is_same)) if args.check else 0

    def _one_span(self, spans: Iterable[Span]) -> Span:
        starts = (self.args.span.lower().removeprefix("0x"), hex_id(self.args.span, SPAN_ID) or self.args.span)
        found: dict[tuple[str, str], Span] = {}
        for span in spans:
            if span.span_id.startswith(starts) and len(found) < 10:
                found[span.trace_id, span.span_id] = span
        if len(found) == 1:
            return found.popitem()[1]
        choices = listed([f"{span_id} in trace {trace_id}" for trace_id, span_id in found])
        raise WrongCall(
            f"{self.args.span!r} starts the id of {counted(len(found), 'span')} in {self.source.label}",
            f"give more of it, or --trace-id: {choices}" if found else "take an id from the run's rows",
        )

    def _command(self, *flags: str) -> str:
        return cli.command_line(self.script, self.args, (*cli.BACKEND_FLAGS, *FLAGS, "since", *flags))

    def _origin(self) -> dict[str, Any]:
        return {"source": self.source.label, "skipped": self.source.skipped.lines(), "warnings": self.backend.warnings}

    def _head(self) -> list[str]:
        return cli.head_of(self._origin(), self.display)

    def _print(self, data: dict[str, Any], lines: list[str], head: bool = True) -> None:
        cli.show(self.args, Report(data, lines, self._origin(), has_head=head))
