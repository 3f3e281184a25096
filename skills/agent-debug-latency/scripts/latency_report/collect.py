"""From the flags to a report."""

import argparse
import heapq
from collections.abc import Iterator, Sequence
from typing import Any

from _shared import times
from _shared.activity.flags import selection_of
from _shared.activity.sources import Activity
from _shared.analysis import shifts
from _shared.analysis.latency import Latency
from _shared.analysis.old_splits import Splits, values_line
from _shared.analysis.traits import in_words
from _shared.display import Display, output
from _shared.display.old_report import Report
from _shared.display.text import counted, listed
from _shared.errors import Unreadable
from _shared.events.coverage import Ability
from _shared.events.records import RESUME, STEP, TOOL, Event, Note
from _shared.events.serial import in_order
from _shared.settings import Backend

from .groups import Group, group_of

_KINDS = ("node", "tool", "model")
_SLOWEST = 5
_BY_STEPS = "checkpoints time steps, so a tool's or a model's time is that of its step"


def latency(backend: Backend, args: argparse.Namespace, script: str) -> Report:
    activity = Activity(backend, selection_of(args, with_metadata=True))
    splits = Splits(args.by, show_secrets=args.show_secrets)
    display = Display(args.show_secrets)
    timed, coverage = Latency(splits), activity.coverage
    with output.progress("reading", coverage.progress):
        events = activity.events()
        own = in_order(events, coverage.is_unordered) if args.thread_id else None
        timed.read(events if own is None else own)
    if Ability.STEPS in coverage.can_tell and Ability.EVERY_MODEL_CALL not in coverage.can_tell:
        coverage.remark(_BY_STEPS)
    values, thread_ids = splits.values(), list(timed.threads)
    groups = [group_of(*key, series, thread_ids, values) for key, series in timed.series.items() if series.seconds]
    groups.sort(key=lambda group: (_KINDS.index(group.kind), not (group.shift or group.tail_shift), -group.total))
    if args.check and not groups:
        raise Unreadable(f"nothing to check: {activity.about()['source']} has no durations", "try --source traces")
    limit = args.limit or (None if args.raw_json else 100 if args.json else 8)
    by_kind = {kind: [group for group in groups if group.kind == kind] for kind in _KINDS}
    slowest = heapq.nlargest(_SLOWEST, timed.working_times(), key=lambda pair: pair[1])
    untimed = sum(series.untimed for series in timed.series.values())
    data: dict[str, Any] = {
        "thread_count": len(thread_ids),
        "untimed": untimed,
        "shift_rule": shifts.RULE,
        "values": values,
        "groups": [group for same_kind in by_kind.values() for group in same_kind[:limit]],
        "slowest_threads": [{"thread_id": name, "seconds": round(seconds, 6)} for name, seconds in slowest],
    }
    lines = [
        f"threads with durations: {len(thread_ids) or 'none'}; "
        f"not timed (resumed, or the source has no time): {untimed or 'none'}"
    ]
    if own is not None and slowest:
        lines += _thread_lines(own, sum(seconds for _, seconds in slowest), display)
    else:
        lines += [*_shift_lines(groups, display), *values_line(splits, display)]
    for kind, same_kind in by_kind.items():
        lines += _table(kind, same_kind, limit, display)
    if own is None:
        threads = [f"{name[:80]!r} {times.elapsed(seconds)}" for name, seconds in slowest]
        lines.append(f"slowest threads, by the time in which anything ran: {listed(threads, 500)}")
    is_slower = any(group.tail_shift or (group.shift and group.shift.after > group.shift.before) for group in groups)
    return activity.report(data, lines, "--limit narrows it; --json has them all", is_crossed=is_slower)


def _shift_lines(groups: Sequence[Group], display: Display) -> Iterator[str]:
    shifted = [(group, group.shift) for group in groups if group.shift]
    tails = [(group, group.tail_shift) for group in groups if group.tail_shift]
    yield f"lasting shifts: {len(shifted) + len(tails) or ('none' if groups else 'unknown')} (rule: {shifts.RULE})"
    for group, shift in sorted(shifted, key=lambda pair: -abs(pair[1].after - pair[1].before))[:8]:
        medians = f"median {times.elapsed(shift.before)} before, {times.elapsed(shift.after)} after"
        yield f"  {group.kind} {display.text(group.name, 80)} at {times.timestamp(shift.at)}: {medians}"
    for group, tail in tails[:4]:
        yield (
            f"  {group.kind} {display.text(group.name, 80)} at {times.timestamp(tail.at)}: only some are slower. "
            f"Over {times.elapsed(tail.over)}: {tail.slow_before:,} of {tail.of_before:,} before, "
            f"{tail.slow_after:,} of {tail.of_after:,} after (their median {times.elapsed(tail.slow_median)})"
        )
        if group.slow_arguments:
            yield f"    the slowest, unlike the rest, have: {in_words(group.slow_arguments, display)}"


def _table(kind: str, groups: Sequence[Group], limit: int | None, display: Display) -> Iterator[str]:
    if groups:
        yield f"--- by {kind}: count, p50, p95, max, total ---"
    for group in groups[:limit]:
        figures = "".join(f"{times.elapsed(value):>8}" for value in (group.p50, group.p95, group.max, group.total))
        facts = [f"{group.shared:,} shared a step, and have its time"] if group.shared else []
        facts += ["includes the steps inside it"] if group.holds_steps else []
        facts += [f"max in {group.slowest_thread_id[:80]!r}"] if group.max > max(1, 5 * group.p50) else []
        yield f"{group.count:>7,}{figures}  {display.text(group.name, 80)}{f' ({listed(facts)})' if facts else ''}"
        shares = sorted(group.by, key=lambda share: -share.p50) if len(group.by) > 6 else group.by
        if len(shares) > 1:
            split = [
                f"{display.text(share.value or 'not set', 40)}: {share.count:,}, p50 {times.elapsed(share.p50)}, "
                f"p95 {times.elapsed(share.p95)}"
                for share in shares
            ]
            yield f"          {listed(split, 240, '; ')}"
    if limit and len(groups) > limit:
        yield f"  … {len(groups) - limit:,} more; raise --limit"


def _thread_lines(events: Sequence[Event], working: float, display: Display) -> Iterator[str]:
    starts = [event.time for event in events if event.time is not None]
    ends = [event.time + (event.seconds or 0) for event in events if event.time is not None]
    resumes = sum(event.kind == RESUME for event in events)
    waits = f", with {counted(resumes, 'wait')} for an answer" if resumes else ""
    whole = f"{times.elapsed(max(ends) - min(starts))} from first to last, of it " if starts else ""
    yield f"time: {whole}{times.elapsed(working)} working; the rest is between turns{waits}"
    yield "slowest:"
    inner = [event for event in events if event.seconds and Note.HOLDS_STEPS not in event.notes]
    explained = {(event.path, event.time, event.seconds) for event in inner if event.kind != STEP}
    inner = [event for event in inner if event.kind != STEP or (event.path, event.time, event.seconds) not in explained]
    for event in heapq.nlargest(_SLOWEST, inner, key=lambda event: event.seconds or 0):
        what = display.text((event.path if event.kind == STEP else event.name) or event.kind, 80)
        what += f"({display.preview(event.arguments, 120)})" if event.kind == TOOL else ""
        shared = ", shared with the rest of its step" if Note.SHARED_STEP in event.notes else ""
        yield f"  {times.elapsed(event.seconds)}{shared}: {what}, turn {event.turn}, event {event.seq}"
