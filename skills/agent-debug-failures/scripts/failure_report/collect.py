"""From the flags to a report."""

import argparse
from collections.abc import Iterator, Mapping, Sequence

from _shared import cli, times
from _shared.activity.flags import SOURCE_FLAGS, selection_of
from _shared.activity.sources import Activity
from _shared.analysis.failures import Failures, title_of
from _shared.analysis.old_splits import Splits, values_line
from _shared.analysis.traits import in_words
from _shared.display import Display, output
from _shared.display.old_report import Report
from _shared.display.text import counted, listed, sparkline
from _shared.errors import Unreadable
from _shared.events.coverage import Ability
from _shared.settings import Backend

from .calls import Calls
from .groups import Group, group_of


def failures(backend: Backend, args: argparse.Namespace, script: str) -> Report:
    activity = Activity(backend, selection_of(args, with_metadata=True))
    splits = Splits(args.by, show_secrets=args.show_secrets)
    display = Display(args.show_secrets)
    found, calls = Failures(splits), Calls()
    with output.progress("reading", activity.coverage.progress):
        found.read(calls.watch(activity.events()))
    if args.check and not found.last_turns:
        raise Unreadable(
            f"nothing to check: {activity.about()['source']} has no events", "check the source and --since"
        )
    if Ability.RAISED_ERRORS not in activity.coverage.can_tell:
        activity.coverage.remark("this source records no raised errors, only results and replies")
    by_key, values = found.groups(), splits.values()
    span = (found.first, found.last) if found.first and found.last else None
    limit = args.limit or (None if args.raw_json else 100 if args.json else 10)
    groups = [group_of(key, group, span, splits, calls) for key, group in list(by_key.items())[:limit]]
    count = sum(map(len, by_key.values()))
    failing_ids = {failure.thread_id for group in by_key.values() for failure in group}
    failing = len(failing_ids)
    # One whose end is not known may have failed, so it does not count as one that did not.
    threads = len(found.last_turns) - len(found.unread_ends - failing_ids)
    data = {"thread_count": threads, "failure_count": count, "failing_threads": failing, "group_count": len(by_key)}

    period = f", {' to '.join(times.timestamp(times.from_epoch(end)) for end in span)}" if span else ""
    nothing = "none in what could be read" if activity.coverage.doubts() else "none" if threads else "unknown"
    summary = (
        f"{count:,} in {counted(failing, 'thread')} ({failing / max(1, threads):.1%}), {counted(len(by_key), 'group')}"
    )
    lines = [
        f"threads: {threads:,}{period}",
        f"failures: {summary if count else nothing}",
        *values_line(splits, display),
        *_status_lines(calls.statuses(), display),
    ]
    tail = [f"open an example: {cli.command_line(script, args, SOURCE_FLAGS, topic='transcript')} --thread-id ID"]
    head, shown = cli.head_of(activity.about(), display), 0
    for group in groups:
        block = list(_group_lines(group, args.by, display))
        if shown and not output.fits([*head, *lines, *block, *tail, " " * 900]):
            break
        lines += block
        shown += 1
    if rest := [
        f"{len(group):,} x {display.text(title_of(key), 100)}"
        for key, group in list(by_key.items())[shown : shown + 50]
    ]:
        lines.append(
            f"… {len(by_key) - shown:,} smaller groups; --limit and --json have them: {listed(rest, 700, '; ')}"
        )
    lines += tail if groups else []
    is_crossed = bool(args.check) and (
        failing > float(args.check[:-1]) / 100 * threads if args.check.endswith("%") else count > int(args.check)
    )
    return activity.report(
        {**data, "values": values, "statuses": calls.statuses(), "groups": groups},
        lines,
        "--json has them all",
        is_crossed=is_crossed,
    )


def _status_lines(statuses: Mapping[str, Mapping[str, int]], display: Display) -> Iterator[str]:
    tools = []
    for tool, counts in statuses.items():
        words = [f"{display.text(word)} x{count:,}" for word, count in counts.items()]
        tools.append(f"{display.text(tool, 60)}: {listed(words, 120)}")
    if tools:
        yield f"not counted, results whose `status` varies: {listed(tools, 400, '; ')}"


def _group_lines(group: Group, key: str | None, display: Display) -> Iterator[str]:
    yield f"--- {display.text(title_of((group.kind, group.path, group.tool, group.message)), 300)} ---"
    facts = [f"{counted(group.count, 'time')} in {counted(group.threads, 'thread')}"]
    if group.recovered:
        facts.append(f"{group.recovered:,} recovered")
    if group.first_seen:
        facts.append(f"first {times.timestamp(group.first_seen)}, last {times.timestamp(group.last_seen)}")
    yield f"{', '.join(facts)}{f'  {sparkline(group.over_time)}' if group.first_seen else ''}"
    if group.follows and 2 * group.after_another >= group.count:
        how_many = "only ever" if group.only_follows else f"{group.after_another:,} of them"
        yield f"{how_many} after an earlier failure in its thread, most often: {display.text(group.follows, 150)}"
    if common := {**group.common_metadata, **group.common_arguments}:
        yield f"all of them, unlike the rest, have: {in_words(common, display)}"
    if key:
        yield f"by {display.text(key, 40)}: {listed(_shares(group, display), 400, '; ')}"
    yield f"examples: {listed([repr(thread[:80]) for thread in group.examples], 260)}"
    if group.example_text != group.message:
        yield f"  turn {group.example_turn} of the first: {display.text(group.example_text, 200)}"
    if group.example_reply:
        yield f"  then it said: {display.preview(group.example_reply, 160)}"


def _shares(group: Group, display: Display) -> Sequence[str]:
    return [
        f"{display.text(share.value or 'not set', 60)}: "
        f"{share.count:,} in {share.threads:,} of {counted(share.of_threads or share.threads, 'thread')}"
        for share in group.by
    ]
