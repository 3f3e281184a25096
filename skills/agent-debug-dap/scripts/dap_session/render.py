"""A view as a report, and that as the reply that a command prints."""

import os
import re
from collections.abc import Iterator, Sequence

from _shared.display import Display, rendering
from _shared.display.report import Field, Form, Part, Report, Rows
from _shared.display.text import counted, cut
from _shared.display.values import Masked
from _shared.display.wording import Joined, Line, Listed, Text, Verbatim
from _shared.times import span

from .breakpoints import Breakpoint
from .messages import Reply, Request
from .views import AdapterState, Change, Frame, Hits, Page, Stack, Variable, View, Watch, WatchedValue

# Only a line with one can hold a secret: `token = next(tokens)` is code, and hides nothing.
_STRING_LITERAL = re.compile(r"""["'][^"']{4,}["']""")
_WIDEST_TABLE = 160  # characters; past that, each value has a line of its own


def reply_for(view: View, request: Request) -> Reply:
    form = Form(show_secrets=request.get("show_secrets", False))
    if request["json"]:
        return {"data": rendering.as_data(report_of(view), Display(form.show_secrets))}
    return {"lines": rendering.as_lines(report_of(view), form)}


def report_of(view: View) -> Report:
    notes = view.notes
    if _is_any_masked(view):
        notes = [*notes, "*** is a masked secret; to see it, add --show-secrets"]
    source = None
    if view.source is not None:
        source = [line if _STRING_LITERAL.search(line[1]) else Masked(line) for line in view.source]
    return Report(vars(view) | {"source": source, "notes": notes}, _parts(view, notes))


def _parts(view: View, notes: Sequence[str]) -> Iterator[Part]:
    if view.adapters is not None:
        yield Field("project", view.project)
        yield from map(_adapter, view.adapters)
        return
    yield _state(view)
    detail = view.detail if view.frames_page or view.state == "exited" else None
    labelled = {"detail": detail, "session": view.session, "using": view.runs_with}
    yield from (Field(label, text) for label, text in labelled.items() if text)
    if view.breakpoints is not None:
        yield from _breakpoints(view, view.breakpoints)
    for watch in view.watches or ():
        yield from _watch(view, watch)
    yield from _place(view)
    yield from _values(view)
    yield from _threads_and_tasks(view)
    if view.output is not None and view.output_page:
        start = view.output_page.start
        earlier = f"; earlier: output --start {max(0, start - 50)}" if start else ""
        yield Field("output", _extent(view.output_page, len(view.output), "line") + earlier)
        yield from (Text("  | {}", line.expandtabs(4)) for line in view.output)
        yield from _more(view.output_page)
    yield from (Field("note", note) for note in notes)
    asked_for = (view.threads, view.tasks, view.breakpoints, view.result)
    if view.state == "running" and not view.frames and all(part is None for part in asked_for):
        yield "next: continue waits for a stop; pause stops it where it is"


def _state(view: View) -> Text:
    reason = f"exit code {view.exit_code}" if view.ended_by_itself and view.exit_code is not None else view.reason
    left = "" if view.ttl_seconds is None else f"; {span(view.ttl_seconds)} left"
    left = "; the session is closed" if view.is_closed and view.state == "stopped" else left
    state = "no session" if view.state == "none" else view.state
    return Text("state: {}{}{}", state, f" ({reason})" if reason else "", left)


def _breakpoints(view: View, breakpoints: Sequence[Breakpoint]) -> Iterator[Part]:
    summary = f"{sum(bool(breakpoint.placed) for breakpoint in breakpoints)} of {len(breakpoints)} placed"
    if view.state == "none":
        summary = f"{len(breakpoints)} saved for the next launch"
    yield Field("breakpoints", summary if breakpoints else None)
    yield Rows([_breakpoint(view, breakpoint) for breakpoint in breakpoints])


def _breakpoint(view: View, breakpoint: Breakpoint) -> Text:
    hits = None
    if breakpoint.placed and breakpoint.stops and (breakpoint.hits or view.state == "exited"):
        hits = f"hit {counted(breakpoint.hits, 'time')}" if breakpoint.hits else "never stopped there"
    return Text("  {}", _described(view, breakpoint, hits))


def _described(view: View, breakpoint: Breakpoint, last_remark: str | None = None) -> Line:
    remarks: list[Line] = []
    number = breakpoint.line if breakpoint.function and breakpoint.line else breakpoint.requested_line
    if breakpoint.file and breakpoint.placed and breakpoint.line != number:
        remarks.append(f"moved to line {breakpoint.line}")
    if breakpoint.placed is False:
        remarks.append(Text("not placed: {:.200}", breakpoint.message or "no code there, or not loaded yet"))
    wishes = {"if": breakpoint.condition, "at hit": breakpoint.hit_count, "logs": breakpoint.log_message}
    remarks += [Text("{} {:.100}", label, str(wish)) for label, wish in wishes.items() if wish]
    remarks += filter(None, [last_remark])
    line = Verbatim(f"{_path(view, breakpoint.file)}:{number}") if breakpoint.file else None
    place = Joined(breakpoint.function, line, separator=" at ")
    return Text("{} ({})", place, Listed(remarks)) if remarks else place


def _watch(view: View, watch: Watch) -> Iterator[Part]:
    hits = "hits unknown" if watch.hits is None else counted(watch.hits, "hit")
    yield Text("watch {}: {}", _described(view, watch.place), hits)
    if watch.hits and watch.columns:
        yield from _table(watch)


def _place(view: View) -> Iterator[Part]:
    current = next((frame for frame in view.frames if frame.id == view.frame), None)
    if current and view.source is not None:
        yield Field("source", _path(view, current.file) if view.source else "not available")
        for number, text in view.source:
            code = Text("{:.160}", text) if _STRING_LITERAL.search(text) else Verbatim(cut(text, 160))
            margin = f"{'>' if number == current.line else ' '}{number:>5}"
            yield Joined(Verbatim(margin), code if text else None, separator="  ")
    page = view.frames_page
    if page and view.are_frames_chosen:
        yield f"frames: {len(view.frames)} of {page.total or 'many'}; all: {'launch, then ' * view.is_closed}stack"
    elif page:
        yield Field("frames", _extent(page, len(view.frames)))
    elif view.scopes is not None:
        yield "frame:"
    else:
        return
    yield from (Text("{} {}", "*" if frame is current else " ", _frame(view, frame)) for frame in view.frames)
    if not view.are_frames_chosen:
        yield from _more(page)


def _values(view: View) -> Iterator[Part]:
    if view.changed is not None:
        changes = [_change(part) for change in view.changed for part in change.parts or [change]]
        yield Field("changed", Listed(changes, 800, "; "))
    if returned := view.returned:
        yield Text("{} returned {}{}", returned.name, _value(returned), _expand(returned.reference))
    if view.members:
        yield "in the group:"
        for member in view.members:
            yield from _stack(view, "", member)
    if view.locals_problem:
        yield Text("locals: unavailable ({})", view.locals_problem)
    if view.locals_page:
        yield from _variables("locals", view.locals, view.locals_page, is_closed=view.is_closed)
    if view.variables_page:
        yield from _variables("variables", view.variables or (), view.variables_page)
    if view.scopes:
        yield Field("scopes", Listed(f"{scope.name}{_expand(scope.reference)}" for scope in view.scopes))
    if view.result:
        yield from _tree([view.result], "")


def _threads_and_tasks(view: View) -> Iterator[Part]:
    if view.threads is not None and view.threads_page:
        yield Field("threads", _extent(view.threads_page, len(view.threads)))
        for thread in view.threads:
            if thread.same_as is None or view.threads_page.start:
                yield from _stack(view, f"thread {thread.id} ", thread)
        yield from _more(view.threads_page)
    if view.tasks is not None and view.tasks_page:
        stacks = f" (stacks: {_extent(view.tasks_page, len(view.tasks))})" if view.tasks else ""
        yield Field("tasks", view.task_count and f"{view.task_count:,}{stacks}")
        for task in view.tasks:
            yield from _stack(view, "task ", task)
        yield from _more(view.tasks_page)


def _stack(view: View, label: str, stack: Stack) -> Iterator[Part]:
    where = Joined(*(_frame(view, frame) for frame in stack.frames), separator=" <- ")
    alike = f" and {stack.count - 1:,} more with this stack" if stack.count > 1 else ""
    yield Text("  {}{:.120}{}: {}", label, stack.name, alike, where if stack.frames else "(no stack while it runs)")
    if stack.source_line:
        yield Text("    > {:.120}", stack.source_line)
    if stack.waits_on:
        yield Text("    waits on: {:.200}", stack.waits_on)
    for frame in stack.locals:
        pairs = [
            Text("{}={}{}", each.name, _value(each), "…" if each.chars_left_out else "") for each in frame.variables
        ]
        others = f"and {frame.left_out} more" if frame.left_out else None
        yield Text("    #{} {}", frame.frame, Joined(*pairs, others, separator=", "))


def _frame(view: View, frame: Frame) -> Text:
    place = ":".join(str(part) for part in (_path(view, frame.file), frame.line, frame.column) if part)
    return Text("#{} {:.100} ({})", frame.id, frame.name, Verbatim(place))


def _path(view: View, path: str | None) -> str:
    if path is None:
        return "no source"
    inside = path.removeprefix(os.path.join(view.project, ""))
    return inside if len(inside) <= 100 else f"…{inside[-100:]}"


def _variables(label: str, variables: Sequence[Variable], page: Page, *, is_closed: bool = False) -> Iterator[Part]:
    yield Field(label, _extent(page, len(variables)))
    yield from _tree(variables, "  ")
    yield from _more(page)
    if any(variable.chars_left_out for variable in variables) and not is_closed:
        yield "  to read a cut value: evaluate --expression NAME --start 0, then as that says"


def _tree(variables: Sequence[Variable], indent: str) -> Iterator[Part]:
    for variable in variables:
        yield _variable(variable, indent)
        yield from _tree(variable.children or (), f"{indent}  ")
        if variable.more_children:
            more = f"variables --reference {variable.reference}" if variable.reference else "evaluate a slice of it"
            yield f"{indent}  … more: {more}"


def _variable(variable: Variable, indent: str) -> Text:
    kind = Text(" ({:.80})", variable.type) if variable.type else ""
    rest = f"… (+{counted(variable.chars_left_out, 'char')} or more)" if variable.chars_left_out else ""
    return Text("{}{}{} = {}{}{}", indent, variable.name, kind, _value(variable), rest, _expand(variable.reference))


def _value(variable: Variable) -> Text:
    """It is one page of the value, and `--start` goes on from its end: however many escapes it has, none is cut."""
    return Text("{:.4000}", variable.value)


def _change(change: Change) -> Text:
    """Of two long values, the part from a little before their first difference."""
    if change.before is None:
        return Text("{} = {:.60} (new)", change.name, change.after)
    same = len(os.path.commonprefix([change.before, change.after]))  # noqa: RUF071 (they are no paths)
    values = (f"…{text[same - 20 :]}" if same > 40 else text for text in (change.after, change.before))
    return Text("{} = {:.60} (was {:.60})", change.name, *values)


def _is_any_masked(view: View) -> bool:
    stacks = [*(view.threads or ()), *(view.tasks or ()), *(view.members or ())]
    pending = [*view.locals, *(view.variables or ()), *filter(None, (view.result, view.returned))]
    pending += [variable for stack in stacks for frame in stack.locals for variable in frame.variables]
    for variable in pending:
        pending += variable.children or ()
    rows = [row for watch in view.watches or () for row in watch.rows]
    watched = [value for row in rows for value in filter(None, (*row.values, row.returned))]
    return any(variable.is_masked for variable in pending) or any(value.is_masked for value in watched)


def _expand(reference: int | None) -> str:
    return f" [expand: reference {reference}]" if reference else ""


def _extent(page: Page, shown: int, noun: str | None = None) -> str:
    total = "many" if page.total is None else f"{page.total:,}"
    if not shown:
        return "none" if page.start == page.total == 0 else f"none here, of {total}"
    if page.start == 0 and shown == page.total:
        return counted(shown, noun) if noun else str(shown)
    return f"{f'{noun}s ' if noun else ''}{page.start + 1:,}-{page.start + shown:,} of {total}"


def _more(page: Page | None) -> Iterator[Part]:
    if page and page.next_command:
        yield Field("  more", page.next_command)


def _adapter(adapter: AdapterState) -> Text:
    marker = f"marker {adapter.marker}" if adapter.marker else f"no marker ({' or '.join(adapter.markers)})"
    binary = f"at {adapter.binary}" if adapter.binary else f"not found; to install: {adapter.install}"
    mark = "✓" if adapter.usable else "✗"
    return Text("{} {} ({}): {}; {} {}", mark, adapter.name, adapter.languages, marker, adapter.tool, binary)


def _table(watch: Watch) -> Iterator[Part]:
    values = [[*row.values, *filter(None, [row.returned])] for row in watch.rows]
    texts = [[_hit_numbers(row), *map(_cell, own)] for row, own in zip(watch.rows, values, strict=True)]
    heading = ["hit", *watch.columns]
    widths = [max(map(len, column)) for column in zip(heading, *texts, strict=True)]
    is_narrow = sum(widths) <= _WIDEST_TABLE
    if is_narrow:
        yield _table_line(heading, widths)
    shown_to = 0
    for row, own in zip(watch.rows, texts, strict=True):
        yield from _gap(shown_to, row.first - 1)
        if is_narrow:
            yield _table_line(own, widths)
        else:
            yield f"  hit {own[0]}"
            yield from (Text("    {:.60} = {:.1000}", *pair) for pair in zip(watch.columns, own[1:], strict=True))
        shown_to = row.last
    yield from _gap(shown_to, watch.hits or 0)
    if sum(row.count for row in watch.rows) != watch.hits:
        changes = zip(watch.columns, watch.changes, strict=True)
        yield Field("  changed", Listed(Text("{:.60} {}", name, counted(count, "time")) for name, count in changes))
        yield "  more: --start N runs it again, and shows the hits after the Nth"
    if any(value.chars_left_out or value.start for own in values for value in own):
        yield "  to read a cut value: --hit-count N shows more of that hit, or watch a slice"


def _table_line(texts: list[str], widths: list[int]) -> Text:
    """Each is masked alone, so that a heading such as `password` does not hide its neighbour."""
    cells = [Text("{:.1000}", text) for text in texts]
    paddings = [" " * (width - len(text) + 2) for text, width in zip(texts[:-1], widths, strict=False)]
    return Text("  {}", Joined(*(piece for pair in zip(cells, [*paddings, ""], strict=True) for piece in pair)))


def _gap(after: int, last: int) -> Iterator[Part]:
    if last > after:
        yield f"  … {counted(last - after, 'hit')}"


def _hit_numbers(row: Hits) -> str:
    return str(row.first) if row.count == 1 else f"{row.first}-{row.last} (x{row.count:,})"


def _cell(value: WatchedValue) -> str:
    rest = f"… (+{value.chars_left_out:,})" if value.chars_left_out else ""
    text = f"{'…' if value.start else ''}{value.value}{rest}"
    return f"<{text}>" if value.is_error else text
