"""A report as lines of text or as JSON data."""

import itertools
import operator
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from _shared.display import Display
from _shared.display.masking import mask_text
from _shared.display.text import counted, cut, listed
from _shared.times import span

from .breakpoints import Breakpoint
from .messages import Reply, Request
from .reports import AdapterState, Change, Frame, Page, Report, Task, Thread, Variable

_STRING_LITERAL = re.compile(r"""["'][^"']{4,}["']""")


def reply_for(report: Report, request: Request) -> Reply:
    display = Display(request["show_secrets"])
    if report.source and not display.show_secrets:
        # `token = next(tokens)` is code, and hides nothing.
        masked = [(number, mask_text(text) if _STRING_LITERAL.search(text) else text) for number, text in report.source]
        report = replace(report, source=masked)
    if _is_any_masked(report):
        report = replace(report, notes=[*report.notes, "*** is a masked secret; to see it, add --show-secrets"])
    if request["json"]:
        return {"data": display.data(report) | {"source": report.source}}
    return {"lines": list(_Text(report, display).lines())}


@dataclass(frozen=True)
class _Text:
    report: Report
    display: Display

    def lines(self) -> Iterator[str]:
        report = self.report
        if report.adapters is not None:
            yield f"project: {report.project}"
            yield from map(_adapter, report.adapters)
            return
        yield self._state()
        for label, text in (("detail", report.detail), ("session", report.session), ("using", report.runs_with)):
            if text and (label != "detail" or report.frames_page or report.state == "exited"):
                yield f"{label}: {self.display.text(text)}"
        if report.breakpoints is not None:
            yield from self._breakpoints(report.breakpoints)
        yield from self._place()
        yield from self._values()
        if report.threads is not None:
            yield f"threads: {_extent(report.threads_page, len(report.threads))}"
            for thread in report.threads:
                if thread.same_as is None or (report.threads_page and report.threads_page.start):
                    yield from self._stack(f"thread {thread.id} ", thread)
            yield from _more(report.threads_page)
        if report.tasks is not None:
            stacks = f" (stacks: {_extent(report.tasks_page, len(report.tasks))})" if report.tasks else ""
            yield f"tasks: {f'{report.task_count:,}' if report.task_count else 'none'}{stacks}"
            for task in report.tasks:
                yield from self._stack("task ", task)
            yield from _more(report.tasks_page)
        if report.output is not None and report.output_page:
            earlier = f"; earlier: output --start {max(0, report.output_page.start - 50)}" * bool(
                report.output_page.start
            )
            yield f"output: {_extent(report.output_page, len(report.output), 'line')}{earlier}"
            yield from (f"  | {self.display.text(line.expandtabs(4))}" for line in report.output)
            yield from _more(report.output_page)
        yield from (f"note: {self.display.text(note)}" for note in report.notes)
        shown = (report.threads, report.tasks, report.breakpoints, report.result)
        if report.state == "running" and not report.frames and all(it is None for it in shown):
            yield "next: continue waits for a stop; pause stops it where it is"

    def _state(self) -> str:
        report = self.report
        if report.state == "none":
            return f"state: no session{f' ({report.reason})' if report.reason else ''}"
        facts = [report.reason] if report.reason else []
        if report.exit_code is not None and report.reason == "the program exited":
            facts = [f"exit code {report.exit_code}"]
        left = "" if report.ttl_seconds is None else f"; {span(report.ttl_seconds)} left"
        return f"state: {report.state}{f' ({listed(facts)})' if facts else ''}{left}"

    def _breakpoints(self, breakpoints: Sequence[Breakpoint]) -> Iterator[str]:
        report = self.report
        if not breakpoints:
            yield "breakpoints: none"
            return
        placed = f"{sum(bool(it.placed) for it in breakpoints)} of {len(breakpoints)} placed"
        yield f"breakpoints: {f'{len(breakpoints)} saved for the next launch' if report.state == 'none' else placed}"
        for it in breakpoints[:30]:
            facts = [f"moved to line {it.line}"] if it.file and it.placed and it.line != it.requested_line else []
            if it.placed is False:
                facts.append(f"not placed: {self.display.text(it.message or 'no code there, or not loaded yet', 200)}")
            wishes = (("if", it.condition), ("at hit", it.hit_count), ("logs", it.log_message))
            facts += [f"{label} {cut(str(wish), 100)}" for label, wish in wishes if wish]
            if it.placed and not it.log_message and (it.hits or report.state == "exited"):
                facts.append(f"hit {counted(it.hits, 'time')}" if it.hits else "never stopped there")
            place = " at ".join(filter(None, (it.function, it.file and f"{self._path(it.file)}:{it.requested_line}")))
            yield f"  {place}{f' ({listed(facts)})' if facts else ''}"
        if len(breakpoints) > 30:
            yield f"  … {len(breakpoints) - 30} more; --json has them"

    def _place(self) -> Iterator[str]:
        report = self.report
        current = next((frame for frame in report.frames if frame.id == report.frame), None)
        if current and report.source is not None:
            yield f"source: {self._path(current.file) if report.source else 'not available'}"
            for number, text in report.source:
                yield f"{'>' if number == current.line else ' '}{number:>5}  {cut(text, 160)}".rstrip()
        if report.frames_page or report.scopes is not None:
            is_excerpt = report.frames_page is not None and report.frames_page.next_command == "stack"
            page = report.frames_page
            extent = f"{len(report.frames)} of {page.total or 'many'}; all: stack" if page and is_excerpt else None
            yield f"frames: {extent or _extent(page, len(report.frames))}" if page else "frame:"
            yield from (f"{'* ' if it is current else '  '}{self._frame(it)}" for it in report.frames)
            yield from _more(None if is_excerpt else page)

    def _values(self) -> Iterator[str]:
        report = self.report
        if report.changed is not None:
            changes = [_change(part) for change in report.changed for part in change.parts or [change]]
            yield f"changed: {listed(changes, 800, '; ')}"
        if returned := report.returned:
            yield f"{cut(returned.name)} returned {returned.value}{_expand(returned.reference)}"
        if report.members:
            yield "in the group:"
            for member in report.members:
                yield from self._stack("", member)
        if report.locals_problem:
            yield f"locals: unavailable ({self.display.text(report.locals_problem)})"
        for label, variables, page in (
            ("locals", report.locals, report.locals_page),
            ("variables", report.variables or (), report.variables_page),
        ):
            if page:
                yield f"{label}: {_extent(page, len(variables))}"
                yield from _tree(variables, "  ")
                yield from _more(page)
                if any(variable.chars_left_out for variable in variables):
                    yield "  to read a cut value: evaluate --expression NAME --start 0, then as that says"
        if report.scopes:
            scopes = [f"{scope.name}{_expand(scope.reference)}" for scope in report.scopes]
            yield f"scopes: {listed(scopes)}"
        if report.result:
            yield _variable(report.result)

    def _stack(self, label: str, stack: Task | Thread) -> Iterator[str]:
        where = " <- ".join(map(self._frame, stack.frames)) or "(no stack while it runs)"
        alike = f" and {stack.count - 1:,} more with this stack" if stack.count > 1 else ""
        yield f"  {label}{self.display.text(stack.name, 120)}{alike}: {where}"
        if stack.source_line:
            yield f"    > {self.display.text(stack.source_line, 120)}"
        if stack.waits_on:
            yield f"    waits on: {self.display.text(stack.waits_on, 200)}"
        for frame in stack.locals:
            pairs = [f"{it.name}={it.value}{'…' if it.chars_left_out else ''}" for it in frame.variables]
            yield f"    #{frame.frame} {', '.join(pairs)}{f', and {frame.left_out} more' if frame.left_out else ''}"

    def _frame(self, frame: Frame) -> str:
        place = ":".join(str(part) for part in (self._path(frame.file), frame.line, frame.column) if part)
        return f"#{frame.id} {cut(frame.name, 100)} ({place})"

    def _path(self, path: str | None) -> str:
        if path is None:
            return "no source"
        inside = path.removeprefix(os.path.join(self.report.project, ""))
        return inside if len(inside) <= 100 else f"…{inside[-100:]}"


def _variable(variable: Variable) -> str:
    kind = f" ({cut(variable.type, 80)})" if variable.type else ""
    rest = f"… (+{counted(variable.chars_left_out, 'char')} or more)" if variable.chars_left_out else ""
    return f"{cut(variable.name)}{kind} = {variable.value}{rest}{_expand(variable.reference)}"


def _tree(variables: Sequence[Variable], indent: str) -> Iterator[str]:
    for variable in variables:
        yield indent + _variable(variable)
        yield from _tree(variable.children or (), f"{indent}  ")
        if variable.more_children:
            yield f"{indent}  … more: variables --reference {variable.reference}"


def _change(change: Change) -> str:
    """Of two long values, the part from a little before their first difference."""
    if change.before is None:
        return f"{change.name} = {cut(change.after, 60)} (new)"
    same = len(list(itertools.takewhile(bool, map(operator.eq, change.before, change.after))))
    before, after = (f"…{text[same - 20 :]}" if same > 40 else text for text in (change.before, change.after))
    return f"{change.name} = {cut(after, 60)} (was {cut(before, 60)})"


def _is_any_masked(report: Report) -> bool:
    stacks: list[Task | Thread] = [*(report.threads or ()), *(report.tasks or ()), *(report.members or ())]
    pending = [*report.locals, *(report.variables or ()), *filter(None, (report.result, report.returned))]
    pending += [variable for stack in stacks for frame in stack.locals for variable in frame.variables]
    for variable in pending:
        pending += variable.children or ()
    return any(variable.is_masked for variable in pending)


def _expand(reference: int | None) -> str:
    return f" [expand: reference {reference}]" if reference else ""


def _extent(page: Page | None, shown: int, noun: str | None = None) -> str:
    if page is None or (page.start == 0 and shown == page.total):
        return "none" if not shown else counted(shown, noun) if noun else str(shown)
    total = "many" if page.total is None else f"{page.total:,}"
    return (
        f"{f'{noun}s ' if noun else ''}{page.start + 1:,}-{page.start + shown:,} of {total}"
        if shown
        else f"none here, of {total}"
    )


def _more(page: Page | None) -> Iterator[str]:
    if page and page.next_command:
        yield f"  more: {page.next_command}"


def _adapter(it: AdapterState) -> str:
    marker = f"marker {it.marker}" if it.marker else f"no marker ({' or '.join(it.markers)})"
    binary = f"{it.tool} at {it.binary}" if it.binary else f"{it.tool} not found; to install: {it.install}"
    return f"{'✓' if it.usable else '✗'} {it.name} ({it.languages}): {marker}; {binary}"
