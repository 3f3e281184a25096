"""What was found, and beside it what was not tested."""

import itertools
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from _shared.display.report import Field, Form, Part, Report, Rows, Section, origin_with
from _shared.display.text import counted
from _shared.display.values import Masked, Record
from _shared.display.wording import Id, Joined, Line, Listed, Text, Verbatim

from .changes import Edit, edits_of
from .collect import Found
from .comparing import ERROR, ROUTE, What
from .groups import Example, Gap, Group
from .outcomes import Reason
from .unreached import UnreachedLine

FIXED = "fixed"  # --accept's word for the errors that are gone
CommandOf = Callable[[Example, str], str]  # given the skill
_EDITS = 4  # of an example in the text
_OTHER_VARIANTS = 3
_VARIANTS_IN_JSON = 10
_REMEDIES = {
    **dict.fromkeys((Reason.NO_RESULT, Reason.TOOL_FAILED), "--run-tool runs one"),
    Reason.RAISES_IN_BOTH: "see --config, --context and --mock",
    Reason.NO_STORE: "--graph can name one that is compiled with it",
}


def report(found: Found, accepted: Collection[tuple[str, str]], command_of: CommandOf, form: Form) -> Report:
    totals = found.totals
    groups = totals.groups()
    gaps = totals.gaps()
    unaccepted = [group for group in groups if _names_of(group).isdisjoint(accepted)]
    unused = sorted(set(accepted).difference(*map(_names_of, groups)))
    notes = [f"--accept {node}:{kind} matches no difference" for node, kind in unused]
    notes += [f"--run-tool {name}: no replayed step calls it" for name in found.unused_tools]
    if not found.has_changes:
        notes.insert(
            0, f"the working tree is the same as {found.old.label}; --against names the version before a change"
        )
    most = form.most_rows(30, None)
    parts: list[Part] = [
        Field("compared", Text("{} with the working tree", found.old.label)),
        Field("threads", _threads(found)),
        _verdict(found, groups, unaccepted),
        Rows([_group(group, group in unaccepted, command_of) for group in groups[:most]], len(groups), "more groups"),
        Section("not tested", list(_not_tested(found, gaps, most))),
    ]
    data = {
        "against": found.old.commit,
        "threads": len(totals.threads),
        "sample": _sample(found),
        "steps": totals.replayed,
        "steps_whole": totals.whole,
        "steps_recorded": totals.recorded,
        "differences": [_group_data(group, group in unaccepted, command_of) for group in groups],
        "unstable": [
            {"node": node, "where": where, "steps": steps} for (node, where), steps in totals.unstable.items()
        ],
        "not_replayed": [_gap_data(gap) for gap in gaps],
        "changed_lines": found.untested.changed,
        "unreached": found.untested.lines,
        "unread_files": found.untested.unread_files,
        "also_untested": found.lacks,
    }
    unknown = found.choice.doubt if totals.has_evidence else "no node's step could be replayed"
    origin = origin_with(found.choice.origin, warnings=found.old.warnings, notes=notes)
    return Report(data, parts, origin, check_code=int(bool(unaccepted)), unknown=unknown)


def example_parts(example: Example, command: str) -> Iterator[Part]:
    if example.difference.what.kind in (ERROR, ROUTE):
        before, after = _before_and_after(example)
        yield Field("before", before)
        yield Field("after", after)
    else:
        edits = _edits(example)
        rows = [_diff(edit) for edit in edits[:_EDITS]]
        yield Rows(rows, len(edits), gap=lambda left, _: f"… {counted(len(left), 'more change')}; --json has them")
    yield from _cautions(example)
    yield Field("example", Verbatim(command))


def _diff(edit: Edit) -> Section:
    return Section(None, [Text("- {:.80}: {}", edit.place, edit.before), Text("+ {:.80}: {}", edit.place, edit.after)])


def example_data(example: Example, command: str) -> dict[str, Any]:
    edits = [] if example.difference.what.kind in (ERROR, ROUTE) else _edits(example)
    before, after = _before_and_after(example)
    return {
        "what": example.difference.what.words,
        "kind": example.difference.what.kind,
        "node": example.step.node,
        "before": before,
        "after": after,
        "changes": [{"where": edit.place, "before": edit.before, "after": edit.after} for edit in edits],
        "cautions": list(_cautions(example)),
        "thread_id": example.step.checkpoint.thread_id,
        "checkpoint_id": example.step.checkpoint.id,
        "command": command,
    }


def _cautions(example: Example) -> Iterator[Line]:
    if example.difference.what is What.ASKS:
        yield "the model's answer to the new request is unknown"
    if example.is_after_changed_request:
        yield "its request has changed too, and this is on the recorded reply"
    if example.is_on_recorded_write:
        yield "the node cannot be replayed to its end, so its edges ran on what it wrote at the time"
    if example.done_without:
        yield f"it may go otherwise in production: {example.done_without.reason}"
    if example.lost_classes:
        yield Text(
            "its stored state holds {}, which this version lacks, so that came as plain data",
            Listed(example.lost_classes),
        )


def _names_of(group: Group) -> set[tuple[str, str]]:
    """By which --accept knows it."""
    kinds = [group.what.kind, FIXED] if group.what is What.NO_LONGER_RAISES else [group.what.kind]
    return {(group.node, kind) for kind in kinds}


def _threads(found: Found) -> Line:
    choice = found.choice
    if choice.shapes is None:
        return Text("all {:,}", choice.among)
    return Text(
        "a sample of {:,} of {:,}, with all {} of turn; it is the same for the same data, and --all takes every one",
        len(choice.threads),
        choice.among,
        counted(choice.shapes, "shape"),
    )


def _sample(found: Found) -> dict[str, int] | None:
    choice = found.choice
    if choice.shapes is None:
        return None
    return {"threads": len(choice.threads), "of": choice.among, "shapes": choice.shapes}


def _verdict(found: Found, groups: Sequence[Group], unaccepted: Sequence[Group]) -> Line:
    totals = found.totals
    if not totals.has_evidence:
        return Text(
            "differences: unknown, since no node's step could be replayed ({:,} steps are recorded)", totals.recorded
        )
    threads = {thread_id for group in groups for thread_id in group.threads}
    result = (
        f"{counted(len(groups), 'difference')} in {counted(len(threads), 'thread')}" if groups else "no differences"
    )
    if accepted := len(groups) - len(unaccepted):
        result += f" ({accepted:,} accepted)"
    return Text(
        "{}; of {}, {:,} replayed whole, {:,} in part, {:,} not at all; {:,} of {} not reached",
        result,
        counted(totals.recorded, "step"),
        totals.whole,
        totals.replayed - totals.whole,
        totals.recorded - totals.replayed,
        len(found.untested.lines),
        counted(found.untested.changed, "changed line"),
    )


def _group(group: Group, is_open: bool, command_of: CommandOf) -> Section:
    (example, count), *others = group.commonest()
    size = f"{counted(group.steps, 'step')} in {counted(len(group.threads), 'thread')}"
    title = Text("{:.120} {}: {}{}", group.node, group.what.words, size, "" if is_open else " (accepted)")
    parts = list(example_parts(example, command_of(example, "pipeline")))
    if group.what is What.ASKS:
        parts.append(Field("its whole request", Verbatim(command_of(example, "thread-context"))))
    if count < group.steps:
        also = Text(
            "{:,} of its steps differ so, and the others in {}", count, counted(len(group.variants) - 1, "other way")
        )
        named = others[:_OTHER_VARIANTS] if group.what.kind in (ERROR, ROUTE) else []
        listing = Listed((_briefly(*other) for other in named), separator="; ") if named else None
        parts.append(Joined(also, listing, separator=": "))
    parts.append(Field("threads", Listed(map(Id, sorted(group.threads)), 160)))
    return Section(title, parts)


def _briefly(example: Example, count: int) -> Line:
    (change,) = example.difference.changes
    return Text("{:.80} -> {:.80} ({:,})", change.before, change.after, count)


def _group_data(group: Group, is_open: bool, command_of: CommandOf) -> Record:
    commonest = group.commonest()
    example, _ = commonest[0]
    variants = [
        Record(example_data(each, command_of(each, "pipeline")), steps=count)
        for each, count in commonest[:_VARIANTS_IN_JSON]
    ]
    return Record(
        example_data(example, command_of(example, "pipeline")),
        steps=group.steps,
        threads=Masked(sorted(group.threads)),
        accepted=not is_open,
        variants=variants if len(group.variants) > 1 else [],
    )


def _edits(example: Example) -> list[Edit]:
    return [edit for change in example.difference.changes for edit in edits_of(change)]


def _before_and_after(example: Example) -> tuple[Line, Line]:
    what = example.difference.what
    if what.kind not in (ERROR, ROUTE):
        edits = _edits(example)
        before = Listed((Text("{:.80}: {}", edit.place, edit.before) for edit in edits), 1000, "; ")
        after = Listed((Text("{:.80}: {}", edit.place, edit.after) for edit in edits), 1000, "; ")
        return before, after
    (change,) = example.difference.changes
    if what is What.NO_LONGER_RAISES:
        return Joined(change.before, example.place, separator=" "), change.after
    return change.before, Joined(change.after, example.place if what.kind == ERROR else None, separator=" ")


def _not_tested(found: Found, gaps: Sequence[Gap], most: int | None) -> Iterator[Part]:
    untested = found.untested
    places = [list(lines) for _, lines in itertools.groupby(untested.lines, operator.attrgetter("file", "function"))]
    yield Field("changed lines that no replayed step reached", len(untested.lines))
    yield Rows([_lines(lines) for lines in places[:most]], len(places), "more places")
    if untested.unread_files:
        yield Field("changed files that no step read", Listed(untested.unread_files))
    yield Field("steps that were not replayed whole", sum(gap.steps for gap in gaps))
    yield Rows([_gap(gap) for gap in gaps[:most]], len(gaps), "more reasons")
    yield Rows(found.lacks)
    if unstable := found.totals.unstable.most_common():
        named = (Text("{:.80} {:.80} ({})", node, where, counted(steps, "step")) for (node, where), steps in unstable)
        yield Field("unstable, and left out", Listed(named, 600, "; "))


def _lines(lines: Sequence[UnreachedLine]) -> Line:
    first = lines[0]
    spelled = Listed(_ranges({line.line for line in lines}), 100, ",")
    function = Text(" in {:.80}", first.function) if first.function else None
    removed = " (removed)" if all(line.is_removed for line in lines) else None
    is_data = None if first.file.endswith(".py") else " (the file was read, and no difference shows these words)"
    return Joined(Text("  {:.200}:{}", first.file, spelled), function, removed, is_data)


def _ranges(numbers: set[int]) -> Iterator[str]:
    starts = sorted(number for number in numbers if number - 1 not in numbers)
    ends = sorted(number for number in numbers if number + 1 not in numbers)
    return (str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True))


def _gap(gap: Gap) -> Line:
    compared = " and ".join(sorted(gap.compared))
    return Joined(
        Text("  {}{}: {}", counted(gap.steps, "step"), Text(" of {:.120}", gap.node) if gap.node else "", gap.reason),
        Text(" ({:.200})", gap.detail) if gap.detail else None,
        Text(", only in {}", gap.only_in) if gap.only_in else None,
        f"; its {compared} compared" if compared else None,
        f"; {_REMEDIES[gap.reason]}" if gap.reason in _REMEDIES else None,
    )


def _gap_data(gap: Gap) -> Record:
    return Record(
        reason=str(gap.reason),
        detail=gap.detail or None,
        node=gap.node or None,
        only_in=gap.only_in,
        steps=gap.steps,
        compared=sorted(gap.compared),
        threads=Masked(sorted(gap.threads)),
    )
