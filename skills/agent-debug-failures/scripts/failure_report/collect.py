"""From the threads to a report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from _shared import times
from _shared.activity.answering import ThreadQuestion
from _shared.activity.sources import Activity
from _shared.analysis.common_values import COMMON_VALUE_TABLES, common_line
from _shared.analysis.facts import Facts, ThreadFacts, ThreadRows
from _shared.analysis.failures import FAILURES, FailureGroup, find_failures, place_of
from _shared.analysis.findings import Finding
from _shared.analysis.outlines import OUTLINES
from _shared.analysis.result_forms import RESULT_FORMS, RareForm, rare_forms
from _shared.analysis.rules import Rules
from _shared.analysis.splits import SPLIT_TABLES, Value, split_values, values_field
from _shared.app_log.files import find_log
from _shared.app_log.raised_at import origin_lines
from _shared.checks.releases import RELEASES, Changes, GitHistory, by_release_parts, changes_part
from _shared.display import output
from _shared.display.report import Field, Form, Part, Report, Rows, Section
from _shared.display.text import counted, sparkline
from _shared.display.wording import Id, Joined, Line, Listed, Text, Verbatim
from _shared.errors import Unreadable
from _shared.events.coverage import Ability
from _shared.events.records import Status
from _shared.events.statuses import A_MOMENT
from _shared.events.threads import Thread

from .groups import Group, LatestErrors, Raised, group_of, names_in, raised_in
from .thresholds import Threshold
from .uncounted import (
    MADE_REPLY_TABLES,
    STATUSES,
    MadeReplies,
    made_replies,
    made_reply_parts,
    rare_form_parts,
    status_parts,
    varying_statuses,
)

_TABLES = (OUTLINES, FAILURES, STATUSES, RESULT_FORMS, *MADE_REPLY_TABLES, *SPLIT_TABLES, *COMMON_VALUE_TABLES)
# One whose end is not known may have failed, so it does not count as one that did not.
_KNOWN_THREADS = "SELECT count(*) FROM outlines WHERE NOT is_end_lost OR thread_id IN (SELECT thread_id FROM failures)"


@dataclass(frozen=True)
class Summary:
    """Field names are the JSON names."""

    thread_count: int
    failure_count: int
    failing_threads: int
    group_count: int
    values: Sequence[Value]
    statuses: Mapping[str, Mapping[str, int]]
    groups: Sequence[Group]
    releases: Sequence[Changes]
    running_threads: int
    rare_form_count: int
    rare_forms: Sequence[RareForm]
    made_replies: Sequence[MadeReplies]


def failure_report(activity: Activity, rules: Rules, form: Form, threshold: Threshold | None, opener: str) -> Report:
    """`opener` is the command that shows a thread."""
    facts = Facts((*_TABLES, RELEASES), rules)
    errors = LatestErrors(find_log(activity.backend, activity.selection))
    with output.progress("reading", activity.coverage.progress):
        if errors.log.files:
            for rows, raised in activity.ask(ThreadQuestion(partial(_with_raised, facts.of_thread))):
                facts.insert(rows)
                if raised:
                    errors.note(raised)
        else:
            facts.read(activity)
    read, first, last = facts.row("SELECT count(*), min(first_time), max(last_time) FROM outlines")
    if threshold and not read:
        source = activity.about()["source"]
        raise Unreadable(f"nothing to check: {source} has no events", "check the source and --since")
    if Ability.RAISED_ERRORS not in activity.coverage.can_tell:
        activity.coverage.remark("this source records no raised errors, only results and replies")

    period = None if first is None else (first, last)
    findings = find_failures(facts)
    values = split_values(facts)
    rare = rare_forms(facts)
    history = GitHistory(activity.backend, facts, form)
    groups = [group_of(facts, finding, values, period, history) for finding in findings[: form.most_rows(10)]]
    summary = Summary(
        thread_count=facts.value(_KNOWN_THREADS),
        failure_count=sum(finding.count for finding in findings),
        failing_threads=facts.value("SELECT count(DISTINCT thread_id) FROM failures"),
        group_count=len(findings),
        values=values,
        statuses=varying_statuses(facts),
        groups=errors.with_frames(groups),
        releases=history.by_release(values, lambda release: names_in(groups, release)),
        running_threads=facts.value("SELECT count(*) FROM outlines WHERE status = ?", Status.RUNNING.value),
        rare_form_count=len(rare),
        rare_forms=rare[: form.most_rows(5)],
        made_replies=made_replies(facts),
    )
    dates = "" if first is None else f", {_timestamp(first)} to {_timestamp(last)}"
    parts: list[Part] = [
        f"threads: {summary.thread_count:,}{dates}",
        Field("failures", _total(summary, has_doubts=bool(activity.coverage.doubts()))),
        values_field(facts),
        *_running(summary.running_threads),
        *status_parts(summary.statuses),
        _groups(summary.groups, findings, rules.by),
        *by_release_parts(summary.releases),
        *made_reply_parts(summary.made_replies),
        *rare_form_parts(summary.rare_forms, summary.rare_form_count),
    ]
    if findings or rare or summary.made_replies:
        parts.append(Text("open an example: {} --thread-id ID", Verbatim(opener)))
    is_crossed = threshold is not None and threshold.is_crossed(
        summary.failure_count, summary.failing_threads, summary.thread_count
    )
    origin = history.with_warnings(errors.log.added_to(activity.about()))
    return Report(summary, parts, origin, check_code=int(is_crossed), unknown=activity.doubt())


def _with_raised(facts_of: ThreadFacts, whole: Thread, part: Thread) -> tuple[ThreadRows, Raised | None]:
    return facts_of(whole, part), raised_in(part)


def _timestamp(seconds: float) -> str:
    return times.timestamp(times.from_epoch(seconds))


def _total(summary: Summary, has_doubts: bool) -> str:
    if summary.failure_count:
        threads = f"{counted(summary.failing_threads, 'thread')} ({summary.failing_threads / summary.thread_count:.1%})"
        return f"{summary.failure_count:,} in {threads}, {counted(summary.group_count, 'group')}"
    if has_doubts:
        return "none in what could be read"
    return "none" if summary.thread_count else "unknown"


def _running(threads: int) -> Iterator[Part]:
    if threads:
        yield Field(f"not counted, running or stopped in the last {times.span(A_MOMENT)}", counted(threads, "thread"))


def _groups(groups: Sequence[Group], findings: Sequence[Finding[FailureGroup]], key: str | None) -> Rows:
    def gap(places: range, way_to_more: str) -> Line:
        titles = (Text("{:,} x {:.100}", finding.count, finding.summary) for finding in findings[places.start :])
        return Text("… {:,} smaller groups; {}: {}", len(places), way_to_more, Listed(titles, 700, "; "))

    sections = [
        Section(Text("{:.300}", finding.summary), list(_group_parts(group, key)))
        for group, finding in zip(groups, findings, strict=False)
    ]
    return Rows(sections, len(findings), gap=gap)


def _group_parts(group: Group, key: str | None) -> Iterator[Part]:
    how_often = f"{counted(group.count, 'time')} in {counted(group.threads, 'thread')}"
    recovered = f"{group.recovered:,} recovered" if group.recovered else None
    when = Text("first {}, last {}  {}", group.first_seen, group.last_seen, sparkline(group.over_time or [0]))
    yield Joined(how_often, recovered, when if group.first_seen else None, separator=", ")
    if len(group.places) > 1:
        yield Field("places", Listed(Text("{:.100} x{:,}", place_of(place), place.count) for place in group.places))
    if group.follows and 2 * group.after_another >= group.count:
        how_many = "only ever" if group.only_follows else f"{group.after_another:,} of them"
        yield Text("{} after an earlier failure in its thread, most often: {:.150}", how_many, group.follows)
    yield from _common_parts(group)
    if key:
        shares = [
            Text(
                "{:.60}: {:,} in {:,} of {}",
                share.value or "not set",
                share.count,
                share.threads,
                counted(share.of_threads or share.threads, "thread"),
            )
            for share in group.by
        ]
        yield Field(Text("by {:.40}", key), Listed(shares, 400, "; "))
    if group.began_with:
        yield changes_part(group.began_with, Text("began with release {:.60}", group.began_with.release))
    yield Field("examples", Listed(map(Id, group.examples), 260))
    if group.example_text != group.message:
        yield Text("  turn {} of the first: {:.200}", group.example_turn, group.example_text)
    if group.raised_at:
        yield from (Text("  {}", line) for line in origin_lines(group.raised_at))
    if group.example_reply:
        yield Text("  then it said: {!r:.160}", group.example_reply)


def _common_parts(group: Group) -> Iterator[Part]:
    by_tool = {group.tool or "": group.common_arguments, **group.common_arguments_of_others}
    of_all = dict(group.common_metadata)
    if all(place.tool == group.tool for place in group.places):
        of_all |= by_tool.pop(group.tool or "")
    if of_all:
        yield Field("all of them, unlike the rest, have", common_line(of_all))
    for tool, common in by_tool.items():
        if common:
            yield Field(Text("all of those of {:.60}, unlike its other calls, have", tool), common_line(common))
