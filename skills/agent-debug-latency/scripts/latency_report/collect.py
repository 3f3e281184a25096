"""From the threads to a report."""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from _shared.activity.sources import Activity
from _shared.analysis import shifts
from _shared.analysis.common_values import common_line
from _shared.analysis.facts import Facts, Table
from _shared.analysis.latency import DURATIONS, KINDS, working_time
from _shared.analysis.measures import LATENCY, by_cause, find_shifts
from _shared.analysis.prompts import SETUP_TABLES, changes_at
from _shared.analysis.rules import Rules
from _shared.analysis.splits import SPLIT_TABLES, split_values, values_field
from _shared.checks.releases import RELEASES, GitHistory, began_with_part, by_release_parts
from _shared.display import output
from _shared.display.report import Field, Form, Part, Report, Rows, Section
from _shared.display.text import counted
from _shared.display.values import Record
from _shared.display.wording import Id, Joined, Line, Listed, Text
from _shared.errors import Unreadable
from _shared.events.coverage import Ability
from _shared.events.records import RESUME, STEP, TOOL, Event, Note
from _shared.events.threads import Thread
from _shared.times import elapsed

from .groups import GROUP_TABLES, Cause, Group, groups_of, names_in

_SLOWEST = 5


class Working(NamedTuple):
    thread_id: str
    seconds: float


def _working(thread: Thread, _rules: Rules) -> list[Working]:
    seconds = working_time(thread)
    return [] if seconds is None else [Working(thread.id, seconds)]


_TABLES = (DURATIONS, *GROUP_TABLES, Table("working", Working, _working), RELEASES, *SETUP_TABLES, *SPLIT_TABLES)


def latency_report(activity: Activity, rules: Rules, form: Form) -> Report:
    facts = Facts(_TABLES, rules)
    coverage = activity.coverage
    is_one_thread = activity.selection.thread_id is not None
    events: list[Event] = []
    with output.progress("reading", coverage.progress):
        if is_one_thread:
            for thread in activity.threads():
                facts.add(thread)
                events += thread.events
        else:
            facts.read(activity)
    if Ability.STEPS in coverage.can_tell and Ability.EVERY_MODEL_CALL not in coverage.can_tell:
        coverage.remark("checkpoints time steps, so a tool's or a model's time is that of its step")

    values = split_values(facts)
    shifted, examined = find_shifts(facts, [LATENCY])
    history = GitHistory(activity.backend, facts, form)
    causes = [
        Cause(cause, history.at_shift(cause), changes_at(facts, cause))
        for cause in sorted(by_cause(shifted), key=lambda cause: -max(series.size for series in cause))
    ]
    groups = list(groups_of(facts, causes, values))
    releases = history.by_release(values, lambda release: names_in(groups, release))
    groups.sort(key=lambda group: (not (group.shift or group.tail_shift), -group.total))
    if form.check and not groups:
        raise Unreadable(f"nothing to check: {activity.about()['source']} has no durations", "try --source traces")
    limit = form.most_rows(8)
    by_kind = {kind: [group for group in groups if group.kind == kind] for kind in KINDS.values()}
    thread_count, working = facts.row("SELECT count(*), total(seconds) FROM working")
    untimed = facts.value("SELECT coalesce(sum(untimed), 0) FROM durations")
    slowest = list(facts.rows(f"SELECT * FROM working ORDER BY seconds DESC, rowid LIMIT {_SLOWEST}"))
    data = {
        "thread_count": thread_count,
        "untimed": untimed,
        "shift_rule": shifts.RULE,
        "values": values,
        "releases": releases,
        "groups": [group for same_kind in by_kind.values() for group in same_kind[:limit]],
        "slowest_threads": [Record(thread_id=thread_id, seconds=round(seconds, 6)) for thread_id, seconds in slowest],
    }

    parts: list[Part] = [
        f"threads with durations: {thread_count or 'none'}; "
        f"not timed (resumed, or the source has no time): {untimed or 'none'}"
    ]
    tables = [_table(kind, same_kind, limit) for kind, same_kind in by_kind.items() if same_kind]
    if is_one_thread and groups:
        parts += [*_thread_parts(events, working), *tables]
    else:
        threads = Listed((Text("{} {}", Id(thread_id), elapsed(seconds)) for thread_id, seconds in slowest), 500)
        parts += [
            *_shift_parts(causes, groups, examined, limit),
            values_field(facts),
            *tables,
            *by_release_parts(releases),
        ]
        parts.append(Field("slowest threads, by the time in which anything ran", threads))
    is_slower = any(series.is_worse and series.is_lasting for series in shifted)
    origin = history.with_warnings(activity.about())
    return Report(data, parts, origin, check_code=int(is_slower), unknown=activity.doubt())


def _shift_parts(causes: Sequence[Cause], groups: Sequence[Group], examined: int, limit: int | None) -> Iterator[Part]:
    lasting = [cause for cause in causes if cause.series[0].is_lasting]
    over = [cause for cause in causes if not cause.series[0].is_lasting]
    nothing = "none" if examined else "unknown, with too few timed calls"
    yield f"lasting shifts: {sum(len(cause.series) for cause in lasting) or nothing} (rule: {shifts.RULE})"
    yield Rows([Section(None, list(_cause_parts(cause, groups))) for cause in lasting[:limit]], len(lasting))
    if over:
        yield f"shifts that are over: {sum(len(cause.series) for cause in over)}"
        yield Rows([Section(None, list(_cause_parts(cause, groups))) for cause in over[:limit]], len(over))


def _cause_parts(cause: Cause, groups: Sequence[Group]) -> Iterator[Part]:
    first = cause.series[0]
    figures = [series.figures for series in cause.series]
    yield Rows([Text("  {} {}: {}", shift.subject(), shift.when(), shift.described()) for shift in figures])
    group = next(group for group in groups if (group.kind, group.name) == (first.kind, first.name))
    if first.is_lasting and (common := group.slow_arguments):
        yield Text("    the slowest, unlike the rest, have: {}", common_line(common))
    yield from (Text("    {}", change.line()) for change in cause.changed)
    if cause.began_with:
        yield began_with_part(cause.began_with)


def _table(kind: str, groups: Sequence[Group], limit: int | None) -> Section:
    rows = [Section(None, list(_group_lines(group))) for group in groups[:limit]]
    return Section(f"by {kind}: count, p50, p95, max, total", [Rows(rows, len(groups))])


def _group_lines(group: Group) -> Iterator[Line]:
    figures = "".join(f"{elapsed(value):>8}" for value in (group.p50, group.p95, group.max, group.total))
    remarks = Joined(
        f"{group.shared:,} shared a step, and have its time" if group.shared else None,
        "includes the steps inside it" if group.holds_steps else None,
        Text("max in {}", Id(group.slowest_thread_id)) if group.max > max(1, 5 * group.p50) else None,
        separator=", ",
    )
    yield Text("{:>7,}{}  {:.80}{}", group.count, figures, group.name, Text(" ({})", remarks) if remarks.pieces else "")
    shares = sorted(group.by, key=lambda share: -share.p50) if len(group.by) > 6 else group.by
    split = [
        Text(
            "{:.40}: {:,}, p50 {}, p95 {}",
            share.value or "not set",
            share.count,
            elapsed(share.p50),
            elapsed(share.p95),
        )
        for share in shares
    ]
    if len(split) > 1:
        yield Text("          {}", Listed(split, 240, "; "))


def _thread_parts(events: Sequence[Event], working: float) -> Iterator[Part]:
    starts = [event.time for event in events if event.time is not None]
    ends = [event.time + (event.seconds or 0) for event in events if event.time is not None]
    resumes = sum(event.kind == RESUME for event in events)
    waits = f", with {counted(resumes, 'wait')} for an answer" if resumes else ""
    whole = f"{elapsed(max(ends) - min(starts))} from first to last, of it " if starts else ""
    yield f"time: {whole}{elapsed(working)} working; the rest is between turns{waits}"
    yield "slowest:"
    inner = [event for event in events if event.seconds and Note.HOLDS_STEPS not in event.notes]
    explained = {(event.path, event.time, event.seconds) for event in inner if event.kind != STEP}
    inner = [event for event in inner if event.kind != STEP or (event.path, event.time, event.seconds) not in explained]
    for event in heapq.nlargest(_SLOWEST, inner, key=lambda event: event.seconds or 0):
        name = event.path if event.kind == STEP else event.name
        arguments = Text("({!r:.120})", event.arguments) if event.kind == TOOL else ""
        took = elapsed(event.seconds) + (
            ", shared with the rest of its step" if Note.SHARED_STEP in event.notes else ""
        )
        yield Text("  {}: {:.80}{}, turn {}, event {}", took, name or event.kind, arguments, event.turn, event.seq)
